"""Lets a subgroup store its 48-byte records as three contiguous stretches.

A coarsened thread stores four 3-vectors as three pieces of 16 bytes. Each instruction then fills only half of every
sector that it touches, which costs a third of the bandwidth. So the lanes first swap their pieces.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._analysis.accesses import Accesses
from ..._analysis.runs import find_runs
from ..._ir.analysis import walk
from ..._ir.builder import Builder
from ..._ir.dtypes import i32, u64
from ..._ir.nodes import Op, Region
from .wide import FindPieces

_PIECES, _WIDTH = 3, 4


def coalesce_stores(body: Region, lockstep: Region, find_pieces: FindPieces, lanes: int) -> None:
    """In place, within the `lockstep` region of a coarsened task. `lanes` is the size of a subgroup."""
    accesses, pieces, ops = Accesses(body), find_pieces(lockstep), list(walk(lockstep))
    b = Builder()
    for run in dict.fromkeys(find_runs(lockstep, accesses.used, 256).values()):
        first = run.members[0]
        if first.kind != "store" or len(run.members) != _PIECES * _WIDTH or first.args[1].low != 1:
            continue
        if any(op not in pieces or len(pieces[op].members) != _WIDTH for op in run.members):
            continue
        # Once another lane makes a store, nothing orders it with later accesses of the lane that it came from.
        found = accesses[first.address.owner]
        own = [op for op in ops if op in set(found.ops)]
        is_last = set(own[-len(run.members) :]) == set(run.members)
        if is_last and not found.aliases and all(op.kind == "load" for op in own[: -len(run.members)]):
            lockstep[:] = [op for op in lockstep if op not in run.members]
            _store_swapped(b, run.members, lanes)
    lockstep += b.region


def _store_swapped(b: Builder, stores: Sequence[Op], lanes: int) -> None:
    """Unless all lanes are here and their records follow each other, each stores its own."""
    b.where = stores[0].where
    start, lane = stores[0].args[0], b.pure("lane_id", i32)
    of_first = b.emit("shuffle", start.dtype, (start, b.const(i32, 0)))
    follows = b.op("eq", start, b.add(of_first, b.cast(b.mul(lane, len(stores)), start.dtype)))
    is_whole = b.op("eq", b.emit("ballot", u64, (follows,)), 2**lanes - 1)
    # Piece p of lane s is the subgroup's piece 3s + p, which lane (3s + p) % lanes stores.
    inverse, taken = pow(_PIECES, -1, lanes), []
    for piece in range(_PIECES):
        source = b.select(is_whole, b.op("and", b.mul(b.add(lane, -piece), inverse), lanes - 1), lane)
        values = [store.args[2] for store in stores[_WIDTH * piece :][:_WIDTH]]
        taken.append([b.emit("shuffle", value.dtype, (value, source)) for value in values])
    rounds = []
    for turn in range(_PIECES):
        wanted = b.select(is_whole, b.divmod(b.add(lane, lanes * turn), _PIECES)[1], turn)
        distance = b.select(is_whole, b.add(b.mul(lane, 1 - _PIECES), lanes * turn), turn)
        index = b.add(start, b.mul(b.cast(distance, start.dtype), _WIDTH))
        is_first, is_second = (b.op("eq", wanted, number) for number in range(2))
        rounds.append((index, [b.select(is_first, x, b.select(is_second, y, z)) for x, y, z in zip(*taken)]))
    for index, values in rounds:
        for position, value in enumerate(values):
            b.store(stores[0].address, b.add(index, position), b.true, value)
