"""The memory of each node."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .._data.host_access import layout_of
from .._data.ndarrays import Ndarray
from .._ir.nodes import Window
from .._layout.tree import Node, Pool
from .._runtime.allocation import Allocation
from .._runtime.commands import ReadScalars
from .._runtime.context import Context, current
from .._runtime.lock import LOCK
from ._table import print_table


class _Usage(NamedTuple):
    """Bytes, except for the cells. A node's own leave out what its children's containers take."""

    used: int
    reserved: int
    #: That have memory, whether or not they are active.
    cells: int
    name: str


def _blocks_in_use(context: Context, pool: Pool) -> int:
    def counter(window: Window) -> int:
        place = context.memory(window.buffer), window.start * window.dtype.size
        return context.stream.submit(ReadScalars(*place, layout_of(window.dtype, 1)))[0]

    return min(counter(pool.top) - counter(pool.free_count) + counter(pool.taken), pool.capacity)


def _usage_beneath(context: Context, node: Node, containers: int, room: int) -> Iterator[_Usage]:
    """`containers` of the node exist, and there is room for `room`."""
    own_cell = node.cell_size - sum(child.container_size for child in node.children)
    if node.pool:
        cells, most = _blocks_in_use(context, node.pool) * node.chunk, node.pool.capacity * node.chunk
        table = node.container_size
    else:
        cells, most = containers * node.cells, room * node.cells
        table = node.container_size - node.cells * node.cell_size
    if node.parent or node.leaves:
        fields = f": {', '.join(f'{leaf.name} ({leaf.dtype})' for leaf in node.leaves)}" if node.leaves else ""
        yield _Usage(containers * table + cells * own_cell, room * table + most * own_cell, cells, node.name + fields)
    for child in node.children:
        yield from _usage_beneath(context, child, cells, most)


def _usage_of_tree(allocation: Allocation) -> list[_Usage]:
    found = list(_usage_beneath(allocation.context, allocation.tree.root, 1, 1))
    if len(allocation.memories) > 1:
        rest = sum(memory.size for memory in allocation.memories) - sum(usage.reserved for usage in found)
        found.append(_Usage(0, rest, 0, "  and the lists and padding of that tree"))
    return found


def print_memory_profiler_info() -> None:
    """The bytes that each node and ndarray uses, and those reserved for it. A tree has none until its first use."""
    with LOCK:
        context = current()
        context.stream.synchronize()
        groups = []
        for one in list(context.dependents):
            if isinstance(one, Allocation) and one.memories:
                groups.append(_usage_of_tree(one))
            elif isinstance(one, Ndarray):
                groups.append([_Usage(one._memory.size, one._memory.size, math.prod(one.shape), repr(one))])
    groups.sort(key=lambda group: (-sum(usage.used for usage in group), group))
    found = [usage for group in groups for usage in group]
    used, reserved = sum(usage.used for usage in found), sum(usage.reserved for usage in found)
    title = f"Memory on {context.device.name}: {used:,} bytes in use, of {reserved:,} reserved"
    rows = [[f"{usage.used:,}", f"{usage.reserved:,}", f"{usage.cells:,}", usage.name] for usage in found]
    print_table(title, ["bytes in use", "reserved", "cells", "node"], rows)
