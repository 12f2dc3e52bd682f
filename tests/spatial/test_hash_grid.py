"""The hash grid against brute force and SciPy, and how kernels reach a structure."""

import copy
import gc
import types
import weakref

import numpy as np
import pytest
from scipy.spatial import cKDTree

import lanewise as ti
from lanewise._runtime.context import current
from lanewise.spatial import HashGrid


@ti.kernel
def mark(
    grid: ti.template(), queries: ti.types.ndarray(element_dim=1), radii: ti.types.ndarray(), found: ti.types.ndarray()
):
    for i in queries:
        for j in grid.near(queries[i], radii[i]):
            found[i, j] += 1


def check(grid, points, queries, radii, period=None):
    """Pairs within rounding of the radius may go either way, and none may come twice."""
    grid.build(points)
    queries, radii = queries.astype(points.dtype), np.resize(radii, len(queries)).astype(points.dtype)
    mark(grid, queries, radii, found := np.zeros((len(queries), max(len(points), 1)), np.int32))
    offsets = points.astype(float) - queries[:, None]
    for axis, length in enumerate(period or ()):
        if length:
            offsets[..., axis] -= length * np.round(offsets[..., axis] / length)
    distances, margin = np.linalg.norm(offsets, axis=2), 32 * np.finfo(points.dtype).eps
    slack = margin * (np.abs(radii[:, None]) + (5 if period else 0))
    assert (found[:, : len(points)] >= (distances <= radii[:, None] - slack)).all()
    assert (found[:, : len(points)] <= (distances <= radii[:, None] + slack)).all()
    return found.sum()


def test_each_point_within_the_radius_comes_once(arch):
    """One test, so that the kernels that grids share are compiled once."""
    for dim in (2, 3):
        check_an_open_domain(dim)
    for period in [(1.0, 0.73, 0.25), (None, 0.5), (700.0, 0.05, None)]:
        check_a_periodic_domain(period)


def check_an_open_domain(dim):
    rng, grid = np.random.default_rng(dim), HashGrid(0.1)
    cloud = rng.normal(0, 0.3, (1500, dim))
    clouds = [
        cloud,
        cloud + 1000,
        np.concatenate([cloud, cloud[:100] * 1e4, cloud[:3] * 1e15]),  # a hashed table
        np.round(cloud, 1),  # on the cells' borders, and coincident
        cloud[:, :1] * np.full(dim, 30),  # a diagonal line
        np.zeros((70, dim)),
        cloud[:1],
    ]
    for points in clouds:
        queries = np.concatenate([points[-40:], points[:40] + 0.03])
        assert check(grid, points.astype(np.float32), queries, [0.1, 0, 0.04, 0.25, 0.5, 3, -1, 1e9]) > 0
    assert check(grid, np.zeros((0, dim), np.float32), cloud[:4], [0.1, 1e9]) == 0
    assert check(grid, np.float32(cloud), np.full((2, dim), np.nan), [0.1, 1e9]) == 0


def check_a_periodic_domain(period):
    rng, grid = np.random.default_rng(1), HashGrid(0.1, period)
    points = rng.integers(-512, 512, (1000, len(period))).astype(np.float32) / 512
    grid.build(points)
    if period[0] == 700:
        points[:, 0] = np.abs(points[:, 0]) * 0.2 + rng.choice([0, 699.75], 1000).astype(np.float32)
        points[:, 0] = np.round(points[:, 0] * 512) / 512
    assert check(grid, points, points[:90], [0.1003, 0.02, 0.31, 0.6, 5], period) > 90


@pytest.mark.needs("f64")
def test_f64_keeps_its_precision(arch):
    points = 1e6 + np.random.default_rng(2).random((800, 3)) * 1e-5
    assert check(HashGrid(1e-6, dtype=ti.f64), points, points[:50], [1e-6, 3e-6]) > 500


@pytest.mark.needs("f64")
def test_other_default_types(init):
    init(default_fp=ti.f64, default_ip=ti.i64)
    points = np.random.default_rng(2).random((300, 2), np.float32)
    assert check(HashGrid(0.1, 1.0, ti.f32), points, points[:50], [0.1, 0.3], (1.0, 1.0)) > 500


def test_a_global_grid_grows_without_a_new_compilation(arch):
    rng, grid = np.random.default_rng(3), HashGrid(0.08)
    x, counts = ti.Vector.field(3, ti.f32, 6000), ti.field(ti.i32, 6000)
    x.from_numpy(points := rng.integers(0, 1024, (6000, 3)).astype(np.float32) / 1024)

    @ti.kernel
    def count_others():
        for k in range(grid.count):
            i = grid.ordered(k)
            total = 0
            for j in grid.near(x[i], 0.08):
                if j == i:
                    continue
                total += 1
                if total == 12:
                    break
            counts[i] = total

    captured, compilations = ti.capture(lambda: count_others()), []
    for count, step in [(500, count_others), (900, captured), (6000, captured), (700, count_others)]:
        grid.build(x, count)
        before = current().device.compilations
        step()
        compilations.append(current().device.compilations - before)
        wanted = cKDTree(points[:count]).query_ball_point(points[:count], 0.08, return_length=True) - 1
        assert grid.count == count
        np.testing.assert_array_equal(counts.to_numpy()[:count], wanted.clip(0, 12))
    assert compilations[1:] == [0, 0, 0]


def test_a_kernel_follows_the_name_of_a_grid():
    @ti.kernel
    def total() -> ti.i32:
        result = 0
        for j in grid.near([0, 0], 1):
            result += 1 + j
        return result + 100 * scene.grids[1].count

    for count in (2, 3, 4):
        if count != 3:
            ti.init(arch=ti.cpu, cpu_lanes=1)  # which compiles sooner
        grid = HashGrid(1)
        grid.build([[0, 0]] * count)
        scene = types.SimpleNamespace(grids=[None, copy.deepcopy(grid)])
        assert total() == total() == count * (count + 1) // 2 + 100 * count
    assert "records" in ti.inspect(total).ir
    gone, grid = weakref.ref(grid), None
    gc.collect()
    assert gone() is None


def test_a_new_grid_under_an_old_name_is_not_a_stale_value():
    ti.init(arch=ti.cpu, cpu_lanes=1)

    @ti.kernel
    def count() -> ti.i32:
        return grid.count

    earlier = []
    for size in (1, 2):
        earlier.append(grid := HashGrid(size))
        grid.build([[0, 0]] * size)
        assert count() == size
    assert [one.watch.frozen.changed() for one in count._specialisations.values()] == [[], []]


def test_a_tape_differentiates_steps_that_rebuild_the_grid(arch):
    rng, grid = np.random.default_rng(4), HashGrid(0.2, period=1.0)
    x, loss = ti.Vector.field(2, ti.f32, 60, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    x.from_numpy(points := rng.random((60, 2), np.float32))

    @ti.kernel
    def energy():
        for i in range(grid.count):
            for j in grid.near(x[i], 0.2):
                loss[None] += grid.displacement(x[i], x[j]).norm_sqr()

    wanted = np.zeros((60, 2))
    with ti.ad.Tape(loss):
        for count in (30, 60, 45):
            grid.build(x, count)
            energy()
            offsets = (points[:count, None] - points[:count] + 0.5) % 1 - 0.5
            wanted[:count] += 4 * (offsets * (np.linalg.norm(offsets, axis=2, keepdims=True) <= 0.2)).sum(axis=1)
    np.testing.assert_allclose(x.grad.to_numpy(), wanted, atol=1e-4)


def test_a_position_that_is_not_finite_is_named(arch):
    grid, points = HashGrid(1), ti.Vector.ndarray(3, ti.f32, 100)
    grid.build(points, 5)
    for bad in (np.nan, np.inf, -np.inf):
        points[41] = points[70] = [0, bad, 0]
        with pytest.raises(ValueError, match="Point 41 has a coordinate that is NaN or infinite"):
            grid.build(points)
    assert grid.count == 5


def test_inactive_cells_are_not_taken_for_points_at_zero(arch):
    grid, points = HashGrid(1), ti.Vector.field(2, ti.f32)
    ti.root.dynamic(ti.i, 64, chunk_size=8).place(points)
    points[4] = [3, 3]
    with pytest.raises(ValueError, match="Cell 5 of points is not active"):
        grid.build(points)
    grid.build(points, 5)
    assert grid.count == 5


def test_misuse_is_explained():
    ti.init(arch=ti.cpu)
    for arguments in [(0,), (np.nan,), ("1",), (1, -1), (1, [1])]:
        with pytest.raises(ValueError, match=r"cell_size|period"):
            HashGrid(*arguments)
    grid = HashGrid(1, (1, 1))

    @ti.kernel
    def search():
        for _ in grid.near([0, 0, 0], 1):
            pass

    with pytest.raises(ti.TaichiSyntaxError, match="has not been built"):
        search()
    for points, text in [
        (np.zeros((4, 3)), "vectors of 2"),
        (ti.field(float, 4), "of vectors"),
        (ti.Vector.field(2, float, 4, offset=-2), "indexed from 0"),
        ([["a", "b"]], "numbers"),
    ]:
        with pytest.raises((TypeError, ValueError), match=text):
            grid.build(points)
    with pytest.raises(ValueError, match="count is 5"):
        grid.build(np.zeros((4, 2)), 5)
    grid.build([])
    with pytest.raises(ti.TaichiTypeError, match="vector of 2 numbers"):
        search()
    with pytest.raises(ti.TaichiSyntaxError, match="only inside a kernel"):
        grid.near([0, 0], 1)
