"""The kernels behind the methods of fields, nodes and ndarrays.

A field's scalars are `field._scalars`, and `begin` and `end` choose some of them. Arrays count cells from 0.
"""

import functools

from .._frontend import language as ti
from .._frontend.arrays import NdarrayType
from .._kernel.kernels import kernel

array = NdarrayType()


def _start(field):
    return ti.Vector(field._scalars[0]._offset)


def _index(field, position):
    return [index + start for index, start in zip(position, field._offset)]


@ti.func
def fill_in_kernel(field: ti.template(), value: ti.template()):
    for I in ti.grouped(field):
        field[I] = ti.cast(value, field._type)


@kernel
def fill(field: ti.template(), begin: ti.template(), end: ti.template(), values: array):
    for I in ti.grouped(field._scalars[begin]):
        for k in ti.static(range(begin, end)):
            field._scalars[k][I] = values[k - begin]


@kernel
def copy(target: ti.template(), source: ti.template()):
    for loop in ti.static(_loops(target) if _is_sparse(source) else []):
        for I in ti.grouped(target._scalars[loop[0]]):
            for k in ti.static(loop):
                target._scalars[k][I] = 0
    for loop in ti.static(_loops(source)):
        for I in ti.grouped(source._scalars[loop[0]]):
            for k in ti.static(loop):
                ours, theirs = ti.static(target._scalars[k], source._scalars[k])
                ours[I - _start(theirs) + _start(ours)] = ti.cast(theirs[I], ours.dtype)


def _is_sparse(field):
    return any(scalar._leaf.is_sparse for scalar in field._scalars)


@kernel
def to_array(field: ti.template(), values: array):
    for loop in ti.static(_loops(field)):
        for I in ti.grouped(field._scalars[loop[0]]):
            for k in ti.static(loop):
                values[I - _start(field), k] = field._scalars[k][I]


@kernel
def from_array(field: ti.template(), values: array):
    for loop in ti.static(_loops(field)):
        for I in ti.grouped(field._scalars[loop[0]]):
            for k in ti.static(loop):
                field._scalars[k][I] = values[I - _start(field), k]


def index_in_array(field, cell, k):
    """The index of a scalar in an array of the shape that `to_numpy` gives."""
    element = field._element_shape()
    return [
        *(cell - _start(field) if field.shape else ()),
        *(divmod(k, element[1]) if element[1:] else [k] * len(element)),
    ]


@kernel
def to_scalars(field: ti.template(), values: array):
    for loop in ti.static(_loops(field)):
        for I in ti.grouped(field._scalars[loop[0]]):
            for k in ti.static(loop):
                values[index_in_array(field, I, k)] = ti.cast(field._scalars[k][I], values.dtype)


@kernel
def from_scalars(field: ti.template(), values: array):
    for loop in ti.static(_loops(field)):
        for I in ti.grouped(field._scalars[loop[0]]):
            for k in ti.static(loop):
                field._scalars[k][I] = ti.cast(values[index_in_array(field, I, k)], field.dtype)


def _loops(field):
    return [range(part.start, part.stop) for _, part in field._pieces()]


@kernel
def read(field: ti.template(), begin: ti.template(), position: array, values: array):
    cell = [position[axis] for axis in ti.static(range(len(field.shape)))]
    for k in ti.static(range(begin, begin + ti.static(_count(field)))):
        values[k - begin] = field._scalars[k][_index(field._scalars[k], cell)]


@kernel
def write(field: ti.template(), begin: ti.template(), position: array, values: array):
    cell = [position[axis] for axis in ti.static(range(len(field.shape)))]
    for k in ti.static(range(begin, begin + ti.static(_count(field)))):
        field._scalars[k][_index(field._scalars[k], cell)] = values[k - begin]


def _count(field):
    return len(_loops(field)[0])


@kernel
def deactivate_all(node: ti.template(), parent: ti.template()):
    for I in ti.grouped(parent if ti.static(node._node.kind == "dynamic") else node):
        ti.deactivate(node, I)


@kernel
def copy_array(target: array, source: array):
    for I in ti.grouped(target):
        target[I] = ti.cast(source[I], target.dtype)


@kernel
def count_active(x: ti.template()) -> ti.u32:
    count = ti.u32(0)
    for _ in ti.grouped(x):
        count += 1
    return count


# For `coo`. Coordinates count from 0, one row for each cell.


def _row(coordinates, n, rank):
    return [coordinates[n, axis] for axis in range(rank)]


@kernel
def list_cells(node: ti.template(), count: array, coordinates: array):
    for I in ti.grouped(node):
        n = ti.atomic_add(count[0], 1)
        for axis in ti.static(range(len(node.shape))):
            coordinates[n, axis] = I[axis]


@kernel
def count_cells(node: ti.template(), count: array):
    for _ in ti.grouped(node):
        count[0] += 1


@kernel
def set_activity(node: ti.template(), is_active: ti.template(), coordinates: array):
    for n in range(coordinates.shape[0]):
        if ti.static(is_active):
            ti.activate(node, _row(coordinates, n, len(node.shape)))
        else:
            ti.deactivate(node, _row(coordinates, n, len(node.shape)))


def _index_in_box(scalar, corners, position):
    n = position[0]
    return [corners[n, axis] + position[axis + 1] + start for axis, start in enumerate(scalar._offset)]


def _flat_position(position, box, dtype):
    number = ti.cast(position[0], dtype)
    for axis, size in enumerate(box):
        number = number * size + position[axis + 1]
    return number


@kernel
def move_boxes(field: ti.template(), box: ti.template(), is_outward: ti.template(), corners: array, values: array):
    for position in ti.grouped(ti.ndrange(corners.shape[0], *box)):
        first = _flat_position(position, box, ti.dtype_of(values.shape[0])) * len(field._scalars)
        for k, scalar in ti.static(enumerate(field._scalars)):
            if ti.static(is_outward):
                values[first + k] = scalar[_index_in_box(scalar, corners, position)]
            else:
                scalar[_index_in_box(scalar, corners, position)] = values[first + k]


# Their coordinates have been checked, and are sorted afterwards.
list_cells._is_trusted = move_boxes._is_trusted = True
# What Python reads is no step of a simulation, and for dense fields it takes no kernel at all.
to_array._is_recorded = read._is_recorded = False


#: A fill that comes this often becomes a launch, which can be replayed and fused. A transfer would end a sequence.
FILLS_BEFORE_KERNEL = 64


@functools.cache
def filling(dtype):
    """Two kernels that store one number in every scalar: of a field, and of an ndarray."""

    @kernel
    def fill_field(field: ti.template(), value: dtype):
        for loop in ti.static(_loops(field)):
            for I in ti.grouped(field._scalars[loop[0]]):
                for k in ti.static(loop):
                    field._scalars[k][I] = value

    @kernel
    def fill_ndarray(target: array, value: dtype):
        for I in ti.grouped(target):
            if ti.static(target.element_shape):
                for element in ti.static(target[I]._entries):
                    element = value  # noqa: F841
            else:
                target[I] = value

    return fill_field, fill_ndarray
