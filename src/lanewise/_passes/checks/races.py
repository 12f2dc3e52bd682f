"""Under `debug=True`, finds the iterations that meet in a cell where the compiler could not tell.

Each access leaves a mark in a table, with its line and its iteration. A cell has one for its last write, and two for
reads by different iterations. Cells that share an entry of the table can hide a race, and never feign one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import reduce

from ..._analysis.accesses import Accesses, PlaceAccesses, coordinates
from ..._analysis.aliasing import are_identical, is_clamped
from ..._errors import TaichiAssertionError
from ..._ir.analysis import uses_simt, walk_calls
from ..._ir.dtypes import f32, i32, index_type, u1, u32
from ..._ir.expansions import is_in_range
from ..._ir.nodes import Access, Array, Buffer, Message, Op, Place, Region, Slot, Window
from ..._ir.operations import PARALLEL_LOOPS
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from ..deterministic.hazards import stores_one_value

#: A mark holds these, from its lowest bit: a line's number among the loop's, the iteration, and the cell's part that
#: does not fit in its entry's number.
_LINE_BITS, _ITERATION_BITS, _ENTRY_BITS = 5, 18, 20
_WRITER, _VALUE, _READERS, _MARKS = 0, 1, (2, 3), 4
_GOLDEN_RATIO = 0x9E3779B1


def check_races(body: Region) -> Region:
    suspects = {op: found for op in body if op.kind in PARALLEL_LOOPS and (found := _suspects(op))}
    return _Marker(suspects).run(body) if suspects else body


def _suspects(loop: Op) -> list[PlaceAccesses]:
    if loop.loop.in_order or loop.loop.is_declared_parallel or loop.loop.waits or uses_simt([loop]):
        return []
    accesses, suspects = Accesses([loop]), list[PlaceAccesses]()
    if any(op.kind == "update" and op in accesses.used for op in walk_calls([loop])):  # it may order the iterations
        return []
    for found in accesses:
        stores = [op for op in found.writes if op.kind == "write"]
        is_alone = all(are_identical(found.place, one.place) for one in found.aliases)
        # The compiler sees those itself.
        is_fixed = all(value.kind == "const" for op in found.ops for value in coordinates(op))
        if found.place.packing and found.place.packing.sharers:  # a mark between two stores would round them apart
            continue
        if isinstance(found.place, Leaf | Array) and stores and is_alone and not (is_fixed or is_clamped(found.place)):
            is_known = any(found in one.aliases for one in suspects)
            if not (is_known or found.is_independent or stores_one_value(stores, accesses)):
                suspects.append(found)
    return suspects


class _Table:
    def __init__(self, found: PlaceAccesses) -> None:
        place, self.has_reads = found.place, any(op.kind == "read" for op in found.all_ops)
        self.may_collide = not found.is_owned
        self.first_store = next(op.where for op in found.writes if op.kind == "write")
        is_dense = isinstance(place, Leaf) and not place.is_sparse
        self.length = min(math.prod(place.node.shape) * place.components if is_dense else math.inf, 1 << _ENTRY_BITS)
        # The last word tells whether the warning has been given.
        self.marks = Window(
            "marks", u32, Buffer("marks", 4 * (_MARKS * int(self.length) + 1)), 0, _MARKS * int(self.length) + 1
        )
        self.lines = list(dict.fromkeys(op.where.line for op in found.all_ops if op.where))[: (1 << _LINE_BITS) - 1]


class _Marker(Rewriter):
    def __init__(self, suspects: Mapping[Op, list[PlaceAccesses]]) -> None:
        super().__init__()
        self._suspects, self._tables, self._indices = suspects, dict[Op, _Table](), tuple[Op, ...]()

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        b = self.b
        for found in self._suspects.get(op, ()):
            table = _Table(found)
            self._tables |= dict.fromkeys(found.all_ops, table)
            end = b.const(i32, table.length)
            if isinstance(found.place, Array):
                count = reduce(b.mul, [b.cast(one, f32) for one in self._extents(found.place)], b.const(f32, 1))
                end = b.cast(b.op("min", count, table.length), i32)
            with b.loop("parallel", (b.const(i32, 0), b.mul(end, _MARKS))) as (word,):
                b.write(table.marks, word, b.const(u32, 0))
        self._indices = op.loop.indices
        self.copy(op, args)

    on_cells = on_parallel

    def _extents(self, place: Place) -> list[Op]:
        if isinstance(place, Array):
            return [self.value(extent) for extent in place.extents]
        assert isinstance(place, Leaf)
        return [self.b.const(index_type(size), size) for size in (*place.node.shape, place.components)]

    def _number(self, place: Place, cell: Sequence[Op]) -> tuple[Op, Op]:
        """One that is the cell's alone, and whether it has one that is small enough."""
        b, most = self.b, 1 << 32 - _LINE_BITS - _ITERATION_BITS + _ENTRY_BITS
        rough, flat, is_valid = b.const(f32, 0), b.const(u32, 0), b.true
        for value, extent in zip(cell, self._extents(place)):
            rough = b.add(b.mul(rough, b.cast(extent, f32)), b.cast(value, f32))
            flat = b.add(b.mul(flat, b.cast(extent, u32)), b.cast(value, u32))
            is_valid = b.both(is_valid, is_in_range(b, value, extent))
        if isinstance(place, Leaf) and place.is_sparse and not place.packing and place.length < 1 << 29:
            is_valid = b.both(is_valid, b.emit("is_active", u1, cell[:-1], place.node))
            offset = b.emit("offset_of", index_type(place.length * place.dtype.size), cell, Access(place))
            return b.cast(b.op("shr", offset, place.dtype.size.bit_length() - 1), u32), is_valid
        return flat, b.both(is_valid, b.op("lt", rough, most / 2))

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        b, place, table = self.b, op.access.place, self._tables.get(op)
        if table is None or op.where is None or op.where.line not in table.lines:
            return self.copy(op, args)
        cell = args[: place.rank]
        # A store of what the cell holds already changes nothing that another iteration could read.
        changes = b.op("ne", b.read(place, *cell), args[-1]) if op.kind == "write" else b.true
        result = self.copy(op, args)
        number, is_valid = self._number(place, cell)
        iteration = reduce(
            lambda flat, index: b.add(b.mul(flat, _GOLDEN_RATIO), b.cast(self.value(index), u32)),
            self._indices,
            b.const(u32, 0),
        )
        mark = b.op("shl", b.op("shr", number, _ENTRY_BITS), _ITERATION_BITS)
        mark = b.op("shl", b.op("or", mark, b.op("and", iteration, (1 << _ITERATION_BITS) - 1)), _LINE_BITS)
        mark = b.op("or", mark, table.lines.index(op.where.line) + 1)
        entry = b.mul(b.cast(b.op("and", number, (1 << _ENTRY_BITS) - 1), i32), _MARKS)
        with b.when(b.both(is_valid, changes)):
            (self._mark_write if op.kind == "write" else self._mark_read)(op, args, table, entry, mark)
        return result

    on_write = on_read

    def _is_rival(self, other: Op, own: Op) -> Op:
        b, difference = self.b, self.b.op("shr", self.b.op("xor", other, own), _LINE_BITS)
        is_same_cell = b.op("lt", difference, 1 << _ITERATION_BITS)
        return b.both(b.both(b.op("ne", other, 0), b.op("ne", difference, 0)), is_same_cell)

    def _mark_read(self, op: Op, args: tuple[Op, ...], table: _Table, entry: Op, mark: Op) -> None:
        b = self.b
        first = b.update("cas", table.marks, b.add(entry, _READERS[0]), b.const(u32, 0), mark)
        with b.when(self._is_rival(first, mark)):
            b.update("exchange", table.marks, b.add(entry, _READERS[1]), mark)
        self._fail(op, args, table, b.update("load", table.marks, b.add(entry, _WRITER)), mark)

    def _mark_write(self, op: Op, args: tuple[Op, ...], table: _Table, entry: Op, mark: Op) -> None:
        b = self.b
        earlier = b.update("exchange", table.marks, b.add(entry, _WRITER), mark)
        for reader in _READERS if table.has_reads else ():
            self._fail(op, args, table, b.update("load", table.marks, b.add(entry, reader)), mark)
        if not table.may_collide:
            return
        value = b.cast(args[-1], f32) if args[-1].dtype.is_float else args[-1]
        bits = b.add(b.mul(b.bitcast(value, u32), 2), 1)
        old = b.update("exchange", table.marks, b.add(entry, _VALUE), bits)
        with b.when(b.both(self._is_rival(earlier, mark), b.both(b.op("ne", old, bits), b.op("ne", old, 0)))):
            given = b.update("exchange", table.marks, b.const(i32, table.marks.length - 1), b.const(u32, 1))
            with b.when(b.op("eq", given, 0)):
                outcome = "stores another value in it", "Either value may be left."
                parts, values = self._report(op, args, table, earlier, *outcome)
                b.emit("print", args=values, attr=Message(parts, RuntimeWarning, op.where and op.where[:2]))

    def _fail(self, op: Op, args: tuple[Op, ...], table: _Table, other: Op, mark: Op) -> None:
        advice = "Write to a second field, or choose with ti.loop_config(serialize=True) or (serialize=False)."
        parts, values = self._report(op, args, table, other, "reads it" if op.kind == "write" else "writes it", advice)
        message = Message((f"\n{op.where}\n", *parts), TaichiAssertionError)
        self.b.emit("check", args=(self.b.negate(self._is_rival(other, mark)), *values), attr=message)

    def _report(
        self, op: Op, args: tuple[Op, ...], table: _Table, other: Op, deed: str, advice: str
    ) -> tuple[tuple[str | Slot, ...], list[Op]]:
        b, place = self.b, op.access.place
        assert op.where is not None
        cell = list(args[: place.rank])
        if isinstance(place, Leaf):
            cell = [b.add(value, start) for value, start in zip(cell[:-1], place.origin)]
        line, number = b.const(i32, 0), b.op("and", other, (1 << _LINE_BITS) - 1)
        for position, own in enumerate(table.lines, 1):
            line = b.select(b.op("eq", number, position), b.const(i32, own), line)
        # A read's span may begin with another field, and a store's begins with its target.
        store = op.where if op.kind == "write" else table.first_store
        spelled = store and re.match(r"[\w.]+(?=\[)", store.text[store.start :])
        name = spelled[0] if spelled else place.name
        indices = [part for value in cell for part in (", ", Slot(value.dtype))][1:]
        verb = "writes" if op.kind == "write" else "reads"
        ending = f"] on line {op.where.line}, and another {deed} on line ", Slot(i32), f". {advice}"
        return (f"The iterations of this loop race: one {verb} {name}[", *indices, *ending), [*cell, line]
