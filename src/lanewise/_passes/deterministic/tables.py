"""Where the exact sums of a place lie, and the unit that they count in."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import reduce

from ..._analysis.aliasing import is_clamped
from ..._ir.builder import Builder
from ..._ir.dtypes import UNSIGNED, DType, f32, f64, i32, i64, index_type, u32
from ..._ir.expansions import is_in_range
from ..._ir.nodes import Access, Array, Buffer, Op, Place, Window
from ..._ir.rewriter import Rewriter
from ..._ir.target import Capabilities
from ..._layout.tree import Leaf
from .counters import Counters, CountersInHalves

#: The words that a survey finds for a table: the most terms in one sum, and the first and the last row in use.
COUNT, FIRST, END = range(3)
#: And for a target.
LARGEST, SMALLEST = range(2)
#: Terms are counted by a hash of their row. A close bound leaves more bits for the terms themselves.
BUCKETS = 4096
_STEP = 83


def _words(name: str, count: int, is_pool: bool = False) -> Window:
    return Window(name, u32, Buffer(name, 4 * count, is_pool=is_pool), 0, count)


def table_key(place: Place, cell: tuple[Op, ...] | None) -> Hashable:
    """Fields of one node share a table, so that a GPU makes the additions to a cell together."""
    return (place.node, place.dtype) if isinstance(place, Leaf) and cell is None else (place, cell)


class Table:
    """It has a row for each cell of some fields or for each scalar of an array. With `cell`, it has only that one."""

    def __init__(self, places: Sequence[Place], cell: tuple[Op, ...] | None, capabilities: Capabilities) -> None:
        place = places[0]
        self.place, self.cell = place, cell
        self.leaves = [one for one in places if isinstance(one, Leaf) and cell is None]
        self.columns, self.width = dict.fromkeys(places, 0), 1
        if place.is_sparse:  # as in the pool
            self.place = first = min(self.leaves, key=lambda leaf: leaf.offset)
            self.columns = {leaf: (leaf.offset - first.offset) // leaf.dtype.size for leaf in self.leaves}
            self.length = first.length
        elif self.leaves:
            used = 0
            for leaf in self.leaves:
                self.columns[leaf], used = used, used + leaf.components
            self.width = 4 if used == 3 else used  # a row then stays within a sector of memory
            self.length = math.prod(self.leaves[0].node.shape) * self.width
        else:
            self.length = 1 if cell is not None else place.most_elements if isinstance(place, Array) else place.length  # type: ignore[attr-defined]
        has_wide_adds = i64 in capabilities.dtypes and ("add", i64) not in capabilities.missing_atomics
        kind = Counters if has_wide_adds else CountersInHalves
        #: Counts of units and of their fractions. Tiny terms have a pair of their own.
        self.sums, self.tiny_sums = ([kind(self.length, place.is_sparse) for _ in range(2)] for _ in range(2))
        self.index_type = index_type(self.length * (place.dtype.size if place.is_sparse else 2))
        self.state, self.counts = _words("survey", 3), _words("term_counts", BUCKETS)
        #: The leading bits of each scalar's largest tiny term, which fix its own unit for those.
        self.largest_tiny = _words("largest_tiny", self.length, place.is_sparse)

    def word(self, b: Builder, number: int) -> Op:
        return b.read(self.state, b.const(i32, number))

    def extents(self, rewriter: Rewriter) -> list[Op]:
        """Along the axes of its rows."""
        b, place = rewriter.b, self.place
        if isinstance(place, Array):
            return [b.cast(rewriter.value(extent), self.index_type) for extent in place.extents]
        return [
            b.const(self.index_type, size) for size in (self.leaves[0].node.shape if self.leaves else [self.length])
        ]

    def row(self, rewriter: Rewriter, cell: Sequence[Op]) -> tuple[Op, Op]:
        """The number of a scalar's row, and whether that is in range. A sparse one must be active."""
        b, flat, inside = rewriter.b, rewriter.b.const(self.index_type, 0), rewriter.b.true
        pairs = list(zip(cell, self.extents(rewriter))) if self.cell is None else []
        last = b.const(flat.dtype, 0)
        for axis, (value, extent) in enumerate(pairs):
            if is_clamped(self.place):
                value = b.op("max", b.op("min", b.cast(value, extent.dtype), b.add(extent, -1)), 0)
            inside, flat = b.both(inside, is_in_range(b, value, extent)), b.mul(flat, extent)
            if value.kind == "const" and axis == len(pairs) - 1 and not self.leaves:
                # The components of an array's vector stay neighbours.
                is_valid = is_in_range(b, value, extent)
                last = b.select(is_valid, b.cast(value, flat.dtype), 0)
            else:
                flat = b.add(flat, b.cast(value, flat.dtype))
        if self.place.is_sparse:
            flat = self._first_of_sparse_cell(b, tuple(cell[:-1]))
        return b.add(b.select(inside, flat, 0), last), inside

    def _first_of_sparse_cell(self, b: Builder, cell: tuple[Op, ...]) -> Op:
        if (first := b.recall((self, cell))) is None:
            offset = b.emit("offset_of", self.index_type, (*cell, b.const(i32, 0)), Access(self.place))
            b.remember((self, cell), first := b.op("shr", offset, self.place.dtype.size.bit_length() - 1))
        return first

    def index(self, rewriter: Rewriter, place: Place, cell: Sequence[Op]) -> tuple[Op, Op]:
        """Of a scalar's sums, and whether the scalar is in range."""
        b, (row, inside) = rewriter.b, self.row(rewriter, cell)
        if not self.leaves:
            return row, inside
        assert isinstance(place, Leaf)
        is_valid = is_in_range(b, cell[-1], b.const(i32, place.components))
        column = b.add(b.select(is_valid, b.cast(cell[-1], row.dtype), 0), self.columns[place])
        return b.add(b.mul(row, self.width), column), b.both(inside, is_valid)

    def bucket(self, b: Builder, cell: Sequence[Op]) -> Op:
        """It is the same for all that may be one scalar, and for the components of a vector."""
        axes = () if is_clamped(self.place) else cell[:-1] if self.leaves or len(cell) > 1 else cell
        mixed = reduce(lambda known, value: b.add(b.mul(known, _STEP), b.cast(value, u32)), axes, b.const(u32, 0))
        return b.cast(b.op("and", mixed, BUCKETS - 1), i32)


class Target:
    """A place that a loop adds to. It has a unit of its own, since one may be far smaller than another."""

    def __init__(self, place: Place, table: Table, capabilities: Capabilities) -> None:
        self.place, self.table = place, table
        self.dtype = f64 if place.dtype is f64 else f32
        self.wide = f64 if f64 in capabilities.dtypes else f32
        #: The leading bits of the largest term, and the complement of those of the smallest that is not zero.
        self.extremes = _words("extreme_terms", 2)
        self._shift = 20 if self.dtype is f64 else 23

    def extreme(self, b: Builder, word: int) -> Op:
        return b.read(self.extremes, b.const(i32, word))

    def bits(self, b: Builder) -> Op:
        """Those that a term may have as a count of units. A unit has as many bits of fractions."""
        return b.add(b.cast(b.op("clz", self.table.word(b, COUNT)), i32), 62 - 32)

    def scale(self, b: Builder, largest: Op) -> Op:
        """The units in 1, as a power of two, for terms with up to those leading bits."""
        return b.op("sub", self.bits(b), b.add(b.cast(b.op("shr", largest, self._shift), i32), 1 - _bias(self.dtype)))

    def tiny_below(self, b: Builder, margin: int = 0) -> Op:
        """The leading bits from which the common unit and its fractions keep all of a term's digits."""
        if self.table.cell is not None:  # the largest term is in the same sum
            return b.const(u32, 0)
        exponent, digits = (
            b.cast(b.op("shr", self.extreme(b, LARGEST), self._shift), i32),
            53 if self.dtype is f64 else 24,
        )
        least = b.op("max", b.op("sub", b.add(exponent, digits + margin), b.mul(self.bits(b), 2)), 0)
        return b.op("shl", b.cast(least, u32), self._shift)


def _bias(dtype: DType) -> int:
    return 1023 if dtype is f64 else 127


def power_of_two(b: Builder, dtype: DType, exponent: Op) -> Op:
    bits = b.cast(b.add(exponent, _bias(dtype)), UNSIGNED[dtype.bits])
    return b.bitcast(b.op("shl", bits, 52 if dtype is f64 else 23), dtype)


def times_power(b: Builder, value: Op, exponent: Op) -> Op:
    """In two steps, since the power itself may be out of range."""
    dtype, half = value.dtype, b.op("shr", exponent, 1)
    for part in (half, b.op("sub", exponent, half)):
        value = b.mul(value, power_of_two(b, dtype, part))
    return value
