"""Arrays that are passed to kernels: `ti.ndarray` on the device, its annotation, and how a kernel sees any array."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends.interface import Memory
from .._errors import TaichiIndexError, TaichiRuntimeError, TaichiSyntaxError, TaichiTypeError
from .._frontend.annotations import MatrixType, ShapePattern, converted
from .._frontend.matrix import flat_indices, in_memory
from .._frontend.ranges import NdRange, Space
from .._frontend.tracer import state, tracer
from .._frontend.values import Expr, leaves, scalar_type
from .._frontend.variables import PlaceRef, assign, check_index, index_op
from .._ir.dtypes import DType, i32
from .._ir.nodes import Array
from .._runtime.arrays import ArrayView
from .._runtime.session import LOCK, current
from . import library
from .exchange import NdarrayExchange
from .host_access import as_array, as_scalars, checked_index, read_scalars, scalars_of, stored_matrix
from .recording import paused, recording


class NdarrayType:
    """`ti.types.ndarray(dtype, ndim)`. What is left out is taken from each argument."""

    def __init__(
        self,
        dtype: Any = None,
        ndim: int | None = None,
        element_dim: int | None = None,
        needs_grad: bool | None = None,
        boundary: str = "unsafe",
    ) -> None:
        if boundary not in ("unsafe", "clamp"):
            raise ValueError(f"boundary is 'unsafe' or 'clamp', not {boundary!r}.")
        if element_dim not in (None, 0, 1, 2):
            raise ValueError(f"element_dim is 0, 1 or 2, not {element_dim!r}.")
        if element_dim and not isinstance(dtype, MatrixType):
            dtype = ShapePattern((None,) * element_dim)
        #: For vector or matrix elements, their sizes. None stands for any size.
        self.element_shape = dtype.get_shape() if isinstance(dtype, MatrixType | ShapePattern) else ()
        if dtype is not None and not self.element_shape:
            scalar_type(dtype)
        self.dtype, self.ndim, self.needs_grad, self.boundary = dtype, ndim, needs_grad, boundary


class ArrayDescription(NamedTuple):
    """What `get_type` gives. In a kernel the shape is None, since it is not known at compile time."""

    element_type: DType | MatrixType
    shape: tuple[int, ...] | None
    needs_grad: bool


class _ElementShape(tuple):
    """Taichi has an attribute for this in Python, and a method in a kernel. This is both."""

    def __call__(self) -> tuple[int, ...]:
        return tuple(self)


class TracedArray:
    """An array argument, inside a kernel."""

    def __init__(self, place: Array, element_shape: tuple[int, ...], grad: TracedArray | None) -> None:
        self._place, self.dtype, self._grad = place, place.dtype, grad
        self.element_shape = _ElementShape(element_shape)
        self._extents = place.extents[: place.rank - len(element_shape)]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(map(Expr, self._extents))

    @property
    def grad(self) -> TracedArray:
        if self._grad is None:
            raise TaichiTypeError("This array has no gradient. Make it with needs_grad=True.")
        return self._grad

    def get_type(self) -> ArrayDescription:
        element = MatrixType(self.element_shape, self.dtype) if self.element_shape else self.dtype
        return ArrayDescription(element, None, self._grad is not None)

    def _description(self) -> str:
        return "an array"

    def _space(self) -> Space:
        space = NdRange(*self.shape)
        space.least_type = i32
        return space

    def __getitem__(self, index: Any) -> Any:
        b, indices, shape = tracer().b, flat_indices(index), self.element_shape()
        if any(isinstance(item, slice) for item in indices):
            raise TaichiSyntaxError("An array cannot be sliced in a kernel. Loop over the indices.")
        if len(indices) != len(self._extents):
            raise TaichiIndexError(
                f"The array has {len(self._extents)} dimensions, and was given {len(indices)} indices."
            )
        given = [index_op(item) for item in indices]
        if given and not self._place.clamp:
            check_index(given, [0] * len(given), self._extents, "the array")
        if not shape:
            return PlaceRef(self._place, given)
        return in_memory(
            shape, lambda k: PlaceRef(self._place, [*given, *(b.divmod(k, shape[1]) if shape[1:] else (k,))])
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self[index], value)

    def __iter__(self) -> Any:
        raise TaichiTypeError("A loop over an array cannot be static, since its shape is known only at run time.")


class Ndarray(NdarrayExchange):
    """A dense array on the device. A kernel takes it as an argument, and is not compiled again for another shape."""

    def __init__(self, element: DType | MatrixType, shape: Any) -> None:
        extents = tuple(shape) if hasattr(shape, "__len__") else (shape,)
        if not all(hasattr(extent, "__index__") and extent > 0 for extent in extents):
            raise TaichiRuntimeError(f"Every size must be a positive integer, and these are {shape}.")
        self._type = self.element_type = element
        self.shape = tuple(map(operator.index, extents))
        self.dtype: DType = element if isinstance(element, DType) else element.dtype
        self.element_shape = () if isinstance(element, DType) else element.get_shape()
        self.grad: Ndarray | None = None
        self.dual: Ndarray | None = None
        self._session, self._ended = current(), ""
        self._whole_shape = (*self.shape, *self.element_shape)
        with LOCK:
            self._held: Memory | None = self._session.device.allocate(
                max(math.prod(self._whole_shape) * self.dtype.size, 16)
            )
        self._session.dependents.add(self)

    def get_type(self) -> ArrayDescription:
        return ArrayDescription(self._type, self.shape, self.grad is not None)

    def release(self, reason: str) -> None:
        self._held, self._ended = None, reason

    @property
    def _memory(self) -> Memory:
        if state.tracer:
            raise TaichiSyntaxError("A kernel cannot capture an ndarray. Pass it as a ti.types.ndarray() argument.")
        if self._held is None:
            raise TaichiRuntimeError(f"This ndarray {self._ended}, and its memory is gone. Make it again.")
        return self._held

    def _view(self) -> ArrayView:
        memory = self._memory
        view = ArrayView(self.dtype, self._whole_shape, None, memory.handle, memory, len(self.element_shape))
        if isinstance(memory.handle, int):
            view.span = memory.handle, memory.handle + memory.size - 1
        view.grad = self.grad._view() if self.grad else None
        view.dual = self.dual._view() if self.dual else None
        return view

    def _offset(self, index: Any) -> int:
        self._memory  # noqa: B018  # raises in a kernel, before a run-time index is looked at
        position = 0
        for item, extent in zip(checked_index(index, self.shape, [0] * len(self.shape)), self.shape):
            position = position * extent + item
        return position * math.prod(self.element_shape) * self.dtype.size

    def _store(self, offset: int, values: Sequence[Any]) -> None:
        with LOCK:
            self._memory.write(offset, as_scalars(values, self.dtype).view(np.uint8))

    def _load(self, offset: int) -> list[Any]:
        with LOCK:
            memory = self._memory
            self._session.report()
            return read_scalars(memory, offset, self.dtype, math.prod(self.element_shape))

    def __getitem__(self, index: Any) -> Any:
        offset = self._offset(index)
        if not self.element_shape:
            return self._load(offset)[0]
        return stored_matrix(
            self.element_shape,
            lambda: self._load(offset),
            lambda position, value: self._store(offset + position * self.dtype.size, [value]),
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        self._store(self._offset(index), scalars_of(self._type, value))

    def __iter__(self) -> Any:
        raise NotImplementedError("A loop over an ndarray works only in a kernel. From Python, use to_numpy().")

    def fill(self, val: Any) -> None:
        values, memory = as_scalars(list(leaves(converted(self._type, val))), self.dtype), self._memory
        if memory.host is None or recording.recorder:
            library.find("transfer.fill_array")(self, values)
            return
        with LOCK:
            count = math.prod(self._whole_shape)
            memory.host[: count * self.dtype.size].view(self.dtype.numpy).reshape(-1, len(values))[...] = values

    def to_numpy(self) -> np.ndarray:
        """A copy."""
        result = np.empty(self._whole_shape, self.dtype.numpy)
        with LOCK:
            memory = self._memory
            self._session.report()
            if result.size:
                memory.read(0, result.reshape(-1).view(np.uint8))
        return result

    def from_numpy(self, arr: Any) -> None:
        values = as_array(arr, self._whole_shape, self.dtype)
        with LOCK:
            if values.size:
                self._memory.write(0, np.ascontiguousarray(values).reshape(-1).view(np.uint8))

    def copy_from(self, other: Ndarray) -> None:
        if not isinstance(other, Ndarray):
            raise TypeError(f"An ndarray can be copied only from an ndarray, not from {type(other).__name__}.")
        if (self.shape, self.element_shape) != (other.shape, other.element_shape):
            raise ValueError(f"The shapes differ: {self._whole_shape} and {other._whole_shape}.")
        library.find("transfer.copy_array")(self, other)

    def _other_attributes(self) -> dict[str, Any]:
        """All but its memory."""
        return {name: value for name, value in vars(self).items() if name not in ("_session", "_held", "_ended")}

    def __deepcopy__(self, memo: dict[int, Any]) -> Ndarray:
        """The numbers stay on the device."""
        result = memo[id(self)] = new_ndarray(self._type, self.shape)
        with paused():
            result.copy_from(self)
        vars(result).update(copy.deepcopy(self._other_attributes(), memo))
        return result

    def __copy__(self) -> Ndarray:
        return copy.deepcopy(self)

    def __reduce__(self) -> tuple:
        return _holding, (self._type, self.shape, self.to_numpy()), self._other_attributes()

    def __repr__(self) -> str:
        return f"<ndarray of {self._type}, shape {self.shape}>"


class ScalarNdarray(Ndarray):
    def __init__(self, dtype: Any, arr_shape: Any) -> None:
        super().__init__(scalar_type(dtype), arr_shape)


class VectorNdarray(Ndarray):
    def __init__(self, n: int, dtype: Any, shape: Any) -> None:
        super().__init__(MatrixType((n,), scalar_type(dtype)), shape)
        self.n = n


class MatrixNdarray(Ndarray):
    def __init__(self, n: int, m: int, dtype: Any, shape: Any) -> None:
        super().__init__(MatrixType((n, m), scalar_type(dtype)), shape)
        self.n, self.m = n, m


def _holding(element: Any, shape: tuple[int, ...], values: np.ndarray) -> Ndarray:
    result = new_ndarray(element, shape)
    result.from_numpy(values)
    return result


def new_ndarray(element: Any, shape: Any) -> Ndarray:
    if not isinstance(element, MatrixType):
        return ScalarNdarray(element, shape)
    if element.ndim == 1:
        return VectorNdarray(element.n, element.dtype, shape)
    return MatrixNdarray(element.n, element.m, element.dtype, shape)
