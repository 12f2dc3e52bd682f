"""Local rewrites that the builder applies to each new pure operation. None changes a floating-point result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .bounds import cannot_wrap
from .dtypes import DType, f32, u1
from .nodes import Op
from .operations import OPERATIONS

if TYPE_CHECKING:
    from .builder import Builder

_COMMUTATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor", "eq", "ne"})


def simplified(b: Builder, kind: str, dtype: DType, args: tuple[Op, ...]) -> Op | None:
    """A simpler value that equals the operation, if there is one."""
    x, y = args[0], args[-1]
    if kind == "select":
        return _select(b, *args)
    if x.kind == "const":
        if y.kind == "const":
            return _folded(b, kind, dtype, args)
        if kind in _COMMUTATIVE:
            return b.pure(kind, dtype, (y, x))
    if kind == "cast":
        return _cast(b, x, dtype)
    if len(args) != 2:
        return None
    if x.dtype.is_float:
        return _float_with_constant(b, kind, x, y.number) if y.kind == "const" else None
    if dtype is u1 and kind in ("eq", "ne", "lt", "le"):
        return _comparison(b, kind, x, y)
    return _with_constant(b, kind, x, y.integer) if y.kind == "const" else _with_value(b, kind, x, y)


def _folded(b: Builder, kind: str, dtype: DType, args: tuple[Op, ...]) -> Op | None:
    if kind == "cast":
        if dtype is f32 and args[0].dtype.is_int:  # by way of a Python float it would be rounded twice
            return b.const(dtype, np.array(args[0].number, args[0].dtype.numpy).astype(np.float32).item())
        return b.const(dtype, args[0].number)
    if kind == "bitcast":
        value = np.array(args[0].number, args[0].dtype.numpy).view(dtype.numpy).item()
        return b.const(dtype, value) if value == value else None  # a constant keeps no NaN's bits
    fold = OPERATIONS[kind].fold
    try:
        value = fold(*[arg.number for arg in args]) if fold else None
    except (ArithmeticError, ValueError):  # Python raises where the device gives an infinity or a NaN
        return None
    if value is None:
        return None
    # Python rounds to an int, which has no negative zero.
    return b.const(dtype, math.copysign(value, args[0].number) if kind in ("floor", "ceil", "trunc") else value)


def _select(b: Builder, condition: Op, x: Op, y: Op) -> Op | None:
    if condition.kind == "const":
        return x if condition.integer else y
    if x is y:
        return x
    if x.dtype is u1 and y is b.false:
        return b.both(condition, x)
    if x is b.true:
        return b.op("or", condition, y)
    return None


def _cast(b: Builder, x: Op, dtype: DType) -> Op | None:
    if not (dtype.is_int and x.dtype.is_int):
        return None
    if x.kind == "cast" and cannot_wrap(x):
        return b.cast(x.args[0], dtype)
    if _has_constant(x) and dtype.is_signed and cannot_wrap(x):
        return b.add(b.cast(x.args[0], dtype), x.args[1].integer)
    return None


def _comparison(b: Builder, kind: str, x: Op, y: Op) -> Op | None:
    if x is y:
        return b.const(u1, kind in ("eq", "le"))
    if x.high < y.low:
        return b.const(u1, kind != "eq")
    if x.low > y.high:
        return b.const(u1, kind == "ne")
    if kind == "le" and x.high <= y.low:
        return b.true
    if kind == "lt" and x.low >= y.high:
        return b.false
    if kind == "ne" and x.kind == "cast" and x.args[0].dtype is u1 and y.kind == "const" and y.number == 0:
        return x.args[0]
    return None


def _float_with_constant(b: Builder, kind: str, x: Op, c: float) -> Op | None:
    if kind in ("mul", "div") and c == 1:
        return x
    # Both the power of two and its reciprocal must be normal numbers of the type.
    if kind == "div" and abs(math.frexp(c)[0]) == 0.5 and abs(math.log2(abs(c))) <= -np.finfo(x.dtype.numpy).minexp:
        return b.mul(x, 1 / c)
    return None


def _has_constant(op: Op) -> bool:
    return op.kind == "add" and op.args[1].kind == "const"


def _with_constant(b: Builder, kind: str, x: Op, c: int) -> Op | None:
    # Constants move outwards, so that neighbouring addresses share one base.
    ones = x.dtype.convert(-1)
    if c == 0 and kind in ("add", "sub", "or", "xor", "shl", "shr"):
        return x
    if (c == 1 and kind in ("mul", "quot")) or (c == ones and kind == "and"):
        return x
    if (c == 0 and kind in ("mul", "and")) or (c == ones and kind == "or"):
        return b.const(x.dtype, c)
    if kind == "sub" and x.dtype.is_signed:
        return b.add(x, -c)
    if kind in ("add", "mul", "xor") and x.kind == kind and x.args[1].kind == "const":
        return b.op(kind, x.args[0], b.op(kind, x.args[1], c))
    if kind == "mul" and _has_constant(x):
        return b.add(b.mul(x.args[0], c), x.args[1].integer * c)
    if kind == "and" and c & c + 1 == 0 and 0 <= x.low and x.high <= c:
        return x
    return _with_value(b, kind, x, b.const(x.dtype, c)) if kind in ("min", "max") else None


def _with_value(b: Builder, kind: str, x: Op, y: Op) -> Op | None:
    if kind in ("add", "sub"):
        if _has_constant(x):
            return b.add(b.op(kind, x.args[0], y), x.args[1])
        if _has_constant(y):
            return b.op(kind, b.op(kind, x, y.args[0]), y.args[1])
    if x is y and kind in ("and", "or", "min", "max"):
        return x
    if x is y and kind in ("sub", "xor"):
        return b.const(x.dtype, 0)
    if kind in ("min", "max") and (x.high <= y.low or y.high <= x.low):
        return x if (x.high <= y.low) == (kind == "min") else y
    return None
