"""Walks a tree from its root to a cell: the index arithmetic, and the activation that a write needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ..._device_library import sparse as runtime
from ..._errors import TaichiRuntimeError
from ..._ir.builder import Builder
from ..._ir.dtypes import INDEX_MARGIN, DType, i32, i64, index_type, u1, u32
from ..._ir.nodes import Address, Buffer, Message, Op, Window
from ..._layout.tree import Leaf, Node
from .topology import Changes

#: `read` finds a cell to load from, perhaps in block 0. `find` also tells whether it is active. `write` activates
#: where the kernel allows it, and `activate` everywhere.
Purpose = Literal["read", "find", "write", "activate"]


class Cursor(NamedTuple):
    """A cell or a container. Its byte offset in the buffer is `offset` plus each term times its stride."""

    buffer: Buffer
    terms: tuple[tuple[Op, int], ...]
    offset: int
    #: Whether the offset lies within the buffer.
    inside: Op
    #: Whether the cell is active, and may be written. Not kept up for the purpose `read`.
    active: Op
    #: The block that holds it, under a pooled node.
    block: Op | None = None

    def moved(self, offset: int = 0, term: Op | None = None, stride: int = 0) -> Cursor:
        return self._replace(offset=self.offset + offset, terms=(*self.terms, (term, stride)) if term else self.terms)


class Walker:
    """Emits the accesses of one task or function."""

    def __init__(
        self,
        b: Builder,
        changes: Changes,
        no_activate: frozenset[Node],
        is_gpu: bool,
        call: Callable[..., list[Op]],
        fail: Callable[[Message], None],
    ) -> None:
        self.b = b
        self._changes, self._no_activate, self._is_gpu = changes, no_activate, is_gpu
        self._call, self._fail = call, fail
        #: Serial code may free and take any number of blocks, so it collects garbage when a pool runs out.
        self.collects_garbage_on_demand = False

    # Coordinates

    def narrowed(self, coordinate: Op, node: Node) -> Op:
        b = self.b
        if coordinate.dtype is i64 and node.coordinate_type is i32 and any(n.is_sparse for n in node.subtree()):
            coordinate = b.op("min", b.op("max", coordinate, -1), i32.high)
        return b.cast(coordinate, node.coordinate_type)

    def joined(self, node: Node, outer: Sequence[Op], digits: Sequence[Op]) -> tuple[Op, ...]:
        """The coordinates of a cell, from those of its parent's cell and its place in its container."""
        b, dtype = self.b, node.coordinate_type
        assert node.parent is not None
        coordinates = {axis: b.cast(value, dtype) for axis, value in zip(node.parent.extents, outer)}
        for (axis, size), digit in zip(node.sizes.items(), digits):
            whole = b.mul(coordinates[axis], size) if axis in coordinates else b.const(dtype, 0)
            coordinates[axis] = b.add(whole, b.cast(digit, dtype))
        result = tuple(coordinates[axis] for axis in node.extents)
        b.remember(("parts", node, result), (tuple(outer), tuple(digits), b.true))
        return result

    def _parts(self, node: Node, coordinates: tuple[Op, ...]) -> tuple[tuple[Op, ...], tuple[Op, ...], Op]:
        """The inverse of `joined`, and whether the outermost digits, which no ancestor bounds, are in range."""
        b, parent = self.b, node.parent
        assert parent is not None
        known = b.recall(("parts", node, coordinates))
        if known is not None:
            return known
        outer, digits, inside = [], [], b.true
        for axis, value in zip(node.extents, coordinates):
            if axis in node.sizes and axis in parent.extents:
                value, digit = b.divmod(value, node.sizes[axis])
                digits.append(digit)
            elif axis in node.sizes:
                digits.append(value)
                if any(below.is_sparse for below in node.subtree()):
                    inside = b.both(inside, b.in_range(value, node.sizes[axis]))
            if axis in parent.extents:
                outer.append(self.narrowed(value, parent))
        b.remember(("parts", node, coordinates), (tuple(outer), tuple(digits), inside))
        return tuple(outer), tuple(digits), inside

    def _position(self, node: Node, digits: Sequence[Op]) -> Op:
        """A cell's number in its container."""
        b, dtype = self.b, index_type(node.cells)
        position = b.const(dtype, 0)
        for size, digit in zip(node.sizes.values(), digits):
            position = b.add(b.mul(position, size), b.cast(digit, dtype))
        return position

    # Addresses

    def address(self, cursor: Cursor, dtype: DType, owner: object) -> tuple[Address, Op]:
        b = self.b
        wide = index_type(cursor.buffer.size // dtype.size + INDEX_MARGIN)
        index = b.const(wide, cursor.offset // dtype.size)
        for term, stride in cursor.terms:
            index = b.add(index, b.mul(b.cast(term, wide), stride // dtype.size))
        return Address(cursor.buffer, dtype, owner), index

    def element(self, leaf: Leaf, coordinates: Sequence[Op], purpose: Purpose) -> tuple[Address, Op, Op]:
        """The address, index and guard of an access."""
        cell = self.cell(leaf.node, coordinates[:-1], purpose)
        address, index = self.address(cell.moved(leaf.offset, coordinates[-1], leaf.dtype.size), leaf.dtype, leaf)
        if not leaf.is_sparse:
            return address, index, self.b.true
        return address, index, cell.inside if purpose == "read" else cell.active

    def _mask_bit(self, node: Node, container: Cursor, position: Op) -> tuple[Address, Op, Op]:
        b = self.b
        word, bit = b.divmod(position, 32)
        address, index = self.address(container.moved(node.mask_offset, word, 4), u32, node)
        return address, index, b.op("shl", b.const(u32, 1), b.cast(bit, u32))

    # The walk

    def cell(self, node: Node, coordinates: Sequence[Op], purpose: Purpose) -> Cursor:
        return self._cell(node, tuple(self.narrowed(value, node) for value in coordinates), purpose)

    def _cell(self, node: Node, coordinates: tuple[Op, ...], purpose: Purpose) -> Cursor:
        b = self.b
        if node.parent is None:
            return Cursor(node.buffer, (), 0, b.true, b.true)
        if (known := self._recall(node, coordinates, purpose)) is not None:
            return known
        container, digits = self.container(node, coordinates, purpose)
        activates = purpose == "activate" or (
            purpose == "write" and node not in self._no_activate and node in self._changes.activated
        )
        if node.is_pooled:
            cursor = self._pooled_cell(node, container, coordinates, digits, purpose, activates)
        else:
            position = self._position(node, digits)
            cursor = container.moved(0, position, node.cell_size)
            if node.kind == "bitmasked" and purpose != "read":
                cursor = cursor._replace(active=self._test_bit(node, container, position, activates))
        if not self._may_go_stale(node, purpose):
            b.remember(("cell", node, coordinates, purpose), cursor)
        return cursor

    def container(self, node: Node, coordinates: tuple[Op, ...], purpose: Purpose) -> tuple[Cursor, tuple[Op, ...]]:
        b = self.b
        assert node.parent is not None
        outer, digits, inside = self._parts(node, coordinates)
        if purpose in ("write", "activate") and inside is not b.true and node.parent.is_sparse:
            # A write that this level will drop must not activate the levels above. Send it outside their shape.
            outer = tuple(b.select(inside, value, -1) for value in outer)
        cell = self._cell(node.parent, outer, purpose).moved(node.offset)
        return cell._replace(inside=b.both(cell.inside, inside), active=b.both(cell.active, inside)), digits

    def _may_go_stale(self, node: Node, purpose: Purpose) -> bool:
        changes = self._changes
        if any(step in changes.deactivated for step in node.path):
            return True
        if purpose == "activate":
            return False
        passive = [step for step in node.path if purpose != "write" or step in self._no_activate]
        return any(step in changes.activated and step.kind != "dense" for step in passive)

    def _recall(self, node: Node, coordinates: tuple[Op, ...], purpose: Purpose) -> Cursor | None:
        purposes = (
            ("activate", purpose) if self._no_activate or purpose == "activate" else ("activate", "write", purpose)
        )
        return next(filter(None, (self.b.recall(("cell", node, coordinates, one)) for one in purposes)), None)

    def assume_active(self, node: Node, coordinates: tuple[Op, ...], cursor: Cursor) -> None:
        """Spare later accesses the walk to a struct-for's own cell."""
        if not self._may_go_stale(node, "activate"):
            self.b.remember(("cell", node, coordinates, "activate"), cursor._replace(active=self.b.true))

    def _load_shared(self, node: Node, address: Address, index: Op, guard: Op) -> Op:
        """Load what other threads of this task may be changing. A GPU's plain load could miss its own activation."""
        if self._is_gpu and node in self._changes.activated:
            return self.b.atomic("load", address, index, guard)
        return self.b.load(address, index, guard)

    def _test_bit(self, node: Node, container: Cursor, position: Op, activates: bool) -> Op:
        b = self.b
        address, index, bit = self._mask_bit(node, container, position)
        if not activates:
            word = self._load_shared(node, address, index, container.inside)
            return b.both(container.active, b.op("ne", b.both(word, bit), 0))
        word = b.load(address, index, container.inside)
        with b.when(b.both(container.active, b.op("eq", b.both(word, bit), 0))):
            b.atomic("or", address, index, b.true, bit)
            self._mark_stale(node)
        return container.active

    def _mark_stale(self, node: Node) -> None:
        if node.list:
            b, flag = self.b, node.list.stale
            address, index = Address(flag.buffer, i32, flag), b.const(i32, flag.start)
            # Loading first keeps the cache line shared.
            b.store(address, index, b.op("eq", b.load(address, index), 0), b.const(i32, 1))

    def _slot(self, node: Node, container: Cursor, digits: Sequence[Op], insert: bool) -> Cursor:
        b = self.b
        if node.table:
            wanted = container.active if insert else container.inside
            entry = b.variable("entry", b.const(i32, -1))
            with b.when(wanted):
                b.set(entry, self._call(runtime.find_entry, node, insert, tuple(digits))[0])
            found = b.op("le", b.const(i32, 0), number := b.get(entry))
            return container.moved(0, number, 4)._replace(inside=found, active=b.both(container.active, found))
        position = self._position(node, digits)
        if node.kind == "dynamic":
            return container.moved(4, b.divmod(position, node.chunk)[0], 4)
        return container.moved(0, position, 4)

    def _pooled_cell(
        self,
        node: Node,
        container: Cursor,
        coordinates: tuple[Op, ...],
        digits: Sequence[Op],
        purpose: Purpose,
        activates: bool,
    ) -> Cursor:
        b, pool = self.b, node.pool
        assert pool is not None
        if activates and self.collects_garbage_on_demand and node in self._changes.garbage_collected:
            self._call(runtime.make_room, node)
        slot = self._slot(node, container, digits, activates)
        address, index = self.address(slot, i32, node)
        if activates:
            block = self._activated_block(node, slot, address, index, coordinates)
        else:
            block = self._load_shared(node, address, index, slot.inside)
            if node in self._changes.activated:
                block = b.op("max", block, 0)
        block.within(0, pool.capacity)
        cursor = self.in_block(node, block, digits)._replace(active=b.both(container.active, b.op("ne", block, 0)))
        if node.kind == "dynamic" and purpose != "read":
            address, index = self.address(container, i32, node)
            if activates:
                grows = b.both(cursor.active, b.op("le", b.load(address, index, container.inside), digits[0]))
                b.atomic("max", address, index, grows, b.add(digits[0], 1))
            else:
                length = self._load_shared(node, address, index, container.inside)
                cursor = cursor._replace(active=b.both(cursor.active, b.op("lt", digits[0], length)))
        return cursor

    def in_block(self, node: Node, block: Op, digits: Sequence[Op]) -> Cursor:
        b, pool = self.b, node.pool
        assert pool is not None
        cursor = Cursor(pool.buffer, ((block, pool.block_size),), 0, b.true, b.true, block)
        return cursor.moved(0, b.divmod(digits[0], node.chunk)[1], node.cell_size) if node.chunk > 1 else cursor

    def _activated_block(self, node: Node, slot: Cursor, address: Address, index: Op, coordinates: Sequence[Op]) -> Op:
        b = self.b
        first = b.load(address, index, slot.inside)
        # A second load, unlike a variable, shows the CPU back end which lanes share a block.
        reloads = not self._is_gpu and all(map(_is_regular, coordinates))
        block = None if reloads else b.variable("block", first)
        with b.when(b.both(slot.active, b.op("le", first, 0))):
            fill = runtime.fill_list if node.kind == "dynamic" else runtime.fill_slot
            (filled,) = self._call(fill, node, index, tuple(coordinates))
            if block:
                b.set(block, filled)
        return b.op("max", b.get(block) if block else b.load(address, index, slot.inside), 0)

    # The operations on nodes

    def length(self, node: Node, coordinates: Sequence[Op]) -> Op:
        container, _ = self.container(node, tuple(self.narrowed(value, node) for value in coordinates), "read")
        length = self._load_shared(node, *self.address(container, i32, node), container.inside)
        return self.b.op("min", length, node.cells)

    def append(self, node: Node, coordinates: Sequence[Op]) -> Op:
        b = self.b
        container, _ = self.container(node, tuple(self.narrowed(value, node) for value in coordinates), "activate")
        address, index = self.address(container, i32, node)
        old = b.atomic("add", address, index, container.active, b.const(i32, 1))
        with b.when(b.op("le", b.const(i32, node.cells), old)):
            b.atomic("min", address, index, b.true, b.const(i32, node.cells))
            text = f"An append was dropped, because a list of {node.name} is full. Declare the node with a larger size."
            self._fail(Message((text,), TaichiRuntimeError))
        return b.select(container.active, b.op("min", old, node.cells), node.cells)

    def deactivate(self, node: Node, coordinates: Sequence[Op]) -> None:
        b = self.b
        container, digits = self.container(node, tuple(self.narrowed(value, node) for value in coordinates), "find")
        with b.when(container.active):
            container = container._replace(inside=b.true, active=b.true)
            if node.kind == "bitmasked":
                position = self._position(node, digits)
                address, index, bit = self._mask_bit(node, container, position)
                with b.when(b.cast(b.both(b.load(address, index), bit), u1)):
                    self._zero_cell(node, container.moved(0, position, node.cell_size))
                    b.atomic("and", address, index, b.true, b.op("xor", bit, -1))
            elif node.kind == "dynamic":
                self._empty_list(node, container)
            else:  # the garbage collection after this task finds the block, and those beneath it
                slot = self._slot(node, container, digits, False)
                b.store(*self.address(slot, i32, node), slot.inside, b.const(i32, 0))
            for below in node.subtree():
                self._mark_stale(below)

    def _empty_list(self, node: Node, container: Cursor) -> None:
        b = self.b
        length = b.atomic("exchange", *self.address(container, i32, node), b.true, b.const(i32, 0))
        with b.count(b.op("min", length, node.cells)) as position:
            block = b.load(*self.address(self._slot(node, container, (position,), False), i32, node))
            with b.when(b.op("lt", b.const(i32, 0), block)):
                self._zero_cell(node, self.in_block(node, block, (position,)))

    def _zero_cell(self, node: Node, cell: Cursor) -> None:
        b = self.b
        for leaf in node.leaves:
            for component in range(leaf.components):
                address, index = self.address(cell.moved(leaf.offset + component * leaf.dtype.size), leaf.dtype, leaf)
                b.store(address, index, b.true, b.const(leaf.dtype, 0))
        for child in node.children:
            container = cell.moved(child.offset)
            if child.is_pooled:
                self._zero_words(child, container, i32, child.container_size // 4)
                continue
            with b.count(b.const(index_type(child.cells), child.cells)) as position:
                self._zero_cell(child, container.moved(0, position, child.cell_size))
            if child.kind == "bitmasked":
                self._zero_words(child, container.moved(child.mask_offset), u32, -(-child.cells // 32))

    def _zero_words(self, node: Node, start: Cursor, dtype: DType, count: int) -> None:
        b = self.b
        with b.count(b.const(index_type(count), count)) as word:
            b.store(*self.address(start.moved(0, word, 4), dtype, node), b.true, b.const(dtype, 0))


def _is_regular(value: Op, depth: int = 6) -> bool:
    """Whether the value follows from loop indices and block coordinates by integer arithmetic."""
    if not value.args or (value.kind == "load" and isinstance(value.address.owner, Window)):
        return value.kind != "get"
    arithmetic = value.dtype.is_int and value.kind not in ("load", "atomic", "pick")
    return arithmetic and depth > 0 and all(_is_regular(arg, depth - 1) for arg in value.args)
