"""Makes one task of two, if each iteration of the second needs only the same iteration of the first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._analysis.accesses import Accesses, coordinates
from ..._analysis.aliasing import may_alias
from ..._ir.analysis import exits, touched, walk
from ..._ir.builder import Builder
from ..._ir.dtypes import UNSIGNED, i32, u32
from ..._ir.nodes import ZERO_WORD, Array, Op, Region, Task
from ..._ir.operations import PARALLEL_LOOPS
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from ..scalar.prune import prune
from ..scalar.simplify import simplify


def parallel_loop_of(task: Task) -> Op | None:
    return next((op for op in task.body if op.kind in PARALLEL_LOOPS), None)


def merged(first: Task, second: Task, conflicts: Sequence[Any]) -> Task | None:
    """Both are serial, or loops over the same indices. `conflicts` are the places on which the second depends."""
    body = _concatenated(first, second)
    if parallel_loop_of(first):
        found = Accesses(body)
        if not all(
            found[place].is_independent and found.in_loop.issuperset(found[place].all_ops) for place in conflicts
        ):
            return None
    task = replace(first, body=simplify(body, if_convert=False))
    if loop := parallel_loop_of(task):
        _drop_overwritten(loop)
    prune(task.body)
    draws = any(op.kind == "random" for op in walk(second.body))
    return replace(task, random_stream=second.random_stream) if draws else task


def _concatenated(first: Task, second: Task) -> Region:
    one, two = parallel_loop_of(first), parallel_loop_of(second)
    b = Builder()
    later = _Shielded(b, first.body)
    if one is None or two is None:
        Rewriter(b).rewrite(first.body)
        later.rewrite(second.body)
        return b.region
    earlier, at_one, at_two = _WithSecondBody(b, two, later), first.body.index(one), second.body.index(two)
    earlier.rewrite(first.body[:at_one])
    later.rewrite(second.body[:at_two])
    earlier.rewrite(first.body[at_one:])
    later.rewrite(second.body[at_two + 1 :])
    return b.region


class _WithSecondBody(Rewriter):
    def __init__(self, builder: Builder, second: Op, rewriter: Rewriter) -> None:
        super().__init__(builder)
        self._second, self._rewriter = second, rewriter

    def rewrite_body(self, op: Op, region: Region) -> None:
        self.rewrite(region)
        if op.kind in PARALLEL_LOOPS:
            self._rewriter.values.update(zip(self._second.loop.indices, map(self.value, op.loop.indices)))
            self._rewriter.rewrite(self._second.regions[0])


class _Shielded(Rewriter):
    """Hides from the device's compiler that the second task has floats in common with the first.

    It would otherwise fold a stored constant, or on a driver that contracts join a stored product to a sum, and round
    otherwise than with two tasks. So each such float is combined with a zero that is read from memory.
    """

    def __init__(self, builder: Builder, first: Region) -> None:
        super().__init__(builder)
        ops = list(walk(first))
        self._places, self._used = {touched(op) for op in ops}, {arg for op in ops for arg in op.args}
        # The factor tells this zero from those of the tasks that were merged before.
        self._zero = builder.cast(builder.mul(builder.read(ZERO_WORD, builder.const(i32, 0)), 2 * len(ops) + 1), u32)

    def _hidden(self, value: Op) -> Op:
        b, bits = self.b, UNSIGNED[value.dtype.bits]
        return b.bitcast(b.op("xor", b.bitcast(value, bits), b.cast(self._zero, bits)), value.dtype)

    def value(self, op: Op) -> Op:
        new = super().value(op)
        return self._hidden(new) if op.kind == "param" and op.dtype.is_float and op in self._used else new

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        new = self.copy(op, args)
        is_shared = op.dtype.is_float and any(may_alias(op.access.place, place) for place in self._places)
        return self._hidden(new) if new and is_shared else new

    def on_cast(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        new = self.copy(op, args)
        return self._hidden(new) if new and op.dtype.is_float and args[0].dtype.is_int else new


def _drop_overwritten(loop: Op) -> None:
    """Removes the writes that a later one replaces before anything reads them."""
    replaced: set[tuple[Any, tuple[Op, ...]]] = set()
    kept = []
    for op in reversed(loop.regions[0]):
        if op.kind == "write":
            if (cell := (op.access.place, coordinates(op))) in replaced:
                continue
            if _is_in_range(op, loop):  # or its line must still be reported
                replaced.add(cell)
        elif any(exits([op])):
            replaced.clear()
        else:
            seen = [inner.access.place for inner in walk([op]) if inner.kind in ("read", "update")]
            replaced -= {cell for place in seen for cell in replaced if may_alias(cell[0], place)}
        kept.append(op)
    loop.regions[0][:] = kept[::-1]


def _is_in_range(write: Op, loop: Op) -> bool:
    place, ends = write.access.place, dict(zip(loop.loop.indices, loop.args[1::2]))
    if isinstance(place, Leaf) and not place.is_sparse:
        return all(0 <= c.low and c.high < size for c, size in zip(write.args, (*place.node.shape, place.components)))
    return isinstance(place, Array) and all(
        0 <= c.low and (c.high < extent.low or ends.get(c) is extent) for c, extent in zip(write.args, place.extents)
    )
