"""Walks a tree of `_bvh_kernels`. A walk takes a function of a box and the query, and enters where that is below a limit.

It gives places in the sorted order. The limit is a reference, which the loop's body may lower.
"""

import math

from .._frontend import language as ti
from ._bvh_kernels import LEAF_BITS
from ._tracing import LocalArray, epsilon, floats_in, integer_in

#: A key's 63 bits, and those of a position among equal keys.
_DEEPEST = 63 + 28
_DONE = -(2**31)
#: In place of infinity, which would give NaN for a ray along a box's side.
_STEEPEST = 1e36


@ti.func
def _visit(words, cost: ti.template(), query: ti.template()):
    """A node's cost, and its `down`."""
    dim = ti.static(words.n // 2 - 1)
    return cost(floats_in(words, 0, dim), floats_in(words, dim, dim), query), integer_in(words, 2 * dim)


@ti.func
def leaf_places(down):
    first = ~down >> LEAF_BITS
    for place in range(first, first + (~down & (1 << LEAF_BITS) - 1) + 1):
        yield place


@ti.func
def in_tree_order(nodes: ti.template(), cost: ti.template(), query, limit: ti.template()):
    """It needs no stack."""
    slot, end = ti.i32(0), integer_in(nodes[0], nodes.n - 1)
    while slot < end:
        words = nodes[slot]
        own, down = _visit(words, cost, query)
        slot = ti.select((own < limit) & (down >= 0), down, integer_in(words, nodes.n - 1))
        if (own < limit) & (down < 0):
            yield from leaf_places(down)


@ti.func
def _popped(waiting: ti.template(), costs: ti.template(), top: ti.template(), limit):
    down = ti.i32(_DONE)
    while top > 0:
        top -= 1
        if costs[top] < limit:
            down = waiting[top]
            break
    return down


@ti.func
def cheapest_first(nodes: ti.template(), cost: ti.template(), query, limit: ti.template()):
    if ti.static(ti.is_differentiating()):  # a gradient would turn the stack into a variable for each entry
        yield from in_tree_order(nodes, cost, query, limit)
    else:
        waiting, costs, top = LocalArray(ti.i32, _DEEPEST), LocalArray(ti.dtype_of(limit), _DEEPEST), ti.i32(0)
        own, down = _visit(nodes[0], cost, query)
        if not own < limit or nodes[0][nodes.n - 1] == 0:
            down = _DONE
        while down != _DONE:
            if down >= 0:
                (left_cost, left), (right_cost, right) = (
                    _visit(nodes[down], cost, query),
                    _visit(nodes[down + 1], cost, query),
                )
                is_left = left_cost <= right_cost
                if ti.max(left_cost, right_cost) < limit:
                    waiting[top], costs[top] = ti.select(is_left, right, left), ti.max(left_cost, right_cost)
                    top += 1
                down = ti.select(ti.min(left_cost, right_cost) < limit, ti.select(is_left, left, right), _DONE)
            if (down < 0) & (down != _DONE):
                yield from leaf_places(down)
            if down < 0:
                down = _popped(waiting, costs, top, limit)


@ti.func
def just_above(limit):
    """For a bound that counts as within."""
    return limit + ti.abs(limit) * epsilon(limit, 2) + ti.cast(1e-37, ti.dtype_of(limit))


@ti.func
def squared_distance(low, high, position):
    return ti.max(ti.max(low - position, position - high), 0).norm_sqr()


@ti.func
def _misses(low, high, box):
    return ti.cast(not ((low <= box[1]) & (box[0] <= high)).all(), ti.i32)


@ti.func
def slabs(origin, direction):
    """A ray as `entry` takes it. Boxes are widened by the rounding error, so that no hit within one is lost."""
    dtype = ti.static(ti.dtype_of(origin))
    margin = ti.abs(origin) * epsilon(origin, 2) + ti.cast(1e-18, dtype)
    inverse = ti.select(ti.abs(direction) * _STEEPEST > 1, 1 / direction, ti.cast(_STEEPEST, dtype))
    return origin + margin, origin - margin, inverse


@ti.func
def entry(low, high, ray):
    """Where the ray enters the box, or infinity."""
    a, b = (low - ray[0]) * ray[2], (high - ray[1]) * ray[2]
    enters = ti.max(ti.min(a, b).max(), 0) * (1 - epsilon(low, 16))
    return ti.select(enters <= ti.max(a, b).min(), enters, ti.cast(math.inf, ti.dtype_of(low)))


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
    for place in in_tree_order(nodes, entry, slabs(origin, direction), limit):
        yield order[place]
