"""The cost model: estimates whether a parallel loop runs faster vectorised, an iteration in each lane, or scalar.

Vectorised nearly always wins. It loses where each iteration walks through memory of its own in an inner loop, as along
a matrix's row: every access then gathers, while in scalar code LLVM can vectorise the inner loop instead.
"""

from __future__ import annotations

import math

from ..._analysis.strides import strides_of
from ..._analysis.uniformity import Uniformity
from ..._ir.analysis import walk
from ..._ir.bounds import split_constant
from ..._ir.nodes import Op, Region

# In cycles, as measured on Zen 4.
_PLAIN = 0.35
_CYCLES = {"get": 0, "set": 0, "div": 3, "sqrt": 4, "rsqrt": 6, "quot": 4, "rem": 4, "call": 12, "load": 0.5}
_CYCLES |= {"store": 1, "atomic": 2}
_MISPREDICTION = 30
#: For each lane, to reach up to four adjacent elements.
_SCATTERED = 3
#: A vector operation against a scalar one.
_VECTOR = 2
#: What lanes lose by waiting for the longest of their loops.
_WAITING = 1.6
#: The estimates are rough, and wrongly choosing scalar code costs far more than wrongly vectorising.
_MARGIN = 1.4
#: For a loop whose length is not known, and for one whose length depends on the data.
_UNKNOWN_TRIP_COUNT, _UNEVEN_TRIP_COUNT = 64, 8
#: Elements between neighbouring lanes, up to which an access is a few whole vectors.
NEAR = 16
#: In operations. A longer body has enough arithmetic to gain from lanes.
_SHORT_BODY = 200


def _llvm_can_vectorise(loop: Op) -> bool:
    ops = list(walk(loop.regions[0]))
    if loop.kind != "for" or any(op.kind in ("for", "loop", "break", "atomic") for op in ops):
        return False
    strides = strides_of(loop.regions[0], loop.loop.indices[0], {op.variable for op in ops if op.kind == "set"})
    return all(strides.get(op.args[0], 0) <= 4 for op in ops if op.kind in ("load", "store"))


class _Estimate:
    """Each method gives the cycles for one iteration of the parallel loop: scalar, and vectorised."""

    def __init__(self, body: Region, loop: Op, lane_index: Op, width: int) -> None:
        self._uniformity, self._width = Uniformity(body, loop.loop.indices), width
        self._strides = strides_of(body, lane_index, self._uniformity.varying)

    def region(self, region: Region) -> tuple[float, float]:
        scalar = vector = 0.0
        reached = set()
        for op in region:
            cycles = _CYCLES.get(op.kind, _PLAIN)
            costs = cycles, cycles * _VECTOR / self._width
            if op.regions:
                costs = self._branch(op) if op.kind == "if" else self._loop(op)
            elif op.kind in ("load", "store", "atomic") and self._strides.get(op.args[0], 0) > NEAR:
                base, offset = split_constant(op.args[0])
                reached.add((op.kind, op.address.buffer, base, offset // 4))
            scalar, vector = scalar + costs[0], vector + costs[1]
        return scalar, vector + _SCATTERED * len(reached)

    def _branch(self, op: Op) -> tuple[float, float]:
        scalar, vector = map(sum, zip(*map(self.region, op.regions)))
        if op in self._uniformity.divergent:
            return scalar / 2 + _MISPREDICTION / 4, vector
        return scalar / 2, vector / 2

    def _loop(self, op: Op) -> tuple[float, float]:
        scalar, vector = self.region(op.regions[0])
        if op.kind == "loop" or any(self._strides.get(bound) == math.inf for bound in op.args):
            return _UNEVEN_TRIP_COUNT * scalar + _MISPREDICTION, _UNEVEN_TRIP_COUNT * vector * _WAITING
        is_known = all(bound.kind == "const" for bound in op.args)
        trip_count = max(1, op.args[1].integer - op.args[0].integer) if is_known else _UNKNOWN_TRIP_COUNT
        if trip_count >= 2 * self._width and _llvm_can_vectorise(op):
            scalar *= _WAITING * _VECTOR / self._width
        return trip_count * scalar, trip_count * vector


def best_lane_axis(body: Region, loop: Op, width: int) -> int:
    """The last, unless memory runs along another one for more accesses."""
    accesses = [op.args[0] for op in walk(loop.regions[0]) if op.kind in ("load", "store", "atomic")]

    def scattered(axis: int) -> int:
        strides = strides_of(body, loop.loop.indices[axis], set())
        return sum(strides.get(index, 0) > NEAR for index in accesses)

    def is_long(begin: Op, end: Op) -> bool:
        return not begin.kind == end.kind == "const" or end.integer - begin.integer >= width

    last = len(loop.loop.indices) - 1
    if last == 0 or not (at_last := scattered(last)):
        return last
    others = [(scattered(axis), axis) for axis in range(last) if is_long(*loop.args[2 * axis : 2 * axis + 2])]
    fewest, axis = min(others, default=(at_last, last))
    return axis if 2 * fewest < at_last else last


def is_scalar_faster(body: Region, loop: Op, lane_index: Op, width: int) -> bool:
    inner = [op for op in walk(loop.regions[0]) if op.kind in ("for", "loop")]
    if not inner or any(op.kind == "for" and op.loop.in_step for op in inner):
        return False
    scalar, vector = _Estimate(body, loop, lane_index, width).region(loop.regions[0])
    return _MARGIN * scalar < vector


def work_of(region: Region) -> int:
    """In vector operations, roughly."""
    total = 0
    for op in region:
        trip_count = 1
        if op.kind in ("for", "loop"):
            known = op.args and all(bound.kind == "const" for bound in op.args)
            trip_count = max(1, op.args[1].integer - op.args[0].integer) if known else 256
        total += 24 if op.kind in ("call", "atomic") else 3 if op.kind in ("load", "store") else 1
        total += trip_count * sum(map(work_of, op.regions))
    return min(total, 1 << 20)


def is_mostly_scattered(body: Region, loop: Op) -> bool:
    """Whether a short loop spends its time on moving records or gathered elements into lanes and out of them."""
    ops = list(walk(loop.regions[0]))
    indices = [op.args[0] for op in ops if op.kind in ("load", "store")]
    if len(ops) > _SHORT_BODY or not indices:
        return False
    strides = strides_of(body, loop.loop.indices[-1], set())
    return 2 * sum(strides.get(index, 0) > 4 for index in indices) > len(indices)
