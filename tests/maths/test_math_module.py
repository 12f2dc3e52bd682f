"""ti.math gives the same values in kernels and in Python."""

import cmath
import math

import numpy as np
import pytest
from kernel_log import Log

import lanewise as ti

tm = ti.math
vec2, vec3 = tm.vec2, tm.vec3


def pair(z):
    return [z.real, z.imag]


def turn(axis, angle):
    """The 4x4 rotation of row vectors, from the series of the exponential."""
    generator = np.zeros((4, 4))
    generator[:3, :3] = angle * np.cross(np.divide(axis, np.linalg.norm(axis)), np.eye(3))
    return sum(np.linalg.matrix_power(generator, k) / math.factorial(k) for k in range(20))


X, Y, Z = np.eye(3)
# A function, its arguments with lists for vectors and matrices, and its result.
CASES = [
    (tm.mix, (1.0, [3.0, 5.0], 0.25), [1.5, 2]),
    (tm.clamp, ([-2, 2, 5], 1, 3), [1, 2, 3]),
    (tm.step, (0.5, [0.0, 0.5, 1.0]), [0, 1, 1]),
    (tm.smoothstep, (0.0, 2.0, [-1.0, 0.5, 3.0]), [0, 0.15625, 1]),
    (tm.sign, ([-2.0, 0.0, 3.0],), [-1, 0, 1]),
    (tm.sign, (-4,), -1),
    (tm.fract, ([-0.25, 1.5],), [0.75, 0.5]),
    (tm.mod, (-7, 2), 1),
    (tm.mod, ([7.5, -1.0], -2.0), [-0.5, -1]),
    (tm.log2, ([8.0, 0.5],), [3, -1]),
    (tm.degrees, (math.pi,), 180),
    (tm.radians, ([90.0, 0.0],), [math.pi / 2, 0]),
    (tm.isnan, ([math.nan, math.inf, 1.0],), [1, 0, 0]),
    (tm.isinf, ([math.nan, -math.inf, 1.0],), [0, 1, 0]),
    (tm.popcnt, (7,), 3),
    (tm.clz, (1,), 31),
    (tm.dot, ([1.0, 2.0], [3.0, 4.0]), 11),
    (tm.cross, ([1.0, 2.0], [3.0, 4.0]), -2),
    (tm.cross, ([1.0, 0.0, 0.0], [0.0, 1.0, 0.0]), [0, 0, 1]),
    (tm.length, ([3.0, 4.0],), 5),
    (tm.distance, ([4.0, 5.0], [1.0, 1.0]), 5),
    (tm.normalize, ([3.0, 4.0],), [0.6, 0.8]),
    (tm.reflect, ([1.0, -1.0], [0.0, 1.0]), [1, 1]),
    (tm.refract, ([0.6, -0.8], [0.0, 1.0], 0.5), [0.3, -math.sqrt(0.91)]),
    (tm.refract, ([0.8, -0.6], [0.0, 1.0], 1.5), [0, 0]),
    (tm.determinant, ([[1.0, 2.0], [3.0, 4.0]],), -2),
    (tm.inverse, ([[1.0, 2.0], [3.0, 4.0]],), [[-2, 1], [1.5, -0.5]]),
    (tm.vdir, (0.3,), pair(cmath.exp(0.3j))),
    (tm.rotation2d, (0.3,), turn(Z, 0.3)[:2, :2].T),
    (tm.translate, (1, 2, 3), np.eye(4) + np.outer([1, 2, 3, 0], [0, 0, 0, 1])),
    (tm.scale, (1, 2, 3), np.diag([1, 2, 3, 1])),
    (tm.rot_by_axis, ([1.0, 2.0, 3.0], 0.3), turn([1, 2, 3], 0.3)),
    (tm.rot_yaw_pitch_roll, (0.1, 0.2, 0.3), turn(Z, 0.3) @ turn(X, 0.2) @ turn(Y, 0.1)),
    (tm.rotation3d, (0.1, 0.2, 0.3), turn(Z, 0.2) @ turn(X, 0.1) @ turn(Y, 0.3)),
    (tm.cconj, ([1.0, 2.0],), [1, -2]),
    (tm.cmul, ([1.0, 2.0], [3.0, 4.0]), pair((1 + 2j) * (3 + 4j))),
    (tm.cdiv, ([1.0, 2.0], [3.0, 4.0]), pair((1 + 2j) / (3 + 4j))),
    (tm.cinv, ([1.0, 2.0],), pair(1 / (1 + 2j))),
    (tm.cexp, ([1.0, 2.0],), pair(cmath.exp(1 + 2j))),
    (tm.clog, ([-1.0, 2.0],), pair(cmath.log(-1 + 2j))),
    (tm.cpow, ([1.0, 1.0], 2.5), pair((1 + 1j) ** 2.5)),
    (tm.cpow, ([0.0, 0.0], 2.0), [0, 0]),
    *[(tm.csqrt, (pair(z),), pair(cmath.sqrt(z))) for z in (0j, -4 + 0j, -3 - 4j, 3 - 4j, -1e4 + 1e-2j)],
]


def as_argument(value):
    if not isinstance(value, list):
        return value
    return ti.Matrix(value) if isinstance(value[0], list) else ti.Vector(value)


@pytest.mark.parametrize(("function", "arguments", "expected"), CASES)
def test_in_python(function, arguments, expected):
    ti.init(arch=ti.cpu)
    result = function(*map(as_argument, arguments))
    np.testing.assert_allclose(result.to_numpy() if np.ndim(expected) else result, expected, rtol=1e-6, atol=1e-7)


def test_in_a_kernel(arch):
    """The arguments come from fields, so that nothing is folded at compile time."""
    log = Log(ti.f32)

    def stored(value):
        array = np.array(value, np.float32 if np.array(value).dtype == float else np.int32)
        dtype = ti.f32 if array.dtype == np.float32 else ti.i32
        field = (ti, ti.Vector, ti.Matrix)[array.ndim].field(*array.shape, dtype, ())
        field.from_numpy(array)
        return field

    calls = [
        (function, [stored(each) for each in arguments], np.shape(result)) for function, arguments, result in CASES
    ]

    @ti.kernel
    def run():
        for function, fields, shape in ti.static(calls):
            result = function(*[field[None] for field in fields])
            if ti.static(shape):
                log.add([result[index] for index in ti.static(list(np.ndindex(shape)))])
            else:
                log.add([result])

    run()
    results = iter(log.take())
    for function, _, expected in CASES:
        result = [next(results) for _ in range(np.size(expected))]
        np.testing.assert_allclose(result, np.ravel(expected), rtol=1e-4, atol=1e-5, err_msg=function.__name__)


def test_eye_in_both_scopes(arch):
    @ti.kernel
    def identity() -> tm.mat3:
        return tm.eye(3)

    assert identity().to_list() == tm.eye(3).to_list() == np.eye(3).tolist()


@pytest.mark.needs("f64")
def test_vector_types_follow_default_fp(init):
    init(default_fp=ti.f64)

    @ti.kernel
    def third(x: ti.f64) -> vec3:
        return vec3(vec2(x), tm.degrees(x)) / 3

    np.testing.assert_allclose(third(1).to_numpy(), [1 / 3, 1 / 3, 60 / math.pi], rtol=1e-15)
