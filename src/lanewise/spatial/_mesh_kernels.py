"""Fits a tree to triangles. Beside its box, each node gets a slab and a dipole.

- A triangle's record has its three corners and its number.
- A slab is two parallel planes with the node's triangles between them. Its record has the x and y of their normal, and
  the least and the greatest product of that with a point, which is measured from the box's lowest corner.
- A dipole stands for a node that is far away, in the winding number (Barill and others, 2018). Its record has its
  centre, the square of the distance from which it may be used, its normal times its area, and the node's `skip`.

No node has slot 1. That record of the dipoles starts with two sums, which are both 0 if the mesh is closed.
"""

import math

from .._frontend import language as ti
from ..algorithms._generic import Elements, generic_kernel
from ._bvh_kernels import fitted, morton_key
from ._tracing import RangeInStep, constants, epsilon, floats_in, greatest, integer_in, least, record, row

#: A box, the normal and the centroid each times the area, and the area.
SUMMARY_WIDTH = 13
#: A dipole stands for its node from so many of the node's radii.
_FAR = 2
#: A node of up to so many triangles gets its slab from them. Each later round takes nodes so many times as large.
SLAB_FAN_IN = 16


@generic_kernel
def first_bad_triangle(triangles: Elements, count: ti.i32, vertex_count: ti.i32) -> ti.i32:
    bad = count
    for i in range(count):
        indices = ti.cast(row(triangles, i, 3), ti.i64)
        ti.atomic_min(bad, ti.select(((indices >= 0) & (indices < vertex_count)).all(), count, i))
    return bad


@generic_kernel
def key_triangles(
    vertices: Elements,
    given: Elements,
    count: ti.i32,
    bounds: Elements,
    triangles: Elements,
    keys: Elements,
    order: Elements,
):
    for i in range(count):
        indices = ti.cast(row(given, i, 3), ti.i32)
        a, b, c = [ti.cast(row(vertices, index, 3), bounds.dtype) for index in indices]
        triangles[i], keys[i], order[i] = indices, morton_key(ti.min(a, b, c) / 2 + ti.max(a, b, c) / 2, bounds), i


@ti.func
def _mixed(bits):
    for factor in ti.static((0x2C1B3C6D, 0x297A2D39)):
        bits = (bits ^ bits >> 16) * ti.u32(factor)
    return bits ^ bits >> 15


@ti.func
def _fingerprint(point):
    """64 bits. It goes by position, so triangles that do not share their vertices are joined too."""
    bits = ti.Vector([ti.u32(0x9E3779B1), ti.u32(0x7F4A7C15)])
    for word in ti.static(record(point)):
        for shift in ti.static(range(0, ti.dtype_of(word).bits, 32)):
            bits = _mixed(bits + ti.cast(word >> shift, ti.u32))
    return bits


@ti.func
def _boundary(a, b, c):
    """A sum of hashes of a triangle's edges, in which an edge cancels its reverse."""
    total = ti.zero(a)
    for start, end in ti.static([(a, b), (b, c), (c, a)]):
        total += _mixed(start * ti.u32(0x9E3779B1) + end) - _mixed(end * ti.u32(0x9E3779B1) + start)
    return total


@generic_kernel
def summarise(
    vertices: Elements,
    triangles: Elements,
    count: ti.i32,
    order: Elements,
    corners: Elements,
    pyramid: Elements,
    dipoles: Elements,
):
    boundary = ti.Vector([ti.u32(0), ti.u32(0)])
    for k in range(count):
        a, b, c = [ti.cast(row(vertices, index, 3), pyramid.dtype) for index in triangles[order[k]]]
        normal = (b - a).cross(c - a) / 2
        area = ti.abs(normal).sum()  # only a weight, and its square could underflow
        corners[k] = record([*a, *b, *c], order[k], 0, 0)
        pyramid[k] = [*ti.min(a, b, c), *ti.max(a, b, c), *normal, *((a + b + c) / 3 * area), area]
        boundary += _boundary(_fingerprint(a), _fingerprint(b), _fingerprint(c))
    dipoles[1][0], dipoles[1][1] = ti.cast(boundary, dipoles.dtype)


@ti.func
def is_closed(dipoles: ti.template()):
    """An open mesh passes for closed with a chance of one in 2^64."""
    return (dipoles[1][0] | dipoles[1][1]) == 0


@ti.func
def corners_in(words):
    return floats_in(words, 0, 3), floats_in(words, 3, 3), floats_in(words, 6, 3)


@ti.func
def slab_normal(xy):
    """The sizes of its components add up to 1."""
    return ti.Vector([xy.x, xy.y, 1 - ti.abs(xy).sum()])


@ti.func
def _slab_record(xy, bottom, top, size):
    margin = size.max() * epsilon(size, 16)
    return record([*xy, bottom - margin, top + margin])


@ti.func
def _slab(corners: ti.template(), begin, end, low, high, normal):
    """That of a large node has no bounds yet."""
    size = ti.abs(normal).sum()
    xy = ti.select((size > 1e-30) & (size < 1e30), normal.xy / ti.select(normal.z < 0, -size, size), 0)
    is_small, infinity = end - begin <= SLAB_FAN_IN, ti.cast(math.inf, ti.dtype_of(size))
    bottom = ti.select(is_small, infinity, -infinity)
    top = -bottom
    for number in RangeInStep(0, ti.select(is_small, end - begin, 0)):
        heights = [slab_normal(xy).dot(corner - low) for corner in corners_in(corners[begin + number])]
        bottom, top = least(bottom, *heights), greatest(top, *heights)
    return _slab_record(xy, bottom, top, high - low)


@generic_kernel
def fit(
    pyramid: Elements,
    count: ti.i32,
    nodes: Elements,
    firsts: Elements,
    corners: Elements,
    slabs: Elements,
    dipoles: Elements,
):
    for slot, skip, total in fitted(pyramid, count, nodes, firsts):
        low, high = total[:3], total[3:6]
        centre = ti.min(ti.max(ti.select(total[12] > 0, total[9:12] / total[12], low), low), high)
        reach = _FAR**2 * ti.max(centre - low, high - centre).norm_sqr()
        dipoles[slot] = record([*centre, reach, *total[6:9]], skip)
        slabs[slot] = _slab(corners, firsts[slot], (skip - 1) // 2, low, high, total[6:9])


@ti.func
def _triangles_in(nodes: ti.template(), firsts: ti.template(), slot):
    return (integer_in(nodes[slot], 7) - 1) // 2 - firsts[slot]


@generic_kernel
def bound_slabs(count: ti.i32, done: ti.i32, nodes: Elements, firsts: Elements, slabs: Elements):
    """Nodes of up to `done` triangles have their bounds. The next larger ones get theirs from those."""
    ti.loop_config(serialize=False)
    for number in range(2 * count - 1):
        slot = number + (number > 0)
        if done < _triangles_in(nodes, firsts, slot) <= done * SLAB_FAN_IN:
            xy, low = floats_in(slabs[slot], 0, 2), floats_in(nodes[slot], 0, 3)
            normal, part = slab_normal(xy), integer_in(nodes[slot], 6)
            bottom, top = constants([math.inf, -math.inf], ti.dtype_of(low))
            while part < integer_in(nodes[slot], 7):
                words = nodes[part]
                if _triangles_in(nodes, firsts, part) > done:
                    part = integer_in(words, 6)
                else:
                    # The part's slab bounds the height along its own normal, and its box bounds the small rest.
                    slab, corner = floats_in(slabs[part], 0, 4), floats_in(words, 0, 3)
                    own = slab_normal(slab.xy)
                    share = normal.dot(own) / own.norm_sqr()
                    rest = (normal - share * own) * (floats_in(words, 3, 3) - corner)
                    ends = normal.dot(corner - low) + share * slab.zw
                    bottom = least(bottom, least(*ends) + least(rest, 0).sum())
                    top = greatest(top, greatest(*ends) + greatest(rest, 0).sum())
                    part = integer_in(words, 7)
            slabs[slot] = _slab_record(xy, bottom, top, floats_in(nodes[slot], 3, 3) - low)
