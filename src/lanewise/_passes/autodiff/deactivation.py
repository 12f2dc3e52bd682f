"""To a derivative, deactivating a cell is assigning zero to everything beneath it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..._ir.builder import Builder
from ..._ir.dtypes import i32, u1
from ..._ir.nodes import Op
from ..._layout.tree import Leaf, Node
from .activity import Derivatives


def leaves_beneath(node: Node, derivatives: Derivatives) -> list[Leaf]:
    """Without those that are the derivatives of others."""
    leaves = [leaf for below in node.subtree() for leaf in below.leaves]
    others = {derivatives.get(leaf) for leaf in leaves}
    return [leaf for leaf in leaves if leaf not in others]


@contextmanager
def each_scalar(b: Builder, node: Node, cell: tuple[Op, ...], leaf: Leaf, place: Leaf) -> Iterator[tuple[Op, ...]]:
    """Loops over the coordinates of `leaf` beneath a deactivated cell, and skips those that are inactive in `place`."""
    at = dict(zip(node.extents, cell))
    # A dynamic node loses its whole list.
    steps = leaf.node.path[len(node.path) - (node.kind == "dynamic") :]
    with ExitStack() as nest:
        for step in steps:
            dtype, is_shared = step.coordinate_type, step in place.node.path
            at = {axis: b.cast(at.get(axis) or b.const(dtype, 0), dtype) for axis in step.extents}
            for axis, size in step.sizes.items():
                count = b.const(dtype, size)
                if is_shared and step.kind == "dynamic":
                    count = b.cast(b.emit("length", i32, tuple(at.values()), step), dtype)
                at[axis] = b.add(b.mul(at[axis], size), nest.enter_context(b.count(count)))
            if is_shared and step.kind not in ("dense", "dynamic"):
                nest.enter_context(b.when(b.emit("is_active", u1, tuple(at.values()), step)))
        yield (*at.values(), nest.enter_context(b.count(b.const(i32, leaf.components))))


def zero_beneath(b: Builder, node: Node, cell: tuple[Op, ...], leaf: Leaf, derivative: Leaf) -> None:
    """Only what is not zero is written, so that no cell is activated."""
    with each_scalar(b, node, cell, leaf, derivative) as at, b.when(b.op("ne", b.read(derivative, *at), 0)):
        b.write(derivative, *at, b.const(derivative.dtype, 0))
