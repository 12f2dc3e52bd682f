"""Unrolls a short serial loop by four, where its loads then join into vector loads. No order changes."""

from __future__ import annotations

from ..._analysis.extents import is_bounded_on_device, longest
from ..._ir.analysis import resources, walk
from ..._ir.bounds import alignment
from ..._ir.nodes import Op, Region
from ..._ir.rewriter import Rewriter
from .wide import FindPieces, is_short_and_straight

_FACTOR = 4
_LONGEST_BODY = 96
_FEWEST_ITERATIONS = 16


def widen_loops(body: Region, find_pieces: FindPieces) -> Region:
    params = resources(body)[1]
    loops = {op for op in walk(body) if op.kind == "for" and _may_unroll(op, params) and _gains(op, find_pieces)}
    return _Unroller(loops).run(body) if loops else body


def _may_unroll(loop: Op, params: list[Op]) -> bool:
    # Where lanes have bounds of their own, the remainder loop would add to their divergence.
    if (
        is_bounded_on_device(loop, params)
        or longest(*loop.args) < _FEWEST_ITERATIONS
        or alignment(loop.args[0]) < _FACTOR
    ):
        return False
    return is_short_and_straight(loop.regions[0], _LONGEST_BODY)


def _gains(loop: Op, find_pieces: FindPieces) -> bool:
    def saved(region: Region) -> int:
        return sum(piece.anchor is not op for op, piece in find_pieces(region).items())

    unrolled = next(op for op in _Unroller({loop}).run([loop]) if op.kind == "for")
    return saved(unrolled.regions[0]) > _FACTOR * saved(loop.regions[0])


class _Unroller(Rewriter):
    def __init__(self, loops: set[Op]) -> None:
        super().__init__()
        self._loops = loops

    def on_for(self, op: Op, args: tuple[Op, ...]) -> None:
        if op not in self._loops:
            self.copy(op, args)
            return
        b, (begin, end), (index,) = self.b, args, op.loop.indices
        with b.loop("for", [b.op("shr", bound, _FACTOR.bit_length() - 1) for bound in args]) as (group,):
            for iteration in range(_FACTOR):
                self.values[index] = b.add(b.mul(group, _FACTOR), iteration)
                self.rewrite(op.regions[0])
        if alignment(end) < _FACTOR:
            self.copy(op, (b.op("max", begin, b.op("and", end, -_FACTOR)), end))
