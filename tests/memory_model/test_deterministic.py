"""`deterministic=True`: the same bits in every run and with any number of threads, and the right ones."""

import math

import numpy as np
import pytest

import lanewise as ti

COUNT = 40_000
RANDOM = np.random.default_rng(0)
TERMS = (RANDOM.normal(size=COUNT) * 10.0 ** RANDOM.uniform(-3, 3, COUNT)).astype(np.float32)
BINS = RANDOM.integers(0, 64, COUNT, dtype=np.int32)
array = ti.types.ndarray()


def simulate(path=None, first=0, last=3):
    """It has each kind of loop whose order could show."""
    x, bins, packed, count = (
        ti.field(ti.f32, COUNT),
        ti.field(ti.i32, COUNT),
        ti.field(ti.f32, COUNT),
        ti.field(ti.i32, ()),
    )
    grid, listed, latest = ti.Vector.field(2, ti.f32), ti.field(ti.f32), ti.field(ti.f32, 64)
    blocks = ti.root.pointer(ti.i, 512)
    blocks.dense(ti.i, 8).place(grid)
    ti.root.dynamic(ti.i, 4096).place(listed)
    x.from_numpy(np.tanh(TERMS))
    bins.from_numpy(BINS)

    @ti.kernel
    def step() -> ti.f32:
        total, energy, count[None] = 0.0, 0.0, 0
        listed.deactivate()
        for p in x:
            grid[int(2000 * (1 + x[p]))] += x[p] * ti.Vector([1.0, ti.random()])
        for i in grid:
            total += grid[i].y
        for i in grid:
            if grid[i].x > 1:
                listed.append(grid[i].y)
        for p in x:
            packed[ti.atomic_add(count[None], 1)] = x[p]
            latest[bins[p]] = x[p]
        for p in x:
            for k in range(3):
                energy += ti.sin(k * packed[p])
        for p in x:
            x[p] = ti.sin(packed[p] + total + energy + listed[p % 50] + latest[p % 64])
        return total

    state = {"x": x, "grid": grid, "listed": listed, "latest": latest}
    if first:
        ti.load(path, **state)
    for _ in range(first, last):
        step()
    if path and not first:
        ti.save(path, **state)
    return [field.to_numpy().tobytes() for field in state.values()]


def test_every_run_gives_the_same_bits_and_so_does_one_that_resumes(init, tmp_path):
    def run(*args, **options):
        init(deterministic=True, offline_cache=True, offline_cache_file_path=tmp_path, **options)
        return simulate(*args)

    expected, path = run(cpu_num_threads=3), tmp_path / "state.npz"
    assert run(cpu_max_num_threads=1) == expected
    run(path, 0, 1)
    assert run(path, 1, 3, cpu_num_threads=5) == expected


@pytest.mark.parametrize("kind", ["dense", "sparse", "array"])
def test_sums_of_terms_of_many_sizes_are_those_of_exact_arithmetic(init, kind):
    init(deterministic=True)
    # A loop over a sparse field takes the way of a GPU on the CPU too.
    terms, sums = ti.field(ti.f32), np.zeros((64, 2), np.float32) if kind == "array" else ti.field(ti.f32)
    ti.root.bitmasked(ti.i, COUNT // 8).dense(ti.i, 8).place(terms)
    if kind != "array":
        (ti.root.pointer if kind == "sparse" else ti.root.dense)(ti.i, 16).dense(ti.ij, (4, 2)).place(sums)
    values = np.where(BINS == 7, 1e-9 * TERMS, TERMS).astype(np.float32)
    terms.from_coo(np.arange(COUNT)[:, None], values)

    @ti.kernel
    def add_up(sums: array if kind == "array" else ti.template(), bins: array, odd: ti.f32) -> ti.f32:
        total = 0.0
        for p in terms:
            sums[bins[p], 0] += terms[p]
            sums[bins[p], 1] += odd if p == 0 else 1
            total += terms[p]
        return total

    assert add_up(sums, BINS, 1) == np.float32(math.fsum(values))
    found = np.array(sums)
    np.testing.assert_allclose(found[:, 0], [math.fsum(values[BINS == k]) for k in range(64)], rtol=3e-7)
    np.testing.assert_array_equal(found[:, 1], np.bincount(BINS))
    if ti.cfg.arch != ti.vulkan:  # WGSL may assume that there is no infinity
        add_up(sums, BINS, np.inf)
        np.testing.assert_array_equal(np.array(sums)[:, 1], np.where(np.arange(64) == BINS[0], np.inf, 2 * found[:, 1]))


@pytest.mark.parametrize("kind", ["dense", "pointer"])
def test_fields_of_one_node_keep_their_own_sums_where_all_terms_meet(init, kind):
    """The largest terms, all of one sign and in one cell, come closest to overflowing."""
    init(deterministic=True)
    other, momentum, mass = ti.field(ti.i32), ti.Vector.field(2, ti.f32), ti.field(ti.f32)
    getattr(ti.root, kind)(ti.ij, 2).dense(ti.ij, 4).place(momentum, other, mass)
    cells = ti.field(ti.i32)
    ti.root.pointer(ti.i, 16).dense(ti.i, 64).place(cells)
    cells.from_coo(np.arange(1023)[:, None], np.full(1023, 5))

    @ti.kernel
    def scatter():
        for p in cells:
            if cells[p]:
                mass[cells[p], 2] += 2.0**-60
                momentum[cells[p], 2] += [1.984375, -3]
                for _ in range(cells[p] + 10):
                    momentum[cells[p], 2][0] += 3.984375

    scatter()
    assert momentum[5, 2].to_list() == [1023 * (1.984375 + 15 * 3.984375), -3069] and mass[5, 2] == 1023 * 2.0**-60
    assert np.count_nonzero(momentum.to_numpy()) == 2 and not other.to_numpy().any()


def test_a_gather_from_what_the_loop_writes_gives_the_same_each_time(init):
    @ti.kernel
    def pull(x: ti.types.ndarray(), sources: ti.types.ndarray()):
        for i in x:
            x[i] = x[sources[i]] + 1

    sources, results = np.random.default_rng(0).integers(200_000, size=200_000, dtype=np.int32), set()
    for threads in (1, 2, 3, 4):
        init(deterministic=True, cpu_num_threads=threads)
        pull(x := np.arange(200_000, dtype=np.int32), sources)
        results.add(x.tobytes())
    assert len(results) == 1 and (x != np.arange(200_000)).mean() > 0.99


def test_an_array_that_outgrows_its_table_gets_a_new_one(init):
    init(deterministic=True)

    @ti.kernel
    def spread(out: array):
        for p in range(1000):
            out[out.shape[0] - 1 - p % 10] += 0.5

    for size in (10, 300_000, 20):
        spread(out := np.zeros(size, np.float32))
        assert out[-10:].tolist() == [50] * 10 and out.sum() == 500


def test_a_gradient_through_a_gather_is_the_same_each_time(init):
    init(deterministic=True)
    table, loss = ti.field(ti.f32, 64, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)

    @ti.kernel
    def gather(bins: array, weights: array):
        for p in bins:
            loss[None] += weights[p] * table[bins[p]]

    gradients = set()
    for _ in range(3):
        with ti.ad.Tape(loss):
            gather(BINS, TERMS)
        gradients.add(table.grad.to_numpy().tobytes())
    assert len(gradients) == 1
    np.testing.assert_allclose(table.grad.to_numpy(), np.bincount(BINS, TERMS), rtol=1e-4, atol=1e-2)


def ones(count=1024):
    """A loop over a sparse field takes the way of a GPU on the CPU too."""
    field = ti.field(ti.f32)
    ti.root.pointer(ti.i, count // 64).dense(ti.i, 64).place(field)
    field.from_coo(np.arange(count)[:, None], np.ones(count))
    return field


@pytest.mark.parametrize(
    ("kind", "dtype", "reach"),
    [
        ("dense", ti.f32, 100),
        ("pointer", ti.f32, 100),
        pytest.param("dense", ti.f64, 900, marks=pytest.mark.needs("f64")),
    ],
)
def test_a_small_sum_keeps_its_digits_beside_a_large_one(init, kind, dtype, reach):
    init(deterministic=True)
    terms, sums = ones(), ti.field(dtype)
    getattr(ti.root, kind)(ti.i, 256).place(sums)
    sizes = (np.random.default_rng(0).uniform(-1, 1, 256) * 2 ** np.linspace(-reach, reach, 256)).astype(dtype.numpy)

    @ti.kernel
    def add_up(sizes: array):
        for p in terms:
            sums[p % 256] += terms[p] * sizes[p % 256]

    for given in (sizes, sizes[::-1].copy(), np.ones_like(sizes)):
        sums.fill(0)
        add_up(given)
        np.testing.assert_array_equal(sums.to_numpy(), 4 * given)


def test_a_scatter_into_the_tree_that_the_loop_visits_keeps_small_sums(init):
    init(deterministic=True)
    terms, sums = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.i, 4).dense(ti.i, 4).place(terms, sums)
    terms.from_coo(np.arange(4)[:, None], [1e30, 1e30, 1e-30, 1e-30])

    @ti.kernel
    def add_up():
        for p in terms:
            sums[p // 2 + 3] += terms[p]

    add_up()
    np.testing.assert_array_equal(sums.to_numpy()[3:6], np.float32([2e30, 2e-30, 0]))


def test_terms_that_are_clamped_into_one_scalar_do_not_overflow():
    ti.init(ti.cpu, deterministic=True)
    terms = ones()

    @ti.kernel
    def add_up(out: ti.types.ndarray(boundary="clamp")):
        for p in terms:
            if p:
                for k in ti.static(range(8)):
                    out[p, k] += terms[p] * 1.9375

    add_up(out := np.zeros((1, 1), np.float32))
    assert out.item() == 1023 * 8 * 1.9375


def test_a_failed_check_stops_a_sum_and_leaves_nothing_for_the_next(init):
    init(deterministic=True, debug=True, check_finite=True)
    terms, sums = ones(), ti.field(ti.f32, 8)

    @ti.kernel
    def add_up(weights: array, stride: ti.i32, last: ti.i32):
        for p in terms:
            sums[p % 8] += weights[p * stride]
            terms[p] = ti.sqrt(ti.f32(last - p))

    for stride, last, cause in ((2_000_000, 1024, "out of range"), (0, 1000, "sqrt")):
        with pytest.raises(ti.TaichiAssertionError, match=cause):
            add_up(np.float32([1]), stride, last)
            ti.sync()
        sums.fill(0)
        add_up(np.float32([1000]), 0, 1024)
        assert sums.to_numpy().tolist() == [128_000] * 8
