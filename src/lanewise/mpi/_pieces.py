"""The active cells of a field within a box, as pieces of one shape.

The host knows where the pieces lie, and their values stay on the device. A list of pieces has the shape (n, 2, axes):
the first cell and the end of each, counted from the box's first cell.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data import coo
from .._data.fields import StructField
from .._data.struct_ndarrays import StructNdarray
from .._frontend.member_names import unhidden
from . import _kernels

#: The first index and the end, along each axis.
Box = tuple[tuple[int, int], ...]


def named_parts(name: str, thing: Any) -> dict[str, Any]:
    """A field or an ndarray, or else the members of its structs."""
    thing = unhidden(thing)
    if not isinstance(thing, StructField | StructNdarray):
        return {name: thing}
    members = [named_parts(f"{name}.{key}", thing.get_member_field(key)) for key in thing.keys]
    return {key: part for member in members for key, part in member.items()}


def kind_of(field: Any) -> list[Any]:
    """What must be the same on all ranks: the type, the element's shape, and a sparse field's blocks."""
    blocks = list(coo.block_shape(field)) if field._scalars[0]._placed().is_sparse else None
    return [field.dtype.name, list(field._element_shape()), blocks]


class Cells:
    """It lists a sparse field's active blocks once, when it is made."""

    def __init__(self, field: Any) -> None:
        self.field, self._offset = field, np.array(field._scalars[0]._offset, np.int32)
        self._block = np.array(coo.block_shape(field), np.int32)
        self.node = nodes[-1] if (nodes := coo.sparse_nodes(field._scalars[0])) else None
        if self.node is None:
            self._corners = self._offset[None]
        else:
            self._blocks = coo.active_cells(self.node)
            self._corners = coo.block_corners(field, self._blocks) + self._offset

    def piece_shape(self, box: Box) -> tuple[int, ...]:
        return tuple(min(size, end - begin) for size, (begin, end) in zip(self._block.tolist(), box))

    def _reach_into(self, box: Box) -> np.ndarray:
        first, end = np.array(box, np.int32).T
        return ((self._corners < end) & (self._corners + self._block > first)).all(axis=1)

    def pieces_in(self, box: Box) -> np.ndarray:
        first, end = np.array(box, np.int32).T
        if self.node is None:
            return np.array([[first, end]]) - first
        corners = self._corners[self._reach_into(box)]
        return np.stack([np.maximum(corners, first), np.minimum(corners + self._block, end)], axis=1) - first

    def pack(self, box: Box, pieces: np.ndarray, shape: tuple[int, ...], values: Any, leaves_zeros: bool) -> None:
        self._move(_kernels.TAKE if leaves_zeros else _kernels.READ, box, pieces, shape, values)

    def unpack(self, box: Box, pieces: np.ndarray, shape: tuple[int, ...], values: Any, adds: bool = False) -> None:
        """Only what lies within the box."""
        self._move(_kernels.ADD if adds else _kernels.WRITE, box, pieces, shape, values)

    def replace(self, box: Box, pieces: np.ndarray, shape: tuple[int, ...], values: Any) -> None:
        self.keep_only(box, pieces)
        self.unpack(box, pieces, shape, values)

    def keep_only(self, box: Box, pieces: np.ndarray) -> None:
        """Deactivates the box's other blocks. In those that stay, the fields beside this one keep their values."""
        if self.node is not None:
            within, shape = self._reach_into(box), self.field.shape
            wanted = (np.maximum(pieces[:, 0], 0) + np.array(box, np.int32)[:, 0] - self._offset) // self._block
            is_wanted = coo.is_among(wanted, (self._corners[within] - self._offset) // self._block, shape)
            coo.set_activity(self.node, self._blocks[within][~is_wanted], False)

    def _move(self, action: int, box: Box, pieces: np.ndarray, shape: tuple[int, ...], values: Any) -> None:
        if len(pieces):
            first, end = np.array(box, np.int32).T
            starts = pieces[:, 0] + first
            rows = np.stack([starts, np.maximum(starts, first), np.minimum(pieces[:, 1] + first, end)], axis=1)
            _kernels.move_pieces(self.field, action, rows.astype(np.int32, copy=False), shape, values)
