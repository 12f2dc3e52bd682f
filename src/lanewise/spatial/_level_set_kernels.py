"""Finds the cells near a mesh by halving cubes of cells, from one that covers the field, and stores their distances.

The frame holds the position of index 0, the spacing, and the band's half width.
"""

from .._frontend import language as ti
from ..algorithms._generic import Elements, generic_kernel
from ._mesh_queries import is_within, signed_distance
from ._tracing import index_range

#: The side of the cubes whose cells are tested one by one.
SMALLEST_SIDE = 4


@ti.func
def _position(frames: ti.template(), index):
    return frames[0][:3] + frames[0][3] * ti.cast(index, frames.dtype)


@generic_kernel
def halve(
    nodes: Elements,
    corners: Elements,
    slabs: Elements,
    frames: Elements,
    cubes: Elements,
    count: ti.i32,
    side: ti.i32,
    last_x: ti.i32,
    last_y: ti.i32,
    last_z: ti.i32,
    halves: Elements,
) -> ti.i32:
    """Keeps the first cell of each cube of this side, within those given, that may reach the band."""
    kept = 0
    for number in range(8 * count):
        first = cubes[number >> 3] + side * ti.Vector([number >> 2 & 1, number >> 1 & 1, number & 1])
        radius = frames[0][3] * side
        # Half the diagonal is 0.87 sides, which leaves room for rounding.
        if (first <= ti.Vector([last_x, last_y, last_z])).all():
            if is_within(nodes, corners, slabs, _position(frames, first) + radius / 2, frames[0][4] + radius * 9 / 10):
                halves[ti.atomic_add(kept, 1)] = first
    return kept


@generic_kernel
def activate_band(
    nodes: Elements,
    corners: Elements,
    slabs: Elements,
    frames: Elements,
    cubes: Elements,
    count: ti.i32,
    field: ti.template(),
):
    for number, i, j, k in ti.ndrange(count, SMALLEST_SIDE, SMALLEST_SIDE, SMALLEST_SIDE):
        index = cubes[number] + ti.Vector([i, j, k])
        if (index <= index_range(field)[1]).all() and is_within(
            nodes, corners, slabs, _position(frames, index), frames[0][4]
        ):
            field[index] = 0


@generic_kernel
def store_distances(
    nodes: Elements, corners: Elements, slabs: Elements, dipoles: Elements, frames: Elements, field: Elements
):
    for index in ti.grouped(field):
        field[index] = signed_distance(nodes, corners, slabs, dipoles, _position(frames, index), frames[0][4])
