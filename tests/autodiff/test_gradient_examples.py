"""The examples of gradients do what they say."""

import numpy as np
import pytest
from PIL import Image

import lanewise as ti
from lanewise._cli import main
from lanewise._examples import elastic_energy, fit_material, learn_to_throw


@pytest.mark.parametrize("name", ["elastic_energy", "fit_material", "learn_to_throw"])
def test_an_example_of_gradients_leaves_an_animation(name, tmp_path):
    output = tmp_path / "animation.gif"
    assert main(["example", name, "--arch", "cpu", "--frames", "2", "--size", "96", "--output", str(output)]) == 0
    with Image.open(output) as gif:
        assert (gif.width, gif.n_frames) == (96, 2)


def test_a_swollen_ring_pulls_inwards_with_no_net_force(arch):
    rings = elastic_energy.Rings()
    position = rings.position.to_numpy()
    rings.position.from_numpy(1.1 * position)
    with ti.ad.Tape(rings.energy):
        rings.sum_energy()
    area = rings.mass.to_numpy().sum()
    shear, lame = elastic_energy.SHEAR_MODULUS, elastic_energy.LAME_MODULUS
    assert rings.energy[None] == pytest.approx(area * (shear * 2 * 0.1**2 + lame / 2 * 0.21**2), rel=1e-3)
    # The derivative of that energy by the scale is the gradient along the positions.
    gradient = rings.position.grad.to_numpy()
    assert (gradient * position).sum() == pytest.approx(area * (shear * 4 * 0.1 + lame * 0.21 * 2.2), rel=1e-3)
    np.testing.assert_allclose(gradient.sum(axis=0), 0, atol=1e-3)


def test_the_throw_finds_its_target():
    ti.init(ti.cpu)
    throw = learn_to_throw.Throw()
    losses = [throw.attempt() for _ in range(5)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 100


def test_the_stiffness_of_the_jelly_is_found():
    ti.init(ti.cpu)
    jelly = fit_material.Jelly()
    for _ in range(14):
        jelly.attempt()
    assert np.exp(jelly.log_stiffness[None]) == pytest.approx(fit_material.TRUE_STIFFNESS, rel=0.03)
