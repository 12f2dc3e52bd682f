"""What the compiler knows of why a task may be slow, in words for its author."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._analysis.accesses import Accesses
from ..._analysis.extents import most_iterations
from ..._analysis.steps import IRREGULAR, Steps
from ..._analysis.stretches import is_data_access
from ..._analysis.uniformity import Uniformity
from ..._ir.analysis import is_global_access, walk
from ..._ir.dtypes import f64
from ..._ir.nodes import SCRATCH, Array, Location, Op, Region, Task
from ..._layout.tree import Leaf
from ..cpu.schedule import CpuTask
from ..gpu.model import GpuTask

#: In bytes between the accesses of neighbouring iterations. Shorter steps are mostly those of records.
_FAR = 256
#: In operations. A shorter branch costs little, whichever lanes take it.
_LONG_BRANCH = 16
#: A GPU has more threads than this.
_FEW_ITERATIONS = 4096

#: The kinds of note that hold only if lanes turn out to be idle.
DIVERGENCE = ("divergent loop", "divergent branch")

_ONE_LANE = {
    "waits": "Its iterations wait for each other, so each has a thread and no vector lanes.",
    "cpu_lanes": "cpu_lanes=1 turns vector lanes off.",
    "short": "It has fewer iterations than a vector has lanes. Put the longest loop outermost, or use ti.ndrange.",
    "stack": "Its local arrays are too large to give each lane a copy. Make them smaller, or keep them in a field.",
    "prints": "It prints, so it takes one iteration at a time. Move the print out of the loop.",
    "one thread": "With one thread it keeps Python's order. cpu_num_threads=1 gives one thread with vector lanes.",
    "rows": (
        "Each iteration walks through memory of its own in an inner loop, so scalar code was judged to be faster. For "
        "vector lanes, let the outer loop's index be the last index of the field."
    ),
}


class SourceLine(NamedTuple):
    """A line of the program: its file's path, its number, and its text without the indentation."""

    file: str
    line: int
    text: str


class Note(NamedTuple):
    """One reason why a loop may be slow: a short name such as "gather", an explanation, and the lines that cause it."""

    kind: str
    text: str
    lines: tuple[SourceLine, ...]


class UserLoops(NamedTuple):
    """Where the traced kernel has loops. The stages add others, which no note should name."""

    everywhere: set[Location | None]
    #: The `for` loops at the top level, and those of them that were meant to be parallel.
    outermost: set[Location | None]
    parallel: set[Location | None]

    def holds(self, op: Op) -> bool:
        return op.kind in ("for", "loop") and op.where in self.everywhere

    def outermost_in(self, region: Region) -> list[Op]:
        found = []
        for op in region:
            found += [op] if self.holds(op) else [one for inner in op.regions for one in self.outermost_in(inner)]
        return found


def source_lines(places: Iterable[Location | None]) -> tuple[SourceLine, ...]:
    return tuple(dict.fromkeys(SourceLine(one.file, one.line, one.text.strip()) for one in places if one))


#: A kind, a text in which {} stands for the fields, and an operation that it is about.
_Finding = tuple[str, str, Op]


def notes_on(task: Task, lines: tuple[SourceLine, ...], loops: UserLoops) -> tuple[Note, ...]:
    loop = task.loop
    if loop is None:
        return _grouped(_serial_loops(task, loops))
    findings = [*_launch(task, loop, loops), *_atomics(task, loop)]
    if not (isinstance(task, CpuTask) and task.lanes == 1):
        findings += [*_accesses(task, loop), *_divergence(task, loop, loops)]
    fused = Note("fused", "These loops were fused into one, so they share one time.", lines)
    return (*_grouped(findings), *[fused] * (len(lines) > 1))


def _grouped(findings: Iterable[_Finding]) -> tuple[Note, ...]:
    groups: dict[tuple[str, str], list[Op]] = defaultdict(list)
    for kind, text, op in findings:
        groups[kind, text].append(op)
    return tuple(
        Note(kind, text.format(_names(ops)), tuple(sorted(source_lines(op.where for op in ops))))
        for (kind, text), ops in groups.items()
    )


def _names(ops: list[Op]) -> str:
    owners = [op.address.owner for op in ops if is_global_access(op)]
    names = [owner.name if isinstance(owner, Leaf | Array) else "a variable of the kernel" for owner in owners]
    *others, last = dict.fromkeys("a field" if name == "field" else name for name in names or [""])
    return f"{', '.join(others)} and {last}" if others else last


def _serial_loops(task: Task, loops: UserLoops) -> Iterator[_Finding]:
    for op in loops.outermost_in(task.body):
        if op.where in loops.parallel:
            cause = "its iterations depend on each other. For a parallel form, write to a second field, or use +="
        elif op.where in loops.outermost:
            cause = "ti.loop_config asks for that, or it is in a ti.func that returns from within it"
        else:
            cause = "only a `for` loop at the top level of a kernel is parallel. Move an `if` or a `while` to Python"
        yield "in order", f"It runs in order, on one thread, because {cause}.", op


def _launch(task: Task, loop: Op, loops: UserLoops) -> Iterator[_Finding]:
    ops = list(walk(loop.regions[0]))
    if isinstance(task, CpuTask) and task.why_one_lane:
        yield "one lane", _ONE_LANE[task.why_one_lane], loop
    if isinstance(task, GpuTask):
        if most_iterations(loop) < _FEW_ITERATIONS and any(map(loops.holds, ops)):
            text = "It has too few iterations to fill a GPU. Make an inner loop parallel too, with ti.ndrange."
            yield "few iterations", text, loop
        for op in ops:
            if op.dtype is f64 and op.kind in ("mul", "muladd", "fma", "div", "sqrt"):  # sums of f32 add in f64 too
                yield "f64", "It computes in f64, which most GPUs do many times more slowly than f32.", op
    if task.dirties:
        text = "It may activate or deactivate sparse cells. ti.no_activate spares the tests where they are all active."
        yield "activation", text, loop


def _atomics(task: Task, loop: Op) -> Iterator[_Finding]:
    accesses = Accesses(task.body)
    copied = {op for target in task.private_copies for op in target.additions} if isinstance(task, CpuTask) else set()
    for op in walk(loop.regions[0]):
        if op.kind != "atomic" or not (is_data_access(op) or op.address.buffer is SCRATCH):
            continue
        if op in copied:
            text = "Iterations share cells of {}, so each thread updates a copy, and the copies are merged afterwards."
            yield "private copies", text + " A launch with few updates uses atomics.", op
        elif op in accesses.used:
            yield "atomics", "The updates of {} stay atomic, because their old values are used.", op
        elif any(other.kind != "atomic" for other in accesses[op.address.owner].all_ops):
            text = "The updates of {} stay atomic, because the loop also reads or assigns it. Use a second field."
            yield "atomics", text, op
        else:
            text = "The updates of {} stay atomic, because iterations may share cells. Let each iteration own a cell."
            yield "atomics", text, op


def _accesses(task: Task, loop: Op) -> Iterator[_Finding]:
    varying = task.tiling.varying if isinstance(task, CpuTask) and task.tiling else loop.loop.indices
    steps, cells = Steps(task.body, varying[-1]), task.cells if isinstance(task, GpuTask) else 1
    remedy = "Sort the iterations so that neighbours touch neighbouring cells."
    for op in walk(loop.regions[0]):
        if not is_data_access(op):
            continue
        step = steps[op.args[0]]
        if step == IRREGULAR and op.kind == "load":
            yield "gather", "Each lane reads {} at an index of its own, which follows no pattern. " + remedy, op
        elif step == IRREGULAR:
            yield "scatter", "Each lane writes {} at an index of its own, which follows no pattern. " + remedy, op
        elif step * op.address.dtype.size >= _FAR * cells:
            text = "Neighbouring iterations touch {} far apart. Let the loop's last index be the field's last index."
            yield "strided", text, op


def _divergence(task: Task, loop: Op, loops: UserLoops) -> Iterator[_Finding]:
    varying = task.tiling.varying if isinstance(task, CpuTask) and task.tiling else loop.loop.indices
    divergent = Uniformity(task.body, varying).divergent
    remedy = "Order the work so that neighbouring iterations do alike."
    for op in walk(loop.regions[0]):
        # The stages' own branches, such as those for the edges of a field, have the line of a loop.
        if op in divergent and loops.holds(op):
            yield DIVERGENCE[0], "Lanes leave an inner loop at different times, and wait for the last. " + remedy, op
        elif op in divergent and op.kind == "if" and op.where not in loops.everywhere and _is_long(op):
            yield DIVERGENCE[1], "Lanes take different sides of a branch, and wait while the others run. " + remedy, op


def _is_long(branch: Op) -> bool:
    return any(position >= _LONG_BRANCH or op.kind in ("for", "loop") for position, op in enumerate(walk([branch])))
