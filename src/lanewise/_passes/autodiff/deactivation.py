"""To a derivative, deactivating a cell is assigning zero to everything beneath it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ..._ir.builder import Builder
from ..._ir.dtypes import i32, u1, void
from ..._ir.nodes import Op
from ..._layout.tree import Leaf, Node
from .activity import Derivatives


def leaves_beneath(node: Node, derivatives: Derivatives) -> list[Leaf]:
    """Without those that are the derivatives of others."""
    leaves = [leaf for below in node.subtree() for leaf in below.leaves]
    others = {derivatives.get(leaf) for leaf in leaves}
    return [leaf for leaf in leaves if leaf not in others]


def _counterpart(node: Node, leaf: Leaf) -> Node | None:
    """The node above the leaf that is this one, or has the same way from its own root."""
    own = leaf.node.path[: len(node.path)]
    if [(step.kind, step.sizes) for step in own] != [(step.kind, step.sizes) for step in node.path]:
        return None
    return own[-1] if own else leaf.node.tree.root


@contextmanager
def each_scalar(b: Builder, node: Node, cell: tuple[Op, ...], leaf: Leaf, place: Leaf) -> Iterator[tuple[Op, ...]]:
    """Loops over the coordinates of `leaf` beneath a deactivated cell, and skips those that are inactive in `place`."""
    at = dict(zip(node.extents, cell))
    # A dynamic node loses its whole list.
    steps = leaf.node.path[len(node.path) - (node.kind == "dynamic") :]
    with ExitStack() as nest:
        for step in steps:
            dtype, own = step.coordinate_type, _counterpart(step, place)
            at = {axis: b.cast(at.get(axis) or b.const(dtype, 0), dtype) for axis in step.extents}
            for axis, size in step.sizes.items():
                count = b.const(dtype, size)
                if own and step.kind == "dynamic":
                    count = b.cast(b.emit("length", i32, tuple(at.values()), own), dtype)
                at[axis] = b.add(b.mul(at[axis], size), nest.enter_context(b.count(count)))
            if own and step.kind not in ("dense", "dynamic"):
                nest.enter_context(b.when(b.emit("is_active", u1, tuple(at.values()), own)))
        yield (*at.values(), nest.enter_context(b.count(b.const(i32, leaf.components))))


def zero_beneath(
    b: Builder, node: Node, cell: tuple[Op, ...], leaf: Leaf, derivative: Leaf, always: bool = False
) -> None:
    """Unless `always` is set, only what is not zero is written, so that no cell is activated."""
    with each_scalar(b, node, cell, leaf, derivative) as at:
        with b.when(b.true if always else b.op("ne", b.read(derivative, *at), 0)):
            b.write(derivative, *at, b.const(derivative.dtype, 0))


def clear_twins(b: Builder, loop: Op, gradients: Derivatives) -> bool:
    """The gradient of a loop that deactivates all of a node is the same loop on the tree of the adjoints.

    Tells whether this is such a loop.
    """
    if loop.kind != "cells" or [op.kind for op in loop.regions[0]] != ["deactivate"]:
        return False
    (op,), visited = loop.regions[0], loop.loop.visited
    given = tuple(arg for axis, arg in zip(op.node.extents, op.args) if axis in visited.extents)
    is_whole = visited is (op.node.parent if op.node.kind == "dynamic" else op.node) and given == loop.loop.indices
    adjoints = [one for leaf in leaves_beneath(op.node, gradients) if isinstance(one := gradients.get(leaf), Leaf)]
    twins = {_counterpart(op.node, adjoint): _counterpart(visited, adjoint) for adjoint in adjoints}
    if not is_whole or None in twins:
        return False
    for twin, above in twins.items():
        indices = {index: Op("index", index.dtype).within(index.low, index.high) for index in given}
        copy = b.emit("cells", void, (), replace(loop.loop, indices=tuple(indices.values()), node=above), [])
        with b.inside(copy.regions[0]):
            b.emit("deactivate", void, [indices.get(arg, arg) for arg in op.args], twin)
    return True
