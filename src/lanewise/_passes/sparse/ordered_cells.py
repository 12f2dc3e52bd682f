"""A struct-for over a sparse tree as serial loops in row-major order. Its time goes with the active blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ..._device_library import sparse as runtime
from ..._ir.dtypes import i32, void
from ..._ir.nodes import Op
from ..._layout.tree import Node
from .addressing import Walker
from .struct_for import window_address


@contextmanager
def cells_in_order(walker: Walker, node: Node, call: Callable[..., object]) -> Iterator[tuple[Op, ...]]:
    """Gives the coordinates of each active cell, with the builder placed in the innermost loop.

    The blocks of the deepest pool are sorted. Axis by axis, the blocks that share a coordinate are then neighbours in
    its list, and each row of cells goes through all of them.
    """
    b, dtype, zero = walker.b, node.coordinate_type, walker.b.const(i32, 0)
    pooled = next((step for step in reversed(node.path) if step.pool), None)
    blocks = zero, zero
    if pooled and pooled.pool:
        call(runtime.sort_blocks, pooled)
        blocks = zero, b.load(*window_address(b, pooled.pool.live_count, zero))
    with ExitStack() as loops:
        coordinates = []
        for axis, extent in node.extents.items():
            start, length = b.const(dtype, 0), extent
            if pooled and axis in pooled.extents:
                first, blocks = loops.enter_context(_groups(walker, pooled, axis, *blocks))
                length = extent // pooled.extents[axis]
                start = b.mul(b.cast(first, dtype), length)
                length *= pooled.chunk if axis in pooled.sizes else 1
            coordinates.append(b.add(start, loops.enter_context(b.count(b.const(dtype, length)))))
        with b.when(walker.cell(node, coordinates, "find").active):
            yield tuple(coordinates)


@contextmanager
def _groups(walker: Walker, node: Node, axis: int, begin: Op, end: Op) -> Iterator[tuple[Op, tuple[Op, Op]]]:
    """Gives each coordinate that the listed blocks have along an axis, with the stretch of the list that has it."""
    b, pool = walker.b, node.pool
    assert pool is not None

    def coordinate(entry: Op) -> Op:
        block = b.load(*window_address(b, pool.live, entry))
        position = b.add(b.mul(block, len(node.shape)), list(node.extents).index(axis))
        return b.load(*window_address(b, pool.coordinates, position))

    def leave_if(condition: Op) -> None:
        with b.when(condition):
            b.emit("break")

    following = b.variable("entry", begin)
    with b.inside(b.emit("loop", void, (), None, []).regions[0]):
        leave_if(b.op("le", end, first := b.get(following)))
        shared = coordinate(first)
        with b.inside(b.emit("loop", void, (), None, []).regions[0]):
            b.set(following, entry := b.add(b.get(following), 1))
            leave_if(b.op("le", end, entry))
            leave_if(b.op("ne", coordinate(entry), shared))
        yield shared, (first, b.get(following))
