"""Finds the tasks that can run as one, and moves each up to its partner past what it does not depend on."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..._analysis.accesses import Accesses, is_write
from ..._analysis.aliasing import buffer_of, may_alias
from ..._analysis.extents import most_iterations
from ..._ir.analysis import exits, is_private, walk
from ..._ir.nodes import Op, Program, Task, Window
from ..._ir.operations import EFFECT, PARALLEL_LOOPS
from ..._ir.target import Capabilities
from ..._layout.tree import Leaf
from ..sparse.topology import changes_of
from ..stages import Compilation
from .merge import merged, parallel_loop_of

#: In a merged task. A longer body would run out of registers, and has little to gain.
MOST_OPERATIONS = 800
#: Up to so many iterations, the start of a task is a large part of its time.
_SHORT_LOOP = 1 << 17
#: Loops that share no data lose nothing by being one, up to this many operations.
_LIGHT_BODY = 64
#: A CPU prefetches only so many buffers at once.
_MOST_STREAMS = 16
#: A CPU may run fewer iterations without vectors, and then rounds some operations otherwise.
_FEWEST_ITERATIONS = 64
#: A task with one of these has effects whose order matters, or that `Accesses` does not see.
_PINNING = frozenset({"print", "check", "call", "pause", "fence", "activate", "deactivate", "append"})


def fuse(program: Program, compilation: Compilation) -> Program:
    options, capabilities = compilation.options, compilation.capabilities
    if len(program.tasks) < 2 or not options.replay or options.debug or program.is_trusted:
        return program
    done: list[_Candidate] = []
    for task in program.tasks:
        _place(_Candidate(task, program), done, program, capabilities)
    return program if len(done) == len(program.tasks) else replace(program, tasks=[one.task for one in done])


def _place(later: _Candidate, done: list[_Candidate], program: Program, capabilities: Capabilities) -> None:
    position = len(done)
    while position and not later.is_pinned and not (earlier := done[position - 1]).is_pinned:
        conflicts = earlier.conflicts_with(later)
        if _pays(earlier, later, capabilities) and (task := merged(earlier.task, later.task, conflicts)):
            done[position - 1] = _Candidate(task, program)
            return
        if conflicts:
            break
        position -= 1
    # Serial code goes as early as it can, so that it does not part the next loop from the one before.
    done.insert(len(done) if later.loop else position, later)


class _Candidate:
    def __init__(self, task: Task, program: Program) -> None:
        self.task, self._program, self.loop = task, program, parallel_loop_of(task)
        self.kinds = [op.kind for op in walk(task.body)]

    @cached_property
    def is_pinned(self) -> bool:
        """Whether it must stay as it is, and no task may pass it."""
        if (
            self.task.simt
            or any(self.task.choice)
            or not _PINNING.isdisjoint(self.kinds)
            or len(self.kinds) > 4 * MOST_OPERATIONS
        ):
            return True
        if self.loop and (self.loop.loop.waits or self.loop.loop.in_order):
            return True
        return bool(changes_of(self.task.body, self._program.no_activate).activated)

    @cached_property
    def places(self) -> dict[Any, bool]:
        """The memory that it touches, and whether it writes there."""
        return {one.place: any(map(is_write, one.ops)) for one in Accesses(self.task.body) if not is_private(one.place)}

    def conflicts_with(self, other: _Candidate) -> list[Any]:
        """Its places that the other touches too, where one of the two writes."""
        return [
            place
            for place, writes in self.places.items()
            if any((writes or also) and may_alias(place, theirs) for theirs, also in other.places.items())
        ]


def _pays(earlier: _Candidate, later: _Candidate, capabilities: Capabilities) -> bool:
    both, first, second = (earlier, later), earlier.loop, later.loop
    if len(earlier.kinds) + len(later.kinds) > MOST_OPERATIONS or all("random" in one.kinds for one in both):
        return False
    buffers = {_buffer(place) for one in both for place in one.places}
    if len(buffers) + 2 > capabilities.max_bindings:  # the status and the arguments may take one each
        return False
    shares_data = any(not isinstance(place, Window) and place in later.places for place in earlier.places)
    has_inner_loops = any(kind in ("for", "loop") for one in both for kind in one.kinds)
    if has_inner_loops and not capabilities.fuses_nested_loops:
        return False
    if first is None or second is None:
        return first is second and capabilities.is_gpu
    if any(exits(first.regions[0])) or not _same_iterations(first, second):
        return False
    if len(buffers) > (_MOST_STREAMS if shares_data else _MOST_STREAMS // 2) and not capabilities.is_gpu:
        return False
    if _fastest_axis(first) != _fastest_axis(second):
        return False
    iterations = _most_iterations(first)
    if iterations < _FEWEST_ITERATIONS and not capabilities.is_gpu:
        return False
    is_light = len(earlier.kinds) + len(later.kinds) <= _LIGHT_BODY
    return iterations <= _SHORT_LOOP or ((shares_data or is_light) and not has_inner_loops)


def _buffer(place: Any) -> object:
    return place.buffer if isinstance(place, Window) else buffer_of(place)


def _fastest_axis(loop: Op) -> int:
    """The loop's axis along which most of its accesses run through memory. The lanes will lie along it."""
    indices, votes = loop.loop.indices, Counter[Op]()
    for op in walk(loop.regions[0]) if len(indices) > 1 else ():
        place = op.access.place if op.kind in ("read", "write", "update") else None
        if isinstance(place, Leaf) and place.node.sizes:
            fastest = [op.args[list(place.node.extents).index(max(place.node.sizes))]]
        else:
            fastest = [one for one in op.args[: place.rank] if one.kind != "const"][-1:] if place else []
        sources = set(fastest)
        for _ in range(6):
            sources |= {arg for value in sources for arg in value.args}
        votes.update(sources)
    return max(reversed(range(len(indices))), key=lambda axis: votes[indices[axis]], default=0)


def _most_iterations(loop: Op) -> int:
    if loop.kind == "parallel":
        return most_iterations(loop)
    count = 1
    for index in loop.loop.indices:
        count *= index.high + 1
    return count


def _same_iterations(first: Op, second: Op) -> bool:
    """Whether they visit the same indices, in the same order and with the same settings."""
    assert first.kind in PARALLEL_LOOPS and second.kind in PARALLEL_LOOPS
    one, other = (
        (loop.block_dim, loop.threads, [index.dtype for index in loop.indices]) for loop in (first.loop, second.loop)
    )
    if one != other:
        return False
    if first.kind == second.kind == "parallel":
        return all(map(_same_value, first.args, second.args))
    return _cells_of(first) == _cells_of(second)


def _cells_of(loop: Op) -> object:
    if loop.kind == "parallel":
        return [bound.integer if bound.kind == "const" else bound for bound in loop.args]
    node = loop.loop.visited
    if node.is_sparse:
        return node
    is_row_major = len(node.path) == 1
    return [bound for extent in node.shape for bound in (0, extent)] if is_row_major else [n.sizes for n in node.path]


def _same_value(a: Op, b: Op, depth: int = 8) -> bool:
    """A bound may be read from memory. If the first task writes that, it is a conflict outside the loops."""
    if a is b:
        return True
    if (a.kind, a.dtype, a.attr) != (b.kind, b.dtype, b.attr) or not depth:
        return False
    is_computed = bool(a.args) and (EFFECT[a.kind] == "pure" or a.kind == "read")
    return a.kind == "const" or (is_computed and all(_same_value(x, y, depth - 1) for x, y in zip(a.args, b.args)))
