"""The value of each pure operation. It shares no code with the builder's folding, so that each can test the other."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ..dtypes import DType, Number
from .faults import UNDEFINED, InterpreterError


def _wrapped(value: int, dtype: DType) -> int:
    value &= (1 << dtype.bits) - 1
    return value - (1 << dtype.bits) if value > dtype.high else value


def _rounded(value: float, dtype: DType) -> float:
    """For + - * / and sqrt, rounding to f64 first changes nothing, as f64 has over twice the digits."""
    try:
        return from_bytes(to_bytes(value, dtype), dtype)
    except OverflowError:
        return math.copysign(math.inf, value)


def _rounded_once(exact: Fraction, dtype: DType) -> float:
    try:
        nearest = float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    if dtype.bits < 64 and nearest != exact and not struct.pack("<d", nearest)[0] & 1:
        # Rounding to odd keeps the second rounding from seeing a tie that is not there.
        nearest = math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return _rounded(nearest, dtype)


def to_bytes(value: Number, dtype: DType) -> bytes:
    return struct.pack("<" + dtype.struct_code, value)


def from_bytes(data: bytes | bytearray, dtype: DType) -> Any:
    return struct.unpack("<" + dtype.struct_code, data)[0]


def _quot(dtype: DType, a: int, b: int) -> int:
    if b == 0 or (a, b) == (dtype.low, -1):
        raise InterpreterError(f"dividing {a} by {b} traps")
    return math.trunc(Fraction(a, b))


def _count(dtype: DType, count: int) -> int:
    if not 0 <= count < dtype.bits:
        raise InterpreterError(f"a shift by {count} is undefined")
    return count


def _fma(dtype: DType, a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return _rounded_once(exact, dtype) if exact else a * b + c  # which has the right sign of zero


def _round(x: float) -> float:
    fraction, whole = math.modf(x)
    return whole + math.copysign(abs(fraction) >= 0.5, x)


def _quietly(function: Callable[..., Any]) -> Callable[..., float]:
    """NumPy gives an infinity or a NaN where Python raises."""

    def call(*args: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*args))

    return call


_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_SHARED: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
}
_INTEGER: dict[str, Callable[..., Any]] = _SHARED | {
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_FLOAT: dict[str, Callable[..., Any]] = _SHARED | {
    "detach": operator.pos,
    "substitute": lambda _, value: value,
    "round": _round,
    "div": _quietly(np.divide),
    "min": _quietly(np.fmin),
    "max": _quietly(np.fmax),
    "rsqrt": _quietly(lambda x: 1 / np.sqrt(x)),
    "asin": _quietly(np.arcsin),
    "acos": _quietly(np.arccos),
    "atan2": math.atan2,
    "pow": _quietly(np.float_power),
    **{name: _quietly(getattr(np, name)) for name in "fmod floor ceil trunc sqrt sin cos tan tanh exp log".split()},
}
#: These take the type first.
_TYPED: dict[str, Callable[..., Any]] = {
    "quot": _quot,
    "rem": lambda dtype, a, b: a - b * _quot(dtype, a, b),
    "shl": lambda dtype, a, count: a * 2 ** _count(dtype, count),
    "shr": lambda dtype, a, count: a // 2 ** _count(dtype, count),
    "popcnt": lambda dtype, a: (a % 2**dtype.bits).bit_count(),
    "clz": lambda dtype, a: dtype.bits - (a % 2**dtype.bits).bit_length(),
    "fma": _fma,
    "muladd": _fma,
}
KINDS = frozenset({*_COMPARISONS, *_INTEGER, *_FLOAT, *_TYPED, "select", "cast", "bitcast"})


def _cast(value: Any, source: DType, target: DType) -> Number:
    if target.is_float:
        return _rounded(value, target) if source.is_float else _rounded_once(Fraction(value), target)
    if not source.is_float:
        return _wrapped(value, target)
    if math.isnan(value):
        return 0
    return target.low if value <= target.low else target.high if value >= target.high else math.trunc(value)


def evaluate(kind: str, dtype: DType, source: DType, args: Sequence[Any]) -> Any:
    """`dtype` is the result's type, and `source` is the last operand's."""
    if kind == "select" and args[0] is not UNDEFINED:
        return args[1] if args[0] else args[2]
    if UNDEFINED in args:
        decisive = {"and": 0, "or": 1 if dtype.bits == 1 else None}.get(kind)
        return decisive if decisive in args else UNDEFINED
    if kind in _COMPARISONS:
        return int(_COMPARISONS[kind](*args))
    if kind == "cast":
        return _cast(args[0], source, dtype)
    if kind == "bitcast":
        return from_bytes(to_bytes(args[0], source), dtype)
    if dtype.is_float:
        return _rounded(_TYPED[kind](dtype, *args) if kind in _TYPED else _FLOAT[kind](*args), dtype)
    value = _TYPED[kind](dtype, *args) if kind in _TYPED else _INTEGER[kind](*args)
    return value if dtype.low <= value <= dtype.high else _wrapped(value, dtype)


def updated(atomic: str, dtype: DType, old: Any, operands: Sequence[Any]) -> Any:
    """What an atomic operator leaves in memory."""
    if atomic == "load":
        return old
    if atomic == "exchange":
        return operands[0]
    if atomic != "cas":
        return evaluate(atomic, dtype, dtype, (old, *operands))
    if UNDEFINED in (old, operands[0]):
        return UNDEFINED
    return operands[1] if to_bytes(old, dtype) == to_bytes(operands[0], dtype) else old
