"""Where the language differs from Taichi 1.7 on purpose. The differences in sparse trees are in tests/sparse."""

import numpy as np
import pytest
from kernel_log import Log

import lanewise as ti

array = ti.types.ndarray()


@pytest.mark.needs("i64")
def test_i64_range_bounds_are_exact(arch):
    @ti.kernel
    def run(begin: ti.i64, end: ti.i64) -> (ti.i64, ti.i64, ti.i64):
        parallel, serial, nested = ti.i64(0), ti.i64(0), ti.i64(0)
        for k in range(begin, end):
            parallel += k
        ti.loop_config(serialize=True)
        for k in range(begin, end):
            serial += k
        for _, k in ti.ndrange(2, (begin, end)):
            nested += k
        return parallel, serial, nested

    for begin, end in [(5, 25), (2**31 - 40, 2**31 + 60), (2**40, 2**40 + 5), (-(2**35) - 3, -(2**35))]:
        total = sum(range(begin, end))
        assert run(begin, end) == [total, total, 2 * total]


def test_an_ndrange_of_over_2_to_the_31_cells():
    ti.init(ti.cpu)

    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        corners = 0
        for i, j in ti.ndrange(n, n):
            if i == n - 1 and j >= n - 3:
                corners += 1
        return corners

    assert run(46400) == 3


def test_a_field_of_over_2_to_the_31_cells():
    ti.init(ti.cpu)
    x = ti.field(ti.i8, shape=(2**16 + 1, 2**15))

    @ti.kernel
    def write_row(i: ti.i32):
        for j in range(2**15):
            x[i, j] = ti.i8(j % 100)

    write_row(2**16)
    assert (x[2**16, 199], x[0, 199]) == (99, 0)


@ti.kernel
def divide(a: ti.i32, b: ti.i32) -> ti.types.vector(4, ti.i32):
    return ti.Vector([a // b, a % b, ti.raw_div(a, b), ti.raw_mod(a, b)])


def test_integer_division_never_traps(arch):
    assert divide(7, 0).to_list() == [0, 0, 0, 0]
    assert divide(-(2**31), -1).to_list() == [-(2**31), 0, -(2**31), 0]


def test_integer_division_by_zero_is_an_error_under_debug(init):
    init(debug=True)
    with pytest.raises(ti.TaichiAssertionError, match="zero"):
        divide(7, 0)
    assert divide(7, 2).to_list() == [3, 1, 3, 1]


def test_long_f32_sums_stay_accurate(arch):
    count = 2**26 if arch == ti.cpu else 2**22
    total = ti.field(ti.f32, shape=())

    @ti.kernel
    def run(term: ti.f32):
        for i in range(count):
            total[None] += term * (i % 4)

    run(0.1)
    assert total[None] == pytest.approx(0.15 * count, rel=1e-5)


def test_comparisons_count_as_in_python(arch):
    log = Log()

    @ti.kernel
    def run(a: ti.i32, b: ti.i32):
        log.add([(a < b) + (a < b), -(a < b), (a > b) - (a < b), (ti.Vector([a, a, b]) < b).sum(), True + (a < b)])

    run(1, 2)
    assert log.take() == [2, -1, -1, 2, 2]


@pytest.mark.needs("f64")
def test_a_float_literal_that_meets_an_f64_keeps_its_precision(arch):
    x, log = ti.field(ti.f64, shape=()), Log(ti.f64)

    @ti.func
    def same(value: ti.f64):
        return value

    @ti.kernel
    def run(one: ti.f64) -> ti.f64:
        declared: ti.f64 = 0.1
        assigned = one
        assigned = 0.1
        x[None] = 0.0
        x[None] += 0.1
        log.add([one * 0.1, declared, assigned, ti.cast(0.1, ti.f64), x[None], same(0.1), ti.min(one, 0.1)])
        log.add([(ti.Vector([one, one]) * 0.1).x, ti.Vector([0.1, one]).x, ti.types.vector(2, ti.f64)(0.1).y])
        log.add([0.1 if one > 0 else one, ti.select(one > 0, 0.1, one)])
        return 0.1

    assert run(1.0) == 0.1
    assert log.take() == [0.1] * 12


def test_the_skipped_side_does_not_run(arch):
    calls = ti.field(ti.i32, shape=(5, 20))

    @ti.func
    def note(row, i):
        calls[row, i] += 1
        return 1

    @ti.kernel
    def run():
        for i in range(20):
            odd = i % 2 == 1
            _a = odd and note(0, i)
            _b = odd or note(1, i)
            _c = note(2, i) if odd else note(3, i)
            _d = 0 < i % 2 <= ti.atomic_add(calls[4, i], 1)

    run()
    odd = np.arange(20) % 2
    np.testing.assert_array_equal(calls.to_numpy(), [odd, 1 - odd, odd, 1 - odd, odd])


def test_multiplying_shared_data_is_atomic(arch):
    x, y = ti.field(ti.u32, shape=3), ti.field(ti.f32, shape=())
    x.fill(1)
    y[None] = 1

    @ti.kernel
    def run() -> ti.u32:
        product = ti.u32(1)
        for i in range(3000):
            x[i % 3] *= ti.u32(3)
            product *= ti.u32(5)
            if i % 100 == 0:
                y[None] *= 2.0
        return product

    assert run() == 5**3000 % 2**32
    assert (x.to_numpy().tolist(), y[None]) == ([3**1000 % 2**32] * 3, 2**30)


def test_range_with_a_step_and_reversed(arch):
    x, log = ti.field(ti.i32, shape=40), Log()

    @ti.kernel
    def run(begin: ti.i32, end: ti.i32, step: ti.i32):
        x.fill(0)
        for i in range(begin, end, step):
            x[i] += 1
        if True:
            for i in range(begin, end, step):
                log.add([i])
            for i in reversed(range(begin, end, step)):
                log.add([i])
            for i in reversed(range(3)):
                log.add([i])
            for i in range(end, 0, -16):
                log.add([i])

    for bounds in [(0, 40, 3), (39, 2, -7), (5, 5, 1), (9, 3, 2), (3, 9, -2), (1, 2, 50)]:
        run(*bounds)
        indices = list(range(*bounds))
        assert log.take() == [*indices, *reversed(indices), 2, 1, 0, *range(bounds[1], 0, -16)]
        assert x.to_numpy().tolist() == [int(i in indices) for i in range(40)]


def test_early_return_in_a_func(arch):
    def search(n):
        if n < 2:
            return -1
        for a in range(1, n):
            b = 1
            while b <= a:
                if a * a + b * b == n:
                    return 100 * a + b
                b += 1
        if n % 2:
            return 1
        else:
            return 0

    compiled, x = ti.func(search), ti.field(ti.i32, shape=60)

    @ti.func
    def negate_unless_small(i):
        if x[i] < 300:
            return
        x[i] = -x[i]

    @ti.kernel
    def run() -> ti.i32:
        for i in x:
            x[i] = compiled(i)
            negate_unless_small(i)
        return compiled(25)

    assert run() == 403
    assert x.to_numpy().tolist() == [found if found < 300 else -found for found in map(search, range(60))]


def test_strided_views_are_updated_in_place(arch):
    @ti.kernel
    def run(a: array):
        for i, j in a:
            a[i, j] += 100 * i + j

    for view in (np.s_[::2, 1::3], np.s_[::-1, ::-1], np.s_[2:5, 3:30]):
        whole = np.arange(240, dtype=np.int32).reshape(6, 40)
        expected = whole.copy()
        i, j = np.indices(expected[view].shape)
        expected[view] += 100 * i + j
        run(whole[view])
        np.testing.assert_array_equal(whole, expected)


def test_read_only_arrays_are_read_and_never_written(arch):
    @ti.kernel
    def copy(source: array, target: array):
        for i in source:
            target[i] = source[i]

    frozen, free = np.arange(5, dtype=np.int32), np.zeros(5, np.int32)
    frozen.flags.writeable = False
    copy(frozen, free)
    assert free.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="read-only"):
        copy(np.ones(5, np.int32), frozen)
    assert frozen.tolist() == [0, 1, 2, 3, 4]


def test_an_index_out_of_range_from_python_always_raises(arch):
    containers = [ti.field(ti.i32, (3, 4)), ti.Vector.field(2, ti.i32, (3, 4)), ti.ndarray(ti.i32, (3, 4))]
    for x in containers:
        for index in [(3, 0), (0, 4), (-1, 0), (2**32, 0)]:
            with pytest.raises(IndexError):
                x[index]
            with pytest.raises(IndexError):
                x[index] = 1
        assert not x.to_numpy().any()
    shifted = ti.field(ti.i32, 4, offset=-2)
    with pytest.raises(IndexError):
        shifted[2]


def test_a_store_out_of_range_under_debug_stores_nothing(init):
    init(debug=True)
    x = ti.field(ti.i32, shape=(6, 6))

    @ti.kernel
    def write(i: ti.i32, j: ti.i32):
        for _ in range(1):
            x[i, j] = 7

    for index in [(6, 0), (0, 6), (1, -1), (2**28, 0)]:
        with pytest.raises(ti.TaichiAssertionError, match=r"x\[i, j\]"):
            write(*index)
    assert not x.to_numpy().any()


def test_a_component_out_of_range_under_debug_raises(init):
    init(debug=True)
    x = ti.Vector.field(3, ti.i32, shape=2)

    @ti.kernel
    def run(local: ti.i32, stored: ti.i32) -> ti.i32:
        v = ti.Vector([1, 2, 3])
        x[0][stored] = 5
        return v[local]

    for arguments in [(3, 0), (0, 3)]:
        with pytest.raises(ti.TaichiAssertionError):
            run(*arguments)
    assert (run(2, 0), x[1].to_list()) == (3, [0, 0, 0])


def test_casts_and_powers_that_taichi_gets_wrong(arch):
    log = Log()

    @ti.kernel
    def run(x: ti.f32, minus_one: ti.i32):
        log.add([ti.cast(x, ti.u1), ti.cast(x - x, ti.u1), 2**minus_one, 1**minus_one, minus_one**minus_one])
        log.add([int(x * 1e20), int(-x * 1e20), ti.cast(-x * 9, ti.u32)])

    run(0.5, -1)
    assert log.take() == [1, 0, 0, 1, -1, 2**31 - 1, -(2**31), 0]


def test_random_bytes(arch):
    @ti.kernel
    def run(out: array):
        for i in out:
            out[i] = ti.random(ti.u8)

    out = np.zeros(8000, np.uint8)
    run(out)
    assert len(set(out.tolist())) == 256
