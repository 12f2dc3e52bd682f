"""`check_finite=True`, and the races that `debug=True` finds."""

import warnings

import numpy as np
import pytest

import lanewise as ti

array = ti.types.ndarray()


@pytest.fixture
def checking(init, arch):
    init(check_finite=True)


@ti.func
def root_of(value):
    return ti.sqrt(value - 2)


@ti.real_func
def logarithm(value: ti.f32) -> ti.f32:
    return ti.log(value - 1)


@ti.kernel
def spoil(x: array, how: ti.template()):
    for i in x:
        value = x[i] * 1.0
        if ti.static(how == "root"):
            value = root_of(value)
        elif ti.static(how == "branch"):
            if value < 3:
                value = ti.exp(100 / value)
        elif ti.static(how == "select"):
            value = ti.select(value < 3, 1 / (value - 1), 0)
        elif ti.static(how == "call"):
            value = logarithm(value)
        elif ti.static(how == "terms"):
            value = (value * 3e38 + value) * x[0] - 1
        elif ti.static(how == "sum"):
            ti.atomic_add(x[i // 8 + 4], 3e38)
        x[i % 4] = 2 * value + 1


@pytest.mark.parametrize(
    ("how", "line", "cause"),
    [
        ("root", "ti.sqrt(value - 2)", "sqrt(-1) gives nan"),
        ("branch", "ti.exp(100 / value)", "exp(100) gives inf"),
        ("select", "1 / (value - 1)", "1 / 0 gives inf"),
        ("call", "ti.log(value - 1)", "log(0) gives -inf"),
        ("terms", "value * 3e38", "an overflow gives inf"),
        ("sum", "ti.atomic_add", "3e+38 + 3e+38 gives inf"),
    ],
)
def test_the_line_that_first_makes_a_nan_or_an_infinity_is_named(checking, how, line, cause):
    with pytest.raises(ti.TaichiAssertionError) as error:
        spoil(np.float32([4, 1, 5, 6, 7]), how)
    assert line in str(error.value) and cause in str(error.value) and "2 * value" not in str(error.value)


def test_what_is_discarded_or_was_not_finite_before_passes(checking):
    @ti.kernel
    def run(x: array, matrices: ti.types.ndarray(ti.math.mat3)):
        for i in x:
            guarded = ti.select(x[i] != 0, ti.sqrt(1 / x[i]), 0.0)
            if x[i] > 0:
                guarded += ti.log(x[i])
            x[i] = guarded + ti.min(1 / x[i], 10)
        for i in matrices:
            U, S, V = ti.svd(matrices[i])
            matrices[i] = (
                U @ S @ V.transpose() + 0 * ti.sym_eig(matrices[i])[1] + 0 * ti.polar_decompose(matrices[i])[0]
            )

    x, matrices = np.float32([0, 1, np.inf]), np.float32([np.zeros((3, 3)), np.eye(3), np.diag([1, 0, 0])])
    run(x, result := matrices.copy())
    assert x.tolist() == [10, 2, np.inf]
    np.testing.assert_allclose(result, matrices, atol=1e-6)


def test_a_guard_holds_for_integers_and_conditions_too(checking):
    @ti.kernel
    def run(x: array, out: array, limit: ti.f32):
        for i in x:
            far, count = x[i], 0
            if far < limit and far * far > 2:
                count = 1
            if far >= limit or far * far * 2 < 2:
                count += 10
            if far < limit:
                count += int(far * far * 100)
            out[i] = count + ti.select(far != 0, int(2 / far), 0)

    x, out = np.float32([0, 2, 1e30]), np.zeros(3, np.int32)
    run(x, out, 1e29)
    assert out.tolist() == [10, 402, 10]
    with pytest.raises(ti.TaichiAssertionError, match="gives inf"):
        run(x, out, 1e31)


def test_a_gradient_that_is_infinite_is_named(checking):
    x, loss = (ti.field(ti.f32, (), needs_grad=True) for _ in range(2))

    @ti.kernel
    def run():
        loss[None] = ti.sqrt(x[None])

    with pytest.raises(ti.TaichiAssertionError, match=r"(?s)ti.sqrt\(x.*gives inf"), ti.ad.Tape(loss):
        run()


def declared(kind):
    if kind == "array":
        return np.arange(1, 201, dtype=np.int32), array
    x = ti.field(ti.i32)
    (ti.root.dense(ti.i, 200) if kind == "dense" else ti.root.pointer(ti.i, 50).dense(ti.i, 4)).place(x)
    x.from_coo(np.arange(200)[:, None], np.arange(1, 201))
    return x, ti.template()


@pytest.mark.parametrize("kind", ["dense", "sparse", "array"])
def test_a_race_through_indices_from_data_names_both_lines_and_the_cell(init, kind):
    init(debug=True)
    (x, annotation), sources = declared(kind), np.arange(200, dtype=np.int32)

    @ti.kernel
    def pull(x: annotation, sources: array):
        for i in sources:
            value = x[sources[i]]
            x[i] = value + 1

    for _ in range(2):
        pull(x, sources)
    sources[150] = 17
    with pytest.raises(ti.TaichiAssertionError, match=r"race: one \w+ x\[17\]") as error:
        pull(x, sources)
    first = pull.__wrapped__.__code__.co_firstlineno
    assert (
        f"line {first + 3}" in str(error.value).partition("race")[2]
        and f"line {first + 4}" in str(error.value).partition("race")[2]
    )


def test_stores_of_different_values_to_one_cell_warn_once(init):
    init(debug=True)
    x, targets = ti.field(ti.i32, 100, offset=-50), np.arange(-50, 50, dtype=np.int32)

    @ti.kernel
    def push(targets: array, divisor: ti.i32):
        for i in targets:
            x[targets[i]] = 1 + i // divisor

    targets[70] = -47
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for divisor in (1000, 1, 1):
            x.fill(0)
            push(targets, divisor)
            ti.sync()
            assert len(caught) == (divisor == 1)
    assert "x[-47]" in str(caught[0].message)


def test_loops_that_are_free_of_races_or_say_what_they_want_pass(init):
    init(debug=True)
    x, flags, count = ti.field(ti.f32, (20, 20)), ti.field(ti.i32, 8), ti.field(ti.i32, ())
    x.fill(1)

    @ti.kernel
    def run(colour: ti.i32, stride: ti.i32):
        for i, j in ti.ndrange((1, 19), (1, 19)):
            if (i + j) % 2 == colour:
                x[i, j] = x[i - 1, j] + x[i, j + 1]
        for i in range(20):
            if flags[i * stride % 8] == 0:
                flags[i * stride % 8] = 1
        for i in range(20):
            x[0, ti.atomic_add(count[None], 1)] = i
        ti.loop_config(serialize=False)
        for i in range(19):
            x[19, i] += x[19, i + stride]

    run(0, 1)
    assert (x[1, 1], x[1, 2], flags.to_numpy().sum(), x.to_numpy()[0].sum()) == (2, 1, 8, 190)
