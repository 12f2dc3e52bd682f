"""`ti.capture`, and `ti.graph`, which is built on it."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from eager_replay import eager_replay, fused

import lanewise as ti
from lanewise.graph import Arg, ArgKind, GraphBuilder

N = 128
array = ti.types.ndarray(dtype=ti.f32, ndim=1)


@ti.kernel
def add(a: array, step: ti.f32):
    for i in a:
        a[i] += step


@ti.kernel
def affine(a: array, by: ti.math.vec2):
    for i in a:
        a[i] = a[i] * by.x + by.y


@pytest.mark.parametrize("options", [{}, {"replay": False}, {"debug": True}])
def test_python_runs_once_and_the_numbers_change(init, options):
    with eager_replay():
        init(**options)
        a, calls, expected = ti.ndarray(ti.f32, N), [], 0.0

        @ti.capture
        def frame(step, by):
            calls.append(1)
            for _ in range(20):
                add(a, step)
                affine(a, by)
                affine(a, [1, step])

        for step in (1, 2.0, np.float32(3), 3, 3, -1):
            frame(step, by=ti.Vector([-1, step + 1]))
            for _ in range(20):
                expected = -(expected + step) + step + 1 + step
            add(a, 1.0)
            expected += 1
            assert (a.to_numpy() == expected).all()
        assert len(calls) == 1 and bool(fused()) == (not options)


def test_other_arrays_and_switches_are_recorded_again(arch):
    calls, first, second = [], ti.ndarray(ti.f32, N), ti.ndarray(ti.f32, 3)

    @ti.capture
    def frame(a, twice):
        calls.append(1)
        for _ in range(1 + twice):
            add(a, 1.0)

    for _ in range(3):
        frame(first, False), frame(second, False), frame(first, True)
    assert (len(calls), first[0], second[0]) == (3, 9, 3)


def test_fills_writes_prints_sparse_fields_and_host_arrays_are_replayed(arch, capsys):
    x, s, host = ti.field(ti.i32, 4), ti.field(ti.i32), np.zeros(4, np.float32)
    blocks = ti.root.pointer(ti.i, 4)
    blocks.dense(ti.i, 4).place(s)

    @ti.kernel
    def work(temporary: array, cell: ti.i32):
        temporary[0] += 1
        s[cell] = 1
        for i in s:
            x[0] += i
        print(x[0], x[1], ti.i32(temporary[0]))

    @ti.capture
    def frame(cell, host):
        x.fill(100)
        x[1] = 7
        blocks.deactivate_all()
        work(ti.ndarray(ti.f32, 1), cell)
        add(host, cell)

    for cell in (0, 5, 9):
        frame(cell, host)
    ti.sync()
    assert capsys.readouterr().out.split("\n")[:3] == ["106 7 1", "122 7 1", "138 7 1"] and (host == 14).all()


def test_each_replay_draws_the_random_numbers_that_calls_would(init):
    def draws(decorator):
        init(random_seed=3)
        x = ti.field(ti.f32, N)

        @ti.kernel
        def draw():
            for i in x:
                x[i] = 0.5 * x[i] + ti.random()

        frame = decorator(lambda: [draw() for _ in range(4)])
        return [(frame(), x.to_numpy().tolist())[1] for _ in range(6)]

    assert draws(ti.capture) == draws(lambda function: function)


def test_what_cannot_be_replayed_is_refused(arch):
    x, a, loss = ti.field(ti.f32, 4), ti.ndarray(ti.f32, 4), ti.field(ti.f32, (), needs_grad=True)
    ti.root.bitmasked(ti.i, 4).place(sparse := ti.field(ti.f32))
    pair = [x, sparse]

    @ti.kernel
    def first() -> ti.f32:
        return x[0]

    @ti.kernel
    def fixed(n: ti.template()):
        x[0] = n

    for body, words in [
        (lambda n: x[0], "cannot read"),
        (lambda n: np.asarray(a), "cannot (read|make a view)"),
        (lambda n: first(), "result of the kernel first"),
        (lambda n: x.from_numpy(np.ones(4)), "copy an array from the host"),
        (lambda n: add(a, n / 2), "only pass its numbers on"),
        (lambda n: range(n), "only pass its numbers on"),
        (lambda n: sparse[0], "cannot read"),
        (lambda n: sparse.to_numpy(), "cannot read"),
        (lambda n: add(np.zeros(4, np.float32), n), "NumPy array that is not among"),
        (lambda n: ti.field(ti.f32, 4), "declare a field"),
        (lambda n: ti.ad.Tape(loss).__enter__(), "open a Tape"),
        (lambda n: pair.reverse(), "swapped"),
        (lambda n: x.__setitem__(0, n), "only pass its numbers on"),
        (lambda n: fixed(n), "only pass its numbers on"),
    ]:
        with pytest.raises((ti.TaichiRuntimeError, ti.TaichiRuntimeTypeError), match=words):
            ti.capture(body)(2)
    add(a, 1.0)
    assert a[0] == 1


def test_a_replay_checks_the_types_of_its_numbers(arch):
    x = ti.field(ti.i32, ())

    @ti.kernel
    def put(value: ti.i32):
        x[None] += value

    frame = ti.capture(lambda value: (put(1), put(value)))
    frame(2)
    with pytest.raises(ti.TaichiRuntimeTypeError, match="value must be an integer"):
        frame(2.5)
    frame(2)
    assert x[None] == 6


def test_methods_nested_captures_and_tapes(arch):
    @ti.data_oriented
    class Model:
        def __init__(self):
            self.x, self.loss = (ti.field(ti.f32, (), needs_grad=True) for _ in range(2))

        @ti.kernel
        def term(self, weight: ti.f32):
            self.loss[None] += weight * self.x[None]

        @ti.capture
        def inner(self, weight):
            self.term(weight)

        @ti.capture
        def outer(self, weight):
            self.inner(weight), self.inner(1.0)

    models = [Model(), Model()]
    for start, model in enumerate(models, 1):
        model.x[None] = start
        model.inner(0.0), model.outer(2.0), model.outer(4.0)
        assert model.loss[None] == 8 * start
        with ti.ad.Tape(model.loss):
            model.outer(6.0)
        assert model.x.grad[None] == 7
    gone = weakref.ref(models.pop(0))
    gc.collect()
    assert gone() is None


def test_a_recording_ends_with_its_fields(init):
    init()
    held = [ti.ndarray(ti.f32, 4)]
    frame = ti.capture(lambda: add(held[0], 1.0))
    frame(), frame()
    init()
    with pytest.raises(ti.TaichiRuntimeError, match=r"before the last ti\.init"):
        frame()
    held[0] = ti.ndarray(ti.f32, 4)
    frame(), frame()
    assert held[0][0] == 2


def test_a_graph_runs_its_kernels_in_order(eager):
    a, step, by = (
        Arg(ArgKind.NDARRAY, "a", ti.f32, ndim=1),
        Arg(ArgKind.SCALAR, "step", ti.f32),
        Arg(ArgKind.MATRIX, "by", ti.math.vec2),
    )
    builder = GraphBuilder()
    substep = builder.create_sequential()
    substep.dispatch(add, a, step)
    for _ in range(3):
        builder.append(substep)
    substep.dispatch(affine, a, by)
    builder.dispatch(add, a, step)
    graph, arrays, expected = builder.compile(), [ti.ndarray(ti.f32, size) for size in (N, 5)], [0, 0]
    for frame in range(10):
        graph.run({"a": arrays[frame % 2], "step": frame, "by": ti.Vector([-1.0, 2.0]), "unused": 0})
        expected[frame % 2] = 2 - expected[frame % 2]
        assert (arrays[frame % 2].to_numpy() == expected[frame % 2]).all()


def test_a_graph_names_what_does_not_fit(arch):
    a, step, builder = Arg(ArgKind.NDARRAY, "a", ti.f32, 1), Arg(ArgKind.SCALAR, "step", ti.f32), GraphBuilder()
    for args in ((a, Arg(ArgKind.SCALAR, "n", ti.i32)), (step, step), (Arg(ArgKind.NDARRAY, "n", ti.f32, 2), step)):
        with pytest.raises(ti.TaichiCompilationError, match="does not match the annotation"):
            builder.dispatch(add, *args)
    with pytest.raises(ti.TaichiSyntaxError, match="takes 2 arguments"):
        builder.dispatch(add, a)
    with pytest.raises(ti.TaichiRuntimeError, match="itself"):
        builder.append(builder)
    builder.dispatch(add, a, step)
    with pytest.raises(ti.TaichiRuntimeError, match="needs a value for step"):
        builder.compile().run({"a": ti.ndarray(ti.f32, 2)})
    with pytest.raises(ti.TaichiRuntimeTypeError, match="not declared as"):
        builder.compile().run({"a": ti.ndarray(ti.i32, 2), "step": 1})


def test_numbers_go_to_fills_and_results_and_a_numpy_vector_is_read_again(arch):
    x, one, a, by = ti.field(ti.f32, 4), ti.field(ti.f32, ()), ti.ndarray(ti.f32, 4), np.float32([1, 0])

    @ti.capture
    def frame(value, by):
        x.fill(value), a.fill(value)
        one[None] = value
        affine(a, by)
        return value

    for value in (1.0, 2.0, 3.0):
        by[1] = 10 * value
        assert (frame(value, by), x[3], one[None], a[0]) == (value, value, value, 11 * value)


def test_captured_methods_behave_as_methods(arch):
    class Base:
        def __init__(self):
            self.a = ti.ndarray(ti.f32, 1)

        def hundred(self):
            add(self.a, 100.0)

        @ti.capture
        def step(self):
            add(self.a, 1.0)

    class Derived(Base):
        @ti.capture
        def step(self):
            super().step(), add(self.a, 10.0)

    Base.hundred = ti.capture(Base.hundred)
    first = Derived()
    first.step(), first.step(), first.hundred()
    second = copy.copy(first)
    second.a = ti.ndarray(ti.f32, 1)
    second.step()
    assert (first.a[0], second.a[0]) == (122, 11)


def test_a_recording_follows_a_new_gradient_and_keeps_no_argument_alive(arch):
    @ti.kernel
    def bump(a: ti.types.ndarray()):
        a.grad[0] += 1

    frame, a = ti.capture(lambda a: bump(a)), ti.ndarray(ti.f32, 4, needs_grad=True)
    frame(a), frame(a)
    a.grad = ti.ndarray(ti.f32, 4)
    frame(a)
    assert a.grad[0] == 1
    memory = weakref.ref(a._memory)
    del a
    assert memory() is None


def test_a_recording_ends_with_a_destroyed_tree(arch):
    builder, x = ti.FieldsBuilder(), ti.field(ti.f32)
    builder.dense(ti.i, 8).place(x)
    tree, frame = builder.finalize(), ti.capture(lambda: x.fill(1))
    frame(), frame()
    memory = weakref.ref(x._allocation.memories[0])
    tree.destroy()
    assert memory() is None
    with pytest.raises(ti.TaichiRuntimeError, match="destroyed"):
        frame()


def test_other_threads_go_on_while_a_function_is_captured(arch):
    a, b = ti.ndarray(ti.f32, 1), ti.ndarray(ti.f32, 1)

    @ti.capture
    def frame():
        with ThreadPoolExecutor() as pool:
            pool.submit(add, b, 1.0).result(60)
        add(a, 1.0)

    frame(), frame()
    assert (a[0], b[0]) == (2, 1)
