"""What each operator means for scalars. Numbers give numbers, in kernels as in Python."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import TaichiTypeError
from .._ir.builder import Builder
from .._ir.dtypes import UNSIGNED, DType, i32, promote, u1, u32, void
from .._ir.nodes import Op
from .._ir.operations import OPERATIONS
from .tracer import default_fp, default_ip, state, tracer
from .values import NUMBERS, Expr, dtype_of, to_op

_COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "lt", "ge": "le"}
_BITWISE = frozenset({"and", "or", "xor", "shl", "shr", "bit_shr"})
_ROUNDINGS = frozenset({"floor", "ceil", "round"})
_KEEPING_FLOATS = _ROUNDINGS | {"min", "max"}
_NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan2": "arctan2", "pow": "float_power", "div": "true_divide"}
_NUMPY_NAMES |= {"floordiv": "floor_divide"}


def _raw_div(a: Any, b: Any) -> Any:
    return a / b if isinstance(a, float) or isinstance(b, float) else OPERATIONS["quot"].fold(a, b)  # type: ignore[misc]


_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{kind: definition.fold for kind, definition in OPERATIONS.items() if definition.fold},
    **{name: getattr(operator, name) for name in ("floordiv", "mod", "pow", "gt", "ge", "invert")},
    "not": operator.not_,
    "raw_div": _raw_div,
    "raw_mod": lambda a, b: math.fmod(a, b) if isinstance(a + b, float) else a - b * _raw_div(a, b),
    "bit_shr": lambda a, b: a % (1 << default_ip().bits) >> b,
    "fma": lambda a, b, c: a * b + c,
    "popcnt": lambda a: (a % (1 << max(32, default_ip().bits))).bit_count(),
    "clz": lambda a: default_ip().bits - (a % (1 << default_ip().bits)).bit_length(),
}


def _on_numbers(kind: str, *args: Any) -> Any:
    for arg in args:
        if not isinstance(arg, NUMBERS):
            dtype_of(arg)
    values = [arg.item() if isinstance(arg, np.generic) else arg for arg in args]
    try:
        result = _ON_NUMBERS[kind](*values)
        if not isinstance(result, complex):
            is_real = kind in _KEEPING_FLOATS and any(isinstance(value, float) for value in values)
            return float(result) if is_real else result
    except (ArithmeticError, ValueError):
        pass
    with np.errstate(all="ignore"):  # an infinity or a NaN, as on the device
        return (1 / np.sqrt(*values) if kind == "rsqrt" else getattr(np, _NUMPY_NAMES.get(kind, kind))(*values)).item()


def _counting(dtype: DType) -> DType:
    return i32 if dtype is u1 else dtype


def _real(dtype: DType) -> DType:
    return dtype if dtype.is_float else default_fp()


def _operand(value: Any, dtype: DType) -> Op:
    if isinstance(value, int) and dtype.is_int:
        to_op(value)  # it has to fit the type of a literal
    return to_op(value, dtype)


def unary(kind: str, x: Any) -> Any:
    if not isinstance(x, Expr):
        return _on_numbers(kind, x)
    b, dtype = tracer().b, x.dtype
    if kind in ("not", "invert", "popcnt", "clz") and dtype.is_float:
        raise TaichiTypeError(f"`{kind}` takes an integer, not {dtype}. Compare or cast the value first.")
    if kind in _ROUNDINGS and dtype.is_int:
        raise TaichiTypeError(f"ti.{kind} takes a float, and this is {dtype} already.")
    if kind == "not" or (kind == "invert" and dtype is u1):
        return Expr(b.negate(to_op(x, u1)))
    if kind == "invert":
        return Expr(b.op("xor", x.op, -1))
    if kind in ("neg", "abs", "popcnt", "clz"):
        return Expr(b.op(kind, to_op(x, _counting(dtype))))
    return Expr(b.op(kind, to_op(x, _real(dtype))))


def binary(kind: str, x: Any, y: Any) -> Any:
    if not (isinstance(x, Expr) or isinstance(y, Expr)):
        return _on_numbers(kind, x, y)
    active = state.tracer or tracer()
    b, left, right = active.b, dtype_of(x), dtype_of(y)
    dtype = promote(left, right)
    if kind in _BITWISE:
        if dtype.is_float:
            raise TaichiTypeError(f"Bit operators take integers, not {left} and {right}.")
        if kind in ("shl", "shr", "bit_shr"):
            return Expr(_shift(b, kind, to_op(x, _counting(left)), to_op(y, _counting(left))))
    elif kind == "pow":
        return Expr(_power(b, x, y, _counting(dtype)))
    elif kind in ("div", "atan2"):
        dtype = _real(dtype)
    elif kind not in ("eq", "ne"):
        dtype = _counting(dtype)
    first, second = _operand(x, dtype), _operand(y, dtype)
    if kind in _COMPARISONS:
        return Expr(b.op(_COMPARISONS[kind], *((second, first) if kind in ("gt", "ge") else (first, second))))
    if kind == "div":
        is_exact = (left.is_int and right.is_int) or dtype.bits == 16  # an f16 has no bits to spare for a reciprocal
        return Expr(b.op("div", first, second, attr=is_exact or None))
    if kind in ("floordiv", "mod", "raw_div", "raw_mod"):
        return Expr(_divide(b, kind, first, second))
    if kind == "add" and dtype.is_float and active.options.fast_math:
        for zero, other in ((first, second), (second, first)):
            if zero.kind == "const" and zero.number == 0:
                return Expr(other)
    return Expr(b.op(kind, first, second))


def _shift(b: Builder, kind: str, value: Op, count: Op) -> Op:
    dtype = value.dtype
    # As on a GPU, a narrow value is shifted within 32 bits.
    wide = dtype if dtype.bits >= 32 else i32 if dtype.is_signed else u32
    if kind == "bit_shr":
        kind, value, wide = "shr", b.cast(value, UNSIGNED[dtype.bits]), UNSIGNED[wide.bits]
    value, count = b.cast(value, wide), b.op("and", b.cast(count, wide), wide.bits - 1)
    if kind == "shl" and count.kind == "const":
        return b.cast(b.mul(value, 1 << count.integer), dtype)
    return b.cast(b.op(kind, value, count), dtype)


def _divide(b: Builder, kind: str, x: Op, y: Op) -> Op:
    if x.dtype.is_float:
        return b.op("div", x, y, attr=True) if kind == "raw_div" else _float_divmod(b, kind, x, y)
    if tracer().options.debug:
        tracer().check(b.op("ne", y, 0), "Integer division by zero.")
    quotient, remainder = b.truncated_division(x, y) if kind.startswith("raw") else b.divmod(x, y)
    return quotient if kind.endswith("div") else remainder


def _float_divmod(b: Builder, kind: str, x: Op, y: Op) -> Op:
    """As in Python, from the exact remainder. But `%` is never the divisor itself, however that sum rounds."""
    rest, is_falling = b.op("fmod", x, y), b.op("lt", y, 0)
    if kind == "raw_mod":
        return rest
    is_opposite = b.select(is_falling, b.op("lt", b.const(x.dtype, 0), rest), b.op("lt", rest, 0))
    if kind == "floordiv":
        whole = b.op("round", b.op("div", b.op("sub", x, b.select(b.op("eq", rest, rest), rest, 0)), y, attr=True))
        return b.op("sub", whole, b.cast(is_opposite, x.dtype))
    wrapped, nearly_one = b.add(rest, y), 1 - float(np.finfo(x.dtype.numpy).epsneg)
    wrapped = b.select(b.op("eq", wrapped, y), b.mul(y, nearly_one), wrapped)
    # An exact multiple leaves a zero, which takes the divisor's sign too. These sums do that, and keep the gradient.
    positive, negative = b.add(rest, 0), b.op("neg", b.op("sub", b.const(x.dtype, 0), rest))
    return b.select(is_opposite, wrapped, b.select(is_falling, negative, positive))


def _power(b: Builder, base: Any, exponent: Any, dtype: DType) -> Op:
    if not isinstance(exponent, Expr) and abs(exponent) <= 1024 and exponent == int(exponent):
        x = to_op(base, dtype if isinstance(exponent, float | np.floating) else _counting(base.dtype))
        if exponent < 0 and x.dtype.is_int:
            raise TaichiTypeError("An integer cannot be raised to a negative power. Cast it to a float first.")
        if x.dtype.is_int or abs(exponent) <= 16:
            result = one = b.const(x.dtype, 1)
            for bit in f"{abs(int(exponent)):b}":
                result = b.mul(b.mul(result, result), x) if bit == "1" else b.mul(result, result)
            return b.op("div", one, result) if exponent < 0 else result
    x, y = _operand(base, dtype), _operand(exponent, dtype)
    if dtype.is_float:
        is_root = y.kind == "const" and y.number == 0.5 and tracer().options.fast_math
        return b.op("sqrt", x) if is_root else b.op("pow", x, y)
    return _integer_power(b, x, y)


def _integer_power(b: Builder, x: Op, y: Op) -> Op:
    negative = b.op("lt", y, 0)
    if tracer().options.debug:
        tracer().check(b.negate(negative), "An integer was raised to the negative power ", y, ".")
    # The truncated result of a negative power is 0, unless the base is 1 or -1.
    vanishes = b.both(negative, b.op("ne", b.op("abs", x), 1))
    result, square = b.variable("power", b.cast(b.negate(vanishes), x.dtype)), b.variable("square", x)
    rest = b.variable("exponent", b.select(negative, b.op("and", y, 1), y))
    with b.inside(b.emit("loop", void, (), None, []).regions[0]):
        left, factor = b.get(rest), b.get(square)
        with b.when(b.op("eq", left, 0)):
            b.emit("break")
        b.set(result, b.mul(b.get(result), b.select(b.cast(b.op("and", left, 1), u1), factor, 1)))
        b.set(square, b.mul(factor, factor))
        b.set(rest, b.op("shr", left, 1))
    return b.get(result)


def fma(x: Any, y: Any, z: Any) -> Any:
    if not any(isinstance(value, Expr) for value in (x, y, z)):
        return _on_numbers("fma", x, y, z)
    dtype = _real(promote(promote(dtype_of(x), dtype_of(y)), dtype_of(z)))
    return Expr(tracer().b.op("fma", *(to_op(value, dtype) for value in (x, y, z))))


def truth(value: Any) -> Op:
    """A condition."""
    op = to_op(value)
    if op.dtype.is_float:
        raise TaichiTypeError(f"A condition must be an integer or a comparison, not {op.dtype}. Write `x != 0`.")
    return tracer().b.cast(op, u1)


def select(condition: Any, x: Any, y: Any) -> Any:
    if not any(isinstance(value, Expr) for value in (condition, x, y)):
        result = x if condition else y
        return float(result) if dtype_of(x).is_float or dtype_of(y).is_float else result
    dtype = promote(dtype_of(x), dtype_of(y))
    return Expr(tracer().b.select(truth(condition), _operand(x, dtype), _operand(y, dtype)))


def cast(value: Any, dtype: DType) -> Any:
    if state.tracer is None or (state.tracer.is_static and not isinstance(value, Expr)):
        return float(value) if dtype.is_float else dtype.convert(value)
    return Expr(to_op(value, dtype))


def literal(value: Any, dtype: DType) -> Any:
    """`ti.u32(value)`: a cast, but a number must be one that the type holds."""
    if isinstance(value, NUMBERS) and dtype.is_int and dtype is not u1:
        if isinstance(value, float | np.floating) or not dtype.low <= value <= dtype.high:
            raise TaichiTypeError(f"{dtype} cannot hold the literal {value}. Use ti.cast to convert it.")
        return Expr(tracer().b.const(dtype, int(value)))
    return Expr(to_op(value, dtype))


def bit_cast(value: Any, dtype: DType) -> Any:
    own = dtype_of(value)
    if own.bits != dtype.bits:
        raise TaichiTypeError(f"ti.bit_cast needs types of one size, not {own} and {dtype}.")
    if state.tracer is None:
        return np.array(own.convert(value), own.numpy).view(dtype.numpy).item()
    return Expr(state.tracer.b.bitcast(to_op(value), dtype))
