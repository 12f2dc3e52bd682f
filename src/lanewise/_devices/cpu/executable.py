"""An artifact's machine code, linked into the process."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from ..._compiler.artifact import Artifact, TreePart, evaluator
from ..._compiler.cpu.target import CpuCode
from ..._ir.dtypes import DType
from ..._passes.cpu.schedule import GRAIN, MOST_WAITING, SCALE_UNIT
from ..interface import Executable, Launcher, Memory, TaskLaunch, Values
from .arenas import Arena
from .linker import LinkedCode
from .workers import Pool


class CpuExecutable(Executable):
    artifact: Artifact[CpuCode]

    def __init__(self, artifact: Artifact[CpuCode], pool: Pool, threads: int, arenas: list[Arena]) -> None:
        self.artifact, self.pool, self.threads, self.arenas = artifact, pool, threads, arenas
        self._code = LinkedCode(artifact.code.machine_code, pool.symbols, ["launch"])
        self.address = self._code.address("launch")

    def bind(self, memories: Sequence[Memory], lists: Mapping[TreePart, object]) -> Launcher:
        """`lists` is not needed, since the generated code checks whether a list is up to date."""
        return CpuLauncher(self, memories)

    def launches(self, values: tuple[Any, ...]) -> list[TaskLaunch]:
        found = []
        for task, entry in zip(self.artifact.tasks, self.artifact.code.entries):
            units = evaluator(entry.units, self.artifact)(*values)
            threads = min(units * entry.work // GRAIN + 1, units, self.threads, entry.most_threads or units)
            if entry.has_own_threads and units <= MOST_WAITING:
                threads = units
            found.append(TaskLaunch(task.kind, threads, entry.lanes, not task.is_bounded_on_device))
        return found


class CpuLauncher(Launcher):
    """Packs the arguments of `launch`, which `_codegen/llvm/module.py` lists."""

    def __init__(self, executable: CpuExecutable, memories: Sequence[Memory]) -> None:
        self.executable, artifact, arenas = executable, executable.artifact, executable.arenas
        self.before = before = struct.pack(f"{len(memories)}Q", *(memory.handle for memory in memories))
        after = self.after([SCALE_UNIT] * len(artifact.tasks))
        self.formats = "".join(_format(slot.dtype) for slot in artifact.parameters)
        pack = struct.Struct(f"={len(before)}s{self.formats}{len(after)}s").pack
        function = executable.pool.caller(executable.address, artifact.code.stack_use)

        def run(values: Values, kept: object = (executable, memories)) -> None:
            function(pack(before, *values, after))
            for arena in arenas:
                if arena.refused:
                    arena.report_refusal(artifact.name)

        self.may_wait = artifact.code.ends_again
        self.run = executable.pool.watcher.stoppable(run, artifact.name) if artifact.code.may_be_endless else run

    def after(self, scales: Sequence[int]) -> bytes:
        """The arguments after the values."""
        words = [self.executable.threads, *map(ctypes.addressof, self.executable.arenas), *scales]
        return struct.pack(f"{len(words)}Q", *words)


def _format(dtype: DType | None) -> str:
    return "Q" if dtype is None else "d" if dtype.is_float else "q" if dtype.is_signed else "Q"
