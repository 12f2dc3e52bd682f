"""A kernel or a whole simulation as an operation of PyTorch's autograd. PyTorch is imported only when this is used."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from inspect import BoundArguments
from typing import Any

from .._data.fields import Field
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._kernel.kernels import Kernel, unbound
from .._kernel.parameters import ArrayParameter
from .._kernel.recordings import each_leaf
from .._runtime.foreign import is_tensor
from .._runtime.lifecycle import sync
from ._torch_layer import TorchLayer


def _binder(
    function: Any,
) -> tuple[list[str], Callable[..., dict[str, Any]], Callable[[dict[str, Any]], Any], set[str]]:
    """Its arguments' names, what names a call's arguments, what calls it with those, and which must have gradients."""
    if isinstance(getattr(function, "__func__", function), Kernel):
        kernel, bound = unbound(function, "ti.ad.torch_function")
        names = [one.name for one in kernel._parameters]
        asking = {
            one.name for one in kernel._parameters if isinstance(one, ArrayParameter) and one.annotation.needs_grad
        }
        return (
            names,
            lambda *args, **named: kernel._bind((*bound, *args), named),
            lambda given: kernel(*map(given.get, names)),
            asking,
        )
    if not callable(function):
        raise TaichiRuntimeTypeError(
            f"ti.ad.torch_function takes a kernel or a function, not {type(function).__name__}."
        )
    signature = inspect.signature(function)

    def call(given: dict[str, Any]) -> Any:
        arguments = BoundArguments(signature, given)
        return function(*arguments.args, **arguments.kwargs)

    return list(signature.parameters), lambda *args, **named: signature.bind(*args, **named).arguments, call, set()


def torch_function(
    kernel: Any,
    outputs: str | Sequence[str] | None = None,
    validation: bool = False,
    *,
    memory_budget: float | None = None,
) -> Callable[..., Any]:
    """Makes a kernel, or a Python function that launches many, an operation that PyTorch can differentiate.

    `outputs` names the tensors among its arguments that it writes. They are filled in place, and returned. Without
    `outputs`, the results are those of the function: tensors, fields or ndarrays, which all come back as tensors.
    The operation keeps what it overwrites as a `Tape` does, so `validation` has nothing to find.
    """
    try:
        import torch
    except ModuleNotFoundError as error:
        raise TaichiRuntimeError("ti.ad.torch_function needs PyTorch: pip install torch") from error

    names, bind, call, asking = _binder(kernel)
    title, wanted = (
        getattr(kernel, "__name__", "The function"),
        [outputs] if isinstance(outputs, str) else list(outputs or ()),
    )
    if len(set(wanted) & set(names)) != len(wanted) or (outputs is not None and not wanted):
        raise TaichiRuntimeError(f"outputs must name arguments of {title}, each once: {', '.join(names)}.")

    def results_of(arguments: dict[str, Any], device: Any) -> Any:
        returned = call(arguments)
        if wanted:
            return [arguments[name] for name in wanted]
        returned = each_leaf(lambda one: one.to_torch(device) if isinstance(one, Field | Ndarray) else one, returned)
        if not any(map(is_tensor, _leaves(returned))):
            raise TaichiRuntimeError(
                f"{title} returns no tensor, field or ndarray, so outputs must name what it writes."
            )
        return returned

    class Operation(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *operands: Any) -> Any:
            *tensors, _, (places, arguments, is_differentiated, shape) = operands
            ctx.layer = layer = TorchLayer(title, memory_budget, is_differentiated)
            ctx.inputs = []
            for (name, _), tensor, needs in zip(places, tensors, ctx.needs_input_grad):
                has_gradient = name in asking or (is_differentiated and (needs or name in wanted))
                ctx.inputs.append(
                    layer.argument(name, tensor, name in wanted, has_gradient and tensor.is_floating_point())
                )
            own, device = (
                {place: one for place, (one, _) in zip(places, ctx.inputs)},
                tensors[0].device if tensors else None,
            )
            given = {
                name: _with_leaves(value, lambda number, leaf: own.get((name, number), leaf))
                for name, value in arguments.items()
            }
            versions = [tensor._version for tensor in tensors[len(wanted) :]]

            def run() -> Any:
                returned = results_of(given, device)
                ctx.seeds = list(map(layer.gradient_of, filter(is_tensor, _leaves(returned))))
                return returned

            with torch.set_grad_enabled(is_differentiated):
                returned = layer.call(run)
            if versions != [tensor._version for tensor in tensors[len(wanted) :]] and not wanted:
                raise TaichiRuntimeError(
                    f"{title} changes a tensor among its arguments in place. Change a clone of it."
                )
            results = list(filter(is_tensor, _leaves(returned)))
            shape.append(returned)
            if is_differentiated:
                layer.warn_of_cuts(result for result in results if result.is_leaf and result.is_floating_point())
            ctx.mark_dirty(*tensors[: len(wanted)])
            ctx.save_for_backward(*tensors[len(wanted) :])
            return tuple(tensors[: len(wanted)] or [result.detach() for result in results])

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, *seeds: Any) -> Any:
            ctx.saved_tensors  # noqa: B018  # PyTorch raises if one has been changed since

            def seed() -> None:
                ctx.layer.clear_gradients()
                for own, gradient in zip(ctx.seeds, seeds):
                    if own is not None:
                        own += gradient

            ctx.layer.backward(seed)
            sync()
            return (
                *[_total(*one) if needs else None for one, needs in zip(ctx.inputs, ctx.needs_input_grad)],
                None,
                None,
            )

    @functools.wraps(kernel, updated=(), assigned=("__name__", "__doc__"))
    def function(*args: Any, **named: Any) -> Any:
        arguments = bind(*args, **named)
        for name in wanted:
            if not is_tensor(arguments.get(name)):
                raise TaichiRuntimeTypeError(f"The output {name} must be a tensor.")
        # PyTorch follows a change to a view only if that view is the first operand.
        tensors = {
            (name, number): leaf
            for name in dict.fromkeys([*wanted, *arguments])
            for number, leaf in enumerate(_leaves(arguments[name]))
            if is_tensor(leaf)
        }
        # A function may have parameters of its own, in fields or in a model.
        hook = torch.empty(0, requires_grad=not wanted and not torch.is_inference_mode_enabled())
        is_differentiated = torch.is_grad_enabled() and any(one.requires_grad for one in (hook, *tensors.values()))
        shape: list[Any] = []
        results = iter(Operation.apply(*tensors.values(), hook, (list(tensors), arguments, is_differentiated, shape)))
        returned = each_leaf(lambda leaf: next(results) if is_tensor(leaf) else leaf, shape.pop())
        return returned[0] if isinstance(outputs, str) else tuple(returned) if wanted else returned

    return function


def _total(tensor: Any, gradient: Any) -> Any:
    """What kernels and PyTorch have sent back to an argument."""
    return gradient.clone() if tensor.grad is gradient else gradient + tensor.grad


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    each_leaf(found.append, value)
    return found


def _with_leaves(value: Any, choose: Callable[[int, Any], Any]) -> Any:
    if not any(map(is_tensor, _leaves(value))):
        return value
    numbers = itertools.count()
    return each_leaf(lambda leaf: choose(next(numbers), leaf), value)
