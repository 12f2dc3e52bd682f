"""Atomic updates and reductions."""

import numpy as np
import pytest
from kernel_log import Log
from scalar_types import INTEGERS, numpy_type

import lanewise as ti

array = ti.types.ndarray()


def test_atomics_return_the_old_value(arch):
    x, log = ti.field(ti.i32, shape=()), Log()
    operations = [ti.atomic_add, ti.atomic_sub, ti.atomic_mul, ti.atomic_min, ti.atomic_max]
    operations += [ti.atomic_and, ti.atomic_or, ti.atomic_xor]

    @ti.kernel
    def run():
        for operation in ti.static(operations):
            local = 12
            x[None] = 12
            olds = [operation(local, 10), operation(x[None], 10)]
            log.add([*olds, local, x[None]])

    run()
    assert log.take() == [value for new in (22, 2, 120, 10, 12, 8, 14, 6) for value in (12, 12, new, new)]


@pytest.mark.parametrize(
    "name",
    [*INTEGERS[:-2], *[pytest.param(name, marks=pytest.mark.needs("64-bit atomics")) for name in ("i64", "u64")]],
)
def test_integer_reductions(arch, name):
    dtype, host = getattr(ti, name), numpy_type(name)
    values = np.random.default_rng(0).integers(np.iinfo(host).min, np.iinfo(host).max, 1003, dtype=host)
    values = values & ~host.type(4) | host.type(2)
    out = ti.field(dtype, shape=7)
    out.from_numpy(np.full(7, values[0]))

    @ti.kernel
    def run(values: array):
        for i in range(1, values.shape[0]):
            out[0] += values[i]
            out[1] -= values[i]
            out[2] &= values[i]
            out[3] |= values[i]
            out[4] ^= values[i]
            ti.atomic_min(out[5], values[i])
            ti.atomic_max(out[6], values[i])

    run(values)
    operations = [np.add, np.subtract, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.minimum, np.maximum]
    assert out.to_numpy().tolist() == [operation.reduce(values, dtype=host) for operation in operations]


@pytest.mark.parametrize("name", ["f32", pytest.param("f64", marks=pytest.mark.needs("f64"))])
def test_float_reductions_into_variables_over_negative_values(arch, name):
    dtype = getattr(ti, name)
    levels = -np.random.default_rng(1).uniform(3.0, 90.0, 5000).astype(numpy_type(name))

    @ti.kernel
    def run(a: array) -> (dtype, dtype, dtype):
        top, bottom, total = dtype(-1e9), dtype(1e9), dtype(0.0)
        for i in a:
            ti.atomic_max(top, a[i])
            ti.atomic_min(bottom, -a[i])
            total += a[i]
        return top, bottom, total

    assert run(levels) == [levels.max(), -levels.max(), pytest.approx(levels.sum(dtype=np.float64), rel=1e-5)]


@pytest.mark.parametrize("options", [{}, {"make_thread_local": False}, {"subgroup_reduction": False}])
def test_reductions_into_vectors_arrays_and_computed_cells(init, options):
    init(**options)
    sums = ti.Vector.field(2, ti.i32, shape=3)

    @ti.kernel
    def run(n: ti.i32, slot: ti.i32, out: array) -> ti.types.vector(2, ti.i32):
        extent = ti.Vector([0, 0])
        for i in range(n):
            sums[slot] += [1, i]
            ti.atomic_max(extent, ti.Vector([i, -i]))
            if i % 7 == 0:
                for k in range(i % 3):
                    out[slot - 1] += k + 1
        return extent

    out = np.array([0, 5], np.int32)
    assert run(2000, 2, out).to_list() == [1999, 0]
    assert run(0, 1, out).to_list() == [0, 0]
    assert sums.to_numpy().tolist() == [[0, 0], [0, 0], [2000, sum(range(2000))]]
    assert out.tolist() == [0, 5 + sum(k + 1 for i in range(0, 2000, 7) for k in range(i % 3))]


def test_a_counter_hands_out_each_slot_once(arch):
    slots = ti.field(ti.i32, shape=3000)

    @ti.kernel
    def run() -> ti.i32:
        count = 0
        for i in range(3000):
            if i % 3:
                slots[ti.atomic_add(count, 1)] = i
        return count

    assert run() == 2000
    assert sorted(slots.to_numpy()[:2000]) == [i for i in range(3000) if i % 3]


def test_colliding_scatters_lose_nothing(arch):
    keys = np.random.default_rng(2).integers(0, 11, 20000).astype(np.int32)
    counts, weights, latest = ti.field(ti.i32, 11), ti.Vector.field(3, ti.f32, 11), ti.field(ti.f32, 11)

    @ti.kernel
    def run(keys: array):
        for i in keys:
            counts[keys[i]] += 1
            weights[keys[i]] -= [1.0, 0.5, i % 2]
            ti.atomic_max(latest[keys[i]], i)

    run(keys)
    tally, odd = np.bincount(keys), np.bincount(keys[1::2])
    np.testing.assert_array_equal(counts.to_numpy(), tally)
    np.testing.assert_array_equal(weights.to_numpy(), -np.stack([tally, tally / 2, odd], axis=1))
    assert latest.to_numpy().tolist() == [np.flatnonzero(keys == key).max() for key in range(11)]


def test_neighbouring_iterations_may_update_each_other(arch):
    x = ti.field(ti.i32, shape=5002)

    @ti.kernel
    def run():
        for i in range(1, 5001):
            x[i - 1] += 1
            x[i] += 10
            x[i + 1] += 100

    run()
    np.testing.assert_array_equal(x.to_numpy(), np.convolve(np.ones(5000, int), [1, 10, 100]))


def test_two_operators_on_one_target(arch):
    x = ti.field(ti.i32, shape=())

    @ti.kernel
    def run():
        for i in range(1000):
            x[None] += 2
            if i == 500:
                x[None] |= 1

    with pytest.warns(UserWarning, match="depend on each other"):
        run()
    assert x[None] == 2001


def test_an_iteration_reads_its_own_update(arch):
    x = ti.field(ti.i32, shape=())

    @ti.kernel
    def run() -> ti.i32:
        stale = 0
        for _ in range(1000):
            x[None] += 1
            if x[None] == 0:
                stale += 1
        return stale

    assert (run(), x[None]) == (0, 1000)


@pytest.mark.parametrize("dtype", [ti.u64, ti.i64], ids=str)
def test_64_bit_counts_start_from_a_constant(arch, dtype):
    counts = ti.field(dtype, 7)

    @ti.kernel
    def count():
        for i in range(7000):
            if i == 0:
                counts[6] = dtype(5 << 32)
            counts[i % 5] += 1

    count()
    assert counts.to_numpy().tolist() == [1400] * 5 + [0, 5 << 32]


@pytest.mark.parametrize("dtype", [ti.f32, ti.f64, ti.i32, ti.u32, ti.i64], ids=str)
@pytest.mark.parametrize(("cells", "is_array"), [(50, False), (40_000, False), (3000, True), (3_000_000, False)])
def test_scattered_minima_and_maxima_through_the_threads_own_copies(dtype, cells, is_array):
    ti.init(ti.cpu, cpu_num_threads=3)
    rng, count = np.random.default_rng(cells), 60_000
    places, values = rng.integers(0, cells, count), rng.integers(0, 2000, count) - 1000 * (dtype != ti.u32)
    place, value, low = (
        ti.field(ti.i32, count),
        ti.field(dtype, count),
        (ti.ndarray if is_array else ti.field)(dtype, cells),
    )
    high, other = ti.field(dtype), ti.field(dtype)
    ti.root.dense(ti.i, cells).place(high, other)
    place.from_numpy(places), value.from_numpy(values), low.fill(500), high.fill(300), other.fill(7)

    @ti.kernel
    def scatter(low: ti.types.ndarray() if is_array else ti.template()):
        for p in place:
            if p % 7:
                ti.atomic_min(low[place[p]], value[p])
                ti.atomic_max(high[place[p]], value[p])

    lowest, highest, wanted = np.full(cells, 500), np.full(cells, 300), np.arange(count) % 7 > 0
    np.minimum.at(lowest, places[wanted], values[wanted]), np.maximum.at(highest, places[wanted], values[wanted])
    for _ in range(2):
        scatter(low)
        assert (low.to_numpy() == lowest).all() and (high.to_numpy() == highest).all() and (other.to_numpy() == 7).all()
