"""Operations across the lanes of a vector."""

from __future__ import annotations

from ..._ir.dtypes import DType
from ..._ir.nodes import Op
from ..._ir.operations import identity
from .arithmetic import by_class, combine
from .lanes import Lanes
from .text import constant, type_of

_REDUCTIONS = {
    "add": ("add", "add", "fadd"),
    "mul": ("mul", "mul", "fmul"),
    "min": ("smin", "umin", "fmin"),
    "max": ("smax", "umax", "fmax"),
}


def neutral(operator: str, dtype: DType, width: int) -> str:
    return constant(dtype, identity(operator, dtype), width)


def reduce(lanes: Lanes, operator: str, dtype: DType, vector: str, mask: str | None) -> str:
    element, vector_type = type_of(dtype), type_of(dtype, lanes.width)
    vector = lanes.blend(mask, vector_type, vector, neutral(operator, dtype, lanes.width))
    name = by_class(_REDUCTIONS[operator], dtype) if operator in _REDUCTIONS else operator
    if name in ("fadd", "fmul"):
        start = f"{element} {neutral(operator, dtype, 0)}"
        return lanes.w(f"call reassoc {element} @llvm.vector.reduce.{name}({start}, {vector_type} {vector})")
    return lanes.w(f"call {element} @llvm.vector.reduce.{name}({vector_type} {vector})")


def shifted_up(lanes: Lanes, operator: str, dtype: DType, vector: str, distance: int) -> str:
    width = lanes.width
    picks = [lane - distance if lane >= distance else width for lane in range(width)]
    return lanes.w.shuffle(type_of(dtype, width), vector, neutral(operator, dtype, width), picks)


def scan(lanes: Lanes, operator: str, dtype: DType, vector: str, mask: str | None) -> str:
    width = lanes.width
    vector = lanes.blend(mask, type_of(dtype, width), vector, neutral(operator, dtype, width))
    for step in range(width.bit_length() - 1):
        vector = combine(lanes.w, operator, dtype, width, shifted_up(lanes, operator, dtype, vector, 1 << step), vector)
    return vector


def _as_i64(lanes: Lanes, bits: str) -> str:
    return bits if lanes.width == 64 else lanes.w(f"zext i{lanes.width} {bits} to i64")


def collective(lanes: Lanes, op: Op) -> str:
    w, width = lanes.w, lanes.width
    if op.kind == "ballot":
        return _as_i64(lanes, lanes.bits(lanes.both(lanes.mask, lanes.vector(op.args[0]))))
    if width == 1:
        return lanes.scalar(op.args[0])
    if op.kind == "shuffle":
        return _shuffle(lanes, op)
    if op.kind == "subgroup_reduce" and op.operator == "add" and op.args[0].low == op.args[0].high == 1:
        count = w(f"call i64 @llvm.ctpop(i64 {_as_i64(lanes, lanes.bits(lanes.mask))})")
        return count if op.dtype.bits == 64 else w(f"trunc i64 {count} to {type_of(op.dtype)}")
    run = scan if op.kind == "subgroup_scan" else reduce
    return run(lanes, op.operator, op.dtype, lanes.vector(op.args[0]), lanes.mask)


def _shuffle(lanes: Lanes, op: Op) -> str:
    w, width, (value, source) = lanes.w, lanes.width, op.args
    if value not in lanes.varying:
        return lanes.operand(value, lanes.width_of(op))
    # A lane that is off may hold poison, which must not spread.
    vector = type_of(op.dtype, width)
    frozen = w(f"freeze {vector} {lanes.vector(value)}")
    if source not in lanes.varying:
        return w(f"extractelement {vector} {frozen}, i32 {w(f'and i32 {lanes.scalar(source)}, {width - 1}')}")
    pattern = lanes.patterns.of(source)
    if pattern and all(lane.kind == "const" for lane in pattern):
        return w.shuffle(vector, frozen, "poison", [lane.integer % width for lane in pattern])
    sources, result = w(f"and <{width} x i32> {lanes.vector(source)}, splat (i32 {width - 1})"), "poison"
    for lane in range(width):
        picked = w(
            f"extractelement {vector} {frozen}, i32 {w(f'extractelement <{width} x i32> {sources}, i32 {lane}')}"
        )
        result = w(f"insertelement {vector} {result}, {type_of(op.dtype)} {picked}, i32 {lane}")
    return result
