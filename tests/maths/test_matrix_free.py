"""The matrix-free solvers on every kind of vector, and multigrid, against NumPy's dense algebra."""

import gc
import weakref

import numpy as np
import pytest

import lanewise as ti
from lanewise.linalg import LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG, PoissonMultigrid


def stiffness_of(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


def chain(annotation):
    @ti.kernel
    def stiffness(u: annotation, out: annotation):
        for i in u:
            out[i] = 2 * u[i] - (u[i - 1] if i > 0 else 0.0) - (u[i + 1] if i < u.shape[0] - 1 else 0.0)

    return stiffness


stiffness, stiffness_of_arrays = chain(ti.template()), chain(ti.types.ndarray())


@ti.kernel
def laplacian(u: ti.template(), out: ti.template()):
    for I in ti.grouped(u):
        total = -2 * I.n * u[I]
        for axis in ti.static(range(I.n)):
            total += u[I + ti.Vector.unit(I.n, axis)] + u[I - ti.Vector.unit(I.n, axis)]
        out[I] = total


def test_cg_solves_on_the_active_cells_of_a_sparse_field(arch):
    b, x = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.i, 8).dense(ti.i, 4).place(b, x)
    assert MatrixFreeCG(stiffness, b, x).iterations == 0
    for i in range(12, 16):
        b[i] = 1
    result = MatrixFreeCG(LinearOperator(stiffness), b, x, tol=1e-4)
    assert result and result == True and (result.iterations, result.reason) == (2, "converged")  # noqa: E712
    np.testing.assert_allclose(x.to_numpy(), [0] * 12 + [2, 3, 3, 2] + [0] * 16, atol=1e-3)
    assert x.to_coo()[0].ravel().tolist() == [12, 13, 14, 15]

    x.parent(2).deactivate_all()  # the next solve must not see the last one's cells
    b.from_coo([[16], [17], [18], [19]], [2] * 4)
    assert MatrixFreeCG(stiffness, b, x, rtol=1e-5)
    np.testing.assert_allclose(x.to_coo()[1], [4, 6, 6, 4], atol=1e-3)


def test_success_means_that_the_true_residual_is_small(arch):
    b, x = ti.field(ti.f32, 300), ti.field(ti.f32, 300)
    load = np.random.default_rng(0).random(300, np.float32)
    b.from_numpy(load)
    result = MatrixFreeCG(LinearOperator(stiffness), b, x, tol=1e-6)
    residual = np.linalg.norm(load - stiffness_of(300) @ x.to_numpy())
    assert not result and result.reason == "stalled" and result.residual == pytest.approx(residual, rel=0.5)

    for scale in (1e-30, 1, 1e30):  # their squares are beyond f32
        b.from_numpy(load * scale)
        x.fill(0)
        result = MatrixFreeCG(stiffness, b, x, rtol=1e-2)
        relative = np.linalg.norm(load - stiffness_of(300) @ x.to_numpy() / scale) / np.linalg.norm(load)
        assert result and relative < 1e-2 and result.relative_residual == pytest.approx(relative, rel=0.2)
    x.fill(0)
    result = MatrixFreeCG(stiffness, b, x, maxiter=21)
    assert (result.converged, result.iterations, result.reason) == (False, 21, "maxiter")
    b.fill(0)
    x.fill(1)
    assert MatrixFreeCG(stiffness, b, x, rtol=1e-4) and abs(x.to_numpy()).max() < 1e-2


@pytest.mark.needs("f64")
def test_arrays_of_f64_are_solved_in_f64(arch):
    for solve in (MatrixFreeCG, MatrixFreeBICGSTAB):
        load, x = np.random.default_rng(0).random(20), np.zeros(40)[::2]
        assert solve(stiffness_of_arrays, load, x, rtol=1e-13).relative_residual < 1e-13
        np.testing.assert_allclose(x, np.linalg.solve(stiffness_of(20), load), rtol=1e-11)


def test_vectors_with_a_preconditioner_and_an_operator_that_writes_beyond_the_active_cells(arch):
    b, x, mass = ti.Vector.field(2, ti.f32), ti.Vector.field(2, ti.f32), ti.field(ti.f32, 64, offset=-32)
    ti.root.hash(ti.i, 32, capacity=8).dense(ti.i, 2).place(b, offset=-32)
    ti.root.pointer(ti.i, 8).bitmasked(ti.i, 8).place(x, offset=-32)
    rng, cells = np.random.default_rng(0), np.arange(-6, 8)
    mass.from_numpy(masses := 3 * 10 ** rng.uniform(0, 3, 64))
    b.from_coo(cells[:, None], load := rng.random((14, 2)))

    @ti.kernel
    def multiply(u: ti.template(), out: ti.template()):
        for i in out:
            out[i] = 0
        for i in u:
            out[i] += mass[i] * u[i] + 0.5 * u[i].yx
            out[i - 1] -= u[i]
            out[i + 1] -= u[i]

    @ti.kernel
    def jacobi(r: ti.template(), z: ti.template()):
        for i in range(-10, 10):
            z[i] = r[i] / mass[i] + (1.0 if i == 8 else 0.0)

    along = np.diag(masses[cells + 32] - 2) + stiffness_of(14)
    matrix = np.kron(along, np.eye(2)) + np.kron(np.eye(14), [[0, 0.5], [0.5, 0]])
    for solve in (MatrixFreeCG, MatrixFreeBICGSTAB):
        x.fill(0)
        plain = solve(multiply, b, x, rtol=1e-5)
        x.fill(0)
        result = solve(multiply, b, x, rtol=1e-5, preconditioner=jacobi)
        assert result and plain and result.iterations < plain.iterations / 2
        assert x.to_coo()[0].ravel().tolist() == cells.tolist()
        np.testing.assert_allclose(x.to_coo()[1].ravel(), np.linalg.solve(matrix, load.ravel()), atol=1e-5)

    dense = ti.Vector.field(2, ti.f32, 64, offset=-32)  # a dense b that is zero elsewhere activates nothing
    dense[2] = [0, 5]
    assert MatrixFreeCG(multiply, dense, x, rtol=1e-5, preconditioner=jacobi)
    assert x.to_coo()[0].ravel().tolist() == cells.tolist()
    np.testing.assert_allclose(x.to_coo()[1].ravel(), 5 * np.linalg.inv(matrix)[17], atol=1e-4)


def test_multigrid_on_a_ball_in_a_vast_grid(arch):
    b, x = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ijk, 32).pointer(ti.ijk, 16).bitmasked(ti.ijk, 8).place(b, x, offset=(-2048,) * 3)
    cells = np.indices((24,) * 3).reshape(3, -1).T
    cells = cells[np.linalg.norm(cells - 11.5, axis=1) < 12]
    wanted = np.zeros((26,) * 3)
    wanted[*(cells + 1).T] = np.random.default_rng(0).random(len(cells))
    load = sum(np.roll(wanted, step, axis) - wanted for axis in range(3) for step in (1, -1))
    b.from_coo(cells - (16, 0, -1000), load[*(cells + 1).T])
    result = MatrixFreeCG(laplacian, b, x, rtol=1e-6, preconditioner=PoissonMultigrid())
    assert result and result.iterations <= 8
    np.testing.assert_allclose(x.to_coo()[1], wanted[*(cells + 1).T], atol=1e-4)

    x.parent(3).deactivate_all()  # the same blocks get fewer cells, and nothing of the others may remain
    b.from_coo([[-4, 9, 1009], [-3, 9, 1009]], [-5, -5])
    assert MatrixFreeCG(laplacian, b, x, rtol=1e-5, maxiter=2, preconditioner=PoissonMultigrid())
    np.testing.assert_allclose(x.to_coo()[1], [1, 1], atol=1e-4)


def test_multigrid_finds_walls_a_free_surface_and_coefficients(init):
    init(debug=True)
    shape, rng = (45, 26), np.random.default_rng(0)
    i, j = np.indices(shape)
    is_open = np.hypot(i - 20, j - 9) > 5
    b, x, liquid, weight = (ti.field(ti.f32, shape) for _ in range(4))
    weight.from_numpy(weights := is_open * np.where(i > 30, 100.0, 1.0))

    @ti.kernel
    def pressure(u: ti.template(), out: ti.template()):
        for I in ti.grouped(u):
            total = 0.0
            for step in ti.static([(0, 1), (0, -1), (1, 0), (-1, 0)]):
                J = I + ti.Vector(step)
                if (J >= 0).all() and (J < ti.Vector(shape)).all():
                    total += ti.min(weight[I], weight[J]) * (u[I] - u[J])
            out[I] = liquid[I] * total

    def product(u):
        u, w = np.pad(u, 1), np.pad(weights, 1)
        flows = [np.minimum(w, np.roll(w, s, a)) * (u - np.roll(u, s, a)) for a in (0, 1) for s in (1, -1)]
        return is_liquid * sum(flows)[1:-1, 1:-1]

    for is_liquid in (is_open & (j < 20 + 3 * np.sin(i / 5)), is_open):  # with a free surface, and a full box
        liquid.from_numpy(is_liquid)
        x.fill(0)
        b.from_numpy(load := product(is_liquid * rng.random(shape)))
        result = MatrixFreeCG(pressure, b, x, rtol=1e-5, preconditioner=PoissonMultigrid())
        assert result and result.iterations <= 10 and not x.to_numpy()[~is_liquid].any()
        assert np.linalg.norm(product(x.to_numpy()) - load) < 2e-5 * np.linalg.norm(load)


def test_ndarrays_of_vectors_with_multigrid_and_a_solution_in_place_of_b(arch):
    b, x, load = ti.Vector.ndarray(2, ti.f32, 15), ti.Vector.ndarray(2, ti.f32, 15), np.arange(30).reshape(15, 2)
    b.from_numpy(load)
    assert MatrixFreeBICGSTAB(stiffness_of_arrays, b, x, rtol=1e-4, maxiter=4, preconditioner=PoissonMultigrid())
    np.testing.assert_allclose(x.to_numpy(), np.linalg.solve(stiffness_of(15), load), rtol=1e-3)
    assert MatrixFreeCG(stiffness_of_arrays, b, b, rtol=1e-5)
    np.testing.assert_allclose(b.to_numpy(), np.linalg.solve(stiffness_of(15), load), rtol=1e-3)


def test_multigrid_on_a_grid_that_grows(init):
    arch = init(cpu_lanes=1)  # which compiles sooner. The subject is the host's list of levels

    @ti.kernel
    def diffuse(u: ti.template(), out: ti.template()):
        for i in u:
            out[i] = 3 * u[i] - u[i - 1] - u[i + 1]

    b, x = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.i, 3000).dense(ti.i, 3).place(b, x)  # a sparse coarse level, and then dense ones
    for count in (9, 8400 if arch == ti.cpu else 90):
        b.from_coo(np.arange(count)[:, None], np.ones(count))
        assert MatrixFreeCG(diffuse, b, x, rtol=1e-5, maxiter=12, preconditioner=PoissonMultigrid())
        values = x.to_coo()[1]
        np.testing.assert_allclose(np.convolve(values, [-1, 3, -1], "same"), np.ones(count), atol=1e-2)


def test_bad_input():
    ti.init(ti.cpu)
    b, x = ti.field(ti.f32, 4), ti.field(ti.f32, 4)
    packed = ti.field(ti.types.quant.fixed(8))
    ti.root.quant_array(ti.i, 4, 32).place(packed)
    for arguments, options, message in [
        ((stiffness, b, packed), {}, "quantised"),
        ((stiffness, b, ti.ndarray(ti.f32, 4)), {}, "two fields"),
        ((stiffness, b, ti.Vector.field(2, ti.f32, 4)), {}, "elements of the shape"),
        ((np.eye(4), b, x), {}, "A must be"),
        ((stiffness, b, x), {"preconditioner": PoissonMultigrid}, "preconditioner must be"),
        ((stiffness, b, x), {"rtol": np.nan}, "rtol must be"),
        ((stiffness, b, x), {"maxiter": -1}, "maxiter must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            MatrixFreeCG(*arguments, **options)
    b.fill(1)
    result = MatrixFreeCG(stiffness, b, x, preconditioner=lambda r, z: z.fill(np.nan))
    assert result.reason == "breakdown" and not x.to_numpy().any()
    b[2] = np.nan
    with pytest.raises(ti.TaichiRuntimeError, match="b holds NaN"):
        MatrixFreeCG(stiffness, b, x)


def test_the_working_vectors_go_with_the_unknown():
    ti.init(ti.cpu)
    b, x, seen = ti.field(ti.f32, 4), ti.field(ti.f32, 4), []
    b.fill(1)
    assert MatrixFreeCG(lambda u, v: (seen.append(weakref.ref(u)), stiffness(u, v)), b, x, rtol=1e-4)
    del x
    gc.collect()
    gc.collect()
    assert seen and not any(one() for one in seen)
