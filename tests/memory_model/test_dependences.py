"""Loops whose iterations depend on each other, row by row of the manual's table."""

import linecache

import numpy as np
import pytest
from conftest import REQUIRED
from model_helpers import array, filled, is_parallel, warnings_of

import lanewise as ti
from lanewise._runtime.session import current

N = 20_000
DEPEND = "depend on each other"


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


def test_dependences_through_a_call_and_through_a_lists_length():
    ti.init(ti.cpu)
    y, items = filled(np.ones(500, int)), ti.field(ti.i32)
    ti.root.dynamic(ti.i, 128).place(items)

    @ti.real_func
    def before(i: ti.i32) -> ti.i32:
        return y[i - 1]

    @ti.kernel
    def run():
        for i in range(1, 500):
            y[i] = before(i) + 1
        for i in range(100):
            items[items.length()] = i + 1

    with warnings_of(2, DEPEND):
        run()
    assert y[499] == 500 and items.to_numpy()[:100].tolist() == list(range(1, 101))


def test_levels_double_buffers_and_components_stay_parallel(arch):
    v, x = ti.field(ti.i32, 4096), ti.field(ti.f32, (2, 4096))
    apart = ti.Vector.field(4, ti.i32, 3, layout=ti.Layout.SOA)

    @ti.kernel
    def run(low: ti.i32, high: ti.i32, source: ti.u1, target: ti.u1):
        for i in range(low, high):
            v[i] = v[2 * i] + v[2 * i + 1]
        for i in range(low, high):
            v[i] += v[i // 2]
        for i in range(1, 4095):
            x[int(target), i] = x[int(source), i - 1] + x[int(source), i + 1]
        for i in range(1, 4095):
            x[high % 2, i] = x[low % 2, i - 1] + x[low % 2, i + 1]
        own = ti.Vector([1, 2, 3, 4])
        for i in range(2, 4):
            own[1] ^= own[i]
        for i, k in ti.ndrange(3, 4):
            apart[i][k] = apart[i][k] - (apart[i][k] & own[1])

    with warnings_of(0):
        run(4, 7, 0, 1)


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


def test_flags_and_tests_of_a_count_stay_parallel(arch):
    x, found, count, out = filled(np.arange(N)), ti.field(ti.i32, ()), ti.field(ti.i32, ()), ti.field(ti.i32, N)
    once = filled(np.array(3))

    @ti.kernel
    def run():
        for i in x:
            if found[None] == 0 and x[i] == 777:
                found[None] = 1
            if count[None] < 100:
                out[ti.atomic_add(count[None], 1)] = 1
            if i == 5:
                once[None] = once[None] * 2 + 1

    with warnings_of(0):
        run()
    assert (found[None], once[None]) == (1, 7) and 100 <= count[None] == out.to_numpy().sum()
    assert is_parallel(run)


@pytest.mark.parametrize("n", [-9, 80, 1500])
def test_a_dependence_is_found_whatever_the_form_of_the_bounds(n):
    ti.init(ti.cpu)
    x = ti.field(ti.i32, 20)

    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        v = 0
        for _ in range(n, 2):
            v = v * 3 + 1
        for i in range(1, n // 100):
            x[i] = x[i - 1] + 1
        return v

    with warnings_of(2, DEPEND):
        assert run(n) == (3 ** max(2 - n, 0) - 1) // 2
    assert x.to_numpy().max() == max(n // 100 - 1, 0)


def test_run_time_indices_into_a_kernel_level_vector(arch):
    values = np.random.default_rng(1).integers(0, 1000, 3000)
    x, pairs = filled(values), ti.Vector.field(2, ti.i32, 50)
    pairs.fill(3)

    @ti.kernel
    def run(n: ti.i32) -> ti.math.ivec3:
        least = ti.Vector([999, 999, 999])
        for i in x:
            if x[i] < least[i % n]:
                least[i % n] = x[i]
        for i in range(n):
            least[i] = least[i] * least[i]
        for c, j in ti.ndrange(n - 1, 50):
            pairs[j][c] = pairs[j][c] * pairs[j][c]
        return least

    with warnings_of(0):
        assert run(3).to_list() == (values.reshape(-1, 3).min(axis=0) ** 2).tolist()
    assert (pairs.to_numpy() == 9).all()


def test_a_counter_runs_in_order_with_one_warning_that_names_its_line(arch):
    values = np.random.default_rng(1).integers(0, 100, 3000)
    x, count, out = filled(values), ti.field(ti.i32, ()), ti.field(ti.i32, 3000)

    @ti.kernel
    def pack():
        for i in x:
            if x[i] > 50:
                out[count[None]] = x[i]
                count[None] = count[None] + 1

    with warnings_of(1, "ti.atomic_add") as caught:
        pack()
    assert "count[None] = count[None] + 1" in linecache.getline(caught[0].filename, caught[0].lineno)
    np.testing.assert_array_equal(out.to_numpy()[: count[None]], values[values > 50])


def test_a_best_value_with_its_index_and_a_recurrence_run_in_order(arch):
    values = np.random.default_rng(1).integers(0, 1000, (50, 60))
    x = filled(values)

    @ti.kernel
    def run() -> ti.types.vector(4, ti.i32):
        best, row, column, code = 1 << 30, 0, 0, 0
        for i, j in x:
            if x[i, j] < best:
                best, row, column = x[i, j], i, j
        for j in range(20):
            code *= 2
            code += x[0, j] % 2
        return ti.Vector([best, row, column, code])

    code = int("".join(map(str, values[0, :20] % 2)), 2)
    with warnings_of(2, DEPEND):
        assert run().to_list() == [values.min(), *np.unravel_index(values.argmin(), values.shape), code]


def test_time_steps_as_the_outer_loop_run_in_order(arch):
    x, v = filled(np.arange(30)), ti.field(ti.i32, 30)

    @ti.kernel
    def run(steps: ti.i32):
        for _ in range(steps):
            for p in range(x.shape[0]):
                v[p] -= x[p] // 4
                x[p] += v[p]

    position, velocity = np.arange(30), np.zeros(30, int)
    for _ in range(100):
        velocity -= position // 4
        position += velocity
    with warnings_of(1, "in Python"):
        run(100)
    np.testing.assert_array_equal(x.to_numpy(), position)


@ti.func
def previous(x: ti.template(), i, n):
    if i > 0:
        x[i] += x[i - 1]


@ti.func
def after_a_continue(x: ti.template(), i, n):
    for _ in range(1):
        if i < 3:
            continue
        x[i] = x[i - 3] + 1


@ti.func
def periodic(x: ti.template(), i, n):
    x[i] = x[(i + n - 1) % n] + 1


@ti.func
def mirrored(x: ti.template(), i, n):
    x[i] = x[n - 1 - i] + i


@ti.func
def forwards(x: ti.template(), i, n):
    x[ti.min(i + 40, n - 1)] += x[i] % 5


def in_python(rule, x):
    n = len(x)
    for i in range(n):
        if rule is previous:
            x[i] += x[i - 1] * (i > 0)
        elif rule is after_a_continue:
            x[i] = x[i - 3] + 1 if i >= 3 else x[i]
        elif rule is forwards:
            x[min(i + 40, n - 1)] += x[i] % 5
        else:
            x[i] = x[i - 1] + 1 if rule is periodic else x[n - 1 - i] + i
    return x


@pytest.mark.parametrize("rule", [previous, after_a_continue, periodic, mirrored, forwards], ids=lambda f: f.__name__)
def test_reading_what_another_iteration_writes_warns_and_is_in_order_on_the_cpu(arch, rule):
    x, a = filled(np.ones(500, int)), np.ones(500, np.int32)

    @ti.kernel
    def run(a: array):
        for i in x:
            rule(x, i, 500)
        for i in a:
            rule(a, i, a.shape[0])

    with warnings_of(2, "in order" if arch == ti.cpu else "stays parallel"):
        run(a)
    assert is_parallel(run, a) == (arch != ti.cpu)
    if arch == ti.cpu:
        assert x.to_numpy().tolist() == a.tolist() == in_python(rule, [1] * 500)


def test_one_array_passed_twice_can_depend_on_itself():
    ti.init(ti.cpu)

    @ti.kernel
    def shift(source: array, target: array):
        for i in range(1, target.shape[0]):
            target[i] = source[i - 1] + 1

    a, b = np.zeros(300, np.int32), np.zeros(300, np.int32)
    with warnings_of(0):
        shift(a, b)
    with warnings_of(1, DEPEND):
        shift(a, a)
    assert a.tolist() == list(range(300))


@pytest.mark.parametrize("wish", [{"serialize": True}, {"serialize": False}, {"parallelize": 4}], ids=str)
def test_loop_config_states_either_wish(arch, wish):
    x = filled(np.ones(500, int))

    @ti.kernel
    def run():
        ti.loop_config(**wish)
        for i in range(1, 500):
            x[i] += x[i - 1]

    with warnings_of(0):
        run()
    assert is_parallel(run) == (not wish.get("serialize"))
    assert is_parallel(run) or x[499] == 500


def test_what_cannot_be_proved_stays_parallel(arch):
    u, x, order = ti.field(ti.f32, (64, 64)), ti.field(ti.f32, 4096), filled(np.arange(2048))

    @ti.kernel
    def run(phase: ti.i32, stride: ti.i32):
        for i, j in ti.ndrange((1, 63), (1, 63)):
            if (i + j) % 2 == phase:
                u[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        for i, j in ti.ndrange((1, 63), (1, 63)):
            if (i + j) % 2 == 0:
                u[i, j] += u[i - 1, j] + u[i, j + 1]
        for i in range(stride):
            x[i] += x[i + stride]
        for i in range(2048):
            x[2 * i] = x[2 * i + 1]
        for i in range(2048):
            x[i] = x[i + 2048]
        for i in order:
            x[order[i]] = x[order[i] + 2048]
        for i, j in u:
            if i == 0:
                u[i, j] = u[1, j]
        for i in range(64):
            for j in range(1, 64):
                u[i, j] += u[i, j - 1]
        for i, j in ti.ndrange((phase + 1, 64), (phase + 1, 64)):
            u[i, j] -= u[i, phase] * u[phase, j]
        for i, j in u:
            if i < j:
                u[i, j], u[j, i] = u[j, i], u[i, j]

    with warnings_of(0):
        run(0, 100)
    assert ti.inspect(run, 0, 100).ir.count("parallel") == 10


LAYOUTS = {
    "dense blocks": lambda: ti.root.dense(ti.ij, (3, 5)).dense(ti.ij, (4, 6)),
    "pointer": lambda: ti.root.pointer(ti.ij, (3, 5)).dense(ti.ij, (4, 6)),
    "nested": lambda: ti.root.pointer(ti.j, 5).pointer(ti.ij, (3, 2)).bitmasked(ti.ij, (4, 3)),
    "bitmasked": lambda: ti.root.bitmasked(ti.ij, (3, 5)).dense(ti.ij, (4, 6)),
    "hash": lambda: ti.root.hash(ti.ij, (6, 10), capacity=64).bitmasked(ti.ij, (2, 3)),
    "dynamic": lambda: ti.root.dense(ti.i, 12).dynamic(ti.j, 30, chunk_size=4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_serialize_visits_a_fields_cells_in_row_major_order(arch, layout):
    x, seen, node = ti.field(ti.i32), ti.field(ti.i32, 360), LAYOUTS[layout]()
    node.place(x)
    for i, j in np.random.default_rng(0).integers(0, (12, 30), (15, 2)).tolist():
        x[i, j] = 1

    @ti.kernel
    def activity(out: array):
        for i, j in x:
            out[i, j] = 1

    @ti.kernel
    def visit(most: ti.i32) -> ti.i32:
        count = 0
        ti.loop_config(serialize=True)
        for i, j in x:
            if count == most:
                break
            seen[count] = 30 * i + j
            count += 1
        return count

    active = np.zeros((12, 30), np.int32)
    activity(active)
    with warnings_of(0):
        assert (visit(5), visit(1000)) == (5, active.sum())
    np.testing.assert_array_equal(seen.to_numpy()[: active.sum()], np.flatnonzero(active))


def test_a_counter_over_a_sparse_field_runs_in_order(arch):
    x, number = ti.field(ti.i32), ti.field(ti.i32, ())
    ti.root.pointer(ti.i, 1 << 16).bitmasked(ti.i, 8).place(x)
    cells = [400_000, 3, 77_777, 9, 77_776]
    for cell in cells:
        x[cell] = -1

    @ti.kernel
    def enumerate_cells():
        for i in x:
            x[i] = number[None]
            number[None] += 1

    with warnings_of(1, DEPEND):
        enumerate_cells()
    assert [x[cell] for cell in sorted(cells)] == [0, 1, 2, 3, 4]


@ti.func
def by_or(lock: ti.template(), i, work: ti.template()):
    while ti.atomic_or(lock[0], 1) == 1:
        pass
    work(i)
    ti.atomic_and(lock[0], 0)


@ti.func
def by_swap_and_store(lock: ti.template(), i, work: ti.template()):
    while ti.atomic_cas(lock[0], 0, 1) != 0:
        while lock[0] != 0:
            pass
    work(i)
    lock[0] = 0


@ti.func
def within_the_loop(lock: ti.template(), i, work: ti.template()):
    done = False
    while not done:
        if ti.atomic_exchange(lock[0], 1) == 0:
            work(i)
            ti.atomic_exchange(lock[0], 0)
            done = True


@ti.func
def by_ticket(lock: ti.template(), i, work: ti.template()):
    ticket = ti.atomic_add(lock[0], 1)
    while lock[1] != ticket:
        pass
    work(i)
    lock[1] += 1


@ti.real_func
def is_taken(lock: ti.template()) -> ti.i32:
    return ti.atomic_or(lock[0], 1)


@ti.func
def through_a_call(lock: ti.template(), i, work: ti.template()):
    while is_taken(lock):
        pass
    work(i)
    ti.atomic_and(lock[0], 0)


@ti.func
def by_counting(lock: ti.template(), i, work: ti.template()):
    tries = 0
    while ti.atomic_add(lock[0], 1) != 0 and tries < 2**30:
        ti.atomic_sub(lock[0], 1)
        tries += 1
    work(i)
    ti.atomic_sub(lock[0], 1)


@ti.func
def last_first(lock: ti.template(), i, work: ti.template()):
    while lock[0] != 63 - i:
        pass
    work(i)
    lock[0] = 64 - i


@pytest.mark.parametrize(
    "turns",
    [by_or, by_swap_and_store, within_the_loop, by_ticket, through_a_call, by_counting, last_first],
    ids=lambda f: f.__name__,
)
def test_a_wait_for_another_iteration_ends_or_is_refused(arch, turns):
    lock, count, order = ti.field(ti.i32, 2), ti.field(ti.i32, ()), ti.field(ti.i32, 64)

    @ti.func
    def work(i):
        order[count[None]] = i
        count[None] = count[None] + 1

    @ti.kernel
    def run():
        for i in range(64):
            turns(lock, i, work)

    if not current().device.target.capabilities.threads_can_wait:
        with pytest.raises(ti.TaichiSyntaxError, match="waits for another iteration"):
            run()
        return
    if arch == ti.cuda and "cuda-emulator" in REQUIRED:
        pytest.skip("the emulator runs a thread until it comes to a collective")
    with warnings_of(0):
        run()
    assert sorted(order.to_numpy()) == list(range(64))


def test_a_sum_beside_a_lock_is_still_a_reduction():
    ti.init(ti.cpu)
    lock, total = ti.field(ti.i32, 1), ti.field(ti.f32, ())
    total[None] = 2**24

    @ti.kernel
    def run():
        for i in range(1000):
            total[None] = total[None] + 1
            if i % 100 == 0:
                by_or(lock, i, ti.abs)

    run()
    assert total[None] == pytest.approx(2**24 + 1000, abs=16)


def test_loops_that_move_on_by_themselves_are_no_waits(arch):
    best, keys, taken = ti.field(ti.i32, ()), ti.field(ti.i32, 1024), ti.field(ti.i32, ())
    peaks = ti.field(ti.i32, 4)

    @ti.kernel
    def run():
        for i in range(500):
            while True:
                old = best[None]
                if ti.atomic_cas(best[None], old, old + 2) == old:
                    break
            slot = i // 7
            while ti.atomic_cas(keys[slot], 0, i + 1) != 0:
                slot += 1
            while ti.atomic_add(taken[None], 1) < 100:
                pass
            while ti.atomic_max(peaks[i % 4], i) < i:
                pass

    with warnings_of(0):
        run()
    assert (best[None], taken[None], np.count_nonzero(keys.to_numpy())) == (1000, 600, 500)
