"""Which values are the same in all iterations of a parallel loop."""

from __future__ import annotations

from .._ir.analysis import MEMORY, changed_in, walk
from .._ir.nodes import Op
from .._ir.operations import EFFECT, THREAD_QUERIES
from .._layout.tree import Leaf


def varying_values(loop: Op) -> set[Op]:
    """The values that may differ between iterations. All others could be computed before the loop."""
    varying = set(loop.attr.indices)
    changes = changed_in(loop.regions[0])
    for op in walk(loop.regions[0]):
        if op.regions and op.attr:
            varying.update(op.attr.indices)
        if op.kind == "read":
            if MEMORY in changes or op.attr.place in changes or not _is_always_in_range(op):
                varying.add(op)
        elif EFFECT[op.kind] != "pure" or op.kind in THREAD_QUERIES or not varying.isdisjoint(op.args):
            varying.add(op)
    return varying


def _is_always_in_range(read: Op) -> bool:
    place = read.attr.place
    return isinstance(place, Leaf) and all(
        index.kind == "const" and 0 <= index.attr < extent
        for index, extent in zip(read.args, (*place.node.shape, place.components))
    )
