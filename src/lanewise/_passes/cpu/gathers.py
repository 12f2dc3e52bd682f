"""Takes gathers out of inner loops, where they are most of the time of a search for neighbours."""

from __future__ import annotations

from collections.abc import Container
from contextlib import nullcontext
from itertools import pairwise

from ..._analysis.accesses import Accesses
from ..._analysis.invariants import Invariants
from ..._analysis.runs import find_runs
from ..._analysis.strides import strides_of
from ..._analysis.uniformity import Uniformity
from ..._ir.analysis import before_exits, walk
from ..._ir.bounds import clamp_of, split_constant
from ..._ir.nodes import Op, Region, Variable
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from .costs import NEAR

#: So many adjacent elements for each lane cost about as much to gather as one.
_AHEAD = 4
#: The most rows that one loop reads ahead in. Each takes `_AHEAD` vector registers.
_MOST_ROWS = 3


def _inner_loops(body: Region, parallel: Op) -> dict[Op, Invariants]:
    loops = [op for op in walk(parallel.regions[0]) if op.kind == "for"]
    read_only = Accesses(body).read_only if loops else set()
    return {loop: Invariants(loop, read_only) for loop in loops}


def hoist_invariant_loads(body: Region, parallel: Op) -> Region:
    """Loop-invariant code motion. LLVM leaves a gather in its loop, because the mask changes as lanes leave."""
    loops = _inner_loops(body, parallel)
    if not any(op.kind == "load" for found in loops.values() for op in found.ops):
        return body
    varying = Uniformity(body, parallel.loop.indices, keeps_step=True).varying
    return _Hoister({loop: _needed_by_loads(found.ops, varying) for loop, found in loops.items()}).run(body)


def _needed_by_loads(ops: Region, varying: Container[object]) -> Region:
    """LLVM hoists the rest by itself."""
    needed = {op for op in ops if op.kind == "load" and op in varying}
    for op in reversed(ops):
        if op in needed:
            needed.update(op.args)
    return [op for op in ops if op in needed]


class _Hoister(Rewriter):
    def __init__(self, invariants: dict[Op, Region]) -> None:
        super().__init__()
        self._invariants = invariants

    def rewrite(self, region: Region) -> None:
        super().rewrite([op for op in region if op not in self.values])

    def on_for(self, op: Op, args: tuple[Op, ...]) -> None:
        b, hoisted = self.b, [one for one in self._invariants.get(op, ()) if one not in self.values]
        # A lane with no iteration must not load: its index may be out of range, with a guard that was proven away.
        runs = b.op("lt", *args) if hoisted else b.true
        with nullcontext() if runs is b.true else b.when(runs):
            self.rewrite(hoisted)
            b.where = op.where or b.where
            self.copy(op, args)


def load_rows_ahead(body: Region, parallel: Op) -> Region:
    """Where each lane walks along a row of its own, one iteration in `_AHEAD` loads for the next ones too."""
    loops = _inner_loops(body, parallel)
    strides = strides_of(body, parallel.loop.indices[-1], set()) if loops else {}
    rows = {}
    for loop, invariants in loops.items():
        if not loop.loop.in_step and loop.args[1].high - loop.args[0].low >= _AHEAD:
            runs = find_runs(loop.regions[0], set(), _AHEAD)
            loads = [op for op in before_exits(loop.regions[0]) if _walks_a_row(op, invariants) and op not in runs]
            rows[loop] = [op for op in loads if strides.get(op.args[0], 0) > NEAR][:_MOST_ROWS]
    return _AheadLoader(rows).run(body) if any(rows.values()) else body


def _walks_a_row(op: Op, invariants: Invariants) -> bool:
    """Only a field has slack, in which to read past the last row's end."""
    if not (invariants.reads_fixed_memory(op) and isinstance(op.address.owner, Leaf)):
        return False
    (buffer, dtype, *_), (index, offset) = op.address, split_constant(op.args[0])
    if index is None or dtype.bits < 32 or op.args[1] in invariants.changing:
        return False
    if clamp := clamp_of(index):  # it may stand for a guard, and change only reads that are out of range
        if clamp.low + offset > -_AHEAD or clamp.high + offset < buffer.size // dtype.size:
            return False
        index = clamp.value
    return invariants.steps_by_one(index)


class _AheadLoader(Rewriter):
    def __init__(self, rows: dict[Op, list[Op]]) -> None:
        super().__init__()
        self._rows = rows
        #: For each load: its loop, and the values for this iteration and the next ones.
        self._queues: dict[Op, tuple[Op, list[Variable]]] = {}

    def on_for(self, op: Op, args: tuple[Op, ...]) -> None:
        for load in self._rows.get(op, ()):
            self._queues[load] = op, [self.b.variable("ahead", self.b.const(load.dtype, 0)) for _ in range(_AHEAD)]
        self.copy(op, args)

    def on_load(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op not in self._queues:
            return self.copy(op, args)
        b, (loop, queue), (index, guard) = self.b, self._queues[op], args
        count = b.op("sub", self.value(loop.loop.indices[0]), self.value(loop.args[0]))
        with b.when(b.op("eq", b.op("and", count, _AHEAD - 1), 0)):
            for distance, variable in enumerate(queue):
                b.set(variable, b.load(op.address, b.add(index, distance), guard))
        value = b.get(queue[0]).within(op.low, op.high)
        for variable, following in pairwise(queue):
            b.set(variable, b.get(following))
        return value
