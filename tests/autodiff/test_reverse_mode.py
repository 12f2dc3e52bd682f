"""What reverse mode makes of each construct of the language. Expected values are derived by hand."""

import numpy as np
import pytest

import lanewise as ti

X = np.array([0.3, -0.7, 0.9, 0.5, -0.2], np.float32)


def field_of(values):
    field = ti.field(ti.f32, np.shape(values), needs_grad=True)
    field.from_numpy(np.asarray(values, np.float32))
    return field


def gradient(kernel, values=X, *arguments):
    x, loss = field_of(values), field_of(0)
    with ti.ad.Tape(loss):
        kernel(x, loss, *arguments)
    return x.grad.to_numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("stack_size", [0, 4])
def test_loops_of_any_length(init, stack_size):
    """The lengths lie on both sides of each level of checkpoints, and differ between lanes."""
    init(ad_stack_size=stack_size)
    lengths = np.array([0, 1, 2, 15, 16, 17, 31, 32, 33, 64, 65, 1023, 1024, 1025, 2100], np.int32)

    @ti.kernel
    def iterate(x: ti.template(), loss: ti.template(), lengths: ti.types.ndarray()):
        for i in x:
            a, b, count = x[i], x[i], 0
            for k in range(lengths[i]):
                a += 0.002 * ti.sin(a + k % 3)
            while count < lengths[i]:
                b += 0.002 * ti.sin(b + count % 3)
                count += 1
            loss[None] += a + 2 * b

    start = np.linspace(0.1, 1, len(lengths))
    value, slope = start.copy(), np.ones(len(lengths))
    for k in range(lengths.max()):
        slope *= 1 + 0.002 * np.cos(value + k % 3) * (k < lengths)
        value += 0.002 * np.sin(value + k % 3)
    np.testing.assert_allclose(gradient(iterate, start, lengths), 3 * slope, rtol=1e-3)


def test_break_continue_and_early_return(arch):
    @ti.func
    def folded(a):
        if a < 0:
            return -3 * a
        return a * a

    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            if i == 3:
                continue
            power = 1.0
            for k in range(10):
                if k == 1:
                    continue
                power *= x[i]
                if k >= i:
                    break
            loss[None] += power + folded(x[i])

    n = np.array([1, 2, 2, 0, 4])
    assert_close(gradient(run), (n * X ** (n - 1.0) + np.where(X < 0, -3, 2 * X)) * (n > 0))


def test_statements_between_parallel_loops(arch):
    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        scale, total, highest = x[0] * 2, 0.0, -1.0
        for i in x:
            total += scale * x[i]
            ti.atomic_max(highest, x[i])
        total = total * total
        for i in x:
            loss[None] += total * x[i]
        loss[None] += 10 * highest

    s = X.sum()
    assert_close(gradient(run), 12 * X[0] ** 2 * s**2 + np.array([8 * X[0] * s**3, 0, 10, 0, 0]))


def test_run_time_indices_into_a_local_matrix(arch):
    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            m = ti.Matrix([[x[i], 2.0], [3.0, x[i]]])
            for k in range(i):
                m[k % 2, 0] *= m[1, 1]
            loss[None] += m[i % 2, 0]

    assert_close(gradient(run), [1, 0, 2 * X[2], 3, 3 * X[4] ** 2])


@pytest.mark.parametrize("config", [{"serialize": True}, {"parallelize": 1}])
def test_a_serial_loop_through_a_field_is_undone_in_reverse(arch, config):
    products = field_of(np.ones(6))

    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        ti.loop_config(**config)
        for i in range(5):
            products[i + 1] = products[i] * x[i]
        loss[None] = products[5]

    assert_close(gradient(run), X.prod() / X)


def test_a_cell_that_many_iterations_write_counts_once(arch):
    y = field_of(np.zeros(5))

    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i, _ in ti.ndrange(5, 40):
            y[i] = 3 * x[i]
        for i in y:
            loss[None] += y[i]

    assert_close(gradient(run), np.full(5, 3))


def test_an_atomic_extreme_passes_its_gradient_to_one_winner(arch):
    extremes = field_of([-9, 9, 9])

    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            ti.atomic_max(extremes[0], x[i])
            ti.atomic_min(extremes[1], 2 * x[i])
            ti.atomic_max(extremes[2], x[i])
        loss[None] = extremes[0] + extremes[1] + extremes[2]

    result = gradient(run, [1, 3, -2, 3, 0])
    assert [result[0], result[1] + result[3], *result[2::2]] == [0, 1, 2, 0]
    assert extremes.grad.to_numpy().tolist() == [0, 0, 1]


def test_damping_in_place(arch):
    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            x[i] *= 0.5
        for i in x:
            loss[None] += x[i] ** 2

    assert_close(gradient(run), X / 2)


def test_what_a_branch_guards_against_leaves_no_nan(arch):
    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            length, reciprocal, result = ti.sqrt(x[i]), 1 / x[i], 0.0
            if x[i] > 0:
                result = length * reciprocal
            loss[None] += result

    assert_close(gradient(run, [0, -1, 4]), [0, 0, -1 / 16])


def test_stop_grad(arch):
    other = field_of(X)

    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            ti.stop_grad(x)
            loss[None] += x[i] * other[i]
        for i in x:
            loss[None] += 2 * x[i]

    assert_close(gradient(run), np.full(5, 2))
    assert_close(other.grad.to_numpy(), X)


def test_real_functions(arch):
    @ti.real_func
    def cube(a: ti.f32) -> ti.f32:
        result = 1.0
        for _ in range(3):
            result *= a
        return result

    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            loss[None] += cube(x[i]) + cube(2 * x[i])

    assert_close(gradient(run), 27 * X**2)


def test_noise_that_the_gradient_does_not_need(arch):
    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            loss[None] += 2 * x[i] + ti.random()

    assert_close(gradient(run), np.full(5, 2))


@ti.func
def scaled_by_noise(x: ti.template(), i):
    return x[i] * ti.random()


@ti.func
def through_bits(x: ti.template(), i):
    return ti.bit_cast(0x5F3759DF - (ti.bit_cast(x[i], ti.i32) >> 1), ti.f32)


@ti.func
def old_value(x: ti.template(), i):
    return ti.atomic_add(x[0], 1.0)


@ti.func
def product_in_place(x: ti.template(), i):
    x[0] *= x[i]
    return 0.0


@ti.real_func
def recursive_power(a: ti.f32, n: ti.i32) -> ti.f32:
    if n == 0:
        return 1.0
    return a * recursive_power(a, n - 1)


@ti.func
def by_recursion(x: ti.template(), i):
    return recursive_power(x[i], i)


@pytest.mark.parametrize(
    ("function", "cause", "line"),
    [
        (scaled_by_noise, "random number", "ti.random()"),
        (through_bits, "bit_cast has no derivative", "0x5F3759DF"),
        (old_value, "old value", "ti.atomic_add"),
        (product_in_place, "overwrites", "x[0] *= x[i]"),
        (by_recursion, "calls itself", "recursive_power(x[i], i)"),
    ],
)
def test_what_has_no_gradient_without_a_tape_is_refused_with_its_line(function, cause, line):
    ti.init(arch=ti.cpu)

    @ti.kernel
    def run(x: ti.template(), loss: ti.template()):
        for i in x:
            loss[None] += function(x, i)

    with pytest.raises(ti.TaichiCompilationError, match=cause) as error:
        run.grad(field_of(X), field_of(0))
    assert line in str(error.value)
