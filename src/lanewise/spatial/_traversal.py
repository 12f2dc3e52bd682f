"""Walks a tree of `_bvh_kernels`. A walk takes a cost, a function of a slot, its box and the query.

It enters where that is below a limit, and gives places in the sorted order. The limit is a reference, which the loop's
body may lower.
"""

import math

from .._frontend import language as ti
from ._bvh_kernels import LEAF_BITS
from ._tracing import LocalArray, RangeInStep, epsilon, floats_in, greatest, integer_in, least

#: A key's 63 bits, and those of a position among equal keys.
_DEEPEST = 63 + 28
#: Lanes meet their leaves at different times. Taking a few steps before they test them lets more do so together.
_STEPS_TO_A_LEAF = 3
_DONE = -(2**31)
#: In place of infinity, which would give NaN for a ray along a box's side.
_STEEPEST = 1e36


@ti.func
def _visit(nodes: ti.template(), slot, cost: ti.template(), query: ti.template()):
    """A node's cost, and its `down`."""
    dim = ti.static(nodes.n // 2 - 1)
    words = nodes[slot]
    return cost(slot, floats_in(words, 0, dim), floats_in(words, dim, dim), query), integer_in(words, 2 * dim)


@ti.func
def leaf_places(down):
    for number in RangeInStep(0, (~down & (1 << LEAF_BITS) - 1) + 1):
        yield (~down >> LEAF_BITS) + number


@ti.func
def in_tree_order(nodes: ti.template(), cost: ti.template(), query: ti.template(), limit: ti.template()):
    """It needs no stack."""
    slot, end = ti.i32(0), integer_in(nodes[0], nodes.n - 1)
    while slot < end:
        own, down = _visit(nodes, slot, cost, query)
        slot = ti.select((own < limit) & (down >= 0), down, integer_in(nodes[slot], nodes.n - 1))
        if (own < limit) & (down < 0):
            yield from leaf_places(down)


@ti.func
def cheapest_first(nodes: ti.template(), cost: ti.template(), query: ti.template(), limit: ti.template()):
    if ti.static(ti.is_differentiating()):  # a gradient would turn the stack into a variable for each entry
        yield from in_tree_order(nodes, cost, query, limit)
    else:
        waiting, costs, top = LocalArray(ti.i32, _DEEPEST), LocalArray(ti.dtype_of(limit), _DEEPEST), ti.i32(0)
        own, down = _visit(nodes, 0, cost, query)
        if not own < limit or nodes[0][nodes.n - 1] == 0:
            down = _DONE
        while (down != _DONE) | (top > 0):
            for _ in range(_STEPS_TO_A_LEAF):
                if (down == _DONE) & (top > 0):
                    top -= 1
                    down = ti.select(costs[top] < limit, waiting[top], _DONE)
                if down >= 0:
                    left_cost, left = _visit(nodes, down, cost, query)
                    right_cost, right = _visit(nodes, down + 1, cost, query)
                    is_left = left_cost <= right_cost
                    cheaper, dearer = least(left_cost, right_cost), greatest(left_cost, right_cost)
                    if dearer < limit:
                        waiting[top], costs[top] = ti.select(is_left, right, left), dearer
                        top += 1
                    down = ti.select(cheaper < limit, ti.select(is_left, left, right), _DONE)
            if (down < 0) & (down != _DONE):
                yield from leaf_places(down)
                down = _DONE


@ti.func
def just_above(limit):
    """For a bound that counts as within."""
    return limit + ti.abs(limit) * epsilon(limit, 2) + ti.cast(1e-37, ti.dtype_of(limit))


@ti.func
def _misses(slot, low, high, box):
    return ti.cast(not ((low <= box[1]) & (box[0] <= high)).all(), ti.i32)


@ti.func
def as_ray(origin, direction):
    """A ray as `entry` takes it. Boxes are widened by the rounding error, so that no hit within one is lost."""
    dtype = ti.static(ti.dtype_of(origin))
    margin = ti.abs(origin) * epsilon(origin, 2) + ti.cast(1e-18, dtype)
    inverse = ti.select(ti.abs(direction) * _STEEPEST > 1, 1 / direction, ti.cast(_STEEPEST, dtype))
    return origin + margin, origin - margin, inverse


@ti.func
def entry(slot, low, high, ray):
    """Where the ray enters the box, or infinity."""
    a, b = (low - ray[0]) * ray[2], (high - ray[1]) * ray[2]
    enters = greatest(*least(a, b), 0) * (1 - epsilon(low, 16))
    return ti.select(enters <= least(*greatest(a, b)), enters, ti.cast(math.inf, ti.dtype_of(low)))


@ti.func
def is_ray(origin, direction):
    return ((ti.abs(origin) < math.inf) & (ti.abs(direction) < math.inf)).all() & (direction != 0).any()


@ti.func
def overlapping(nodes: ti.template(), order: ti.template(), low, high):
    for place in in_tree_order(nodes, _misses, (low, high), 1):
        yield order[place]


@ti.func
def along_ray(nodes: ti.template(), order: ti.template(), origin, direction, max_distance):
    limit = ti.select(is_ray(origin, direction), just_above(max_distance), -1)
    for place in in_tree_order(nodes, entry, as_ray(origin, direction), limit):
        yield order[place]
