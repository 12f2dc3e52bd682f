"""How quantised numbers are read from a word and put in it. A word is a u32 or a u64 here."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce

from ..._ir.builder import Builder
from ..._ir.dtypes import SIGNED, UNSIGNED, f32, i32, u32
from ..._ir.nodes import Op
from ..._layout.packing import Member, QuantType

_MANTISSA, _BIAS = 23, 127


def mask_of(member: Member, with_exponent: bool = True) -> int:
    exponent = (1 << member.type.exponent_bits) - 1 << member.exponent_offset
    return (1 << member.type.bits) - 1 << member.offset | exponent * with_exponent


def _bits(b: Builder, word: Op, offset: int, count: int) -> Op:
    return b.op("and", b.op("shr", word, offset), (1 << count) - 1)


def _placed(b: Builder, code: Op, word: Op, offset: int, count: int) -> Op:
    return b.op("shl", b.op("and", b.cast(code, word.dtype), (1 << count) - 1), offset)


def count_of(b: Builder, word: Op, member: Member) -> Op:
    """The integer that an int or a fixed-point number is stored as."""
    width, own = word.dtype.bits, member.type
    if not own.is_signed:
        count = _bits(b, word, member.offset, own.bits)
        return b.cast(count, i32) if own.bits < 32 else count
    at_the_top = b.cast(b.op("shl", word, width - member.offset - own.bits), SIGNED[width])
    count = b.op("shr", at_the_top, width - own.bits)
    return b.cast(count, i32) if own.bits <= 32 else count


def count_for(b: Builder, value: Op, own: QuantType) -> Op:
    """Its low bits are what is stored, so a value that is out of range wraps."""
    if own.kind == "int":
        return value
    rounded, width = b.op("round", b.mul(value, 1 / own.scale)), 32 if own.bits <= 32 else 64
    signed = b.cast(rounded, SIGNED[width])
    if own.is_signed or own.bits < width:
        return signed
    return b.select(b.op("lt", rounded, 0), b.cast(signed, UNSIGNED[width]), b.cast(rounded, UNSIGNED[width]))


def placed_count(b: Builder, count: Op, word: Op, member: Member) -> Op:
    return _placed(b, count, word, member.offset, member.type.bits)


def _shift_of(own: QuantType) -> int:
    """From its exponents to an f32's. The exponent 0 stands for zero."""
    return _BIAS - ((1 << own.exponent_bits - 1) - 1)


def _power(b: Builder, exponent: Op) -> Op:
    """Of two, from the exponent as an f32 holds it."""
    return b.bitcast(b.op("shl", exponent, _MANTISSA), f32)


def decoded(b: Builder, word: Op, member: Member, is_shared: bool) -> Op:
    own = member.type
    if own.kind != "float":
        value = b.cast(count_of(b, word, member), own.compute)
        return b.mul(value, own.scale) if own.kind == "fixed" else value
    digits = own.bits - own.is_signed
    exponent = b.cast(_bits(b, word, member.exponent_offset, own.exponent_bits), u32)
    magnitude, shifted = b.cast(_bits(b, word, member.offset, digits), u32), b.add(exponent, _shift_of(own))
    if is_shared:  # the leading digit is stored too
        fraction = b.mul(b.cast(b.cast(magnitude, i32), f32), 2.0 ** (1 - digits))
        bits = b.bitcast(b.mul(fraction, _power(b, shifted)), u32)
    else:
        bits = b.op("or", b.op("shl", shifted, _MANTISSA), b.op("shl", magnitude, _MANTISSA - digits))
    bits = b.select(b.op("ne", exponent, 0), bits, 0)
    if own.is_signed:
        bits = b.op("or", bits, b.op("shl", b.cast(_bits(b, word, member.offset + digits, 1), u32), 31))
    return b.cast(b.bitcast(bits, f32), own.compute)


def _sign_and_magnitude(b: Builder, value: Op) -> tuple[Op, Op]:
    bits = b.bitcast(b.cast(value, f32), u32)
    return b.op("shr", bits, 31), b.cast(b.op("and", bits, i32.high), i32)


def _with_sign(b: Builder, digits: Op, sign: Op, word: Op, member: Member) -> Op:
    own = member.type
    code = b.op("or", digits, b.op("shl", b.cast(sign, i32), own.bits - 1)) if own.is_signed else digits
    return _placed(b, code, word, member.offset, own.bits)


def encoded(b: Builder, value: Op, word: Op, member: Member) -> Op:
    """Its bits in their places. A float that is too large becomes the largest, and one that is too small zero."""
    own = member.type
    if own.kind != "float":
        return placed_count(b, count_for(b, value, own), word, member)
    digits, (sign, magnitude) = own.bits - own.is_signed, _sign_and_magnitude(b, value)
    dropped = _MANTISSA - digits
    # A carry out of the digits goes on into the exponent. A NaN stays one where the exponent has room for that.
    rounded = b.op(
        "shr", b.add(b.op("min", magnitude, 0x7FC00000 - (digits < 1) * 0x400000), 1 << dropped >> 1), dropped
    )
    code = b.op("min", b.add(rounded, -_shift_of(own) << digits), (1 << own.exponent_bits + digits) - 1)
    code = b.select(b.op("le", b.const(i32, 1 << digits), code), code, 0)
    exponent = _placed(b, b.op("shr", code, digits), word, member.exponent_offset, own.exponent_bits)
    return b.op("or", exponent, _with_sign(b, b.op("and", code, (1 << digits) - 1), sign, word, member))


def encoded_together(b: Builder, values: Mapping[Member, Op], word: Op) -> Op:
    """Floats that share the exponent of the largest."""
    parts = {member: _sign_and_magnitude(b, value) for member, value in values.items()}
    first, largest = next(iter(parts)), reduce(partial(b.op, "max"), [magnitude for _, magnitude in parts.values()])
    shift, highest = _shift_of(first.type), (1 << first.type.exponent_bits) - 1
    exponent = b.op("min", b.op("shr", largest, _MANTISSA), min(highest + shift, 2 * _BIAS - 1))
    is_kept, inverse = (
        b.op("lt", b.const(i32, shift), exponent),
        _power(b, b.op("sub", b.const(i32, 2 * _BIAS), exponent)),
    )
    bits = _placed(b, b.add(exponent, -shift), word, first.exponent_offset, first.type.exponent_bits)
    for member, (sign, magnitude) in parts.items():
        digits = member.type.bits - member.type.is_signed
        count = b.cast(b.op("round", b.mul(b.mul(b.bitcast(magnitude, f32), inverse), 2.0 ** (digits - 1))), i32)
        bits = b.op("or", bits, _with_sign(b, b.op("min", count, (1 << digits) - 1), sign, word, member))
    return b.select(is_kept, bits, 0)
