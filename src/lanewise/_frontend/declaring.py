"""Lets the types of the language declare fields and ndarrays, as in `ti.Vector.field`, though those come later."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any


class Layout(enum.Enum):
    """Whether the scalars of an element lie together (`AOS`), or each in an array of its own (`SOA`)."""

    AOS = 1
    SOA = 2


class _Declarer:
    """`_data.declarations` fills it in."""

    field: Callable[..., Any]
    matrix_field: Callable[..., Any]
    ndarray: Callable[..., Any]
    matrix_type: Callable[[tuple[int, ...], Any], Any]
    struct_type: Callable[[dict[str, Any], Any], Any]


declarer = _Declarer()
