"""The language's functions. They work element by element, and on numbers from Python too."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

from ..._ir.dtypes import SIGNED, f16, f32, i32, u1, u32, u64
from .. import operators, scalars, variables
from ..builtins import extreme
from ..operators import elementwise
from ..protocols import CastTarget, by_reference
from ..tracer import tracer
from ..values import Expr, dtype_of, mapped, scalar_type, to_op


def _named(function: Callable[..., Any], name: str, doc: str | None = None) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(kind: str) -> Callable[[Any], Any]:
    return _named(lambda x: operators.unary(kind, x), kind)


def _binary(kind: str, doc: str | None = None) -> Callable[[Any, Any], Any]:
    return _named(lambda x1, x2: operators.binary(kind, x1, x2), kind, doc)


def _rounding(kind: str) -> Callable[..., Any]:
    def rounded(x: Any, dtype: Any = None) -> Any:
        result = operators.unary(kind, x)
        return result if dtype is None else cast(result, dtype)

    return _named(rounded, kind, "A float, unless a type is given. `round` takes halves away from zero.")


def _atomic(operator: str) -> Callable[..., Any]:
    doc = "Update the first argument atomically, and give its old value."
    return by_reference(_named(lambda x, y: variables.update(operator, x, y), f"atomic_{operator}", doc))


abs, acos, asin, cos, exp, log = map(_unary, ("abs", "acos", "asin", "cos", "exp", "log"))
rsqrt, sin, sqrt, tan, tanh, popcnt, clz = map(_unary, ("rsqrt", "sin", "sqrt", "tan", "tanh", "popcnt", "clz"))
floor, ceil, round = map(_rounding, ("floor", "ceil", "round"))
atan2 = _binary("atan2")
raw_div, raw_mod = _binary("raw_div", "Division that truncates."), _binary("raw_mod", "The remainder of raw_div.")
bit_shr = _binary("bit_shr", "A right shift that brings in zeros, whatever the sign.")
atomic_add, atomic_sub, atomic_mul, atomic_min, atomic_max = map(_atomic, ("add", "sub", "mul", "min", "max"))
atomic_and, atomic_or, atomic_xor, atomic_exchange = map(_atomic, ("and", "or", "xor", "exchange"))


@by_reference
def atomic_cas(x: Any, expected: Any, desired: Any) -> Any:
    """Store `desired` if `x` has the bits of `expected`, atomically. Gives the old value."""
    return variables.update("cas", x, expected, desired)


def pow(base: Any, exponent: Any) -> Any:
    return operators.binary("pow", base, exponent)


def min(*args: Any) -> Any:
    return extreme("min", *args)


def max(*args: Any) -> Any:
    return extreme("max", *args)


def fma(x: Any, y: Any, z: Any) -> Any:
    """x * y + z, rounded once."""
    return elementwise(scalars.fma, x, y, z)


def select(cond: Any, x1: Any, x2: Any) -> Any:
    """Unlike `x1 if cond else x2`, this evaluates both."""
    return elementwise(scalars.select, cond, x1, x2)


def cast(obj: Any, dtype: Any) -> Any:
    """Integers wrap. Floats are truncated to integers, and saturate."""
    if isinstance(dtype, CastTarget):
        return dtype._cast(obj)
    return elementwise(functools.partial(scalars.cast, dtype=scalar_type(dtype)), obj)


def bit_cast(obj: Any, dtype: Any) -> Any:
    return elementwise(functools.partial(scalars.bit_cast, dtype=scalar_type(dtype)), obj)


def zero(x: Any) -> Any:
    """Zeros with the type and shape of `x`."""
    return mapped(lambda leaf: scalars.cast(0, dtype_of(leaf)), x)


def one(x: Any) -> Any:
    """Ones with the type and shape of `x`."""
    return mapped(lambda leaf: scalars.cast(1, dtype_of(leaf)), x)


def frexp(x: Any) -> tuple[Any, Any]:
    """m and e, where x is m * 2**e and m is 0 or at least a half and under 1 in magnitude."""
    if not isinstance(x, Expr):
        return math.frexp(x)
    b, result_type = tracer().b, x.dtype if x.dtype.is_float else scalar_type(float)
    value = to_op(x, f32 if result_type is f16 else result_type)
    fraction_bits, bias = (23, 127) if value.dtype is f32 else (52, 1023)
    is_tiny = b.op("lt", b.op("abs", value), 2.0 ** (1 - bias))
    bits = b.bitcast(b.select(is_tiny, b.mul(value, 2.0**64), value), SIGNED[value.dtype.bits])
    biased = b.op("and", b.op("shr", bits, fraction_bits), 2 * bias + 1)
    exponent = b.op("sub", b.cast(biased, i32), b.select(is_tiny, b.const(i32, bias + 63), bias - 1))
    fraction = b.bitcast(b.op("sub", bits, b.mul(b.add(biased, 1 - bias), 1 << fraction_bits)), value.dtype)
    is_plain = b.both(b.op("ne", biased, 0), b.op("ne", biased, 2 * bias + 1))
    return Expr(b.cast(b.select(is_plain, fraction, value), result_type)), Expr(b.select(is_plain, exponent, 0))


def random(dtype: Any = float) -> Any:
    """A float from 0 up to but not including 1, or any value of an integer type."""
    b, dtype = tracer().b, scalar_type(dtype)
    bits = b.emit("random", u32)
    if dtype.bits == 64:
        bits = b.op("or", b.op("shl", b.cast(bits, u64), 32), b.cast(b.emit("random", u32), u64))
    if dtype.is_int:
        return Expr(b.cast(b.op("shr", bits, 31) if dtype is u1 else bits, dtype))
    precision = {16: 11, 32: 24, 64: 53}[dtype.bits]
    whole = b.cast(b.op("shr", bits, bits.dtype.bits - precision), SIGNED[builtins.max(32, dtype.bits)])
    return Expr(b.mul(b.cast(whole, dtype), 2.0**-precision))
