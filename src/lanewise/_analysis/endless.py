"""Finds the loops that might not end by themselves, which Ctrl-C must be able to stop."""

from __future__ import annotations

import math

from .._ir.analysis import called_functions, is_global_access, walk
from .._ir.nodes import Array, Function, Op, Program, Region, Task
from .._ir.operations import EFFECT, LOOPS

#: A nest of loops that may have this many iterations counts as endless.
_ENDLESS = 1 << 40


def _most_iterations(loop: Op) -> float:
    if loop.kind == "loop":
        return 1  # it checks the stop flag itself
    own = math.prod(max(end.high - begin.low, 0) for begin, end in zip(loop.args[::2], loop.args[1::2]))
    return own * max((_most_iterations(op) for op in _outermost_loops(loop.regions[0])), default=1)


def _outermost_loops(region: Region) -> list[Op]:
    inner = (loop for op in region if op.kind == "if" for side in op.regions for loop in _outermost_loops(side))
    return [*(op for op in region if op.kind in LOOPS), *inner]


def endless_loops(body: Region) -> set[Op]:
    return {op for op in walk(body) if op.kind == "loop" or (op.kind in LOOPS and _most_iterations(op) >= _ENDLESS)}


def ends_with_its_arrays(program: Program) -> bool:
    """Whether only the sizes of its arrays could make it endless, so that it always takes about as long on the same."""
    owners = [op.address.owner for op in walk(program.ops) if is_global_access(op)]
    extents = {extent for owner in owners if isinstance(owner, Array) for extent in owner.extents}

    def is_fixed(value: Op, depth: int = 8) -> bool:
        is_computed = bool(depth and value.args) and EFFECT[value.kind] == "pure"
        return (
            value.kind == "const"
            or value in extents
            or (is_computed and all(is_fixed(a, depth - 1) for a in value.args))
        )

    loops = [loop for body in _bodies(program) for endless in endless_loops(body) for loop in walk([endless])]
    return all(loop.kind != "loop" and all(map(is_fixed, loop.args)) for loop in loops if loop.kind in LOOPS)


def _bodies(program: Program) -> list[Region]:
    parts: list[Task | Function] = [*program.tasks, *called_functions(program.ops)]
    return [part.body for part in parts if not part.is_library]


def may_be_endless(program: Program) -> bool:
    return any(map(endless_loops, _bodies(program)))
