"""Removes what no effect depends on.

The two modes emit everything that could be needed, and stand a refusal in for each value that they cannot compute.
So a kernel is refused only if its derivative really depends on such a value.
"""

from __future__ import annotations

from collections import defaultdict

from ..._errors import TaichiCompilationError, located
from ..._ir.analysis import exits, touched
from ..._ir.builder import Builder
from ..._ir.dtypes import DType, void
from ..._ir.nodes import Op, Place, Region
from ..._ir.operations import EFFECT, LOOPS
from .activity import is_temporary


def refusal(b: Builder, dtype: DType, reason: str) -> Op:
    """A value whose use is an error. With the type `void`, it is an error in any case."""
    return b.emit("refusal", dtype, (), reason)


def no_derivative(op: Op) -> str:
    if op.kind in ("call", "pick"):
        return "a ti.real_func that calls itself cannot be differentiated; write it as a loop"
    if op.kind == "bitcast":
        return "ti.bit_cast has no derivative, and this float is made from the bits of one that has"
    if op.kind == "update":
        return f"this atomic {op.attr.operator} on {op.attr.place.name} has no derivative"
    return f"the operation {op.kind} has no derivative"


def prune(body: Region) -> Region:
    parents: dict[Op, Op] = {}
    writers: defaultdict[Place, list[Op]] = defaultdict(list)
    pending: list[Op] = []

    def survey(region: Region, parent: Op | None) -> None:
        for op in region:
            if parent is not None:
                parents[op] = parent
            effect = EFFECT.get(op.kind)
            if effect == "control":
                for inner in op.regions:
                    survey(inner, op)
            elif effect == "writes" and is_temporary(touched(op)):
                writers[touched(op)].append(op)
            elif effect in ("writes", "collective") or op.dtype is void:
                pending.append(op)

    survey(body, None)
    live: set[Op] = set()
    while pending:
        op = pending.pop()
        if op in live:
            continue
        live.add(op)
        pending += op.args
        if op in parents:
            pending.append(parents[op])
        if op.kind in LOOPS:
            pending += exits(op.regions[0])
        elif op.kind in ("get", "read", "update"):
            pending += writers.pop(touched(op), ())
    _sweep(body, live)
    return body


def _sweep(region: Region, live: set[Op]) -> None:
    region[:] = [op for op in region if op in live]
    for op in region:
        if op.kind == "refusal":
            raise located(TaichiCompilationError(op.attr), op.where)
        for inner in op.regions:
            _sweep(inner, live)
