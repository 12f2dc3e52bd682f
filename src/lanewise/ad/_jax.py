"""A whole simulation as an operation of JAX, through `custom_vjp`. JAX is imported only when this is used."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._data import kernels
from .._data.declarations import ndarray
from .._data.fields import Field
from .._data.ndarrays import Ndarray, ScalarNdarray
from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._kernel.protocols import Borrowed
from .._runtime.arrays import ArrayView, view_of_numpy
from .._runtime.context import current
from .._runtime.foreign import view_of_foreign
from .._runtime.recording import is_differentiated
from ._layer import Layer


class _Call:
    """The function, with those of its arguments that are not arrays."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], positions: Sequence[int], budget: float | None
    ) -> None:
        self._function, self._positions, self._budget = function, positions, budget
        self._args = [None if position in positions else arg for position, arg in enumerate(args)]
        #: Whether the function returns several results.
        self.has_several = False

    def _run(self, views: Sequence[ArrayView]) -> list[Ndarray]:
        args = list(self._args)
        for position, view in zip(self._positions, views):
            args[position] = Borrowed(view)
        returned = self._function(*args)
        self.has_several = isinstance(returned, tuple | list)
        return [_copy_of(one) for one in (returned if self.has_several else [returned])]

    def forward(self, *arrays: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """With the count of launches that its random numbers start from."""
        launches = np.asarray(current().stream.random.launches & 0xFFFFFFFF, np.uint32)
        return [one.to_numpy() for one in self._run([_view_of(array) for array in arrays])], launches

    def backward(
        self, arrays: Sequence[Any], results: Sequence[Any], launches: Any, seeds: Sequence[Any]
    ) -> list[np.ndarray]:
        """It runs the function again, since JAX can keep only arrays between the two passes."""
        views, layer, random = [_view_of(array) for array in arrays], _JaxLayer(self._budget), current().stream.random
        gradients = [ScalarNdarray(view.dtype, view.shape) for view in views if view.dtype.is_float]
        for view, gradient in zip([view for view in views if view.dtype.is_float], gradients):
            view.grad = gradient._view()
        later, random.launches = random.launches, int(launches)
        try:
            again = layer.call(lambda: self._run(views))
        finally:
            random.launches = later
        _refuse_unless_alike([one.to_numpy() for one in again], list(map(np.asarray, results)))
        layer.warn_of_cuts(again)

        def seed() -> None:
            for result, gradient in zip([one.grad for one in again if one.grad], seeds):
                result.from_numpy(np.asarray(gradient))

        layer.backward(seed)
        return [gradient.to_numpy() for gradient in gradients]


class _JaxLayer(Layer):
    def _is_constant(self, view: ArrayView) -> bool:
        return view.grad is not None and view.grad.serial is not None and view.serial is None


def _view_of(array: Any) -> ArrayView:
    device = current().device
    view = view_of_numpy(array, device) if isinstance(array, np.ndarray) else view_of_foreign(array, device, False)
    assert view is not None
    view.is_writable = False
    return view


def _copy_of(result: Any) -> Ndarray:
    if not isinstance(result, Field | Ndarray) or result._members is not None:
        raise TaichiRuntimeTypeError(
            f"A jax_function returns fields or ndarrays of numbers, not {type(result).__name__}."
        )
    copy = ndarray(result.dtype, result._array_shape(), needs_grad=result.dtype.is_float and is_differentiated())
    if isinstance(result, Field):
        kernels.to_scalars(result, copy)
    else:
        kernels.copy_array(copy, result._as_scalars())
    return copy


def _refuse_unless_alike(results: Sequence[np.ndarray], earlier: Sequence[np.ndarray]) -> None:
    for own, other in zip(results, earlier):
        if (
            own.dtype.kind == "f"
            and np.abs(own - other).max() > np.finfo(other.dtype).eps ** 0.25 * np.abs(other).max()
        ):
            raise TaichiRuntimeError(
                "This jax_function gave another result when it ran again for its gradient. As JAX requires, its result "
                "must follow from its arguments: set the fields that it changes at its start."
            )


def jax_function(
    function: Callable[..., Any], results: Any = None, *, memory_budget: float | None = None
) -> Callable[..., Any]:
    """Makes a Python function that launches kernels an operation that JAX can differentiate.

    It gets each array as something to pass to kernels or to a field's `copy_from`, and returns fields or ndarrays.
    Under `jax.jit` and `jax.vmap`, `results` must describe those: a `jax.ShapeDtypeStruct`, or a tuple of them.
    """
    try:
        import jax
    except ModuleNotFoundError as error:
        raise TaichiRuntimeError("ti.ad.jax_function needs JAX: pip install jax") from error

    def on_host(work: Callable[..., Any], shapes: Callable[[], Any], *args: Any) -> Any:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args)):
            return jax.pure_callback(work, shapes(), *args, vmap_method="sequential")
        return jax.tree.map(jax.numpy.asarray, work(*args))

    def result_shapes() -> Any:
        if results is None:
            raise TaichiRuntimeError("Under jax.jit or jax.vmap, give ti.ad.jax_function the shapes of its results.")
        return jax.tree.leaves(results), jax.ShapeDtypeStruct((), np.uint32)

    def is_float(array: Any) -> bool:
        return np.issubdtype(array.dtype, np.floating)

    @functools.wraps(function, updated=(), assigned=("__name__", "__doc__"))
    def operation(*args: Any) -> Any:
        positions = [position for position, arg in enumerate(args) if isinstance(arg, jax.Array | np.ndarray)]
        call = _Call(function, args, positions, memory_budget)

        def forward(*arrays: Any) -> Any:
            values, launches = on_host(call.forward, result_shapes, *arrays)
            return values, (arrays, values, launches)

        def backward(kept: Any, seeds: Any) -> Any:
            shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in kept[0] if is_float(array)]
            gradients = iter(on_host(call.backward, lambda: shapes, *kept, list(filter(is_float, seeds))))
            return tuple(next(gradients) if is_float(array) else None for array in kept[0])

        run = jax.custom_vjp(lambda *arrays: forward(*arrays)[0])
        run.defvjp(forward, backward)
        values = run(*[args[position] for position in positions])
        return tuple(values) if call.has_several or isinstance(results, tuple | list) else values[0]

    return operation
