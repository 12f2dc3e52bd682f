"""Dead code elimination: removes, in place, what no effect depends on."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..._ir.analysis import is_private, touched
from ..._ir.nodes import Op, Region
from ..._ir.operations import EFFECT, LOOPS

_NEEDED = frozenset({kind for kind, effect in EFFECT.items() if effect in ("writes", "collective")} | {"return"})


def prune(region: Region, keep_loops: bool = False) -> Region:
    """`keep_loops` is for before `find_waits` has run, when a `loop` with no effect may be a spin-wait."""
    parents: dict[Op, Op | None] = {}
    #: What becomes live with a variable or local array (its assignments) or with a loop (its exits).
    followers: dict[Any, list[Op]] = defaultdict(list)
    pending: list[Op] = []

    def scan(ops: Region, parent: Op | None, loop: Op | None) -> None:
        for op in ops:
            parents[op] = parent
            kind = op.kind
            if kind in ("set", "write", "update") and is_private(touched(op)):
                followers[touched(op)].append(op)
            elif kind in _NEEDED or (keep_loops and kind == "loop"):
                if kind != "call" or not op.function.is_pure:
                    pending.append(op)
            elif kind in ("break", "continue"):
                followers[loop].append(op)
            for inner in op.regions:
                scan(inner, op, op if kind in LOOPS else loop)

    scan(region, None, None)
    live: set[Op] = set()
    while pending:
        op = pending.pop()
        if op in live:
            continue
        live.add(op)
        pending += op.args
        if (parent := parents.get(op)) is not None:
            pending.append(parent)
        if op.kind in ("get", "read", "update"):
            pending += followers.pop(touched(op), ())
        elif op.regions:
            pending += followers.pop(op, ())

    def sweep(ops: Region) -> None:
        ops[:] = [op for op in ops if op in live]
        for op in ops:
            for inner in op.regions:
                sweep(inner)

    sweep(region)
    return region
