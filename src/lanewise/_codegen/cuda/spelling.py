"""How constants, pure operations and atomics are written in CUDA C++. Types keep the IR's names."""

from __future__ import annotations

import math

import numpy as np

from ..._ir.bounds import cannot_wrap
from ..._ir.dtypes import UNSIGNED, DType, Number, f16, f32, f64, i32, i64, u1, u32, u64
from ..._ir.nodes import Op

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shr": ">>"}
_MATH_NAMES = {"muladd": "fma", "abs": "fabs", "min": "fmin", "max": "fmax"}
_SUFFIXES = {i32: "", u32: "u", i64: "ll", u64: "ull", f32: "f", f64: ""}


def literal(dtype: DType, value: Number) -> str:
    if dtype is u1:
        return "true" if value else "false"
    if dtype is f16 or not math.isfinite(value):
        bits = UNSIGNED[dtype.bits]
        return f"bitcast<{dtype}>({literal(bits, np.array(value, dtype.numpy).view(bits.numpy).item())})"
    if dtype not in _SUFFIXES:
        return f"({dtype}){value}"
    if dtype.is_int and dtype.is_signed and value == dtype.low:  # C++ negates a positive literal, which would not fit
        return f"({value + 1}{_SUFFIXES[dtype]} - 1)"
    text = f"{dtype.convert(value)!r}{_SUFFIXES[dtype]}"
    return f"({text})" if text[0] == "-" else text


def expression(op: Op, args: list[str], fast_math: bool) -> str:
    """A pure operation on these operands. The caller converts the result to the operation's type."""
    if _clamps_at_zero(op):
        args = [f"({op.dtype})hidden_zero()" if arg.kind == "const" else text for arg, text in zip(op.args, args)]
    if op.kind == "select":
        return "{} ? {} : {}".format(*args)
    if op.kind == "bitcast":
        return f"bitcast<{op.dtype}>({args[0]})"
    dtype = op.args[0].dtype
    if dtype is f16:
        dtype, args = f32, [f"widen({arg})" for arg in args]
    if op.kind == "cast":
        return _cast(args[0], dtype, op.dtype)
    if op.kind in _COMPARISONS:
        return f" {_COMPARISONS[op.kind]} ".join(args)
    if dtype.is_int:
        return _integer(op, args)
    text = _float(op, dtype, args, fast_math)
    return f"narrow({text})" if op.dtype is f16 else text


def _clamps_at_zero(op: Op) -> bool:
    """The assembler fuses that with a `min` from compute capability 9.0 on, and then compares the result wrongly."""
    if op.kind not in ("max", "select") or not (op.dtype.is_int and op.dtype.is_signed and op.dtype.bits <= 32):
        return False
    zeros, others = ([arg for arg in op.args[-2:] if (arg.kind == "const") == is_const] for is_const in (True, False))
    return len(zeros) == 1 and zeros[0].number == 0 and (op.kind == "max" or others[0] in op.args[0].args)


def _cast(value: str, source: DType, target: DType) -> str:
    if target is f16:
        return f"narrow({value})" if source.is_float else f"narrow((f32){value})"
    if source.is_int or target.is_float:
        return f"({target}){value}"
    if target.bits >= 32:
        return f"to_{target}({value})"
    return f"min(max(to_i32({value}), {target.low}), {target.high})"


def _float(op: Op, dtype: DType, args: list[str], fast_math: bool) -> str:
    suffix = _SUFFIXES[dtype]
    if op.kind in _ARITHMETIC:
        return f" {_ARITHMETIC[op.kind]} ".join(args)
    if op.kind == "neg":
        return f"-{args[0]}"
    if op.kind == "div":
        return ("__fdiv_rn({}, {})" if op.must_round and dtype is f32 else "{} / {}").format(*args)
    if op.kind == "rsqrt" and not fast_math:
        return f"1 / sqrt{suffix}({args[0]})"
    if fast_math and dtype is f32 and op.kind in ("sin", "cos"):
        return f"quick_{op.kind}({args[0]})"
    if fast_math and dtype is f32 and op.kind in ("sqrt", "rsqrt") and _is_never_subnormal(op.args[0]):
        return f"normal_{op.kind}({args[0]})"
    return f"{_MATH_NAMES.get(op.kind, op.kind)}{suffix}({', '.join(args)})"


def _is_never_subnormal(op: Op) -> bool:
    """A sum with a constant is 0, or at least 2^-48 of that constant even where a fused product cancels it."""
    return op.kind in ("add", "muladd") and op.args[-1].kind == "const" and abs(op.args[-1].number) > 2.0**-70


def _integer(op: Op, args: list[str]) -> str:
    kind, dtype = op.kind, op.dtype
    # Signed overflow is undefined in C++, so what may wrap is computed without a sign.
    word = u64 if dtype.bits == 64 else u32
    a, b = args[0], args[-1]
    if kind in _ARITHMETIC:
        return f"{a} {_ARITHMETIC[kind]} {b}" if cannot_wrap(op) else f"({word}){a} {_ARITHMETIC[kind]} ({word}){b}"
    if kind in _BITWISE:
        return f"{a} {_BITWISE[kind]} {b}"
    match kind:
        case "neg":
            return f"0 - ({word}){a}"
        case "abs":
            return f"{a} < 0 ? 0 - ({word}){a} : ({word}){a}" if dtype.is_signed else a
        case "min" | "max":
            return f"{kind.title()}::of({a}, {b})"
        case "shl":
            return f"({word}){a} << {b}"
        case "quot" | "rem":
            sign = f"({word})" if all(arg.low >= 0 for arg in op.args) else ""  # unsigned division is quicker
            return f"{sign}{a} {'/' if kind == 'quot' else '%'} {sign}{b}"
    intrinsic = {"popcnt": "__popc", "clz": "__clz"}[kind] + ("ll" if word is u64 else "")
    padding = f" - {32 - dtype.bits}" if kind == "clz" and dtype.bits < 32 else ""
    return f"{intrinsic}(({UNSIGNED[dtype.bits]}){a}){padding}"


def atomic(operator: str, dtype: DType, pointer: str, operands: list[str], is_local: bool) -> str:
    """An atomic operation that gives the old value."""
    if operator == "load":
        return f"*({pointer})" if is_local else f"atomic_load({pointer})"
    arguments = ", ".join([pointer, *operands])
    if is_local:
        return f"local_cas({arguments})" if operator == "cas" else f"local_apply<{operator.title()}>({arguments})"
    name = {"cas": "atomicCAS", "exchange": "atomicExch"}.get(operator, f"atomic{operator.title()}")
    if dtype.bits >= 32 and operator != "mul":
        if dtype.is_int if operator in ("min", "max") else operator == "add" and dtype.is_float:
            return f"{name}({arguments})"
        if operator not in ("min", "max"):  # the rest do not care what the bits mean
            bits = UNSIGNED[dtype.bits]
            words = ", ".join(f"bitcast<{bits}>({operand})" for operand in operands)
            return f"bitcast<{dtype}>({name}(({bits}*)({pointer}), {words}))"
    return f"narrow_cas({arguments})" if operator == "cas" else f"atomic_apply<{operator.title()}>({arguments})"
