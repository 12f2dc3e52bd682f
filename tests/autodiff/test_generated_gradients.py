"""Generated kernels: reverse mode against finite differences, and forward mode against reverse."""

import runpy

import numpy as np
import pytest
from properties.seeds import seeds
from smooth_programs import Writer
from stepping_programs import check

import lanewise as ti

SIZE, TRIPS, STEP = 19, 5, 1e-7


@pytest.mark.needs("f64")
@pytest.mark.parametrize("seed", seeds(0, 4))
def test_three_derivatives_agree(init, seed, tmp_path):
    # The smallest stack makes even these short loops use several levels of checkpoints.
    init(default_fp=ti.f64, ad_stack_size=2 * (seed % 2))
    source = Writer(seed, SIZE).kernel()
    (tmp_path / "program.py").write_text(source)
    run = runpy.run_path(str(tmp_path / "program.py"))["run"]
    x, middle, loss = (ti.field(ti.f64, shape, needs_grad=True, needs_dual=True) for shape in (SIZE, SIZE, ()))
    point, direction = np.random.default_rng(seed).uniform(-1, 1, (2, SIZE))

    def value(at):
        x.from_numpy(at)
        middle.fill(0)
        loss[None] = 0
        run(x, middle, loss, TRIPS)
        return loss[None]

    differences = [(value(point + step) - value(point - step)) / (2 * STEP) for step in STEP * np.eye(SIZE)]
    expected = value(point)
    with ti.ad.Tape(loss):
        run(x, middle, loss, TRIPS)
    gradient = x.grad.to_numpy()
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-6 * (1 + abs(expected)), err_msg=source)

    loss[None] = 0
    with ti.ad.FwdMode(loss, x, direction.tolist()):
        run(x, middle, loss, TRIPS)
    assert loss[None] == pytest.approx(expected, rel=1e-9), source
    assert loss.dual[None] == pytest.approx(gradient @ direction, rel=1e-8, abs=1e-10), source


@pytest.mark.needs("f64")
@pytest.mark.parametrize("seed", seeds(0, 1))
def test_simulations_that_overwrite_their_state(init, seed, tmp_path):
    """scripts/check_gradients.py makes the long run."""
    init(default_fp=ti.f64)
    check(seed, 6, tmp_path)
