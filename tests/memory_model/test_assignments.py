"""Assignments to shared cells that need no order: reductions and temporaries."""

import numpy as np
import pytest
from model_helpers import array, filled, is_parallel, warnings_of

import lanewise as ti

N = 20_000


@ti.func
def larger(a, b):
    result = b
    if a > b:
        result = a
    return result


@ti.func
def plus(t: ti.template(), e):
    t = t + e


@ti.func
def plus_from_the_left(t: ti.template(), e):
    t = e + t


@ti.func
def several_terms(t: ti.template(), e):
    t = t + e - 1 + 2 * e
    t = t + 1
    for k in range(3):
        t = t - k


@ti.func
def on_both_sides(t: ti.template(), e):
    if e > 50:
        t = t + 2
    else:
        t = t - e


@ti.func
def by_a_conditional_expression(t: ti.template(), e):
    t = t + e if e > 50 else t


@ti.func
def through_a_variable(t: ti.template(), e):
    old = t
    new = old + e
    t = new


@ti.func
def largest(t: ti.template(), e):
    t = ti.max(t, e, 3)


@ti.func
def largest_by_if(t: ti.template(), e):
    if e > t:
        t = e


@ti.func
def smallest_by_if(t: ti.template(), e):
    if e > 4 and e <= t:
        t = e


@ti.func
def smallest_by_selection(t: ti.template(), e):
    t = t if t < e else e


@ti.func
def largest_by_a_function(t: ti.template(), e):
    t = larger(t, e)


@ti.func
def bits(t: ti.template(), e):
    t = t ^ e


@ti.func
def sign(t: ti.template(), e):
    t = t * (1 - 2 * (e % 2))


REDUCTIONS = {
    plus: lambda t, e: t + e,
    plus_from_the_left: lambda t, e: t + e,
    several_terms: lambda t, e: t + 3 * e - 3,
    on_both_sides: lambda t, e: t + 2 if e > 50 else t - e,
    by_a_conditional_expression: lambda t, e: t + e if e > 50 else t,
    through_a_variable: lambda t, e: t + e,
    largest: lambda t, e: max(t, e, 3),
    largest_by_if: max,
    smallest_by_if: lambda t, e: min(t, e) if e > 4 else t,
    smallest_by_selection: min,
    largest_by_a_function: max,
    bits: lambda t, e: t ^ e,
    sign: lambda t, e: -t if e % 2 else t,
}


@pytest.mark.parametrize("step", REDUCTIONS, ids=lambda step: step.__name__)
def test_a_reduction_spelt_as_an_assignment_is_that_reduction(arch, step):
    values = np.random.default_rng(1).integers(0, 100, N)
    x, cell, bins = filled(values), filled(np.array(40)), filled(np.full(7, 40))

    @ti.kernel
    def run() -> ti.i32:
        variable = 40
        for i in x:
            step(variable, x[i])
            step(cell[None], x[i])
            step(bins[x[i] % 7], x[i])
        return variable

    total, expected = 40, [40] * 7
    for e in values.tolist():
        total, expected[e % 7] = REDUCTIONS[step](total, e), REDUCTIONS[step](expected[e % 7], e)
    with warnings_of(0):
        assert (run(), cell[None], bins.to_numpy().tolist()) == (total, total, expected)
    assert is_parallel(run)


def test_assigned_reductions_of_other_types_and_shapes(arch):
    values = np.random.default_rng(1).integers(0, 100, N)
    x, small, centre, rows = filled(values), ti.field(ti.u8, 3), ti.Vector.field(2, ti.f32, ()), ti.field(ti.i32, 40)

    @ti.kernel
    def run(out: array) -> ti.types.vector(6, ti.i32):
        counts, any_large, all_small, seen = ti.Vector([0, 0, 0]), False, True, 0
        for i in x:
            small[i % 3] = small[i % 3] + 1
            centre[None] = centre[None] + ti.Vector([x[i], 0.5])
            counts[x[i] % 3] = counts[x[i] % 3] + 1
            any_large = any_large or x[i] > 98
            all_small = all_small and x[i] < 99
            seen = seen or x[i] == 5
            out[1] = x[i] * 2.0 + out[1]
        for i, j in ti.ndrange(40, 500):
            rows[i] = rows[i] + x[500 * i + j]
        return ti.Vector([*counts, any_large, all_small, seen])

    out = np.zeros(2, np.float32)
    with warnings_of(0):
        assert run(out).to_list() == [*np.bincount(values % 3), 1, 0, 1]
    assert small.to_numpy().tolist() == (np.bincount(np.arange(N) % 3) % 256).tolist()
    assert (centre[None].to_list(), out[1]) == ([values.sum(), N / 2], 2 * values.sum())
    np.testing.assert_array_equal(rows.to_numpy(), values.reshape(40, 500).sum(axis=1))


def test_assignments_that_may_be_free_of_races_keep_their_arithmetic(init):
    init(fast_math=False)
    order, small, large = filled(np.arange(8)), filled(np.full(8, 2.0**-10), ti.f16), filled(np.full(8, 1e8))
    counts = ti.field(ti.i32, 8)

    @ti.kernel
    def run(scale: ti.f32, offset: ti.f32):
        for i in order:
            small[order[i]] = ti.cast(small[order[i]] * scale, ti.f16)
            large[order[i]] = large[order[i]] - offset + 0.5
        for i in range(5000):
            counts[i % 8] = int(counts[i % 8] + 1.5)

    with warnings_of(0):
        run(2**17, 1e8)
    assert [{*field.to_numpy().tolist()} for field in (small, large, counts)] == [{128}, {0.5}, {625}]


def test_a_maximum_by_if_stores_and_checks_only_where_the_program_does(init):
    init(debug=True)
    x, peaks, node = filled(np.arange(64) - 60), ti.field(ti.i32), ti.root.pointer(ti.i, 16)
    node.dense(ti.i, 4).place(peaks)

    @ti.kernel
    def run() -> ti.math.ivec2:
        best, active = 0, 0
        for i in x:
            if x[i] > peaks[x[i] + 60]:
                peaks[x[i] + 60] = x[i]
            e = x[i]
            if e > best:
                assert e > 0
                best = e
        for _ in node:
            active += 1
        return ti.Vector([best, active])

    with warnings_of(0):
        assert run().to_list() == [3, 1]


def test_a_cell_is_no_temporary_across_a_barrier(arch):
    total, seen = ti.field(ti.i32, ()), ti.field(ti.i32, 64)

    @ti.kernel
    def run():
        ti.loop_config(block_dim=64)
        for i in seen:
            total[None] = 0
            ti.simt.block.sync()
            total[None] += 1
            ti.simt.block.sync()
            seen[i] = total[None]

    run()
    assert (seen.to_numpy() == 64).all()


def test_an_index_that_wraps_in_a_narrow_type_is_not_owned(arch):
    h = ti.field(ti.i32, 256)

    @ti.kernel
    def run():
        for i in range(256):
            h[ti.cast(ti.cast(i, ti.u8) * ti.u8(64), ti.i32)] += 1

    run()
    assert h.to_numpy()[::64].tolist() == [64] * 4


def test_cells_that_iterations_own_get_no_atomics():
    ti.init(ti.cpu)
    x, y = ti.field(ti.f32, 4000), ti.field(ti.f32, (40, 25))

    @ti.kernel
    def run(flat: array, height: ti.i32, width: ti.i32):
        for i in range(1000):
            x[3 * i + 1] = x[3 * i + 1] + 1
            x[3 * i + 2] += 1
            y[i // 25, i % 25] = y[i // 25, i % 25] + 1
        for i, j in ti.ndrange(height, width):
            flat[i * width + j] = flat[i * width + j] + 1

    assert "atomic" not in ti.inspect(run, np.zeros(6, np.float32), 2, 3).ir


def test_a_temporary_from_outside_the_loop_is_each_iterations_own(arch):
    values = np.random.default_rng(1).integers(-9, 9, (2000, 20))
    a, sums, signs, scratch = filled(values), ti.field(ti.i32, 2000), ti.field(ti.i32, 2000), ti.field(ti.i32, ())

    @ti.kernel
    def run() -> ti.i32:
        total = 0
        for i in sums:
            total = 0
            for j in range(20):
                total += a[i, j]
            sums[i] = total
            if total < 0:
                scratch[None] = -1
            else:
                scratch[None] = a[i, 0]
            signs[i] = scratch[None]
        return total

    with warnings_of(0):
        assert run() in values.sum(axis=1)
    np.testing.assert_array_equal(sums.to_numpy(), values.sum(axis=1))
    np.testing.assert_array_equal(signs.to_numpy(), np.where(values.sum(axis=1) < 0, -1, values[:, 0]))
    assert is_parallel(run)


def test_a_tested_atomic_and_an_assignment_share_one_maximum(arch):
    values = np.random.default_rng(5).integers(0, 10**6, (2, 3000))
    x = filled(values)

    @ti.kernel
    def largest() -> ti.i32:
        most = 0
        for i in range(3000):
            if x[0, i] > most:
                ti.atomic_max(most, x[0, i])
            most = max(most, x[1, i])
        return most

    with warnings_of(0):
        assert largest() == values.max()
