"""A grid that has been read from an OpenVDB file."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..._data import coo, declarations
from ..._data.fields import Field
from ..._data.snodes import axes, root
from ..._frontend.annotations import MatrixType
from ..._ir.dtypes import FROM_NUMPY

_MOST_CELLS = 2**31
#: The most entries in the top node of a new field, beyond which that is a hash node.
_LARGEST_TABLE = 1 << 21


class Cubes(NamedTuple):
    """Active cubes of one size, each with one value. A voxel is a cube of size 1."""

    size: int
    corners: np.ndarray
    values: np.ndarray


@dataclass(eq=False)
class VdbGrid:
    """The active cells of an OpenVDB grid, on the host. The voxel `I` lies at `(transform @ [*I, 1])[:3]`."""

    name: str
    #: The value of inactive cells. Those within a level set have the negated value.
    background: Any
    #: A 4x4 matrix, from indices to the world.
    transform: np.ndarray
    #: The grid's strings, numbers and vectors by name.
    metadata: dict[str, Any]
    _cubes: list[Cubes] = field(repr=False)

    @property
    def grid_class(self) -> str:
        """One of "unknown", "fog volume", "level set" and "staggered"."""
        return self.metadata.get("class", "unknown")

    @property
    def origin(self) -> tuple[float, ...]:
        """Where the centre of the voxel 0 lies."""
        return tuple(self.transform[:3, 3].tolist())

    @property
    def spacing(self) -> tuple[float, ...]:
        """A voxel's size along each axis. Raises ValueError if the grid is rotated or sheared."""
        linear = self.transform[:3, :3]
        if np.abs(linear - np.diag(linear.diagonal())).max() > 1e-12 * np.abs(linear).max():
            raise ValueError(f"The grid {self.name} is rotated or sheared, so it has no spacing. Use its transform.")
        return tuple(linear.diagonal().tolist())

    @property
    def active_count(self) -> int:
        """The number of active voxels, with all those of active tiles."""
        return sum(len(cubes.corners) * cubes.size**3 for cubes in self._cubes)

    def to_coo(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the active voxels, of the shape (n, 3) and in no set order, and their values."""
        if self.active_count > _MOST_CELLS:
            raise ValueError(f"The tiles of {self.name} cover {self.active_count:,} voxels, too many to list.")
        used = [cubes for cubes in self._cubes if cubes.size == 1 or len(cubes.corners)]
        cells = [coo.cells_in(corners, (size,) * 3) for size, corners, _ in used]
        return np.concatenate(cells), np.concatenate([values.repeat(size**3, axis=0) for size, _, values in used])

    def copy_to(self, target: Field) -> None:
        """Activate and set these cells of a field, which must cover them. A 2D field takes a grid at z = 0."""
        if not isinstance(target, Field):
            raise TypeError(f"copy_to takes a field, not {type(target).__name__}.")
        cells, values = self.to_coo()
        if len(target.shape) == 2 and not cells[:, 2].any():
            cells = cells[:, :2]
        if target._element_shape() == (2,) and values.ndim == 2 and not values[:, 2].any():
            values = values[:, :2]
        target.from_coo(cells, values)

    def to_field(self, dtype: Any = None) -> Any:
        """A new sparse field with just these cells active, at the file's indices. `dtype` is that of its scalars."""
        cells, values = self.to_coo()
        scalar = FROM_NUMPY[values.dtype] if dtype is None else dtype
        result = declarations.field(MatrixType((3,), scalar) if values.ndim == 2 else scalar)
        tops = cells >> 7 if len(cells) else np.zeros((1, 3), np.int32)
        first = tops.min(axis=0)
        shape = tuple((tops.max(axis=0) - first + 1).tolist())
        if math.prod(shape) <= _LARGEST_TABLE:
            top = root.pointer(axes(0, 1, 2), shape)
        else:
            top = root.hash(axes(0, 1, 2), shape, capacity=4 * len(coo.unique(tops - first, shape)) + 1024)
        top.pointer(axes(0, 1, 2), 16).bitmasked(axes(0, 1, 2), 8).place(result, offset=(first << 7).tolist())
        result.from_coo(cells, values)
        return result
