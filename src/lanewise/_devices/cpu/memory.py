"""The host's memory, with slack at both ends."""

from __future__ import annotations

import contextlib
import itertools
import mmap

import numpy as np

from ..._compiler.cpu.target import MOST_SLACK
from ..._errors import TaichiRuntimeError
from ..._ir.nodes import SLACK
from ..interface import Device, Memory
from . import address_space

_HUGE_PAGE = 2 << 20
_allocations = itertools.count()


class HostMemory(Memory):
    host: np.ndarray
    #: The mapping, if it was given huge pages.
    _advised: mmap.mmap | None = None

    def __init__(self, device: Device, size: int, is_pool: bool) -> None:
        self.device = device
        # A read that lowering has left in the slack may be part of a whole vector, which reaches further.
        slack = 2 * SLACK + min(size // 2, MOST_SLACK)
        is_large = size >= 2 * _HUGE_PAGE
        try:
            if size < 16 << 10:
                whole = np.zeros(size + 2 * slack + 64, np.uint8)
            else:
                mapping = address_space.mapped(size + 2 * slack + (_HUGE_PAGE if is_large else 0) + (64 << 10), is_pool)
                whole = np.frombuffer(mapping, np.uint8)
        except (OSError, OverflowError, MemoryError) as error:
            raise TaichiRuntimeError(f"Could not allocate {size:,} bytes: {error}") from None
        start = slack + -(whole.ctypes.data + slack) % (_HUGE_PAGE if is_large else 64)
        if is_large and isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_HUGEPAGE"):
            # A pool's first pages stay small, so that a nearly empty one costs little.
            skipped = 2 * _HUGE_PAGE if is_pool else 0
            with contextlib.suppress(OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE, start + skipped, (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE)
                self._advised = mapping
        if size >= 16 << 10:  # fields that are streamed together must not meet in the same cache sets
            start += next(_allocations) % 32 * 1216
        self.size, self.host = size, whole[start : start + size]
        self.handle = whole.ctypes.data + start

    def keep_pages_small(self) -> None:
        if self._advised is not None:
            self._advised.madvise(mmap.MADV_NOHUGEPAGE)

    def read(self, offset: int, into: np.ndarray) -> None:
        into[:] = self.host[offset : offset + into.size]

    def write(self, offset: int, data: np.ndarray) -> None:
        self.host[offset : offset + data.size] = data

    def copy(self, offset: int, source: Memory, source_offset: int, size: int) -> None:
        source.read(source_offset, self.host[offset : offset + size])
