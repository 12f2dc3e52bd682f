"""ti.ad's blocks and decorators, on every kind of field and array."""

import numpy as np
import pytest

import lanewise as ti

X = np.float32([1, 2, 3, 4])


def scalars(*shapes):
    fields = [ti.field(ti.f32, shape, needs_grad=True, needs_dual=True) for shape in shapes]
    fields[0].from_numpy(X)
    return fields


@ti.kernel
def square(x: ti.template(), y: ti.template()):
    for i in x:
        y[i] = x[i] * x[i]


@ti.kernel
def add_up(y: ti.template(), loss: ti.template()):
    for i in y:
        loss[None] += y[i]


def test_a_tape_starts_from_zero_each_time(arch):
    x, y, loss = scalars(4, 4, ())
    for clears, times in ((True, 1), (True, 1), (False, 2)):
        with ti.ad.Tape(loss, clear_gradients=clears):
            square(x, y=y)
            add_up(y, loss)
        assert loss[None] == 30
        np.testing.assert_array_equal(x.grad.to_numpy(), times * 2 * X)
    ti.ad.clear_all_gradients()
    assert not x.grad.to_numpy().any()


def test_a_gradient_kernel_adds_to_inputs_and_uses_up_what_was_assigned(arch):
    x, y = scalars(4, 4)
    x.grad.fill(100)
    y.grad.fill(3)
    square.grad(x, y)
    np.testing.assert_array_equal(x.grad.to_numpy(), 100 + 6 * X)
    assert not y.grad.to_numpy().any()


def test_fill_and_copy_are_steps_too(arch):
    x, y, loss = scalars(4, 4, ())
    with ti.ad.Tape(loss):
        square(x, y)
        y.fill(1)
        add_up(y, loss)
        y.copy_from(x)
        add_up(y, loss)
    assert x.grad.to_numpy().tolist() == [1] * 4


def test_methods_results_and_arguments_by_value(arch):
    @ti.data_oriented
    class Model:
        def __init__(self):
            self.x, self.loss = scalars(4, ())

        @ti.kernel
        def weigh(self, weights: ti.math.vec4) -> ti.f32:
            for i in self.x:
                self.loss[None] += weights[i] * self.x[i]
            return self.loss[None]

    model, weights = Model(), ti.Vector([1.0, 0.0, 0.0, 2.0])
    with ti.ad.Tape(model.loss):
        assert model.weigh(weights) == 9
        weights[1] = 5
    assert model.x.grad.to_numpy().tolist() == [1, 0, 0, 2]
    model.weigh.grad(weights)
    assert model.x.grad.to_numpy().tolist() == [2, 5, 0, 4]


def test_a_tape_keeps_argpacks_and_template_lists_as_they_were(arch):
    x, y, loss = scalars(4, 4, ())
    Pack = ti.types.argpack(scale=ti.f32, weights=ti.math.vec4)

    @ti.kernel
    def weigh(pack: Pack, fields: ti.template()):
        for i in x:
            loss[None] += pack.scale * pack.weights[i] * fields[0][i]

    pack, fields = Pack(2.0, X.copy()), [x, y]
    with ti.ad.Tape(loss):
        weigh(pack, fields)
        pack.scale, pack.weights[0] = 5.0, 9.0
        fields.reverse()
    np.testing.assert_array_equal(x.grad.to_numpy(), 2 * X)


@pytest.mark.parametrize("layout", [ti.Layout.AOS, ti.Layout.SOA])
def test_matrices_and_structs(arch, layout):
    needs = {"needs_grad": True, "needs_dual": True, "layout": layout}
    matrices, loss = ti.Matrix.field(2, 2, ti.f32, 1, offset=-1, **needs), ti.field(ti.f32, (), **needs)
    bodies = ti.Struct.field({"speed": ti.math.vec2, "count": ti.i32, "mass": ti.f32}, shape=1, **needs)
    matrices[-1] = [[1, 2], [3, 4]]
    bodies[0] = {"speed": [1, 2], "count": 3, "mass": 4}

    @ti.kernel
    def run():
        for i in bodies:
            body = bodies[i]
            loss[None] += matrices[i - 1].determinant() + body.count * body.mass * body.speed.norm_sqr()

    with ti.ad.Tape(loss):
        run()
    assert matrices.grad[-1].to_list() == [[4, -3], [-2, 1]]
    assert (bodies.grad[0].mass, bodies.speed.grad[0].to_list()) == (15, [24, 48])
    with ti.ad.FwdMode(loss, bodies.speed, [1, 1]):
        run()
    assert loss.dual[None] == 72


def test_ndarrays(arch):
    x = ti.ndarray(ti.math.vec2, 2, needs_grad=True, needs_dual=True)
    loss = ti.ndarray(ti.f32, 1, needs_grad=True, needs_dual=True)
    x.from_numpy(X.reshape(2, 2))

    @ti.kernel
    def run(a: ti.types.ndarray(), b: ti.types.ndarray(), loss: ti.types.ndarray()):
        for i in a:
            loss[0] += a[i].x * b[1 - i].y

    with ti.ad.Tape(loss):
        run(x, x, loss)
    assert x.grad.to_numpy().tolist() == [[4, 3], [2, 1]]
    with ti.ad.FwdMode(loss, x, [1, 10, 100, 1000]):
        run(x, x, loss)
    assert loss.dual[0] == 1234


def test_lazy_placement_on_dense_and_sparse_trees(arch):
    x, y, loss = (ti.field(ti.f32) for _ in range(3))
    ti.root.dense(ti.i, 2).dense(ti.i, 2).place(x, ti.field(ti.i32))
    blocks = ti.root.pointer(ti.i, 64)
    blocks.dense(ti.i, 4).place(y)
    ti.root.place(loss)
    ti.root.lazy_grad()
    ti.root.lazy_dual()
    x.from_numpy(X)

    @ti.kernel
    def scatter():
        for i in x:
            y[50 * i] += x[i] * x[i]

    @ti.kernel
    def read_an_inactive_cell():
        loss[None] += 7 * y[255]

    with ti.ad.Tape(loss):
        scatter()
        add_up(y, loss)
        read_an_inactive_cell()
    np.testing.assert_array_equal(x.grad.to_numpy(), 2 * X)
    assert y.grad.to_numpy()[255] == 7
    with ti.ad.FwdMode(loss, x, [1, 0, 0, 1]):
        y.fill(0)
        scatter()
        add_up(y, loss)
    assert loss.dual[None] == 10


def test_replaced_and_hidden_gradients(arch):
    x, y, z, loss = scalars(4, 4, 4, ())

    @ti.ad.grad_replaced
    def squared(target):
        square(x, target)

    @ti.ad.grad_for(squared)
    def as_if_copied(target):
        x.grad.from_numpy(x.grad.to_numpy() + target.grad.to_numpy())

    with ti.ad.Tape(loss):
        squared(target=y)
        ti.ad.no_grad(square)(x, z)
        add_up(y, loss)
        add_up(z, loss)
    assert (loss[None], x.grad.to_numpy().tolist()) == (60, [1] * 4)


def test_forward_mode_through_shared_extremes_is_refused():
    ti.init(ti.cpu)
    x, loss = scalars(4, ())

    @ti.kernel
    def highest():
        for i in x:
            ti.atomic_max(loss[None], x[i])

    with pytest.raises(ti.TaichiCompilationError, match="use reverse mode"), ti.ad.FwdMode(loss, x, X):
        highest()


def test_grad_check_finds_a_wrong_gradient_and_leaves_the_results(arch):
    x, y, loss = scalars(4, 4, ())
    with ti.ad.Tape(loss, grad_check=[x]):
        square(x, y)
        add_up(y, loss)
    assert (loss[None], x.to_numpy().tolist(), x.grad.to_numpy().tolist()) == (30, X.tolist(), (2 * X).tolist())
    with ti.ad.Tape(loss, validation=True, grad_check=[x]):
        square(x, x)
        x[0] = 3
        add_up(x, loss)
    assert (x.to_numpy().tolist(), x.grad.to_numpy().tolist()) == ([3, 4, 9, 16], [0, 4, 6, 8])
    with pytest.raises(AssertionError, match="finite differences"), ti.ad.Tape(loss, grad_check=[x]):
        ti.ad.no_grad(square)(x, x)
        add_up(x, loss)


def test_what_would_lose_a_derivative_is_refused():
    ti.init(ti.cpu)
    x, y, loss = scalars(4, 4, ())
    with pytest.raises(ti.TaichiSyntaxError, match="differentiated again"), ti.ad.FwdMode(loss, x, X):
        square(x, y)
        square.grad(x, y)


def test_mistakes_in_declarations_are_named():
    ti.init(ti.cpu)
    x, loss = scalars(4, ())
    unplaced, short = (ti.field(ti.f32, needs_grad=True) for _ in range(2))
    ti.root.dense(ti.i, 4).place(unplaced, short)
    ti.root.dense(ti.i, 3).place(short.grad)
    mistakes = {
        "one number": lambda: ti.ad.Tape(x),
        "needs_grad=True": lambda: ti.ad.Tape(ti.field(ti.f32, ())),
        "must be a field": ti.ad.Tape,
        "needs 4 numbers": lambda: ti.ad.FwdMode(loss, x),
        "lazy_grad": lambda: square.grad(unplaced, x),
        "same shape": lambda: square.grad(short, x),
        "grad_replaced": lambda: ti.ad.grad_for(square),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(ti.TaichiRuntimeError, match=cause):
            mistake()
    with pytest.raises(ti.TaichiRuntimeError, match="nested"), ti.ad.Tape(loss), ti.ad.Tape(loss):
        pass
    with ti.ad.Tape(loss):
        add_up(x, loss)
    assert x.grad[0] == 1, "a failed tape is closed"
