"""Spreads a lane's atomic adds or stores to neighbouring elements over the neighbouring lanes.

A GPU merges the accesses that one instruction makes to a 32-byte sector, and a scatter's time goes with the sectors.
When each lane writes a vector to a cell of its own, every component takes a sector. So the lanes of a group of four
swap their terms, and then write one lane's whole vector at a time.
"""

from __future__ import annotations

from ..._analysis.accesses import Accesses
from ..._analysis.runs import Run, find_runs
from ..._analysis.strides import strides_of
from ..._ir.analysis import walk
from ..._ir.bounds import split_constant
from ..._ir.dtypes import i32, u32, u64
from ..._ir.nodes import Op, Region, parallel_loop
from ..._ir.operations import LOOPS
from ..._ir.rewriter import Rewriter
from .wide import FindPieces, pieces_in

_GROUP = 4
_SECTOR = 32


def spread_writes(body: Region, find_pieces: FindPieces) -> Region:
    """The task must not be `simt`. What the GPU can write in one instruction is left as it is."""
    loop = parallel_loop(body)
    if loop is None:
        return body
    accesses = Accesses(body)
    # Once another lane makes a write, nothing orders it with the other accesses of the lane that it came from.
    unordered = {found.place for found in accesses if found.only_accumulated("add")} | _stored_once(loop, accesses)
    runs = {
        op: run
        for region in (region for op in walk([loop]) for region in op.regions)
        for op, run in find_runs(region, accesses.used, _GROUP).items()
        if unordered.issuperset(member.address.owner for member in run.members)
    }
    wide = {piece.members for piece in pieces_in(body, find_pieces).values()} if runs else set()
    runs = {op: run for op, run in runs.items() if run.members not in wide}
    return _Spreader(runs).run(body) if runs else body


def _stored_once(loop: Op, accesses: Accesses) -> set[object]:
    """The owners that an iteration only stores one record to, a sector or more away from the next iteration's."""
    inside = list(walk(loop.regions[0]))
    repeated = set(walk(op for op in inside if op.kind in LOOPS))
    strides = strides_of(loop.regions[0], loop.loop.indices[-1], {op.variable for op in inside if op.kind == "set"})
    far = {
        op
        for op in inside
        if op.kind == "store" and op not in repeated and strides.get(op.args[0], 0) * op.address.dtype.size >= _SECTOR
    }
    owners = set()
    for found in accesses:
        if far.issuperset(found.ops) and not found.aliases:
            bases, offsets = zip(*(split_constant(op.args[0]) for op in found.ops))
            if len(set(bases)) == 1 and len(set(offsets)) == len(found.ops):
                owners.add(found.place)
    return owners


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

    on_store = on_atomic

    def _spread(self, run: Run, start: Op, guard: Op) -> None:
        """Where a lane of the group is not here, the others make their own writes. There is no branch, at which more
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
            is_made = b.select(is_whole, is_wanted, guard if turn < count else b.false)
            b.emit(run.anchor.kind, run.anchor.dtype, (index, is_made, terms[turn]), run.anchor.address)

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
