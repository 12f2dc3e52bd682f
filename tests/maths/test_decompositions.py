"""svd, polar_decompose, sym_eig, eig and solve, on random and on degenerate matrices."""

import itertools

import numpy as np
import pytest

import lanewise as ti

TYPES = [ti.f32, pytest.param(ti.f64, marks=pytest.mark.needs("f64"))]
TOLERANCE = {ti.f32: 5e-6, ti.f64: 1e-14}


def transposed(stack):
    return stack.swapaxes(1, 2)


def matrices(n, symmetric=False):
    """Among them are zero, every rank, repeated and nearly repeated values, reflections, and huge and tiny scales."""
    rng = np.random.default_rng(n)
    spectra = np.array(list(itertools.product([0, 1, -1, 1 + 1e-7, 1 + 1e-3, 1e-5, 3], repeat=n)))
    diagonal = spectra[:, :, None] * np.eye(n)
    left, right = np.linalg.qr(rng.normal(size=(2, len(spectra), n, n)))[0]
    whole = rng.integers(-1, 2, (300, n, n))
    general = np.concatenate([whole, rng.normal(size=(300, n, n)), np.eye(n) + 1e-4 * rng.normal(size=(50, n, n))])
    if symmetric:
        general, right = general + transposed(general), left
    stack = np.concatenate([diagonal, left @ diagonal @ transposed(right), general])
    return np.concatenate([stack, 1e25 * stack[::7], 1e-25 * stack[::7]])


def mapped(function, dtype, inputs, *shapes):
    """The inputs as they were rounded, their sizes, and each result of the function for all of them."""
    count, n, _ = inputs.shape
    source = ti.Matrix.field(n, n, dtype, count)
    source.from_numpy(inputs.astype(source.to_numpy().dtype))
    targets = [(ti.Matrix if len(shape) == 2 else ti.Vector).field(*shape, dtype, count) for shape in shapes]

    @ti.kernel
    def apply():
        for i in source:
            results = function(source[i], dtype)
            for k in ti.static(range(len(targets))):
                targets[k][i] = results[k]

    apply()
    rounded, *results = (field.to_numpy().astype(float) for field in (source, *targets))
    return rounded, np.abs(rounded).max(axis=(1, 2), keepdims=True) + 1e-300, *results


def assert_small(errors, dtype):
    assert np.abs(errors).max() < TOLERANCE[dtype]


def assert_orthogonal(stack, dtype):
    assert_small(stack @ transposed(stack) - np.eye(stack.shape[1]), dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("n", [2, 3])
def test_svd(arch, n, dtype):
    A, size, U, S, V = mapped(ti.svd, dtype, matrices(n), *[(n, n)] * 3)
    assert_orthogonal(U, dtype)
    assert_orthogonal(V, dtype)
    assert_small((U @ S @ transposed(V) - A) / size, dtype)
    values = np.einsum("kii->ki", S)
    assert_small((np.abs(values) - np.linalg.svd(A, compute_uv=False)) / size[:, 0], dtype)
    assert (S == values[:, :, None] * np.eye(n)).all()
    assert (values[:, :2] >= 0).all()
    assert (np.linalg.det(V) > 0).all()
    assert n == 2 or (np.linalg.det(U) > 0).all()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("n", [2, 3])
def test_polar_decomposition(arch, n, dtype):
    A, size, R, S = mapped(ti.polar_decompose, dtype, matrices(n), (n, n), (n, n))
    assert_orthogonal(R, dtype)
    assert_small((R @ S - A) / size, dtype)
    assert (S == transposed(S)).all()
    # Of a 3x3 matrix that reflects, the least stretch is negative.
    assert_small(np.linalg.eigvalsh(S / size)[:, n - 2 :].clip(max=0), dtype)
    assert n == 2 or (np.linalg.det(R) > 0).all()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("n", [2, 3])
def test_symmetric_eigenproblem(arch, n, dtype):
    A, size, values, vectors = mapped(ti.sym_eig, dtype, matrices(n, symmetric=True), (n,), (n, n))
    assert_orthogonal(vectors, dtype)
    assert_small((A @ vectors - vectors * values[:, None]) / size, dtype)
    assert_small((values - np.linalg.eigvalsh(A)[:, :: -1 if n == 2 else 1]) / size[:, 0], dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_general_eigenproblem(arch, dtype):
    A, size, values, vectors = mapped(ti.eig, dtype, matrices(2), (2, 2), (4, 2))
    values, vectors = values[..., 0] + 1j * values[..., 1], vectors[:, ::2] + 1j * vectors[:, 1::2]
    assert_small(np.linalg.norm(vectors, axis=1) - 1, dtype)
    assert_small((A @ vectors - vectors * values[:, None]) / size, dtype)
    assert_small((values.sum(axis=1) - np.einsum("kii->k", A)) / size.ravel(), dtype)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_solve_pivots(arch, n):
    rng = np.random.default_rng(n)
    permutations = np.eye(n)[list(itertools.permutations(range(n)))]
    inputs = np.concatenate([permutations, permutations + 0.1 * rng.normal(size=permutations.shape)])
    b = list(range(1, n + 1))

    @ti.func
    def solution(A, dtype: ti.template()):
        return ti.solve(A, ti.Vector(b), dtype), 0

    A, _, x = mapped(solution, ti.f32, inputs, (n,))
    assert_small(A @ x[..., None] - np.array(b)[:, None], ti.f32)


def test_solve_reports_a_singular_matrix_under_debug(init):
    init(debug=True)

    @ti.kernel
    def solve(a: ti.f32) -> ti.f32:
        return ti.solve(ti.Matrix([[a, 2.0], [2.0, 4.0]]), ti.Vector([1.0, 1.0]))[0]

    with pytest.raises(ti.TaichiAssertionError, match="singular"):
        solve(1)


@pytest.mark.parametrize("name", ["svd", "polar_decompose", "sym_eig", "eig"])
def test_other_sizes_are_refused(name):
    ti.init(arch=ti.cpu)
    function = getattr(ti, name)

    @ti.kernel
    def decompose():
        function(ti.Matrix.identity(ti.f32, 4))

    with pytest.raises(ti.TaichiCompilationError, match=f"ti.{name} takes a 2x2"):
        decompose()


@pytest.mark.parametrize("dtype", TYPES)
def test_randn_has_the_moments_of_a_normal_distribution(arch, dtype):
    samples = ti.field(dtype, 200_000)

    @ti.kernel
    def draw():
        for i in samples:
            samples[i] = ti.randn(dtype)

    draw()
    moments = [np.mean(samples.to_numpy().astype(float) ** power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], rtol=0.03, atol=0.03)
