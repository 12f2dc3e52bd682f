"""Builds a radix tree over boxes that are sorted along a Morton curve, as Karras describes, and fits its nodes.

The root has slot 0. A node that splits after the s-th box has its children in slots 2s + 2 and 2s + 3. A node's record
is its box, `down` and `skip`. `down` is its first child's slot or, if negative, a leaf. `skip` is where a depth-first
walk goes on after it: 2l + 3, if its last box is the l-th.

Every node covers a stretch of the sorted boxes. So it is fitted from a pyramid of partial results, and no thread waits
for another, which Metal and Vulkan would not allow. An entry of the pyramid is a box, and then any sums.
"""

import math

from .._frontend import language as ti
from ..algorithms._generic import Elements, generic_kernel
from ._tracing import constants, integer_in, record, row

#: The entries of the pyramid that one of the next level stands for.
FAN_IN = 8
#: A leaf's `down` is the complement of its first box and, in so many bits, the number of the others.
LEAF_BITS = 3


@ti.func
def _spread(value, dim: ti.template()):
    """Puts each bit at `dim` times its place."""
    bits = ti.static(63 // dim)
    for step in ti.static((16, 8, 4, 2, 1)):
        mask = ti.static(sum([1 << bit // step * step * dim + bit % step for bit in range(bits)]))
        value = (value | value << step * (dim - 1)) & ti.u64(mask)
    return value


@ti.func
def morton_key(centre, bounds: ti.template()):
    dim = ti.static(centre.n)
    size = (bounds[1] / 2 - bounds[0] / 2).max()  # halves cannot overflow
    fraction = ti.select(size > 0, (centre / 2 - bounds[0] / 2) / size, 0)
    cell = ti.min(ti.cast(ti.cast(fraction * float(2 ** (63 // dim)), ti.u32), ti.u64), ti.u64(2 ** (63 // dim) - 1))
    key = ti.u64(0)
    for axis in ti.static(range(dim)):
        key |= _spread(cell[axis], dim) << axis
    return key


@generic_kernel
def key_boxes(lows: Elements, highs: Elements, count: ti.i32, bounds: Elements, keys: Elements, order: Elements):
    for i in range(count):
        low, high = ti.cast(row(lows, i, bounds.n), bounds.dtype), ti.cast(row(highs, i, bounds.n), bounds.dtype)
        keys[i], order[i] = morton_key(low / 2 + high / 2, bounds), i


@ti.func
def _shared_bits(keys: ti.template(), count, i: ti.i32, j: ti.i32):
    """The length of the prefix that two keys share, or -1 beyond the ends. Equal keys go on with their positions."""
    is_inside = (j >= 0) & (j < count)
    difference = keys[i] ^ keys[ti.select(is_inside, j, i)]
    shared = ti.select(difference == 0, 64 + ti.cast(ti.clz(i ^ j), ti.i32), ti.cast(ti.clz(difference), ti.i32))
    return ti.select(is_inside, shared, -1)


@ti.func
def _furthest(keys: ti.template(), count, i, direction, least):
    """The most steps from the i-th key to one that shares more than `least` bits with it."""
    step, length = 1, 0
    while _shared_bits(keys, count, i, i + direction * step) > least:
        length = step
        step *= 2
    step //= 4
    while step > 0:
        if _shared_bits(keys, count, i, i + direction * (length + step)) > least:
            length += step
        step //= 2
    return length


@ti.func
def _set_links(nodes: ti.template(), firsts: ti.template(), slot, first, last, split, leaf_size):
    down = ti.select(last - first < leaf_size, ~(first << LEAF_BITS | last - first), 2 * split + 2)
    nodes[slot][nodes.n - 2], nodes[slot][nodes.n - 1], firsts[slot] = down, 2 * last + 3, first


@generic_kernel
def link(keys: Elements, count: ti.i32, leaf_size: ti.i32, nodes: Elements, firsts: Elements):
    for i in range(count):
        before, after = _shared_bits(keys, count, i, i - 1), _shared_bits(keys, count, i, i + 1)
        own_slot = ti.select(count == 1, 0, ti.select(after > before, 2 * i + 2, 2 * i + 1))
        _set_links(nodes, firsts, own_slot, i, i, 0, leaf_size)
        if i < count - 1:  # an inner node begins or ends here
            direction = ti.select(after > before, 1, -1)
            j = i + direction * _furthest(keys, count, i, direction, ti.min(before, after))
            steps = _furthest(keys, count, i, direction, _shared_bits(keys, count, i, j))
            slot = ti.select(i == 0, 0, ti.select(direction > 0, 2 * i + 1, 2 * i + 2))
            split = i + direction * steps + ti.min(direction, 0)
            _set_links(nodes, firsts, slot, ti.min(i, j), ti.max(i, j), split, leaf_size)


@ti.func
def _joined(a, b, dim: ti.template()):
    result = a + b
    result[:dim], result[dim : 2 * dim] = ti.min(a[:dim], b[:dim]), ti.max(a[dim : 2 * dim], b[dim : 2 * dim])
    return result


@generic_kernel
def summarise_boxes(lows: Elements, highs: Elements, count: ti.i32, order: Elements, pyramid: Elements):
    dim = ti.static(pyramid.n // 2)
    for k in range(count):
        pyramid[k] = ti.cast(ti.Vector([*row(lows, order[k], dim), *row(highs, order[k], dim)]), pyramid.dtype)


@generic_kernel
def add_level(pyramid: Elements, start: ti.i32, length: ti.i32, dim: ti.template()):
    """After the level that has this start and length."""
    ti.loop_config(serialize=False)
    for k in range(length // FAN_IN):
        total = pyramid[start + FAN_IN * k]
        for other in range(1, FAN_IN):
            total = _joined(total, pyramid[start + FAN_IN * k + other], dim)
        pyramid[start + length + k] = total


@ti.func
def fitted(pyramid: ti.template(), count, nodes: ti.template(), firsts: ti.template()):
    """Sets the box of each node, and gives its slot and all that the pyramid has on it."""
    dim = ti.static(nodes.n // 2 - 1)
    for number in range(2 * count - 1):
        slot = number + (number > 0)
        down, skip = integer_in(nodes[slot], 2 * dim), integer_in(nodes[slot], 2 * dim + 1)
        total = constants([math.inf] * dim + [-math.inf] * dim + [0] * (pyramid.n - 2 * dim), pyramid.dtype)
        begin, end, start, length = firsts[slot], (skip - 1) // 2, 0, count
        while begin < end:
            while begin % FAN_IN == 0 and end % FAN_IN == 0:
                begin, end, start, length = begin // FAN_IN, end // FAN_IN, start + length, length // FAN_IN
            is_front = begin % FAN_IN != 0
            total = _joined(total, pyramid[start + ti.select(is_front, begin, end - 1)], dim)
            begin, end = begin + is_front, end - (not is_front)
        nodes[slot] = record(total[: 2 * dim], down, skip)
        yield slot, skip, total


@generic_kernel
def fit(pyramid: Elements, count: ti.i32, nodes: Elements, firsts: Elements):
    for _ in fitted(pyramid, count, nodes, firsts):
        pass
