"""How WGSL holds each type: its literals, its bits and its conversions.

WGSL has no narrow types. An 8- or 16-bit integer is held, extended, in 32 bits, and an f16 as the f32 of its value.
"""

import math

import numpy as np

from ..._ir.dtypes import DType, Number, f16, f32, f64, i32, i64, u1, u32, u64

_SUFFIXES = {i32: "i", u32: "u", i64: "li", u64: "lu", f32: "f", f64: "lf"}


def register(dtype: DType) -> DType:
    if dtype.bits >= 32 or dtype is u1:
        return dtype
    return f32 if dtype.is_float else i32 if dtype.is_signed else u32


def type_name(dtype: DType) -> str:
    return "bool" if dtype is u1 else register(dtype).name


def word(dtype: DType) -> DType:
    """The unsigned type that holds a value's bits."""
    return u64 if dtype.bits == 64 else u32


def literal(dtype: DType, value: Number) -> str:
    if dtype is u1:
        return "true" if value else "false"
    held = register(dtype)
    if held.is_float and not _is_ordinary(held, value):
        # WGSL cannot spell these, and drivers fold operations on them as if they were ordinary numbers.
        bits = np.array(value, held.numpy).view(word(held).numpy).item()
        return f"bitcast<{held}>({bits:#x}{_SUFFIXES[word(held)]} ^ {word(held)}(args.zero))"
    if held.is_int and value == held.low < 0:
        return f"({literal(held, value + 1)} - {literal(held, 1)})"
    text = f"{value!r}{_SUFFIXES[held]}"
    return f"({text})" if value < 0 else text


def _is_ordinary(dtype: DType, value: Number) -> bool:
    if value == 0:
        return math.copysign(1, value) > 0
    return float(np.finfo(dtype.numpy).smallest_normal) <= abs(value) < math.inf


def narrowed(dtype: DType, x: str) -> str:
    """What is left of a result that was computed in the type's register."""
    if dtype.bits >= 32 or dtype is u1:
        return x
    if dtype is f16:
        return f"round_to_half({x})"
    return f"extractBits({x}, 0u, {dtype.bits}u)"


def reinterpreted(source: DType, target: DType, x: str) -> str:
    return x if source is target else f"bitcast<{target}>({x})"


def to_bits(dtype: DType, x: str) -> str:
    """The bytes that memory holds, in a `word` whose other bits are zero."""
    if dtype is u1:
        return f"u32({x})"
    if dtype is f16:
        return f"half_bits({x})"
    bits = reinterpreted(register(dtype), word(dtype), x)
    return f"({bits} & {(1 << dtype.bits) - 1:#x}u)" if dtype.bits < 32 and dtype.is_signed else bits


def from_bits(dtype: DType, bits: str) -> str:
    """The value in the lowest bytes of a `word`."""
    if dtype is u1:
        return f"(({bits} & 0xffu) != 0u)"
    if dtype is f16:
        return f"half_value({bits})"
    return narrowed(dtype, reinterpreted(word(dtype), register(dtype), bits))


def converted(source: DType, target: DType, x: str) -> str:
    """As `DType.convert`."""
    if source is target:
        return x
    held = register(target)
    if source is u1:
        return f"select({literal(target, target(0))}, {literal(target, target(1))}, {x})"
    if target.is_float:
        return narrowed(target, f"round_to_odd({x})" if (source, target) == (f64, f16) else f"{held}({x})")
    if source.is_float:
        return _saturated(register(source), target, x)
    source = register(source)
    if source.bits != held.bits:
        source = {i32: i64, i64: i32, u32: u64, u64: u32}[source]
        x = f"{source}({x})"
    return narrowed(target, reinterpreted(source, held, x))


def _saturated(source: DType, target: DType, x: str) -> str:
    # WGSL stops at the last float below the limit, not at the limit, and leaves a NaN undefined.
    low, high = (literal(source, float(limit)) for limit in (target.low, target.high + 1))
    value = f"select({register(target)}({x}), {literal(target, target.high)}, ({x} >= {high}))"
    value = f"select({value}, {literal(target, target.low)}, ({x} <= {low}))"
    return f"select({value}, {literal(target, 0)}, is_nan_{source}({x}))"
