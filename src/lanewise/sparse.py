"""Short cuts for a sparse grid of structs."""

import math

from ._data.snodes import axes, root
from ._frontend import language as ti
from ._frontend.member_names import unhidden
from ._kernel.kernels import kernel

__all__ = ["grid", "usage"]


def grid(field_dict, shape):
    """A struct field with these members, whose cells are activated one by one."""
    field = ti.Struct.field(field_dict)
    root.bitmasked(axes(*range(len(shape))), shape).place(field)
    return field


@kernel
def _active_cells(x: ti.template()) -> ti.u32:
    count = ti.u32(0)
    for _ in ti.grouped(x):
        count += 1
    return count


def usage(x):
    """The fraction of a field's cells that are active."""
    return _active_cells(x) / math.prod(unhidden(x).shape)
