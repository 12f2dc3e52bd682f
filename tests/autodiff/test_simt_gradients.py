"""Reverse mode through shuffles, scans and shared arrays."""

import numpy as np
import pytest

import lanewise as ti

COUNT, BLOCK = 128, 64
X, WEIGHTS = np.random.default_rng(0).uniform(0.5, 1, (2, COUNT))
subgroup, block = ti.simt.subgroup, ti.simt.block


@ti.func
def rotated(value, i):
    return subgroup.shuffle(value, ti.cast((subgroup.invocation_id() + 1) // 2, ti.u32))


@ti.func
def scanned(value, i):
    return subgroup.inclusive_add(value)


@ti.func
def highest(value, i):
    return subgroup.reduce_max(value)


@ti.func
def summed_by_fewer_and_fewer(value, i):
    own = value
    for _ in range(1 + i % 3):
        own = 0.02 * own * subgroup.reduce_add(own)
    return own


@ti.func
def mirrored_twice(value, i):
    tile, own = block.SharedArray(BLOCK, ti.f32), value
    for _ in range(2):
        tile[i % BLOCK] = own
        block.sync()
        own *= tile[BLOCK - 1 - i % BLOCK]
        block.sync()
    return own


def fewer_and_fewer(rows):
    for trip in range(3):
        runs = np.arange(COUNT).reshape(rows.shape) % 3 >= trip
        rows = np.where(runs, 0.02 * rows * (rows * runs).sum(axis=1, keepdims=True), rows)
    return rows


MODELS = {
    rotated: lambda rows: rows[:, (np.arange(rows.shape[1]) + 1) // 2],
    scanned: lambda rows: rows.cumsum(axis=1),
    highest: lambda rows: rows.max(axis=1, keepdims=True) + 0 * rows,
    summed_by_fewer_and_fewer: fewer_and_fewer,
    mirrored_twice: lambda rows: (rows.reshape(-1, BLOCK) * rows.reshape(-1, BLOCK)[:, ::-1]) ** 2,
}


@pytest.mark.needs("subgroups")
@pytest.mark.parametrize("function", MODELS, ids=lambda function: function.__name__)
def test_against_complex_steps(arch, function):
    x, loss = (ti.field(ti.f32, shape, needs_grad=True) for shape in (COUNT, ()))
    lanes = ti.field(ti.i32, ())
    x.from_numpy(X)

    @ti.kernel
    def run(weights: ti.types.ndarray()):
        ti.loop_config(block_dim=BLOCK)
        for i in range(COUNT):
            lanes[None] = subgroup.group_size()
            loss[None] += weights[i] * function(x[i], i) ** 2

    def model(x):
        return WEIGHTS @ MODELS[function](x.reshape(-1, lanes[None])).ravel() ** 2

    with ti.ad.Tape(loss):
        run(WEIGHTS.astype(np.float32))
    expected = np.array([model(X + 1e-20j * unit).imag * 1e20 for unit in np.eye(COUNT)])
    np.testing.assert_allclose(x.grad.to_numpy(), expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())
