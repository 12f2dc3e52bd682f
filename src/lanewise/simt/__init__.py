"""Operations across the threads of a subgroup, a block or the grid. They mean the same on every back end."""

from . import block, grid, subgroup, warp
from ._subgroup_size import subgroup_size

__all__ = ["block", "grid", "subgroup", "subgroup_size", "warp"]
