"""A struct-for as a parallel loop over a list of blocks, and over the cells of the levels within a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .._ir.builder import Builder
from .._ir.dtypes import i32, index_type
from .._ir.nodes import Address, Loop, Op, Window
from .._layout.tree import Node
from .addressing import Walker
from .topology import listed_node


def window_address(b: Builder, window: Window, position: Op) -> tuple[Address, Op]:
    dtype = index_type(window.buffer.size // window.dtype.size)
    return Address(window.buffer, window.dtype, window.owner or window), b.add(b.cast(position, dtype), window.start)


@contextmanager
def active_cells(walker: Walker, loop: Loop, makes_list: bool) -> Iterator[tuple[Op, ...]]:
    """Gives the coordinates of a cell, with the builder placed where it is known to be active.

    The loop that `makes_list` of a bitmasked node's cells cannot use that list, and is empty if it is up to date.
    """
    b, node = walker.b, loop.node
    zero = b.const(i32, 0)
    listed = listed_node(node, own_list=not makes_list)
    levels = node.path[len(listed.path) if listed else 0 :]
    ends = [b.const(index_type(size), size) for level in levels for size in level.sizes.values()]
    if listed:
        table = listed.pool.live_count if listed.pool else listed.list.count  # type: ignore[union-attr]
        ends[:0] = [b.load(*window_address(b, table, zero)), *([b.const(i32, listed.chunk)] * (listed.chunk > 1))]
    ends = ends or [b.const(i32, 1)]
    if makes_list:
        ends[0] = b.mul(ends[0], b.cast(b.load(*window_address(b, node.list.work, zero)).within(0, 1), ends[0].dtype))
    with ExitStack() as scopes:
        bounds = [bound for end in ends for bound in (b.const(end.dtype, 0), end)]
        indices = iter(scopes.enter_context(b.loop("parallel", bounds, loop)))
        coordinates = _enter_listed(walker, listed, indices, scopes) if listed else ()
        for level in levels:
            coordinates = walker.joined(level, coordinates, [next(indices) for _ in level.sizes])
            if level.kind == "bitmasked":
                _enter_if_active(walker, level, coordinates, scopes)
            walker.assume_active(level, coordinates, walker.cell(level, coordinates, "read"))
        yield coordinates


def _enter_if_active(walker: Walker, node: Node, coordinates: tuple[Op, ...], scopes: ExitStack) -> None:
    cell = walker.cell(node, coordinates, "find")
    scopes.enter_context(walker.b.when(cell.active))
    walker.assume_active(node, coordinates, cell)


def _enter_listed(walker: Walker, node: Node, indices: Iterator[Op], scopes: ExitStack) -> tuple[Op, ...]:
    b, pool = walker.b, node.pool
    entry = next(indices)
    if pool:
        entry = b.load(*window_address(b, pool.live, entry)).within(0, pool.capacity)
    table = pool.coordinates if pool else node.list.coordinates  # type: ignore[union-attr]
    rank = len(node.shape)
    coordinates = tuple(
        b.load(*window_address(b, table, b.add(b.mul(entry, rank), position))).within(0, extent - 1)
        for position, extent in enumerate(node.shape)
    )
    if node.kind == "dynamic":
        if node.chunk > 1:
            within = next(indices)
            coordinates = tuple(b.add(c, within) if a in node.sizes else c for a, c in zip(node.extents, coordinates))
        _enter_if_active(walker, node, coordinates, scopes)
    else:
        cursor = walker.in_block(node, entry, ()) if pool else walker.cell(node, coordinates, "read")
        walker.assume_active(node, coordinates, cursor)
    return coordinates
