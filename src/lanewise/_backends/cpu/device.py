"""The host's memory and threads as a device."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import mmap
import os
import struct
import sys
from collections.abc import Callable, Mapping

import numpy as np

from ..._errors import TaichiRuntimeError
from ..._ir.nodes import OUTPUT, SLACK, Buffer, Op, Program
from ..extents import most_iterations
from ..interface import Device, DeviceRequest, Memory
from .llvm import Library, Machine
from .module import has_own_threads
from .private_copies import COPY_SIZE, targets_of
from .stopping import may_be_endless
from .target import MOST_SLACK, CpuTarget
from .workers import MOST_WAITING, MOST_WORKERS, Pool

_HUGE_PAGE = 2 << 20
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_pool: Pool | None = None
_allocations = itertools.count()


def _map(size: int, is_sparse: bool) -> mmap.mmap:
    """Zeroed address space, which costs memory only where it is touched."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | (_NO_RESERVE if is_sparse else 0))


class HostMemory(Memory):
    host: np.ndarray
    #: The mapping, if it was given huge pages.
    _advised: mmap.mmap | None = None

    def __init__(self, size: int, is_pool: bool) -> None:
        # A read that lowering has left in the slack may be part of a whole vector, which reaches further.
        slack = 2 * SLACK + min(size // 2, MOST_SLACK)
        is_large = size >= 2 * _HUGE_PAGE
        try:
            if size < 16 << 10:
                whole = np.zeros(size + 2 * slack + 64, np.uint8)
            else:
                mapping = _map(size + 2 * slack + (_HUGE_PAGE if is_large else 0) + (64 << 10), is_pool)
                whole = np.frombuffer(mapping, np.uint8)
        except (OSError, OverflowError, MemoryError) as error:
            raise TaichiRuntimeError(f"Could not allocate {size:,} bytes: {error}") from None
        start = slack + -(whole.ctypes.data + slack) % (_HUGE_PAGE if is_large else 64)
        if is_large and hasattr(mmap, "MADV_HUGEPAGE"):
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


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuDevice(Device):
    target: CpuTarget
    is_host = True
    #: Only address space, and little enough for 32-bit indices. Windows would charge all of it to the page file.
    pool_budget = (1 << 30) if sys.platform == "win32" else 15 << 29

    def __init__(self, request: DeviceRequest) -> None:
        self.target = CpuTarget(request.options)
        self.threads = min(request.options.cpu_max_num_threads or _usable_cpus(), MOST_WORKERS)
        self.name = f"{self.target.machine.cpu} ({self.threads} threads)"
        self._cache = request.cache
        self._copies: list[np.ndarray | None] = []

    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        return HostMemory(size, is_pool)

    def _private_copies(self, count: int) -> list[np.ndarray | None]:
        """Without the address space for them, additions stay atomic."""
        while len(self._copies) < count:
            try:
                self._copies.append(np.frombuffer(_map(COPY_SIZE * (self.threads - 1), True), np.uint8))
            except (OSError, ValueError):
                self._copies.append(None)
        return self._copies[:count]

    def load(self, program: Program, memories: Mapping[Buffer, Memory]) -> Callable[..., None]:
        global _pool
        machine = Machine.host()
        _pool = _pool or Pool(machine, self._cache)
        pool = _pool
        waiting = [task.loop for task in program.tasks if task.loop and has_own_threads(task.loop, self.target.options)]
        pool.grow(max([self.threads, *(min(most_iterations(loop), MOST_WAITING) for loop in waiting)]))
        if OUTPUT in program.buffers:
            pool.set_drain(self.drain_output)
        library = Library(machine.object_code(self.target.source(program), self._cache), pool.symbols, ["launch"])
        copies = self._private_copies(max((len(targets_of(t)) for t in program.tasks), default=0))
        kept = [memories[buffer] for buffer in program.buffers]
        before = struct.pack(f"{len(kept)}Q", *(memory.handle for memory in kept))
        addresses = [0 if copy is None else copy.ctypes.data for copy in copies]
        after = struct.pack(f"{1 + len(copies)}Q", self.threads, *addresses)
        pack = struct.Struct(f"={len(before)}s{''.join(map(_format, program.params))}{len(after)}s").pack
        function = ctypes.CFUNCTYPE(None)(library.address("launch"))
        function.argtypes = None  # type: ignore[assignment]

        def launch(*values: object) -> None:
            function(pack(before, *values, after))

        launch.keeps = library, kept, copies  # type: ignore[attr-defined]
        return pool.watcher.stoppable(launch, program.name) if may_be_endless(program) else launch

    def synchronize(self) -> None:
        """A launch has ended when it returns."""

    def close(self) -> None:
        self._copies = []
        if _pool:
            _pool.set_drain(None)


def _format(param: Op | Buffer) -> str:
    return "Q" if isinstance(param, Buffer) else "d" if param.dtype.is_float else "q" if param.dtype.is_signed else "Q"
