"""Estimates how far apart in memory the accesses of neighbouring iterations are."""

from __future__ import annotations

import math
from collections import Counter

from .._ir.analysis import walk
from .._ir.bounds import split_constant
from .._ir.nodes import Op, Region
from .._ir.operations import EFFECT
from .aliasing import is_block_lookup

#: The stride, in elements, from which a row of lanes leaves the cache before the next row uses the rest of its lines.
_FAR = 256


def strides_of(body: Region, index: Op, varying: set) -> dict[Op, float]:
    """About how far each value moves when the index moves by one."""
    strides = {index: 1.0}
    for op in walk(body):
        moves = [strides.get(arg, 0.0) for arg in op.args]
        if op.kind == "for" and op.loop.indices[0] is not index:
            strides[op.loop.indices[0]] = moves[0]
        elif op.kind == "load" and is_block_lookup(op) and moves[0] <= 1:
            continue  # neighbours share a few blocks
        elif EFFECT[op.kind] != "pure" or not op.dtype.is_int:
            strides[op] = math.inf if any(moves) or (op.kind == "get" and op.variable in varying) else 0.0
        elif op.kind in ("mul", "shl") and any(moves):
            factor = abs(op.args[1].integer) if op.args[1].kind == "const" else math.inf
            strides[op] = max(moves) * (factor if op.kind == "mul" else 2**factor)
        elif op.kind == "select":
            strides[op] = max(moves[1:])
        else:
            strides[op] = max(moves, default=0.0)
    return strides


def transposes(loop: Op) -> bool:
    """Whether a fair share of the accesses run along the last axis but one, and jump far along the last."""
    body = loop.regions[0]
    accesses = [op.args[0] for op in walk(body) if op.kind in ("load", "store")]
    down, along = (strides_of(body, index, set()) for index in loop.loop.indices[-2:])
    crossing = sum(down.get(index, 0) == 1 and _FAR <= along.get(index, 0) < math.inf for index in accesses)
    return 4 * crossing > len(accesses)


def gathers_records(loop: Op) -> bool:
    """Whether a serial loop loads several adjacent elements from a place that it has read.

    Vectors are then better laid along the record than along the loop.
    """
    strides = strides_of(loop.regions[0], loop.loop.indices[0], set())
    loads = (op for op in walk(loop.regions[0]) if op.kind == "load" and strides.get(op.args[0]) == math.inf)
    bases = Counter(split_constant(op.args[0])[0] for op in loads)
    return max(bases.values(), default=0) > 2
