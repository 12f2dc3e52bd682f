"""The spelling of each pure operation, for scalars and vectors alike."""

from __future__ import annotations

from collections.abc import Sequence

from ..._ir.dtypes import DType, f16, f32, u1
from ..._ir.nodes import Op
from .text import Writer, constant, type_of

#: For signed, unsigned and floating-point operands.
_INSTRUCTIONS = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": ("", "", "fdiv"),
    "quot": ("sdiv", "udiv", ""),
    "rem": ("srem", "urem", ""),
    "and": ("and", "and", ""),
    "or": ("or", "or", ""),
    "xor": ("xor", "xor", ""),
    "shl": ("shl", "shl", ""),
    "shr": ("ashr", "lshr", ""),
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
    "lt": ("icmp slt", "icmp ult", "fcmp olt"),
    "le": ("icmp sle", "icmp ule", "fcmp ole"),
}
_INTRINSICS = {
    "min": ("smin", "umin", "minnum"),
    "max": ("smax", "umax", "maxnum"),
    "popcnt": ("ctpop", "ctpop", ""),
    "abs": ("abs", "", "fabs"),
    "clz": ("ctlz", "ctlz", ""),
    **{name: ("", "", name) for name in ("fma", "floor", "ceil", "trunc", "round", "sqrt")},
    "muladd": ("", "", "fmuladd"),
}


def by_class(names: tuple[str, str, str], dtype: DType) -> str:
    return names[2 if dtype.is_float else 0 if dtype.is_signed else 1]


def combine(w: Writer, kind: str, dtype: DType, width: int, *args: str, flags: str = "") -> str:
    """An operation whose operands all have one type."""
    type_name = type_of(dtype, width)
    if kind in _INSTRUCTIONS:
        return w(f"{by_class(_INSTRUCTIONS[kind], dtype)}{flags} {type_name} {args[0]}, {args[1]}")
    name = by_class(_INTRINSICS[kind], dtype)
    operands = ", ".join([f"{type_name} {arg}" for arg in args]) + (", i1 false" if name in ("abs", "ctlz") else "")
    return w(f"call{flags} {type_name} @llvm.{name}({operands})") if name else args[0]


def select(w: Writer, condition: str, condition_width: int, type_name: str, then: str, otherwise: str) -> str:
    return w(f"select {type_of(u1, condition_width)} {condition}, {type_name} {then}, {type_name} {otherwise}")


def spell(w: Writer, op: Op, width: int, args: Sequence[str], fast_math: bool, in_any_order: bool = False) -> str:
    kind, dtype, source = op.kind, op.dtype, op.args[-1].dtype
    type_name = type_of(dtype, width)
    match kind:
        case "select":
            return select(w, args[0], width, type_name, args[1], args[2])
        case "cast":
            return cast(w, args[0], source, dtype, width)
        case "bitcast":
            return w(f"bitcast {type_of(source, width)} {args[0]} to {type_name}")
        case "neg":
            return w(f"fneg {type_name} {args[0]}" if dtype.is_float else f"sub {type_name} zeroinitializer, {args[0]}")
        case "rsqrt":
            root = combine(w, "sqrt", dtype, width, args[0])
            return combine(w, "div", dtype, width, constant(dtype, 1.0, width), root)
    flags = ""
    if fast_math and dtype.is_float:
        by_reciprocal = kind == "div" and op.args[1].kind == "const" and not op.must_round
        flags = " arcp" * by_reciprocal + " reassoc" * in_any_order
    return combine(w, kind, source, width, *args, flags=flags)


def estimated_rsqrt(w: Writer, value: str, width: int) -> str:
    """AVX-512's 14 bits and a Newton step, which is within 2 ulp and spares the divider."""
    vector, register = type_of(f32, width), type_of(f32, 16)
    if not width:
        return w(f"extractelement {register} {estimated_rsqrt(w, w.broadcast('float', value, 16), 16)}, i32 0")
    if width < 16:
        padded = w.shuffle(vector, value, "poison", [lane % width for lane in range(16)])
        return w.shuffle(register, estimated_rsqrt(w, padded, 16), "poison", range(width))
    parts = [w.shuffle(vector, value, "poison", range(start, start + 16)) for start in range(0, width, 16)]
    call = f"call {register} @llvm.x86.avx512.rsqrt14.ps.512"
    estimates = [w(f"{call}({register} {part}, {register} zeroinitializer, i16 -1)") for part in parts]
    y = w.concatenate("float", estimates, 16)[0]
    negated = w(f"fneg {vector} {combine(w, 'mul', f32, width, value, y)}")
    error = combine(w, "fma", f32, width, negated, y, constant(f32, 1.0, width))
    better = combine(w, "fma", f32, width, combine(w, "mul", f32, width, y, constant(f32, 0.5, width)), error, y)
    # The step makes a NaN of 0 and of infinity, where the estimate is exact.
    return select(w, w(f"fcmp uno {vector} {better}, {better}"), width, vector, y, better)


def cast(w: Writer, value: str, source: DType, target: DType, width: int) -> str:
    if f16 in (source, target) and f32 not in (source, target):  # the others would call the compiler's own library
        return cast(w, cast(w, value, source, f32, width), f32, target, width)
    if source.is_float and target.is_int:
        return _saturated(w, value, source, target, width)
    if source.is_float:
        instruction = "fpext" if target.bits > source.bits else "fptrunc"
    elif target.is_float:
        instruction = "sitofp" if source.is_signed else "uitofp"
    elif source.bits == target.bits:
        return value
    else:
        instruction = "trunc" if target.bits < source.bits else "sext" if source.is_signed else "zext"
    return w(f"{instruction} {type_of(source, width)} {value} to {type_of(target, width)}")


def saturates_on_arm(source: DType, target: DType) -> bool:
    """Whether one instruction makes this cast there."""
    return source.is_float and target.is_int and source.bits == target.bits >= 32


def saturated_by_llvm(w: Writer, value: str, source: DType, target: DType, width: int) -> str:
    name = "fptosi" if target.is_signed else "fptoui"
    return w(f"call {type_of(target, width)} @llvm.{name}.sat({type_of(source, width)} {value})")


def _saturated(w: Writer, value: str, source: DType, target: DType, width: int) -> str:
    # llvm.fptosi.sat means the same, but x86 does it lane by lane.
    real, whole = type_of(source, width), type_of(target, width)
    result = w(f"{'fptosi' if target.is_signed else 'fptoui'} {real} {value} to {whole}")
    for test, bound, replacement in (
        ("oge", target.high + 1, target.high),
        ("ole", target.low, target.low),
        ("uno", 0, 0),
    ):
        outside = w(f"fcmp {test} {real} {value}, {constant(source, float(bound), width)}")
        result = select(w, outside, width, whole, constant(target, replacement, width), result)
    return result
