"""Short sequences of operations that both the front end and the passes build."""

from __future__ import annotations

from .._errors import OutOfRangeWarning
from .builder import Builder
from .dtypes import UNSIGNED, f32, i32, i64, u32
from .nodes import Location, Message, Op


def dropped_write(where: Location | None) -> Message:
    file, line = where[:2] if where else ("", 0)
    text = f"An index on line {line} is out of range, and the write was dropped. ti.init(debug=True) shows the index."
    return Message((text,), OutOfRangeWarning, (file, line))


def is_in_range(b: Builder, value: Op, extent: Op | int) -> Op:
    """0 <= value < extent, as the one unsigned comparison that `guard_removal` looks for."""
    if isinstance(extent, int):
        extent = b.const(i32 if extent <= i32.high else i64, extent)
    if value.high < 0 or value.low >= extent.high:
        return b.false
    if value.low >= 0 and value.high < extent.low:
        return b.true
    signed = i64 if 64 in (value.dtype.bits, extent.dtype.bits) else i32
    return b.op("lt", *(b.cast(b.cast(one, signed), UNSIGNED[signed.bits]) for one in (value, extent)))


def updated_value(b: Builder, operator: str, old: Op, operands: tuple[Op, ...]) -> Op:
    if operator == "exchange":
        return operands[0]
    if operator == "cas":
        return b.select(b.op("eq", old, operands[0]), operands[1], old)
    return b.op(operator, old, *operands)


def leading_bits(b: Builder, value: Op) -> Op:
    """Of an f32 or an f64: its first 32, without the sign."""
    bits = b.bitcast(value, UNSIGNED[value.dtype.bits])
    return b.op("and", b.cast(b.op("shr", bits, value.dtype.bits - 32), u32), i32.high)


def is_finite_value(b: Builder, value: Op) -> Op:
    """By its bits, which no compiler takes to be those of a finite number."""
    value = b.cast(value, f32) if value.dtype.bits < 32 else value
    return b.op("lt", leading_bits(b, value), 0x7FF00000 if value.dtype.bits == 64 else 0x7F800000)
