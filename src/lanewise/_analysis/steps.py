"""How far each value usually is from that of the neighbouring lane.

`strides.py` gives a cautious bound, for the cost models. This gives the usual case, for the profiler's notes: the
quotient in `i // 8` mostly stays, so a blocked layout or a flattened index does not count as scattered.
"""

from __future__ import annotations

import math
from collections import defaultdict

from .._ir.dtypes import u1
from .._ir.nodes import Op, Region, Variable
from .._ir.operations import EFFECT

#: The step of a value that comes from memory or from a hash, and so has no pattern.
IRREGULAR = math.inf
#: What is assumed of a factor that only the launch knows, such as the length of an array's row.
_UNKNOWN_FACTOR = 1 << 10


class Steps:
    def __init__(self, body: Region, lane_index: Op) -> None:
        self._steps: dict[Op | Variable, float] = defaultdict(float, {lane_index: 1})
        #: The number of branches around the first assignment of each variable.
        self._depths: dict[Variable, int] = {}
        for _ in range(2):  # a loop carries a variable back to its start
            self._visit(body, ())

    def __getitem__(self, value: Op) -> float:
        return self._steps[value]

    def _visit(self, region: Region, conditions: tuple[float, ...]) -> None:
        steps = self._steps
        for op in region:
            moves = [steps[arg] for arg in op.args]
            if op.kind == "set":
                depth = self._depths.setdefault(op.variable, len(conditions))
                steps[op.variable] = max(steps[op.variable], *moves, *conditions[depth:])
            elif op.kind == "for":
                steps[op.loop.indices[0]] = moves[0]
            elif not op.regions:
                steps[op] = steps[op.variable] if op.kind == "get" else _step(op, moves)
            for inner in op.regions:
                self._visit(inner, (*conditions, *moves) if op.kind == "if" else conditions)


def _step(op: Op, moves: list[float]) -> float:
    kind, most = op.kind, max(moves, default=0)
    if kind in ("lane_id", "thread_id"):
        return 1
    if kind == "atomic":  # each lane gets another old value, and those of one counter are consecutive
        return IRREGULAR if moves[0] else 1
    if kind in ("load", "shuffle"):
        return moves[0] if kind == "shuffle" else IRREGULAR if moves[0] else 0
    if kind == "select":  # a constant is what a guard or a clamp falls back on
        is_choice = moves[0] == IRREGULAR and all(side.kind != "const" for side in op.args[1:])
        return IRREGULAR if is_choice else max(moves[1:])
    if most in (0, IRREGULAR):
        return most
    if op.dtype is u1:
        return 0
    if EFFECT[kind] != "pure" or not op.dtype.is_int or kind == "xor":
        return IRREGULAR
    return _integer_step(op, moves)


def _integer_step(op: Op, moves: list[float]) -> float:
    kind, most, last = op.kind, max(moves), op.args[-1]
    number = abs(last.integer) if last.kind == "const" else _UNKNOWN_FACTOR
    if kind in ("shl", "shr"):
        number = 1 << number if last.kind == "const" else number
    if kind in ("mul", "shl"):
        return min(most * number, 1 << 62)
    if kind in ("quot", "shr"):
        return most // max(number, 1)
    if kind == "rem" or (kind == "and" and last.kind == "const" and last.integer > 0):
        return most % max(number + (kind == "and"), 1)
    return most
