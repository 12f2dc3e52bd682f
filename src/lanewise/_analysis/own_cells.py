"""How much of the way to a sparse cell a struct-for has walked already."""

from __future__ import annotations

from .._ir.nodes import Op
from .._layout.tree import Node


def own_cell_depth(loop: Op | None, node: Node, coordinates: tuple[Op, ...]) -> int:
    """How many nodes from the top of the path to this cell are also on the path to the struct-for's own cell."""
    if loop is None or loop.kind != "cells":
        return 0
    visited = loop.loop.visited
    own, given = dict(zip(visited.extents, loop.loop.indices)), dict(zip(node.extents, coordinates))
    depth = 0
    for step, other in zip(node.path, visited.path):
        if step is not other or any(
            given[axis] is not own[axis] or node.extents[axis] != visited.extents[axis] for axis in step.extents
        ):
            break
        depth += 1
    return depth
