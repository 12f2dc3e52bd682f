"""Errors for what has no derivative.

Both modes emit every derivative that could be needed. For one that they cannot compute they emit a placeholder, a
`refusal`, which is an error only if it survives dead code elimination. So a kernel is refused only if its derivative
really depends on such a value.
"""

from __future__ import annotations

from ..._errors import TaichiCompilationError, located
from ..._ir.analysis import walk
from ..._ir.builder import Builder
from ..._ir.dtypes import DType
from ..._ir.nodes import Op, Region
from ..scalar.prune import prune


def refusal(b: Builder, dtype: DType, reason: str) -> Op:
    """A value whose use is an error."""
    return b.emit("refusal", dtype, (), reason)


def refused(op: Op, reason: str) -> TaichiCompilationError:
    return located(TaichiCompilationError(reason), op.where)


def no_derivative(op: Op) -> str:
    if op.kind in ("call", "pick"):
        return "a ti.real_func that calls itself cannot be differentiated; write it as a loop"
    if op.kind == "bitcast":
        return "ti.bit_cast has no derivative, and this float is made from the bits of one that has"
    if op.kind == "update":
        return f"this atomic {op.access.operator} on {op.access.place.name} has no derivative"
    return f"the operation {op.kind} has no derivative"


def prune_or_refuse(body: Region) -> Region:
    for op in walk(prune(body)):
        if op.kind == "refusal":
            raise refused(op, str(op.attr))
    return body
