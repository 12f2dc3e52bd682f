"""The declared shape of a tree. A node's container holds its cells, and each cell holds one of each child."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .._ir.dtypes import DType, index_type
from .._ir.nodes import Buffer, NodeBase, Span, Window
from .packing import Packing

Kind = Literal["root", "dense", "bitmasked", "pointer", "hash", "dynamic"]
MAX_AXES = 8
AXIS_NAMES = "ijklmnop"


class Tree:
    """The unit of allocation. It can grow until it is first used, when `storage.freeze` gives it buffers."""

    def __init__(self) -> None:
        self.root = Node("root", None, {}, self)
        self.buffers: list[Buffer] = []
        #: Why the tree can no longer be used.
        self.ended: str | None = None


class Node(NodeBase):
    # Set when the tree is frozen. Sizes and offsets are in bytes.
    offset: int  # of the container, in its parent's cell
    cell_size: int
    container_size: int
    alignment: int
    buffer: Buffer  # that holds the container

    def __init__(self, kind: Kind, parent: Node | None, sizes: dict[int, int], tree: Tree) -> None:
        self.kind: Kind = kind
        self.parent = parent
        self.tree = tree
        #: The cells of one container along each axis, in row-major order.
        self.sizes = dict(sorted(sizes.items()))
        self.cells = math.prod(sizes.values())
        #: The cells of all containers along each axis. A cell's coordinates are in this order.
        self.extents: dict[int, int] = dict(parent.extents) if parent else {}
        for axis, size in sizes.items():
            self.extents[axis] = self.extents.get(axis, 1) * size
        self.extents = dict(sorted(self.extents.items()))
        self.shape = tuple(self.extents.values())
        self.coordinate_type = index_type(max(self.shape, default=1))
        self.path: tuple[Node, ...] = (*parent.path, self) if parent else ()
        self.is_sparse = any(node.kind != "dense" for node in self.path)
        self.children: list[Node] = []
        self.leaves: list[Leaf] = []
        #: The leaves that take no memory of their own, and for a `quant_array` the bits of its words.
        self.packed: list[Leaf] = []
        self.word_bits = 0
        #: The cells in a block of the pool. Only a dynamic node has more than one.
        self.chunk = 1
        #: The most cells that a hash node may have active.
        self.capacity = 0
        self.pool: Pool | None = None
        self.list: CellList | None = None
        self.table: HashTable | None = None
        if parent:
            parent.children.append(self)

    @property
    def name(self) -> str:
        steps = [f"{n.kind}({''.join(AXIS_NAMES[a] for a in n.sizes)}, {tuple(n.sizes.values())})" for n in self.path]
        return ".".join(["root", *steps]).replace(",)", ")")

    @property
    def is_pooled(self) -> bool:
        return self.kind in ("pointer", "hash", "dynamic")

    @property
    def has_long_chunks(self) -> bool:
        """Whether it pays to find out how full they are before a loop walks them."""
        return self.chunk > 1024

    @property
    def slots(self) -> int:
        """The blocks that one container of a pooled node can refer to."""
        return -(-self.cells // self.chunk)

    @property
    def mask_offset(self) -> int:
        """A bitmasked container holds its cells, and then a bit for each."""
        return -(-self.cells * self.cell_size // 4) * 4

    def subtree(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.subtree()


class Leaf(Span):
    """`components` adjacent scalars in each cell of a node. Its coordinates are the cell's, then the component."""

    # Set when the tree is frozen, like `start` and `length`.
    offset: int  # in bytes, in the cell

    def __init__(self, name: str, dtype: DType, components: int, node: Node, packing: Packing | None = None) -> None:
        """The caller adds a packed one to its node, unless it is only another view of some bits."""
        self.name, self.packing = name, packing
        self.dtype = dtype
        self.components = components
        self.node = node
        #: The program's index of its first cell, for messages.
        self.origin = (0,) * len(node.shape)
        self.rank = len(node.shape) + 1
        self.is_sparse = node.is_sparse
        #: Whether each scalar has bytes of its own, at a place that the host can work out.
        self.is_plain = not (self.is_sparse or packing)
        if packing is None:
            node.leaves.append(self)


@dataclass(eq=False)
class Pool:
    """The blocks of a pointer, hash or dynamic node, and their tables. Block 0 is never written, so it reads as zero.

    The n-th block taken since the last garbage collection is `free[n]`, or past that list's end a block above `top`.
    """

    buffer: Buffer
    block_size: int
    capacity: int
    #: All blocks as u32, to zero them.
    words: Window
    #: The buffer that holds the node's containers as i32. A slot holds a block, 0, or -1 while it is being filled.
    slots: Window
    taken: Window
    top: Window
    free: Window
    free_count: Window
    #: For each block: whether it was linked into a slot, and the coordinates of its first cell.
    used: Window
    coordinates: Window
    live: Window
    live_count: Window
    #: What `taken` was when `live` was made.
    listed: Window
    #: Blocks that garbage collection has still to zero.
    dead: Window
    dead_count: Window
    #: The blocks that the current walk over the pool looks at.
    work: Window
    #: For a dynamic node with long chunks: the most cells that one has in use, as measured before a loop.
    fullest: Window


@dataclass(eq=False)
class CellList:
    """The coordinates of the active cells of a bitmasked node that has many cells beneath each."""

    coordinates: Window
    count: Window
    stale: Window
    #: Whether the list is being made again.
    work: Window


@dataclass(eq=False)
class HashTable:
    """Open addressing. A key is the cell's coordinates plus one, so that 0 marks a free entry."""

    entries: int
    keys: Window
    slots: Window


def nodes_of(tree: Tree) -> list[Node]:
    return list(tree.root.subtree())


def leaves_of(tree: Tree) -> list[Leaf]:
    return [leaf for node in tree.root.subtree() for leaf in (*node.leaves, *node.packed)]


def sparse_branch(node: Node) -> Node | None:
    """The root's child that the node lies under, if there is any sparse node in it."""
    top = node.path[0] if node.path else None
    return top if top and any(below.kind != "dense" for below in top.subtree()) else None
