"""Fits a tree to triangles, and answers the queries of a mesh.

A triangle's record has its three corners and its number. The sign of a distance comes from the winding number, in which
a node that is far away counts as a dipole (Barill and others, 2018). A dipole's record is its centre, the square of the
distance from which it may be used, its normal times its area, and the node's `skip`.
"""

import math

from .._frontend import language as ti
from ..algorithms._generic import Elements, generic_kernel
from ._bvh_kernels import fitted, morton_key
from ._tracing import constants, epsilon, floats_in, integer_in, record, row
from ._traversal import cheapest_first, entry, is_ray, just_above, leaf_places, slabs, squared_distance

#: A box, the normal and the centroid each times the area, and the area.
SUMMARY_WIDTH = 13
#: A dipole stands for its node from so many of the node's radii.
_FAR = 2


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


@generic_kernel
def summarise(
    vertices: Elements, triangles: Elements, count: ti.i32, order: Elements, corners: Elements, pyramid: Elements
):
    for k in range(count):
        a, b, c = [ti.cast(row(vertices, index, 3), pyramid.dtype) for index in triangles[order[k]]]
        normal = (b - a).cross(c - a) / 2
        area = ti.abs(normal).sum()  # only a weight, and its square could underflow
        corners[k] = record([*a, *b, *c], order[k], 0, 0)
        pyramid[k] = [*ti.min(a, b, c), *ti.max(a, b, c), *normal, *((a + b + c) / 3 * area), area]


@generic_kernel
def fit(pyramid: Elements, count: ti.i32, nodes: Elements, firsts: Elements, dipoles: Elements):
    for slot, skip, total in fitted(pyramid, count, nodes, firsts):
        low, high = total[:3], total[3:6]
        centre = ti.min(ti.max(ti.select(total[12] > 0, total[9:12] / total[12], low), low), high)
        reach = _FAR**2 * ti.max(centre - low, high - centre).norm_sqr()
        dipoles[slot] = record([*centre, reach, *total[6:9]], skip)


@ti.func
def _corners(words):
    return floats_in(words, 0, 3), floats_in(words, 3, 3), floats_in(words, 6, 3)


@ti.func
def _unit(vector):
    """Zero stays zero."""
    largest = ti.abs(vector).max()
    return (vector / largest).normalized() if largest > 0 else ti.zero(vector)


@ti.func
def _on_segment(offset, edge):
    """The fraction of the edge at which it comes closest, and the squared distance there."""
    length = edge.norm_sqr()
    fraction = ti.select(length > 0, ti.min(ti.max(offset.dot(edge) / length, 0), 1), 0)
    return fraction, (offset - fraction * edge).norm_sqr()


@ti.func
def _on_triangle(position, a, b, c):
    """The squared distance, and the weights of b and c. Each candidate lies in the triangle, however thin that is."""
    ab, ac, offset = b - a, c - a, position - a
    v, best = _on_segment(offset, ab)
    w = ti.zero(v)
    fraction, distance = _on_segment(offset, ac)
    if distance < best:
        best, v, w = distance, 0, fraction
    fraction, distance = _on_segment(position - b, c - b)
    if distance < best:
        best, v, w = distance, 1 - fraction, fraction
    normal = ab.cross(ac)
    normal *= 1 / ti.abs(normal).max()  # or a fourth power of lengths could leave the range of an f32
    weights = ti.Vector([offset.cross(ac).dot(normal), ab.cross(offset).dot(normal)]) * (1 / ab.cross(ac).dot(normal))
    distance = (offset - weights.x * ab - weights.y * ac).norm_sqr()
    if (weights >= 0).all() & (weights.sum() <= 1) & (distance <= best * (1 + epsilon(best, 8))):
        best, v, w = distance, weights.x, weights.y
    return best, v, w


@ti.func
def _squared_limit(position, max_distance):
    return ti.select((max_distance >= 0) & (position == position).all(), just_above(max_distance * max_distance), -1)


@ti.func
def is_within(nodes: ti.template(), corners: ti.template(), position, distance):
    limit, found = _squared_limit(position, distance), False
    for place in cheapest_first(nodes, squared_distance, position, limit):
        if _on_triangle(position, *_corners(corners[place]))[0] < limit:
            found, limit = True, -1
    return found


@ti.func
def closest_point(nodes: ti.template(), corners: ti.template(), position, max_distance):
    fixed = ti.detach(position)
    limit, best = _squared_limit(fixed, max_distance), ti.i32(-1)
    for place in cheapest_first(nodes, squared_distance, fixed, limit):
        distance = _on_triangle(fixed, *_corners(corners[place]))[0]
        if distance < limit:
            limit, best = distance, place
    zero = ti.zero(fixed)
    distance = ti.select((fixed == fixed).all(), max_distance, ti.cast(math.nan, ti.dtype_of(fixed)))
    result = ti.Struct(triangle=ti.i32(-1), distance=distance, point=zero, weights=zero, normal=zero)
    if best >= 0:
        a, b, c = _corners(corners[best])
        _, v, w = _on_triangle(position, a, b, c)
        result.triangle, result.normal = integer_in(corners[best], 9), _unit((b - a).cross(c - a))
        result.weights, result.point = [1 - v - w, v, w], a + v * (b - a) + w * (c - a)
        # The distance is least at this point, so that its own movement adds nothing to the derivative.
        offset = position - a - ti.detach(v * (b - a) + w * (c - a))
        result.distance = offset.norm() if offset.norm_sqr() > 0 else ti.zero(v)
    return result


@ti.func
def _solid_angle(a, b, c):
    """Of a triangle, from the origin, by van Oosterom and Strackee's formula."""
    lengths = ti.Vector([a.norm(), b.norm(), c.norm()])
    below = lengths.x * lengths.y * lengths.z + a.dot(b) * lengths.z + b.dot(c) * lengths.x + c.dot(a) * lengths.y
    above = a.dot((b - a).cross(c - a))
    return ti.select(above == 0, 0, 2 * ti.atan2(above, below))


@ti.func
def winding_number(nodes: ti.template(), corners: ti.template(), dipoles: ti.template(), position):
    slot, end, total = ti.i32(0), integer_in(nodes[0], 7), ti.zero(position.x)
    if not (position == position).all():
        end, total = 0, math.nan
    while slot < end:
        words = dipoles[slot]
        offset = floats_in(words, 0, 3) - position
        squared, following = offset.norm_sqr(), integer_in(words, 7)
        if squared > floats_in(words, 3, 1)[0]:
            inverse = ti.rsqrt(squared)
            total += (offset * inverse).dot(floats_in(words, 4, 3)) * (inverse * inverse)
        else:
            down = integer_in(nodes[slot], 6)
            if down >= 0:
                following = down
            else:
                for place in leaf_places(down):
                    total += _solid_angle(*[corner - position for corner in _corners(corners[place])])
        slot = following
    return total * ti.cast(1 / (4 * math.pi), ti.dtype_of(total))


@ti.func
def signed_distance(nodes: ti.template(), corners: ti.template(), dipoles: ti.template(), position, max_distance):
    distance = closest_point(nodes, corners, position, max_distance).distance
    return ti.select(ti.abs(winding_number(nodes, corners, dipoles, ti.detach(position))) > 0.5, -distance, distance)


@ti.func
def _ray_frame(direction):
    """The rows of a shear that takes the ray to the z axis, as in Woop, Benthin and Wald's watertight test."""
    dtype = ti.static(ti.dtype_of(direction))
    sizes, along = ti.abs(direction), constants([0, 0, 1], dtype)
    if sizes.z < sizes.max():
        along = ti.select(sizes.x >= sizes.y, constants([1, 0, 0], dtype), constants([0, 1, 0], dtype))
    along_scaled = along / along.dot(direction)
    x, y = [axis - axis.dot(direction) * along_scaled for axis in (along.yzx, along.zxy)]
    return ti.Matrix.rows([x, y, along_scaled])


@ti.func
def _crossing(a, b, c):
    """Where the z axis meets a triangle, or -1, and the weights of the corners."""
    # Products are compared, since a fused multiply-add would round an edge differently in its two triangles.
    first, second = ti.Vector([b.x * c.y, c.x * a.y, a.x * b.y]), ti.Vector([b.y * c.x, c.y * a.x, a.y * b.x])
    is_hit = ((first >= second).all() | (first <= second).all()) & (first != second).any()
    is_hit &= (ti.min(a, b, c).xy <= 0).all() & (ti.max(a, b, c).xy >= 0).all()  # a sliver's sides are all noise
    weights = ti.abs(first - second)
    weights *= 1 / weights.sum()
    return ti.select(is_hit, weights.dot(ti.Vector([a.z, b.z, c.z])), -1), weights


@ti.func
def ray_hit(nodes: ti.template(), corners: ti.template(), origin, direction, max_distance):
    start, heading = ti.detach(origin), ti.detach(direction)
    limit, best = ti.select(is_ray(start, heading), just_above(max_distance), -1), ti.i32(-1)
    frame, zero = _ray_frame(heading), ti.zero(start)
    for place in cheapest_first(nodes, entry, slabs(start, heading), limit):
        distance = _crossing(*[frame @ (corner - start) for corner in _corners(corners[place])])[0]
        if (distance >= 0) & (distance < limit):
            limit, best = distance, place
    result = ti.Struct(triangle=ti.i32(-1), distance=max_distance, point=zero, weights=zero, normal=zero)
    if best >= 0:
        a, b, c = _corners(corners[best])
        result.triangle, result.normal = integer_in(corners[best], 9), _unit((b - a).cross(c - a))
        result.weights = _crossing(*[_ray_frame(direction) @ (corner - origin) for corner in (a, b, c)])[1]
        result.point = a + result.weights.y * (b - a) + result.weights.z * (c - a)
        result.distance = ti.max(0, (result.point - origin).dot(direction) / direction.norm_sqr())
    return result
