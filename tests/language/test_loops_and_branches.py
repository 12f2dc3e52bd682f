"""Which loops are parallel, what they visit, and how control leaves them."""

import itertools

import numpy as np
import pytest
from kernel_log import Log

import lanewise as ti


def test_range_visits_each_index_once(arch):
    x = ti.field(ti.i32, shape=1200, offset=-100)

    @ti.kernel
    def run(begin: ti.i32, end: ti.i32):
        for i in range(begin, end):
            x[i] += 1

    expected = np.zeros(1200, np.int32)
    for begin, end in [(0, 0), (5, 2), (0, 1), (-100, -97), (3, 20), (-7, 1031), (0, 64), (1, 1100)]:
        run(begin, end)
        expected[begin + 100 : end + 100] += 1
    np.testing.assert_array_equal(x.to_numpy(), expected)


def test_ndrange_with_run_time_bounds(arch):
    x = ti.field(ti.i32, shape=(6, 5, 40), offset=(-2, 0, 0))

    @ti.kernel
    def run(a: ti.i32, b: ti.i32, c: ti.i32):
        for i, j, k in ti.ndrange((-2, a), b, (3, c)):
            x[i, j, k] += 1
        for index in ti.grouped(ti.ndrange((-2, a), b, (3, c))):
            x[index] += 10

    expected = np.zeros(x.shape, np.int32)
    for a, b, c in [(4, 5, 40), (0, 1, 4), (1, 0, 9), (1, 3, 22), (-3, 2, 1), (-5, -1, 9)]:
        run(a, b, c)
        expected[: max(a + 2, 0), : max(b, 0), 3:c] += 11
    np.testing.assert_array_equal(x.to_numpy(), expected)


def test_ndrange_in_python_scope_and_under_static(arch):
    log = Log()

    @ti.kernel
    def run():
        for i, j in ti.static(ti.ndrange(2, (3, 5))):
            log.add([ti.static(10 * i + j)])
        for index in ti.static(ti.grouped(ti.ndrange(2, 2))):
            log.add([ti.static(index[0] * 2 + index[1])])

    run()
    assert log.take() == [3, 4, 13, 14, 0, 1, 2, 3]
    assert list(ti.ndrange(2, (1, 3))) == list(itertools.product(range(2), range(1, 3)))


def test_grouped_works_for_any_number_of_dimensions(arch):
    @ti.kernel
    def number(x: ti.template()):
        for index in ti.grouped(x):
            x[index] = 1
        for index in ti.grouped(ti.ndrange(*x.shape)):
            x[index] += index.sum()

    for shape in [(19,), (3, 2, 5, 3), (2, 1, 2, 1, 2, 1, 2, 3)]:
        x = ti.field(ti.i32, shape=shape)
        number(x)
        np.testing.assert_array_equal(x.to_numpy(), 1 + np.indices(shape).sum(axis=0))


def test_grouped_over_a_field_with_no_dimensions(arch):
    x = ti.field(ti.i32, shape=())

    @ti.kernel
    def run():
        for index in ti.grouped(x):
            x[index] += 5

    run()
    assert x[None] == 5


def test_the_variables_of_an_ndrange_are_copies(arch):
    x = ti.field(ti.i32, shape=(3, 40))

    @ti.kernel
    def run():
        for i, j in ti.ndrange(3, 20):
            j += 20
            x[i, j] += 1
        for index in ti.grouped(ti.ndrange(3, 20)):
            index.y *= 2
            x[index] += 10

    run()
    assert x.to_numpy().tolist() == [[(j >= 20) + 10 * (j % 2 == 0) for j in range(40)]] * 3


def test_bounds_are_read_once(arch):
    limit = ti.field(ti.i32, shape=())

    @ti.kernel
    def run() -> ti.i32:
        limit[None] = 50
        trips = 0
        for _ in range(limit[None]):
            limit[None] += 1
            trips += 1
        for _ in range(1):
            n = 3
            for _j in range(n):
                n += 1
                trips += 100
        return trips

    assert run() == 350


def test_each_top_level_loop_sees_all_of_the_one_before(arch):
    n = 3000
    a, b = ti.field(ti.i32, shape=n), ti.field(ti.i32, shape=n)

    @ti.func
    def mirror(source: ti.template(), target: ti.template()):
        for i in source:
            target[i] = source[n - 1 - i] + 1

    @ti.kernel
    def run():
        for i in a:
            a[i] = i
        for _ in ti.static(range(2)):
            if ti.static(n > 1):
                mirror(a, b)
                mirror(b, a)

    run()
    np.testing.assert_array_equal(a.to_numpy(), np.arange(n) + 4)


def test_loops_under_a_condition_or_serialised_run_in_order(arch):
    x = ti.field(ti.i32, shape=(4, 200))

    @ti.kernel
    def run(flag: ti.i32):
        if flag:
            for i in range(1, 200):
                x[0, i] = x[0, i - 1] + i
        ti.loop_config(serialize=True)
        for i in range(1, 200):
            if i == 150:
                break
            x[1, i] = x[1, i - 1] + i
        ti.loop_config(serialize=True)
        for i, j in ti.ndrange((2, 4), (1, 200)):
            x[i, j] = x[i, j - 1] + j

    run(1)
    expected = np.tile(np.arange(200).cumsum(), (4, 1))
    expected[1, 150:] = 0
    np.testing.assert_array_equal(x.to_numpy(), expected)


@pytest.mark.parametrize("options, config", [({"cpu_max_num_threads": 1}, {}), ({}, {"parallelize": 1})])
def test_one_cpu_thread_means_serial_order(options, config):
    ti.init(ti.cpu, **options)
    x = ti.field(ti.i32, shape=500)

    @ti.kernel
    def run():
        ti.loop_config(**config)
        for i in range(1, 500):
            x[i] = x[i - 1] + 2

    run()
    np.testing.assert_array_equal(x.to_numpy(), 2 * np.arange(500))


def test_serialize_leaves_a_struct_for_whole_and_covers_one_loop_only(arch):
    x = ti.field(ti.i32, shape=300)

    @ti.kernel
    def run():
        ti.loop_config(serialize=True)
        for i in x:
            x[i] += i
        ti.loop_config(block_dim=64)
        for i in range(300):
            x[i] += 1
        ti.loop_config(block_dim=32, parallelize=2, block_dim_adaptive=False)
        for i in x:
            x[i] += 1

    run()
    np.testing.assert_array_equal(x.to_numpy(), np.arange(300) + 2)


def test_continue_in_parallel_loops(arch):
    x = ti.field(ti.i32, shape=(5, 21))

    @ti.kernel
    def run():
        for i, j in x:
            if (i + j) % 3 == 0:
                continue
            x[i, j] += 1
        for i, j in ti.ndrange(5, 21):
            if j % 2:
                if i > 1:
                    continue
                x[i, j] += 10
            x[i, j] += 100

    run()
    i, j = np.indices(x.shape)
    expected = ((i + j) % 3 != 0) + 10 * ((j % 2 == 1) & (i <= 1)) + 100 * ((j % 2 == 0) | (i <= 1))
    np.testing.assert_array_equal(x.to_numpy(), expected)


def test_a_while_loop_that_all_lanes_continue_together(arch):
    x = ti.field(ti.i32, shape=21)

    @ti.kernel
    def run(n: ti.i32):
        for i in x:
            if i % 2:
                k = 0
                while k < n:
                    k += 1
                    if k % 3 == 0:
                        continue
                    x[i] += k

    run(7)
    np.testing.assert_array_equal(x.to_numpy(), np.arange(21) % 2 * (1 + 2 + 4 + 5 + 7))


def test_break_leaves_all_dimensions_of_an_ndrange(arch):
    x = ti.field(ti.i32, shape=20)

    @ti.kernel
    def run():
        for n in x:
            for i, j in ti.ndrange(4, 5):
                if i * 5 + j == n:
                    break
                if j == 2:
                    continue
                x[n] += 1

    run()
    assert x.to_numpy().tolist() == [sum(k % 5 != 2 for k in range(n)) for n in range(20)]


def test_divergent_while_loops(arch):
    def collatz(n):
        steps = 0
        while True:
            if n == 1:
                break
            steps += 1
            if n % 2 == 0:
                n //= 2
                continue
            n = 3 * n + 1
        return steps

    compiled = ti.func(collatz)
    x = ti.field(ti.i32, shape=100)

    @ti.kernel
    def run():
        for i in x:
            x[i] = compiled(i + 1)

    run()
    assert x.to_numpy().tolist() == [collatz(i + 1) for i in range(100)]


def test_elif_chains(arch):
    x = ti.field(ti.i32, shape=30)

    @ti.kernel
    def run():
        for i in x:
            if i % 15 == 0:
                x[i] = -15
            elif i % 5 == 0:
                x[i] = -5
            elif i % 3:
                pass
            else:
                x[i] = -3

    run()
    assert x.to_numpy().tolist() == [next((-d for d in (15, 5, 3) if i % d == 0), 0) for i in range(30)]


def test_static_control_flow(arch):
    log, weights = Log(), {"a": 1, "b": 20}

    @ti.kernel
    def run(n: ti.i32):
        for k in ti.static(range(10, 0, -2)):
            if ti.static(k == 8):
                continue
            if ti.static(k == 2):
                break
            log.add([k * n])
        for name, weight in ti.static(weights.items()):
            if ti.static(name in ("b", "c")):
                log.add([weight])
        for a, b in ti.static(zip([1, 2], [n, n + 1])):
            log.add([a * b])
        if ti.static(weights is None):
            log.add([never_defined])  # noqa: F821
        log.add([1 if ti.static(len(weights) == 2) else never_defined])  # noqa: F821

    run(3)
    assert log.take() == [30, 18, 12, 20, 3, 8, 1]


def test_a_run_time_loop_inside_a_static_one_can_break(arch):
    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        total = 0
        if n:
            for k in ti.static(range(3)):
                for i in range(100):
                    if i > n + k:
                        break
                    total += 1
        return total

    assert run(4) == 5 + 6 + 7


def test_a_while_loop_at_the_top_level_holds_serial_loops(arch):
    x = ti.field(ti.i32, shape=6)

    @ti.kernel
    def run() -> ti.i32:
        x[0] = 1
        rounds = 0
        while x[5] < 50:
            for i in range(1, 6):
                x[i] += x[i - 1]
            rounds += 1
        return rounds

    assert (run(), x[5]) == (4, 56)


def test_comprehensions(arch):
    log, table = Log(), [3, 4, 5]

    @ti.kernel
    def run(n: ti.i32):
        log.add([n * k for k in range(3)])
        log.add([a * b for a in table if a != 4 for b in (1, n)])
        nested = ti.Matrix([[n * i + j for j in range(2)] for i in ti.static(range(2))])
        squares = ti.static({k: k * k for k in table})
        log.add([nested[1, 1], squares[4], sum([n * k for k in table])])

    run(10)
    assert log.take() == [0, 10, 20, 3, 30, 5, 50, 11, 16, 120]


def test_hints_never_change_a_result(arch):
    a, b = ti.field(ti.f32), ti.field(ti.f32, shape=(16, 16))
    ti.root.dense(ti.ij, 4).dense(ti.ij, 4).place(a)
    values = np.arange(256, dtype=np.float32).reshape(16, 16)
    a.from_numpy(values)

    @ti.kernel
    def run():
        ti.block_local(a)
        ti.cache_read_only(a)
        for i, j in a:
            if j < 15:
                b[i, j] = a[i, ti.assume_in_range(j + 1, j, 0, 2)] - a[i, j] + i

    run()
    np.testing.assert_array_equal(b.to_numpy()[:, :15], 1 + np.indices((16, 15))[0])
