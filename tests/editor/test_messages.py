"""Messages use the program's names, and say what to write instead."""

import math

import numpy as np
import pytest

import lanewise as ti
from lanewise._runtime.context import current


def run(body, *args):
    @ti.kernel
    def outer(n: ti.i32):
        body(n, *args)

    outer(1)


@ti.func
def past_the_end(n, x: ti.template()):
    x[n, 4] = 1


@ti.func
def in_a_whole_loop(n, x: ti.template()):
    for i in range(4):
        for _ in ti.ndrange(2):
            x[i, 0] = x[-1, i]


@ti.func
def over_a_dense_field(n, x: ti.template()):
    for i, _ in x:
        x[i, 4] += 1


@pytest.mark.parametrize("body", [past_the_end, in_a_whole_loop, over_a_dense_field])
def test_a_constant_index_out_of_range_is_refused(body):
    with pytest.raises(ti.TaichiIndexError, match=r"out of range: axis \d of the field x covers 0 to 3"):
        run(body, ti.field(ti.i32, (4, 4)))


def test_constant_indices_follow_offsets_and_arrays_start_at_zero():
    x = ti.field(ti.i32, 4, offset=-2)

    @ti.kernel
    def store(at: ti.template()):
        x[at] = 7

    @ti.kernel
    def last(values: ti.types.ndarray()) -> int:
        return values[-1]

    store(-2)
    assert x.to_numpy().tolist() == [7, 0, 0, 0]
    with pytest.raises(ti.TaichiIndexError, match="the field x covers -2 to 1"):
        store(2)
    with pytest.raises(ti.TaichiIndexError, match=r"the array values starts at 0\. A negative index does not count"):
        last(np.zeros(3, np.int32))


def test_a_side_of_a_select_may_read_past_the_edge(arch):
    x = ti.field(ti.i32, 3)
    x.from_numpy(np.int32([1, 2, 4]))

    @ti.kernel
    def left_neighbours() -> ti.i32:
        total = 0
        for k in ti.static(range(3)):
            total += ti.select(k > 0, x[k - 1], 10)
        return total

    assert left_neighbours() == 13


@pytest.mark.filterwarnings("error")
def test_a_constant_index_that_may_never_run_is_allowed(arch):
    x, sparse = ti.field(ti.i32, 4), ti.field(ti.i32)
    ti.root.pointer(ti.i, 4).place(sparse)

    @ti.func
    def after_return(n):
        if n == 0:
            return 1
        return x[4]

    @ti.kernel
    def never(n: ti.i32):
        for _ in range(n):
            x[4] = 1
        for _ in range(0):
            x[4] = 1
        for _ in sparse:
            x[4] = 1
        for i in range(4):
            if i >= n:
                continue
            x[4] = 1
        if n:
            x[4] = 1
        x[0] = (x[4] if n else 2) + (n and x[-1]) + after_return(n)

    never(0)
    assert x.to_numpy().tolist() == [3, 0, 0, 0]


@ti.data_oriented
class Fluid:
    def __init__(self):
        self.mass = ti.field(ti.f32, 4)
        self.flow = ti.Vector.field(2, ti.f32)
        self.drops = ti.Struct.field({"size": ti.f32}, shape=2)

    @ti.kernel
    def add(self, i: ti.i32):
        self.mass[i] += 1

    @ti.kernel
    def misindex(self):
        self.mass[0, 0] = 1


def test_messages_call_a_field_by_its_name(init):
    init(debug=True)
    water, named = Fluid(), ti.field(ti.f32, 1, name="pressure")
    for use, message in [
        (lambda: water.add(4), r"the field self\.mass covers \[0:4\]"),
        (water.misindex, r"The field self\.mass has 1 dimensions"),
        (lambda: water.mass[4], r"The field water\.mass: The index \[4\]"),
        (lambda: water.drops.size[2], r"The field water\.drops\.size: "),
        (lambda: water.flow.fill(0), r"The field water\.flow has not been placed"),
        (lambda: named[1], "The field pressure: "),
    ]:
        with pytest.raises((ti.TaichiRuntimeError, ti.TaichiCompilationError), match=message):
            use()
    ti.reset()
    with pytest.raises(ti.TaichiRuntimeError, match=r"The field water\.mass was made before"):
        water.mass.to_numpy()


def test_instances_under_other_names_share_their_code(init):
    init(debug=True)
    water, oil = Fluid(), Fluid()
    water.add(0)
    before = current().device.compilations
    oil.add(1)
    assert current().device.compilations == before
    assert (water.mass[0], oil.mass[1]) == (1, 1)


@pytest.mark.parametrize(
    ("function", "remedy"),
    [(np.sqrt, r"ti\.sqrt"), (math.sin, r"ti\.sin"), (np.arccos, r"ti\.acos"), (math.erf, "the functions of ti")],
)
def test_a_function_of_python_names_the_languages(function, remedy):
    @ti.kernel
    def apply(x: ti.f32) -> ti.f32:
        return function(x) + function(0.5)

    with pytest.raises(ti.TaichiTypeError, match=f"known only at run time. Use {remedy}"):
        apply(0.5)


def test_habits_from_numpy_name_their_remedies():
    x, t = ti.field(ti.f32, 4), ti.field(ti.f32, ())

    @ti.kernel
    def vector_norm() -> ti.f32:
        return np.linalg.norm(ti.Vector([x[0], x[1]]))

    @ti.kernel
    def size() -> int:
        return len(x)

    @ti.kernel
    def tick(clock: ti.template()):
        clock += 1

    @ti.kernel
    def tick_outer():
        t += 1  # noqa: F823, F841

    @ti.kernel
    def double() -> ti.f32:
        return 2 * t

    @ti.kernel
    def clear(values: ti.types.ndarray()):
        values[0] = 0

    for use, message in [
        (vector_norm, r"Use v\.norm\(\)"),
        (size, r"len does not take the field x\. Use x\.shape\[0\]"),
        (lambda: tick(t), r"Write t\[None\] \+= \.\.\."),
        (tick_outer, r"write t\[None\] \+= \.\.\."),
        (double, r"Write t\[None\] for"),
        (lambda: clear(x), r"not the field x\. To pass a field, annotate values with ti\.template\(\)"),
    ]:
        with pytest.raises((ti.TaichiCompilationError, ti.TaichiRuntimeTypeError), match=message):
            use()
    with pytest.raises(TypeError, match=r"Write t\[None\]"):
        t += 1


@pytest.mark.parametrize(
    ("name", "remedy"), [("sqr", r"x \* x"), ("vec3", r"ti\.math\.vec3"), ("kernal", r"Did you mean ti\.kernel\?")]
)
def test_a_missing_name_leads_to_the_right_one(name, remedy):
    with pytest.raises(AttributeError, match=remedy):
        getattr(ti, name)
