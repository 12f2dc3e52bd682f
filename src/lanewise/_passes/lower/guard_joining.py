"""Gives the writes to neighbouring cells one guard, so that a back end can still make them together.

A particle adds to a row of cells, and each has a guard of its own. The row is written under all of those, and a branch
that is seldom taken writes the cells of a row that is partly out of range.
"""

from __future__ import annotations

from collections import Counter

from ..._analysis.runs import Run, find_runs
from ..._ir.analysis import used_values, walk
from ..._ir.nodes import Op, Region
from ..._ir.rewriter import Rewriter
from .guards import all_of, follows_indices

#: The elements that the back ends write at once.
_TOGETHER = 4


def join_guards(body: Region) -> Region:
    used = used_values(body)
    runs = {
        op: run
        for region in (region for op in walk(body) for region in op.regions)
        for op, run in find_runs(region, used, 4 * _TOGETHER, any_guards=True).items()
        if op.kind != "load" and _gains(run)
    }
    return _Joiner(runs).run(body) if runs else body


def _gains(run: Run) -> bool:
    """Guards that follow the loop's indices are hoisted instead."""
    apart = sum(-(-count // _TOGETHER) for count in Counter(member.args[1] for member in run.members).values())
    return -(-len(run.members) // _TOGETHER) < apart and not follows_indices(run.anchor.args[0])


class _Joiner(Rewriter):
    def __init__(self, runs: dict[Op, Run]) -> None:
        super().__init__()
        self._runs = runs

    def on_store(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op not in self._runs:
            return self.copy(op, args)
        if (run := self._runs[op]).anchor is op:
            b, members = self.b, [(member, *map(self.value, member.args)) for member in run.members]
            whole = all_of(b, [guard for _, _, guard, _ in members])
            for member, index, _, value in members:
                self.copy(member, (index, whole, value))
            with b.when(b.negate(whole)):
                for member, *own in members:
                    self.copy(member, tuple(own))
        return None

    on_atomic = on_store
