"""Marching cubes and interpolated samples."""

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import lanewise as ti
from lanewise._runtime.context import current
from lanewise.spatial import marching_cubes, sample, sample_gradient

trimesh = pytest.importorskip("trimesh")


def crossings(values, level):
    """Where the grid's edges have the level, in sorted order."""
    found = []
    for step in np.eye(values.ndim, dtype=int):
        a, b = (
            values[tuple(slice(0, -1 if one else None) for one in step)],
            values[tuple(slice(one, None) for one in step)],
        )
        is_cut = (a < level) != (b < level)
        found.append(np.argwhere(is_cut) + step * ((level - a[is_cut]) / (b[is_cut] - a[is_cut]))[:, None])
    return np.concatenate(found)


def assert_same_points(points, others, tolerance=1e-5):
    assert len(points) == len(others)
    key = np.array([1, 31.4159, 2718.28])[: points.shape[1]]
    np.testing.assert_allclose(np.sort(np.float64(points) @ key), np.sort(others @ key), atol=3000 * tolerance)


def assert_closed(vertices, triangles):
    """Each edge is walked once in each direction, and every vertex is used."""
    edges = set(map(tuple, triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()))
    assert len(edges) == triangles.size
    assert edges == {edge[::-1] for edge in edges}
    assert np.unique(triangles).tolist() == list(range(len(vertices)))


def test_surfaces_in_3d(arch):
    """One test, so that the kernels that do not read the field are compiled once."""
    check_that_noise_gives_a_closed_surface_in_every_case()
    check_that_a_surface_ends_where_the_active_cells_do()
    if ti.f64 in current().device.target.capabilities.dtypes:
        check_that_a_band_in_a_vast_tree_has_no_surface_at_its_edge()
    if arch == ti.cpu:
        check_that_a_surface_outgrows_the_first_list_of_cubes()


def check_that_noise_gives_a_closed_surface_in_every_case():
    values = np.pad(np.random.default_rng(0).random((18, 19, 20), np.float32), 1, constant_values=1)
    cubes = np.lib.stride_tricks.sliding_window_view(values < 0.5, (2, 2, 2)).reshape(-1, 8)
    assert len(np.unique(cubes, axis=0)) == 256
    vertices, triangles = marching_cubes(values, 0.5)
    assert_closed(vertices, triangles)
    assert_same_points(vertices, crossings(values, 0.5))
    assert np.ptp(vertices[triangles], axis=1).max() <= 1
    on_device = marching_cubes(values, 0.5, on_device=True)
    np.testing.assert_array_equal(on_device[0].to_numpy()[on_device[1].to_numpy()], vertices[triangles])

    assert_closed(*marching_cubes(np.round(values * 2), 1))  # many values are the level itself
    vertices, triangles = marching_cubes(np.where(values < 0.5, -np.inf, np.inf).astype(np.float32))
    assert_closed(vertices, triangles)
    assert set((vertices % 1).flat) == {0, 0.5}
    assert [one.shape for one in marching_cubes(values, 2)] == [(0, 3), (0, 3)]
    assert marching_cubes(values[:1], 0.5, on_device=True) == (None, None)
    values[3, 4, 5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        marching_cubes(values, 0.5)


def check_that_a_surface_outgrows_the_first_list_of_cubes():
    values = np.random.default_rng(1).integers(0, 200, (45, 45, 45), np.uint8)
    vertices, triangles = marching_cubes(values, 99.5)
    assert len(vertices) == len(crossings(np.float32(values), 99.5)) == len(np.unique(triangles))


def check_that_a_band_in_a_vast_tree_has_no_surface_at_its_edge():
    field = ti.field(ti.f32)
    ti.root.hash(ti.ijk, 2**24, capacity=2000).bitmasked(ti.ijk, 4).place(field, offset=(-(2**25),) * 3)
    values = np.linalg.norm(np.moveaxis(np.indices((24,) * 3), 0, -1) - [11.3, 11.6, 12.1], axis=-1) - 8
    cells, shifts = np.argwhere(abs(values) < 2), np.array([[-30_000_000, 5, 30_000_000], [30_000_000, -9, -7]])
    for shift in shifts:
        field.from_coo(cells + shift, np.float32(values[abs(values) < 2]))
    vertices, triangles = marching_cubes(field, dtype=ti.f64)
    assert_closed(vertices, triangles)
    half = len(vertices) // 2
    assert_same_points(vertices[:half] - shifts[0], crossings(values, 0))
    ball = trimesh.Trimesh(vertices[half:] - shifts[1], triangles[len(triangles) // 2 :] - half, process=False)
    assert ball.euler_number == 2
    assert ball.volume == pytest.approx(4 / 3 * np.pi * 8**3, rel=0.02)


def check_that_a_surface_ends_where_the_active_cells_do():
    rng, field = np.random.default_rng(2), ti.field(ti.f32)
    ti.root.pointer(ti.ijk, 5).dense(ti.ijk, (3, 2, 3)).place(field)
    is_active = np.kron(rng.random((5, 5, 5)) < 0.7, np.ones((3, 2, 3), bool))
    values = rng.normal(size=field.shape).astype(np.float32)
    field.from_coo(np.argwhere(is_active), values[is_active])
    vertices, triangles = marching_cubes(field)
    assert np.unique(triangles).tolist() == list(range(len(vertices))) == list(range(len(np.unique(vertices, axis=0))))
    corners = np.take(*marching_cubes(values), axis=0)
    is_whole = np.lib.stride_tricks.sliding_window_view(is_active, (2, 2, 2)).all(axis=(3, 4, 5))
    np.testing.assert_allclose(vertices[triangles], corners[is_whole[*corners.mean(axis=1).astype(int).T]], atol=1e-6)
    assert len(field.to_coo()[0]) == is_active.sum()


@pytest.mark.needs("f64")
def test_a_2d_field_gives_closed_curves(arch):
    field = ti.field(ti.f64, (22, 23), offset=(-5, 3))
    field.from_numpy(values := np.pad(np.random.default_rng(3).random((20, 21)), 1, constant_values=1))
    vertices, segments = marching_cubes(field, 0.4)
    assert_same_points(vertices - [-5, 3], crossings(values, 0.4), 1e-13)
    assert sorted(segments[:, 0]) == sorted(segments[:, 1]) == list(range(len(vertices)))
    field.fill(1)
    field[0, 7] = -1
    assert np.linalg.det(np.take(*marching_cubes(field), axis=0)).sum() / 2 == pytest.approx(0.5)


@pytest.mark.parametrize("shape", [(7,), (5, 1), (4, 6, 5)])
def test_samples_and_their_gradients_agree_with_scipy(arch, shape):
    rng, dim = np.random.default_rng(4), len(shape)
    values, points = rng.random(shape, np.float32), np.float32(rng.uniform(-2, np.add(shape, 1), (200, dim)))
    field = ti.Vector.field(2, ti.f32, shape, offset=(-3,) * dim)
    field.from_numpy(np.stack([values, 2 * values], axis=-1))

    @ti.kernel
    def take(array: ti.types.ndarray(), points: ti.types.ndarray(element_dim=1), out: ti.types.ndarray(element_dim=1)):
        for i in points:
            p = points[i]
            slopes = *sample_gradient(array, p), *sample_gradient(field, p - 3)[1, :]
            out[i] = [sample(array, p), sample(field, p - 3).y, sample(array, p, 5), *slopes]

    def wanted(points, mode="nearest"):
        return map_coordinates(np.float64(values), points.T, order=1, mode=mode, cval=5)

    take(values, points, out := np.zeros((200, 3 + 2 * dim), np.float32))
    slopes = np.array([(wanted(points + step) - wanted(points - step)) / 2e-7 for step in 1e-7 * np.eye(dim)])
    columns = [wanted(points), 2 * wanted(points), wanted(points, "grid-constant"), *slopes, *2 * slopes]
    np.testing.assert_allclose(out.T, columns, atol=1e-5)


def test_the_background_fills_the_inactive_cells_of_a_field_with_an_offset(arch):
    field = ti.field(ti.f32)
    ti.root.bitmasked(ti.i, 16).place(field, offset=-8)
    field[-3] = 2

    @ti.kernel
    def take(position: ti.f32) -> ti.f32:
        return sample(field, ti.Vector([position]), background=10)

    assert [take(position) for position in (-3, -2.5, 5)] == [2, 6, 10]


def test_an_infinite_cell_reaches_only_the_samples_that_it_has_a_part_in(arch):
    values = np.float32([[1, 3, np.inf], [np.nan, -np.inf, 7]])
    points = np.float32([[0, 0], [0, 0.5], [0, 1], [0, 1.5], [1, 2], [9, 9], [0.5, 1]])

    @ti.kernel
    def take(array: ti.types.ndarray(), points: ti.types.ndarray(element_dim=1), out: ti.types.ndarray()):
        for i in points:
            out[i, 0], out[i, 1] = sample(array, points[i]), sample(array, points[i], np.inf)

    take(values, points, out := np.zeros((7, 2), np.float32))
    assert out.T.tolist() == [[1, 2, 3, np.inf, 7, beyond, -np.inf] for beyond in (7, np.inf)]


def test_samples_of_a_sparse_field_are_differentiable(arch):
    field, loss = ti.field(ti.f32, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    ti.root.pointer(ti.ij, 4).dense(ti.ij, 2).place(field, field.grad)
    x = ti.Vector.field(2, ti.f32, (), needs_grad=True)
    field[2, 3], field[3, 3], x[None] = 1, 3, [2.25, 3.5]  # the cells [:, 4] are inactive

    @ti.kernel
    def take():
        loss[None] = sample(field, x[None], background=10) + sample_gradient(field, x[None], background=10).x

    with ti.ad.Tape(loss):
        take()
    assert loss[None] == (1.5 + 10) / 2 + 1
    assert x.grad[None].to_list() == [1, 8.5 - 2]
    assert (field.grad[2, 3], field.grad[3, 3]) == (0.375 - 0.5, 0.125 + 0.5)
    assert len(field.to_coo()[0]) == 4


def test_misuse_is_explained():
    ti.init(arch=ti.cpu)
    for field, level, text in [
        (np.zeros(4), 0, "axes"),
        (ti.Vector.field(2, float, (4, 4)), 0, "numbers"),
        (np.zeros((4, 4)), np.nan, "finite"),
    ]:
        with pytest.raises((TypeError, ValueError), match=text):
            marching_cubes(field, level)

    @ti.kernel
    def take(array: ti.types.ndarray()):
        sample(array, [1, 2, 3])

    with pytest.raises(ti.TaichiTypeError, match="vector of 2 numbers"):
        take(np.zeros((4, 4), np.float32))
