"""Refuses a block's barrier that some of its threads are sure to pass by."""

from __future__ import annotations

import math

from ..._errors import TaichiSyntaxError, located
from ..._ir.analysis import exits, walk
from ..._ir.dtypes import Number
from ..._ir.nodes import Op, Region, Task
from ..._ir.operations import OPERATIONS

#: No back end's default block is smaller, or is not a multiple of it.
_SMALLEST_DEFAULT_BLOCK = 32


def refuse_divergent_barriers(task: Task, subgroup_size: int | None) -> None:
    """Works out the conditions around each barrier for the threads of the first block, where that can be done."""
    loop = task.loop
    if not task.simt or loop is None:
        return
    size = loop.loop.block_dim or _SMALLEST_DEFAULT_BLOCK
    extents = [end.high - begin.low for begin, end in zip(loop.args[::2], loop.args[1::2])]
    if _first_barrier(loop):
        count = min(size, math.prod(max(extent, 0) for extent in extents))
        _check(loop.regions[0], [_Thread(loop, number, subgroup_size) for number in range(count)])


def _first_barrier(op: Op) -> Op | None:
    return next((inner for inner in walk([op]) if inner.kind == "barrier"), None)


class _Thread:
    def __init__(self, loop: Op, number: int, subgroup_size: int | None) -> None:
        self._queries = {"thread_id": number, "block_id": 0, "lane_id": subgroup_size and number % subgroup_size}
        self._values: dict[Op, Number | None] = {}
        if all(bound.kind == "const" for bound in loop.args):
            for index, begin, end in reversed(list(zip(loop.loop.indices, loop.args[::2], loop.args[1::2]))):
                number, offset = divmod(number, end.integer - begin.integer)
                self._values[index] = begin.integer + offset

    def value(self, op: Op, depth: int = 64) -> Number | None:
        """None if it is known only at run time."""
        if op.kind == "const":
            return op.integer
        if op not in self._values:
            self._values[op] = self._evaluate(op, depth) if op.dtype.is_int and depth else None
        return self._values[op]

    def _evaluate(self, op: Op, depth: int) -> Number | None:
        fold = {"cast": int, "select": lambda c, a, b: a if c else b}.get(op.kind, OPERATIONS[op.kind].fold)
        if fold is None:
            return self._queries.get(op.kind)
        args = [self.value(arg, depth - 1) for arg in op.args]
        return None if None in args or any(arg.dtype.is_float for arg in op.args) else op.dtype.convert(fold(*args))  # type: ignore[operator]


def _check(region: Region, threads: list[_Thread]) -> None:
    for op in region:
        barrier = _first_barrier(op) if op.regions else None
        if barrier and op.kind == "if":
            outcomes = {thread.value(op.args[0]) for thread in threads}
            _refuse_if(outcomes >= {0, 1}, barrier, "a condition that")
            for side, inner in zip((1, 0), op.regions):
                if outcomes != {1 - side}:
                    _check(inner, threads)
        elif barrier:
            if op.kind == "for" and not any(exits(op.regions[0])):
                bounds = [[thread.value(bound) for bound in op.args] for thread in threads]
                trip_counts = {max(end - begin, 0) for begin, end in bounds if begin is not None and end is not None}
                _refuse_if(len(trip_counts) > 1, barrier, "a loop whose number of iterations")
            _check(op.regions[0], threads)
        if op.kind == "if" and any(exits([op])):
            # Those that are sure to stay are enough to prove a difference.
            stays = [int(position == 0) for position, inner in enumerate(op.regions) if not any(exits(inner))]
            threads = [thread for thread in threads if thread.value(op.args[0]) in stays]


def _refuse_if(differs: bool, barrier: Op, what: str) -> None:
    if differs:
        text = (
            f"This barrier is under {what} differs between the threads of a block, and all of them must reach it. "
            "Move the barrier out, and keep the condition around the work."
        )
        raise located(TaichiSyntaxError(text), barrier.where)
