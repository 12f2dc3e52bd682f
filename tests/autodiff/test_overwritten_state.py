"""A tape keeps what the program overwrites. Expected values are derived by hand, or come from NumPy."""

import copy
import io
import sys

import numpy as np
import pytest

import lanewise as ti
from lanewise.ad import _reverse
from lanewise.ad._needs import Needs

X = np.float32([0.3, -0.7, 0.9, 0.5])
array = ti.types.ndarray()


def field_of(values, **needs):
    field = ti.field(ti.f32, np.shape(values), **(needs or {"needs_grad": True}))
    field.from_numpy(np.asarray(values, np.float32))
    return field


def assert_close(field, expected):
    np.testing.assert_allclose(field.to_numpy(), expected, rtol=3e-4, atol=1e-6)


@ti.kernel
def bend(x: ti.template()):
    for i in x:
        x[i] = ti.sin(x[i]) + 0.1


@ti.kernel
def add_up(x: ti.template(), loss: ti.template()):
    for i in x:
        loss[None] += x[i]


def bent(steps):
    value, slope = X.astype(float), 1
    for _ in range(steps):
        value, slope = np.sin(value) + 0.1, slope * np.cos(value)
    return value, slope


@pytest.mark.parametrize("budget", [None, 0, 100])
def test_state_is_stepped_in_place_and_left_as_the_run_left_it(arch, budget):
    x, loss = field_of(X), field_of(0)
    with ti.ad.Tape(loss, memory_budget=budget) as tape:
        for _ in range(12):
            bend(x)
        add_up(x, loss)
    value, slope = bent(12)
    assert_close(x.grad, slope)
    assert_close(x, value)
    assert_close(loss, value.sum())
    assert [kernel for kernel, _ in tape.calls] == [bend] * 12 + [add_up] and tape.calls[-1][1] == (x, loss)


def test_memory_stays_within_the_budget_and_a_long_way_back_shows_its_progress(monkeypatch):
    ti.init(ti.cpu)
    x, loss, terminal = field_of(np.tile(X, 64)), field_of(0), io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(_reverse, "_PATIENCE", 0)

    @ti.kernel
    def drift():
        for i in x:
            x[i] += 1e-3 * x[i] * ti.sin(x[i])

    gradients, sizes = [], []
    for budget in (None, 100_000):
        x.from_numpy(np.tile(X, 64))
        with ti.ad.Tape(loss, memory_budget=budget) as tape:
            for _ in range(600):
                drift()
            add_up(x, loss)
        gradients.append(x.grad.to_numpy())
        sizes.append(tape.saved_bytes)
    np.testing.assert_array_equal(*gradients)
    assert sizes[0] == 600 * 1024 and sizes[1] <= 100_000
    assert "Gradient" in terminal.getvalue() and "/601" in terminal.getvalue()


@pytest.mark.parametrize(
    "axis", ["first", "last", "flat", "counter", "two arguments", "in the kernel", "ndarray", "clamp"]
)
def test_a_time_axis_saves_no_state(axis):
    ti.init(ti.cpu)
    shape = {"last": (4, 7), "flat": 28}.get(axis, (7, 4))
    x = (ti.ndarray if axis in ("ndarray", "clamp") else ti.field)(ti.f32, shape, needs_grad=True)
    loss, now, annotation = (
        field_of(0),
        ti.field(ti.i32, ()),
        {"ndarray": array, "clamp": ti.types.ndarray(boundary="clamp")}.get(axis, ti.template()),
    )

    @ti.pyfunc
    def at(t, i):
        if ti.static(axis == "flat"):
            return t * 4 + i
        return (i, t) if ti.static(axis == "last") else (t, i)

    @ti.kernel
    def step(x: annotation, first: ti.i32, following: ti.i32):
        for i in range(4):
            if ti.static(axis == "in the kernel"):
                for t in range(first, following):
                    x[t + 1, i] = ti.sin(x[t, i]) + 0.1
            else:
                t = now[None] if ti.static(axis == "counter") else first
                x[at(following if ti.static(axis == "two arguments") else t + 1, i)] = ti.sin(x[at(t, i)]) + 0.1
        now[None] += 1

    @ti.kernel
    def finish(x: annotation):
        for i in range(4):
            loss[None] += x[at(6, i)]

    for i in range(4):
        x[at(0, i)] = X[i]
    with ti.ad.Tape(loss) as tape:
        for t in range(0, 6, length := 3 if axis == "in the kernel" else 1):
            step(x, t, t + length)
        finish(x)
    np.testing.assert_allclose([x.grad[at(0, i)] for i in range(4)], bent(6)[1], rtol=1e-4)
    assert tape.saved_bytes == (6 * 4 if axis == "counter" else 0)


def test_only_what_a_gradient_reads_is_saved():
    ti.init(ti.cpu)
    x, weight, loss = field_of(X), field_of(np.zeros((100, 4))), field_of(0)

    @ti.kernel
    def step(row: ti.i32):
        for i in x:
            x[i] = 0.5 * x[i] + weight[row, i] ** 2

    with ti.ad.Tape(loss) as tape:
        step(7)
        step(8)
        weight.fill(1)
    assert tape.saved_bytes == 2 * 16


def test_needs_hold_every_cell_that_was_added_and_not_taken():
    random = np.random.default_rng(0)
    for _ in range(200):
        needs, cells = Needs(int(random.choice([0, 2]))), np.zeros((6, 6), bool)
        for _ in range(12):
            box = tuple(np.sort(random.integers(0, 7, (random.integers(1, 3), 2))).ravel().tolist())
            part = tuple(map(slice, box[::2], box[1::2]))
            if random.random() < 0.5:
                needs.add(box)
                cells[part] = True
            else:
                if taken := needs.take(box):
                    cells[tuple(map(slice, taken[::2], taken[1::2]))] = False
                assert not cells[part].any()


def test_a_kernel_that_overwrites_between_its_own_reads(arch):
    x, y, loss = field_of(X), field_of(X), field_of(0)

    @ti.kernel
    def run(trips: ti.i32):
        for i in x:
            y[i] = x[i] * x[(i + 1) % 4]
        for i in x:
            x[i] = y[i] * y[(i + 1) % 4]
        for i in x:
            for _ in range(trips + i):  # enough to outgrow the log at first
                y[i] += 1e-5 * y[i] * x[i]
            loss[None] += y[i]

    def model(x):
        y = x * np.roll(x, -1)
        return (y * (1 + 1e-5 * y * np.roll(y, -1)) ** (9000 + np.arange(4))).sum()

    with ti.ad.Tape(loss):
        run(9000)
    np.testing.assert_allclose(
        x.grad.to_numpy(), [model(X + 1e-20j * unit).imag * 1e20 for unit in np.eye(4)], rtol=3e-3
    )


@pytest.mark.parametrize("budget", [None, 0])
def test_random_factors_are_those_that_a_run_without_a_tape_draws(init, budget, capsys):
    def run(is_taped):
        init(random_seed=5)
        x, loss = field_of(X), field_of(0)

        @ti.kernel
        def shake(step: ti.i32):
            print(step)
            for i in x:
                x[i] *= 0.5 + ti.random()

        with ti.ad.Tape(loss, memory_budget=budget) if is_taped else io.StringIO():
            for step in range(6):
                shake(step)
            add_up(x, loss)
        values, gradient = x.to_numpy(), x.grad.to_numpy()
        shake(6)
        return values, gradient, x.to_numpy()

    plain, taped = run(False), run(True)
    np.testing.assert_allclose(taped, (plain[0], plain[0] / X, plain[2]), rtol=1e-5)
    assert capsys.readouterr().out.split() == list("0123456" * 2)


@pytest.mark.parametrize("budget", [None, 0])
def test_slots_from_an_atomic_counter_and_from_a_list(arch, budget):
    start = np.linspace(0.5, 1, 300)
    x, packed, loss, count = field_of(start), field_of(np.zeros(300)), field_of(0), ti.field(ti.i32, ())
    listed = ti.field(ti.f32, needs_grad=True)
    ti.root.dynamic(ti.i, 512).place(listed, listed.grad)

    @ti.kernel
    def shuffle():
        count[None] = 0
        listed.deactivate()
        for i in x:
            packed[ti.atomic_add(count[None], 1)] = x[i] ** 2
        for i in x:
            listed.append(packed[i])
        for i in listed:
            x[i] = ti.sqrt(listed[i]) * 1.1

    with ti.ad.Tape(loss, memory_budget=budget):
        for _ in range(3):
            shuffle()
        bend(x)
        add_up(x, loss)
    assert_close(x.grad, 1.1**3 * np.cos(1.1**3 * start))


def test_shared_products_and_old_values(arch):
    x, product, running, loss = field_of(X), field_of(2), field_of(0), field_of(0)

    @ti.kernel
    def run():
        for i in x:
            product[None] *= x[i]
        for i in x:
            loss[None] += ti.atomic_add(running[None], x[i]) ** 2
        loss[None] += product[None]

    with ti.ad.Tape(loss):
        run()
    before = np.cumsum(X) - X
    assert_close(x.grad, 2 * X.prod() / X + [2 * before[i + 1 :].sum() for i in range(4)])


@pytest.mark.parametrize("factor", [1, 3])
def test_the_gradient_of_a_maximum_goes_to_the_winner_of_a_close_contest(arch, factor):
    x, loss = field_of([1000, 1000.0003, 1000.0001, 4]), field_of(0)

    @ti.kernel
    def largest():
        for i in x:
            ti.atomic_max(loss[None], factor * x[i])

    with ti.ad.Tape(loss):
        largest()
    assert x.grad.to_numpy().tolist() == [0, factor, 0, 0]


WRITES = {
    "item": lambda y, value: [y.__setitem__(i, value) for i in range(4)],
    "from_numpy": lambda y, value: y.from_numpy(np.full(4, value)),
    "fill": lambda y, value: y.fill(value),
    "view": lambda y, value: np.from_dlpack(y).fill(value),
}


@pytest.mark.parametrize("kind", [ti.field, ti.ndarray])
@pytest.mark.parametrize("how", WRITES)
def test_what_python_writes_is_a_constant_in_both_modes(arch, how, kind):
    if how == "view" and (arch != ti.cpu or np.__version__ < "2.1"):
        pytest.skip("NumPy cannot write this memory")
    needs = {"needs_grad": True, "needs_dual": True}
    x, y, loss = field_of(X, **needs), kind(ti.f32, 4, **needs), field_of(0, **needs)

    @ti.kernel
    def step(y: array if kind is ti.ndarray else ti.template()):
        for i in x:
            y[i] *= x[i]
            loss[None] += y[i]

    def run():
        for value in (1, 2, 3):
            WRITES[how](y, value)
            step(y)

    for budget in (None, 0):
        with ti.ad.Tape(loss, memory_budget=budget):
            run()
        assert_close(x.grad, np.full(4, 6))
        assert_close(y, 3 * X)
    with ti.ad.FwdMode(loss, x, X):
        run()
    assert_close(loss.dual, 6 * X.sum())


@pytest.mark.parametrize("budget", [None, 0])
def test_numpy_arrays_that_python_and_kernels_refill(arch, budget):
    x, loss, whole = field_of(X), field_of(0), np.zeros((4, 2), np.float32)
    force, clock = whole[:, 1], np.ones(1, np.float32)

    @ti.kernel
    def push(force: array, clock: array):
        for i in x:
            x[i] *= force[i] * clock[0]
        clock[0] += 1

    with ti.ad.Tape(loss, memory_budget=budget):
        for value in (1, 2, 2, 3):
            force[:] = value
            push(force, clock)
        add_up(x, loss)
        force[:] = 9
    assert_close(x.grad, np.full(4, 12 * 24))
    assert (whole.tolist(), clock[0]) == ([[0, 9]] * 4, 5)


@pytest.mark.parametrize("uses_svd", [False, True])
def test_a_derivative_is_that_of_the_code_that_runs_though_an_attribute_has_changed(uses_svd):
    ti.init(ti.cpu)

    @ti.data_oriented
    class Model:
        def __init__(self):
            needs = {"needs_grad": True, "needs_dual": True}
            self.x, self.loss, self.factor = field_of(2, **needs), field_of(0, **needs), 3

        @ti.kernel
        def run(self):
            x = self.x[None]
            if ti.static(uses_svd):
                x = ti.svd(ti.Matrix([[x, 0.0], [0.0, 1.0]]))[1][0, 0]
            self.loss[None] = self.factor * x

    model = Model()
    model.run()
    model.factor = 100
    with ti.ad.Tape(model.loss):
        model.run()
    with ti.ad.FwdMode(model.loss, model.x):
        model.run()
    model.loss.grad[None] = 1
    model.run.grad()
    assert [model.loss[None], model.loss.dual[None], model.x.grad[None]] == pytest.approx([6, 3, 6])


@pytest.mark.parametrize("budget", [None, 0])
def test_hidden_and_replaced_steps_overwrite_too(arch, budget):
    x, scratch, loss = field_of(X), field_of(X), field_of(0)

    @ti.kernel
    def square_by_way_of_scratch():
        for i in x:
            x[i] = scratch[i] ** 2

    @ti.ad.grad_replaced
    def square():
        scratch.copy_from(x)
        square_by_way_of_scratch()

    @ti.ad.grad_for(square)
    def by_hand():
        x.grad.from_numpy(2 * x.to_numpy() * x.grad.to_numpy())

    @ti.ad.no_grad
    def spoil():
        x.fill(7)
        scratch.grad.fill(0)

    with ti.ad.Tape(loss, memory_budget=budget):
        bend(x)
        square()
        square()
        add_up(x, loss)
        spoil()
    value, slope = bent(1)
    assert_close(x.grad, 4 * value**3 * slope)
    assert_close(x, np.full(4, 7))


def test_a_sparse_time_axis_saves_no_state():
    ti.init(ti.cpu)
    x, loss = ti.field(ti.f32, needs_grad=True), field_of(0)
    cells = ti.root.pointer(ti.ij, (6, 4))
    cells.place(x, x.grad)
    x[0, 1] = 1.1

    @ti.kernel
    def step(t: ti.i32):
        for i in range(4):
            if ti.is_active(cells, [t, i]):
                x[t + 1, i] = x[t, i] ** 2
                loss[None] += x[t + 1, i]

    with ti.ad.Tape(loss) as tape:
        for t in range(2):
            step(t)
    assert (tape.saved_bytes, x.grad[0, 1]) == (0, pytest.approx(2 * 1.1 + 4 * 1.1**3))


@pytest.mark.parametrize("budget", [None, 0])
def test_a_replaced_call_keeps_its_results_and_its_scratch_space(budget):
    ti.init(ti.cpu)
    x, hidden, scratch, loss = field_of([2, 0, 0]), field_of(np.zeros(2)), field_of(0), field_of(0)

    @ti.kernel
    def step(t: ti.i32):
        for _ in range(2):
            hidden[t] += x[t] / 2
        for _ in range(1):
            x[t + 1] = hidden[t] ** 2
        loss[None] = x[t + 1]

    @ti.ad.grad_replaced
    def advance(t):
        scratch.fill(t)
        step(t)

    @ti.ad.grad_for(advance)
    def retreat(t):
        scratch.fill(t)
        assert x[t + 1] == x[t] ** 2
        step.grad(t)

    with ti.ad.Tape(loss, memory_budget=budget):
        advance(0)
        advance(1)
    assert (x.grad[0], scratch[None]) == (32, 1)


@pytest.mark.parametrize("budget", [None, 0])
def test_a_replaced_call_may_compute_in_python_and_set_a_boundary_first(budget):
    ti.init(ti.cpu)
    x, loss = field_of([1, 2]), field_of(0)

    @ti.ad.grad_replaced
    def square():
        x[0] = 0
        x.from_numpy(x.to_numpy() ** 2)

    ti.ad.grad_for(square)(lambda: x.grad.from_numpy(2 * x.to_numpy() * x.grad.to_numpy()))
    with ti.ad.Tape(loss, memory_budget=budget):
        square()
        square()
        add_up(x, loss)
    assert x.grad.to_numpy().tolist() == [0, 32]


def test_what_is_assigned_under_no_grad_is_a_constant_and_a_copy_is_not():
    ti.init(ti.cpu)
    x, y, loss, row = field_of(X), field_of(X), field_of(0), ti.ndarray(ti.f32, 1, needs_grad=True)

    @ti.kernel
    def add_first(row: array):
        loss[None] += 5 * row[0]

    with ti.ad.Tape(loss):
        for overwrite in (lambda: y.fill(1), lambda: y.copy_from(x), lambda: bend(y)):
            y.copy_from(x)
            ti.ad.no_grad(overwrite)()
            add_up(y, loss)
        add_first(copy.deepcopy(row))
        with pytest.warns(match=r"through add_up\.grad"):
            add_up.grad(y, loss)
    assert (x.grad.to_numpy().tolist(), row.grad[0]) == ([1] * 4, 5)


def test_clear_gradients_covers_the_ndarrays_that_the_tape_uses(arch):
    x, y, loss = (ti.ndarray(ti.f32, 1, needs_grad=True) for _ in range(3))
    x[0] = 3

    @ti.kernel
    def add_square(source: array, target: array):
        target[0] += source[0] ** 2

    for _ in range(2):
        y.fill(0)
        with ti.ad.Tape(loss):
            add_square(x, y)
            add_square(y, loss)
        assert x.grad[0] == 4 * 27


def test_a_gradient_without_a_tape_is_right_or_raises(arch):
    x, links = field_of(np.r_[X, X]), ti.field(ti.i32, 4)

    @ti.kernel
    def follow():
        for i in links:
            x[i + 4] = x[links[i]] ** 2

    @ti.kernel
    def shift(source: ti.i32, target: ti.i32):
        x[target] = x[source] ** 2

    bend(x)
    with pytest.raises(ti.TaichiRuntimeError, match=r"(?s)x\[i\] = ti.sin.*ti.ad.Tape"):
        bend.grad(x)
    x.from_numpy(np.r_[X, X])
    x.grad.from_numpy(np.r_[0, 0, 0, 0, 1, 1, 1, 1])
    links.from_numpy(np.arange(4))
    follow()
    follow.grad()
    shift.grad(0, 7)
    assert_close(x.grad, np.r_[2 * X, 0, 0, 0, 0])
    links[2] = 6
    for mistake in (follow.grad, lambda: shift.grad(3, 3)):
        with pytest.raises(ti.TaichiRuntimeError, match="overwrites a value"):
            mistake()


@pytest.mark.parametrize("is_forwarded", [False, True])
def test_a_field_without_a_gradient_stops_it_and_is_named_once(is_forwarded, recwarn):
    ti.init(ti.cpu)
    a, loss, middle, picture = field_of(3), field_of(0), ti.field(ti.f32, ()), ti.field(ti.f32, ())

    @ti.kernel
    def first(target: ti.template()):
        picture[None] = a[None]
        target[None] = a[None] ** 2
        if ti.static(is_forwarded):
            loss[None] += target[None] + a[None]

    @ti.kernel
    def second(is_meant: ti.template()):
        if ti.static(is_meant):
            ti.stop_grad(middle)
        if ti.static(not is_forwarded):
            loss[None] += middle[None] + a[None]

    for is_meant in (True, False, False):
        with ti.ad.Tape(loss):
            first(middle)
            second(is_meant)
        assert (loss[None], a.grad[None], len(recwarn)) == (12, 1, int(is_forwarded or not is_meant))
    assert str(recwarn[0].message).startswith("middle has no gradient") and recwarn[0].filename == __file__


def test_mistakes_are_named():
    ti.init(ti.cpu)
    x, loss = field_of(X), field_of(0)

    @ti.kernel
    def use_own_gradient():
        for i in x:
            loss[None] += x[i] * x.grad[i]

    with pytest.raises(ti.TaichiRuntimeError, match="number of bytes"):
        ti.ad.Tape(loss, memory_budget="1 GB")
    with pytest.raises(ti.TaichiRuntimeError, match="Copy it to another"), ti.ad.Tape(loss, clear_gradients=False):
        use_own_gradient()
    with pytest.raises(ti.TaichiRuntimeError, match=r"ti\.init"), ti.ad.Tape(loss):
        add_up(x, loss)
        ti.init(ti.cpu)
