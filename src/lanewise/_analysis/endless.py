"""Finds the loops that might not end by themselves, which Ctrl-C must be able to stop."""

from __future__ import annotations

import math

from .._ir.analysis import called_functions, walk
from .._ir.nodes import Function, Op, Program, Region, Task
from .._ir.operations import LOOPS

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


def may_be_endless(program: Program) -> bool:
    parts: list[Task | Function] = [*program.tasks, *called_functions(program.ops)]
    return any(endless_loops(part.body) for part in parts if not part.is_library)
