"""Loops whose iterations depend on each other, row by row of the manual's table."""

import linecache

import numpy as np
import pytest
from model_helpers import array, filled, is_parallel, warnings_of

import lanewise as ti

N = 20_000
DEPEND = "depend on each other"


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
    x, y, z = (ti.field(ti.i32, 20) for _ in range(3))

    @ti.kernel
    def run(n: ti.i32, below: ti.i32) -> ti.i32:
        v = 0
        for _ in range(n, 2):
            v = v * 3 + 1
        for i in range(1, n // 100):
            x[i] = x[i - 1] + 1
        for i in range(1, -below):
            y[i] = y[i - 1] + 1
        for i in range(1, n // 100):
            z[15] += z[i]
        return v

    with warnings_of(4, DEPEND):
        assert run(n, -20) == (3 ** max(2 - n, 0) - 1) // 2
    assert x.to_numpy().max() == max(n // 100 - 1, 0)
    assert y.to_numpy().tolist() == list(range(20))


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


def test_one_iteration_reads_the_cell_that_all_add_to():
    ti.init(ti.cpu)
    expected = np.arange(60 * 70).reshape(60, 70)
    x = filled(expected)

    @ti.kernel
    def run(rows: ti.i32, columns: ti.i32):
        for i, j in ti.ndrange(rows, columns):
            x[17, 42] += x[i, j]

    with warnings_of(1, DEPEND):
        run(60, 70)
    for cell in np.ndindex(60, 70):
        expected[17, 42] += expected[cell]
    np.testing.assert_array_equal(x.to_numpy(), expected)


def test_a_dependence_within_the_length_of_a_vector():
    ti.init(ti.cpu)
    x = filled(np.arange(12))

    @ti.kernel
    def run(n: ti.i32) -> ti.types.vector(7, ti.i32):
        counts = ti.Vector.zero(ti.i32, 7)
        for i in range(n):
            x[i + 5] = x[i]
            counts[i] += 1
        return counts

    with warnings_of(1, DEPEND):
        assert run(7).to_list() == [1] * 7
    assert x.to_numpy().tolist() == [k % 5 for k in range(12)]


def test_a_store_that_no_iteration_comes_to_proves_nothing(arch):
    @ti.kernel
    def run(n: ti.i32) -> ti.math.ivec4:
        v = ti.Vector([2, 3, 4, 5])
        for i in range(n):
            v[i] &= 1
            if i == 1:
                v[i] = 7
        return v

    with warnings_of(0):
        assert run(4).to_list() == [0, 7, 0, 1]


def test_a_dependence_within_a_small_field_is_found_in_debug_mode():
    ti.init(ti.cpu, debug=True)
    x = filled(np.arange(10).reshape(2, 5))

    @ti.kernel
    def run(rows: ti.i32, columns: ti.i32):
        for i, j in ti.ndrange(rows, columns):
            x[i, j + 2] += x[1, j]

    with warnings_of(1, DEPEND):
        run(2, 3)
    assert x.to_numpy().tolist() == [[0, 1, 7, 9, 11], [5, 6, 12, 14, 21]]


def test_a_component_out_of_range_in_a_branch_proves_nothing(arch):
    x = ti.Vector.field(2, ti.i32, 40)
    x.fill(3)

    @ti.kernel
    def double(components: ti.i32):
        for k, i in ti.ndrange(components, 40):
            if i % 2:
                x[i][k] = x[i][k] + x[i][k]

    with warnings_of(0):
        double(2)
    assert x.to_numpy().tolist() == [[3, 3], [6, 6]] * 20


@pytest.mark.parametrize("debug", [False, True])
def test_an_index_from_an_argument_hides_no_dependence(debug):
    ti.init(ti.cpu, debug=debug)
    x, y = filled(np.ones(50, int)), ti.field(ti.i32, 60)

    @ti.kernel
    def run(slot: ti.i32) -> ti.math.ivec2:
        counts = ti.Vector([0, 0])
        for i in range(1, 50):
            x[i] += x[i - 1]
            y[i + slot] = 1
            counts[slot] += 1
        return counts

    with warnings_of(1, DEPEND):
        assert run(1).to_list() == [0, 49]
    assert x.to_numpy().tolist() == list(range(1, 51))
