"""A kernel as an operation of PyTorch's autograd. PyTorch is imported only when this is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._kernel.kernels import unbound
from .._kernel.parameters import ArrayParameter
from .._kernel.protocols import OwnArray
from .._runtime.arrays import ArrayView
from .._runtime.context import current
from .._runtime.foreign import view_of_foreign
from .._runtime.lifecycle import sync
from .._runtime.recording import paused


class _Lent(OwnArray):
    """A tensor's own memory as an array argument, with another tensor as its gradient."""

    def __init__(self, tensor: Any, grad: Any = None) -> None:
        self._tensor, self._grad = tensor.detach(), grad

    def _view(self) -> ArrayView:
        view = view_of_foreign(self._tensor, current().device, needs_grad=False)
        assert view is not None
        view.grad = None if self._grad is None else _Lent(self._grad)._view()
        return view


def torch_function(kernel: Any, outputs: str | Sequence[str], validation: bool = False) -> Callable[..., Any]:
    """A function with the kernel's arguments, which takes tensors for its arrays and is differentiable in PyTorch.

    `outputs` names the arrays that the kernel writes. The function fills those tensors in place, and returns them.
    `validation` raises where the kernel overwrites a value that its gradient needs.
    """
    try:
        import torch
    except ModuleNotFoundError as error:
        raise TaichiRuntimeError("ti.ad.torch_function needs PyTorch: pip install torch") from error

    kernel, bound = unbound(kernel, "ti.ad.torch_function")
    names, wanted = [one.name for one in kernel._parameters], [outputs] if isinstance(outputs, str) else list(outputs)
    if not wanted or len(set(wanted) & set(names)) != len(wanted):
        raise TaichiRuntimeError(f"outputs must name arguments of {kernel.__name__}, each once: {', '.join(names)}.")
    # PyTorch follows a change to a view only if that view is the first operand.
    operands = [*wanted, *(name for name in names if name not in wanted)]
    # An annotation may ask for a gradient, though only the backward pass uses it.
    asking = {one.name for one in kernel._parameters if isinstance(one, ArrayParameter) and one.annotation.needs_grad}

    def lent(args: dict[str, Any], grads: dict[str, Any]) -> list[Any]:
        return [_Lent(args[name], grads.get(name)) if torch.is_tensor(args[name]) else args[name] for name in names]

    def zeros(args: dict[str, Any], chosen: set[str]) -> dict[str, Any]:
        return {name: torch.zeros_like(args[name]) for name in chosen if torch.is_tensor(args[name])}

    def run(args: dict[str, Any], needing: set[str]) -> None:
        changing = {name for name in wanted if args[name].is_floating_point()}
        arguments = lent(args, zeros(args, asking | needing | changing if validation else asking))
        for name in kernel._written_arrays(arguments):
            if name not in wanted and torch.is_tensor(args.get(name)):  # no gradient would pass through it
                raise TaichiRuntimeError(f"{kernel.__name__} writes to the tensor {name}, so outputs must name it.")
        if validation:
            kernel._validating(*arguments, {})
            sync()
        else:
            kernel(*arguments)

    class KernelFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *values: Any) -> Any:
            ctx.needing = {name for name, need in zip(operands, ctx.needs_input_grad) if need}
            with paused():
                run(dict(zip(operands, values)), ctx.needing)
            results = values[: len(wanted)]
            ctx.mark_dirty(*results)
            ctx.save_for_backward(*[value if torch.is_tensor(value) else None for value in values])
            ctx.others = [None if torch.is_tensor(value) else value for value in values]
            return results

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, *seeds: Any) -> Any:
            saved = zip(operands, ctx.saved_tensors, ctx.others)
            args = {name: other if tensor is None else tensor for name, tensor, other in saved}
            grads = zeros(args, (asking | ctx.needing).difference(wanted))
            for name, seed in zip(wanted, seeds):
                if args[name].is_floating_point():  # the gradient kernel uses these up, and PyTorch may need them
                    grads[name] = seed.clone(memory_format=torch.contiguous_format)
            with paused():
                kernel.grad(*lent(args, grads))
            return tuple(grads[name] if name in ctx.needing else None for name in operands)

    def function(*args: Any, **named: Any) -> Any:
        arguments = kernel._bind((*bound, *args), named)
        for name in wanted:
            if not torch.is_tensor(arguments[name]):
                raise TaichiRuntimeTypeError(f"The output {name} must be a tensor.")
        results = KernelFunction.apply(*[arguments[name] for name in operands])
        return results[0] if isinstance(outputs, str) else results

    return function
