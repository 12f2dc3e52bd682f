"""Array arguments at a launch: where their bytes are, and copies for a device that cannot reach them there."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._backends.interface import Device, Memory
from .._errors import ArrayArgumentError
from .._ir.dtypes import FROM_NUMPY, INDEX_MARGIN, DType, i32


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


def byte_span(address: int, shape: Sequence[int], byte_strides: Sequence[int], size: int) -> tuple[int, int]:
    reaches = [stride * (extent - 1) for stride, extent in zip(byte_strides, shape)]
    return address + sum(r for r in reaches if r < 0), address + sum(r for r in reaches if r > 0) + size - 1


def view_of_numpy(array: np.ndarray, device: Device) -> ArrayView:
    dtype = FROM_NUMPY.get(array.dtype)
    if dtype is None:
        hint = " Convert it to this machine's byte order with astype." if not array.dtype.isnative else ""
        raise ArrayArgumentError(f"Kernels have no type for arrays of {array.dtype}.{hint}")
    flags, address = array.flags, array.__array_interface__["data"][0]
    if flags.c_contiguous:
        strides, span = None, (address, address + array.nbytes - 1)
    else:
        strides = tuple([stride // dtype.size for stride in array.strides])
        span = byte_span(address, array.shape, array.strides, dtype.size)
    if device.is_host and flags.aligned:
        return ArrayView(dtype, array.shape, strides, address, array, 0, flags.writeable, span)
    return ArrayView(dtype, array.shape, None, None, array, 0, flags.writeable, span)


@contextmanager
def staged(device: Device, views: Sequence[tuple[ArrayView, bool]]) -> Iterator[None]:
    """Copies host arrays to the device for one launch, and copies back those that it may write."""
    copies: list[tuple[ArrayView, Memory]] = []
    written: set[Memory] = set()
    for view, is_written in views:
        array = view.owner
        same = (memory for other, memory in copies if other.owner.__array_interface__ == array.__array_interface__)
        memory = next(same, None)
        if memory is None:
            if any((is_written or m in written) and np.shares_memory(array, other.owner) for other, m in copies):
                raise ArrayArgumentError(
                    "Two array arguments are different views of the same memory, and one is written. That works only "
                    "where arrays are used in place. Pass a copy of one."
                )
            memory = device.allocate(max(array.nbytes, 16))
            if array.size:
                memory.write(0, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            copies.append((view, memory))
        view.handle = memory.handle
        if is_written:
            written.add(memory)
    yield
    for view, memory in copies:
        array = view.owner
        if memory in written and array.size:
            result = array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)
            memory.read(0, result.reshape(-1).view(np.uint8))
            if result is not array:
                array[...] = result
