"""Generated kernels against the same text run by Python. LANEWISE_TEST_SEEDS=first:last runs other seeds."""

import itertools
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from random_programs import BINS, CELLS, LIMIT, OUTPUTS, TABLE_SIZE, program
from seeds import seeds

import lanewise as ti

PLAIN_PYTHON = SimpleNamespace(
    i32=int,
    Vector=list,
    func=lambda function: function,
    kernel=lambda function: function,
    loop_config=lambda serialize: None,
    ndrange=lambda *extents: itertools.product(*map(range, extents)),
)


def results(seed, folder, language, container):
    path = folder / f"program_{seed}.py"
    path.write_text(program(seed))
    contents = {
        "table": np.random.default_rng(seed).integers(-LIMIT, LIMIT, TABLE_SIZE),
        "out": np.zeros((OUTPUTS, CELLS), int),
        "bins": np.zeros(BINS, int),
        "total": np.zeros(1, int),
    }
    containers = {name: container(values) for name, values in contents.items()}
    run = runpy.run_path(str(path), {"ti": language, **containers})["run"]
    run(7, -10)
    run(2, 5)
    return containers


def field_of(values):
    field = ti.field(ti.i32, values.shape)
    field.from_numpy(values.astype(np.int32))
    return field


def check(seed, folder):
    expected = results(seed, folder, PLAIN_PYTHON, lambda values: values.astype(object))
    for name, field in results(seed, folder, ti, field_of).items():
        np.testing.assert_array_equal(field.to_numpy(), expected[name], f"{name}, from\n{program(seed)}")


@pytest.mark.parametrize("seed", seeds(0, 16))
def test_a_generated_kernel_agrees_with_python(arch, tmp_path, seed):
    check(seed, tmp_path)


@pytest.mark.parametrize("lanes", [1, 4, 8, 16, 32])
@pytest.mark.parametrize("seed", seeds(100, 104))
def test_every_vector_width_agrees_with_python(tmp_path, seed, lanes):
    ti.init(ti.cpu, cpu_lanes=lanes)
    check(seed, tmp_path)


@pytest.mark.parametrize("seed", seeds(200, 202))
def test_debug_checks_change_no_result(init, tmp_path, seed):
    init(debug=True)
    check(seed, tmp_path)
