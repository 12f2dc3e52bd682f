"""What a kernel can do to the cells of a node. Indices are those of the node or the field that is named."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..._errors import TaichiIndexError, TaichiTypeError
from ..._ir.dtypes import DType, i32, i64, u1, u64, void
from ..._ir.nodes import Access, Loop, Op
from ..._layout.tree import Leaf, Node, nodes_of
from ..annotations import converted
from ..matrix import Matrix, flat_indices
from ..member_names import unhidden
from ..protocols import InTree
from ..ranges import NdRange, Space
from ..tracer import state, tracer
from ..values import Expr, describe, leaves, load, to_op
from ..variables import PlaceRef, check_index, index_from


def node_of(thing: Any) -> Node:
    """Of an SNode, or the one that a field is placed in."""
    if isinstance(thing, Node):
        return thing
    thing = unhidden(thing)
    if not isinstance(thing, InTree):
        raise TaichiTypeError(f"A node or a field is needed here, not {describe(thing)}.")
    return thing._use()


class Cells(Space):
    """The active cells of a node."""

    needs_parallel = True

    def __init__(self, node: Node, offset: Sequence[int] = ()) -> None:
        self._node, self._offset, self.rank = node, offset or [0] * len(node.shape), len(node.shape)
        self.is_sparse = node.is_sparse

    @property
    def has_iterations(self) -> bool:
        return not self.is_sparse

    @contextmanager
    def loop(self, parallel: Loop | None, may_break: bool) -> Iterator[list[Op]]:
        b, node = tracer().b, self._node
        if parallel is None and not node.is_sparse:
            cells = NdRange(*[(start, start + extent) for start, extent in zip(self._offset, node.shape)])
            cells.least_type = node.coordinate_type
            with cells.loop(None, may_break) as values:
                yield values
            return
        loop = parallel or Loop((), in_order=True)
        indices = tuple(Op("index", node.coordinate_type).within(0, extent - 1) for extent in node.shape)
        with b.inside(b.emit("cells", void, (), replace(loop, indices=indices, node=node), []).regions[0]):
            yield [b.add(index, offset) for index, offset in zip(indices, self._offset)]


def without_offset(node: Node, indices: Sequence[Op], offset: Sequence[int]) -> list[Op]:
    """The node's coordinates for a field's indices."""
    b = tracer().b
    indices = [b.cast(index, i64) for index in indices] if node.coordinate_type is i64 else indices
    return [b.add(index, -start) if start else index for index, start in zip(indices, offset)]


def _offset_of(thing: Any) -> Sequence[int]:
    return () if isinstance(thing, Node) else unhidden(thing)._first_index()


def _on_cell(
    kind: str, dtype: DType, node: Node, indices: Any, whole_list: bool = False, offset: Sequence[int] = ()
) -> Op:
    values, starts = flat_indices(indices), list(offset or [0] * len(node.shape))
    if whole_list and node.kind != "dynamic":
        raise TaichiTypeError(f"ti.{kind} takes a dynamic node, not {node.name}.")
    if whole_list:
        own = list(node.extents).index(next(iter(node.sizes)))
        starts[own] = 0
        if len(values) == len(node.shape) - 1:
            values.insert(own, 0)
        elif len(values) == len(node.shape):
            values[own] = 0
    if len(values) != len(node.shape):
        raise TaichiIndexError(f"{node.name} has {len(node.shape)} dimensions, and was given {len(values)} indices.")
    given = list(map(index_from, starts, values))
    if kind not in ("is_active", "block_of"):
        check_index(given, starts, [start + size for start, size in zip(starts, node.shape)], lambda: node.name)
    return tracer().b.emit(kind, dtype, without_offset(node, given, starts) if any(starts) else given, node)


def is_active(node: Any, indices: Any) -> Any:
    """Whether the cell and all that hold it are active. A node's cells count from 0, and a field's from its offset."""
    return Expr(_on_cell("is_active", u1, node_of(node), indices, offset=_offset_of(node)))


def activate(node: Any, indices: Any) -> None:
    """Activate the cell and all that hold it. A node's cells count from 0, and a field's from its offset."""
    _on_cell("activate", void, node_of(node), indices, offset=_offset_of(node))


def deactivate(node: Any, indices: Any) -> None:
    """Deactivate and zero the cell and all beneath it. For a dynamic node, empty the list."""
    found = node_of(node)
    if found.kind in ("dense", "root"):
        raise TaichiTypeError(f"The cells of {found.name} cannot be deactivated. Use a sparse node above it.")
    for owner in [owner for owner in tracer().trees if owner.tree is found.tree]:
        for leaf, field in list(owner.fields.items()):
            if found in leaf.node.path:  # it is zeroed without being named
                field._use()
    _on_cell("deactivate", void, found, indices, found.kind == "dynamic", _offset_of(node))


def block_of(node: Node, indices: Any) -> Expr:
    return Expr(_on_cell("block_of", i32, node, indices))


def list_length(node: Node, indices: Any) -> Expr:
    return Expr(_on_cell("length", i32, node, indices, True))


def length(node: Any, indices: Any) -> Any:
    """The length of a dynamic node's list."""
    return Expr(_on_cell("length", i32, node_of(node), indices, True, _offset_of(node)))


def append(node: Any, indices: Any, val: Any) -> Any:
    """Add to a dynamic node's list, and give its old length. The value goes to the fields in the order of placing."""
    found = node_of(node)
    placed = [
        one for leaf in found.leaves for one in [own for own in found.packed if own.packing.words is leaf] or [leaf]
    ]
    places = [(leaf, component) for leaf in placed for component in range(leaf.components)]
    values = list(leaves(load(val)))
    if found.kind == "dynamic" and len(values) != len(places):
        raise TaichiTypeError(f"A cell of {found.name} holds {len(places)} numbers, and {len(values)} were given.")
    return append_to(found, indices, places, values, _offset_of(node))


def append_to(
    node: Node, indices: Any, places: Sequence[tuple[Any, int]], values: Sequence[Any], offset: Sequence[int] = ()
) -> Expr:
    b = tracer().b
    old = _on_cell("append", i32, node, indices, True, offset)
    coordinates = [old if axis in node.sizes else value for axis, value in zip(node.extents, old.args)]
    for (leaf, component), value in zip(places, values):  # a full list gives its capacity, where a write is dropped
        b.write(leaf, *coordinates, b.const(i32, component), to_op(converted(leaf.dtype, value)))
    return Expr(old)


def rescale_index(a: Any, b: Any, I: Any) -> Matrix:
    """Turn an index of the field or node `a` into one of `b`, by the ratio of their shapes.

    As in Taichi, this ignores offsets. Subtract `a`'s offset from the index, and add `b`'s to the result.
    """
    a, b = unhidden(a), unhidden(b)
    if not (isinstance(a, InTree) and isinstance(b, InTree)):
        raise TaichiTypeError("ti.rescale_index takes two fields or nodes, and an index.")
    indices = flat_indices(load(I))
    for axis, (old, new) in enumerate(zip(a.shape[: len(indices)], b.shape)):
        indices[axis] = indices[axis] // (old // new) if old > new else indices[axis] * (new // old)
    return Matrix(indices)


def get_addr(f: Any, indices: Any) -> Any:
    """An element's place in bytes. Each has its own, and only the distances within one tree mean anything."""
    if isinstance(f, InTree):
        f = unhidden(f)._as_field() or f  # `x.snode` stands for `x`
    first = next(leaves(f[indices])) if state.tracer else tracer()
    if not isinstance(first, PlaceRef):
        raise TaichiTypeError(f"ti.get_addr takes a field, not {describe(f)}.")
    b, leaf, start = tracer().b, first.place, 0
    if isinstance(leaf, Leaf):
        tree, pools = leaf.node.tree, [node for node in leaf.node.path if node.is_pooled]
        start = next(owner.address for owner in tracer().trees if owner.tree is tree)
        start += nodes_of(tree).index(pools[-1]) << 40 if pools else 0  # a pool is a buffer of its own
    return Expr(b.add(b.emit("offset_of", u64, first.coordinates, Access(leaf)), start))
