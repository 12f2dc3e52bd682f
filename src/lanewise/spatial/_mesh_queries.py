"""The queries of a mesh: closest points, rays and signs. `_mesh_kernels` describes the records."""

import math

from .._frontend import language as ti
from ._mesh_kernels import corners_in, is_closed, slab_normal
from ._tracing import constants, epsilon, floats_in, greatest, integer_in, least
from ._traversal import as_ray, cheapest_first, entry, in_tree_order, is_ray, just_above, leaf_places


@ti.func
def _unit(vector):
    """Zero stays zero."""
    largest = ti.abs(vector).max()
    return (vector / largest).normalized() if largest > 0 else ti.zero(vector)


@ti.func
def _on_segment(offset, edge):
    """The fraction of the edge at which it comes closest, and the squared distance there."""
    length = edge.norm_sqr()
    fraction = ti.select(length > 0, least(greatest(offset.dot(edge) / length, 0), 1), 0)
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
    normal *= 1 / ti.abs(normal).sum()  # or a fourth power of lengths could leave the range of an f32
    weights = ti.Vector([offset.cross(ac).dot(normal), ab.cross(offset).dot(normal)]) * (1 / ab.cross(ac).dot(normal))
    distance = (offset - weights.x * ab - weights.y * ac).norm_sqr()
    if (weights >= 0).all() & (weights.sum() <= 1) & (distance <= best * (1 + epsilon(best, 8))):
        best, v, w = distance, weights.x, weights.y
    return best, v, w


@ti.func
def _squared_distance(slot, low, high, query: ti.template()):
    """At the least, to what is in both a node's box and its slab.

    By the box alone, a search would enter every sloping patch within a wide circle around the closest point.
    """
    slab = floats_in(query[0][slot], 0, 4)
    normal, offset, size = slab_normal(slab.xy), query[1] - low, high - low
    height = offset.dot(normal)
    beyond = height - least(greatest(height, slab.z), slab.w)
    steps = beyond / normal.norm_sqr()
    direct, aside = [greatest(-one, one - size, 0).norm_sqr() for one in (offset, offset - steps * normal)]
    return greatest(beyond * steps + aside, direct) * (1 - epsilon(height, 32))


@ti.func
def _squared_limit(position, max_distance):
    return ti.select((max_distance >= 0) & (position == position).all(), just_above(max_distance * max_distance), -1)


@ti.func
def is_within(nodes: ti.template(), corners: ti.template(), slabs: ti.template(), position, distance):
    limit, found = _squared_limit(position, distance), False
    for place in cheapest_first(nodes, _squared_distance, (slabs, position), limit):
        if _on_triangle(position, *corners_in(corners[place]))[0] < limit:
            found, limit = True, -1
    return found


@ti.func
def closest_point(nodes: ti.template(), corners: ti.template(), slabs: ti.template(), position, max_distance):
    fixed = ti.detach(position)
    limit, best = _squared_limit(fixed, max_distance), ti.i32(-1)
    for place in cheapest_first(nodes, _squared_distance, (slabs, fixed), limit):
        distance = _on_triangle(fixed, *corners_in(corners[place]))[0]
        if distance < limit:
            limit, best = distance, place
    zero = ti.zero(fixed)
    distance = ti.select((fixed == fixed).all(), max_distance, ti.cast(math.nan, ti.dtype_of(fixed)))
    result = ti.Struct(triangle=ti.i32(-1), distance=distance, point=zero, weights=zero, normal=zero)
    if best >= 0:
        a, b, c = corners_in(corners[best])
        _, v, w = _on_triangle(position, a, b, c)
        result.triangle, result.normal = integer_in(corners[best], 9), _unit((b - a).cross(c - a))
        result.weights, result.point = [1 - v - w, v, w], a + v * (b - a) + w * (c - a)
        # The distance is least at this point, so that its own movement adds nothing to the derivative.
        offset = position - a - ti.detach(v * (b - a) + w * (c - a))
        result.distance = offset.norm() if offset.norm_sqr() > 0 else ti.zero(v)
    return result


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
def _sides(a, b, c):
    """Two products for each edge, whose order gives the z axis's side of it, and whether the axis may hit.

    Products are compared, since a fused multiply-add would round an edge differently in its two triangles.
    """
    first, second = ti.Vector([b.x * c.y, c.x * a.y, a.x * b.y]), ti.Vector([b.y * c.x, c.y * a.x, a.y * b.x])
    is_around = (least(a, b, c).xy <= 0).all() & (greatest(a, b, c).xy >= 0).all()  # a sliver's sides are all noise
    return first, second, is_around & ((first >= second).all() | (first <= second).all())


@ti.func
def _crossing(a, b, c):
    """Where the z axis meets a triangle, or -1, and the weights of the corners."""
    first, second, may_meet = _sides(a, b, c)
    is_hit = may_meet & (first != second).any()
    weights = ti.abs(first - second)
    weights *= 1 / weights.sum()
    return ti.select(is_hit, weights.dot(ti.Vector([a.z, b.z, c.z])), -1), weights


@ti.func
def ray_hit(nodes: ti.template(), corners: ti.template(), origin, direction, max_distance):
    start, heading = ti.detach(origin), ti.detach(direction)
    limit, best = ti.select(is_ray(start, heading), just_above(max_distance), -1), ti.i32(-1)
    frame, zero = _ray_frame(heading), ti.zero(start)
    for place in cheapest_first(nodes, entry, as_ray(start, heading), limit):
        distance = _crossing(*[frame @ (corner - start) for corner in corners_in(corners[place])])[0]
        if (distance >= 0) & (distance < limit):
            limit, best = distance, place
    result = ti.Struct(triangle=ti.i32(-1), distance=max_distance, point=zero, weights=zero, normal=zero)
    if best >= 0:
        a, b, c = corners_in(corners[best])
        result.triangle, result.normal = integer_in(corners[best], 9), _unit((b - a).cross(c - a))
        result.weights = _crossing(*[_ray_frame(direction) @ (corner - origin) for corner in (a, b, c)])[1]
        result.point = a + result.weights.y * (b - a) + result.weights.z * (c - a)
        result.distance = ti.max(0, (result.point - origin).dot(direction) / direction.norm_sqr())
    return result


@ti.func
def _solid_angle(a, b, c):
    """Of a triangle, from the origin, by van Oosterom and Strackee's formula."""
    lengths = ti.Vector([a.norm(), b.norm(), c.norm()])
    below = lengths.x * lengths.y * lengths.z + a.dot(b) * lengths.z + b.dot(c) * lengths.x + c.dot(a) * lengths.y
    above = a.dot((b - a).cross(c - a))
    return ti.select(above == 0, 0, 2 * ti.atan2(above, below))


@ti.func
def _sum_of_angles(nodes: ti.template(), corners: ti.template(), dipoles: ti.template(), position):
    slot, end, total = ti.i32(0), integer_in(nodes[0], 7), ti.zero(position.x)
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
                    total += _solid_angle(*[corner - position for corner in corners_in(corners[place])])
        slot = following
    return total * ti.cast(1 / (4 * math.pi), ti.dtype_of(total))


@ti.func
def _is_not_above(slot, low, high, position):
    return ti.cast(not ((low.xy <= position.xy).all() & (position <= high).all()), ti.i32)


@ti.func
def _count_crossings(nodes: ti.template(), corners: ti.template(), position):
    """Those on the way out along z, less those on the way in, and whether that ray stays clear of all edges."""
    total, is_clear = ti.i32(0), True
    for place in in_tree_order(nodes, _is_not_above, position, 1):
        a, b, c = [corner - position for corner in corners_in(corners[place])]
        first, second, may_meet = _sides(a, b, c)
        is_clear &= not (may_meet & (first == second).any())
        if _crossing(a, b, c)[0] > 0:
            total += 2 * ti.cast(first.x > second.x, ti.i32) - 1
    return total, is_clear


@ti.func
def winding_number(nodes: ti.template(), corners: ti.template(), dipoles: ti.template(), position):
    """That of a closed mesh is a whole number, which one ray finds exactly."""
    result, is_known = ti.cast(math.nan, ti.dtype_of(position)), not (position == position).all()
    if is_closed(dipoles) & (not is_known):
        count, is_known = _count_crossings(nodes, corners, position)
        result = ti.cast(count, ti.dtype_of(result))
    if not is_known:
        result = _sum_of_angles(nodes, corners, dipoles, position)
    return result


@ti.func
def signed_distance(
    nodes: ti.template(), corners: ti.template(), slabs: ti.template(), dipoles: ti.template(), position, max_distance
):
    distance = closest_point(nodes, corners, slabs, position, max_distance).distance
    return ti.select(ti.abs(winding_number(nodes, corners, dipoles, ti.detach(position))) > 0.5, -distance, distance)
