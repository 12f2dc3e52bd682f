"""ti.linalg, against NumPy's dense algebra."""

import copy
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import lanewise as ti

N = 12
RIGHT_SIDE = np.linspace(-1, 2, N, dtype=np.float32)
needs_scipy = pytest.mark.skipif(not find_spec("scipy"), reason="SciPy is missing")


def tridiagonal(below, middle, above):
    return below * np.eye(N, k=-1) + middle * np.eye(N) + above * np.eye(N, k=1)


def filled(make, values):
    vector = make(ti.f32, len(values))
    vector.from_numpy(values)
    return vector


def operator(below, middle, above):
    @ti.kernel
    def multiply(x: ti.template(), Ax: ti.template()):
        for i in x:
            Ax[i] = middle * x[i] + (below * x[i - 1] if i > 0 else 0.0) + (above * x[i + 1] if i < N - 1 else 0.0)

    return ti.linalg.LinearOperator(multiply)


@ti.kernel
def add_tridiagonal(A: ti.types.sparse_matrix_builder(), below: ti.f32, middle: ti.f32, above: ti.f32):
    for i in range(N):
        A[i, i] += middle + 1
        A[i, i] -= 1
        if i > 0:
            A[i, i - 1] += below
            A[i - 1, i] += above


def built(*bands):
    builder = ti.linalg.SparseMatrixBuilder(N, N, max_num_triplets=4 * N)
    add_tridiagonal(builder, *bands)
    return builder.build()


def dense(matrix):
    return np.array([[matrix[i, j] for j in range(matrix.m)] for i in range(matrix.n)])


@pytest.mark.parametrize(("name", "bands"), [("MatrixFreeCG", (-1, 3, -1)), ("MatrixFreeBICGSTAB", (-2, 4, 1))])
def test_matrix_free_solvers(arch, name, bands):
    solve, A = getattr(ti.linalg, name), operator(*bands)
    b, x = filled(ti.field, RIGHT_SIDE), filled(ti.field, np.ones(N, np.float32))
    assert not solve(A, b, x, maxiter=1)
    assert solve(A, b, x)
    np.testing.assert_allclose(x.to_numpy(), np.linalg.solve(tridiagonal(*bands), RIGHT_SIDE), atol=1e-5)

    x.fill(0)
    assert not solve(operator(0, 0, 0), b, x)
    b.fill(0)
    assert solve(A, b, x, tol=0)
    assert not x.to_numpy().any()


def test_a_matrix_free_solver_on_a_sparse_field_with_an_offset(init):
    init(debug=True)
    b, x = ti.field(ti.f32, N, offset=-5), ti.field(ti.f32)
    ti.root.pointer(ti.i, N).place(x, offset=-5)
    b.from_numpy(RIGHT_SIDE)
    x[0] = 1

    @ti.kernel
    def multiply(x: ti.template(), Ax: ti.template()):
        for i in x:
            Ax[i] = 3 * x[i] - (x[i - 1] if i > -5 else 0.0) - (x[i + 1] if i < N - 6 else 0.0)

    assert ti.linalg.MatrixFreeCG(ti.linalg.LinearOperator(multiply), b, x)
    np.testing.assert_allclose(x.to_numpy(), np.linalg.solve(tridiagonal(-1, 3, -1), RIGHT_SIDE), atol=1e-5)


def test_matrix_free_solvers_check_their_fields():
    ti.init(arch=ti.cpu)
    A, b = operator(0, 1, 0), ti.field(ti.f32, N)
    with pytest.raises(ti.TaichiRuntimeError, match="shape"):
        ti.linalg.MatrixFreeCG(A, b, ti.field(ti.f32, N + 1))
    with pytest.raises(ti.TaichiTypeError, match="i32"):
        ti.linalg.MatrixFreeCG(A, b, ti.field(ti.i32, N))


@needs_scipy
def test_a_builder_sums_its_triplets_and_is_then_empty(arch):
    builder = ti.linalg.SparseMatrixBuilder(N, N, max_num_triplets=8 * N)
    add_tridiagonal(builder, 1, 2, 3)
    add_tridiagonal(builder, 1, 0, 0)
    np.testing.assert_array_equal(dense(builder.build()), tridiagonal(2, 2, 3))
    assert not dense(builder.build()).any()


@needs_scipy
def test_a_builder_reports_what_does_not_fit(arch):
    full, narrow = ti.linalg.SparseMatrixBuilder(N, N, 5), ti.linalg.SparseMatrixBuilder(N, N - 1, 100)
    for builder, message in ((full, "max_num_triplets"), (narrow, "outside")):
        add_tridiagonal(builder, 1, 2, 3)
        with pytest.raises(ti.TaichiRuntimeError, match=message):
            builder.build()


def test_a_builder_can_only_be_added_to():
    ti.init(arch=ti.cpu)

    @ti.kernel
    def assign(A: ti.types.sparse_matrix_builder()):
        A[0, 0] = 1.0

    with pytest.raises(ti.TaichiCompilationError, match=r"\+="):
        assign(ti.linalg.SparseMatrixBuilder(2, 2, 4))
    with pytest.raises(TypeError, match="SparseMatrixBuilder"):
        assign(np.zeros((2, 2)))


@needs_scipy
def test_sparse_arithmetic(tmp_path):
    ti.init(arch=ti.cpu)
    A, B, a, b = built(1, 2, 3), built(0, -1, 5), tridiagonal(1, 2, 3), tridiagonal(0, -1, 5)
    results = [A + B, A - B, A * B, A @ B, A * 2, np.float32(0.5) * A, A.transpose()]
    for result, expected in zip(results, [a + b, a - b, a * b, a @ b, a * 2, 0.5 * a, a.T]):
        np.testing.assert_array_equal(dense(result), expected)
    A += B
    A[0, 5], A[0, 0] = 7, 8
    assert [A[0, 5], A[0, 0], A[0, 1]] == [7, 8, 8]
    np.testing.assert_allclose(B @ filled(ti.field, RIGHT_SIDE), b @ RIGHT_SIDE, rtol=1e-5)
    np.testing.assert_allclose((B @ filled(ti.ndarray, RIGHT_SIDE)).to_numpy(), b @ RIGHT_SIDE, rtol=1e-5)
    with pytest.raises(AssertionError, match="vector of 12"):
        B @ np.ones(3)

    small = ti.linalg.SparseMatrix(2, 2)
    small.build_from_ndarray(filled(ti.ndarray, np.float32([0, 1, 5, 1, 1, 0.25])))
    assert str(small) == "[   0,    5]\n[   0, 0.25]"
    small.mmwrite(tmp_path / "small.mtx")
    assert pytest.importorskip("scipy.io").mmread(tmp_path / "small.mtx").toarray().tolist() == [[0, 5], [0, 0.25]]


@needs_scipy
@pytest.mark.parametrize("ordering", ["AMD", "COLAMD"])
@pytest.mark.parametrize(("kind", "bands"), [("LLT", (-1, 3, -1)), ("LDLT", (2, -1, 2)), ("LU", (1, 0, 2))])
def test_direct_solvers(kind, bands, ordering):
    ti.init(arch=ti.cpu)
    solver, A = ti.linalg.SparseSolver(solver_type=kind, ordering=ordering), built(*bands)
    solver.analyze_pattern(A)
    solver.factorize(A)
    assert solver.info()
    expected = np.linalg.solve(tridiagonal(*bands), RIGHT_SIDE)
    np.testing.assert_allclose(solver.solve(RIGHT_SIDE), expected, rtol=1e-5)
    np.testing.assert_allclose(solver.solve(filled(ti.ndarray, RIGHT_SIDE)).to_numpy(), expected, rtol=1e-5)


@needs_scipy
@pytest.mark.parametrize(("kind", "bands", "cause"), [("LLT", (2, 1, 2), "definite"), ("LU", (0, 0, 1), "singular")])
def test_a_failed_factorisation_gives_no_solution(kind, bands, cause):
    ti.init(arch=ti.cpu)
    solver = ti.linalg.SparseSolver(solver_type=kind)
    solver.compute(built(*bands))
    assert not solver.info()
    with pytest.raises(ti.TaichiRuntimeError, match=cause):
        solver.solve(RIGHT_SIDE)


@needs_scipy
@pytest.mark.parametrize("kind", ["LLT", "LDLT"])
@pytest.mark.parametrize(("given", "meant"), [((-1, 3, 0), (-1, 3, -1)), ((-1, 3, 1),) * 2, ((0, 3, 1),) * 2])
def test_a_symmetric_solver_ignores_no_entry(kind, given, meant):
    solver = ti.linalg.SparseSolver(solver_type=kind)
    solver.compute(built(*given))
    expected = np.linalg.solve(tridiagonal(*meant), RIGHT_SIDE)
    np.testing.assert_allclose(copy.deepcopy(solver).solve(RIGHT_SIDE), expected, rtol=1e-5)


@needs_scipy
def test_f64_is_kept_unless_f32_is_asked_for():
    from scipy.sparse import csr_array

    A = built(-1, 3, -1) + ti.linalg.SparseMatrix(sm=csr_array(tridiagonal(0, 0.1, 0)))
    solver = ti.linalg.SparseSolver()
    solver.compute(A)
    expected = np.linalg.solve(tridiagonal(-1, 3.1, -1), RIGHT_SIDE.astype(float))
    np.testing.assert_allclose(solver.solve(RIGHT_SIDE), expected, rtol=1e-13)
    assert ti.linalg.SparseMatrix(sm=A.matrix, dtype=ti.f32).matrix.dtype == np.float32


@needs_scipy
def test_sparse_conjugate_gradients():
    ti.init(arch=ti.cpu)
    A = built(-1, 3, -1)
    x, converged = ti.linalg.SparseCG(A, RIGHT_SIDE).solve()
    assert converged
    np.testing.assert_allclose(x, np.linalg.solve(tridiagonal(-1, 3, -1), RIGHT_SIDE), atol=1e-5)
    assert not ti.linalg.SparseCG(A, RIGHT_SIDE, max_iter=1).solve()[1]


def test_without_scipy_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    with pytest.raises(ti.TaichiRuntimeError, match=r"lanewise\[linalg\]"):
        ti.linalg.SparseMatrix(2, 2)
