"""ti.random: its range, its independence across iterations and launches, and its seed."""

import numpy as np
import pytest

import lanewise as ti

COUNT = 20000


@ti.kernel
def draw(out: ti.types.ndarray(), dtype: ti.template()):
    for i in range(out.shape[1]):
        out[0, i] = ti.random(dtype)
        out[1, i] = ti.random(dtype)


def drawn(dtype, host):
    out = np.zeros((2, COUNT), host)
    draw(out, dtype)
    return out


def test_floats_are_uniform_and_uncorrelated(arch):
    first, second = drawn(float, np.float32), drawn(float, np.float32)
    assert first.min() >= 0 and first.max() < 1
    np.testing.assert_allclose(np.histogram(first, 10, (0, 1))[0], COUNT / 5, rtol=0.08)
    correlation = np.corrcoef([first[0], first[1], second[0], np.roll(first[0], 1), np.roll(first[0], 16)])
    np.testing.assert_allclose(correlation, np.eye(5), atol=0.04)


@pytest.mark.parametrize(
    "name, host",
    [("i32", np.int32), ("u32", np.uint32), pytest.param("i64", np.int64, marks=pytest.mark.needs("i64"))],
)
def test_every_bit_of_an_integer_is_random(arch, name, host):
    values = drawn(getattr(ti, name), host)
    bits = np.unpackbits(values.reshape(-1, 1).view(np.uint8), axis=1)
    np.testing.assert_allclose(bits.mean(axis=0), 0.5, atol=0.02)


@pytest.mark.needs("f64")
def test_f64_has_more_than_24_random_bits(arch):
    values = drawn(ti.f64, np.float64)
    assert values.min() >= 0 and values.max() < 1
    assert (values.astype(np.float32) != values).mean() > 0.9


def test_the_seed_decides_the_stream(init):
    @ti.kernel
    def three() -> ti.types.vector(3, ti.f32):
        return ti.Vector([ti.random() for _ in range(3)])

    streams = []
    for options in ({}, {"random_seed": 0}, {"random_seed": 1}):
        init(**options)
        streams.append(three().to_list() + three().to_list())
    assert streams[0] == streams[1] != streams[2]
    assert len(set(streams[0])) == 6


def test_a_draw_is_made_once_for_each_evaluation(arch):
    @ti.func
    def difference(x):
        return x - x

    @ti.kernel
    def run() -> (ti.f32, ti.f32):
        worst, tries = 0.0, 0.0
        for _ in range(COUNT):
            v = ti.Vector([1.0, 1.0]) * ti.random()
            ti.atomic_max(worst, abs(difference(ti.random())) + abs(v.x - v.y))
            while ti.random() < 0.75:
                tries += 1.0
        return worst, tries / COUNT

    assert run() == [0, pytest.approx(3, rel=0.05)]
