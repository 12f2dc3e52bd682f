"""How a task of Metal or Vulkan uses each buffer, which decides how many bindings it needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..._analysis.runs import Run
from ..._ir.analysis import walk_calls
from ..._ir.dtypes import DType, u32
from ..._ir.nodes import Buffer, Op, Region
from .wide import width_of


class Use(NamedTuple):
    dtype: DType
    #: `load`, `store`, or `atomic` and its operator.
    kind: str
    operator: str

    @property
    def writes(self) -> bool:
        return self.kind != "load"


#: How each owner in each buffer is accessed. A shared buffer can have only one view, so its owner is None.
Uses = dict[tuple[Buffer, object], set[Use]]


def owner_in(buffer: Buffer, owner: object) -> tuple[Buffer, object]:
    return buffer, None if buffer.space in ("shared", "argument") else owner


class Vectors(NamedTuple):
    """Stands for the owners of all the vectors of this many words that a task loads from a buffer or stores in it."""

    width: int


def vectors_of(run: Run) -> tuple[Buffer, Vectors]:
    return run.anchor.address.buffer, Vectors(width_of(run))


def find_uses(body: Region, wide: Mapping[Op, Run]) -> Uses:
    uses: Uses = {}
    for op in walk_calls(body):
        if op in wide:
            uses.setdefault(vectors_of(wide[op]), set()).add(Use(u32, op.kind, ""))
        elif op.kind in ("load", "store", "atomic") and op.address.buffer.space != "local":
            address = op.address
            use = Use(address.dtype, op.kind, address.operator)
            uses.setdefault(owner_in(address.buffer, address.owner), set()).add(use)
    if any(op.kind == "subgroup_barrier" for op in walk_calls(body)):
        # Only an atomic is sure to see what another lane stored before that barrier.
        for found in uses.values():
            found |= {Use(use.dtype, "atomic", "load") for use in found if use.writes}
    return uses
