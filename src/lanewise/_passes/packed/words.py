"""Makes a loop that writes the cells of a `quant_array` run over its words, so that each thread has its own.

An iteration then works on all the bits of a word at once, if its cells have one bit each and `slicing` can do so.
Otherwise it takes the cells one after the other.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from ..._analysis.accesses import Accesses
from ..._ir.analysis import uses_simt, walk
from ..._ir.dtypes import void
from ..._ir.nodes import Op, Region
from ..._ir.operations import PARALLEL_LOOPS
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from .slicing import slice_bits


class _Row(NamedTuple):
    """The cells of a word lie along one of the loop's axes."""

    position: int
    size: int
    words: set[Leaf]


def by_words(body: Region) -> tuple[Region, dict[Op, set[Leaf]]]:
    """With the words that each of the new loops' iterations have to themselves."""
    rows = {op: row for op in body if op.kind in PARALLEL_LOOPS and (row := _row_of(op))}
    if not rows:
        return body, {}
    rewriter = _ByWords(rows)
    return rewriter.run(body), rewriter.whole


def _row_of(loop: Op) -> _Row | None:
    # Random numbers go by the loop's indices.
    if (
        loop.loop.in_order
        or loop.loop.waits
        or uses_simt([loop])
        or any(op.kind in ("call", "random") for op in walk([loop]))
    ):
        return None
    indices, accesses, row = loop.loop.indices, Accesses([loop]), None
    for found in accesses:
        leaf = found.place
        if not (isinstance(leaf, Leaf) and leaf.packing and leaf.node.word_bits and found.writes and found.is_owned):
            continue
        (axis, size), *others = [(axis, size) for axis, size in leaf.node.sizes.items() if size > 1] or [(0, 0)]
        if others or not size:
            continue
        (index, *other_indices) = {op.args[list(leaf.node.extents).index(axis)] for op in found.writes}
        if other_indices or index not in indices or len({op.args[:-1] for op in found.writes}) > 1:
            continue
        # The other coordinates must tell the other axes apart by themselves.
        rest = [value for value in found.writes[0].args[: leaf.rank - 1] if value is not index]
        if not {*accesses.recovery.of([rest]), index} >= set(indices):
            continue
        row = row or _Row(indices.index(index), size, set())
        if (row.position, row.size) == (indices.index(index), size):
            row.words.add(leaf.packing.words)
    if row and loop.kind == "cells" and loop.loop.visited.is_sparse:
        visited = loop.loop.visited
        sizes = {axis: size for axis, size in visited.sizes.items() if size > 1}
        return row if visited.kind == "dense" and sizes == {list(visited.extents)[row.position]: row.size} else None
    return row


class _ByWords(Rewriter):
    def __init__(self, rows: Mapping[Op, _Row]) -> None:
        super().__init__()
        self._rows, self.whole = rows, dict[Op, set[Leaf]]()

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        if op not in self._rows:
            self.copy(op, args)
            return
        b, row = self.b, self._rows[op]
        index = op.loop.indices[row.position]
        with self._loop_over_words(op, args, row) as (first, begin, end):
            if not slice_bits(self, op, index, first, row.size, begin, end):
                with b.loop("for", (begin, end)) as (cell,):
                    self.values[index] = b.assume(b.add(first, cell), index.low, index.high)
                    self.rewrite(op.regions[0])
        self.whole[b.region[-1]] = row.words

    on_cells = on_parallel

    @contextmanager
    def _loop_over_words(self, op: Op, args: tuple[Op, ...], row: _Row) -> Iterator[tuple[Op, Op, Op]]:
        """Gives the coordinate of the word's first cell, and the begin and end of its cells that the loop visits."""
        b, old, dtype = self.b, op.loop.indices, op.loop.indices[row.position].dtype
        zero, size = b.const(dtype, 0), b.const(dtype, row.size)
        if op.kind == "cells" and op.loop.visited.is_sparse:
            node, parent = op.loop.visited, op.loop.visited.parent
            assert parent is not None
            new = {axis: Op("index", dtype).within(0, extent - 1) for axis, extent in parent.extents.items()}
            loop = b.emit("cells", void, (), replace(op.loop, indices=tuple(new.values()), node=parent), [])
            with b.inside(loop.regions[0]):
                self.values.update(zip(old, [new.get(axis, zero) for axis in node.extents]))
                yield b.mul(self.values[old[row.position]], size), zero, size
            return
        bounds = list(args or [b.const(index.dtype, end) for index in old for end in (index.low, index.high + 1)])
        begin, end = bounds[2 * row.position : 2 * row.position + 2]
        (first_word, before), (last_word, after) = b.divmod(begin, size), b.divmod(end, size)
        # An empty range must visit no word, since a store to one would activate it.
        has_tail = b.both(b.op("ne", after, 0), b.op("lt", begin, end))
        bounds[2 * row.position : 2 * row.position + 2] = first_word, b.add(last_word, b.cast(has_tail, dtype))
        with b.loop("parallel", bounds, op.loop) as indices:
            self.values.update(zip(old, indices))
            word = indices[row.position]
            own_begin = b.select(b.op("eq", word, first_word), before, 0)
            yield (
                b.mul(word, size),
                own_begin,
                size if after is zero else b.select(b.op("eq", word, last_word), after, size),
            )
