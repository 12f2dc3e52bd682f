"""Scans, reductions, selection and sorting, against NumPy."""

import numpy as np
import pytest
from scalar_types import numpy_type

import lanewise as ti
from lanewise import algorithms
from lanewise._runtime.context import current
from lanewise.algorithms import _cpu_scan_kernels, _generic, _scan, _sort
from lanewise.algorithms._sort import Tiling

pytestmark = pytest.mark.needs("subgroups")

I64, U64, F64 = (pytest.param(name, marks=pytest.mark.needs(name.replace("u", "i"))) for name in ("i64", "u64", "f64"))
LENGTHS = [0, 1, 31, 33, 4096, 4097, 70_001]
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum, "xor": np.bitwise_xor}


def random_values(name, length):
    rng, dtype = np.random.default_rng(length), numpy_type(name)
    if dtype.kind == "f":
        return rng.integers(-99, 99, length).astype(dtype) / 4
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, length, dtype, endpoint=True)


def held_in(kind, values):
    if kind == "numpy":
        return values.copy()
    if kind == "strided":
        return np.repeat(values, 2)[::2]
    dtype = getattr(ti, f"{values.dtype.kind}{8 * values.itemsize}")
    if kind == "ndarray":
        container = ti.ndarray(dtype, values.shape)
    else:
        container = ti.field(dtype, values.shape, offset=-5 if kind == "offset" else None)
    container.from_numpy(values)
    return container


def contents(container):
    return container if isinstance(container, np.ndarray) else container.to_numpy()


@pytest.mark.parametrize("name", ["i32", "f32", U64, F64])
def test_scans_and_sums_of_any_length(arch, name):
    for length in LENGTHS:
        values = random_values(name, length)
        sums, inclusive, exclusive = values.cumsum(dtype=values.dtype), values.copy(), values.copy()
        algorithms.inclusive_scan(inclusive)
        algorithms.exclusive_scan(exclusive)
        np.testing.assert_array_equal(inclusive, sums)
        np.testing.assert_array_equal(exclusive, sums - values)
        assert algorithms.reduce(values) == values.sum(dtype=values.dtype)


@pytest.mark.parametrize(("name", "operator"), [("u32", "min"), ("f32", "max"), ("i32", "mul"), ("i32", "xor")])
def test_other_operators(arch, name, operator):
    values = random_values(name, 9001)
    values = values | 1 if operator == "mul" else values
    expected, out = UFUNCS[operator].accumulate(values, dtype=values.dtype), np.empty_like(values)
    algorithms.exclusive_scan(values, out, op=operator)
    assert out[0] == {"min": 2**32 - 1, "max": -np.inf, "mul": 1, "xor": 0}[operator]
    np.testing.assert_array_equal(out[1:], expected[:-1])
    assert algorithms.reduce(values, operator) == expected[-1]


def test_a_long_f32_scan_stays_accurate(arch):
    values = np.random.default_rng(0).random(1 << 20, np.float32)
    exact = values.cumsum(dtype=np.float64)
    algorithms.inclusive_scan(values)
    np.testing.assert_allclose(values, exact, rtol=1e-5)


def test_the_cpu_totals_a_tile_again_if_its_thread_is_late(monkeypatch):
    @ti.func
    def keep_silent(meanings: ti.template(), values: ti.template(), tile, meaning, value):
        pass

    ti.init(ti.cpu)
    monkeypatch.setattr(_cpu_scan_kernels, "_publish", keep_silent)
    values, out = random_values("i16", 100_001), np.empty(100_001, np.int16)
    algorithms.inclusive_scan(values, out, op="xor")
    np.testing.assert_array_equal(out, np.bitwise_xor.accumulate(values))


def test_impatient_threads_do_not_total_a_tile_that_is_being_overwritten(monkeypatch):
    ti.init(ti.cpu, cpu_max_num_threads=4)
    monkeypatch.setattr(_cpu_scan_kernels, "PATIENCE", 0)
    values = random_values("i64", 1 << 21)
    expected = values.copy()
    for _ in range(5):
        algorithms.inclusive_scan(values)
        expected = expected.cumsum()
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize("kind", ["field", "offset", "ndarray", "strided"])
def test_every_kind_of_container(arch, kind):
    values = random_values("i32", 5000)
    x, out = held_in(kind, values), held_in(kind, np.zeros_like(values))
    algorithms.inclusive_scan(x, out)
    np.testing.assert_array_equal(contents(out), values.cumsum(dtype=np.int32))
    algorithms.sort(x, out)
    np.testing.assert_array_equal(contents(x), np.sort(values))
    np.testing.assert_array_equal(contents(out), values.cumsum(dtype=np.int32)[values.argsort()])


def test_select_keeps_the_order_and_leaves_the_rest(arch):
    for length in LENGTHS:
        values = random_values("f32", length)
        flags, out = np.random.default_rng(1).integers(-1, 2, length, np.int32), np.full(length, 77, np.float32)
        count = algorithms.select(values, flags, out)
        assert count == np.count_nonzero(flags)
        np.testing.assert_array_equal(out[:count], values[flags != 0])
        assert (out[count:] == 77).all()


def test_select_takes_booleans_and_a_short_output(arch):
    values, out = np.arange(100, dtype=np.int32), ti.field(ti.i32, 10)
    assert algorithms.select(values, values % 10 == 3, out) == 10
    assert out.to_numpy().tolist() == list(range(3, 100, 10))
    with pytest.raises(ValueError, match=r"50.*10"):
        algorithms.select(values, values % 2 == 0, out)


@pytest.mark.parametrize("name", ["u32", "f32", "i8", I64, F64])
def test_sort_is_stable(arch, name):
    for length in [0, 1, 33, 4096, 20_011]:
        original = random_values(name, length)
        original[::3] = original[::-1][::3]
        if original.dtype.kind == "f" and length > 8:
            original[:8] = [0.0, -np.nan, np.inf, -0.0, np.nan, -np.inf, 0.0, 1e-40]
        keys, places = original.copy(), np.arange(length, dtype=np.int32)
        algorithms.sort(keys, places)
        np.testing.assert_array_equal(places, original.argsort(kind="stable"))
        assert keys.tobytes() == original[places].tobytes()


def test_the_names_of_taichi(arch):
    values = random_values("i32", 3000)
    x, vectors = held_in("field", values), ti.Vector.field(2, ti.f32, 3000)
    vectors.from_numpy(np.arange(6000, dtype=np.float32).reshape(-1, 2))
    algorithms.parallel_sort(x, vectors)
    np.testing.assert_array_equal(vectors.to_numpy(), np.arange(6000).reshape(-1, 2)[values.argsort()])
    algorithms.PrefixSumExecutor(2000).run(x)
    np.testing.assert_array_equal(x.to_numpy()[:2000], np.sort(values)[:2000].cumsum(dtype=np.int32))
    np.testing.assert_array_equal(x.to_numpy()[2000:], np.sort(values)[2000:])
    algorithms.parallel_sort(x)
    assert (np.diff(x.to_numpy().astype(np.int64)) >= 0).all()


def check_all_algorithms(length):
    values = random_values("i32", length)
    sums, keys, out = values.copy(), values.copy(), np.zeros_like(values)
    algorithms.inclusive_scan(sums)
    algorithms.sort(keys)
    np.testing.assert_array_equal(sums, values.cumsum(dtype=np.int32))
    np.testing.assert_array_equal(keys, np.sort(values))
    np.testing.assert_array_equal(out[: algorithms.select(values, values > 0, out)], values[values > 0])


@pytest.mark.parametrize("lanes", [1, 4, 64])
def test_any_number_of_cpu_lanes(lanes):
    ti.init(ti.cpu, cpu_lanes=lanes)
    check_all_algorithms(70_001)


@pytest.mark.needs("i64")
def test_the_kernels_for_more_than_2_31_elements(arch, monkeypatch):
    for module in (_generic, _scan, _sort):
        monkeypatch.setattr(module, "count_type", lambda count: ti.i64)
    check_all_algorithms(9001)


def test_the_sort_of_a_gpu_whose_subgroups_have_64_lanes(monkeypatch):
    ti.init(ti.cpu, cpu_lanes=64)
    monkeypatch.setattr(_sort, "_tiling", lambda pair_bytes: Tiling(64, 256, 2, is_staged=True))
    check_all_algorithms(3001)


@pytest.mark.parametrize("expected", [4, 64])
def test_a_kernel_may_get_another_subgroup_size_than_the_host_saw(arch, monkeypatch, expected):
    if current().device.target.capabilities.subgroup_size:
        pytest.skip("this back end has one subgroup size")
    monkeypatch.setattr(_sort, "subgroup_size", lambda: expected)
    check_all_algorithms(20_001)


def test_a_tape_passes_over_the_algorithms_unless_a_gradient_would_be_lost(arch):
    x, loss = ti.field(ti.f32, 8, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    weights = held_in("field", np.ones(8, np.int32))

    @ti.kernel
    def weigh():
        for i in x:
            loss[None] += x[i] * weights[i]

    with ti.ad.Tape(loss):
        algorithms.inclusive_scan(weights)
        weigh()
        with pytest.raises(ti.TaichiRuntimeError, match="x has a grad"):
            algorithms.inclusive_scan(x)
    assert x.grad.to_numpy().tolist() == list(range(1, 9))


def test_vectors_are_sorted_but_not_selected_by_a_component_of_their_own(arch):
    values, vectors = random_values("i32", 600).reshape(-1, 2), ti.Vector.field(2, ti.i32, 300)
    vectors.from_numpy(values)
    algorithms.sort(vectors.get_scalar_field(1), vectors)
    np.testing.assert_array_equal(vectors.to_numpy(), values[values[:, 1].argsort()])
    with pytest.raises(ValueError, match="flags and out overlap"):
        algorithms.select(ti.Vector.field(2, ti.i32, 300), vectors.get_scalar_field(0), vectors)


@pytest.mark.parametrize("kind", ["field", "ndarray"])
def test_a_numpy_view_of_another_argument_is_refused(kind):
    ti.init(ti.cpu)
    x = held_in(kind, np.ones(8, np.int32))
    with pytest.raises(ValueError, match="overlap"):
        algorithms.inclusive_scan(x, np.asarray(x)[::-1])


def test_bad_arguments_are_refused(arch):
    ints, floats = np.zeros(8, np.int32), np.zeros(8, np.float32)
    frozen = np.zeros(8, np.int32)
    frozen.flags.writeable = False
    for error, message, call in [
        (ValueError, "8.*7", lambda: algorithms.inclusive_scan(ints, ints[:7].copy())),
        (TypeError, "i32.*f32", lambda: algorithms.inclusive_scan(ints, floats)),
        (ValueError, "'sum'.*add", lambda: algorithms.reduce(ints, "sum")),
        (TypeError, "xor.*f32", lambda: algorithms.reduce(floats, "xor")),
        (ValueError, "one axis", lambda: algorithms.sort(ti.field(ti.i32, (4, 4)))),
        (TypeError, "scalars", lambda: algorithms.sort(ti.Vector.field(2, ti.i32, 4))),
        (TypeError, "list", lambda: algorithms.sort([3, 1, 2])),
        (TypeError, "complex", lambda: algorithms.sort(np.zeros(4, complex))),
        (ValueError, "read-only", lambda: algorithms.sort(frozen)),
        (ValueError, "8.*7", lambda: algorithms.sort(ints, floats[:7])),
        (ValueError, "overlap", lambda: algorithms.select(ints, floats, ints)),
        (ValueError, "overlap", lambda: algorithms.inclusive_scan(ints[:-1], ints[1:])),
        (ValueError, "9.*8", lambda: algorithms.PrefixSumExecutor(9).run(ints)),
    ]:
        with pytest.raises(error, match=message):
            call()
