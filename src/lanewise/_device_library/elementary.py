"""Elementary functions of f32 and f64 scalars, within 4 ulp, for back ends that have none of their own.

They are built from arithmetic and `select` alone, so that they run on all lanes at once. The one branch is for
huge angles. The order of operations matters throughout: this code must not be reassociated.

Bare literals would take default_fp and default_ip, so every constant is typed: T is the float type, Int the
integer type of the same width, and F the `FloatFormat`.
"""

import math

from .._frontend import language as ti
from .float_formats import FORMATS, PI, TURN_WORD_STRIDE, split_constant


@ti.func
def _polynomial(x, coefficients: ti.template()):
    T = ti.static(ti.dtype_of(x))
    total = T(coefficients[-1])
    for coefficient in ti.static(coefficients[-2::-1]):
        total = ti.fma(total, x, T(coefficient))
    return total


@ti.func
def _bits(x):
    return ti.bit_cast(x, FORMATS[ti.dtype_of(x)].integer)


@ti.func
def _flip_sign(x, bits):
    """Negate x where the top bit of `bits` is set."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    Int = ti.static(F.integer)
    return ti.bit_cast(_bits(x) ^ (bits & Int(-(2 ** (F.width - 1)))), F.real)


@ti.func
def _nearest_integer(x, scale: ti.template(), offset: ti.template()):
    """The integer k nearest to x * scale as a float, and an integer whose low bits are those of k + offset."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    # Floats of this size are one apart, so adding it rounds to an integer and leaves that in the low bits.
    shifter = T(1.5 * 2**F.fraction_bits + offset)
    k, shifted = x, x
    if ti.static(T == ti.f32):
        shifted = ti.fma(x, T(scale), shifter)
        k = shifted - shifter
    else:
        # Shader compilers, which are given the f64 versions, would cancel the addition against the subtraction.
        k = ti.floor(ti.fma(x, T(scale), T(0.5)))
        shifted = k + shifter
    return k, _bits(shifted)


@ti.func
def _turn_digit(position, F: ti.template()):
    """The lowest digit of the integer part of 2^position / (2 pi)."""
    word = ti.u64(F.turn_words[0][1])
    for word_position, next_word in ti.static(F.turn_words[1:]):
        word = ti.select(position > ti.i32(word_position - TURN_WORD_STRIDE), ti.u64(next_word), word)
    surplus = (ti.i32(F.lowest_turn_position) - position) % ti.i32(TURN_WORD_STRIDE)
    return ti.cast((word >> ti.cast(surplus, ti.u64)) & ti.u64(2**F.turn_digit_bits - 1), ti.i64)


@ti.func
def _reduce_huge_angle(x):
    """Like `_reduce_angle`, by long multiplication with just those digits of 1 / (2 pi) that matter."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    digit_bits = ti.static(F.turn_digit_bits)
    bits = ti.cast(_bits(ti.abs(x)), ti.i64)
    exponent = ti.cast(bits >> ti.i64(F.fraction_bits), ti.i32) - ti.i32(F.bias + F.fraction_bits)
    significand = (bits & ti.i64(2**F.fraction_bits - 1)) | ti.i64(2**F.fraction_bits)
    significand = ti.select(x < T(0.0), -significand, significand)

    # The digits of the fraction of a turn come out lowest first. They are signed, so that summing them in floats
    # loses nothing when the angle is just short of a quadrant.
    carry, digit, tail = ti.i64(0), ti.i32(0), T(0.0)
    position = exponent + ti.i32(F.turn_digits * digit_bits)
    while position > exponent:
        tail = (tail + ti.cast(digit, T)) * T(2.0**-digit_bits)
        product = significand * _turn_digit(position, F) + carry
        carry = (product + ti.i64(2 ** (digit_bits - 1))) >> ti.i64(digit_bits)
        digit = ti.cast(product - (carry << ti.i64(digit_bits)), ti.i32)
        position -= ti.i32(digit_bits)

    quadrant = (digit + ti.i32(2 ** (digit_bits - 3))) >> ti.i32(digit_bits - 2)
    head = ti.cast(digit - (quadrant << ti.i32(digit_bits - 2)), T)
    # No f64 for an f32, since Metal has none. The first piece of pi / 2 is short enough for its product with `head`.
    half_pi = ti.static(split_constant(PI / 2, (F.fraction_bits + 1 - digit_bits, F.fraction_bits + 1)))
    small_part = ti.fma(tail, T(half_pi[0]), (head + tail) * T(half_pi[1]))
    r = ti.fma(head, T(half_pi[0]), small_part) * T(2.0 ** (2 - digit_bits))
    return ti.select(ti.abs(x) < T(math.inf), r, T(math.nan)), ti.cast(quadrant, F.integer)


def _out_of_line(F):
    @ti.real_func
    def reduce_huge_angle(x: F.real) -> (F.real, F.integer):
        return _reduce_huge_angle(x)

    return reduce_huge_angle


_HUGE_ANGLE_REDUCERS = {dtype: _out_of_line(F) for dtype, F in FORMATS.items()}


@ti.func
def _reduce_angle(x):
    """r within about pi / 4 of zero, and an integer whose two low bits are those of n, where x = r + n pi / 2."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    k, quadrant = _nearest_integer(x, 2 / math.pi, 0)
    r = x
    for piece in ti.static(F.half_pi):
        r = ti.fma(k, T(-piece), r)
    if ti.abs(x) > T(2.0**F.huge_angle_exponent):
        r, quadrant = _HUGE_ANGLE_REDUCERS[T](x)
    return r, quadrant


@ti.func
def _sin_in_quadrant(r, quadrant):
    F = ti.static(FORMATS[ti.dtype_of(r)])
    T = ti.static(F.real)
    Int = ti.static(F.integer)
    z = r * r
    # A product keeps the sign of a zero, which r + r^3 P would lose.
    sine = r * ti.fma(z, _polynomial(z, F.sin), T(1.0))
    cosine = ti.fma(z, _polynomial(z, F.cos), T(1.0))
    return _flip_sign(ti.select((quadrant & Int(1)) == Int(0), sine, cosine), quadrant << Int(F.width - 2))


@ti.func
def sin(x):
    r, quadrant = _reduce_angle(x)
    return _sin_in_quadrant(r, quadrant)


@ti.func
def cos(x):
    Int = ti.static(FORMATS[ti.dtype_of(x)].integer)
    r, quadrant = _reduce_angle(x)
    return _sin_in_quadrant(r, quadrant + Int(1))


@ti.func
def tan(x):
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    Int = ti.static(F.integer)
    r, quadrant = _reduce_angle(x)
    z = r * r
    tangent = ti.fma(r * z, _polynomial(z, F.tan), r)
    return ti.select((quadrant & Int(1)) == Int(0), tangent, T(-1.0) / tangent)


@ti.func
def _power_of_two(biased_exponent, F: ti.template()):
    Int = ti.static(F.integer)
    return ti.bit_cast(biased_exponent << Int(F.fraction_bits), F.real)


@ti.func
def _scale(x, twice_biased_exponent):
    """Multiply by a power of two in two steps, which reach from the subnormals to infinity."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    Int = ti.static(F.integer)
    half = ti.bit_shr(twice_biased_exponent, Int(1))
    return x * _power_of_two(half, F) * _power_of_two(twice_biased_exponent - half, F)


@ti.func
def _reduce_exponent(x, offset: ti.template()):
    """r within ln(2) / 2 of zero, and the bits of k + offset, where x = r + k ln(2)."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    k, exponent = _nearest_integer(x, 1 / math.log(2), offset)
    return ti.fma(k, T(-F.ln2[1]), ti.fma(k, T(-F.ln2[0]), x)), exponent


@ti.func
def exp(x):
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    # Unlike min and max, these selections let a NaN through.
    clamped = ti.select(x < T(F.exp_range[0]), T(F.exp_range[0]), x)
    clamped = ti.select(clamped > T(F.exp_range[1]), T(F.exp_range[1]), clamped)
    r, exponent = _reduce_exponent(clamped, 2 * F.bias)
    return _scale(_polynomial(r, (1.0, 1.0) + F.exp), exponent)


@ti.func
def tanh(x):
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    doubled = ti.abs(x + x)
    r, exponent = _reduce_exponent(ti.select(doubled > T(40.0), T(40.0), doubled), F.bias)
    scale = _power_of_two(exponent, F)
    exp_minus_one = ti.fma(ti.fma(r * r, _polynomial(r, F.exp), r), scale, scale - T(1.0))
    return _flip_sign(exp_minus_one / (exp_minus_one + T(2.0)), _bits(x))


@ti.func
def _split_exponent(x):
    """m between sqrt(1/2) and sqrt(2), and e, where a positive finite x is m 2^e."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    Int = ti.static(F.integer)
    subnormal = x < T(2.0 ** (1 - F.bias))
    bits = _bits(ti.select(subnormal, x * T(2.0**F.width), x))
    exponent = (bits - _bits(T(math.sqrt(0.5)))) >> Int(F.fraction_bits)
    m = ti.bit_cast(bits - (exponent << Int(F.fraction_bits)), T)
    e = ti.cast(ti.cast(exponent, ti.i32), T)
    return m, ti.select(subnormal, e - T(1.0 * F.width), e)


@ti.func
def _log_at_the_ends(x, finite_log):
    """The logarithm of zero, infinity or NaN, and otherwise `finite_log`."""
    T = ti.static(ti.dtype_of(x))
    return ti.select(x == T(0.0), T(-math.inf), ti.select(x < T(math.inf), finite_log, x))


@ti.func
def log(x):
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    m, e = _split_exponent(x)
    f = m - T(1.0)
    s = f / (m + T(1.0))
    z = s * s
    # 2 s = f - s f, which puts the exact f in front and the rounded s in a correction.
    log_m = ti.fma(s, ti.fma(z, _polynomial(z, F.log), -f), f)
    return ti.select(x < T(0.0), T(math.nan), _log_at_the_ends(x, ti.fma(e, T(math.log(2)), log_m)))


@ti.func
def _fine_log(x):
    """The logarithm of a positive finite x as a sum of two floats, good to about 12 bits more than one."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    m, e = _split_exponent(x)
    f = m - T(1.0)
    reciprocal = T(1.0) / (m + T(1.0))
    s = f * reciprocal
    s_error = ti.fma(-s, f, ti.fma(s, T(-2.0), f)) * reciprocal
    z = s * s
    cube = z * s
    cube_error = ti.fma(ti.fma(s, s, -z), s, ti.fma(z, s, -cube))

    # log(x) = e ln(2) + 2 s + 2/3 s^3 + s^5 P(z). `low` collects the last term and the errors of the others.
    linear = ti.fma(e, T(F.ln2[0]), s + s)
    high = ti.fma(cube, T(F.two_thirds[0]), linear)
    low = ti.fma(e, T(F.ln2[0]), -linear) + (s + s) + ti.fma(cube, T(F.two_thirds[0]), linear - high)
    low = ti.fma(cube_error, T(F.two_thirds[0]), low)
    low = ti.fma(s_error, _polynomial(z, (2.0, 2.0, 2.0)), low)
    low = ti.fma(cube, _polynomial(z, F.two_thirds[1:] + F.fine_log), low)
    return high, ti.fma(e, T(F.ln2[1]), low)


@ti.func
def _positive_power(x, y):
    """x^y for x of at least zero, but for the cases 1^inf, 1^NaN and x^0."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    high, low = _fine_log(x)
    estimate = y * _log_at_the_ends(x, high + low)
    k, exponent = _nearest_integer(estimate, 1 / math.log(2), 2 * F.bias)
    r_high = ti.fma(y, high, k * T(-F.ln2[0]))
    r_low = ti.fma(y, low, k * T(-F.ln2[1]))
    r = r_high + r_low
    # The small terms are added first, so that a power that a float can hold, such as 10^2, comes out exactly.
    power = _scale(T(1.0) + (r_high + ti.fma(r * r, _polynomial(r, F.exp), r_low)), exponent)
    return ti.select(estimate < T(F.exp_range[0]), T(0.0), ti.select(estimate > T(F.exp_range[1]), T(math.inf), power))


@ti.func
def pow(x, y):
    T = ti.static(ti.dtype_of(x))
    base = ti.abs(x)
    power = ti.select((base == T(1.0)) | (y == T(0.0)), T(1.0), _positive_power(base, y))
    whole = ti.floor(y) == y
    odd = whole & (ti.floor(y * T(0.5)) != y * T(0.5))
    power = ti.select(odd, _flip_sign(power, _bits(x)), power)
    return ti.select((x < T(0.0)) & (x > T(-math.inf)), ti.select(whole, power, T(math.nan)), power)


@ti.func
def _reduced_arcsine(x):
    """Whether |x| is over a half, and then half of acos(|x|), or else asin(|x|)."""
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    magnitude = ti.abs(x)
    large = magnitude > T(0.5)
    z = ti.select(large, ti.fma(magnitude, T(-0.5), T(0.5)), x * x)
    s = ti.select(large, ti.sqrt(z), magnitude)
    return large, ti.fma(s * z, _polynomial(z, F.asin), s)


@ti.func
def asin(x):
    T = ti.static(ti.dtype_of(x))
    large, angle = _reduced_arcsine(x)
    return _flip_sign(ti.select(large, ti.fma(angle, T(-2.0), T(math.pi / 2)), angle), _bits(x))


@ti.func
def acos(x):
    T = ti.static(ti.dtype_of(x))
    large, angle = _reduced_arcsine(x)
    signed = _flip_sign(angle, _bits(x))
    return ti.select(large, ti.fma(signed, T(2.0), ti.select(x < T(0.0), T(math.pi), T(0.0))), T(math.pi / 2) - signed)


@ti.func
def atan2(y, x):
    F = ti.static(FORMATS[ti.dtype_of(x)])
    T = ti.static(F.real)
    Int = ti.static(F.integer)
    run, rise = ti.abs(x), ti.abs(y)
    steep = rise > run
    q = ti.select(steep, run, rise) / ti.select(steep, rise, run)
    z = q * q
    angle = ti.fma(q * z, _polynomial(z, F.atan), q)
    # The quotient is NaN for two zeros and for two infinities.
    angle = ti.select(rise == run, ti.select(run == T(0.0), T(0.0), T(math.pi / 4)), angle)
    angle = ti.select(steep, T(math.pi / 2) - angle, angle)
    angle = ti.select(_bits(x) < Int(0), T(math.pi) - angle, angle)
    return _flip_sign(angle, _bits(y))
