"""A kernel's entry takes a call that looks like an earlier one straight to its code. Each test calls at least twice."""

import gc
import weakref

import numpy as np
import pytest

import lanewise as ti
from lanewise._kernel.kernels import Kernel

array = ti.types.ndarray()


@pytest.fixture
def looks(monkeypatch):
    """The calls whose arguments were looked into."""
    calls, launch = [], Kernel._launch
    monkeypatch.setattr(Kernel, "_launch", lambda self, *rest: (calls.append(self.__name__), launch(self, *rest))[1])
    return calls


@ti.dataclass
class Body:
    mass: ti.f32
    at: ti.math.vec2
    tag: ti.u8


@ti.kernel
def weigh(body: Body, turn: ti.math.mat2, extra: ti.math.vec2, named: ti.i32 = 1000) -> ti.f32:
    return body.mass + (turn @ body.at).x + body.tag + extra.y + named


@ti.kernel
def add(target: array, source: array):
    for I in ti.grouped(target):
        target[I] += source[I]


@ti.kernel
def sum_twice(first: array, second: array) -> ti.f32:
    first[0] = 5
    return first[0] + second[0]


def test_structs_matrices_keywords_and_defaults_are_quick(arch, looks):
    body, turn = Body(0.5, [1, 2], 3), ti.math.mat2(0, 10, 0, 0)
    assert weigh(body, turn, ti.math.vec2(0, 100)) == 1123.5
    assert weigh(body, turn, [0, 200], 0) == 223.5
    assert weigh(named=np.int8(1), extra=(0.0, np.float32(300)), turn=turn, body=body) == 324.5
    body.tag = 257
    assert weigh(body, turn, extra=[0, 0], named=2**32) == 21.5
    assert looks == ["weigh"]
    assert weigh(body, [[0, 1], [0, 0]], np.array([0, 7]), 0) == 10.5


@pytest.mark.parametrize(
    ("args", "named", "error", "cause"),
    [
        ((), {}, ti.TaichiSyntaxError, "missing a required argument: 'a'"),
        ((1, 2, 3), {}, ti.TaichiSyntaxError, "too many"),
        ((1,), {"a": 2}, ti.TaichiSyntaxError, "multiple values"),
        ((1,), {"missing": 2}, ti.TaichiSyntaxError, "unexpected keyword argument 'missing'"),
        ((1.5,), {}, ti.TaichiRuntimeTypeError, "a must be an integer"),
        ((1, [1]), {}, ti.TaichiRuntimeTypeError, "rest must be"),
        ((1, [1, "2"]), {}, ti.TaichiRuntimeTypeError, "rest must be"),
    ],
)
def test_wrong_arguments_are_named_after_a_right_call_too(args, named, error, cause):
    @ti.kernel
    def run(a: ti.i32, rest: ti.math.ivec2 = (1, 2)) -> ti.i32:
        return a + rest.y

    ti.init(ti.cpu)
    assert run(1) == run(a=1) == 3
    with pytest.raises(error, match=cause):
        run(*args, **named)


def test_ndarrays_of_any_size_are_quick(arch, looks):
    for size in 3, 5, 3:
        a, b = ti.ndarray(ti.i32, size), ti.ndarray(ti.i32, size)
        b.fill(size)
        add(a, b), add(a, b), add(a, a)
        assert a.to_numpy().tolist() == [4 * size] * size
    assert looks == ["add"] * 2


def test_numpy_arrays_are_seen_as_they_are_at_each_call(looks):
    ti.init(ti.cpu)
    a, b = np.zeros(6, np.int32), np.arange(6, dtype=np.int32)
    add(a, b), add(a, b), add(a[:3], b[3:])
    assert (a.tolist(), looks) == ([3, 6, 9, 6, 8, 10], ["add"])
    add(a[::2], b[:3])
    add(a.reshape(2, 3), b.reshape(2, 3))
    add(a, b.astype(np.int8))
    assert a.tolist() == [3, 8, 14, 12, 18, 20]
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        add(a, b)


def test_arrays_that_overlap_are_told_from_those_that_do_not():
    ti.init(ti.cpu)
    for _ in range(2):
        whole = np.zeros(8, np.float32)
        assert sum_twice(whole[:4], whole[4:]) == 5
        assert sum_twice(whole[1:5], whole[1:3]) == sum_twice(whole, whole) == sum_twice(whole[2:], whole[2:]) == 10
        own = ti.ndarray(ti.f32, 4)
        assert (sum_twice(own, np.zeros(4, np.float32)), sum_twice(own, np.asarray(own))) == (5, 10)


def test_a_view_of_a_field_is_told_from_another_array():
    ti.init(ti.cpu)
    x = ti.field(ti.f32, 4)

    @ti.kernel
    def run(a: array) -> ti.f32:
        x[0] = 1
        a[0] = 2
        return x[0]

    assert [run(a) for a in (np.zeros(4, np.float32), np.asarray(x)) * 2] == [1, 2, 1, 2]


def test_a_gradient_that_is_also_an_argument_or_is_replaced(arch):
    @ti.kernel
    def run(a: array, b: array) -> ti.f32:
        a.grad[0] = 1
        b[0] = 2
        return a.grad[0]

    a, b = ti.ndarray(ti.f32, 2, needs_grad=True), ti.ndarray(ti.f32, 2)
    assert [run(a, other) for other in (b, a.grad) * 2] == [1, 2, 1, 2]
    old, a.grad = a.grad, b
    assert [run(a, other) for other in (b, old) * 2] == [2, 1, 2, 1]
    del a.grad
    with pytest.raises(ti.TaichiTypeError, match="no gradient"):
        run(a, b)
    with pytest.raises(TypeError, match="an ndarray or None"):
        a.grad = np.zeros(2)


def test_an_array_of_scalars_may_stand_for_one_of_vectors(arch):
    @ti.kernel
    def last(a: ti.types.ndarray(ti.math.ivec2)) -> ti.i32:
        return a[a.shape[0] - 1].y

    for count in 2, 3, 2:
        values, own = np.arange(2 * count, dtype=np.int32).reshape(count, 2), ti.ndarray(ti.i32, (count, 2))
        own.from_numpy(values)
        assert last(values) == last(own) == 2 * count - 1


def test_an_argpack_is_quick(arch, looks):
    Pack = ti.types.argpack(scale=ti.i32, values=array)

    @ti.kernel
    def run(pack: Pack) -> ti.i32:
        return pack.scale * pack.values[0]

    values = ti.ndarray(ti.i32, 1)
    values[0] = 7
    assert ([run(Pack(scale, values)) for scale in (2, 3)], looks) == ([14, 21], ["run"])


def test_an_ndarray_from_before_init_is_refused_by_a_kernel_that_has_run(init):
    init()
    old = ti.ndarray(ti.i32, 2)
    add(old, old)
    init()
    add(new := ti.ndarray(ti.i32, 2), new)
    with pytest.raises(ti.TaichiRuntimeError, match=r"before the last ti\.init"):
        add(old, old)


def test_a_kernel_and_its_arguments_are_freed_without_the_garbage_collector(arch):
    @ti.kernel
    def run(x: ti.template(), a: array):
        x[0] = a[0]

    x, a = ti.field(ti.f32, 4), ti.ndarray(ti.f32, 4)
    run(x, a), run(x, a)
    references = [weakref.ref(thing) for thing in (a._memory, run)]
    gc.collect()
    gc.disable()
    try:
        del a, run
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
