"""Multilinear interpolation."""

import math

from .._frontend import language as ti
from ._tracing import index_range, is_sparse


@ti.func
def _value(grid: ti.template(), index, background: ti.template(), dtype: ti.template()):
    first, last = index_range(grid)
    value = ti.cast(grid[ti.min(ti.max(index, first), last)], dtype)
    if ti.static(background is not None):
        is_there = ((first <= index) & (index <= last)).all()
        if ti.static(is_sparse(grid)):
            is_there &= ti.is_active(grid, index)
        value = ti.select(is_there, value, ti.cast(background, dtype))
    return value


@ti.func
def _weighted(value, weight):
    """A cell of no weight adds nothing, though it be infinite. A finite one stays, for the derivative by the weight."""
    return ti.select((weight != 0) | (ti.abs(value) < math.inf), value, 0) * weight


@ti.func
def _blend(corners: ti.template(), fractions, axis: ti.template(), differenced: ti.template()):
    """Along this axis and the later ones. The corners are in row-major order."""
    if ti.static(len(corners) == 1):
        return corners[0]
    else:
        low = _blend(corners[: len(corners) // 2], fractions, axis + 1, differenced)
        high = _blend(corners[len(corners) // 2 :], fractions, axis + 1, differenced)
        if ti.static(axis == differenced):
            return high - low
        else:
            return _weighted(low, 1 - fractions[axis]) + _weighted(high, fractions[axis])


@ti.func
def interpolate(grid: ti.template(), position, background: ti.template(), wants_slopes: ti.template()):
    dim, dtype = ti.static(position.n, ti.dtype_of(position))
    first, last = index_range(grid)
    if ti.static(background is not None):
        first, last = first - 1, last + 1
    is_below, is_above = position < first, position > last
    inside = ti.select(is_below, ti.cast(first, dtype), ti.select(is_above, ti.cast(last, dtype), position))
    base = ti.max(ti.min(ti.floor(inside, ti.dtype_of(first)), last - 1), first)
    corners = [_value(grid, base + step, background, dtype) for step in ti.grouped(ti.ndrange(*[2] * dim))]
    if ti.static(wants_slopes):
        is_flat = is_below | is_above
        return [ti.select(is_flat[axis], 0, _blend(corners, inside - base, 0, axis)) for axis in range(dim)]
    else:
        return _blend(corners, inside - base, 0, None)
