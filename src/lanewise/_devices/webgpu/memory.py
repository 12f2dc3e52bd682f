"""Device memory. An allocation starts in a wgpu buffer of its own, a slab, so that freeing it frees the memory.

When a task names more slabs than the device has bindings, the smallest are merged, once and for all.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np

from ..interface import Device, Memory
from .gpu import Gpu

_ALIGNMENT = 64
#: A small read fetches this much, since programs read fields cell by cell and each round trip is slow.
_PAGE = 4096


class Slab:
    def __init__(self, gpu: Gpu, size: int) -> None:
        self.buffer = gpu.create_buffer(size)
        self.stretches: weakref.WeakSet[Stretch] = weakref.WeakSet()

    @property
    def size_in_use(self) -> int:
        return sum(stretch.size for stretch in self.stretches)


class Stretch:
    """Where an allocation is at present. This is its handle."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.size = max(1, -(-size // _ALIGNMENT)) * _ALIGNMENT
        self.move_to(Slab(gpu, self.size), 0)

    def move_to(self, slab: Slab, offset: int) -> None:
        self.slab, self.offset = slab, offset
        slab.stretches.add(self)


def merge(gpu: Gpu, slabs: Sequence[Slab]) -> None:
    stretches = [stretch for slab in slabs for stretch in sorted(slab.stretches, key=lambda stretch: stretch.offset)]
    merged, offset = Slab(gpu, sum(stretch.size for stretch in stretches)), 0
    for stretch in stretches:
        gpu.copy(stretch.slab.buffer, stretch.offset, merged.buffer, offset, stretch.size)
        stretch.move_to(merged, offset)
        offset += stretch.size


class WgpuMemory(Memory):
    handle: Stretch

    def __init__(self, device: Device, gpu: Gpu, size: int) -> None:
        self.device, self._gpu = device, gpu
        self.size = size
        self.handle = Stretch(gpu, size)
        #: The last page that was read, with its number and the epoch.
        self._page = np.empty(0, np.uint8)
        self._page_key = (-1, -1)

    def read(self, offset: int, into: np.ndarray) -> None:
        into = self._checked(offset, into)
        stretch = self.handle
        number, start = divmod(offset, _PAGE)
        if not len(into) or start + len(into) > _PAGE:
            self._gpu.read(stretch.slab.buffer, stretch.offset + offset, into)
            return
        if self._page_key != (number, self._gpu.epoch):
            page = np.empty(min(_PAGE, stretch.size - number * _PAGE), np.uint8)
            self._gpu.read(stretch.slab.buffer, stretch.offset + number * _PAGE, page)
            self._page, self._page_key = page, (number, self._gpu.epoch)
        into[:] = self._page[start : start + len(into)]

    def write(self, offset: int, data: np.ndarray) -> None:
        data = self._checked(offset, data)
        lead = min(-offset % 4, len(data))
        end = len(data) - (len(data) - lead) % 4
        self._write_within_word(offset, data[:lead])
        self._write_words(offset + lead, data[lead:end])
        self._write_within_word(offset + end, data[end:])

    def copy(self, offset: int, source: Memory, source_offset: int, size: int) -> None:
        ours, theirs = self.handle, source.handle
        self._gpu.copy_within(
            theirs.slab.buffer, theirs.offset + source_offset, ours.slab.buffer, ours.offset + offset, size
        )

    def _write_words(self, offset: int, data: np.ndarray) -> None:
        if len(data):
            self._gpu.write(self.handle.slab.buffer, self.handle.offset + offset, data)

    def _write_within_word(self, offset: int, data: np.ndarray) -> None:
        """wgpu copies only whole words."""
        if len(data):
            start = offset % 4
            word = np.zeros(4, np.uint8)
            if start or offset + len(data) < self.size:
                self._gpu.read(self.handle.slab.buffer, self.handle.offset + offset - start, word)
            word[start : start + len(data)] = data
            self._write_words(offset - start, word)

    def _checked(self, offset: int, array: np.ndarray) -> np.ndarray:
        if offset < 0 or offset + array.nbytes > self.size:
            raise IndexError(f"{array.nbytes} bytes at {offset} do not lie within {self.size}")
        return array.reshape(-1).view(np.uint8)
