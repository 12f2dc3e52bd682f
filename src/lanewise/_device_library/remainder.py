"""The exact remainder of two floats, with the dividend's sign. Its constants are typed, as in `elementary`."""

import math

from .._frontend import language as ti
from .float_formats import FORMATS
from .intrinsics import has_exact_fma


@ti.func
def _by_fma(x, y):
    """What a correctly rounded quotient leaves is a float. Each step takes a significand's worth of bits off."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    rest = x
    while ti.abs(rest) >= y:
        step = y
        while ti.abs(rest) * T(2.0 ** (8 - F.bias)) > step:  # or the quotient would overflow
            step *= T(2.0**64)
        whole = ti.floor(ti.raw_div(ti.abs(rest), step))
        rest = ti.fma(ti.select(rest < T(0.0), whole, -whole), step, rest)
    return ti.select(rest < T(0.0), rest + y, rest)


@ti.func
def _parts(x):
    """The significand and the biased exponent."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    Int = ti.static(F.integer)
    bits = ti.bit_cast(x, Int)
    exponent = ti.max(bits >> Int(F.fraction_bits), Int(1))
    return bits - ((exponent - Int(1)) << Int(F.fraction_bits)), exponent


@ti.func
def _by_integers(x, y):
    """Long division of the significands, by as many bits at a time as their type has to spare."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T, Int = ti.static(F.real, F.integer)
    rest, high = _parts(x)
    divisor, low = _parts(y)
    rest = ti.raw_mod(rest, divisor)
    while high > low:
        bits = ti.min(high - low, Int(F.width - F.fraction_bits - 2))
        rest = ti.raw_mod(rest << bits, divisor)
        high -= bits
    # Scaled by adding to the exponent, which no compiler can round or reorder.
    scaled = ti.bit_cast(ti.cast(rest, T), Int) + ((low - Int(F.bias + F.fraction_bits)) << Int(F.fraction_bits))
    is_normal = (rest != Int(0)) & (scaled >= Int(2**F.fraction_bits))
    return ti.bit_cast(ti.select(is_normal, scaled, rest << ti.min(low - Int(1), Int(F.fraction_bits))), T)


@ti.func
def fmod(x, y):
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T, Int = ti.static(F.real, F.integer)
    sign = Int(-(2 ** (F.width - 1)))
    size, period = ti.abs(x), ti.abs(y)
    is_defined = (size < T(math.inf)) & (period > T(0.0))
    rest = size
    if is_defined & (size >= period):
        if ti.static(has_exact_fma()):
            rest = _by_fma(size, period)
        else:
            rest = _by_integers(size, period)
    signed = ti.bit_cast((ti.bit_cast(rest, Int) & ~sign) | (ti.bit_cast(x, Int) & sign), T)
    return ti.select(is_defined, signed, T(math.nan))
