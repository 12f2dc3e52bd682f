"""The language's functions. They work element by element, and on numbers from Python too."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any

from ..._ir.dtypes import SIGNED, f16, f32, i32, u1, u32, u64
from .. import operators, scalars, variables
from ..builtins import extreme
from ..operators import elementwise
from ..protocols import CastTarget, by_reference
from ..tracer import tracer
from ..values import Expr, dtype_of, mapped, scalar_type, to_op


def _rounded(kind: str, x: Any, dtype: Any) -> Any:
    result = operators.unary(kind, x)
    return result if dtype is None else cast(result, dtype)


def abs(x: Any) -> Any:
    """The absolute value."""
    return operators.unary("abs", x)


def acos(x: Any) -> Any:
    """The angle in radians, from 0 to pi, whose cosine is `x`."""
    return operators.unary("acos", x)


def asin(x: Any) -> Any:
    """The angle in radians, from -pi/2 to pi/2, whose sine is `x`."""
    return operators.unary("asin", x)


def cos(x: Any) -> Any:
    """The cosine of an angle in radians."""
    return operators.unary("cos", x)


def sin(x: Any) -> Any:
    """The sine of an angle in radians."""
    return operators.unary("sin", x)


def tan(x: Any) -> Any:
    """The tangent of an angle in radians."""
    return operators.unary("tan", x)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return operators.unary("tanh", x)


def exp(x: Any) -> Any:
    """e to the power `x`."""
    return operators.unary("exp", x)


def log(x: Any) -> Any:
    """The natural logarithm."""
    return operators.unary("log", x)


def sqrt(x: Any) -> Any:
    """The square root."""
    return operators.unary("sqrt", x)


def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return operators.unary("rsqrt", x)


def popcnt(x: Any) -> Any:
    """The number of an integer's bits that are set."""
    return operators.unary("popcnt", x)


def clz(x: Any) -> Any:
    """The number of zero bits above an integer's highest set bit."""
    return operators.unary("clz", x)


def floor(x: Any, dtype: Any = None) -> Any:
    """The greatest whole number that is not above `x`. It is a float, unless a type is given."""
    return _rounded("floor", x, dtype)


def ceil(x: Any, dtype: Any = None) -> Any:
    """The least whole number that is not below `x`. It is a float, unless a type is given."""
    return _rounded("ceil", x, dtype)


def round(x: Any, dtype: Any = None) -> Any:
    """The nearest whole number, with halves going away from zero. It is a float, unless a type is given."""
    return _rounded("round", x, dtype)


def atan2(x1: Any, x2: Any) -> Any:
    """The angle in radians, from -pi to pi, of the point with y = `x1` and x = `x2`."""
    return operators.binary("atan2", x1, x2)


def raw_div(x1: Any, x2: Any) -> Any:
    """Division that truncates towards zero for integers, as in C."""
    return operators.binary("raw_div", x1, x2)


def raw_mod(x1: Any, x2: Any) -> Any:
    """The remainder with the sign of `x1`, as in C."""
    return operators.binary("raw_mod", x1, x2)


def bit_shr(x1: Any, x2: Any) -> Any:
    """A right shift that brings in zeros, whatever the sign."""
    return operators.binary("bit_shr", x1, x2)


@by_reference
def atomic_add(x: Any, y: Any) -> Any:
    """`x += y`, atomically. Gives the old value of `x`."""
    return variables.update("add", x, y)


@by_reference
def atomic_sub(x: Any, y: Any) -> Any:
    """`x -= y`, atomically. Gives the old value of `x`."""
    return variables.update("sub", x, y)


@by_reference
def atomic_mul(x: Any, y: Any) -> Any:
    """`x *= y`, atomically. Gives the old value of `x`."""
    return variables.update("mul", x, y)


@by_reference
def atomic_min(x: Any, y: Any) -> Any:
    """`x = min(x, y)`, atomically. Gives the old value of `x`."""
    return variables.update("min", x, y)


@by_reference
def atomic_max(x: Any, y: Any) -> Any:
    """`x = max(x, y)`, atomically. Gives the old value of `x`."""
    return variables.update("max", x, y)


@by_reference
def atomic_and(x: Any, y: Any) -> Any:
    """`x &= y`, atomically. Gives the old value of `x`."""
    return variables.update("and", x, y)


@by_reference
def atomic_or(x: Any, y: Any) -> Any:
    """`x |= y`, atomically. Gives the old value of `x`."""
    return variables.update("or", x, y)


@by_reference
def atomic_xor(x: Any, y: Any) -> Any:
    """`x ^= y`, atomically. Gives the old value of `x`."""
    return variables.update("xor", x, y)


@by_reference
def atomic_exchange(x: Any, y: Any) -> Any:
    """`x = y`, atomically. Gives the old value of `x`."""
    return variables.update("exchange", x, y)


@by_reference
def atomic_cas(x: Any, expected: Any, desired: Any) -> Any:
    """Store `desired` if `x` has the bits of `expected`, atomically. Gives the old value."""
    return variables.update("cas", x, expected, desired)


def pow(base: Any, exponent: Any) -> Any:
    """`base ** exponent`, which is an integer if both are."""
    return operators.binary("pow", base, exponent)


def min(*args: Any) -> Any:
    """The least of the arguments, element by element."""
    return extreme("min", *args)


def max(*args: Any) -> Any:
    """The greatest of the arguments, element by element."""
    return extreme("max", *args)


def fma(x: Any, y: Any, z: Any) -> Any:
    """x * y + z, rounded once."""
    return elementwise(scalars.fma, x, y, z)


def select(cond: Any, x1: Any, x2: Any) -> Any:
    """`x1` where `cond` holds and `x2` elsewhere, element by element. Unlike `if`, this evaluates both."""
    return elementwise(scalars.select, cond, x1, x2)


def cast(obj: Any, dtype: Any) -> Any:
    """The value converted to a type. Integers wrap. Floats are truncated to integers, and saturate."""
    if isinstance(dtype, CastTarget):
        return dtype._cast(obj)
    return elementwise(functools.partial(scalars.cast, dtype=scalar_type(dtype)), obj)


def bit_cast(obj: Any, dtype: Any) -> Any:
    """The same bits as another scalar type of the same size."""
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
