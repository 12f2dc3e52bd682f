"""The kernels that pack and unpack cells and particles, and that find each particle's rank."""

import math

from .._data.kernels import array
from .._frontend import language as ti
from .._kernel.kernels import kernel

#: What `move_pieces` and `move_rows` do with the values.
READ, TAKE, WRITE, ADD = range(4)


def _vector(values, rank, *row):
    return ti.Vector([values[*row, axis] for axis in range(rank)])


@kernel
def move_pieces(field: ti.template(), action: ti.template(), pieces: array, shape: ti.template(), values: array):
    """A row of `pieces` has three cells: where its values begin, and the first and the end of those that are moved."""
    for position in ti.grouped(ti.ndrange(pieces.shape[0], *shape)):
        rank = ti.static(len(shape))
        cell = _vector(pieces, rank, position[0], 0) + position[1:]
        number = ti.cast(position[0], ti.dtype_of(values.shape[0]))
        for axis in ti.static(range(rank)):
            number = number * shape[axis] + position[axis + 1]
        is_moved = (cell >= _vector(pieces, rank, position[0], 1)) & (cell < _vector(pieces, rank, position[0], 2))
        for k, scalar in ti.static(enumerate(field._scalars)):
            place = number * len(field._scalars) + k
            if is_moved.all():
                if ti.static(action == WRITE):
                    scalar[cell] = values[place]
                elif ti.static(action == ADD):
                    scalar[cell] += values[place]
                else:
                    values[place] = scalar[cell]
                    if ti.static(action == TAKE):
                        scalar[cell] = 0
            elif ti.static(action in (READ, TAKE)):
                values[place] = 0


def _scalars_of(element):
    return element._entries if isinstance(element, ti.Matrix) else [element]


@kernel
def move_rows(column: ti.template(), action: ti.template(), rows: array, values: array):
    """`column.data` is a field or an ndarray with an element for each particle."""
    for n in range(rows.shape[0]):
        first = ti.cast(n, ti.dtype_of(values.shape[0])) * column.width
        for k, scalar in ti.static(enumerate(_scalars_of(column.data[rows[n]]))):
            if ti.static(action == READ):
                values[first + k] = scalar
            else:
                scalar = values[first + k]


@kernel
def copy_rows(column: ti.template(), targets: array, sources: array):
    for n in range(targets.shape[0]):
        column.data[targets[n]] = column.data[sources[n]]


@ti.func
def _wrapped(space: ti.template(), position):
    """Within the grid along its periodic axes. A position that is there already keeps its bits."""
    result = position
    for axis, (origin, length, is_periodic) in ti.static(enumerate(zip(space.origin, space.lengths, space.periodic))):
        if ti.static(is_periodic):
            if not origin <= position[axis] < origin + length:
                inside = origin + (position[axis] - origin) % length
                result[axis] = ti.select(inside < origin + length, inside, origin)
    return result


@ti.func
def _owner(space: ti.template(), position):
    """-1 if it is not finite. Beyond the grid's ends it is the nearest rank."""
    rank, inside = 0, _wrapped(space, position)
    for axis, borders in ti.static(enumerate(space.borders)):
        rank *= len(borders) + 1
        for border in ti.static(borders):
            rank += ti.select(inside[axis] >= border, 1, 0)
    return ti.select((ti.abs(position) < math.inf).all(), rank, -1)


@kernel
def list_leaving(space: ti.template(), column: ti.template(), count: ti.i32, rank: ti.i32, leaving: array) -> ti.i32:
    """Gives their number, even if `leaving` has too few rows for each particle with its new owner."""
    found = 0
    for p in range(count):
        owner = _owner(space, column.data[p])
        if owner != rank:
            n = ti.atomic_add(found, 1)
            if n < leaving.shape[0]:
                leaving[n, 0], leaving[n, 1] = p, owner
    return found


@kernel
def wrap(space: ti.template(), column: ti.template(), count: ti.i32):
    for p in range(count):
        column.data[p] = _wrapped(space, column.data[p])
