"""ti.ndarray, and NumPy arrays as kernel arguments."""

import numpy as np
import pytest

import lanewise as ti

vec3, mat2 = ti.types.vector(3, ti.f32), ti.types.matrix(2, 2, ti.i32)


@ti.kernel
def add_indices(a: ti.types.ndarray()):
    for index in ti.grouped(a):
        a[index] += index.sum()


def test_one_kernel_takes_any_shape_and_type(arch):
    for shape, dtype in [(5, "i4"), (70, "i4"), ((3, 19), "f4"), ((19, 3), "f4"), ((2, 3, 4), "i4"), ((0, 3), "f4")]:
        a = np.ones(shape, dtype)
        add_indices(a)
        np.testing.assert_array_equal(a, 1 + np.indices(a.shape).sum(axis=0))


def test_large_arrays_with_short_last_axes_keep_their_own_shapes(arch):
    for shape in [(2000, 3), (3001, 3), (3001, 2), (900, 5), (700, 2, 3), (700, 3, 3), (700, 5, 3)]:
        a = np.ones(shape, np.int32)
        add_indices(a)
        np.testing.assert_array_equal(a, 1 + np.indices(shape).sum(axis=0))


def test_ndarrays_from_python(arch):
    a, b = ti.ndarray(ti.i32, shape=(3, 4)), ti.ndarray(int, (3, 4))
    assert not a.to_numpy().any()
    a.fill(2)
    a[1, 2] = 7
    add_indices(a)
    b.copy_from(a)
    a.from_numpy(np.zeros((3, 4), np.int32))
    assert (b[1, 2], b[2, 3], a[1, 2], b.shape, b.dtype, b.element_shape) == (10, 7, 0, (3, 4), ti.i32, ())
    assert isinstance(a, ti.ScalarNdarray) and isinstance(a, ti.Ndarray)
    with pytest.raises(ValueError, match="shape"):
        a.from_numpy(np.zeros((4, 3), np.int32))


def test_ndarrays_of_vectors_and_matrices(arch):
    points, frames = ti.Vector.ndarray(3, ti.f32, shape=20), ti.ndarray(mat2, shape=(2, 10))
    points.fill(1)
    points[3] = [1, 2, 3]
    points[4].y = 9
    frames[1, 2] = [[1, 2], [3, 4]]
    frames[1, 3][0, 1] = 5

    @ti.kernel
    def run(points: ti.types.ndarray(), frames: ti.types.ndarray(dtype=mat2, ndim=2)):
        for i in points:
            points[i] *= 2
            points[i][i % 3] += points[i].sum()
        for i, j in frames:
            frames[i, j] = frames[i, j].transpose()

    run(points, frames)
    assert (points[3].to_list(), points[4].to_list(), points[5].z) == ([14, 4, 6], [2, 40, 2], 8)
    assert (frames.to_numpy()[1, 2].tolist(), frames[1, 3][1, 0]) == ([[1, 3], [2, 4]], 5)
    assert (points.shape, points.element_shape, frames.to_numpy().shape) == ((20,), (3,), (2, 10, 2, 2))
    assert isinstance(points, ti.VectorNdarray) and isinstance(frames, ti.MatrixNdarray)


def test_an_annotation_groups_the_last_axes_into_elements(arch):
    @ti.kernel
    def grouped(a: ti.types.ndarray(dtype=vec3, ndim=1)) -> ti.i32:
        for i in a:
            a[i] = a[i].zyx
        return a.shape[0] * 10 + len(a.shape)

    @ti.kernel
    def plain(a: ti.types.ndarray()) -> ti.i32:
        return a.shape[1] * 10 + len(a.shape)

    a = np.arange(21, dtype=np.float32).reshape(7, 3)
    assert (grouped(a), plain(a)) == (71, 32)
    np.testing.assert_array_equal(a, np.arange(21).reshape(7, 3)[:, ::-1])


@pytest.mark.needs("f64")
def test_a_float64_array_is_accepted_for_vec3(arch):
    @ti.kernel
    def run(a: ti.types.ndarray(dtype=vec3, ndim=1)):
        for i in a:
            a[i] += vec3(1, 2, 3)

    a = np.ones((5, 3))
    run(a)
    assert a.tolist() == [[2, 3, 4]] * 5


@pytest.mark.parametrize("options", [{"dtype": ti.types.vector()}, {"element_dim": 1}])
def test_the_size_of_the_elements_may_be_left_open(arch, options):
    @ti.kernel
    def run(a: ti.types.ndarray(ndim=1, **options)) -> ti.i32:
        return a[1].sum()

    assert [run(np.ones((2, n), np.int32)) for n in (2, 5)] == [2, 5]


def test_arrays_with_no_dimensions(arch):
    @ti.kernel
    def run(a: ti.types.ndarray(ti.i32, 0)):
        for i in range(10):
            a[None] += i

    a = ti.ndarray(ti.i32, shape=())
    run(a)
    assert a[None] == 45


def test_writes_reach_a_column_major_array(arch):
    table = np.asfortranarray(np.arange(35, dtype=np.int32).reshape(5, 7))
    expected = 2 * table + 100 * np.arange(5)[:, None] - np.arange(7)

    @ti.kernel
    def update(a: ti.types.ndarray()):
        for i, j in a:
            a[i, j] = 2 * a[i, j] + 100 * i - j

    update(table)
    np.testing.assert_array_equal(table, expected)


def test_two_arguments_may_be_one_array(arch):
    @ti.kernel
    def run(a: ti.types.ndarray(), b: ti.types.ndarray()):
        for i in a:
            a[i] = 1
            b[i] += 2
            a[i] *= 5

    a = ti.ndarray(ti.i32, 40)
    run(a, a)
    assert a.to_numpy().tolist() == [15] * 40


def test_funcs_take_arrays(arch):
    @ti.func
    def last(a: ti.types.ndarray(ndim=1)):
        return a[a.shape[0] - 1]

    @ti.func
    def clear(a: ti.template()):
        for i in a:
            a[i] = 0

    @ti.kernel
    def run(a: ti.types.ndarray()) -> ti.i32:
        value = last(a)
        clear(a)
        return value

    a = np.arange(9, dtype=np.int32)
    assert (run(a), a.any()) == (8, False)


def test_a_clamped_boundary(arch):
    @ti.kernel
    def run(a: ti.types.ndarray(boundary="clamp"), out: ti.types.ndarray()):
        for i, j in out:
            out[i, j] = a[i - 2, j - 2]

    a, out = np.arange(12, dtype=np.int32).reshape(3, 4), np.zeros((7, 8), np.int32)
    run(a, out)
    np.testing.assert_array_equal(out, np.pad(a, 2, mode="edge"))


def test_arrays_that_do_not_match_are_refused():
    ti.init(ti.cpu)

    @ti.kernel
    def scalars(a: ti.types.ndarray(ti.f32, 2)):
        a[0, 0] = 1

    @ti.kernel
    def vectors(a: ti.types.ndarray(vec3, 1)):
        a[0] = 1

    for kernel, argument in [
        (scalars, np.zeros((2, 2), np.int32)),
        (scalars, np.zeros(2, np.float32)),
        (scalars, ti.ndarray(ti.f32, 2)),
        (vectors, np.zeros((2, 4), np.float32)),
        (vectors, np.zeros((2, 2, 3), np.float32)),
        (vectors, ti.Vector.ndarray(2, ti.f32, 2)),
    ]:
        with pytest.raises(ValueError):
            kernel(argument)
    for argument in ([[0.0]], ti.field(ti.f32, (2, 2)), 3):
        with pytest.raises(ti.TaichiRuntimeTypeError):
            scalars(argument)
