"""Assignment, copying and scope."""

import numpy as np
import pytest
from kernel_log import Log

import lanewise as ti


def test_the_first_assignment_fixes_the_type(arch):
    @ti.kernel
    def run() -> ti.f32:
        x = 1
        x = 2.7
        y = 0.5
        y = 3
        return x + y / 2

    assert run() == 3.5


@pytest.mark.filterwarnings("ignore:(?s).*precision")
def test_add_casts_first_and_multiply_computes_first(arch):
    log = Log()

    @ti.kernel
    def run(start: ti.i32):
        a, b, c, d = start, start, start, start
        a += -0.5
        b *= 0.5
        c -= 0.5
        d /= 2
        log.add([a, b, c, d])

    run(3)
    assert log.take() == [3, 1, 3, 1]


def test_every_augmented_operator(arch):
    x, log = ti.field(ti.i32, shape=()), Log()

    @ti.func
    def exercise(target: ti.template()):
        target = 7
        target += 6
        target *= 5
        target -= 2
        target //= 2
        target %= 12
        target **= 2
        target <<= 3
        target >>= 1
        target |= 3
        target &= 0x7E
        target ^= 0x15

    @ti.kernel
    def run():
        local, vector = 0, ti.Vector([0, 0])
        exercise(local)
        exercise(vector[1])
        exercise(x[None])
        log.add([local, vector[0], vector[1], x[None]])

    run()
    expected = ((((((7 + 6) * 5 - 2) // 2 % 12) ** 2 << 3 >> 1) | 3) & 0x7E) ^ 0x15
    assert log.take() == [expected, 0, expected, expected]


def test_an_annotation_declares_the_type(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(n: ti.i32):
        real: ti.f32 = n
        byte: ti.u8 = ti.u8(n * 100)
        default: float = 1
        default /= 4
        log.add([real // 2 + real / 2, byte, default])

    run(3)
    assert log.take() == [2.5, 44, 0.25]


def test_a_name_can_be_declared_again_in_another_block(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(flag: ti.i32):
        outer = 0.0
        if flag:
            inner = 1
            outer += inner
        else:
            inner = 0.5
            outer += inner
        for k in ti.static(range(2)):
            inner = ti.Vector([0.25] * (k + 1))
            outer += inner.sum()
        inner = 10.5
        log.add([outer + inner])

    run(0)
    run(1)
    assert log.take() == [11.75, 12.25]


def test_a_local_hides_a_global_of_the_same_name(arch):
    hidden = 5

    @ti.kernel
    def run() -> ti.i32:
        hidden = 6
        hidden += 1
        return hidden

    assert (run(), hidden) == (7, 5)


def test_assignment_copies(arch):
    x, log = ti.Vector.field(2, ti.i32, shape=()), Log()

    @ti.kernel
    def run():
        a = ti.Vector([1, 2])
        b = a
        b[0] = 9
        x[None] = a
        c = x[None]
        x[None][1] = 8
        n = 3
        m = n
        n += 1
        log.add([*a, *b, *c, m])

    run()
    assert log.take() == [1, 2, 9, 2, 1, 2, 3]


def test_a_scalar_assigned_to_a_vector_broadcasts(arch):
    x, log = ti.Vector.field(2, ti.i32, shape=()), Log()

    @ti.kernel
    def run():
        v = ti.Vector([1, 2, 3])
        v = 7
        x[None] = 4
        x[None] += 1
        log.add([*v, *x[None]])

    run()
    assert log.take() == [7, 7, 7, 5, 5]


def test_swaps_and_unpacking(arch):
    x, log = ti.field(ti.i32, shape=2), Log()
    x.from_numpy(np.array([10, 20], np.int32))

    @ti.kernel
    def run(n: ti.i32):
        a, b = n, n + 1
        a, b = b, a
        x[0], x[1] = x[1], x[0]
        v = ti.Vector([3, 4, 5])
        p, q, r = v
        v[0], v[2] = v[2], v[0]
        u = w = n * 6
        u += 1
        log.add([a, b, x[0], x[1], p, q, r, *v, u, w])

    run(1)
    assert log.take() == [2, 1, 20, 10, 3, 4, 5, 5, 4, 3, 7, 6]


def test_the_right_side_is_read_before_any_component_is_written(arch):
    x, log = ti.Vector.field(2, ti.i32, shape=()), Log()

    @ti.kernel
    def run(n: ti.i32):
        v = ti.Vector([n, 2])
        v = ti.Vector([v.y, v.x])
        m = ti.Matrix([[n, 2], [3, 4]])
        m = m.transpose()
        x[None] = v
        x[None] = [x[None][1], x[None][0]]
        v += v.yx
        log.add([*v, m[0, 1], m[1, 0], *x[None]])

    run(1)
    assert log.take() == [3, 3, 3, 2, 1, 2]


def test_lists_and_tuples_hold_variables(arch):
    log = Log()

    @ti.kernel
    def run(n: ti.i32):
        items = [n, n * 2, ti.Vector([n, 5])]
        items[0] += 10
        items[2][1] = 6
        pair = (n, items[1])
        log.add([items[0], items[1], items[-1].y, pair[1], len(items), len(pair)])

    run(1)
    assert log.take() == [11, 2, 6, 2, 3, 2]


def test_starred_targets_and_lists_that_grow_at_compile_time(arch):
    log = Log()

    @ti.kernel
    def run(n: ti.i32):
        first, *middle, last = ti.Vector([n, 2, 3, 4])
        seen = []
        for _ in ti.static(range(2)):
            first += 10
            seen.append(first)
        log.add([*seen, *middle, last])

    run(1)
    assert log.take() == [11, 21, 2, 3, 4]


def test_a_walrus_declares_a_variable(arch):
    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        total = 0
        if (double := n * 2) > 4:
            total = double + 1
        return total + double

    assert (run(1), run(3)) == (2, 13)


def test_the_index_of_an_augmented_assignment_is_evaluated_once(arch):
    x, calls = ti.field(ti.i32, shape=4), ti.field(ti.i32, shape=())
    x.fill(3)

    @ti.func
    def next_slot():
        return ti.atomic_add(calls[None], 1)

    @ti.kernel
    def run():
        x[next_slot()] += 1
        x[next_slot()] *= 2

    run()
    assert (x.to_numpy().tolist(), calls[None]) == ([4, 6, 3, 3], 2)


def test_variables_cross_parallel_loops(arch):
    x = ti.Vector.field(2, ti.i32, shape=70)

    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        scale = ti.Vector([n, n + 1])
        found = 0
        for i in x:
            x[i] = scale * i
            if i == 41:
                found = x[i].y
        scale *= 2
        total = 0
        for i in range(found // 41):
            total += x[i].x + scale[i % 2]
        return total + found

    assert run(3) == (0 + 3 + 6 + 9) + (6 + 8) * 2 + 164


def test_ti_static_makes_aliases(arch):
    first, second = ti.field(ti.i32, shape=3), ti.field(ti.i32, shape=3)

    @ti.kernel
    def run():
        a, b = ti.static(first, second)
        size = ti.static(a.shape[0])
        larger = ti.static(ti.max)
        for i in ti.static(range(size)):
            a[i] = i
            b[i] = larger(i, 1)

    run()
    assert (first.to_numpy().tolist(), second.to_numpy().tolist()) == ([0, 1, 2], [1, 1, 2])
