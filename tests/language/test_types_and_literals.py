"""Promotion, literals and casts."""

import numpy as np
import pytest
from kernel_log import Log
from scalar_types import FLOATS, INTEGERS, numpy_type

import lanewise as ti


def test_small_integers_are_not_widened(arch):
    log = Log()

    @ti.kernel
    def run(a: ti.i8, b: ti.u8, c: ti.i16, d: ti.u16):
        log.add([a + a, b + b, c * c, d + d, -b, ~b, b * b])

    run(100, 200, 300, 40000)
    assert log.take() == [-56, 144, 90000 - 65536, 80000 - 65536, 56, 55, 40000 % 256]


def test_the_wider_integer_wins_and_then_the_unsigned_one(arch):
    log = Log()

    @ti.kernel
    def run(small: ti.u8, medium: ti.i16, signed: ti.i32, unsigned: ti.u32, tiny: ti.i8):
        log.add([small + medium, signed < unsigned, (signed + unsigned) // 1000, tiny + small, tiny + medium])

    run(200, -300, -7, 4_000_000_000, -1)
    assert log.take() == [-100, 0, 3_999_999, 199, -301]


@pytest.mark.needs("i64", "f16")
def test_any_float_beats_any_integer(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(big: ti.i64, single: ti.f32, medium: ti.i64, half: ti.f16):
        log.add([ti.cast(big + single, ti.i64) - big, medium + half])

    run(2**24 + 1, 0.0, 2049, 0.0)
    assert log.take() == [-1, 2048]


@pytest.mark.needs("f16")
def test_literals_take_the_default_types(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(byte: ti.u8, half: ti.f16):
        log.add([byte + 1, half * 2.0, half + 1.0])

    run(255, 60000.0)
    assert log.take() == [256, 120000, 60001]


@pytest.mark.needs("f64", "i64")
def test_default_types_govern_literals_casts_annotations_and_dtypes(init):
    init(default_fp=ti.f64, default_ip=ti.i64)
    log = Log(ti.f64)

    @ti.kernel
    def run(single: ti.f32, whole: int, real: float):
        counter = 1
        counter <<= 40
        log.add([single * 0.1, counter, int(real), float(whole), whole / 3, ti.sqrt(whole - whole + 2)])

    run(1.0, 2**40 + 1, 2.0**45)
    assert log.take() == pytest.approx([0.1, 2**40, 2**45, 2**40 + 1, (2**40 + 1) / 3, 2**0.5], rel=1e-14)
    assert (ti.field(float, 1).dtype, ti.field(int, 1).dtype) == (ti.f64, ti.i64)
    assert ti.Vector.field(2, float, 1).to_numpy().dtype == np.float64


@pytest.mark.needs("f64", "i64")
def test_int_and_float_mean_32_bits_by_default(arch):
    log = Log(ti.f64)

    @ti.kernel
    def run(whole: ti.i64, wide: ti.i64, real: ti.f64):
        log.add([float(whole), int(wide), whole / 1, ti.f64(0.1), float(real)])

    run(2**24 + 1, 2**32 + 5, 0.1)
    assert log.take() == [2**24, 5, 2**24, 0.1, float(np.float32(0.1))]


def test_constant_subexpressions_are_evaluated_by_python(arch):
    log = Log()

    @ti.kernel
    def run():
        log.add([(1 << 40) >> 38, 16777217.0 - 16777216.0, 10**12 // 10**10, ti.static(ti.sqrt(4)), -7 // 2])

    run()
    assert log.take() == [4, 1, 100, 2, -4]


def test_a_choice_between_constants_has_the_wider_type(arch):
    log, flag, table = Log(ti.f32), True, [7]

    @ti.func
    def fibonacci(n: ti.template()):
        return fibonacci(n - 1) + fibonacci(n - 2) if n > 1 else n

    @ti.kernel
    def run(n: ti.i32):
        a, b, c, d, e = 0 if flag else 0.5, n if flag else ti.sqrt(n), max(3, 2.5), ti.min(1, 2.5), ti.select(1, 1, 0.5)
        values = [a, b, c, d, e]
        for k in ti.static(range(5)):
            values[k] += 0.25
        log.add([*values, table[0] if flag else table[1], fibonacci(7)])

    run(2)
    assert log.take() == [0.25, 2.25, 3.25, 1.25, 1.25, 7, 13]


def test_type_constructors_hold_large_literals_and_wrap_run_time_values(arch):
    log = Log(ti.u32)

    @ti.kernel
    def run(minus_one: ti.i32, real: ti.f32):
        log.add([ti.u32(0xFFFFFFFF), ti.u32(minus_one), ti.u8(minus_one), ti.i32(real), ti.u32(minus_one) & 0xFF])

    run(-1, 1.9)
    assert log.take() == [2**32 - 1, 2**32 - 1, 255, 1, 255]


def test_numpy_scalars_and_booleans_are_constants(arch):
    log = Log(ti.f32)
    count, scale, flag, table = np.int64(3), np.float64(0.5), np.bool_(True), np.array([1.5, 2.5], np.float32)

    @ti.kernel
    def run(a: ti.i32):
        log.add([a + count, a * scale, flag, table[1] * a, True, False])

    run(np.int16(4))
    assert log.take() == [7, 2, 1, 10, 1, 0]


def test_truth_values(arch):
    log = Log()

    @ti.kernel
    def run(a: ti.i32, b: ti.i32):
        log.add([a < b, not a, not (a - a), (a < b) * 3, ti.cast(a, ti.u1), (a < b) & (b < a), (a < b) | (b < a)])
        log.add([(a < b) ^ (a < b), (a < b) == (b > a), ti.cast(a < b, ti.f32) * 4.0])

    run(2, 5)
    assert log.take() == [1, 0, 1, 3, 1, 0, 1, 0, 1, 4]


def test_u1_in_fields_arguments_and_results(arch):
    flags = ti.field(ti.u1, shape=37)

    @ti.kernel
    def mark(invert: ti.u1) -> ti.u1:
        for i in flags:
            flags[i] = (i % 3 == 0) != invert
        return flags[3]

    assert mark(False) == 1
    assert flags.to_numpy().tolist() == [i % 3 == 0 for i in range(37)]
    assert mark(True) == 0
    flags[0] = True
    assert (flags[0], flags[3]) == (1, 0)


@pytest.mark.parametrize("name", INTEGERS + FLOATS)
def test_every_type_survives_arguments_fields_and_results(arch, name):
    dtype, host = getattr(ti, name), numpy_type(name)
    limits = np.finfo(host) if host.kind == "f" else np.iinfo(host)
    x = ti.field(dtype, shape=3)

    @ti.kernel
    def exchange(value: dtype) -> dtype:
        x[1] = value
        return x[2]

    for value in np.array([limits.min, limits.max, 1], host).tolist():
        x[2] = value
        assert exchange(value) == value
        assert x[1] == value
        assert x.to_numpy().tolist() == [0, value, value]
    assert x.to_numpy().dtype == host


@pytest.mark.parametrize("name", INTEGERS)
def test_casts_between_integers_wrap_and_floats_truncate(arch, name):
    dtype, host = getattr(ti, name), numpy_type(name)
    whole = np.array([0, 1, -1, 127, 128, -129, 255, 256, 40000, -40000, 2**31 - 1, -(2**31)], np.int32)
    real = np.linspace(-100.7 if host.kind == "i" else 0.0, 120.9, len(whole), dtype=np.float32)
    narrowed, back, as_real = np.zeros((2, len(whole)), host), np.zeros_like(whole), np.zeros_like(real)
    array = ti.types.ndarray()

    @ti.kernel
    def run(whole: array, real: array, narrowed: array, back: array, as_real: array):
        for i in whole:
            value = ti.cast(whole[i], dtype)
            narrowed[0, i], narrowed[1, i] = value, ti.cast(real[i], dtype)
            back[i], as_real[i] = ti.cast(value, ti.i32), ti.cast(value, ti.f32)

    run(whole, real, narrowed, back, as_real)
    np.testing.assert_array_equal(narrowed, [whole.astype(host), real.astype(host)])
    np.testing.assert_array_equal(back, whole.astype(host).astype(np.int32))
    np.testing.assert_allclose(as_real, whole.astype(host).astype(np.float32), rtol=2e-7)


def test_bit_cast(arch):
    log = Log(ti.u32)

    @ti.kernel
    def run(x: ti.f32, bits: ti.i32):
        log.add([ti.bit_cast(x, ti.u32), ti.bit_cast(bits, ti.f32) * 2.0, ti.bit_cast(-bits, ti.u32)])

    run(-1.5, 0x40600000)
    assert log.take() == [0xBFC00000, 7, 2**32 - 0x40600000]


@pytest.mark.needs("f16")
def test_f16_rounds_when_stored(arch):
    values = np.linspace(-4, 4, 45).astype(np.float16)
    x, total = ti.field(ti.f16, shape=45), ti.field(ti.f16, shape=())
    pairs = ti.Vector.field(2, ti.f16, shape=45)
    x.from_numpy(values)

    @ti.kernel
    def run():
        for i in x:
            pairs[i] = [x[i] * x[i], ti.sqrt(ti.abs(x[i]))]
            total[None] += ti.cast(x[i] > 0, ti.f16)

    run()
    np.testing.assert_allclose(pairs.to_numpy(), np.stack([values * values, np.sqrt(abs(values))], 1), rtol=1e-3)
    assert total[None] == 22


def test_type_names_and_predicates():
    assert (ti.int8, ti.uint16, ti.int32, ti.uint64, ti.uint1) == (ti.i8, ti.u16, ti.i32, ti.u64, ti.u1)
    assert (ti.float16, ti.float32, ti.types.float64) == (ti.f16, ti.f32, ti.f64)
    assert [ti.types.is_integral(t) for t in (ti.i8, ti.u32, ti.f32)] == [True, True, False]
    assert [ti.types.is_real(t) for t in (ti.i8, ti.f16, ti.f64)] == [False, True, True]
    assert [ti.types.is_signed(t) for t in (ti.i8, ti.u32)] == [True, False]
    assert not ti.types.is_tensor(ti.f32)
    assert (str(ti.f32), ti.u8.to_string()) == ("f32", "u8")


def test_f16_division_is_rounded_correctly(arch):
    @ti.kernel
    def thirds(values: ti.types.ndarray()):
        for i in values:
            values[i] /= 3

    values = np.linspace(1, 50, 99).astype(np.float16)
    expected = values / np.float16(3)
    thirds(values)
    np.testing.assert_array_equal(values, expected)
