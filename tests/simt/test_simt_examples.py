"""The examples that use SIMT operations and the scan."""

import numpy as np
import pytest

import lanewise as ti
from lanewise._cli import main
from lanewise._examples import matrix_product, wave_tank


def test_the_tiled_product_takes_any_shapes(arch):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (45, 70)).astype(np.float32), rng.integers(-9, 9, (70, 33)).astype(np.float32)
    product = np.zeros((45, 33), np.float32)
    matrix_product.multiply(a, b, product)
    np.testing.assert_array_equal(product, a @ b)


def test_the_product_example_reports_its_error(capsys):
    assert main(["example", "matrix_product", "--arch", "cpu", "--size", "50"]) == 0
    assert float(capsys.readouterr().out.split()[-1]) < 1e-4


def test_the_bins_find_every_neighbour(arch):
    tank = wave_tank.Tank(400, 16)
    positions = np.random.default_rng(0).uniform(1, [tank.width - 1, tank.height - 1], (400, 2)).astype(np.float32)
    tank.position.from_numpy(positions)
    tank.count_bins()
    ti.algorithms.exclusive_scan(tank.bin_start)
    tank.fill_bins()
    densities = ti.field(ti.f32, 400)

    @ti.kernel
    def measure():
        for p in densities:
            densities[p] = tank.sum_over_neighbours(p, tank.crowding, ti.Vector.zero(ti.f32, 4))[0]

    measure()
    binned = tank.previous.to_numpy()
    assert sorted(map(tuple, binned)) == sorted(map(tuple, positions))
    distances = np.linalg.norm(binned - binned[:, np.newaxis], axis=2)
    expected = (np.maximum(1 - distances, 0) ** 3).sum(axis=1) / wave_tank.REST_DENSITY
    assert densities.to_numpy() == pytest.approx(expected, rel=1e-4)
