"""`ti.sparse`."""

import math

import lanewise._lang as ti
from lanewise._lang.member_names import unhidden


def grid(field_dict, shape):
    """A struct field with these members, whose cells are activated one by one."""
    field = ti.Struct.field(field_dict)
    ti.root.bitmasked(ti.axes(*range(len(shape))), shape).place(field)
    return field


@ti.kernel
def _active_cells(x: ti.template()) -> ti.u32:
    count = ti.u32(0)
    for _ in ti.grouped(x):
        count += 1
    return count


def usage(x):
    """The fraction of a field's cells that are active."""
    return _active_cells(x) / math.prod(unhidden(x).shape)
