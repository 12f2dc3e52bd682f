"""A ti.func that yields. Where it can, a test runs the same source in Python for the expected values."""

import numpy as np
import pytest

import lanewise as ti


@ti.pyfunc
def multiples(step, end):
    value = 0
    while value < end:
        yield value
        value += step


@ti.pyfunc
def mixed(n):
    yield -1
    for i in range(n):
        if i % 3 == 1:
            continue
        for j in range(i):
            if j > 4:
                break
            yield 10 * i + j
        if i == 7:
            return
    for k in ti.static(range(2)):
        yield 100 + k


@ti.pyfunc
def pairs(n):
    for i, j in ti.ndrange(n, 3):  # noqa: UP028
        yield i, j


@ti.pyfunc
def chained(n):
    yield from multiples(2, n)
    yield from range(3)
    for a in mixed(n):
        if a == 31:
            break
        if a % 2 == 0:
            continue
        for b in multiples(3, a):
            yield a + b


@ti.pyfunc
def take(values, count):
    for value in values:
        if count == 0:
            return
        count -= 1
        yield value


@ti.pyfunc
def with_exits(n, last):
    total = 0
    for value in mixed(n):
        if value == 20:
            continue
        for k in range(5):
            if k == 2:
                break
            total += k
        if value > last:
            break
        total = (3 * total + value) % 1009
    return total


@ti.pyfunc
def nested(n, last):
    total = 0
    for a in chained(n):
        for i, j in pairs(n):
            if i + j > a % 5:
                break
            total = (3 * total + i * j + a) % 1009
        if a > last:
            break
    return total


@ti.pyfunc
def returning(n, last):
    for a in chained(n):
        for b in multiples(2, a):
            for c in range(b):
                if a + b + c > last:
                    return 100 * a + c
    return -5


@ti.pyfunc
def composed(n, last):
    total, values = 0, take(mixed(n), last // 8)
    n += 5  # the generator has its own copy
    for value in values:
        value += n
        total = (3 * total + value) % 1009
    for _ in multiples(1, 5):
        total += 1
        break
    return total


@pytest.mark.parametrize("function", [with_exits, nested, returning, composed], ids=lambda one: one.__name__)
def test_a_loop_over_a_generator_does_what_python_does(arch, function):
    @ti.kernel
    def tabulate(out: ti.types.ndarray()):
        for n, k in out:
            out[n, k] = function(n, 7 * k - 3)

    @ti.kernel
    def at_top_level(n: ti.i32, last: ti.i32) -> ti.i32:
        result = 0
        if n >= 0:
            result = function(n, last)
        return result

    tabulate(out := np.zeros((10, 17), np.int32))
    assert out.tolist() == [[function(n, 7 * k - 3) for k in range(17)] for n in range(10)]
    assert at_top_level(9, 45) == function(9, 45)


def test_a_method_yields_the_cells_of_a_sparse_field_in_parallel_or_in_order(arch):
    @ti.data_oriented
    class Grid:
        def __init__(self):
            self.x = ti.field(ti.i32)
            ti.root.pointer(ti.i, 16).dense(ti.i, 4).place(self.x)

        @ti.func
        def filled(self):
            for i in self.x:
                if self.x[i] != 0:
                    yield i, self.x[i]

        @ti.kernel
        def total(self) -> ti.i32:
            total = 0
            for i, value in self.filled():
                if value == 2:
                    continue
                total += i * value
            return total

        @ti.kernel
        def digits(self) -> ti.i32:
            digits = 0
            ti.loop_config(serialize=True)
            for _, value in self.filled():
                if value == 4:
                    break
                digits = 10 * digits + value
            return digits

    grid = Grid()
    for value, i in enumerate([3, 9, 30, 41, 60], 1):
        grid.x[i] = value
    assert grid.total() == 3 + 90 + 164 + 300
    assert grid.digits() == 123
    assert "parallel" in ti.inspect(grid.total).ir


def test_a_function_at_the_top_level_may_return_from_a_generators_loop(arch):
    @ti.func
    def first_above(least):
        for i, j in pairs(100):
            if i * j > least:
                return i
        return -1

    @ti.kernel
    def find(least: ti.i32) -> ti.i32:
        return first_above(least)

    assert [find(10), find(1000)] == [6, -1]


def test_the_loops_within_a_serial_loop_are_serial_wherever_its_generator_yields(arch):
    @ti.func
    def limits():
        yield 2
        yield from range(3, 5)

    @ti.kernel
    def digits() -> ti.i32:
        result = 0
        ti.loop_config(serialize=True)
        for limit in limits():
            for i in range(1, 9):
                if i == limit:
                    break
                result = 10 * result + i
        return result

    assert digits() == 112123


def test_derivatives_pass_through_a_generator(arch):
    x = ti.field(ti.f32, 3, needs_grad=True, needs_dual=True)
    loss = ti.field(ti.f32, (), needs_grad=True, needs_dual=True)

    @ti.func
    def powers(base):
        power = 1.0
        for k in range(8):
            yield k, power
            power *= base

    @ti.kernel
    def series():
        for i in x:
            for k, power in powers(x[i]):
                if k == 1:
                    continue
                if power > 10:
                    break
                loss[None] += power

    x.from_numpy(np.float32([0.5, 2, 3]))
    slopes = [sum(k * v ** (k - 1) for k in range(2, 8) if v**k <= 10) for v in (0.5, 2, 3)]
    with ti.ad.Tape(loss):
        series()
    np.testing.assert_allclose(x.grad.to_numpy(), slopes, rtol=1e-6)
    with ti.ad.FwdMode(loss=loss, param=x, seed=[1, 1, 1]):
        series()
    assert loss.dual[None] == pytest.approx(sum(slopes))


def test_misuse_is_explained():
    ti.init(arch=ti.cpu)

    @ti.func
    def receives():
        x = yield 1
        print(x)

    @ti.func
    def has_result():
        yield 1
        return 2

    @ti.func
    def endless(n):
        yield from endless(n)

    @ti.real_func
    def real():
        yield 1

    @ti.kernel
    def misuse(case: ti.template()):
        if ti.static(case == 0):
            for _ in pairs(4):
                break
        if ti.static(case == 1):
            for _ in ti.static(receives()):
                pass
        if ti.static(case == 2):
            for _ in receives():
                pass
        if ti.static(case == 3):
            for _ in has_result():
                pass
        if ti.static(case == 4):
            for _ in endless(1):
                pass
        if ti.static(case == 5):
            real()
        if ti.static(case == 6):
            print(pairs(1) + 1)

    texts = (
        "serialize=True",
        "at run time",
        "statement of its own",
        "cannot return a value",
        "nested",
        "only in a ti.func",
    )
    for case, text in enumerate([*texts, "[Gg]enerator"]):
        with pytest.raises(ti.TaichiCompilationError, match=text):
            misuse(case)
