"""What the elementary functions need to know about f32 and f64: bit layouts, constants and polynomials.

scripts/fit_polynomials.py derives the polynomials and the digits of pi and ln 2. Coefficients run from the
constant term upwards.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import floor, frexp

from .._ir.dtypes import DType, f32, f64, i32, i64

_PI_DIGITS = (
    "3243f6a8885a308d313198a2e03707344a4093822299f31d0082efa98ec4e6c89452821e638d01377be5466cf34e90c6cc0ac29b7c97"
    "c50dd3f84d5b5b54709179216d5d98979fb1bd1310ba698dfb5ac2ffd72dbd01adfb7b8e1afed6a267e96ba7c9045f12c7f9924a1994"
    "7b3916cf70801f2e2858efc16636920d871574e69a458fea3f4933d7e0d95748f728eb658718bcd5882154aee7b54a41dc25a59b5"
)
PI = Fraction(int(_PI_DIGITS, 16), 2**1280)
LN2 = Fraction(0xB17217F7D1CF79ABC9E3B39803F2F6AF, 2**128)

# Each word of the table of 1 / (2 pi) starts this many bits after the one before. The words overlap, so any run of
# up to 16 bits lies within one of them.
TURN_WORD_STRIDE = 48


def split_constant(value: Fraction, widths: tuple[int, ...]) -> tuple[float, ...]:
    """Positive floats that add up to `value`, each with at most the given number of significant bits."""
    pieces = []
    for width in widths:
        unit = Fraction(2) ** (frexp(value)[1] - width)
        pieces.append(floor(value / unit) * unit)
        value -= pieces[-1]
    return tuple(float(piece) for piece in pieces)


@dataclass(frozen=True, eq=False)
class FloatFormat:
    real: DType
    integer: DType  # the signed type of the same width
    width: int
    fraction_bits: int
    bias: int

    half_pi: tuple[float, ...]  # pieces whose products with a count of quadrants subtract without error
    ln2: tuple[float, ...]  # two pieces; the first times any exponent is exact
    two_thirds: tuple[float, ...]  # two pieces
    exp_range: tuple[float, float]  # exp is 0 below this and infinite above

    # Beyond 2^huge_angle_exponent an angle is reduced in integers, with this many digits of 1 / (2 pi).
    huge_angle_exponent: int
    turn_digits: int
    turn_digit_bits: int

    sin: tuple[float, ...]  # sin(r) = r + r^3 P(r^2)
    cos: tuple[float, ...]  # cos(r) = 1 + r^2 P(r^2)
    tan: tuple[float, ...]  # tan(r) = r + r^3 P(r^2)
    exp: tuple[float, ...]  # exp(r) = 1 + r + r^2 P(r)
    log: tuple[float, ...]  # log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)
    fine_log: tuple[float, ...]  # the same = 2 s + 2/3 s^3 + s^5 P(s^2)
    asin: tuple[float, ...]  # asin(s) = s + s^3 P(s^2)
    atan: tuple[float, ...]  # atan(q) = q + q^3 P(q^2)

    @property
    def lowest_turn_position(self) -> int:
        """The weight, as a power of two, of the last bit of the smallest huge angle."""
        return self.huge_angle_exponent - self.fraction_bits

    @cached_property
    def turn_words(self) -> tuple[tuple[int, int], ...]:
        """Pairs of a position p and the low 64 bits of 2^p / (2 pi), enough for the largest finite angle."""
        highest = self.bias - self.fraction_bits + self.turn_digits * self.turn_digit_bits
        positions = range(self.lowest_turn_position, highest + TURN_WORD_STRIDE, TURN_WORD_STRIDE)
        return tuple((position, floor(Fraction(2) ** position / (2 * PI)) % 2**64) for position in positions[1:])


# fmt: off
SINGLE = FloatFormat(
    real=f32, integer=i32, width=32, fraction_bits=23, bias=127,
    half_pi=split_constant(PI / 2, (24, 24, 24)),
    ln2=split_constant(LN2, (16, 24)),
    two_thirds=split_constant(Fraction(2, 3), (24, 24)),
    exp_range=(-104.0, 89.0),
    huge_angle_exponent=19, turn_digits=6, turn_digit_bits=16,
    sin=(-0.166666493, 0.008331839, -0.000194734428),
    cos=(-0.5, 0.0416666381, -0.00138869509, 2.43922423e-05),
    tan=(0.33333376, 0.133317828, 0.0541569442, 0.020795811, 0.0120581351, -0.00141133112, 0.00509285927),
    exp=(0.49999997, 0.166665435, 0.0416672006, 0.00836659595, 0.00138825073),
    log=(0.666667759, 0.399775863, 0.298707813),
    fine_log=(0.400001526, 0.285470873, 0.234197482),
    asin=(0.166667521, 0.0749530941, 0.0454691537, 0.0241847448, 0.0421583802),
    atan=(
        -0.333331525, 0.199937657, -0.142109856, 0.106657133, -0.0755163431, 0.0432062931, -0.0163656436,
        0.00292046135,
    ),
)

# A GPU's shader compiler may split an f64 fma in two, so these pieces of pi / 2 are short enough not to need it.
DOUBLE = FloatFormat(
    real=f64, integer=i64, width=64, fraction_bits=52, bias=1023,
    half_pi=split_constant(PI / 2, (27, 27, 29, 53)),
    ln2=split_constant(LN2, (42, 53)),
    two_thirds=split_constant(Fraction(2, 3), (53, 53)),
    exp_range=(-746.0, 710.0),
    huge_angle_exponent=24, turn_digits=18, turn_digit_bits=10,
    sin=(
        -0.16666666666666596, 0.008333333333313726, -0.00019841269823015986, 2.755731139601144e-06,
        -2.5050408415440488e-08, 1.5877100649467483e-10,
    ),
    cos=(
        -0.5, 0.04166666666666652, -0.0013888888888860624, 2.4801587281355906e-05, -2.7557312089928224e-07,
        2.0875426916977388e-09, -1.1344859628779312e-11,
    ),
    tan=(
        0.33333333333333653, 0.13333333333285596, 0.053968253993184244, 0.021869487877647528, 0.008863245859716581,
        0.0035920228732538805, 0.0014565676130157985, 0.000586408340036784, 0.0002520151493559702,
        6.358311389104528e-05, 0.00010162952618767687, -6.683977656377944e-05, 8.123538316355365e-05,
        -3.958942141111287e-05, 1.3034454463137925e-05,
    ),
    exp=(
        0.5000000000000006, 0.16666666666666588, 0.041666666666575945, 0.008333333333390059, 0.0013888888931853796,
        0.00019841269718182854, 2.4801504903561298e-05, 2.7557407937122253e-06, 2.7626192954082177e-07,
        2.5053780272497345e-08,
    ),
    log=(
        0.6666666666666734, 0.39999999999416685, 0.28571428742026456, 0.2222219860365544, 0.1818356302302903,
        0.15314077717463875, 0.14795732722500493,
    ),
    fine_log=(
        0.4000000000000226, 0.2857142857009684, 0.22222222520428353, 0.1818178432145636, 0.15386759497441357,
        0.1325676592656258, 0.13196821771755884,
    ),
    asin=(
        0.16666666666665408, 0.07500000000337143, 0.044642856828216414, 0.030381959141790007, 0.022371757930525826,
        0.017359706627714466, 0.013885216559329451, 0.01216933871275751, 0.006527413745261789, 0.019529833465045596,
        -0.01622676208294263, 0.031914022312682616,
    ),
    atan=(
        -0.3333333333333307, 0.19999999999951748, -0.14285714282587797, 0.11111111007327693, -0.09090907007456686,
        0.07692279884026118, -0.06666404377028246, 0.058805294991758544, -0.05253525273538695, 0.04722342838173102,
        -0.04219228125860903, 0.0366428267231399, -0.029905191121729822, 0.021986360600493814, -0.01390186984717081,
        0.007197359895856763, -0.00288532608053256, 0.0008314548741437692, -0.00015218746624143554,
        1.3227530997500944e-05,
    ),
)
# fmt: on

FORMATS = {f32: SINGLE, f64: DOUBLE}
