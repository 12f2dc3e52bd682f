"""Launches that are compiled into one kernel, and those that must not be."""

from unittest import mock

import numpy as np
import pytest
from eager_replay import eager_replay, fused

import lanewise as ti
from lanewise._runtime import fusions
from lanewise._runtime.context import current

N = 512
array = ti.types.ndarray()
VALUES = np.random.default_rng(0).random(N, np.float32)


def repeat(frame, count=7):
    for _ in range(count):
        frame()
        ti.sync()


@ti.kernel
def scaled(target: array, source: array, factor: ti.f32):
    for i in target:
        target[i] = source[i] * factor


@ti.kernel
def plus(target: array, source: array, term: ti.f32):
    for i in target:
        target[i] = source[i] + term


@ti.kernel
def turned(target: array, source: array):
    for i in target:
        target[i] = source[source.shape[0] - 1 - i]


def arrays(count, size=N):
    made = [ti.ndarray(ti.f32, size) for _ in range(count)]
    made[0].from_numpy(np.resize(VALUES, size))
    return made


def test_a_stored_product_is_rounded_before_the_next_launch_adds_to_it(eager):
    a, b, c = arrays(3)
    repeat(lambda: (scaled(b, a, 0.3), plus(c, b, -0.1)))
    product = VALUES * np.float32(0.3)
    assert fused() == ["scaled+plus"] and (b.to_numpy() == product).all()
    assert (c.to_numpy() == product + np.float32(-0.1)).all()


def test_which_arrays_are_the_same_decides_whether_launches_fuse(eager):
    a, b, c = arrays(3)
    repeat(lambda: (plus(b, a, 1.0), turned(c, b)))
    assert not fused() and (c.to_numpy() == VALUES[::-1] + 1).all()
    repeat(lambda: (plus(b, a, 2.0), turned(c, a)), 1100)  # until the first habit is forgotten
    assert fused() == ["plus+turned"] and (c.to_numpy() == VALUES[::-1]).all()


def test_arrays_of_other_sizes_stay_apart(eager):
    (a, b), (c, d) = arrays(2), arrays(2, N + 64)
    repeat(lambda: (plus(b, a, 1.0), scaled(d, c, 2.0)))
    assert not fused() and (d.to_numpy() == 2 * c.to_numpy()).all()


def test_counts_that_were_equal_may_come_to_differ(eager):
    x, expected = ti.field(ti.i32, N), np.zeros(N, np.int32)

    @ti.kernel
    def add(count: ti.i32, step: ti.template()):
        for i in range(count):
            x[i] += step

    for frame, counts in enumerate([(100, 100)] * 6 + [(300, 300), (300, 200), (7, 400), (9, 9)]):
        for step, count in enumerate(counts, 1):
            add(count, step)
            expected[:count] += step
        assert (x.to_numpy() == expected).all() and bool(fused()) == (4 <= frame <= 6)


def test_sums_and_a_result_come_out_of_a_fusion(eager):
    x, count = ti.field(ti.i32, N), ti.field(ti.i32, ())

    @ti.kernel
    def advance():
        odd = 0
        for i in x:
            x[i] += i
            odd += x[i] & 1
        count[None] = odd

    @ti.kernel
    def total() -> ti.i32:
        result = 5
        for i in x:
            result += x[i]
        return result

    for frame in range(1, 9):
        advance()
        assert total() == 5 + frame * N * (N - 1) // 2 and count[None] == N // 2 * (frame % 2)
    assert fused() == ["advance+total"]


def test_loops_over_the_same_sparse_cells_fuse(eager):
    x, y = ti.field(ti.i32), ti.field(ti.i32)
    ti.root.pointer(ti.i, 32).dense(ti.i, 16).place(x, y)

    @ti.kernel
    def count():
        for i in x:
            x[i] += 1

    @ti.kernel
    def gather():
        for i in y:
            y[i] += x[i]

    for frame in range(8):
        x[32 * frame] = 0
        count(), gather()
    assert fused() == ["count+gather"]
    assert y.to_numpy()[:256:16].tolist() == [value for n in range(8, 0, -1) for value in (n * (n + 1) // 2, 0)]


def test_a_kernel_fuses_its_own_loops_unless_replay_is_off(init):
    @ti.kernel
    def twice(x: ti.template()):
        for i in x:
            x[i] = i
        for i in range(N):
            x[i] *= 2

    for replay, tasks in ((True, 1), (False, 2)):
        init(replay=replay)
        twice(x := ti.field(ti.i32, N))
        assert len(ti.inspect(twice, x).launches) == tasks and (x.to_numpy() == 2 * np.arange(N)).all()


def test_a_few_short_frames_compile_no_fusion(init):
    share = fusions.PAYING_SHARE
    with eager_replay(), mock.patch.object(fusions, "PAYING_SHARE", share):
        init()
        a, b, c = arrays(3)
        repeat(lambda: (scaled(b, a, 0.3), plus(c, b, 1.0)), 100)
        assert current().device.compilations == 2


@pytest.mark.parametrize("error", [ti.TaichiCompilationError, ti.TaichiRuntimeError])
def test_a_fusion_that_the_device_refuses_costs_only_time(eager, monkeypatch, error):
    a, b, c = arrays(3)
    repeat(frame := lambda: (scaled(b, a, 2.0), plus(c, b, 1.0)), 1)

    def refuse(_):
        raise error("too large")

    monkeypatch.setattr(current().device, "load", refuse)
    repeat(frame)
    assert not fused() and (c.to_numpy() == 2 * VALUES + 1).all()


def test_a_fusion_comes_from_the_disk_cache_for_arrays_of_any_size(init, tmp_path):
    for size, compilations in ((N, 3), (2 * N, 0)):
        with eager_replay():
            init(offline_cache=True, offline_cache_file_path=tmp_path)
            a, b, c = arrays(3, size)
            repeat(lambda: (scaled(b, a, 2.0), plus(c, b, 1.0)))
        assert fused() and current().device.compilations == compilations
        assert (c.to_numpy() == 2 * a.to_numpy() + 1).all()


def test_a_draw_that_fusion_removes_still_takes_its_seed(init):
    def draws(replay):
        init(replay=replay)
        mask, x = ti.field(ti.i32, N), ti.field(ti.f32, N)

        @ti.kernel
        def clear():
            for i in x:
                mask[i] = 0

        @ti.kernel
        def draw(clears: ti.template(), is_wanted: ti.template()):
            for i in x:
                if ti.static(clears):
                    mask[i] = 0
            for i in x:
                if mask[i] or is_wanted:
                    x[i] = ti.random()

        repeat(lambda: (clear(), draw(False, False), draw(True, False)))
        draw(False, True)
        return x.to_numpy().tolist()

    with eager_replay():
        assert draws(True) == draws(False)


def test_loops_that_run_through_memory_along_other_axes_stay_apart(arch):
    x, y, z = ti.field(ti.f32, (64, 64)), ti.field(ti.f32, (64, 64), order="ji"), ti.field(ti.f32, (64, 64))

    @ti.kernel
    def both(second: ti.template(), is_turned: ti.template()):
        for i, j in ti.ndrange(64, 64):
            x[i, j] += 1
        for i, j in ti.ndrange(64, 64):
            second[(j, i) if ti.static(is_turned) else (i, j)] += 1

    cases = [(y, False), (z, True), (y, True), (z, False)]
    assert [len(ti.inspect(both, *case).launches) for case in cases] == [2, 2, 1, 1]
