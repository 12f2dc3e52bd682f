"""Unroll and jam: a GPU's thread runs several iterations in lockstep, which share the loads of an inner loop."""

from __future__ import annotations

import itertools

from ..._analysis.extents import axes, is_constant
from ..._analysis.uniformity import Uniformity
from ..._ir.analysis import is_global_access, is_warning, touched, walk
from ..._ir.dtypes import void
from ..._ir.nodes import Op, Region, Task, Variable
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter

_LONGEST_BODY = 200


def may_jam(task: Task, axis: int, count: int) -> bool:
    """Whether `count` iterations along this negative axis take the same way, and share a load in an inner loop."""
    loop = task.loop
    assert loop is not None
    if len(loop.loop.indices) < -axis:
        return False
    (begin, end), ops = axes(loop)[axis], list(walk(loop.regions[0]))
    if not is_constant(begin, end) or begin.integer % count or end.integer % count or len(ops) > _LONGEST_BODY:
        return False
    outside = {touched(op) for op in task.body}
    for op in ops:
        is_plain = EFFECT[op.kind] == "pure" or op.kind in ("for", "if") or is_global_access(op)
        if op.kind == "pick" or not (is_plain or (op.kind in ("get", "set") and op.variable not in outside)):
            return False
    everything = Uniformity(task.body, loop.loop.indices)
    if any(op in everything.divergent for op in ops):
        return False
    varying = Uniformity(task.body, [loop.loop.indices[axis]]).varying
    inner = walk(op for op in ops if op.kind == "for")
    return any(op.kind == "load" and op not in varying and not is_warning(op) for op in inner)


def jammed(task: Task) -> Region:
    return _Jammer(task.choice.jam).run(task.body)


class _Copy(Rewriter):
    """One of the iterations, with variables of its own."""

    def __init__(self, outer: Rewriter) -> None:
        super().__init__(outer.b)
        self.values, self._variables = dict(outer.values), dict[Variable, Variable]()

    def on_get(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        own = self._variables.setdefault(op.variable, Variable(op.variable.name, op.variable.dtype))
        new = self.b.emit(op.kind, op.dtype, args, own)
        return None if op.dtype is void else new

    on_set = on_get


class _Jammer(Rewriter):
    def __init__(self, counts: tuple[int, ...]) -> None:
        super().__init__()
        self._counts = counts

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        b, rank = self.b, len(op.loop.indices)
        counts = (1,) * (rank - 2) + self._counts[-rank:]
        bounds = [b.divmod(bound, counts[position // 2])[0] for position, bound in enumerate(args)]
        with b.loop("parallel", bounds, op.loop) as groups:
            copies = []
            for offsets in itertools.product(*map(range, counts)):
                copies.append(copy := _Copy(self))
                for index, group, count, offset in zip(op.loop.indices, groups, counts, offsets):
                    copy.values[index] = b.add(b.mul(group, count), offset)
            self._in_lockstep(op.regions[0], copies)

    def _in_lockstep(self, region: Region, copies: list[_Copy]) -> None:
        b, first = self.b, copies[0]
        for op in region:
            if op.kind == "for":
                with b.loop("for", [first.value(bound) for bound in op.args], op.loop) as (index,):
                    for copy in copies:
                        copy.values[op.loop.indices[0]] = index
                    self._in_lockstep(op.regions[0], copies)
            elif op.kind == "if":
                for side, target in zip(op.regions, b.branch(first.value(op.args[0]))):
                    with b.inside(target):
                        self._in_lockstep(side, copies)
            else:
                loaded: dict[tuple[Op, ...], Op] = {}
                for copy in copies:
                    if op.kind == "load" and (key := tuple(map(copy.value, op.args))) in loaded:
                        copy.values[op] = loaded[key]
                        continue
                    copy.rewrite([op])
                    if op.kind == "load":
                        loaded[key] = copy.value(op)
