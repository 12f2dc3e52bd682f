"""Finds the bounds of points or boxes, and the first of them that is not valid."""

import math

from .._frontend import language as ti
from ..algorithms._generic import Elements, generic_kernel
from ._tracing import constants, row


@ti.func
def _measure(lows: ti.template(), highs: ti.template(), count, bounds: ti.template(), first_bad: ti.template()):
    """`bounds` gets the lowest corner, the highest, and whether any row is bad, so that one read fetches all."""
    dim = ti.static(bounds.n)
    lowest, highest = constants([math.inf] * dim, bounds.dtype), constants([-math.inf] * dim, bounds.dtype)
    bad = count
    for i in range(count):
        low, high = ti.cast(row(lows, i, dim), bounds.dtype), ti.cast(row(highs, i, dim), bounds.dtype)
        ti.atomic_min(lowest, low)
        ti.atomic_max(highest, high)
        is_valid = ((-math.inf < low) & (low <= high) & (high < math.inf)).all()
        ti.atomic_min(bad, ti.select(is_valid, count, i))
    bounds[0], bounds[1], first_bad[0] = lowest, highest, bad
    bounds[2] = ti.cast(bad < count, bounds.dtype)


@generic_kernel
def measure_points(points: Elements, count: ti.i32, bounds: Elements, first_bad: Elements):
    _measure(points, points, count, bounds, first_bad)


@generic_kernel
def measure_boxes(lows: Elements, highs: Elements, count: ti.i32, bounds: Elements, first_bad: Elements):
    _measure(lows, highs, count, bounds, first_bad)


@generic_kernel
def first_inactive(field: ti.template(), count: ti.i32) -> ti.i32:
    first = count
    for i in range(count):
        ti.atomic_min(first, ti.select(ti.is_active(field, i), count, i))
    return first
