"""The derivative of each operation and decomposition, in both modes, against finite differences."""

import numpy as np
import pytest

import lanewise as ti


def assert_derivatives_agree(function, points, outputs):
    """`function` maps a vector to a vector. Each mode must give its derivative along a random direction."""
    count, inputs = points.shape
    x, y = (ti.field(ti.f64, (count, n), needs_grad=True, needs_dual=True) for n in (inputs, outputs))

    @ti.kernel
    def run():
        for i in range(count):
            result = function(ti.Vector([x[i, k] for k in ti.static(range(inputs))]))
            for k in ti.static(range(outputs)):
                y[i, k] = result[k]

    def value(at):
        x.from_numpy(at)
        run()
        return y.to_numpy()

    rng = np.random.default_rng(0)
    direction, weights = rng.normal(size=points.shape), rng.normal(size=y.shape)
    expected = (value(points + 1e-6 * direction) - value(points - 1e-6 * direction)) / 2e-6
    x.from_numpy(points)
    with ti.ad.FwdMode(y, x, direction.ravel().tolist()):
        run()
    np.testing.assert_allclose(y.dual.to_numpy(), expected, rtol=1e-5, atol=1e-7, equal_nan=False)
    y.grad.from_numpy(weights)
    run.grad()
    along = (x.grad.to_numpy() * direction).sum(axis=1)
    np.testing.assert_allclose(along, (expected * weights).sum(axis=1), rtol=1e-5, atol=1e-6, equal_nan=False)


@pytest.mark.needs("f64")
def test_scalar_operations(init):
    init(default_fp=ti.f64)

    @ti.func
    def operations(v):
        a, b = v
        arithmetic = [a + b, a - b, -a * b, a / b, a % b, a // b, a**b, a**3, a**-2, 2**a, abs(a - b), a - ti.floor(a)]
        choices = [ti.min(a, b), ti.max(a, b), ti.select(a < b, a, b * b), a * int(5 * b), a * ti.round(b)]
        angles = [ti.sin(a), ti.cos(a), ti.tan(a), ti.asin(a), ti.acos(a), ti.atan2(a, -b)]
        return ti.Vector([*arithmetic, *choices, *angles, ti.tanh(a), ti.exp(a), ti.log(a), ti.sqrt(a), ti.rsqrt(a)])

    assert_derivatives_agree(operations, np.random.default_rng(1).uniform(0.1, 0.9, (40, 2)), 28)


@pytest.mark.needs("f64")
@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("name", ["svd", "polar_decompose", "sym_eig"])
def test_decompositions(init, name, n):
    init(default_fp=ti.f64)

    @ti.func
    def decomposed(v):
        A = ti.Matrix([[v[n * i + j] for j in ti.static(range(n))] for i in ti.static(range(n))])
        result = A
        if ti.static(name == "svd"):
            U, S, V = ti.svd(A)
            result = U @ (S * S) @ V.transpose() + U * U + 2 * V * V
        elif ti.static(name == "polar_decompose"):
            R, S = ti.polar_decompose(A)
            result = R + 2 * S
        else:
            values, Q = ti.sym_eig(A + A.transpose())
            result = Q @ ti.Matrix.rows([values[k] ** 3 * Q[:, k] for k in ti.static(range(n))])
        return ti.Vector([result[i, j] for i, j in ti.static(ti.ndrange(n, n))])

    points = np.random.default_rng(n).normal(size=(20, n * n))
    if name == "polar_decompose":  # a solid at rest, where the singular vectors have no derivative but the rotation has
        points[0] = np.eye(n).ravel()
    assert_derivatives_agree(decomposed, points, n * n)


@pytest.mark.parametrize("n", [2, 3])
def test_decompositions_of_a_solid_near_rest(arch, n):
    """The strains run from none, through rounding noise, to large ones. The stress is linear in small ones."""
    rng = np.random.default_rng(n)
    strains = np.repeat([0, *np.logspace(-9, -3, 13)], 8)[:, None, None]
    turns = np.linalg.qr(rng.normal(size=(len(strains), n, n)))[0]
    turns *= np.linalg.det(turns)[:, None, None] ** (np.arange(n) == 0)
    turns[::2] = np.eye(n)
    F, stress = (ti.Matrix.field(n, n, ti.f32, len(turns), needs_grad=True) for _ in range(2))
    F.from_numpy(np.float32(turns + strains * rng.normal(size=turns.shape)))

    @ti.kernel
    def corotated():
        for i in F:
            U, S, V = ti.svd(F[i])
            squares, _ = ti.sym_eig(F[i].transpose() @ F[i])
            swelling = (S.trace() + ti.sqrt(squares).sum()) / 2 - n
            stress[i] = U @ S @ V.transpose() - U @ V.transpose() + swelling * U @ V.transpose()

    weights = rng.uniform(-1, 1, turns.shape)
    stress.grad.from_numpy(np.float32(turns @ weights))
    corotated.grad()
    expected = (weights + weights.swapaxes(1, 2)) / 2 + np.einsum("kii->k", weights)[:, None, None] * np.eye(n)
    np.testing.assert_allclose(F.grad.to_numpy(), turns @ expected, atol=0.02)


@pytest.mark.needs("f64")
def test_a_cast_between_float_types(init):
    init()
    x, loss = ti.field(ti.f32, (), needs_grad=True), ti.field(ti.f64, (), needs_grad=True)
    x[None] = 1.5

    @ti.kernel
    def run():
        loss[None] = ti.cast(x[None], ti.f64) ** 2

    with ti.ad.Tape(loss):
        run()
    assert x.grad[None] == 3
