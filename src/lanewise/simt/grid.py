"""Operations across the whole grid."""

from . import _lanes
from ._places import grid_dim

__all__ = ["grid_dim", "memfence"]


def memfence() -> None:
    """Every thread that sees a later write of this thread also sees its earlier ones."""
    _lanes.effect("fence", "device")
