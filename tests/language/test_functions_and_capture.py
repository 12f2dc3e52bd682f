"""Kernels, the three kinds of function, their arguments and results, and what they capture."""

import enum
import functools
import math
import warnings

import numpy as np
import pytest
from kernel_log import Log

import lanewise as ti

vec2, mat2 = ti.types.vector(2, ti.f32), ti.types.matrix(2, 2, ti.i32)


def test_func_arguments_are_copies_and_templates_are_references(arch):
    x, log = ti.Vector.field(2, ti.i32, shape=2), Log()

    @ti.func
    def change(copy, reference: ti.template()):
        copy += 1
        reference += 1

    @ti.kernel
    def run(k: ti.i32):
        a, b, u, v = 0, 0, ti.Vector([0, 0]), ti.Vector([0, 0])
        change(a, b)
        change(u, v)
        change(u[k], v[k])
        change(x[0], x[1])
        change(x[0].x, x[1].x)
        log.add([a, b, *u, *v, *x[0], *x[1]])

    run(1)
    assert log.take() == [0, 1, 0, 0, 1, 2, 0, 0, 2, 1]


def test_func_annotations_cast(arch):
    log = Log(ti.f32)

    @ti.func
    def halve(x: ti.i32) -> ti.f32:
        return x // 2

    @ti.func
    def whole(v: vec2, x: float) -> (ti.i32, vec2):
        return x / 2, v / 2

    @ti.kernel
    def run(x: ti.f32):
        n, v = whole(ti.Vector([1, 3]), 5)
        log.add([halve(x) / 2, n, *v])

    run(7.9)
    assert log.take() == [1.5, 2, 0.5, 1.5]


def test_a_scalar_annotation_casts_each_element_and_a_vector_one_casts_nothing(arch):
    log = Log(ti.f32)

    @ti.func
    def whole(x: ti.i32) -> ti.f32:
        return x

    @ti.func
    def grown(index: vec2) -> vec2:
        return ti.Vector([*(index >> 1), 7])

    @ti.kernel
    def run(x: ti.f32):
        log.add([*whole(ti.Vector([x, -x])) / 2, *grown(ti.Vector([4, 6]))])

    run(3.9)
    assert log.take() == [1.5, -1.5, 2, 3, 7]


def test_a_func_that_can_end_without_its_result_warns():
    ti.init(ti.cpu)

    @ti.func
    def partial(n):
        if n > 0:
            return n

    @ti.func
    def complete(n):
        for k in range(3):
            if n > k:
                return 1
            else:
                continue
        if n < 0:
            return -1
        else:
            return 0

    @ti.kernel
    def run(function: ti.template(), n: ti.i32) -> ti.i32:
        return function(n)

    with pytest.warns(UserWarning, match="without a return"):
        assert (run(partial, 4), run(partial, -4)) == (4, 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [run(complete, n) for n in (-5, 0, 5)] == [-1, 0, 1]


def test_sync_in_a_kernel_does_nothing(arch):
    @ti.kernel
    def run() -> ti.i32:
        total = 0
        for i in range(10):
            total += i
        ti.sync()
        return total

    assert run() == 45


def test_keyword_and_default_arguments(arch):
    @ti.func
    def digits(a, b=2, c=3):
        return 100 * a + 10 * b + c

    @ti.kernel
    def run(a: ti.i32, b: ti.i32 = 5) -> ti.types.vector(4, ti.i32):
        return ti.Vector([digits(a), digits(a, c=b), digits(c=a, b=b, a=9), digits(*[a, b], **{"c": 0})])

    assert run(1).to_list() == [123, 125, 951, 150]
    assert run(b=7, a=4).to_list() == [423, 427, 974, 470]


def test_funcs_take_fields_functions_and_lists(arch):
    x = ti.field(ti.i32, shape=4)

    @ti.func
    def triple(n):
        return 3 * n

    @ti.func
    def apply(function: ti.template(), field, values):
        for k in ti.static(range(len(values))):
            field[k] = function(values[k])

    @ti.kernel
    def run(function: ti.template(), n: ti.i32):
        apply(function, x, (n, n + 1, -2))

    run(triple, 5)
    assert x.to_numpy().tolist() == [15, 18, -6, 0]
    run(ti.abs, -5)
    assert x.to_numpy().tolist() == [5, 4, 2, 0]


def test_recursion_on_a_template_ends_at_compile_time(arch):
    @ti.func
    def power(x, n: ti.template()):
        if ti.static(n == 0):
            return 1
        else:
            return x * power(x, n - 1)

    @ti.kernel
    def run(x: ti.i32) -> ti.i32:
        return power(x, 12)

    assert run(3) == 3**12


def test_kernel_results(arch):
    @ti.kernel
    def several(n: ti.i32) -> (ti.i32, ti.f32, vec2):
        return n, n / 2, ti.Vector([n, 1])

    @ti.kernel
    def typed_tuple(n: ti.i32) -> tuple[ti.u1, ti.i32]:
        return n > 0, 2.9 * n

    @ti.kernel
    def matrix(m: mat2, v: vec2) -> mat2:
        return m.transpose() + int(v.y)

    @ti.kernel
    def nothing():
        return

    n, half, v = several(3)
    assert (n, half, v.to_list()) == (3, 1.5, [3, 1])
    assert (type(n), type(half)) == (int, float)
    assert typed_tuple(1) == [1, 2]
    assert matrix(ti.Matrix([[1, 2], [3, 4]]), ti.Vector([0, 10])).to_list() == [[11, 13], [12, 14]]
    assert matrix([[1, 2], [3, 4]], np.array([0.0, 1.0])).to_list() == [[2, 4], [3, 5]]
    assert nothing() is None


def test_a_return_under_a_static_condition_ends_the_kernel(arch):
    @ti.kernel
    def run(early: ti.template()) -> ti.i32:
        if ti.static(early):
            return 1
        return 2

    assert (run(True), run(False)) == (1, 2)


def test_scalar_arguments_are_checked(arch):
    @ti.kernel
    def run(n: ti.i32, x: ti.f32) -> ti.f32:
        return n + x

    assert run(True, 2) == 3
    assert run(2**32 + 5, np.float64(0.5)) == 5.5
    for arguments in [(1.5, 1.0), ("1", 1.0), (1, "1"), (1, None), (1, [1.0])]:
        with pytest.raises(ti.TaichiRuntimeTypeError):
            run(*arguments)
    for arguments, keywords in [((1,), {}), ((1, 2, 3), {}), ((1, 2), {"n": 1}), ((1, 2), {"y": 1})]:
        with pytest.raises(ti.TaichiSyntaxError):
            run(*arguments, **keywords)


def test_many_arguments(arch):
    wide = ti.types.matrix(5, 6, ti.f32)

    @ti.kernel
    def run(a: ti.i8, m: wide, b: ti.u16, n: wide, c: ti.f32) -> ti.f32:
        return a + (m * n).sum() + b + c

    m = np.arange(30.0).reshape(5, 6)
    assert run(-3, ti.Matrix(m.tolist()), 60000, ti.Matrix(m.tolist()), 0.5) == -3 + (m * m).sum() + 60000.5


def test_globals_are_frozen_at_the_first_call_of_each_specialisation(arch):
    @ti.kernel
    def run(key: ti.template()) -> ti.i32:
        return level

    level = 1
    assert run(1) == 1
    level = 2
    assert (run(1), run(1.0), run(True), run(7), run("a"), run((1, 2))) == (1, 2, 2, 2, 2, 2)


def test_repeated_calls_keep_their_template_values_apart(arch):
    fields = [ti.field(ti.i32, ()) for _ in range(2)]

    @ti.kernel
    def add(target: ti.template(), amount: ti.template(), times: ti.i32):
        target[None] += amount * times

    for times in (1, 2, 3):
        for amount in range(255, 260):  # the larger ones are new objects each time, perhaps at an old address
            add(fields[amount % 2], amount, times)
    assert [field[None] for field in fields] == [6 * (256 + 258), 6 * (255 + 257 + 259)]


def test_a_kernel_compiles_again_after_a_new_init(init):
    @ti.kernel
    def run() -> ti.i32:
        x[0] += step
        return x[0]

    for step in (1, 5):
        init()
        x = ti.field(ti.i32, shape=1)
        assert (run(), run()) == (step, 2 * step)


def test_python_objects_are_read_at_compile_time(arch):
    class Kind(enum.IntEnum):
        SAND = 3

    class Settings:
        sizes = {"grid": (4, 6)}
        gravity = ti.Vector([0.0, -2.0])

    log = Log(ti.f32)

    @ti.kernel
    def run(n: ti.i32):
        log.add([n == Kind.SAND, Settings.sizes["grid"][1], (Settings.gravity * n).y, math.pi > 3, len("abc")])

    run(3)
    assert log.take() == [1, 6, -6, 1, 3]


def test_a_plain_python_function_runs_at_compile_time_with_a_warning(arch):
    calls = []

    def helper(n):
        calls.append(n)
        return n + 1

    @ti.kernel
    def run() -> ti.i32:
        return helper(4)

    with pytest.warns(UserWarning, match="helper"):
        assert (run(), run()) == (5, 5)
    assert calls == [4]


def test_a_func_cannot_be_called_from_python(arch):
    @ti.func
    def helper():
        return 1

    with pytest.raises(ti.TaichiSyntaxError):
        helper()


def test_pyfunc_runs_in_both_scopes(arch):
    @ti.pyfunc
    def reach(v, scale=2):
        total = 0.0
        for k in ti.static(range(2)):
            total += ti.abs(v[k])
        return scale * total + v.norm()

    @ti.kernel
    def run(v: vec2) -> ti.f32:
        return reach(v)

    assert reach(ti.Vector([3.0, -4.0])) == 19
    assert run(ti.Vector([3.0, -4.0])) == pytest.approx(19)


def test_data_oriented_classes(arch):
    @ti.data_oriented
    class Counter:
        def __init__(self, size, step):
            self.cells, self.step = ti.field(ti.i32, shape=size), step

        @property
        def size(self):
            return self.cells.shape[0]

        @ti.func
        def amount(self, i):
            return self.step * i

        @ti.kernel
        def advance(self, times: ti.i32 = 1):
            for i in range(self.size):
                self.cells[i] += times * self.amount(i)

    class Squares(Counter):
        @ti.func
        def amount(self, i):
            return i * i

    @ti.kernel
    def last(counter: ti.template()) -> ti.i32:
        return counter.cells[counter.size - 1] + counter.amount(100)

    a, b, c = Counter(3, 1), Counter(4, 10), Squares(4, 0)
    for counter in (a, b, c):
        counter.advance()
    a.step = 1000
    a.advance(times=2)
    assert [counter.cells.to_numpy().tolist() for counter in (a, b, c)] == [[0, 3, 6], [0, 10, 20, 30], [0, 1, 4, 9]]
    assert (last(b), last(c)) == (1030, 10009)


def test_static_methods_class_methods_and_properties(arch):
    @ti.data_oriented
    class Shapes:
        sides = 4

        @staticmethod
        @ti.func
        def area(side):
            return side * side

        @classmethod
        @ti.func
        def perimeter(cls, side):
            return cls.sides * side

        @staticmethod
        @ti.kernel
        def double(n: ti.i32) -> ti.i32:
            return 2 * n

        @property
        @ti.kernel
        def both(self) -> ti.i32:
            return self.area(3) + Shapes.perimeter(10)

    assert (Shapes().both, Shapes.double(4), Shapes().double(5)) == (49, 8, 10)


def test_new_instances_never_meet_the_code_of_collected_ones(arch):
    @ti.data_oriented
    class Constant:
        def __init__(self, value):
            self.value = value

        @ti.kernel
        def get(self) -> ti.i32:
            return self.value

    assert [Constant(k).get() for k in range(6)] == list(range(6))


def test_a_func_can_call_the_one_that_it_overrides(arch):
    @ti.data_oriented
    class Base:
        @ti.func
        def value(self):
            return 1

        @ti.kernel
        def get(self) -> ti.i32:
            return self.value()

    class Derived(Base):
        @ti.func
        def value(self):
            return Base.value(self) + 10

    assert Derived().get() == 11


def test_real_func_returns_early_and_takes_references(arch):
    x = ti.field(ti.i32, shape=40)

    @ti.real_func
    def smallest_factor(n: ti.i32) -> ti.i32:
        for d in range(2, n):
            if n % d == 0:
                return d
        return n

    @ti.real_func
    def split(n: ti.i32, rest: ti.ref(ti.i32)) -> (ti.i32, vec2):
        factor = smallest_factor(n)
        rest = n // factor  # noqa: F841
        return factor, vec2(n, 1)

    @ti.kernel
    def run():
        for i in x:
            rest = 0
            factor, v = split(i + 2, rest)
            x[i] = 10000 * factor + 100 * rest + int(v.sum())

    run()
    factors = {n: next(d for d in range(2, n + 1) if n % d == 0) for n in range(2, 42)}
    assert x.to_numpy().tolist() == [10000 * d + 100 * (n // d) + n + 1 for n, d in factors.items()]


def test_references_to_shared_data_lose_no_update(arch):
    x = ti.field(ti.i32, shape=3)

    @ti.real_func
    def bump(target: ti.ref(ti.i32), times: ti.u8) -> ti.i32:
        for k in range(times):
            if k == 2:
                return 1
            target += 1
        return 0

    @ti.kernel
    def run() -> (ti.i32, vec2):
        count, early = 0, vec2(0)
        for i in range(900):
            bump(count, 257)
            early.y += bump(x[i % 3], i % 3 + 1)
        bump(x[0], 9)
        return count, early

    count, early = run()
    assert (count, early.y, x.to_numpy().tolist()) == (900, 300, [302, 600, 600])


def test_two_references_may_be_one_variable(arch):
    @ti.real_func
    def add(a: ti.ref(ti.i32), b: ti.ref(ti.i32)):
        a += 1
        b += 10 * a

    @ti.kernel
    def run(k: ti.i32) -> ti.types.vector(4, ti.i32):
        v = ti.Vector([1, 1, 1, 1])
        add(v.x, v.x)
        add(v[k], v.y)
        add(v.z, v.w)
        return v

    assert run(1).to_list() == [22, 22, 2, 21]


def test_references_that_cannot_work_are_refused():
    ti.init(ti.cpu)

    @ti.real_func
    def count(total: ti.ref(ti.i32), n: ti.i32):
        if n > 0:
            total += n
            count(total, n - 1)

    @ti.kernel
    def run(case: ti.template()) -> ti.i32:
        total, real = 0, 0.0
        for i in range(5):
            own = 0
            count(own if ti.static(case == "own") else total if ti.static(case == "shared") else real, i)
            total += own
        return total

    assert run("own") == 20
    with pytest.raises(ti.TaichiSyntaxError, match="recursive"):
        run("shared")
    with pytest.raises(ti.TaichiTypeError, match="reference"):
        run("of another type")


def test_a_decorator_beneath_the_kernels_is_skipped_with_a_warning():
    def doubled(function):
        return functools.wraps(function)(lambda n: 2 * function(n))

    with pytest.warns(UserWarning, match="Put that decorator first"):

        @doubled
        @ti.kernel
        @doubled
        def run(n: ti.i32) -> ti.i32:
            return n + 1

    assert run(2) == 6


def test_loops_in_a_real_func_are_serial(arch):
    x = ti.field(ti.i32, shape=100)

    @ti.real_func
    def accumulate(field: ti.template(), n: ti.i32):
        for i in range(1, n):
            field[i] = field[i - 1] + i

    @ti.kernel
    def run():
        accumulate(x, 100)

    run()
    np.testing.assert_array_equal(x.to_numpy(), np.arange(100).cumsum())


@pytest.mark.needs("recursion")
def test_real_funcs_recurse(arch):
    x = ti.field(ti.i32, shape=(2, 13))

    @ti.real_func
    def fibonacci(n: ti.i32) -> ti.i32:
        if n < 2:
            return n
        return fibonacci(n - 1) + fibonacci(n - 2)

    @ti.real_func
    def is_even(n: ti.i32) -> ti.i32:
        if n == 0:
            return 1
        return is_odd(n - 1)

    @ti.real_func
    def is_odd(n: ti.i32) -> ti.i32:
        if n == 0:
            return 0
        return is_even(n - 1)

    @ti.kernel
    def run() -> ti.i32:
        for i in range(13):
            x[0, i], x[1, i] = fibonacci(i), is_even(i)
        return fibonacci(15)

    assert run() == 610
    assert x.to_numpy().tolist() == [[0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144], [1 - i % 2 for i in range(13)]]


def test_argpacks(arch):
    Inner = ti.types.argpack(shift=vec2, count=ti.i32)
    Outer = ti.types.argpack(scale=ti.f32, inner=Inner, target=ti.types.ndarray(ti.f32, 1))

    @ti.kernel
    def run(pack: Outer) -> ti.f32:
        for i in range(pack.inner.count):
            pack.target[i] = pack.scale * i
        return pack.inner.shift.sum()

    target = ti.ndarray(ti.f32, 4)
    pack = Outer(scale=2.0, inner=Inner(shift=vec2(1, 2), count=3), target=target)
    assert run(pack) == 3
    assert target.to_numpy().tolist() == [0, 2, 4, 0]
    pack.scale = 0.5
    run(pack)
    assert target.to_numpy().tolist() == [0, 0.5, 1, 0]
    assert (pack.scale, pack.inner.count, pack.keys) == (0.5, 3, ["scale", "inner", "target"])
    assert run(Outer(inner={"shift": [3, 4]}, target=target)) == 7
    assert Inner(5, 2.9).to_dict()["count"] == 2


def test_kernels_keep_their_name_and_docstring():
    @ti.kernel
    def step():
        """One step."""

    assert (step.__name__, step.__doc__) == ("step", "One step.")


def test_a_scalar_annotation_casts_each_entry_of_a_vector(arch):
    @ti.func
    def halved(v: ti.i32) -> ti.i32:
        return v * 0.5

    @ti.kernel
    def run(x: ti.f32) -> ti.types.vector(2, ti.f32):
        return halved(ti.Vector([x, 2 * x]))

    assert run(3.9).to_list() == [1, 3]


def test_a_new_object_at_a_collected_ones_address_gets_its_own_kernel(arch):
    @ti.data_oriented
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        @ti.kernel
        def times(self, value: ti.i32) -> ti.i32:
            return self.factor * value

    for factor in range(6):
        scale = Scale(factor)
        assert [scale.times(value) for value in (1, 2, 3)] == [factor, 2 * factor, 3 * factor]
        del scale
