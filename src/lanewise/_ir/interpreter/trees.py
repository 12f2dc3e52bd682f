"""Fields before lowering: which cells are active, and what they hold. It knows nothing of offsets, pools or lists.

Nodes and leaves are those of `_layout.tree`, which is above this package.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..dtypes import Number

Cell = tuple[int, ...]
_MOST_CELLS = 1 << 20


def is_inside(node: Any, cell: Cell) -> bool:
    return all(0 <= coordinate < extent for coordinate, extent in zip(cell, node.shape))


def _holder(node: Any, cell: Cell, ancestor: Any) -> Cell:
    """The cell of the ancestor that holds this one."""
    at = dict(zip(node.extents, cell))
    return tuple(at[axis] // (node.extents[axis] // extent) for axis, extent in ancestor.extents.items())


def _in_list(node: Any, cell: Cell) -> tuple[tuple[Any, Cell], int]:
    """The list that a dynamic node's cell belongs to, and its position there."""
    (axis,) = node.sizes
    return (node, _holder(node, cell, node.parent)), dict(zip(node.extents, cell))[axis] % node.cells


def cells_under(node: Any, parent: Cell) -> Iterator[Cell]:
    """Those of the node's container in this cell of its parent, in the order of memory."""
    outer = dict(zip(node.parent.extents, parent))
    for digits in itertools.product(*map(range, node.sizes.values())):
        own = dict(zip(node.sizes, digits))
        yield tuple(outer.get(axis, 0) * node.sizes.get(axis, 1) + own.get(axis, 0) for axis in node.extents)


@dataclass
class Trees:
    #: By leaf and coordinates, of which the last is the component. The others are zero.
    values: dict[tuple[Any, Cell], Number] = field(default_factory=dict)
    #: The cells of bitmasked, pointer and hash nodes.
    active: set[tuple[Any, Cell]] = field(default_factory=set)
    #: Of the lists that are not empty, by dynamic node and the cell of its parent.
    lengths: dict[tuple[Any, Cell], int] = field(default_factory=dict)

    def is_active(self, node: Any, cell: Cell) -> bool:
        if not is_inside(node, cell):
            return False
        return not node.is_sparse or all(self._is_marked(step, _holder(node, cell, step)) for step in node.path)

    def _is_marked(self, node: Any, cell: Cell) -> bool:
        if node.kind == "dynamic":
            key, position = _in_list(node, cell)
            return position < self.lengths.get(key, 0)
        return node.kind == "dense" or (node, cell) in self.active

    def active_cells(self, node: Any) -> list[Cell]:
        if node.parent is None:
            return [()]
        if node.kind == "hash":  # a child of the root, whose shape may be far too large to walk
            return sorted(cell for owner, cell in self.active if owner is node)
        if node.cells > _MOST_CELLS:
            raise NotImplementedError(f"{node.name} is too large to interpret.")
        cells = (cell for parent in self.active_cells(node.parent) for cell in cells_under(node, parent))
        return [cell for cell in cells if self._is_marked(node, cell)]

    def activate(self, node: Any, cell: Cell, passive: Container[Any] = ()) -> bool:
        """It stops at an inactive cell of a `passive` node. Gives whether the cell is now active."""
        if not is_inside(node, cell):
            return False
        for step in node.path if node.is_sparse else ():
            holder = _holder(node, cell, step)
            if self._is_marked(step, holder):
                continue
            if step in passive:
                return False
            if step.kind == "dynamic":
                key, position = _in_list(step, holder)
                self.lengths[key] = position + 1
            else:
                self.active.add((step, holder))
        return True

    def deactivate(self, node: Any, cell: Cell) -> None:
        """For a dynamic node, the whole list goes."""
        if not is_inside(node, cell):
            return
        top = node.parent if node.kind == "dynamic" else node
        target = _holder(node, cell, top)

        def stays(owner: Any, level: Any, at: Cell) -> bool:
            return node not in owner.path or _holder(level, at, top) != target

        self.values = {key: value for key, value in self.values.items() if stays(key[0].node, key[0].node, key[1])}
        self.active = {(owner, at) for owner, at in self.active if stays(owner, owner, at)}
        self.lengths = {key: length for key, length in self.lengths.items() if stays(key[0], key[0].parent, key[1])}

    def length(self, node: Any, cell: Cell) -> int:
        return self.lengths.get(_in_list(node, cell)[0], 0) if is_inside(node, cell) else 0

    def append(self, node: Any, cell: Cell) -> int | None:
        """Gives the old length, or the capacity for a list outside the tree, or None for a full one."""
        if not is_inside(node, cell):
            return node.cells
        key, old = _in_list(node, cell)[0], self.length(node, cell)
        if old == node.cells:
            return None
        self.activate(node.parent, key[1])
        self.lengths[key] = old + 1
        return old
