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
