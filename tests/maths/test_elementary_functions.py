"""The library's own sin, exp, log and the rest, against NumPy at a higher precision."""

import numpy as np
import pytest

import lanewise as ti
from lanewise._library import elementary

COUNT = 4096
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, np.inf, -np.inf, np.nan]
# Each function's reference, and the range in which it does most of its work.
FUNCTIONS = {
    "sin": (np.sin, 100),
    "cos": (np.cos, 100),
    "tan": (np.tan, 100),
    "asin": (np.arcsin, 1),
    "acos": (np.arccos, 1),
    "tanh": (np.tanh, 10),
    "exp": (np.exp, 80),
    "log": (np.log, 3),
    "atan2": (np.arctan2, 5),
    "pow": (np.power, 12),
}


def samples(rng, reach, dtype):
    """Every pair of edge cases comes first, then ordinary numbers, then numbers of every size."""
    edges = np.array(np.meshgrid(EDGES, EDGES)).reshape(2, -1)
    limits = np.finfo(dtype)
    any_size = rng.choice([-1, 1], (2, COUNT)) * 2 ** rng.uniform(limits.minexp + 8, limits.maxexp - 8, (2, COUNT))
    return np.hstack([edges, rng.uniform(-reach, reach, (2, COUNT)), any_size]).astype(dtype)


# GPUs have their own f32 functions, and their fast arithmetic gives no promise for infinities.
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_ulp_on_the_cpu(name, dtype):
    ti.init(arch=ti.cpu)
    reference, reach = FUNCTIONS[name]
    function = getattr(ti, name)
    assert hasattr(elementary, name)

    @ti.kernel
    def apply(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in out:
            out[i] = function(*[x[k, i] for k in ti.static(range(reference.nin))])

    x = samples(np.random.default_rng(0), reach, dtype)
    result = np.empty_like(x[0])
    apply(x, result)
    with np.errstate(all="ignore"):
        exact = reference(*x[: reference.nin].astype(np.longdouble))
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        errors = np.abs(result - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    assert errors.max() <= 4, x[:, finite][:, errors.argmax()]


@pytest.mark.needs("f64")
def test_f64_functions_keep_their_precision_on_every_back_end(arch):
    names = list(FUNCTIONS)

    @ti.kernel
    def apply(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(x.shape[1]):
            for row, name in ti.static(enumerate(names)):
                out[row, i] = getattr(ti, name)(*[x[k, i] for k in ti.static(range(FUNCTIONS[name][0].nin))])

    x = np.random.default_rng(0).uniform(0.01, 0.99, (2, 256))
    result = np.empty((len(names), 256))
    apply(x, result)
    np.testing.assert_allclose(result, [f(*x[: f.nin]) for f, _ in FUNCTIONS.values()], rtol=1e-14)
