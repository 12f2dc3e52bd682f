"""The kernels that tapes use for their own work."""

from .._data.kernels import array, index_in_array
from .._frontend import language as ti
from .._kernel.kernels import kernel


@kernel
def differ(one: array, other: array) -> ti.i32:
    found = 0
    for I in ti.grouped(one):
        if one[I] != other[I] and (one[I] == one[I] or other[I] == other[I]):
            ti.atomic_or(found, 1)
    return found


@kernel
def has_any(field: ti.template()) -> ti.i32:
    found = 0
    for I in ti.grouped(field):
        if field[I] != 0:
            ti.atomic_or(found, 1)
    return found


@kernel
def move(target: ti.template(), source: ti.template()):
    """Adds what is not zero, so that no other cell is activated, and leaves zeros."""
    for I in ti.grouped(source):
        if (source[I] != 0).any():
            target[I] += ti.cast(source[I], target.dtype)
            source[I] = ti.Vector.zero(source.dtype, source.n)


@kernel
def add_where_active(target: ti.template(), model: ti.template(), values: array):
    for I in ti.grouped(model):
        for k in ti.static(range(model.n)):
            target[I][k] += values[[*I, k]]


@kernel
def assign_in_field(field: ti.template(), is_new: array, values: array):
    for I in ti.grouped(field):
        for k, scalar in ti.static(enumerate(field._scalars)):
            if is_new[index_in_array(field, I, k)]:
                scalar[I] = values[index_in_array(field, I, k)]


@kernel
def assign_in_array(target: array, is_new: array, values: array):
    for I in ti.grouped(target):
        if is_new[I]:
            target[I] = values[I]
