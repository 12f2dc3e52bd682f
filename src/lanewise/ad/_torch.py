"""A kernel as an operation of PyTorch's autograd. PyTorch is imported only when this is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._lang.kernels import unbound
from .._lang.recording import paused
from .._runtime.arrays import ArrayView
from .._runtime.foreign import view_of_foreign
from .._runtime.session import current


class _Lent:
    """A tensor's own memory as an array argument, with another tensor as its gradient."""

    def __init__(self, tensor: Any, grad: Any = None) -> None:
        self._tensor, self._grad = tensor.detach(), grad

    def _view(self) -> ArrayView:
        view = view_of_foreign(self._tensor, current().device, needs_grad=False)
        assert view is not None
        view.grad = None if self._grad is None else _Lent(self._grad)._view()
        return view


def torch_function(kernel: Any, outputs: str | Sequence[str]) -> Callable[..., Any]:
    """A function with the kernel's arguments, which takes tensors for its arrays and is differentiable in PyTorch.

    `outputs` names the arrays that the kernel writes. The function fills those tensors in place, and returns them.
    """
    try:
        import torch
    except ModuleNotFoundError as error:
        raise TaichiRuntimeError("ti.ad.torch_function needs PyTorch: pip install torch") from error

    kernel, bound = unbound(kernel, "ti.ad.torch_function")
    names, wanted = [one.name for one in kernel._parameters], [outputs] if isinstance(outputs, str) else list(outputs)
    if not wanted or not set(wanted) <= set(names):
        raise TaichiRuntimeError(f"outputs must name arguments of {kernel.__name__}, which has {', '.join(names)}.")
    written = [names.index(name) for name in wanted]

    def launch(variant: Any, args: Sequence[Any], grads: Sequence[Any]) -> None:
        with paused():
            variant(*[_Lent(arg, grad) if torch.is_tensor(arg) else arg for arg, grad in zip(args, grads)])

    class KernelFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            # An annotation may ask for a gradient, though only the way back uses it.
            asks = [getattr(one.annotation, "needs_grad", None) for one in kernel._parameters]
            launch(kernel, args, [torch.zeros_like(arg) if ask else None for arg, ask in zip(args, asks)])
            results = tuple(args[position] for position in written)
            ctx.mark_dirty(*results)
            ctx.save_for_backward(*[arg if torch.is_tensor(arg) else None for arg in args])
            ctx.others, ctx.asks = [None if torch.is_tensor(arg) else arg for arg in args], asks
            return results

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, *seeds: Any) -> Any:
            args = [other if tensor is None else tensor for tensor, other in zip(ctx.saved_tensors, ctx.others)]
            needs = ctx.needs_input_grad
            grads = [torch.zeros_like(arg) if need or ask else None for arg, need, ask in zip(args, needs, ctx.asks)]
            for position, seed in zip(written, seeds):
                if args[position].is_floating_point():  # the gradient kernel uses these up, and PyTorch may need them
                    grads[position] = seed.clone(memory_format=torch.contiguous_format)
            launch(kernel.grad, args, grads)
            return tuple(grad if need else None for grad, need in zip(grads, needs))

    def function(*args: Any, **named: Any) -> Any:
        arguments = list(kernel._bind((*bound, *args), named).values())
        for position in written:
            if not torch.is_tensor(arguments[position]):
                raise TaichiRuntimeTypeError(f"The output {names[position]} must be a tensor.")
        results = KernelFunction.apply(*arguments)
        return results[0] if isinstance(outputs, str) else results

    return function
