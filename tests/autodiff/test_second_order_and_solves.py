"""Hessian-vector products, and derivatives through linear solves."""

import numpy as np
import pytest

import lanewise as ti

X, V = np.array([[0.3, 0.0, 0.9, 0.5], [1.0, -2.0, 0.0, 0.5]])
NEEDS = {"needs_grad": True, "needs_dual": True}


@pytest.mark.parametrize("kind", ["field", "sparse", "ndarray"])
def test_a_hessian_s_product_through_steps_in_place(arch, kind):
    x = ti.ndarray(ti.f32, 4, needs_grad=True) if kind == "ndarray" else ti.field(ti.f32, needs_grad=True)
    if kind != "ndarray":
        (ti.root.dense(ti.i, 4) if kind == "field" else ti.root.pointer(ti.i, 4)).place(x, x.grad)
    loss, annotation = ti.field(ti.f32, (), needs_grad=True), ti.types.ndarray() if kind == "ndarray" else ti.template()

    @ti.kernel
    def step(x: annotation):
        for i in x:
            x[i] = ti.sqrt(1 + x[i] ** 2)

    @ti.kernel
    def finish(x: annotation):
        for i in range(3):
            loss[None] += x[i] * x[i + 1]

    def run():
        step(x)
        x[3] = 2
        step(x)
        finish(x)

    def gradient(at):
        value, slope = np.sqrt(2 + at**2), at / np.sqrt(2 + at**2)
        return np.array([value[1], value[0] + value[2], value[1] + np.sqrt(5), 0]) * slope

    for _ in range(2):
        for i in range(4):
            x[i] = X[i]
        product = ti.ad.hessian_vector_product(run, loss, x, V)
        np.testing.assert_allclose(product, gradient(X + 1e-20j * V).imag * 1e20, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(x.grad.to_numpy(), gradient(X), rtol=1e-4)


def test_a_hessian_s_product_with_one_array_as_three_arguments():
    ti.init(ti.cpu)
    x, loss, array = ti.ndarray(ti.f32, 1, needs_grad=True), ti.field(ti.f32, (), needs_grad=True), ti.types.ndarray()
    x[0] = 2

    @ti.kernel
    def run(a: array, b: array, c: array):
        b[0] = c[0] ** 2
        loss[None] = c[0] * a[0]

    assert ti.ad.hessian_vector_product(lambda: run(x, x, x), loss, x, [1]).tolist() == [48]


def test_what_has_only_a_first_derivative_is_refused():
    ti.init(ti.cpu)
    x, loss = ti.Matrix.field(2, 2, ti.f32, (), needs_grad=True), ti.field(ti.f32, (), needs_grad=True)

    @ti.kernel
    def stretch():
        loss[None] = ti.svd(x[None])[1][0, 0]

    with pytest.raises(ti.TaichiCompilationError, match="no second derivative"):
        ti.ad.hessian_vector_product(stretch, loss, x, np.eye(2))
    with pytest.raises(ValueError, match="shape"):
        ti.ad.hessian_vector_product(stretch, loss, x, np.ones(3))


@pytest.mark.parametrize(("solver", "wind"), [("MatrixFreeCG", 0), ("MatrixFreeBICGSTAB", 0.5)])
def test_implicit_steps_pass_derivatives_to_the_right_hand_side_and_to_the_operator(arch, solver, wind):
    x, b, stiffness = (ti.field(ti.f32, 4, **NEEDS) for _ in range(3))
    loss = ti.field(ti.f32, (), **NEEDS)

    @ti.kernel
    def multiply(u: ti.template(), product: ti.template(), dt: ti.f32):
        for i in u:
            product[i] = (3 + stiffness[i] ** 2) * u[i] - dt * ((1 + wind) * u[(i + 1) % 4] + u[(i + 3) % 4])

    @ti.kernel
    def finish():
        for i in x:
            loss[None] += (i + 1) * x[i] ** 2

    def run():
        for dt in (0.5, 1.0):
            b.copy_from(x)
            assert getattr(ti.linalg, solver)(ti.linalg.LinearOperator(lambda u, v: multiply(u, v, dt)), b, x, tol=1e-6)
        finish()

    def model(state, k):
        for dt in (0.5, 1.0):
            neighbours = (1 + wind) * np.roll(np.eye(4), 1, 1) + np.roll(np.eye(4), -1, 1)
            state = np.linalg.solve(np.diag(3 + k**2) - dt * neighbours, state)
        return np.arange(1, 5) @ state**2

    by_start = [model(V + 1e-20j * unit, X).imag * 1e20 for unit in np.eye(4)]
    by_stiffness = np.array([model(V, X + 1e-20j * unit).imag * 1e20 for unit in np.eye(4)])
    stiffness.from_numpy(X)
    for budget in (None, 0):
        x.from_numpy(V)
        with ti.ad.Tape(loss, memory_budget=budget):
            run()
        np.testing.assert_allclose([x.grad.to_numpy(), stiffness.grad.to_numpy()], [by_start, by_stiffness], atol=1e-5)
    x.from_numpy(V)
    with ti.ad.FwdMode(loss, stiffness, V):
        run()
    assert loss.dual[None] == pytest.approx(by_stiffness @ V, abs=1e-5)


def test_a_sparse_matrix_passes_a_vector_s_derivative_and_warns_of_its_entries():
    pytest.importorskip("scipy")
    ti.init(ti.cpu)
    b, loss = ti.ndarray(ti.f32, 4, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    builder, scale = ti.linalg.SparseMatrixBuilder(4, 4, 8), ti.field(ti.f32, (), needs_grad=True)
    scale[None] = 2

    @ti.kernel
    def assemble(matrix: ti.types.sparse_matrix_builder()):
        for i in range(4):
            matrix[i, i] += scale[None] + i
            matrix[i, (i + 1) % 4] += 1

    @ti.kernel
    def finish(x: ti.types.ndarray()):
        for i in x:
            loss[None] += i * x[i]

    solver = ti.linalg.SparseSolver(solver_type="LU")
    with ti.ad.Tape(loss):
        assemble(builder)
        with pytest.warns(match="entries of this matrix"):
            matrix = builder.build()
        solver.compute(matrix)
        finish(solver.solve(solver.solve(matrix @ b)))
    dense = np.diag(2 + np.arange(4)) + np.roll(np.eye(4), 1, 1)
    np.testing.assert_allclose(b.grad.to_numpy(), np.linalg.solve(dense.T, np.arange(4)), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("kind", ["sparse", "ndarray"])
def test_derivatives_through_solves_for_vectors_with_a_preconditioner(arch, kind):
    """The sparse field's second step has more cells than its first, and the loss also reads inactive ones."""
    is_sparse, rng = kind == "sparse", np.random.default_rng(0)
    annotation, sizes = (ti.template(), (4, 6)) if is_sparse else (ti.types.ndarray(), (8, 8))
    x, b = (ti.Vector.field(2, ti.f32, **NEEDS) if is_sparse else ti.ndarray(ti.math.vec2, 8, **NEEDS) for _ in "xb")
    if is_sparse:
        blocks = ti.root.pointer(ti.i, 4)
        blocks.dense(ti.i, 2).place(x, x.grad, x.dual, b, b.grad, b.dual)
    stiffness, source, loss = (ti.field(ti.f32, shape, **NEEDS) for shape in (8, 8, ()))
    given = rng.random((2, 8))
    stiffness.from_numpy(given[0])
    source.from_numpy(given[1])

    @ti.kernel
    def multiply(u: annotation, out: annotation):
        for i in u:
            out[i] = (3 + stiffness[i]) * u[i] - 0.5 * u[i].yx - u[(i + 1) % 8] - u[(i + 7) % 8]

    @ti.kernel
    def jacobi(r: annotation, z: annotation):
        for i in r:
            z[i] = r[i] / (3 + stiffness[i])

    @ti.kernel
    def load(b: annotation, x: annotation, size: ti.i32):
        for i in range(size):
            b[i] = x[i] + source[i] * ti.Vector([1, 2])

    @ti.kernel
    def finish(x: annotation):
        for i in range(8):
            loss[None] += (i + 1) * x[i].x + x[i].y ** 2

    def run():
        for size, preconditioner in zip(sizes, (jacobi, ti.linalg.PoissonMultigrid())):
            load(b, x, size)
            assert ti.linalg.MatrixFreeCG(multiply, b, x, rtol=1e-6, preconditioner=preconditioner)
        finish(x)

    def model(k, s):
        state, ring = np.zeros((8, 2), complex), np.roll(np.eye(8), 1, 1) + np.roll(np.eye(8), -1, 1)
        for size in sizes:
            matrix = np.kron((np.diag(3 + k) - ring)[:size, :size], np.eye(2)) - np.kron(
                np.eye(size), 0.5 - np.eye(2) / 2
            )
            state[:size] = np.linalg.solve(matrix, (state + np.outer(s, [1, 2]))[:size].ravel()).reshape(-1, 2)
        return np.arange(1, 9) @ state[:, 0] + (state[:, 1] ** 2).sum()

    wanted = np.reshape([model(*given + 1e-20j * unit.reshape(2, 8)).imag * 1e20 for unit in np.eye(16)], (2, 8))
    for budget in (None, 0):
        with ti.ad.Tape(loss, memory_budget=budget):
            run()
        np.testing.assert_allclose([stiffness.grad.to_numpy(), source.grad.to_numpy()], wanted, rtol=1e-3, atol=1e-4)
        blocks.deactivate_all() if is_sparse else x.fill(0)
    with ti.ad.FwdMode(loss, stiffness, np.arange(8)):
        run()
    assert loss.dual[None] == pytest.approx(wanted[0] @ np.arange(8), rel=1e-3)
