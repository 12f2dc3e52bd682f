"""`ti.ndarray`: a dense array on the device, which is passed to kernels as an argument."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._devices.interface import Memory
from .._devices.transfers import Slice
from .._errors import TaichiRuntimeError, TaichiSyntaxError
from .._frontend.annotations import MatrixType, converted
from .._frontend.arrays import ArrayDescription
from .._frontend.declaring import Layout
from .._frontend.names import called
from .._frontend.protocols import Named
from .._frontend.tracer import state
from .._frontend.values import PYTHON_NUMBERS, leaves, scalar_type
from .._ir.dtypes import DType
from .._kernel.placeholders import CapturedNumber
from .._kernel.protocols import OwnArray, form_number
from .._runtime.arrays import ArrayView, form_of
from .._runtime.commands import Assignment, Command, Copy, Fill, Read, ReadScalars, Write, WriteScalars
from .._runtime.context import current
from .._runtime.lock import LOCK
from .._runtime.recording import paused, recording
from .._runtime.stream import Stream
from .._system import host_arrays
from . import kernels
from .display import dense_values
from .exchange import NdarrayExchange
from .host_access import as_array, as_scalars, checked_index, layout_of, scalars_of, stored_matrix


class Ndarray(NdarrayExchange, OwnArray, Named):
    """A dense array on the device. A kernel takes it as an argument, and is not compiled again for another shape."""

    grad: Ndarray | Any = None
    """The ndarray of its derivatives in reverse mode. None without `needs_grad=True`."""
    dual: Ndarray | Any = None
    """The ndarray of its derivatives in forward mode. None without `needs_dual=True`."""
    layout = Layout.AOS
    #: Whether it is or has been another array's `grad` or `dual`.
    _is_derivative = False
    _fills = 0

    def __init__(self, element: DType | MatrixType, shape: Any) -> None:
        extents = tuple(shape) if hasattr(shape, "__len__") else (shape,)
        if not all(hasattr(extent, "__index__") and extent > 0 for extent in extents):
            raise TaichiRuntimeError(f"Every size must be a positive integer, and these are {shape}.")
        self._type = self.element_type = element
        self.shape = tuple(map(operator.index, extents))
        self.dtype: DType = element if isinstance(element, DType) else element.dtype
        self.element_shape = () if isinstance(element, DType) else element.get_shape()
        self._context, self._ended = current(), ""
        self._whole_shape = (*self.shape, *self.element_shape)
        with LOCK:
            self._held: Memory | None = self._context.device.allocate(
                max(math.prod(self._whole_shape) * self.dtype.size, 16)
            )
        self._context.dependents.add(self)
        self._summarise()
        if recording.capturer:  # each replay must find it new
            self.fill(0)

    def _summarise(self) -> None:
        if self._held is None or any(one and one._held is None for one in (self.grad, self.dual)):
            self._summary = OwnArray._summary
            return
        view, is_linked = self._view(), self.grad or self.dual or self._is_derivative
        form = form_number(None if is_linked else form_of(view))
        self._summary = form, view.handle, tuple(view.values[1:]), view.serials, view

    def __setattr__(self, name: str, value: Any) -> None:
        is_derivative = name in ("grad", "dual")
        if is_derivative and not isinstance(value, Ndarray | None):
            raise TypeError(f"The {name} of an ndarray is an ndarray or None, not {type(value).__name__}.")
        super().__setattr__(name, value)
        if is_derivative:
            if value:
                value._is_derivative = True
                value._summarise()
            self._summarise()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._summarise()

    def get_type(self) -> ArrayDescription:
        """The type of its elements, its shape, and whether it has a `grad`."""
        return ArrayDescription(self._type, self.shape, self.grad is not None)

    def release(self, reason: str) -> None:
        """Free its memory, as `ti.reset` does. A later use raises an error that gives the reason."""
        self._held, self._ended, self._summary = None, reason, OwnArray._summary

    @property
    def _memory(self) -> Memory:
        if state.tracer:
            raise TaichiSyntaxError("A kernel cannot capture an ndarray. Pass it as a ti.types.ndarray() argument.")
        if self._held is None:
            raise TaichiRuntimeError(f"{called(self, 'ndarray')} {self._ended}, and its memory is gone. Make it again.")
        return self._held

    def _view(self) -> ArrayView:
        view = self._own_view()
        view.grad = self.grad._own_view() if self.grad else None
        view.dual = self.dual._own_view() if self.dual else None
        return view

    def _own_view(self) -> ArrayView:
        memory = self._held or self._memory
        view = ArrayView(self.dtype, self._whole_shape, None, memory.handle, memory, len(self.element_shape))
        view.serial = memory.serial
        if isinstance(memory.handle, int):
            view.span = memory.handle, memory.handle + memory.size - 1
        return view

    @property
    def _stream(self) -> Stream:
        return self._context.stream

    def _slice(self) -> Slice:
        return Slice.packed(self._memory, self.dtype.numpy, self._whole_shape)

    def _offset(self, index: Any) -> int:
        self._memory  # noqa: B018  # raises in a kernel, before a run-time index is looked at
        position = 0
        for item, extent in zip(checked_index(index, self.shape, [0] * len(self.shape)), self.shape):
            position = position * extent + item
        return position * math.prod(self.element_shape) * self.dtype.size

    def _store(self, offset: int, values: Sequence[Any]) -> None:
        scalars = list(map(self.dtype.convert, values))
        write = WriteScalars(self._memory, offset, layout_of(self.dtype, len(scalars)), scalars)
        cell = self._cell_at(offset) if recording.recorder else ()
        self._assign(write, cell if len(scalars) == 1 else cell[: len(self.shape)])

    def _cell_at(self, offset: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(offset // self.dtype.size, self._whole_shape)))

    def _assign(self, write: Command, cell: tuple[int, ...] = ()) -> None:
        self._stream.submit(Assignment(write, self, cell) if recording.recorder else write)

    def _load(self, offset: int) -> list[Any]:
        if recording.recorder:
            recording.recorder.note_read(self, self._cell_at(offset)[: len(self.shape)])
        layout = layout_of(self.dtype, math.prod(self.element_shape))
        return self._stream.submit(ReadScalars(self._memory, offset, layout))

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

    _read, _write = __getitem__, __setitem__  # as a member of a struct

    def __iter__(self) -> Any:
        raise NotImplementedError("A loop over an ndarray works only in a kernel. From Python, use to_numpy().")

    def fill(self, val: Any) -> None:
        """Set every element."""
        if isinstance(val, CapturedNumber):
            kernels.filling(self.dtype)[1](self, val)
            return
        if type(val) in PYTHON_NUMBERS and not state.tracer:
            if self._fills >= kernels.FILLS_BEFORE_KERNEL:
                kernels.filling(self.dtype)[1](self, self.dtype.convert(val))
                return
            self._fills += self._context.replays
        values, memory = as_scalars(list(leaves(converted(self._type, val))), self.dtype), self._memory
        self._assign(Fill(Slice.packed(memory, values.dtype, (math.prod(self.shape), len(values))), values))

    def to_numpy(self) -> np.ndarray:
        """A copy as a NumPy array, whose last axes are those of an element."""
        if recording.recorder:
            recording.recorder.note_read(self, ())
        result = host_arrays.empty(self._whole_shape, np.dtype(self.dtype.numpy))
        self._stream.submit(Read(self._slice(), result))
        return result

    def from_numpy(self, arr: Any) -> None:
        """Set every element, from an array whose last axes are those of an element."""
        self._assign(Write(self._slice(), as_array(arr, self._whole_shape, self.dtype)))

    def copy_from(self, other: Ndarray) -> None:
        """Take the values of another ndarray of the same shape."""
        if not isinstance(other, Ndarray):
            raise TypeError(
                f"A ti.ndarray can be copied only from another, not from {type(other).__name__}. "
                "For a NumPy array, use from_numpy."
            )
        if (self.shape, self.element_shape) != (other.shape, other.element_shape):
            raise ValueError(f"The shapes differ: {self._whole_shape} and {other._whole_shape}.")
        # A kernel converts, has a gradient, and uses all of the CPU's threads.
        if self.dtype is not other.dtype or recording.recorder or self._stream.device.is_host:
            kernels.copy_array(self, other)
        elif other is not self:
            self._stream.submit(Copy(self._slice(), other._slice()))

    def _other_attributes(self) -> dict[str, Any]:
        """All but its memory."""
        own = "_context", "_held", "_ended", "_summary", "_is_derivative", "_fills"
        return {name: value for name, value in vars(self).items() if name not in own}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            setattr(self, name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Ndarray:
        """The numbers stay on the device."""
        result = memo[id(self)] = new_ndarray(self._type, self.shape)
        with paused():
            result.__setstate__(copy.deepcopy(self._other_attributes(), memo))
        result.copy_from(self)
        return result

    def __copy__(self) -> Ndarray:
        return copy.deepcopy(self)

    def __reduce__(self) -> tuple:
        return _holding, (self._type, self.shape, self.to_numpy()), self._other_attributes()

    def __repr__(self) -> str:
        return f"<ndarray of {self._type}, shape {self.shape}>"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """For IPython and Jupyter."""
        values = dense_values(self, (0,) * len(self.shape)) if self._held else f"It {self._ended}."
        printer.text(f"ndarray of {self._type}, shape {self.shape}\n{values}")


class ScalarNdarray(Ndarray):
    """An ndarray of numbers. `ti.ndarray` makes one."""

    def __init__(self, dtype: Any, arr_shape: Any) -> None:
        super().__init__(scalar_type(dtype), arr_shape)


class VectorNdarray(Ndarray):
    """An ndarray of vectors. `ti.Vector.ndarray` makes one."""

    def __init__(self, n: int, dtype: Any, shape: Any) -> None:
        super().__init__(MatrixType((n,), scalar_type(dtype)), shape)
        self.n = n


class MatrixNdarray(Ndarray):
    """An ndarray of matrices. `ti.Matrix.ndarray` makes one."""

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
