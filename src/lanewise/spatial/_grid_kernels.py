"""The hash grid: a counting sort of the points by bucket, and the search.

A cell's bucket is a linear function of its coordinates, modulo the table's size. So the cells along x, a row, have
consecutive buckets, and their points are one stretch of the sorted records. Rows may share buckets. A point is
therefore taken only in the row that it lies in.

The header holds the number of points, the table's size less one, and the factors of y and z.
"""

from .._frontend import language as ti
from ..algorithms._generic import Elements, generic_kernel
from ._tracing import RangeInStep, constants, epsilon, floats_in, integer_in, record, row

#: All that lies further out shares the outermost cells.
_FARTHEST_CELL = 2**29


@ti.func
def _wrapped(cells: ti.template(), position):
    for axis in ti.static(cells.periodic_axes):
        position[axis] %= ti.cast(cells.periods[axis], cells.dtype)
    return position


@ti.func
def _clamped(coordinates):
    return ti.min(ti.max(coordinates, -_FARTHEST_CELL), _FARTHEST_CELL)


@ti.func
def _cell_of(cells: ti.template(), position):
    """It rounds once, so the search finds the very cell that the sort did."""
    cell = ti.floor(_clamped(position * constants(cells.scales, cells.dtype)), ti.i32)
    for axis in ti.static(cells.periodic_axes):
        cell[axis] = ti.min(cell[axis], cells.counts[axis] - 1)
    return cell


@ti.func
def _bucket(cell, header):
    total = ti.cast(cell[0], ti.u32)
    for axis in ti.static(range(1, cell.n)):
        total += ti.cast(cell[axis], ti.u32) * ti.cast(header[axis + 1], ti.u32)
    return ti.cast(total, ti.i32) & header[1]


@generic_kernel
def clear(starts: Elements, headers: Elements, count: ti.i32, mask: ti.i32, y_factor: ti.i32, z_factor: ti.i32):
    headers[0] = [count, mask, y_factor, z_factor]
    for bucket in range(mask + 2):
        starts[bucket] = 0


@generic_kernel
def count_points(
    points: Elements, count: ti.i32, cells: ti.template(), headers: Elements, sizes: Elements, places: Elements
):
    for i in range(count):
        position = _wrapped(cells, ti.cast(row(points, i, cells.dim), cells.dtype))
        bucket = _bucket(_cell_of(cells, position), headers[0])
        places[i] = [bucket, ti.atomic_add(sizes[bucket], 1)]


@generic_kernel
def place_points(
    points: Elements, count: ti.i32, cells: ti.template(), starts: Elements, places: Elements, records: Elements
):
    for i in range(count):
        bucket, rank = places[i]
        records[starts[bucket] + rank] = record(_wrapped(cells, ti.cast(row(points, i, cells.dim), cells.dtype)), i)


@ti.func
def nearest_image(cells: ti.template(), offset):
    for axis in ti.static(cells.periodic_axes):
        period = ti.cast(cells.periods[axis], cells.dtype)
        offset[axis] -= period * ti.floor(offset[axis] / period + 0.5)
    return offset


@ti.func
def _rows(low, high):
    """The first cell of each row of a box."""
    if ti.static(low.n == 2):
        for y in range(low.y, high.y + 1):
            yield ti.Vector([low.x, y])
    else:
        for z, y in ti.ndrange((low.z, high.z + 1), (low.y, high.y + 1)):
            yield ti.Vector([low.x, y, z])


@ti.func
def _stretches(cells: ti.template(), starts: ti.template(), header, first, last):
    """Cuts a row where the period or the table ends. Gives each piece's first cell, its length, and its records."""
    while first.x <= last:
        cell, length = first, last - first.x + 1
        for axis in ti.static(cells.periodic_axes):
            cell[axis] %= cells.counts[axis]
        if ti.static(0 in cells.periodic_axes):
            length = ti.min(length, cells.counts[0] - cell.x)
        bucket = _bucket(cell, header)
        length = ti.min(length, header[1] + 1 - bucket)
        first.x += length
        yield cell, length, starts[bucket], starts[bucket + length]


@ti.func
def near(cells: ti.template(), records: ti.template(), starts: ti.template(), headers: ti.template(), position, radius):
    dim = ti.static(cells.dim)
    header, home = headers[0], _wrapped(cells, position)
    scales, widths = constants(cells.scales, cells.dtype), constants([1 / one for one in cells.scales], cells.dtype)
    # These are in cells. The slack covers all rounding.
    centre, reach = _clamped(home * scales), radius * scales
    slack = epsilon(radius, 8) * (ti.abs(centre) + reach + constants(cells.counts, cells.dtype))
    low, high = ti.floor(_clamped(centre - reach - slack), ti.i32), ti.floor(_clamped(centre + reach + slack), ti.i32)
    for axis in ti.static(cells.periodic_axes):
        if high[axis] - low[axis] >= cells.counts[axis]:
            low[axis], high[axis], slack[axis] = 0, cells.counts[axis] - 1, 2 * cells.counts[axis]
    extents = ti.cast(high - low + 1, ti.f32)
    scans_all = extents[0] * extents[1] * (extents[dim - 1] if ti.static(dim == 3) else 1) > header[1]
    if scans_all:
        low, high = 0, 0
    if radius >= 0 and (home == home).all():
        for first in _rows(low, high):
            # Only the cells under the sphere's chord are searched.
            gaps = ti.max(ti.max(first - centre, centre - (first + 1)) - slack, 0) * widths
            rest = radius * radius * (1 + epsilon(radius, 16)) - gaps[1:].norm_sqr()
            chord, last = ti.sqrt(ti.max(rest, 0)) * scales.x + slack.x, high.x
            if not scans_all:
                first.x = ti.max(low.x, ti.floor(_clamped(centre.x - chord), ti.i32))
                last = ti.select(rest >= 0, ti.min(last, ti.floor(_clamped(centre.x + chord), ti.i32)), low.x - 1)
            for cell, length, begin, end in _stretches(cells, starts, header, first, last):
                for k in RangeInStep(ti.select(scans_all, 0, begin), ti.select(scans_all, header[0], end)):
                    words = records[k]
                    other = floats_in(words, 0, dim)
                    if nearest_image(cells, other - home).norm_sqr() <= radius * radius:
                        steps = _cell_of(cells, other) - cell
                        is_here = (steps[1:] == 0).all()
                        if ti.static(0 in cells.periodic_axes):
                            is_here &= (steps.x >= 0) & (steps.x < length)
                        if is_here | scans_all:
                            yield integer_in(words, dim)
