"""Operators and the built-in functions, against Python and NumPy."""

import itertools
import math

import numpy as np
import pytest
from kernel_log import Log
from scalar_types import INTEGERS, numpy_type

import lanewise as ti

array = ti.types.ndarray()


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_operators_at_the_edges_of_each_type(arch, name):
    host = numpy_type(name)
    dtype, low, high, bits = getattr(ti, name), int(np.iinfo(host).min), int(np.iinfo(host).max), 8 * host.itemsize
    edges = {0, 1, 2, 7, 100, high - 1, high} | ({low, low + 1, -1, -2, -7} if low else {high // 2 + 1})
    pairs = [(a, b) for a, b in itertools.product(sorted(edges), repeat=2) if b and (a, b) != (low, -1)]

    @ti.kernel
    def run(pairs: array, out: array):
        for i in range(pairs.shape[0]):
            a, b = pairs[i, 0], pairs[i, 1]
            count = ti.cast(i % bits, dtype)
            arithmetic = [a + b, a - b, a * b, a // b, a % b, ti.raw_div(a, b), ti.raw_mod(a, b), -a]
            logic = [a & b, a | b, a ^ b, ~a, a << count, a >> count, ti.bit_shr(a, count), ti.min(a, b), ti.max(a, b)]
            order = [a < b, a <= b, a == b, a != b, a >= b, a > b]
            for k, value in ti.static(enumerate([*arithmetic, *logic, *order])):
                out[i, k] = ti.cast(value, dtype)

    def expected(a, b, count):
        arithmetic = [a + b, a - b, a * b, a // b, a % b, truncated(a, b), a - b * truncated(a, b), -a]
        logic = [a & b, a | b, a ^ b, ~a, a << count, a >> count, a % 2**bits >> count, min(a, b), max(a, b)]
        order = [a < b, a <= b, a == b, a != b, a >= b, a > b]
        return [(value - low) % 2**bits + low for value in arithmetic + logic + order]

    out = np.zeros((len(pairs), 23), host)
    run(np.array(pairs, host), out)
    for i, (a, b) in enumerate(pairs):
        assert out[i].tolist() == expected(a, b, i % bits), (a, b)


def test_division_by_constants_floors(arch):
    values = np.array([*range(-20, 21), 2**31 - 1, -(2**31) + 1], np.int32)
    divisors = [1, 2, 3, 8, 10, -1, -2, -5]

    @ti.kernel
    def run(values: array, out: array):
        for i in values:
            for k, divisor in ti.static(enumerate(divisors)):
                out[i, k, 0], out[i, k, 1] = values[i] // divisor, values[i] % divisor

    out = np.zeros((len(values), len(divisors), 2), np.int32)
    run(values, out)
    assert out.tolist() == [[list(divmod(value, d)) for d in divisors] for value in values.tolist()]


@pytest.mark.parametrize("name", INTEGERS[4:])
def test_division_is_exact_around_the_multiples_of_a_divisor(arch, name):
    host, dtype = numpy_type(name), getattr(ti, name)
    low, high = int(np.iinfo(host).min), int(np.iinfo(host).max)
    divisors = [d for d in (3, 7, 49, 1000000007, 2**32 + 1, high - 1, high, -1, -3, low + 1) if low <= d <= high]
    anywhere = [low, high, *np.random.default_rng(0).integers(low, high, 12, host).tolist()]
    near = {value // d * d + step for value in anywhere for d in divisors for step in (-1, 0, 1)}
    values = sorted(value for value in near if low <= value <= high)

    @ti.kernel
    def run(values: array, given: array, out: array):
        for i in values:
            for k, divisor in ti.static(enumerate(divisors)):
                forms = ti.Vector([dtype(divisor), given[k], given[(k + i) % len(divisors)]])
                for form in ti.static(range(3)):
                    out[i, k, form, 0], out[i, k, form, 1] = values[i] // forms[form], values[i] % forms[form]

    def expected(value, d):
        return [(part - low) % (high - low + 1) + low for part in divmod(value, d)]

    out = np.zeros((len(values), len(divisors), 3, 2), host)
    run(np.array(values, host), np.array(divisors, host), out)
    for (i, value), (k, d) in itertools.product(enumerate(values), enumerate(divisors)):
        assert out[i, k].tolist() == [expected(value, one) for one in (d, d, divisors[(k + i) % len(divisors)])]


@pytest.mark.parametrize("name", ["i32", "u32"])
def test_division_in_an_inner_loop_is_exact_for_small_and_large_dividends(arch, name):
    """The CPU divides in f32 where all lanes' dividends are under 2^21. Each group of 64 here has one size."""
    rng, dtype = np.random.default_rng(3), np.dtype(f"{name[0]}4")
    divisors = np.concatenate([np.arange(1, 41), rng.integers(1, 2 ** rng.integers(6, 32, 88)), [-1, -7, -(2**31)]])
    sizes = np.repeat([2**12, 2**21 - 2, 2**21 - 2, 2**21 + 2, 2**22, 2**24, 2**31 - 2, -(2**20)], 64)
    near = sizes // divisors[:, None] - rng.integers(0, 3, sizes.size)
    dividends = np.clip(near * divisors[:, None] + rng.integers(-1, 2, near.shape), np.minimum(sizes, 0), abs(sizes))
    dividends, divisors = dividends.astype(dtype), divisors.astype(dtype)

    @ti.kernel
    def divide(a: ti.types.ndarray(), b: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(a.shape[1]):
            for k in range(b.shape[0]):
                out[0, k, i], out[1, k, i] = a[k, i] // b[k], a[k, i] % b[(k + i) % b.shape[0]]

    divide(dividends, divisors, out := np.zeros((2, *dividends.shape), dtype))
    np.testing.assert_array_equal(out[0], dividends // divisors[:, None])
    np.testing.assert_array_equal(out[1], dividends % divisors[sum(np.indices(near.shape)) % divisors.size])


def test_float_division(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(a: ti.i32, b: ti.i32, x: ti.f32):
        log.add([a / b, x % b, x // b, -x % -b, (x // b) / 8, x / b, ti.raw_div(x, b), a % 2.5])

    run(-7, 2, -7.5)
    assert log.take() == pytest.approx([-3.5, 0.5, -4, -0.5, -0.5, -3.75, -3.75, 0.5])


def test_powers(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(n: ti.i32, byte: ti.u8, x: ti.f32):
        log.add([n**2, 2**n, n**n, (-n) ** n, n**0, byte**2, (n**2) // 2, pow(n, 2), ti.pow(n, 3)])
        log.add([x**2, x**n, x**-1, x**-n, (-x) ** 0.5, (-x) ** 1.5, 2.0**x, n**0.5])

    run(3, 20, -7.5)
    whole = [9, 8, 27, -27, 1, 400 % 256, 4, 9, 27]
    real = [56.25, -(7.5**3), -1 / 7.5, -(7.5**-3), 7.5**0.5, 7.5**1.5, 2**-7.5, 3**0.5]
    assert log.take() == pytest.approx(whole + real, rel=1e-5)


def test_a_fractional_power_of_a_negative_number_is_nan(init):
    init(fast_math=False)

    @ti.kernel
    def root(x: ti.f32) -> ti.f32:
        return x**0.5

    assert math.isnan(root(-2.5))


def test_a_negative_integer_exponent_fails_under_debug(init):
    init(debug=True)

    @ti.kernel
    def power(a: ti.i32, b: ti.i32) -> ti.i32:
        return a**b

    assert power(2, 5) == 32
    with pytest.raises(ti.TaichiAssertionError):
        power(2, -1)


def test_a_shift_keeps_its_left_type(arch):
    log = Log()

    @ti.kernel
    def run(byte: ti.u8, tiny: ti.i8, n: ti.i32, count: ti.u32):
        log.add([byte << 1, tiny >> 1, ti.bit_shr(tiny, 1), n >> count, ti.bit_shr(n, 28)])

    run(200, -8, -16, 2)
    assert log.take() == [144, -4, 124, -4, 15]


def test_rounding(arch):
    values = np.array([-2.5, -1.5, -0.5, -0.4, 0.0, 0.49999997, 0.5, 1.5, 2.5, 2.7, 8388609.0], np.float32)

    @ti.kernel
    def run(values: array, out: array):
        for i in values:
            x = values[i]
            row = [ti.round(x), ti.floor(x) / 2, ti.ceil(x), ti.floor(x, ti.i32) >> 1, ti.round(x, int), int(x)]
            for k in ti.static(range(6)):
                out[i, k] = ti.cast(row[k], ti.f32)

    out = np.zeros((len(values), 6), np.float32)
    run(values, out)
    for x, row in zip(values.tolist(), out.tolist()):
        away = math.copysign(math.floor(abs(x) + 0.5), x)
        assert row == [away, math.floor(x) / 2, math.ceil(x), math.floor(x) >> 1, away, int(x)]


@pytest.mark.parametrize("name", ["f32", pytest.param("f64", marks=pytest.mark.needs("f64"))])
def test_math_functions(arch, name):
    x = np.linspace(0.05, 0.95, 37, dtype=numpy_type(name))
    names = ["sin", "cos", "tan", "asin", "acos", "tanh", "exp", "log", "sqrt"]
    functions = [getattr(ti, function) for function in names]

    @ti.kernel
    def run(x: array, out: array):
        for i in x:
            for k in ti.static(range(len(functions))):
                out[k, i] = functions[k](x[i])
            out[9, i], out[10, i], out[11, i] = ti.rsqrt(x[i]), ti.atan2(x[i] - 0.5, -x[i]), abs(-x[i])

    out = np.zeros((12, len(x)), x.dtype)
    run(x, out)
    expected = [getattr(np, function)(x) for function in names] + [x**-0.5, np.arctan2(x - 0.5, -x), x]
    tolerance = 1e-4 if name == "f32" else 1e-12
    np.testing.assert_allclose(out, expected, rtol=tolerance, atol=tolerance / 10)


def test_math_functions_take_integers_and_any_number_of_operands(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(n: ti.i32, x: ti.f32):
        mantissa, exponent = ti.frexp(x)
        log.add([ti.sqrt(n), ti.exp(n), abs(-n) // 2, min(n, x, 1), max(n, x, 1), ti.max(n), +n, mantissa, exponent])

    run(3, 10.0)
    assert log.take() == pytest.approx([3**0.5, math.exp(3), 1, 1, 10, 3, 3, 0.625, 4], rel=1e-5)


def test_math_functions_work_in_python_scope():
    assert (ti.sqrt(4), ti.abs(-3), ti.max(1, 5, 2), ti.min(1.5, 2), ti.floor(2.5), ti.pow(2, 5)) == (
        2,
        3,
        5,
        1.5,
        2,
        32,
    )
    assert ti.sin(0.5) == pytest.approx(math.sin(0.5))
    assert ti.atan2(1, 2) == pytest.approx(math.atan2(1, 2))
    assert ti.select(True, 1, 2) == 1
    np.testing.assert_allclose(ti.exp(np.arange(3.0)), np.exp(np.arange(3.0)))
    assert ti.sqrt(ti.Vector([4.0, 9.0])).to_list() == [2, 3]


def test_infinity_compares_under_fast_math(arch):
    log = Log()

    @ti.kernel
    def run(x: ti.f32):
        best = math.inf
        log.add([x < best, -best < x, ti.min(best, x)])

    run(3.0)
    assert log.take() == [1, 1, 3]


def test_and_and_or_return_an_operand(arch):
    log = Log()

    @ti.kernel
    def run(a: ti.i32, b: ti.i32, zero: ti.i32):
        log.add([a and b, a or b, zero and b, zero or b, zero or zero or a, a and b and zero, a > 1 and b > 1])

    run(4, 6, 0)
    assert log.take() == [6, 4, 0, 6, 4, 0, 1]


def test_chained_comparisons(arch):
    log = Log()

    @ti.kernel
    def run(a: ti.i32, b: ti.i32):
        log.add([1 < a < b, 1 < b < a, a == a != b, 0 <= a <= b <= 6, 9 > b > a > 4])

    run(4, 6)
    assert log.take() == [1, 0, 1, 1, 0]


def test_a_condition_guards_a_load(init):
    init(debug=True)
    x = ti.field(ti.i32, shape=5)
    x.fill(2)

    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        total = 0
        for i in range(40):
            if i < n and x[i] > 0:
                total += 1
            if i >= n or x[i] < 0:
                total += 100
            total += 10000 * (x[i] if i < n else 0)
        return total

    assert run(5) == 5 + 3500 + 100000


def test_select_evaluates_both_sides_and_promotes(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(flag: ti.i32):
        calls = 0
        chosen = ti.select(flag, ti.atomic_add(calls, 1), ti.atomic_add(calls, 10))
        log.add([chosen, calls, ti.select(flag, 1, 2.5), 1 if not flag else 2.5])
        log.add(ti.select(ti.Vector([flag, 0]) > 0, ti.Vector([1, 2]), 7))

    run(1)
    assert log.take() == [0, 11, 1, 2.5, 1, 7]


def test_operands_are_read_from_left_to_right(arch):
    log = Log()

    @ti.func
    def bump(counter: ti.template()):
        counter += 1
        return counter

    @ti.kernel
    def run():
        n = 0
        first = bump(n) * 10 + bump(n)
        log.add([first, n])

    run()
    assert log.take() == [12, 2]


def test_i32_overflow_wraps(arch):
    @ti.kernel
    def run(a: ti.i32) -> ti.types.vector(3, ti.i32):
        return ti.Vector([a + 1, a * 2, -a - 2])

    assert run(2**31 - 1).to_list() == [-(2**31), -2, 2**31 - 1]
