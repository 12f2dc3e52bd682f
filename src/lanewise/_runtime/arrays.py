"""Array arguments at a launch: where their bytes are, and which of them overlap."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._devices.interface import Device, Memory
from .._errors import ArrayArgumentError
from .._frontend.tracer import PythonScope
from .._ir.dtypes import FROM_NUMPY, INDEX_MARGIN, DType, i32
from .._ir.nodes import Buffer

#: For an array on the GPU whose owner does not say which stream it uses. The host waits before and after the launch.
UNKNOWN_STREAM = -1
#: The memories that other libraries have views of, so that any array argument may lie in them. By their addresses.
exports: dict[range, _Export] = {}
#: The memory of every empty array. On the CPU, a read that is out of range reads an array's start instead.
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
    #: The tensor of PyTorch that it is a view of.
    tensor: Any = None
    #: That of its memory, if it is the whole of one of our own.
    serial: int | None = None
    is_large: bool = field(init=False)

    def __post_init__(self) -> None:
        count = math.prod(self.shape)
        if self.strides:
            count = sum(abs(stride) * extent for stride, extent in zip(self.strides, self.shape))
        self.is_large = max(count, *self.shape, 0) > i32.high - INDEX_MARGIN

    @property
    def values(self) -> list[Any]:
        """What a launch passes for it, and for its derivatives."""
        parts = [view for view in (self, self.grad, self.dual) if view]
        rank = len(self.shape) - self.element_rank
        return [value for view in parts for value in (view.handle, *view.shape[:rank], *(view.strides or ()))]

    @property
    def serials(self) -> tuple[int | None, ...]:
        return tuple([view.serial for view in (self, self.grad, self.dual) if view])

    def overlaps(self, other: ArrayView) -> bool:
        if self.span and other.span:
            return self.span[0] <= other.span[1] and other.span[0] <= self.span[1]
        return self.owner is other.owner

    def is_same(self, other: ArrayView) -> bool:
        """Of two that overlap."""
        own, others = ((view.span, view.dtype, view.shape, view.strides, view.handle) for view in (self, other))
        return own == others

    def is_on_host(self, device: Device) -> bool:
        """Whether the program can read it without our help, as soon as a launch returns."""
        return isinstance(self.owner, Copied) or (device.is_host and not isinstance(self.owner, Memory))


class _Export(NamedTuple):
    memory: weakref.ref[Memory]
    #: None for an ndarray's.
    buffer: Buffer | None


def export(memory: Memory, buffer: Buffer | None) -> None:
    memory.device.share()
    addresses = range(memory.handle, memory.handle + memory.size)
    if addresses not in exports:
        exports[addresses] = _Export(weakref.ref(memory, lambda _: exports.pop(addresses, None)), buffer)


def export_at(address: int) -> _Export | None:
    return next((found for addresses, found in exports.copy().items() if address in addresses), None)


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

    def room_for_result(self) -> np.ndarray:
        return self.array

    def take_back(self, result: np.ndarray) -> None:
        """Takes that array, filled."""


def short_axes(view: ArrayView) -> tuple[int, ...]:
    """The last extents of a large array where they look like components, as in (n, 3). They are compiled in."""
    shape = view.shape[: len(view.shape) - view.element_rank]
    if len(shape) < 2 or shape[-1] > 4 or math.prod(shape) < 4096:
        return ()
    return shape[-2:] if len(shape) > 2 and shape[-2] <= 4 else shape[-1:]


def form_of(view: ArrayView) -> Hashable:
    """What a kernel is specialised on."""
    element = view.shape[len(view.shape) - view.element_rank :] if view.element_rank else ()
    return view.dtype, len(view.shape), element, view.strides is None, view.is_large, short_axes(view), size_class(view)


def size_class(view: ArrayView) -> int:
    """A bound on its scalars where a kernel may need a table beside them, and else 0."""
    is_needed = PythonScope.options.deterministic and view.dtype.is_float
    return 1 << max(math.prod(view.shape) - 1, 0xFFFF).bit_length() if is_needed else 0
