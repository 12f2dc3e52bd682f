"""Chooses the targets of scattered additions of which each thread gets a copy of its own."""

from __future__ import annotations

from dataclasses import dataclass

from ..._analysis.accesses import Accesses
from ..._ir.analysis import is_global_access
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

    @property
    def has_flags(self) -> bool:
        return self.buffer.space == "argument" or self.buffer.size > _SMALL


def copied_targets(accesses: Accesses) -> list[CopiedTarget]:
    """What a task's loop only adds to, without using the old values."""
    targets: dict[tuple[Buffer, DType], CopiedTarget] = {}
    for found in accesses:
        if not found.only_accumulated("add") or (isinstance(found.place, Array) and found.place.strides):
            continue
        buffer, dtype = found.ops[0].address[:2]
        if dtype.bits >= 32 and is_global_access(found.ops[0]) and all(op.args[0].dtype is i32 for op in found.ops):
            targets.setdefault((buffer, dtype), CopiedTarget(buffer, dtype, [])).additions += found.ops
    return sorted(targets.values(), key=lambda target: -len(target.additions))[:MOST_TARGETS]
