"""Spreads a lane's atomic adds to neighbouring elements over the neighbouring lanes.

A GPU merges the accesses that one instruction makes to a 32-byte sector, and a scatter's time goes with the sectors.
When each lane adds a vector to a cell of its own, every component takes a sector. So the lanes of a group of four swap
their terms, and then add one lane's whole vector at a time.
"""

from __future__ import annotations

from collections.abc import Container

from .._ir.analysis import walk, walk_calls
from .._ir.dtypes import i32, u32, u64
from .._ir.nodes import Op, Region
from .._ir.rewriter import Rewriter
from .._ir.runs import Run, find_runs

_GROUP = 4


def spread_adds(body: Region, wide: Container[tuple[Op, ...]] = ()) -> Region:
    """The task must not be `aliased` or `simt`. `wide` holds the runs that the back end makes in one instruction."""
    used = {arg for op in walk_calls(body) for arg in op.args}
    # A lane could not be sure to see its own add, once another lane makes it.
    observed = {
        op.attr.owner
        for op in walk_calls(body)
        if op.kind in ("load", "store", "atomic") and (op.attr.operator != "add" or op in used)
    }
    runs = {
        op: run
        for region in (region for op in walk(op for op in body if op.kind == "parallel") for region in op.regions)
        for op, run in find_runs(region, used, _GROUP, aliased=False).items()
        if observed.isdisjoint(member.attr.owner for member in run.members) and run.members not in wide
    }
    return _Spreader(runs).run(body) if runs else body


class _Spreader(Rewriter):
    def __init__(self, runs: dict[Op, Run]) -> None:
        super().__init__()
        self._runs = runs

    def on_atomic(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op not in self._runs:
            return self.copy(op, args)
        if (run := self._runs[op]).anchor is op:
            self._spread(run, self.b.add(args[0], -run.shift), args[1])
        return None

    def _spread(self, run: Run, start: Op, guard: Op) -> None:
        """Where a lane of the group is not here, the others make their own adds. There is no branch, at which more
        lanes could part."""
        b, count = self.b, len(run.members)
        size = 2 if count == 2 else _GROUP
        lane = b.pure("lane_id", i32)
        place, first = b.op("and", lane, size - 1), b.op("and", lane, -size)

        def votes(condition: Op) -> Op:
            return b.cast(b.op("shr", b.emit("ballot", u64, (condition,)), b.cast(first, u64)), u32)

        is_whole = b.op("eq", b.op("and", votes(b.true), 2**size - 1), 2**size - 1)
        guards = b.const(u32, -1) if guard is b.true else votes(guard)
        terms = [self.value(member.args[2]) for member in run.members]
        terms = self._transposed(terms + terms[: size - count], lane, is_whole)
        starts = [b.emit("shuffle", start.dtype, (start, b.add(first, turn))) for turn in range(size)]
        for turn in range(size):
            index = b.select(is_whole, b.add(starts[turn], b.cast(place, start.dtype)), b.add(start, turn))
            is_wanted = b.both(b.op("lt", place, count), b.cast(b.op("and", guards, 1 << turn), guard.dtype))
            own_guard = guard if turn < count else b.false
            b.atomic("add", run.anchor.attr, index, b.select(is_whole, is_wanted, own_guard), terms[turn])

    def _transposed(self, terms: list[Op], lane: Op, is_whole: Op) -> list[Op]:
        """Term i of the group's lane j becomes term j of its lane i."""
        b = self.b
        for bit in range(1, len(terms) // 2 + 1):
            is_high, partner = b.op("ne", b.op("and", lane, bit), 0), b.op("xor", lane, bit)
            for low in (position for position in range(len(terms)) if not position & bit):
                given = b.select(is_high, terms[low], terms[low + bit])
                taken = b.emit("shuffle", given.dtype, (given, partner))
                terms[low] = b.select(b.both(is_whole, is_high), taken, terms[low])
                terms[low + bit] = b.select(b.both(is_whole, b.negate(is_high)), taken, terms[low + bit])
        return terms
