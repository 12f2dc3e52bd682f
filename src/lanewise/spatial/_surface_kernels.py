"""Marching cubes, or squares. After the first kernel, only the cubes that the surface cuts are visited.

A cube's record is its first cell and its case. Of the cubes around an edge, the one in which the edge has the lowest
number makes the vertex. The others find that cube in a hash table. `_cases` explains the numbers.
"""

from .._frontend import language as ti
from ..algorithms._generic import Elements, generic_kernel
from ._tracing import index_range, is_sparse

#: An infinite value counts as this, so that differences stay finite.
_LARGEST = {ti.f32: 2.0**124, ti.f64: 2.0**1020}


@generic_kernel
def find_cubes(field: Elements, levels: Elements, cubes: Elements, capacity: ti.i32) -> ti.i32:
    """Gives the number of cubes, also of those that had no room, or -1 if a value is NaN."""
    dim = ti.static(cubes.n - 1)
    steps = ti.static([[corner >> axis & 1 for axis in range(dim)] for corner in range(2**dim)])
    count, has_nan = 0, 0
    for index in ti.grouped(field):
        _, last = index_range(field)
        if field[index] != field[index]:
            has_nan = 1
        if (index < last).all():
            case = 0
            for corner, step in ti.static(enumerate(steps)):
                case |= ti.select(ti.cast(field[index + ti.Vector(step)], levels.dtype) < levels[0], 1 << corner, 0)
            if (case > 0) & (case < 2**2**dim - 1):
                is_whole = True
                for step in ti.static(steps[1:] if is_sparse(field) else []):
                    is_whole &= ti.is_active(field, index + ti.Vector(step))
                if is_whole:
                    slot = ti.atomic_add(count, 1)
                    if (slot >= 0) & (slot < capacity):
                        cubes[slot] = [*index, case]
    return ti.select(has_nan, -1, count)


@generic_kernel
def key_cubes(cubes: Elements, count: ti.i32, packing: ti.template(), keys: Elements):
    for i in range(count):
        key = ti.cast(0, keys.dtype)
        for axis, first, bits in ti.static(packing.axes):
            key = key << bits | ti.cast(cubes[i][axis] - first, keys.dtype)
        keys[i] = key


@ti.func
def _hash(cell, mask):
    mixed = ti.u32(0)
    for coordinate in ti.static(cell):
        mixed = (mixed ^ mixed >> 15) * ti.u32(0x2C1B3C6D) + ti.cast(coordinate, ti.u32)
    mixed = (mixed ^ mixed >> 15) * ti.u32(0x9E3779B1)
    return ti.cast(mixed ^ mixed >> 16, ti.i32) & mask


@ti.func
def _edge_start(edge, dim: ti.template()):
    """Its offset in the cube, and a step along it."""
    along = edge >> dim - 1
    turns = [ti.select(axis < along, axis + dim - along, axis - along) for axis in range(dim)]
    offset = ti.Vector([ti.select(turn == 0, 0, edge << 1 >> turn & 1) for turn in turns])
    return offset, ti.Vector([ti.cast(turn == 0, ti.i32) for turn in turns])


@ti.func
def _maker(cubes: ti.template(), table: ti.template(), mask, cube, edge):
    """The cube that makes the vertex on this edge, and the edge's number there."""
    dim = ti.static(cubes.n - 1)
    start = cubes[cube][:dim] + _edge_start(edge, dim)[0]
    for other in range(edge >> dim - 1 << dim - 1, edge):
        cell = start - _edge_start(other, dim)[0]
        slot = _hash(cell, mask)
        while table[slot] >= 0:
            if (cubes[table[slot]][:dim] == cell).all():
                return table[slot], other
            slot = slot + 1 & mask
    return cube, edge


@ti.func
def _edges(bits: ti.i32):
    while bits != 0:
        lowest = bits & -bits
        bits ^= lowest
        yield ti.cast(ti.popcnt(lowest - 1), ti.i32)


@generic_kernel
def count_parts(
    cubes: Elements, count: ti.i32, cases: Elements, table: Elements, mask: ti.i32, made: Elements, sizes: Elements
):
    """`made` gets a mask of the edges whose vertices a cube makes, and `sizes` their number and then its triangles'."""
    dim = ti.static(cubes.n - 1)
    for slot in range(mask + 1):
        table[slot] = -1
    for cube in range(count):
        slot = _hash(cubes[cube][:dim], mask)
        for _ in range(mask + 1):
            if ti.atomic_cas(table[slot], -1, cube) == -1:
                break
            slot = slot + 1 & mask
    for cube in range(count):
        case, own = cubes[cube][dim], 0
        for edge in _edges(cases[case, 0]):
            own |= ti.select(_maker(cubes, table, mask, cube, edge)[0] == cube, 1 << edge, 0)
        made[cube], sizes[cube], sizes[count + cube] = own, ti.popcnt(own), cases[case, 1]
    sizes[2 * count] = 0


@generic_kernel
def totals(starts: Elements, count: ti.i32) -> (ti.i32, ti.i32):
    return starts[count], starts[2 * count] - starts[count]


@generic_kernel
def make_vertices(
    field: Elements,
    levels: Elements,
    cubes: Elements,
    count: ti.i32,
    made: Elements,
    starts: Elements,
    vertices: Elements,
):
    dim = ti.static(cubes.n - 1)
    for cube in range(count):
        vertex, largest = starts[cube], ti.cast(_LARGEST[levels.dtype], levels.dtype)
        for edge in _edges(made[cube]):
            offset, step = _edge_start(edge, dim)
            cell = cubes[cube][:dim] + offset
            a, b = [ti.min(ti.max(ti.cast(field[one], levels.dtype), -largest), largest) for one in (cell, cell + step)]
            fraction = ti.select(a == b, 0, ti.min(ti.max((levels[0] - a) / (b - a), 0), 1))
            vertices[vertex] = ti.cast(cell, vertices.dtype) + ti.cast(fraction, vertices.dtype) * step
            vertex += 1


@generic_kernel
def make_triangles(
    cubes: Elements,
    count: ti.i32,
    cases: Elements,
    table: Elements,
    mask: ti.i32,
    made: Elements,
    starts: Elements,
    triangles: Elements,
):
    dim = ti.static(cubes.n - 1)
    for cube in range(count):
        case, first = cubes[cube][dim], starts[count + cube] - starts[count]
        for number in range(dim * cases[case, 1]):
            maker, edge = _maker(cubes, table, mask, cube, cases[case, 2 + number])
            triangles[first + number // dim][number % dim] = starts[maker] + ti.popcnt(made[maker] & (1 << edge) - 1)
