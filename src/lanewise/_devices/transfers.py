"""Moves strided data to, from and within a device, so that each byte crosses the bus once.

What is not contiguous crosses packed, through a staging buffer, and a small kernel on the device packs or unpacks it.
"""

from __future__ import annotations

import itertools
import math
import operator
import types
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._ir.builder import Builder
from .._ir.dtypes import INDEX_MARGIN, UNSIGNED, DType, index_type, u32
from .._ir.nodes import Array, Buffer, Op, Program, Task
from .interface import Device, Launcher, Memory

#: Larger transfers go through the staging buffer in pieces.
_MOST_STAGED = 32 << 20
#: So many memories of each size up to this are kept for later launches, since to allocate takes longer than to copy.
_SPARES, _MOST_SPARE = 4, 1 << 20
#: Data that lies within so many bytes is moved with all that lies between, which needs no kernel.
_SMALL_SPAN = 64 << 10
_LARGE_SPAN = 8 << 20
#: From this many elements, a fill is worth a kernel.
_LARGE_FILL = 1 << 14
#: The most words of an element that a kernel takes as parameters, or moves in one iteration.
_MOST_WORDS = 32


class Slice(NamedTuple):
    """Scalars in a device's memory. The offset and the strides are in bytes, and none is negative."""

    memory: Memory
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def packed(cls, memory: Memory, dtype: np.dtype, shape: tuple[int, ...]) -> Slice:
        """In row-major order, from the memory's start."""
        strides = itertools.accumulate(reversed(shape), operator.mul, initial=dtype.itemsize)
        return cls(memory, 0, dtype, shape, tuple(strides)[-2::-1] if shape else ())

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span(self) -> int:
        """The bytes from its first to its last."""
        return sum([(extent - 1) * stride for extent, stride in zip(self.shape, self.strides)]) + self.dtype.itemsize

    @property
    def is_packed(self) -> bool:
        packed = Slice.packed(self.memory, self.dtype, self.shape).strides
        return all(own == other or extent == 1 for extent, own, other in zip(self.shape, self.strides, packed))

    def within(self, data: np.ndarray, start: int = 0) -> np.ndarray:
        """As a view of these bytes, which are the memory's from `start` on."""
        return np.ndarray(self.shape, self.dtype, data, self.offset - start, self.strides)

    def pieces(self, data: np.ndarray) -> Iterator[tuple[Slice, np.ndarray]]:
        """Each fits in the staging buffer, and comes with its part of an array of the same shape."""
        if self.nbytes <= _MOST_STAGED:
            yield self, data
            return
        axis = next(axis for axis, extent in enumerate(self.shape) if extent > 1)
        extent = self.shape[axis]
        step = max(1, _MOST_STAGED * extent // self.nbytes)
        for start in range(0, extent, step):
            part = data[(slice(None),) * axis + (slice(start, start + step),)]
            yield from self._replace(offset=self.offset + start * self.strides[axis], shape=part.shape).pieces(part)


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _of_host_array(array: np.ndarray) -> Slice:
    """For a kernel on the CPU, which needs only the address."""
    memory: Any = types.SimpleNamespace(handle=array.ctypes.data)
    return Slice.packed(memory, array.dtype, array.shape)


class Mover:
    """Arrays on the host have their slice's shape and type, and any strides."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._staging: Memory | None = None
        self._spare: dict[int, list[Memory]] = {}
        self._kernels: dict[Hashable, Launcher] = {}

    def borrow(self, size: int) -> Memory:
        """For the copy of an array argument. It may hold anything."""
        if size > _MOST_SPARE:
            return self._device.allocate(size)
        size = 1 << max(size - 1, 255).bit_length()
        spare = self._spare.get(size)
        return spare.pop() if spare else self._device.allocate(size)

    def give_back(self, memory: Memory) -> None:
        if memory.size <= _MOST_SPARE and len(spare := self._spare.setdefault(memory.size, [])) < _SPARES:
            spare.append(memory)

    def read(self, source: Slice, into: np.ndarray) -> None:
        memory = source.memory
        if self._is_worth_threads(source, into):
            self._copy_by_kernel(_of_host_array(into), source)
        elif memory.host is not None:
            into[...] = source.within(memory.host)
        elif not into.flags.c_contiguous:
            self.read(source, packed := np.empty(into.shape, into.dtype))
            into[...] = packed
        elif source.is_packed:
            memory.read(source.offset, _bytes_of(into))
        elif source.span <= _SMALL_SPAN:
            into[...] = source.within(self._span_of(source), source.offset)
        else:
            for piece, part in source.pieces(into):
                self.copy(staged := self._staged(piece), piece)
                staged.memory.read(0, _bytes_of(part))

    def write(self, target: Slice, data: np.ndarray) -> None:
        memory = target.memory
        if self._is_worth_threads(target, data):
            self._copy_by_kernel(target, _of_host_array(data))
        elif memory.host is not None:
            target.within(memory.host)[...] = data
        elif target.is_packed:
            memory.write(target.offset, _bytes_of(np.ascontiguousarray(data)))
        elif target.span <= _SMALL_SPAN:
            span = self._span_of(target)
            target.within(span, target.offset)[...] = data
            memory.write(target.offset, span)
        else:
            for piece, part in target.pieces(data):
                staged, packed = self._staged(piece), _bytes_of(np.ascontiguousarray(part))
                # Part of a word would have to be read first.
                staged.memory.write(0, np.pad(packed, (0, -len(packed) % 4)) if len(packed) % 4 else packed)
                self.copy(piece, staged)

    def copy(self, target: Slice, source: Slice) -> None:
        """The two have one shape and type, and do not overlap."""
        if target.is_packed and source.is_packed and not (target.offset | source.offset | target.nbytes) % 4:
            target.memory.copy(target.offset, source.memory, source.offset, target.nbytes)
        else:
            self._copy_by_kernel(target, source)

    def _is_worth_threads(self, place: Slice, array: np.ndarray) -> bool:
        """On the CPU, for data with wide gaps. NumPy has only one."""
        is_large = place.memory.host is not None and place.span >= _LARGE_SPAN and place.span >= 4 * place.nbytes
        is_plain = array.flags.c_contiguous and array.flags.aligned and array.shape == place.shape
        return is_large and is_plain and not np.may_share_memory(array, place.memory.host)

    def _copy_by_kernel(self, target: Slice, source: Slice) -> None:
        word = min(target.dtype.itemsize, 4)
        axes = _merged(
            [*zip(target.shape, target.strides, source.strides), (target.dtype.itemsize // word, word, word)]
        )
        self._launch(word, axes, [target, source], ())

    def fill(self, target: Slice, element: np.ndarray) -> None:
        """The element is the slice's last axis."""
        is_small = math.prod(target.shape[:-1]) < _LARGE_FILL
        if is_small and (target.memory.host is not None or target.is_packed or target.span <= _SMALL_SPAN):
            self.write(target, np.broadcast_to(element, target.shape) if target.memory.host is None else element)
            return
        word = min(target.dtype.itemsize, 4)
        words = _bytes_of(element).view(f"u{word}").tolist()
        if len(set(words)) == 1:
            cells = [*zip(target.shape[:-1], target.strides), (len(words), word)]
            self._launch(word, _merged(cells), [target], words[:1])
        elif len(words) <= _MOST_WORDS:
            self._launch(word, _merged(list(zip(target.shape[:-1], target.strides))), [target], words)
        else:
            staged = self._staged(target._replace(shape=element.shape))
            self.write(staged, element)
            self.copy(
                target, staged._replace(shape=target.shape, strides=(0,) * len(target.shape[1:]) + staged.strides)
            )

    def _span_of(self, source: Slice) -> np.ndarray:
        source.memory.read(source.offset, span := np.empty(source.span, np.uint8))
        return span

    def _staged(self, like: Slice) -> Slice:
        if self._staging is None or self._staging.size < like.nbytes:
            self._staging = None
            self._staging = self._device.allocate(1 << max(like.nbytes - 1, 255).bit_length())
        return Slice.packed(self._staging, like.dtype, like.shape)

    def _launch(self, word: int, axes: list[tuple[int, ...]], slices: list[Slice], words: Sequence[int]) -> None:
        """One kernel serves any length of the first axis and any offset, and so all the members of a struct."""
        (length, *first), *others = [(extent, *(stride // word for stride in strides)) for extent, *strides in axes]
        dtype = index_type(max(one.offset + one.span for one in slices) // word + INDEX_MARGIN)
        key = UNSIGNED[8 * word], dtype, (*first,), (*others,), tuple(one.offset > 0 for one in slices), len(words)
        if key not in self._kernels:
            executable = self._device.executable_for(_moving_kernel(*key))
            assert not executable.artifact.buffers
            self._kernels[key] = executable.bind([], {})
        places = [value for one in slices for value in (one.memory.handle, one.offset // word)]
        self._kernels[key].run((length, *places, *words))


def _merged(axes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Each axis is an extent and its strides. Gives as few as describe the same elements, and at least one."""
    merged: list[tuple[int, ...]] = []
    for extent, *strides in axes:
        if merged and all(outer == extent * inner for outer, inner in zip(merged[-1][1:], strides)):
            merged[-1] = merged[-1][0] * extent, *strides
        elif extent > 1:
            merged.append((extent, *strides))
    return merged or [(1, *[0] * (len(axes[0]) - 1 if axes else 1))]


def _moving_kernel(
    word: DType,
    dtype: DType,
    first: tuple[int, ...],
    others: tuple[tuple[int, ...], ...],
    has_offsets: tuple[bool, ...],
    filled: int,
) -> Program:
    """Copies to the first of two buffers from the second, or stores `filled` words at each place of the only one."""
    b, length = Builder(), Op("param", dtype, attr="length").within(0, dtype.high - INDEX_MARGIN)
    params: list[Op | Buffer] = [length]
    places, starts = [], []
    for name, has_offset in zip(("target", "source"), has_offsets):
        buffer, offset = Buffer(name, 0, "argument"), Op("param", dtype, attr=f"{name}.offset").within(0, dtype.high)
        params += [buffer, offset]
        places.append(Array(name, word, buffer, (b.const(dtype, dtype.high),), None, dtype))
        starts.append(offset if has_offset else b.const(dtype, 0))
    values = [Op("param", u32, attr=f"word{number}") for number in range(filled)]
    # A short last axis is unrolled, so that its accesses can join.
    is_unrolled = bool(others) and others[-1][0] <= _MOST_WORDS
    count, *steps = others[-1] if is_unrolled else (1, 0, 0)
    looped = others[:-1] if is_unrolled else others
    ends = [length, *(b.const(dtype, extent) for extent, *_ in looped)]
    with b.loop("parallel", [bound for end in ends for bound in (b.const(dtype, 0), end)]) as indices:
        for index, strides in zip(indices, [first, *(axis[1:] for axis in looped)]):
            starts = [b.add(start, b.mul(index, stride)) for start, stride in zip(starts, strides)]
        for position in range(count):
            moved = [b.cast(value, word) for value in values] or [
                b.read(places[1], b.add(starts[1], position * steps[1]))
            ]
            for number, value in enumerate(moved):
                b.write(places[0], b.add(starts[0], position * steps[0] + number), value)
    return Program(
        "fill" if filled else "copy", [*params, *values], [Task("kernel", b.region)], is_trusted=True, is_transfer=True
    )
