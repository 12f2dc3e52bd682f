"""The IR's collectives as functions of run-time values. The public modules are built from these."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._errors import TaichiSyntaxError, TaichiTypeError
from .._frontend import scalars
from .._frontend.tracer import tracer
from .._frontend.values import Expr, dtype_of, leaves, load, mapped, to_op
from .._frontend.variables import index_op
from .._ir.dtypes import UNSIGNED, DType, f16, f32, i32, u1, u32, u64, void
from .._ir.nodes import Loop
from .._ir.operations import identity

# Values are `Any`, because their operators are added to their classes at run time.
Value = Any

#: No back end has a larger subgroup.
MOST_LANES = 64


def cast(value: Value, dtype: DType) -> Value:
    return Expr(to_op(value, dtype))


def integer(value: Value) -> Value:
    return cast(Expr(index_op(load(value))), i32)


def query(kind: str, high: int = i32.high) -> Value:
    return Expr(tracer().b.pure(kind, i32).within(0, high))


def parallel_loop(what: str) -> Loop:
    loop = tracer().parallel
    if loop is None:
        raise TaichiSyntaxError(f"{what} works only inside a parallel loop or a raw kernel, and not in a real_func.")
    return loop


def lane() -> Value:
    return query("lane_id", (tracer().capabilities.subgroup_size or MOST_LANES) - 1)


def size() -> Value:
    known = tracer().capabilities.subgroup_size
    return cast(known, i32) if known else query("subgroup_size", MOST_LANES)


def effect(kind: str, attr: str | None = None) -> None:
    tracer().b.emit(kind, void, (), attr)


# Masks have a bit for each lane. They are u32 where that is sure to be enough.


def mask_type() -> DType:
    return u32 if (tracer().capabilities.subgroup_size or MOST_LANES) <= 32 else u64


def ballot(predicate: Value) -> Value:
    return cast(Expr(tracer().b.emit("ballot", u64, (to_op(predicate, u1),))), mask_type())


def bit_of(position: Value) -> Value:
    return cast(1, mask_type()) << position


def lanes_below(mask: Value) -> Value:
    return mask & (bit_of(lane()) - 1)


def highest(mask: Value) -> Value:
    """-1 for an empty mask."""
    return mask.dtype.bits - 1 - cast(scalars.unary("clz", mask), i32)


def lowest(mask: Value) -> Value:
    return highest(mask & -mask)


# Moving and combining values


def each_scalar(function: Callable[[Value], Value], value: Value) -> Value:
    """Applies a collective to a scalar or to each part of a compound. It sees no type of under 32 bits."""

    def apply(scalar: Value) -> Value:
        dtype = dtype_of(scalar)
        wide = dtype if dtype.bits >= 32 else f32 if dtype is f16 else i32 if dtype.is_signed else u32
        return cast(function(cast(scalar, wide)), dtype)

    return mapped(apply, load(value))


def shuffle(value: Value, source: Value) -> Value:
    """Any value, if the source is not there."""
    b = tracer().b
    return each_scalar(lambda x: Expr(b.emit("shuffle", x.dtype, (x.op, to_op(source, i32)))), value)


def shuffle_among(mask: Value, value: Value, source: Value) -> Value:
    """A lane keeps its own value if the source is not in the mask."""
    is_there = (cast(source, u32) < mask.dtype.bits) & ((mask >> source & 1) != 0)
    return shuffle(value, scalars.select(is_there, source, lane()))


def first(value: Value) -> Value:
    return shuffle(value, lowest(ballot(True)))


def same_bits(a: Value, b: Value) -> Value:
    result: Value = True
    for pair in zip(leaves(a), leaves(b)):
        x, y = (scalars.bit_cast(side, UNSIGNED[dtype_of(side).bits]) for side in pair)
        result = result & (x == y)
    return result


def neutral(operator: str, dtype: DType) -> Value:
    return Expr(tracer().b.const(dtype, identity(operator, dtype)))


def operand(operator: str, value: Value, name: str) -> Value:
    """Checks the value for a reduction or scan. Sums and products of comparisons count in i32."""

    def checked(scalar: Value) -> Value:
        dtype = dtype_of(scalar)
        if dtype.is_float and operator in ("and", "or", "xor"):
            raise TaichiTypeError(f"{name} takes integers, not {dtype}.")
        return cast(scalar, i32 if dtype is u1 and operator in ("add", "mul") else dtype)

    return mapped(checked, load(value))


def _combined(kind: str, operator: str, value: Value) -> Value:
    return each_scalar(lambda x: Expr(tracer().b.emit(kind, x.dtype, (x.op,), operator)), value)


def reduce(operator: str, value: Value) -> Value:
    return _combined("subgroup_reduce", operator, value)


def inclusive(operator: str, value: Value) -> Value:
    return _combined("subgroup_scan", operator, value)


def exclusive(operator: str, value: Value) -> Value:
    def scan(x: Value) -> Value:
        total = inclusive(operator, x)
        if x.dtype.is_int and x.dtype is not u1 and operator in ("add", "xor"):
            return total - x if operator == "add" else total ^ x
        previous = highest(lanes_below(ballot(True)))
        return scalars.select(
            previous < 0, neutral(operator, x.dtype), shuffle(total, scalars.binary("max", previous, 0))
        )

    return mapped(scan, value)


COMBINATIONS = {"reduce": reduce, "inclusive": inclusive, "exclusive": exclusive}
