"""A struct-for as a parallel loop over a list of blocks, and over the cells of the levels within a block."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import NamedTuple

from ..._ir.analysis import walk
from ..._ir.builder import Builder
from ..._ir.dtypes import i32, index_type
from ..._ir.nodes import Address, Loop, Op, Window
from ..._ir.operations import LOOPS
from ..._layout.tree import Node
from .addressing import Walker
from .topology import listed_node

_LONGEST_COLUMN = 8
#: In all the copies of a body together.
_MOST_OPERATIONS = 512
#: Neighbouring threads must still have this many neighbouring cells.
_LEAST_ROW = 16
_NOT_IN_COLUMNS = LOOPS | {"call", "continue", "random", "print"}


def window_address(b: Builder, window: Window, position: Op) -> tuple[Address, Op]:
    dtype = index_type(window.buffer.size // window.dtype.size)
    return Address(window.buffer, window.dtype, window.owner or window), b.add(b.cast(position, dtype), window.start)


class Cell(NamedTuple):
    """A cell of a listed block, which may be inactive."""

    coordinates: tuple[Op, ...]
    #: Each level below the list, with the coordinates of its cell on the way there.
    path: list[tuple[Node, tuple[Op, ...]]]


def column_length(loop: Op, most_reads: int) -> int:
    """How many cells, along a block's first axis, a GPU's thread should take.

    They share the loads of the list and of the neighbouring blocks, which cost more than a short body itself.
    """
    node, body = loop.loop.visited, loop.regions[0]
    listed = listed_node(node)
    if not most_reads or listed is None or listed.kind == "dynamic":
        return 1
    sizes = [size for level in node.path[len(listed.path) :] for size in level.sizes.values()]
    kinds = [op.kind for op in walk(body)]
    if math.prod(sizes[1:]) < _LEAST_ROW or not _NOT_IN_COLUMNS.isdisjoint(kinds):
        return 1
    most = min(_LONGEST_COLUMN, _MOST_OPERATIONS // max(1, len(kinds)), most_reads // max(1, kinds.count("read")))
    return next((length for length in range(most, 1, -1) if sizes[0] % length == 0), 1)


@contextmanager
def columns(walker: Walker, loop: Loop, makes_list: bool, length: int) -> Iterator[list[Cell]]:
    """Gives the `length` cells of an iteration, with the builder placed in the loop.

    The loop that `makes_list` of a bitmasked node's cells cannot use that list, and is empty if it is up to date.
    """
    b, node = walker.b, loop.visited
    zero = b.const(i32, 0)
    listed = listed_node(node, own_list=not makes_list)
    levels = node.path[len(listed.path) if listed else 0 :]
    sizes = [size for level in levels for size in level.sizes.values()]
    ends = [b.const(index_type(size), size // (1 if axis else length)) for axis, size in enumerate(sizes)]
    if listed:
        table = listed.pool.live_count if listed.pool else listed.list.count  # type: ignore[union-attr]
        chunk = b.const(i32, listed.chunk)
        if listed.pool and listed.has_long_chunks and not makes_list:
            chunk = b.load(*window_address(b, listed.pool.fullest, zero)).within(0, listed.chunk)
        ends[:0] = [b.load(*window_address(b, table, zero)), *[chunk] * (listed.chunk > 1)]
    ends = ends or [b.const(i32, 1)]
    if makes_list:
        assert node.list is not None
        ends[0] = b.mul(ends[0], b.cast(b.load(*window_address(b, node.list.work, zero)).within(0, 1), ends[0].dtype))
    with ExitStack() as scopes:
        bounds = [bound for end in ends for bound in (b.const(end.dtype, 0), end)]
        indices = iter(scopes.enter_context(b.loop("parallel", bounds, loop)))
        block = _enter_listed(walker, listed, indices, scopes) if listed else ()
        within, column = list(indices), []
        for step in range(length):
            digits = iter([b.add(b.mul(within[0], length), step), *within[1:]] if length > 1 else within)
            coordinates, path = block, []
            for level in levels:
                coordinates = walker.joined(level, coordinates, [next(digits) for _ in level.sizes])
                path.append((level, coordinates))
            column.append(Cell(coordinates, path))
        if length > 1 and any(level.kind == "bitmasked" for level in levels):
            scopes.enter_context(b.when(reduce(partial(b.op, "or"), [is_active(walker, cell) for cell in column])))
        yield column


def is_active(walker: Walker, cell: Cell) -> Op:
    return walker.cell(*cell.path[-1], "find").active


@contextmanager
def where_active(walker: Walker, cell: Cell) -> Iterator[None]:
    with ExitStack() as scopes:
        for level, coordinates in cell.path:
            if level.kind == "bitmasked":
                _enter_if_active(walker, level, coordinates, scopes)
            walker.assume_active(level, coordinates, walker.cell(level, coordinates, "read"))
        yield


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
