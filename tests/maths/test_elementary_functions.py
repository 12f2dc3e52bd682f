"""The library's own sin, exp, log and the rest, against NumPy at a higher precision."""

import dataclasses

import numpy as np
import pytest

import lanewise as ti
from lanewise._device_library import elementary

COUNT = 4096
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, np.inf, -np.inf, np.nan]
# Each function's reference, and the range in which it does most of its work.
FUNCTIONS = {
    "sin": (np.sin, 100),
    "cos": (np.cos, 100),
    "tan": (np.tan, 100),
    "asin": (np.arcsin, 1),
    "acos": (np.arccos, 1),
    "tanh": (np.tanh, 10),
    "exp": (np.exp, 80),
    "log": (np.log, 3),
    "atan2": (np.arctan2, 5),
    "pow": (np.power, 12),
}


def angle_error(x):
    """The manual's bound for the hardware's sine and cosine."""
    return np.where(abs(x) < 32, 5e-7 + 2e-7 * abs(x), 1.5e-6)


def samples(rng, reach, dtype):
    """Every pair of edge cases comes first, then ordinary numbers, then numbers of every size."""
    edges = np.array(np.meshgrid(EDGES, EDGES)).reshape(2, -1)
    limits = np.finfo(dtype)
    any_size = rng.choice([-1, 1], (2, COUNT)) * 2 ** rng.uniform(limits.minexp + 8, limits.maxexp - 8, (2, COUNT))
    return np.hstack([edges, rng.uniform(-reach, reach, (2, COUNT)), any_size]).astype(dtype)


# GPUs have their own f32 functions, and their fast arithmetic gives no promise for infinities.
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("fast_math", [True, False])
def test_within_four_ulp_on_the_cpu(name, dtype, fast_math):
    ti.init(arch=ti.cpu, fast_math=fast_math)
    reference, reach = FUNCTIONS[name]
    function = getattr(ti, name)
    assert hasattr(elementary, name)

    @ti.kernel
    def apply(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in out:
            out[i] = function(*[x[k, i] for k in ti.static(range(reference.nin))])

    x = samples(np.random.default_rng(0), reach, dtype)
    if fast_math:  # it flushes subnormal operands and results
        with np.errstate(all="ignore"):
            sizes = np.abs([*x[: reference.nin], reference(*x[: reference.nin].astype(np.longdouble))])
        x = np.ascontiguousarray(x[:, ~((sizes > 0) & (sizes < np.finfo(dtype).tiny)).any(axis=0)])
    result = np.empty_like(x[0])
    apply(x, result)
    with np.errstate(all="ignore"):
        exact = reference(*x[: reference.nin].astype(np.longdouble))
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        errors = np.abs(result - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    assert errors.max() <= 4, x[:, finite][:, errors.argmax()]


@pytest.mark.needs("f64")
def test_f64_functions_keep_their_precision_on_every_back_end(arch):
    names = list(FUNCTIONS)

    @ti.kernel
    def apply(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(x.shape[1]):
            for row, name in ti.static(enumerate(names)):
                out[row, i] = getattr(ti, name)(*[x[k, i] for k in ti.static(range(FUNCTIONS[name][0].nin))])

    x = np.random.default_rng(0).uniform(0.01, 0.99, (2, 256))
    result = np.empty((len(names), 256))
    apply(x, result)
    np.testing.assert_allclose(result, [f(*x[: f.nin]) for f, _ in FUNCTIONS.values()], rtol=1e-14)


@pytest.mark.parametrize("fast_math", [False, True])
def test_f32_functions_keep_the_documented_bounds_on_every_back_end(init, fast_math):
    init(fast_math=fast_math)

    @ti.kernel
    def apply(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in x:
            out[0, i], out[1, i] = ti.sin(x[i]), ti.cos(x[i])
            out[2, i], out[3, i] = ti.sqrt(abs(x[i])), ti.rsqrt(x[i] * x[i] + 1e-12)
            out[4, i], out[5, i] = ti.sqrt(ti.f32(i % 4097) ** 2), ti.exp(ti.math.clamp(x[i], -80, 80))

    rng = np.random.default_rng(0)
    x = np.hstack([rng.uniform(-7, 7, 1 << 14), rng.choice([-1, 1], 1 << 14) * 10 ** rng.uniform(-15, 19, 1 << 14)])
    result, x = np.empty((6, x.size), np.float32), x.astype(np.float32)
    apply(x, result)
    x = x.astype(np.float64)
    for found, exact in zip(result, (np.sin(x), np.cos(x))):
        assert (abs(found - exact) <= (angle_error(x) if fast_math else 5e-7 * abs(exact))).all()
    np.testing.assert_allclose(result[0, abs(x) < 1], np.sin(x[abs(x) < 1]), rtol=4e-5)
    np.testing.assert_allclose(result[2:4], [abs(x) ** 0.5, (x * x + 1e-12) ** -0.5], rtol=4e-7)
    np.testing.assert_array_equal(result[4], np.arange(x.size) % 4097)
    power = x.clip(-80, 80)
    assert (abs(result[5] / np.exp(power) - 1) <= 5e-7).all()


@pytest.mark.parametrize("as_on_nvidia", [False, True])
def test_fast_math_holds_over_the_whole_range(init, monkeypatch, as_on_nvidia):
    if as_on_nvidia:
        if init() != ti.vulkan:
            pytest.skip("this is about Vulkan")
        from lanewise._devices.webgpu.adapters import choose_adapter

        adapter = choose_adapter("vulkan", None, allow_software=True)
        monkeypatch.setattr(adapter, "profile", dataclasses.replace(adapter.profile, has_close_functions=True))
    init()

    @ti.kernel
    def apply(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(x.shape[1]):
            out[0, i], out[1, i] = ti.sin(x[0, i]), ti.cos(x[0, i])
            out[2, i], out[3, i] = ti.exp(x[1, i]), x[2, i] / x[0, i]

    rng = np.random.default_rng(0)
    ends = [np.inf, -np.inf, np.nan, 2**23, 0.5 - 2**23, 3e38, -2e38]
    angles = np.hstack([ends, rng.choice([-1, 1], 4000) * 2 ** rng.uniform(0, 127.9, 4000)])
    x = np.array([angles, np.hstack([ends, rng.uniform(-87, 88.7, 4000)]), angles * 0.75], np.float32)
    out = np.empty((4, angles.size), np.float32)
    apply(x, out)
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        exact = np.array([np.sin(x[0]), np.cos(x[0])])
        assert not (abs(out[:2] - exact) > angle_error(x[0])).any()
        np.testing.assert_array_equal(np.isnan(out[:2]), np.isnan(exact))
        np.testing.assert_allclose(out[2], np.exp(x[1]), rtol=5e-7)
        np.testing.assert_allclose(out[3], x[2] / x[0], rtol=5e-7)


def test_dividing_by_a_power_of_two_is_exact_up_to_the_ends_of_the_type(init):
    init(fast_math=False)
    divisors = [-0.125, 8192, 2.0**126, 2.0**127, 2.0**-126]

    @ti.kernel
    def divide(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(len(divisors)):
            for k in ti.static(range(len(divisors))):
                out[i, k] = x[i] / divisors[k]

    x, result = np.float32(divisors) * np.float32(1.2345), np.empty((5, 5), np.float32)
    divide(x, result)
    np.testing.assert_array_equal(np.diag(result), np.float32(1.2345))
