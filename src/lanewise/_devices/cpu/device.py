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

from ..._analysis.extents import most_iterations
from ..._codegen.llvm.module import has_own_threads
from ..._codegen.llvm.private_copies import targets_of
from ..._compiler.cpu.llvm import Machine
from ..._compiler.cpu.stack_use import stack_use
from ..._compiler.cpu.target import MOST_SLACK, CpuTarget
from ..._errors import TaichiRuntimeError
from ..._ir.nodes import OUTPUT, SLACK, Buffer, Op, Program
from ..interface import Device, DeviceRequest, Memory
from . import address_space
from .arenas import Arena
from .linker import Library
from .stopping import may_be_endless
from .workers import MOST_WAITING, MOST_WORKERS, Pool

_HUGE_PAGE = 2 << 20
#: Only address space, and little enough for 32-bit indices.
_POOL_BUDGET = 15 << 29
_pool: Pool | None = None
_allocations = itertools.count()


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


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuDevice(Device):
    target: CpuTarget
    is_host = True

    def __init__(self, request: DeviceRequest) -> None:
        options, limit = request.options, address_space.limit()
        self.target = CpuTarget(options)
        wanted = [count for count in (options.cpu_num_threads, options.cpu_max_num_threads) if count]
        self.threads = min(*wanted or [_usable_cpus()], MOST_WORKERS)
        self.name = f"{self.target.machine.cpu} ({self.threads} threads)"
        # A batch system often limits address space, and a program may have several trees.
        self.pool_budget = _POOL_BUDGET if limit is None else min(_POOL_BUDGET, limit // 8)
        self._is_space_costly = limit is not None or sys.platform == "win32"
        self._cache = request.cache
        self._arenas: list[Arena] = []

    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        return HostMemory(size, is_pool)

    def _start_threads(self, pool: Pool, program: Program) -> None:
        """A loop that waits would hang with too few. Any other is shared among those that there are."""
        self.threads = min(self.threads, pool.grow(self.threads))
        waiting = [task.loop for task in program.tasks if task.loop and has_own_threads(task.loop, self.target.options)]
        needed = max((min(most_iterations(loop), MOST_WAITING) for loop in waiting), default=0)
        if (started := pool.grow(needed)) < needed:
            raise TaichiRuntimeError(
                f"The iterations of a loop in {program.name} wait for each other, so it needs {needed} threads, and "
                f"the system allows only {started}. Give it fewer iterations, as a constant, or raise the ulimit."
            )

    def load(self, program: Program, memories: Mapping[Buffer, Memory]) -> Callable[..., None]:
        global _pool
        machine = Machine.host()
        _pool = _pool or Pool(machine, self._cache)
        pool = _pool
        if OUTPUT in program.buffers:
            pool.set_drain(self.drain_output)
        source = self.target.source(program)
        stack = stack_use(program, source)
        library = Library(machine.object_code(source, self._cache), pool.symbols, ["launch"])
        self._start_threads(pool, program)
        address_space.handle_faults_first()
        targets = max((len(targets_of(task)) for task in program.tasks), default=0)
        while len(self._arenas) < targets:
            self._arenas.append(Arena(self.threads - 1, self._is_space_costly, pool.unmap))
        arenas, kept = self._arenas[:targets], [memories[buffer] for buffer in program.buffers]
        before = struct.pack(f"{len(kept)}Q", *(memory.handle for memory in kept))
        after = struct.pack(f"{1 + targets}Q", self.threads, *map(ctypes.addressof, arenas))
        pack = struct.Struct(f"={len(before)}s{''.join(map(_format, program.params))}{len(after)}s").pack
        function, name = pool.caller(library.address("launch"), stack), program.name

        def launch(*values: object) -> None:
            function(pack(before, *values, after))
            for arena in arenas:
                if arena.refused:
                    arena.report_refusal(name)

        launch.keeps = library, kept  # type: ignore[attr-defined]
        return pool.watcher.stoppable(launch, name) if may_be_endless(program) else launch

    def synchronize(self) -> None:
        """A launch has ended when it returns."""

    def close(self) -> None:
        self._arenas = []
        if _pool:
            _pool.set_drain(None)


def _format(param: Op | Buffer) -> str:
    return "Q" if isinstance(param, Buffer) else "d" if param.dtype.is_float else "q" if param.dtype.is_signed else "Q"
