"""Right code that a GPU's own compiler has got wrong. The back ends spell it in another way."""

import numpy as np

import lanewise as ti

array = ti.types.ndarray()


def test_comparing_a_value_that_is_clamped_at_zero(arch):
    @ti.kernel
    def tally(n: ti.i32) -> ti.types.vector(6, ti.i32):
        counts = ti.Vector([0, 0, 0, 0, 0, 0])
        for i in range(n):
            counts[ti.max(ti.min(i - 1, 2), 0)] += 1
        for i in range(n):
            low = ti.min(i - 1, 2)
            if low < 0:
                low = 0
            counts[low + 3] += 1
        return counts

    assert tally(8).to_list() == [2, 1, 5] * 2


def test_the_parity_of_a_64_bit_quotient(arch):
    @ti.kernel
    def add_up(x: array) -> ti.i64:
        total = ti.i64(0)
        for i in x:
            if (x[i] // (x.shape[0] - i)) % 2 != 1:
                total += i
        return total

    x = np.random.default_rng(0).integers(-1000, 1000, 50)
    assert add_up(x) == np.flatnonzero(x // (50 - np.arange(50)) % 2 != 1).sum()


def test_a_sum_of_64_bit_remainders(arch):
    @ti.kernel
    def add(x: array, y: array, tickets: array, out: array):
        count = 0
        for i in x:
            rest = ti.cast(x[i], ti.i64) % 5 + y[1] % 5
            tickets[0] += ti.atomic_add(count, 1)
            out[i] = rest

    x, out = np.int32([-1729302762, 7, -1]), np.zeros(3, np.int64)
    add(x, np.zeros(2, np.int64), np.zeros(1, np.int32), out)
    np.testing.assert_array_equal(out, x % 5)


def test_64_bit_updates_in_a_short_loop_from_below_zero(arch):
    flag, counts = ti.field(ti.i64, 1), ti.field(ti.i64, 2)

    @ti.kernel
    def tally(n: ti.i32):
        ti.loop_config(serialize=True)
        for i, _, _ in ti.ndrange((-3, 1), (-1, n), (-3, 1)):
            counts[i % 2] = counts[i % 2] + 1
        if flag[0] % 3 == 1:
            counts[1] = 1

    tally(0)
    assert counts.to_numpy().tolist() == [8, 8]


def test_a_64_bit_difference_of_a_difference(arch):
    total, out = ti.field(ti.u64, ()), ti.field(ti.u64, (3, 2))

    @ti.kernel
    def subtract(n: ti.i32, divisor: ti.i32):
        for i, j in ti.ndrange(2, 3):
            rest = ti.cast(n - j, ti.u64) % ti.cast(divisor, ti.u64)
            total[None] += ti.cast(i, ti.u64) % ti.cast(j, ti.u64)
            out[j, i] = ti.cast(i, ti.u64) - (ti.u64(1) - rest)

    subtract(0, 0)
    assert out.to_numpy().tolist() == [[2**64 - 1, 0]] * 3
