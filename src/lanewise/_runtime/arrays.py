"""Array arguments at a launch: where their bytes are, and copies for a device that cannot reach them there."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._devices.interface import DEFAULT_STREAM, Device, Memory
from .._errors import ArrayArgumentError
from .._ir.dtypes import FROM_NUMPY, INDEX_MARGIN, DType, i32

#: For an array on the GPU whose owner does not say which stream it uses. The host waits before and after the launch.
UNKNOWN_STREAM = -1
#: The memories of fields that have been exported, so that an array argument may lie in them.
exported_fields: weakref.WeakSet[Memory] = weakref.WeakSet()
#: Stands for an empty array. On the CPU, a read that is out of range reads an array's start in its place.
_NOWHERE = np.zeros(64, np.uint64)


@dataclass(eq=False)
class ArrayView:
    dtype: DType
    #: With the axes of vector or matrix elements, which are the last `element_rank`.
    shape: tuple[int, ...]
    #: In elements. None for row-major order without gaps.
    strides: tuple[int, ...] | None
    #: What a launch takes. None until a host array has been copied to the device.
    handle: Any
    #: Keeps the bytes alive.
    owner: Any
    element_rank: int = 0
    is_writable: bool = True
    #: The first and last byte address, where views of the same bytes can exist.
    span: tuple[int, int] | None = None
    grad: ArrayView | None = None
    dual: ArrayView | None = None
    #: The CUDA stream on which another library uses the array, unless that is ours.
    stream: int | None = None
    #: Tells the array's library that a kernel writes to it.
    on_write: Callable[[], None] | None = None
    is_large: bool = field(init=False)

    def __post_init__(self) -> None:
        count = math.prod(self.shape)
        if self.strides:
            count = sum(abs(stride) * extent for stride, extent in zip(self.strides, self.shape))
        self.is_large = max(count, *self.shape, 0) > i32.high - INDEX_MARGIN

    def overlaps(self, other: ArrayView) -> bool:
        if self.span and other.span:
            return self.span[0] <= other.span[1] and other.span[0] <= self.span[1]
        return self.owner is other.owner

    def is_same(self, other: ArrayView) -> bool:
        """Of two that overlap."""
        own, others = ((view.span, view.dtype, view.shape, view.strides, view.handle) for view in (self, other))
        return own == others

    def lies_in(self, memory: Memory) -> bool:
        return self.span is not None and memory in exported_fields and 0 <= self.span[0] - memory.handle < memory.size

    def is_on_host(self, device: Device) -> bool:
        """Whether the program can read it without our help, as soon as a launch returns."""
        return isinstance(self.owner, Copied) or (device.is_host and not isinstance(self.owner, Memory))


def byte_span(address: int, shape: Sequence[int], byte_strides: Sequence[int], size: int) -> tuple[int, int]:
    reaches = [stride * (extent - 1) for stride, extent in zip(byte_strides, shape)]
    return address + sum(r for r in reaches if r < 0), address + sum(r for r in reaches if r > 0) + size - 1


def _repeats_elements(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two indices may be one element, as in a broadcast. No slice or transpose of a plain array is."""
    reach = 1
    for stride, extent in sorted(zip(map(abs, strides), shape)):
        if extent > 1 and stride < reach:
            return True
        reach += stride * (extent - 1)
    return False


def view_in_place(array: np.ndarray) -> ArrayView:
    """It touches no element, so the array may describe a GPU's memory."""
    dtype = FROM_NUMPY.get(array.dtype)
    if dtype is None:
        hint = " Convert it to this machine's byte order with astype." if not array.dtype.isnative else ""
        raise ArrayArgumentError(f"Kernels have no type for arrays of {array.dtype}.{hint}")
    flags, address = array.flags, array.__array_interface__["data"][0]
    if flags.c_contiguous:
        strides, span, is_writable = None, (address, address + array.nbytes - 1), flags.writeable
    else:
        strides = tuple([stride // dtype.size for stride in array.strides])
        span = byte_span(address, array.shape, array.strides, dtype.size)
        is_writable = not _repeats_elements(array.shape, strides) and flags.writeable
    handle = address if array.size else _NOWHERE.ctypes.data
    return ArrayView(dtype, array.shape, strides, handle, array, 0, is_writable, span)


def view_of_numpy(array: np.ndarray, device: Device) -> ArrayView:
    return view_in_place(array) if device.is_host and array.flags.aligned else Copied(array).view()


class Copied:
    """The owner of an array that the device cannot use where it is."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def view(self) -> ArrayView:
        return replace(view_in_place(self.array), strides=None, handle=None, owner=self)

    def elements(self) -> np.ndarray:
        return self.array

    def take_back(self, memory: Memory) -> None:
        array = self.array
        result = array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)
        memory.read(0, result.reshape(-1).view(np.uint8))
        if result is not array:
            array[...] = result


@contextmanager
def staged(device: Device, views: Sequence[tuple[ArrayView, bool]]) -> Iterator[None]:
    """Around one launch, for arrays that have no handle or have a stream. Each comes with whether it is written."""
    streams = {view.stream for view, _ in views if view.stream is not None}
    copies = _copy_in(device, [(view, is_written) for view, is_written in views if view.handle is None])
    _order(device, [(stream, DEFAULT_STREAM) for stream in streams])
    try:
        yield
    finally:  # a kernel that fails has stored what it has, as it would in place
        _order(device, [(DEFAULT_STREAM, stream) for stream in streams])
        try:
            _copy_out(copies)
        except KeyboardInterrupt:  # the kernel runs whole, so only a second Ctrl-C gives up on its results
            _copy_out(copies)
            raise


def _copy_out(copies: Sequence[_Copy]) -> None:
    for copy in copies:
        if copy.is_written and copy.owner.array.size:
            copy.owner.take_back(copy.memory)


def _order(device: Device, pairs: Sequence[tuple[int, int]]) -> None:
    for first, then in pairs:
        if UNKNOWN_STREAM in (first, then):
            device.synchronize()
        else:
            device.order_streams(first, then)


@dataclass
class _Copy:
    owner: Copied
    memory: Memory
    is_written: bool


def _copy_in(device: Device, views: Sequence[tuple[ArrayView, bool]]) -> list[_Copy]:
    """Arguments that are the same array share a copy."""
    copies: dict[object, _Copy] = {}
    for view, is_written in views:
        array = view.owner.array
        key = view.span, array.shape, array.strides, array.dtype
        if key not in copies:
            copies[key] = _Copy(view.owner, device.allocate(max(array.nbytes, 16)), False)
            if array.size:
                copies[key].memory.write(0, np.ascontiguousarray(view.owner.elements()).reshape(-1).view(np.uint8))
        view.handle = copies[key].memory.handle
        if is_written:
            copies[key].owner, copies[key].is_written = view.owner, True
    for one, other in itertools.combinations(copies.values(), 2):
        if (one.is_written or other.is_written) and np.shares_memory(one.owner.array, other.owner.array):
            raise ArrayArgumentError(
                "Two array arguments are different views of the same memory, and one is written. That works only "
                "where arrays are used in place. Pass a copy of one."
            )
    return list(copies.values())
