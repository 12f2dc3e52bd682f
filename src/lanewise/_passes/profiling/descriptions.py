"""What the profiler says of each task: where it comes from, and its lanes. An artifact keeps this as plain data."""

from __future__ import annotations

from typing import NamedTuple

from ..._ir.analysis import walk
from ..._ir.nodes import Location, Op, Program, Task
from ..._ir.operations import LOOPS, PARALLEL_LOOPS
from ..cpu.schedule import CpuTask
from ..stages import Compilation
from .meter import is_counted
from .notes import Note, SourceLine, UserLoops, notes_on, source_lines


class TaskDescription(NamedTuple):
    #: "parallel loop", "serial loop", "serial code", or what a task of the sparse runtime is for.
    kind: str
    #: Those of its loops, or of its first statement. The runtime's tasks have those of the task that they serve.
    lines: tuple[SourceLine, ...]
    #: None where only the device knows.
    lanes: int | None
    is_library: bool
    #: Whether it counts its work in the meter.
    is_counted: bool
    notes: tuple[Note, ...]


def describe(program: Program, compilation: Compilation) -> tuple[TaskDescription, ...]:
    """Takes the result of the last stage."""
    loops, owners = _user_loops(compilation.traced)
    found = []
    for task in program.tasks:
        lanes = task.lanes if isinstance(task, CpuTask) else compilation.capabilities.subgroup_size if task.loop else 1
        if task.is_library:
            kind = "garbage collection" if task.kind.startswith("collection") else "list generation"
            found.append(TaskDescription(kind, (), None, True, False, ()))
        else:
            kind, lines = _origin(task, loops, owners)
            notes = notes_on(task, lines, loops)
            found.append(TaskDescription(kind, lines, lanes, False, is_counted(task), notes))
    return tuple(one._replace(lines=_served(found, n)) if one.is_library else one for n, one in enumerate(found))


def _served(tasks: list[TaskDescription], position: int) -> tuple[SourceLine, ...]:
    """A list is generated before its loop, and garbage is collected after."""
    others = tasks[position:] if tasks[position].kind == "list generation" else tasks[position::-1]
    return next((one.lines for one in others if not one.is_library), ())


def _user_loops(traced: Program) -> tuple[UserLoops, dict[Location | None, Location | None]]:
    """With the parallel loop that each place in the source belongs to."""
    parallel = [op for op in traced.ops if op.kind in PARALLEL_LOOPS and not op.loop.in_order]
    everywhere = {op.where for op in walk(traced.ops) if op.kind in LOOPS}
    outermost = {op.where for op in traced.ops if op.kind in LOOPS and op.kind != "loop"}
    owners = {op.where: loop.where for loop in parallel for op in walk(loop.regions[0])}
    return UserLoops(everywhere - {None}, outermost, {op.where for op in parallel}), owners


def _origin(
    task: Task, loops: UserLoops, owners: dict[Location | None, Location | None]
) -> tuple[str, tuple[SourceLine, ...]]:
    if loop := task.loop:
        fused = [owners.get(op.where) for op in walk(loop.regions[0]) if _has_effect(op)]
        return "parallel loop", source_lines([loop.where, *fused])
    if serial := loops.outermost_in(task.body):
        return "serial loop", source_lines(op.where for op in serial)
    ops = list(walk(task.body))
    return "serial code", source_lines(op.where for op in [*filter(_has_effect, ops), *ops])[:1]


def _has_effect(op: Op) -> bool:
    return op.kind in ("store", "atomic", "set")
