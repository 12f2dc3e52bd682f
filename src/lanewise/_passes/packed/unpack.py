"""Reads and writes quantised numbers within their words.

Writes that follow each other to one word become one. It is a plain store where no other iteration can reach the word,
or where all of its members are written, and else an atomic, so that neighbours never spoil each other.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from ..._analysis.accesses import Accesses
from ..._ir.analysis import walk_calls
from ..._ir.dtypes import i32, u32, u64, void
from ..._ir.expansions import updated_value
from ..._ir.nodes import Access, Function, Location, Op, Region
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..._layout.packing import Member, Packing
from ..._layout.tree import Leaf
from . import formats
from .words import by_words

#: Gives the new word from the old one.
Change = Callable[[Op], Op]


def has_packed_fields(body: Region) -> bool:
    return any(op.kind in _ACCESSES and op.access.place.packing for op in walk_calls(body))


_ACCESSES = "read", "write", "update", "offset_of"


def unpack(body: Region) -> Region:
    body, whole = by_words(body)
    return _Unpacker(whole, {}, is_alone=True).run(body)


class _Word(NamedTuple):
    leaf: Leaf
    coordinates: tuple[Op, ...]
    #: In a `quant_array`: how far the cell's bits are from the word's lowest.
    shift: Op | None


class _Unpacker(Rewriter):
    def __init__(
        self, whole: Mapping[Op, Collection[Leaf]], functions: dict[Function, Function], is_alone: bool
    ) -> None:
        """`whole` has the words that each loop's iterations are known to have to themselves."""
        super().__init__()
        self._whole, self._functions = whole, functions
        #: The words that no other thread writes. None stands for all.
        self._owned: Collection[Leaf] | None = None if is_alone else ()
        #: The writes that have been put off, for one word of each leaf.
        self._pending: dict[Leaf, tuple[_Word, dict[Packing, Op], Location | None]] = {}

    def rewrite(self, region: Region) -> None:
        for op in region:
            if EFFECT[op.kind] != "pure" and op.kind not in ("get", "set", "random") and not self._may_pass(op):
                self._flush_all(spares_sharers=op.kind == "check")
            super().rewrite([op])
            if self.b.ended:
                return
        self._flush_all()

    def _may_pass(self, op: Op) -> bool:
        """A write to a sparse cell activates it, and an atomic orders what comes before it."""
        return op.kind in ("read", "write") or (op.kind == "update" and bool(op.access.place.packing))

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        self._owned = None if op.loop.in_order else {*self._whole.get(op, ()), *_owned_words(op)}
        self.copy(op, args)
        self._owned = None

    on_cells = on_parallel

    def on_call(self, op: Op, args: tuple[Op, ...]) -> Op:
        if op.function not in self._functions:
            function = self._functions[op.function] = replace(op.function, body=[])
            function.body += _Unpacker({}, self._functions, is_alone=False).run(op.function.body)
        return self.b.emit("call", op.dtype, args, self._functions[op.function])

    def _word(self, leaf: Leaf, args: tuple[Op, ...]) -> _Word:
        b, words, node = self.b, leaf.packing.words, leaf.node
        cell, position = dict(zip(node.extents, args)), b.const(i32, 0)
        for axis, size in node.sizes.items() if node is not words.node else ():
            cell[axis], within = b.divmod(cell[axis], size)
            position = b.add(b.mul(position, size), b.cast(within, i32))
        shift = b.mul(position, leaf.packing.stride) if leaf.packing.stride else None
        return _Word(words, (*cell.values(), b.const(i32, 0)), shift)

    def _wide(self, word: Op) -> Op:
        return self.b.cast(word, u64 if word.dtype.bits == 64 else u32)

    def _amount(self, word: _Word, like: Op) -> Op:
        assert word.shift is not None
        return self.b.op("and", self.b.cast(word.shift, like.dtype), like.dtype.bits - 1)

    def _lowered(self, word: _Word, whole: Op) -> Op:
        """With the cell's bits where its `Member` says."""
        return self.b.op("shr", whole, self._amount(word, whole)) if word.shift else whole

    def _merged(self, word: _Word, whole: Op, mask: int, bits: Op) -> Op:
        b, own = self.b, self.b.const(whole.dtype, mask)
        if word.shift:
            own, bits = (b.op("shl", one, self._amount(word, whole)) for one in (own, bits))
        return b.op("or", b.op("and", whole, b.op("xor", own, -1)), bits)

    def _decoded(self, word: _Word, whole: Op, packing: Packing) -> Op:
        return formats.decoded(self.b, self._lowered(word, whole), packing.member, bool(packing.sharers))

    def _with_values(self, word: _Word, values: Mapping[Packing, Op], whole: Op) -> Op:
        b, mask, bits = self.b, 0, self.b.const(whole.dtype, 0)
        given = {packing.member: value for packing, value in values.items()}
        for sharers in dict.fromkeys(packing.sharers for packing in values if packing.sharers):
            old = self._lowered(word, whole)
            together = {one: given.pop(one) if one in given else formats.decoded(b, old, one, True) for one in sharers}
            bits = b.op("or", bits, formats.encoded_together(b, together, whole))
            mask |= reduce(operator.or_, map(formats.mask_of, sharers))
        for member, value in given.items():
            mask, bits = mask | formats.mask_of(member), b.op("or", bits, formats.encoded(b, value, whole, member))
        return self._merged(word, whole, mask, bits)

    def _is_owned(self, word: _Word) -> bool:
        return self._owned is None or word.leaf in self._owned

    def _change(self, word: _Word, change: Change) -> Op:
        """Gives the old word."""
        b, (leaf, at, _) = self.b, word
        if self._is_owned(word):
            old = self._wide(b.read(leaf, *at))
            b.write(leaf, *at, b.cast(change(old), leaf.dtype))
            return old
        seen = b.variable("seen", b.read(leaf, *at))
        with b.inside(b.emit("loop", void, (), None, []).regions[0]):
            old = b.get(seen)
            b.set(seen, found := b.update("cas", leaf, *at, old, b.cast(change(self._wide(old)), leaf.dtype)))
            with b.when(b.op("eq", found, old)):
                b.emit("break")
        return self._wide(b.get(seen))

    def _flush(self, leaf: Leaf) -> None:
        b, (word, values, where) = self.b, self._pending.pop(leaf)
        later, b.where = b.where, where
        zero, (first, *others) = self._wide(b.const(leaf.dtype, 0)), values
        if word.shift is None and {packing.member for packing in values} >= _members_of(leaf):
            b.write(leaf, *word.coordinates, b.cast(self._with_values(word, values, zero), leaf.dtype))
        elif not (others or self._is_owned(word)) and formats.mask_of(first.member).bit_count() == 1:
            bit = self._merged(word, zero, 0, b.const(zero.dtype, formats.mask_of(first.member)))
            sides = b.branch(b.op("ne", self._with_values(word, values, zero), 0))
            for side, combination, operand in zip(sides, ("or", "and"), (0, -1)):
                with b.inside(side):
                    b.update(combination, leaf, *word.coordinates, b.cast(b.op("xor", bit, operand), leaf.dtype))
        else:
            self._change(word, partial(self._with_values, word, values))
        b.where = later

    def _flush_all(self, spares_sharers: bool = False) -> None:
        """Floats with a shared exponent are rounded together, and the checks of debug must not change that."""
        for leaf, (_, values, _) in list(self._pending.items()):
            if not (spares_sharers and any(packing.sharers for packing in values)):
                self._flush(leaf)

    def _values_for(self, word: _Word) -> dict[Packing, Op]:
        """The writes to it that wait. Those to another word of its leaf are made now."""
        if word.leaf in self._pending and self._pending[word.leaf][0] != word:
            self._flush(word.leaf)
        return self._pending[word.leaf][1] if word.leaf in self._pending else {}

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        leaf = op.access.place
        if not (isinstance(leaf, Leaf) and leaf.packing):
            return self.copy(op, args)
        word = self._word(leaf, args)
        if any(
            formats.mask_of(one.member, False) & formats.mask_of(leaf.packing.member) for one in self._values_for(word)
        ):
            self._flush(word.leaf)
        return self._decoded(word, self._wide(self.b.read(word.leaf, *word.coordinates)), leaf.packing)

    def on_write(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        leaf = op.access.place
        if not (isinstance(leaf, Leaf) and leaf.packing):
            return self.copy(op, args)
        word = self._word(leaf, args)
        self._pending[word.leaf] = word, self._values_for(word) | {leaf.packing: args[-1]}, self.b.where
        return None

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        b, (leaf, combination) = self.b, op.access
        if not (isinstance(leaf, Leaf) and leaf.packing):
            return self.copy(op, args)
        self._flush_all()
        word, packing, operands = self._word(leaf, args), leaf.packing, args[leaf.rank :]

        def change(whole: Op) -> Op:
            member = packing.member
            if combination == "add" and member.type.kind == "fixed":
                counts = (
                    formats.count_of(b, self._lowered(word, whole), member),
                    formats.count_for(b, operands[0], member.type),
                )
                total = b.add(*[b.cast(count, whole.dtype) for count in counts])
                return self._merged(word, whole, formats.mask_of(member), formats.placed_count(b, total, whole, member))
            new = updated_value(b, combination, self._decoded(word, whole, packing), operands)
            return self._with_values(word, {packing: new}, whole)

        return self._decoded(word, self._change(word, change), packing)

    def on_offset_of(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        leaf = op.access.place
        if not (isinstance(leaf, Leaf) and leaf.packing):
            return self.copy(op, args)
        word = self._word(leaf, args)
        return self.b.emit(op.kind, op.dtype, word.coordinates, Access(word.leaf))


def _members_of(words: Leaf) -> set[Member]:
    packed = [leaf.packing for node in (words.node, *words.node.children) for leaf in node.packed]
    return {packing.member for packing in packed if packing.words is words}


def _owned_words(loop: Op) -> set[Leaf]:
    """Of `BitpackedFields`, whose words are their cells."""
    accesses, cells = Accesses([loop]), defaultdict[Leaf, set[tuple[Op, ...]]](set)
    for found in accesses:
        if isinstance(leaf := found.place, Leaf) and leaf.packing and not leaf.node.word_bits and found.writes:
            cells[leaf.packing.words] |= {op.args[: leaf.rank - 1] for op in found.writes}
    indices = [index for index in loop.loop.indices if index.low != index.high]
    return {words for words, written in cells.items() if accesses.recovery.of(written) >= set(indices)}
