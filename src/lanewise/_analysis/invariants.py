"""What a lowered `for` loop computes in the same way in each iteration, and what moves along with its index."""

from __future__ import annotations

from collections.abc import Container, Iterator

from .._ir.analysis import before_exits, is_global_access, walk
from .._ir.nodes import Op
from .._ir.operations import EFFECT


def _sure_to_run(loop: Op) -> Iterator[Op]:
    for op in before_exits(loop.regions[0]):
        yield op
        if op.kind == "for" and op.args[0].high < op.args[1].low:
            yield from _sure_to_run(op)


class Invariants:
    def __init__(self, loop: Op, read_only: Container[object]) -> None:
        self._loop, self._read_only, inside = loop, read_only, list(walk([loop]))
        self.changing = {*inside, *(op.loop.indices[0] for op in inside if op.kind == "for")}
        #: In order. The first iteration computes them all, so they may be computed before it.
        self.ops: list[Op] = []
        for op in _sure_to_run(loop):
            is_arithmetic = EFFECT[op.kind] == "pure" and bool(op.args)
            if (is_arithmetic or self.reads_fixed_memory(op)) and self.changing.isdisjoint(op.args):
                self.changing.remove(op)
                self.ops.append(op)

    def reads_fixed_memory(self, op: Op) -> bool:
        return op.kind == "load" and is_global_access(op) and op.address.owner in self._read_only

    def steps_by_one(self, value: Op, depth: int = 8) -> bool:
        """Whether it is the index plus an invariant, in arithmetic that may wrap at 32 bits or more."""
        if value.dtype.bits < 32 or not depth:
            return False
        if value.kind == "index":
            return value is self._loop.loop.indices[0]
        moving = [arg for arg in value.args if arg in self.changing]
        if value.kind == "cast":  # to widen a sum that may have wrapped is not linear
            source = value.args[0]
            is_linear = value.dtype.is_int and (value.dtype.bits <= source.dtype.bits or source.kind == "index")
        else:
            is_linear = value.kind == "add" or (value.kind == "sub" and value.args[1] not in self.changing)
        return is_linear and len(moving) == 1 and self.steps_by_one(moving[0], depth - 1)
