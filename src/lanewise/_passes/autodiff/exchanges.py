"""The adjoints of the operations by which a subgroup's lanes exchange values."""

from __future__ import annotations

from ..._ir.builder import Builder
from ..._ir.dtypes import i32
from ..._ir.nodes import Op

EXCHANGES = frozenset({"shuffle", "subgroup_reduce", "subgroup_scan"})


def exchanged_back(b: Builder, op: Op, seed: Op, args: tuple[Op, ...]) -> Op | None:
    """The adjoint of the operand, from that of the result. None if there is no rule."""

    def total(value: Op, kind: str = "subgroup_reduce", operator: str = "add") -> Op:
        return b.emit(kind, value.dtype, (value,), operator)

    lane = b.pure("lane_id", i32)
    if op.kind == "shuffle":
        own = b.variable("adjoint", b.const(seed.dtype, 0))
        with b.count(b.pure("subgroup_size", i32)) as source:
            taken = total(b.select(b.op("eq", args[1], source), seed, 0))
            b.set(own, b.select(b.op("eq", lane, source), taken, b.get(own)))
        return b.get(own)
    if op.operator == "add":
        earlier = b.op("sub", total(seed, "subgroup_scan"), seed) if op.kind == "subgroup_scan" else None
        return b.op("sub", total(seed), earlier) if earlier else total(seed)
    if op.kind == "subgroup_reduce" and op.operator in ("min", "max"):
        best = total(args[0], operator=op.operator)
        winner = total(b.select(b.op("eq", args[0], best), lane, i32.high), operator="min")
        return b.select(b.op("eq", lane, winner), total(seed), 0)
    return None
