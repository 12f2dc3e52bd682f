"""In scalar code, an index is kept in range by a branch that is all but never taken, so no access waits for a clamp."""

from __future__ import annotations

from ..._ir.analysis import walk
from ..._ir.bounds import Clamp, clamp_of, split_constant
from ..._ir.dtypes import UNSIGNED
from ..._ir.nodes import Op, Region
from .arithmetic import combine, select
from .lanes import Lanes
from .text import constant, type_of


def index_clamps(region: Region) -> dict[Op, Clamp]:
    """Those in `while` loops, where one access tends to lead to the next. LLVM may vectorise other loops.

    The index of a write to a local array is a choice between its clamp and a spare element.
    """
    loops = (op for op in walk(region) if op.kind == "loop")
    accesses = (op for loop in loops for op in walk(loop.regions[0]) if op.kind in ("load", "store"))
    indices = filter(None, (split_constant(op.args[0])[0] for op in accesses))
    return {op: clamp for op in indices if (clamp := clamp_of(op.args[1] if op.kind == "select" else op))}


def clamp_by_branch(lanes: Lanes, op: Op, clamp: Clamp) -> str:
    w, unsigned, type_name = lanes.w, UNSIGNED[op.dtype.bits], type_of(op.dtype)
    value, low, high = lanes.scalar(clamp.value), constant(op.dtype, clamp.low), constant(op.dtype, clamp.high)
    span = constant(unsigned, clamp.high - clamp.low)
    is_usual = combine(w, "le", unsigned, 0, combine(w, "sub", unsigned, 0, value, low), span)
    if op.kind == "select":
        is_usual = w(f"and i1 {is_usual}, {lanes.scalar(op.args[0])}")
    result = w.slot(type_name, value)
    with lanes.when(w(f"call i1 @llvm.expect(i1 {w(f'xor i1 {is_usual}, true')}, i1 false)")):
        index = combine(w, "min", op.dtype, 0, combine(w, "max", op.dtype, 0, value, low), high)
        if op.kind == "select":
            index = select(w, lanes.scalar(op.args[0]), 0, type_name, index, lanes.scalar(op.args[2]))
        hidden = w.slot(type_name)  # or LLVM turns the branch back into a choice
        w.do(f"store volatile {type_name} {index}, ptr {hidden}")
        w.do(f"store {type_name} {w(f'load volatile {type_name}, ptr {hidden}')}, ptr {result}")
    return w(f"load {type_name}, ptr {result}")
