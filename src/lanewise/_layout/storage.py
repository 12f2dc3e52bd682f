"""Gives a declared tree its offsets, pools and tables."""

from __future__ import annotations

import math

from .._errors import TaichiRuntimeError
from .._ir.dtypes import DType, i32, u32
from .._ir.nodes import Buffer, Window
from .tree import CellList, HashTable, Node, Pool, Tree

#: Keeps the tables of a pool within 32-bit indices.
_MOST_BLOCKS = 1 << 27
#: With fewer cells than this beneath each cell of a bitmasked node, testing its bits costs less than a list.
_WORTH_A_LIST = 32


def freeze(tree: Tree, pool_budget: int, max_buffer_size: int) -> None:
    """`pool_budget` is the bytes that the tree's pools share."""
    root = tree.root
    _measure(root)
    if root.container_size > max_buffer_size:
        raise TaichiRuntimeError(
            f"{(root.children or [root])[0].name} needs {root.container_size:,} bytes in one buffer, and this device "
            f"allows {max_buffer_size:,}. Make it smaller, or put a pointer or hash node at its top."
        )
    names = [leaf.name for node in root.subtree() for leaf in node.leaves]
    name = names[0] if names else "tree"
    capacities = _capacities([node for node in root.subtree() if node.is_pooled], pool_budget, max_buffer_size)
    tables = _Tables(Buffer(f"{name}.tables", 0, is_pool=True, is_tables=True))
    buffers = [Buffer(name, _round_up(max(root.container_size, 1), 16))]
    _assign(root, buffers[0], 1, capacities, tables, buffers)
    tree.buffers = [*buffers, tables.buffer] if tables.buffer.size else buffers


def _round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def _hash_entries(node: Node) -> int:
    return 1 << (2 * node.capacity - 1).bit_length()


def _measure(node: Node) -> None:
    size, alignment = 0, 1
    for leaf in node.leaves:
        leaf.offset = _round_up(size, leaf.dtype.size)
        size, alignment = leaf.offset + leaf.dtype.size * leaf.components, max(alignment, leaf.dtype.size)
    for child in node.children:
        _measure(child)
        child.offset = _round_up(size, child.alignment)
        size, alignment = child.offset + child.container_size, max(alignment, child.alignment)
    node.cell_size = _round_up(size, alignment)
    match node.kind:
        case "pointer":
            size, alignment = 4 * node.slots, 4
        case "dynamic":  # the length comes first
            size, alignment = 4 + 4 * node.slots, 4
        case "hash":  # the slots, then the keys
            size, alignment = 4 * _hash_entries(node) * (1 + len(node.shape)), 4
        case "bitmasked":
            size, alignment = node.mask_offset + 4 * -(-node.cells // 32), max(alignment, 4)
        case _:
            size = node.cells * node.cell_size
    node.container_size, node.alignment = _round_up(size, alignment), alignment


def _block_size(node: Node) -> int:
    # Large blocks start on a vector or a cache line. Small ones would waste too much.
    size = max(node.chunk * node.cell_size, 1)
    return _round_up(size, 64 if size >= 1024 else 16 if size >= 64 else 4)


def _most_blocks(node: Node) -> int:
    return math.prod(step.capacity or step.cells for step in node.path[:-1]) * (node.capacity or node.slots)


def _capacities(nodes: list[Node], budget: int, max_buffer_size: int) -> dict[Node, int]:
    """Each pool gets its worst case if it can. Those that need more share what is left."""
    capacities = {}
    for left, node in zip(range(len(nodes), 0, -1), sorted(nodes, key=lambda n: _most_blocks(n) * _block_size(n))):
        # A thread that loses the race for a slot may strand a block until the next garbage collection.
        wanted = node.capacity or _most_blocks(node) * 9 // 8 + 64
        tables = 16 + node.coordinate_type.size * len(node.shape)
        cost = _block_size(node) + tables
        fits = min(budget // left // cost, max_buffer_size // max(_block_size(node), 2 * tables * len(nodes)) - 1)
        capacities[node] = max(1, min(wanted, fits, _MOST_BLOCKS))
        budget -= capacities[node] * cost
    return capacities


class _Tables:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    def add(self, name: str, length: int = 1, dtype: DType = i32) -> Window:
        # A cache line each, as threads count in several of these at once.
        window = Window(name, dtype, self.buffer, self.buffer.size // dtype.size, length)
        self.buffer.size += _round_up(max(length, 1) * dtype.size, 64)
        return window


def _assign(
    node: Node, buffer: Buffer, containers: int, capacities: dict[Node, int], tables: _Tables, buffers: list[Buffer]
) -> None:
    node.buffer = buffer
    cells = containers * node.cells
    if node.kind == "hash":
        entries, start = _hash_entries(node), node.offset // 4
        keys = Window("keys", i32, buffer, start + entries, entries * len(node.shape))
        node.table = HashTable(entries, keys, Window("slots", i32, buffer, start, entries, owner=node))
    if node.is_pooled:
        node.pool = _pool(node, capacities[node], tables, f"{buffers[0].name}.pool{len(buffers)}")
        buffer, cells = node.pool.buffer, node.pool.capacity * node.chunk
        buffers.append(buffer)
    elif node.kind == "bitmasked" and _cells_beneath(node) >= _WORTH_A_LIST and cells <= _MOST_BLOCKS:
        coordinates = tables.add("cell_list", cells * len(node.shape), node.coordinate_type)
        node.list = CellList(coordinates, tables.add("cell_count"), tables.add("stale"), tables.add("work"))
    for leaf in node.leaves:
        leaf.start, leaf.length = 0, buffer.size // leaf.dtype.size
    for child in node.children:
        _assign(child, buffer, cells, capacities, tables, buffers)


def _cells_beneath(node: Node) -> int:
    """The most cells that a loop would visit under one cell of the node, without coming to a pool."""
    return max((child.cells * _cells_beneath(child) for child in node.children if not child.is_pooled), default=1)


def _pool(node: Node, capacity: int, tables: _Tables, name: str) -> Pool:
    blocks = capacity + 1
    buffer = Buffer(name, _round_up(blocks * _block_size(node), 16), is_pool=True)
    counters = ("taken", "top", "free_count", "live_count", "listed", "dead_count", "work", "fullest")
    windows = {counter: tables.add(counter) for counter in counters}
    windows |= {table: tables.add(table, blocks) for table in ("free", "used", "live", "dead")}
    return Pool(
        buffer,
        _block_size(node),
        capacity,
        words=Window("words", u32, buffer, 0, buffer.size // 4),
        slots=Window("slots", i32, node.buffer, 0, node.buffer.size // 4, owner=node),
        coordinates=tables.add("coordinates", blocks * len(node.shape), node.coordinate_type),
        **windows,
    )
