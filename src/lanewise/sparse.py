"""Short cuts for a sparse grid of structs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ._data import kernels
from ._data.declarations import field
from ._data.fields import Field
from ._data.snodes import axes, root
from ._frontend.annotations import StructType
from ._frontend.member_names import unhidden

__all__ = ["grid", "usage"]


def grid(field_dict: dict[str, Any], shape: Sequence[int]) -> Any:
    """A struct field with these members, whose cells are activated one by one."""
    cells = field(StructType(field_dict))
    root.bitmasked(axes(*range(len(shape))), shape).place(cells)
    return cells


def usage(x: Field) -> float:
    """The fraction of a field's cells that are active."""
    return kernels.count_active(x) / math.prod(unhidden(x).shape)
