"""Compiles for one kind of CPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..._analysis.endless import ends_with_its_arrays, may_be_endless
from ..._analysis.extents import extents_in_python
from ..._codegen.llvm.module import print_module
from ..._ir.analysis import walk_calls
from ..._ir.dtypes import f32, f64
from ..._ir.nodes import Program
from ..._ir.operations import TRANSCENDENTAL
from ..._ir.target import Capabilities, Options
from ..._passes.cpu.schedule import CpuTask
from ..._passes.pipeline import cpu_stages
from ..artifact import parameter_names
from ..cache import Cache
from ..target import Target
from .llvm import Machine
from .stack_use import stack_use

#: A field's address space has this much slack at the most, so that few reads need a guard.
MOST_SLACK = 64 << 20


class CpuEntry(NamedTuple):
    """How the code shares a task among threads."""

    lanes: int
    #: The units of work, as an expression like `Dispatch.iterations`, and the vector operations in each.
    units: str = "1"
    work: int = 0
    most_threads: int | None = 1
    has_own_threads: bool = False
    has_atomics: bool = False


@dataclass(frozen=True)
class CpuCode:
    #: An object file with one function, `launch`, which runs all of the tasks.
    machine_code: bytes
    entries: tuple[CpuEntry, ...]
    stack_use: int
    #: The most targets of private copies that one task has.
    arenas: int
    may_be_endless: bool
    #: Whether a launch that has ended once will end again, so that Ctrl-C need not be able to stop it.
    ends_again: bool


class CpuTarget(Target[CpuCode]):
    def __init__(self, options: Options, machine: Machine | None = None) -> None:
        self.options, self.machine = options, machine or Machine.host()
        self.stages, self.identity = cpu_stages(self.machine), self.machine.identity
        self.capabilities = Capabilities(
            "cpu",
            is_gpu=False,
            portable=frozenset((kind, dtype) for kind in TRANSCENDENTAL for dtype in (f32, f64)),
            subgroup_size=options.cpu_lanes or 32,
            shared_memory=228 << 10,
            most_slack=MOST_SLACK,
        )

    def source(self, program: Program) -> str:
        return print_module(program, self.options, self.machine)

    def assembly(self, program: Program) -> str:
        return self.machine.assembly(self.source(program))

    def code(self, program: Program, cache: Cache) -> CpuCode:
        source, tasks = self.source(program), [task for task in program.tasks if isinstance(task, CpuTask)]
        stack = stack_use(program, source)
        return CpuCode(
            self.machine.object_code(source, cache),
            entries=tuple(_entry(task, program) for task in tasks),
            stack_use=stack,
            arenas=max((len(task.private_copies) for task in tasks), default=0),
            may_be_endless=(is_open := may_be_endless(program)),
            ends_again=not is_open or ends_with_its_arrays(program),
        )


def _entry(task: CpuTask, program: Program) -> CpuEntry:
    if task.tiling is None:
        return CpuEntry(task.lanes)
    extents = extents_in_python(task.tiling.loop, parameter_names(program))
    units = " * ".join(f"-(-{extent} // {axis.tile})" for extent, axis in zip(extents, task.tiling.outer))
    has_atomics = any(op.kind == "atomic" for op in walk_calls(task.body))
    loop = task.tiling.loop.loop
    return CpuEntry(task.lanes, units, task.work, loop.most_threads, task.has_own_threads, has_atomics)
