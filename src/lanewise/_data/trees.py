"""Takes the whole contents of a tree to NumPy and back, and gives sparse nodes the activity that they had."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._frontend.annotations import MatrixType
from .._layout.tree import Leaf
from .._runtime.allocation import Allocation
from .._runtime.lock import LOCK
from .._runtime.recording import paused, recorded_by
from . import coo
from .fields import Field, MatrixField, ScalarField
from .snodes import SNode


def _field_of(leaf: Leaf, allocation: Allocation) -> Field:
    """A leaf outlives its field, as when a program keeps one component of it."""
    if (found := allocation.fields.get(leaf)) is not None:
        return found
    return vector_field_of(leaf, allocation)


def vector_field_of(leaf: Leaf, allocation: Allocation) -> Field:
    """A new one, whose cells count from 0."""
    scalars = [ScalarField(leaf.dtype, leaf.name) for _ in range(leaf.components)]
    for component, scalar in enumerate(scalars):
        scalar._leaf, scalar._component, scalar._allocation = leaf, component, allocation
        scalar._offset = (0,) * len(leaf.node.shape)
    return MatrixField(MatrixType((leaf.components,), leaf.dtype), scalars)


def _own_axis(node: SNode) -> int:
    """Where a dynamic node's axis is among its coordinates."""
    return list(node._node.extents).index(*node._node.sizes)


def first_of_each_block(node: SNode, cells: np.ndarray) -> np.ndarray:
    chunk = node._node.chunk
    return cells if chunk == 1 else cells[cells[:, _own_axis(node)] % chunk == 0]


def _list_heads(node: SNode, cells: np.ndarray) -> np.ndarray:
    """For each cell, the first of its list."""
    heads = cells.copy()
    heads[:, _own_axis(node)] = 0
    return heads


def _shorten_lists(node: SNode, stale: np.ndarray, wanted: np.ndarray) -> None:
    """A list can only be emptied whole, so what is to stay in it is taken out and put back."""
    heads = coo.sort(_list_heads(node, stale), node.shape)
    heads = heads[np.diff(heads, axis=0, prepend=-1).any(axis=1)]  # one thread for each list
    kept = wanted[coo.is_among(heads, _list_heads(node, wanted), node.shape)]
    fields = [_field_of(leaf, node._allocation) for leaf in node._node.leaves]
    values = [coo.gather(field, kept) for field in fields]
    coo.set_activity(node, heads, False)
    coo.set_activity(node, first_of_each_block(node, kept), True)
    for field, array in zip(fields, values):
        coo.scatter(field, kept, array)


def _activate(cells: dict[SNode, np.ndarray]) -> None:
    # Level by level and with one thread for each block, no two threads race for one and strand another.
    for node, wanted in cells.items():
        coo.set_activity(node, first_of_each_block(node, wanted), True)


def restore_activity(cells: dict[SNode, np.ndarray]) -> None:
    """Parents come first. Every field keeps its values in the cells that stay active."""
    for node, wanted in cells.items():
        stale = coo.active_cells(node)
        stale = stale[~coo.is_among(wanted, stale, node.shape)]
        if node._node.kind != "dynamic":
            coo.set_activity(node, stale, False)
        elif len(stale):
            _shorten_lists(node, stale, wanted)
    _activate(cells)


def blocks_of(field: Any, cells: np.ndarray) -> np.ndarray:
    """A sparse field's values under these cells of the lowest sparse node above it."""
    return coo.gather(field, coo.block_corners(field, cells), coo.block_shape(field))


def set_blocks(field: Any, cells: np.ndarray, values: np.ndarray) -> None:
    coo.scatter(field, coo.block_corners(field, cells), values, coo.block_shape(field))


@dataclass
class Contents:
    """In the order of the tree's nodes and leaves. It does not depend on the back end."""

    cells: list[np.ndarray]
    values: list[np.ndarray]

    def __deepcopy__(self, memo: dict[int, Any]) -> Contents:
        return self  # the arrays are copies already


def _sparse_nodes_and_fields(allocation: Allocation) -> tuple[list[SNode], list[Field]]:
    nodes = list(allocation.tree.root.subtree())
    fields = [_field_of(leaf, allocation) for node in nodes for leaf in node.leaves]
    return [SNode(node, allocation) for node in nodes if node.kind not in ("root", "dense")], fields


def contents_of(allocation: Allocation) -> Contents:
    nodes, fields = _sparse_nodes_and_fields(allocation)
    with LOCK, recorded_by(None):
        allocation.context.stream.synchronize()
        cells = {node: coo.active_cells(node) for node in nodes}
        values = [
            blocks_of(field, cells[above[-1]]) if (above := coo.sparse_nodes(field._scalars[0])) else field._gather()
            for field in fields
        ]
    return Contents(list(cells.values()), values)


def fill_new(allocation: Allocation, contents: Contents) -> None:
    """For a tree in which nothing is active yet."""
    nodes, fields = _sparse_nodes_and_fields(allocation)
    cells = dict(zip(nodes, contents.cells))
    with LOCK, paused():
        allocation.ensure()
        _activate(cells)
        for field, values in zip(fields, contents.values):
            if above := coo.sparse_nodes(field._scalars[0]):
                set_blocks(field, cells[above[-1]], values)
            else:
                field._scatter(values)
        allocation.context.stream.synchronize()
