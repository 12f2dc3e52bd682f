"""Which loops to unroll fully. A short one over a vector's components then makes one wide access, and no `select`."""

from __future__ import annotations

import math

from ..._ir.analysis import walk
from ..._ir.nodes import Op, Region

_MOST_ITERATIONS = 9
#: In operations, once unrolled.
_LARGEST = 256


def _trip_count(begin: Op, end: Op) -> float:
    is_short = begin.kind == end.kind == "const" and 0 < end.integer - begin.integer <= _MOST_ITERATIONS
    return end.integer - begin.integer if is_short else math.inf


def _size(region: Region) -> float:
    total = 0.0
    for op in region:
        if op.kind in ("loop", "parallel", "cells", "break", "continue", "call"):
            return math.inf
        total += op.kind not in ("get", "set")
        if op.regions:
            total += (1 + sum(map(_size, op.regions))) * (_trip_count(*op.args) if op.kind == "for" else 1)
        if total > _LARGEST:
            break
    return total


def is_worth_unrolling(loop: Op, begin: Op, end: Op) -> bool:
    body = loop.regions[0]
    if _trip_count(begin, end) * (1 + _size(body)) > _LARGEST:
        return False
    return any(op.kind in ("read", "write", "update", "select") for op in walk(body))
