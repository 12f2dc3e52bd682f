"""The host's memory and threads as a device."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from ..._compiler.artifact import Artifact
from ..._compiler.cpu.llvm import Machine
from ..._compiler.cpu.target import CpuCode, CpuTarget
from ..._errors import TaichiRuntimeError
from ..._ir.nodes import OUTPUT
from ..._passes.cpu.schedule import MOST_WAITING
from ..interface import Batch, Device, DeviceRequest, Executable, Memory
from ..timeline import Timeline
from . import address_space
from .arenas import Arena
from .batch import CpuBatch
from .executable import CpuExecutable
from .memory import HostMemory
from .timeline import CpuTimeline
from .workers import MOST_WORKERS, Pool

#: Only address space, and little enough for 32-bit indices.
_POOL_BUDGET = 15 << 29
_pool: Pool | None = None


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuDevice(Device):
    target: CpuTarget
    is_host = True

    def __init__(self, request: DeviceRequest) -> None:
        super().__init__(request)
        options, limit = request.options, address_space.limit()
        self.target = CpuTarget(options)
        wanted = [count for count in (request.threads, options.cpu_max_num_threads) if count]
        self.threads = min(*wanted or [_usable_cpus()], MOST_WORKERS)
        self.name = f"{self.target.machine.cpu} ({self.threads} threads)"
        # A batch system often limits address space, and a program may have several trees.
        self.pool_budget = _POOL_BUDGET if limit is None else min(_POOL_BUDGET, limit // 8)
        self._is_space_costly = limit is not None or sys.platform == "win32"
        self._arenas: list[Arena] = []

    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        return HostMemory(self, size, is_pool)

    def _start_threads(self, pool: Pool, artifact: Artifact[CpuCode]) -> None:
        """A loop that waits would hang with too few. Any other is shared among those that there are."""
        self.threads = min(self.threads, pool.grow(self.threads))
        waiting = [task for task, entry in zip(artifact.tasks, artifact.code.entries) if entry.has_own_threads]
        needed = max((min(task.most_iterations, MOST_WAITING) for task in waiting), default=0)
        if (started := pool.grow(needed)) < needed:
            raise TaichiRuntimeError(
                f"The iterations of a loop in {artifact.name} wait for each other, so it needs {needed} threads, and "
                f"the system allows only {started}. Give it fewer iterations, as a constant, or raise the ulimit."
            )

    def load(self, artifact: Artifact[CpuCode]) -> Executable:
        global _pool
        pool = _pool = _pool or Pool(Machine.host(), self.cache)
        if artifact.writes(OUTPUT):
            pool.set_drain(lambda: self.drain_output())
        self._start_threads(pool, artifact)
        while len(self._arenas) < artifact.code.arenas:
            self._arenas.append(Arena(self.threads - 1, self._is_space_costly, pool.unmap))
        executable = CpuExecutable(artifact, pool, self.threads, self._arenas[: artifact.code.arenas])
        address_space.handle_faults_first()
        return executable

    def batch(self, launchers: Sequence[Any]) -> Batch:
        return CpuBatch(launchers)

    def open_timeline(self) -> Timeline:
        return CpuTimeline()

    def synchronize(self) -> None:
        """A launch has ended when it returns."""

    def close(self) -> None:
        super().close()
        self._arenas = []
        if _pool:
            _pool.set_drain(None)
