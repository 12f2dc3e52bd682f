"""A kernel as an operation of PyTorch's autograd. PyTorch is imported only when this is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._errors import ArrayArgumentError, TaichiRuntimeError, TaichiRuntimeTypeError
from .._lang import cfg, sync
from .._lang.kernels import unbound
from .._lang.recording import paused
from .._runtime.arrays import ArrayView, byte_span, view_of_numpy
from .._runtime.session import current


class _Lent:
    """A tensor's own memory as an array argument, with another tensor as its gradient."""

    def __init__(self, tensor: Any, grad: Any = None) -> None:
        self._tensor, self._grad = tensor.detach(), grad

    def _view(self) -> ArrayView:
        tensor, device = self._tensor, current().device
        if tensor.device.type == "cpu":
            view = view_of_numpy(tensor.numpy(), device)
        elif tensor.device.type == "cuda" == cfg.arch.name:
            dtype = view_of_numpy(tensor.new_empty(0, device="cpu").numpy(), device).dtype
            shape, strides, address = tuple(tensor.shape), tuple(tensor.stride()), tensor.data_ptr()
            span = byte_span(address, shape, [stride * dtype.size for stride in strides], dtype.size)
            view = ArrayView(dtype, shape, None if tensor.is_contiguous() else strides, address, tensor, span=span)
        else:
            raise ArrayArgumentError(f"A kernel on {cfg.arch.name} cannot use a tensor on {tensor.device}.")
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
        # PyTorch and lanewise queue their work apart, so each waits for the other.
        for device in {arg.device for arg in args if torch.is_tensor(arg) and arg.is_cuda}:
            torch.cuda.current_stream(device).synchronize()
        with paused():
            variant(*[_Lent(arg, grad) if torch.is_tensor(arg) else arg for arg, grad in zip(args, grads)])
        sync()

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
