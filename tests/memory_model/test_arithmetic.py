"""What `fast_math` leaves exact, and loop bounds that no signed type of their size holds."""

import numpy as np
import pytest
from model_helpers import array

import lanewise as ti


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_division_by_a_run_time_value_is_correctly_rounded_on_the_cpu(dtype):
    ti.init(ti.cpu)

    @ti.kernel
    def divide(x: array, divisors: array, out: array):
        for i in x:
            v = ti.Vector([x[i], x[i] + 1, 3]) / divisors[0]
            out[i, 0], out[i, 1], out[i, 2] = v

    for divisor in (41, 0.1, 49):
        x, out = np.arange(4096, dtype=dtype) * dtype(divisor), np.zeros((4096, 3), dtype)
        divide(x, np.array([divisor], dtype), out)
        np.testing.assert_array_equal(out, np.stack([x, x + 1, 3 + 0 * x], axis=1) / dtype(divisor))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, pytest.param(np.float64, marks=pytest.mark.needs("f64"))])
def test_float_remainders_are_exact(arch, dtype):
    rng, reach = np.random.default_rng(0), np.finfo(dtype).maxexp * 0.6
    x, y = (rng.choice([-1, 1], 3000) * 2 ** rng.uniform(-reach, reach, 3000) for _ in range(2))
    x[:1000], y[:1000] = rng.integers(-300, 300, 1000) / 10, rng.choice([0.1, -0.1, 0.3, 1, 7], 1000)
    x, y = x.astype(dtype), y.astype(dtype)

    @ti.kernel
    def divide(x: array, y: array, out: array):
        for i in x:
            out[0, i], out[1, i], out[2, i] = ti.raw_mod(x[i], y[i]), x[i] % y[i], x[i] // y[i]

    raw, rest, whole = out = np.zeros((3, 3000), dtype)
    divide(x, y, out)
    np.testing.assert_array_equal(raw, np.fmod(x, y))
    # NumPy rounds a remainder just below the divisor up to it.
    np.testing.assert_array_equal(rest, np.where(x % y == y, np.nextafter(y, dtype(0)), x % y))
    np.testing.assert_array_equal(whole[:1000], x[:1000] // y[:1000])
    if arch == ti.cpu:
        np.testing.assert_array_equal(np.signbit(rest), np.signbit(y))


def test_remainders_at_the_edges():
    ti.init(ti.cpu)

    @ti.kernel
    def divide(x: ti.f32, y: ti.f32) -> ti.math.vec2:
        return ti.Vector([ti.raw_mod(x, y), x // y])

    inf, nan = float("inf"), float("nan")
    for x, y, expected in [
        (1, 0, [nan, inf]),
        (inf, 2, [nan, inf]),
        (3, inf, [3, 0]),
        (-3, inf, [-3, -1]),
        (nan, 1, [nan, nan]),
    ]:
        np.testing.assert_array_equal(divide(x, y).to_list(), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fast_math", [True, False])
def test_subnormals_are_flushed_within_a_cpu_kernel_only(dtype, fast_math):
    ti.init(ti.cpu, fast_math=fast_math)

    @ti.kernel
    def halve(x: array):
        x[0] *= 0.5
        for i in range(1, x.shape[0]):
            x[i] *= 0.5

    tiny = np.finfo(dtype).tiny
    x = np.full(1 << 20, tiny, dtype)
    halve(x)
    assert tiny / 2 > 0
    np.testing.assert_array_equal(x, 0 if fast_math else tiny / 2)


@pytest.mark.parametrize("dtype, middle", [(ti.u32, 2**31), (ti.u64, 2**63)])
def test_unsigned_bounds_are_exact(arch, dtype, middle):
    @ti.kernel
    def count(low: dtype, high: dtype, start: ti.i32) -> ti.types.vector(5, ti.i32):
        found = ti.Vector([0, 0, 0, 0, 0])
        for i in range(low, high):
            found[0] += 1
            found[1] += ti.cast(i, dtype) >= dtype(middle) and i > 0
        for _, _ in ti.ndrange((low, high), 2):
            found[2] += 1
        for _ in range(high, low, -7):
            found[3] += 1
        for _ in range(start, high - low):
            found[4] += 1
        return found

    assert count(middle - 50, middle + 30, -5).to_list() == [80, 30, 160, 12, 85]
    assert count(middle + 1, middle + 1, 2).to_list() == [0] * 5
