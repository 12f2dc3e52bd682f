"""Bit slicing: runs a loop's body for all the one-bit cells of a word at once, as a Game of Life can.

A small integer that differs from cell to cell becomes a few words, one for each of its binary digits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest

from ..._ir.dtypes import UNSIGNED, i32, u1
from ..._ir.nodes import Op
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf

_MOST_DIGITS = 7
#: From the lowest digit.
Planes = list[Op]


class _Unsliceable(Exception):
    pass


def slice_bits(outer: Rewriter, loop: Op, index: Op, first: Op, size: int, begin: Op, end: Op) -> bool:
    """For the cells from `first + begin` to `first + end` along the index. Tells whether it could."""
    if size not in (8, 16, 32, 64):
        return False
    b = outer.b
    try:
        with b.inside([]) as region:
            _Slicer(outer, index, first, size, (begin, end)).run(loop.regions[0])
    except _Unsliceable:
        return False
    b.region += region
    return True


class _Slicer:
    def __init__(self, outer: Rewriter, index: Op, first: Op, size: int, span: tuple[Op, Op]) -> None:
        self._outer, self._b, self._index, self._size, self._span = outer, outer.b, index, size, span
        self._word, self._dtype = self._b.divmod(first, size)[0], UNSIGNED[size]
        self._none, self._all = self._b.const(self._dtype, 0), self._b.const(self._dtype, -1)
        self._planes: dict[Op, Planes] = {}
        #: Of sums, which may not fill their digits.
        self._largest: dict[Op, int] = {}
        #: The index with each constant that is added to it.
        self._shifts: dict[Op, int] = {index: 0}

    def run(self, body: Sequence[Op]) -> None:
        for op in body:
            self._b.where = op.where or self._b.where
            is_shifted, is_sliced = (any(arg in known for arg in op.args) for known in (self._shifts, self._planes))
            if op.kind == "read" and is_shifted:
                self._planes[op] = [self._read(op)]
            elif op.kind == "write":
                self._write(op)
            elif op.kind == "add" and op.args[0] in self._shifts and op.args[1].kind == "const":
                self._shifts[op] = self._shifts[op.args[0]] + op.args[1].integer
            elif is_shifted or op.regions or (EFFECT[op.kind] != "pure" and op.kind != "read"):
                raise _Unsliceable
            elif is_sliced:
                self._planes[op] = self._computed(op)
            else:
                self._outer.rewrite([op])

    def _place_of(self, op: Op) -> tuple[Leaf, Callable[[int], list[Op]], int]:
        """The words, the coordinates of the one so many words on, and the shift along the index."""
        leaf = op.access.place
        if not (isinstance(leaf, Leaf) and leaf.packing and leaf.node.word_bits == leaf.node.cells == self._size):
            raise _Unsliceable
        own, words, cell = leaf.packing.member.type, leaf.packing.words, dict(zip(leaf.node.extents, op.args))
        along = max(leaf.node.sizes, key=leaf.node.sizes.__getitem__)
        shift, others = self._shifts.get(cell[along]), [value for axis, value in cell.items() if axis != along]
        is_bit = own.kind == "int" and not own.is_signed and leaf.node.sizes[along] == self._size
        if not is_bit or shift is None:
            raise _Unsliceable
        if any(value in self._shifts or value in self._planes for value in others):
            raise _Unsliceable

        def at(further: int) -> list[Op]:
            found = [
                self._b.add(self._word, further) if axis == along else self._outer.value(value)
                for axis, value in cell.items()
            ]
            return [*found, self._b.const(i32, 0)]

        return words, at, shift

    def _read(self, op: Op) -> Op:
        b, (words, at, shift) = self._b, self._place_of(op)
        further, bits = divmod(shift, self._size)
        low = b.op("shr", b.read(words, *at(further)), bits)
        return b.op("or", low, b.op("shl", b.read(words, *at(further + 1)), self._size - bits)) if bits else low

    def _write(self, op: Op) -> None:
        b, (words, at, shift), (begin, end) = self._b, self._place_of(op), self._span
        if shift:
            raise _Unsliceable
        value = (self._of(op.args[-1]) or [self._none])[0]
        if not (begin.kind == end.kind == "const" and end.integer - begin.integer == self._size):
            below, beyond = (b.op("and", b.cast(one, self._dtype), self._size - 1) for one in (begin, b.op("neg", end)))
            value = self._chosen(
                b.both(b.op("shl", self._all, below), b.op("shr", self._all, beyond)), value, b.read(words, *at(0))
            )
        b.write(words, *at(0), value)

    def _of(self, op: Op) -> Planes:
        if op in self._planes:
            return self._planes[op]
        if op in self._shifts or not op.dtype.is_int or op.low < 0 or op.high >> _MOST_DIGITS:
            raise _Unsliceable
        b, value = self._b, self._outer.value(op)
        digits = [b.cast(b.op("and", b.cast(value, i32), 1 << digit), u1) for digit in range(op.high.bit_length())]
        return [b.select(digit, self._all, self._none) for digit in digits]

    def _chosen(self, mask: Op, one: Op, other: Op) -> Op:
        return self._b.op("xor", other, self._b.both(mask, self._b.op("xor", one, other)))

    def _computed(self, op: Op) -> Planes:
        b, kind, none = self._b, op.kind, self._none
        if not op.dtype.is_int:
            raise _Unsliceable
        if kind == "cast":
            return self._of(op.args[0])
        if kind not in ("select", "and", "or", "xor", "add", "eq", "ne", "lt", "le"):
            raise _Unsliceable
        pairs = list(zip_longest(self._of(op.args[-2]), self._of(op.args[-1]), fillvalue=none))
        if kind == "select":
            return [self._chosen((self._of(op.args[0]) or [none])[0], *pair) for pair in pairs]
        if kind in ("and", "or", "xor"):
            return [b.op(kind, *pair) for pair in pairs]
        if kind == "add":
            self._largest[op] = sum(map(self._most, op.args))
            return self._sum(pairs, self._largest[op].bit_length())
        result = self._all if kind == "le" else none
        for one, other in pairs:  # the highest digit that differs decides
            differs = b.op("xor", one, other)
            result = self._chosen(differs, other, result) if kind in ("lt", "le") else b.op("or", result, differs)
        return [b.op("xor", result, -1) if kind == "eq" else result]

    def _most(self, op: Op) -> int:
        return self._largest.get(op, (1 << len(self._planes[op])) - 1) if op in self._planes else op.high

    def _sum(self, pairs: Sequence[tuple[Op, Op]], digits: int) -> Planes:
        if digits > _MOST_DIGITS:
            raise _Unsliceable
        b, carry, planes = self._b, self._none, []
        for one, other in pairs:
            differs = b.op("xor", one, other)
            planes.append(b.op("xor", differs, carry))
            carry = self._chosen(differs, carry, one)
        return [*planes, carry][:digits]
