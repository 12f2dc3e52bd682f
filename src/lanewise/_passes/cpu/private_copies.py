"""Chooses the targets of scattered additions of which each thread gets a copy of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..._analysis.accesses import Accesses
from ..._analysis.strides import strides_of
from ..._ir.analysis import is_global_access, operator_of
from ..._ir.dtypes import DType, i32
from ..._ir.nodes import Array, Buffer, Op

MOST_TARGETS = 8
#: A buffer of at most this size is merged whole, and needs no flags.
_SMALL = 64 << 10


@dataclass(eq=False)
class CopiedTarget:
    buffer: Buffer
    dtype: DType
    additions: list[Op]
    #: A copy starts as zeros, so for "min" and "max" it holds each value's bits xor those of the identity.
    operator: str = "add"

    @property
    def has_flags(self) -> bool:
        return self.buffer.space == "argument" or self.buffer.size > _SMALL


def copied_targets(accesses: Accesses) -> list[CopiedTarget]:
    """What a task's loop only adds to, or scatters minima or maxima to, without using the old values."""
    targets: dict[tuple[Buffer, DType, str], CopiedTarget] = {}
    for found in accesses:
        if not found.only_accumulated() or (isinstance(found.place, Array) and found.place.strides):
            continue
        operator = operator_of(found.ops[0])
        if operator != "add" and not (operator in ("min", "max") and _scatters(found.ops, accesses)):
            continue
        buffer, dtype = found.ops[0].address[:2]
        if dtype.bits >= 32 and is_global_access(found.ops[0]) and all(op.args[0].dtype is i32 for op in found.ops):
            targets.setdefault(
                (buffer, dtype, operator), CopiedTarget(buffer, dtype, [], operator)
            ).additions += found.ops
    return sorted(targets.values(), key=lambda target: -len(target.additions))[:MOST_TARGETS]


def _scatters(ops: list[Op], accesses: Accesses) -> bool:
    assert accesses.loop is not None
    strides = strides_of(accesses.loop.regions[0], accesses.loop.loop.indices[-1], set())
    return not ops[0].address.buffer.is_pool and all(strides.get(op.args[0]) == math.inf for op in ops)
