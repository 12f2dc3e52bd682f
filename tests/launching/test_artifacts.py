"""Tracing is pure, and kernels share their code exactly when their traces agree."""

import gc
import io
import pickle
import warnings

import numpy as np
import pytest

import lanewise as ti
from lanewise._compiler.keys import key_of
from lanewise._runtime.context import current


def compilations():
    return current().device.compilations


@ti.data_oriented
class Tank:
    def __init__(self, gain=2, size=8):
        self.gain, self.water = gain, ti.field(ti.i32)
        self.blocks = ti.root.pointer(ti.i, size)
        self.blocks.dense(ti.i, 4).place(self.water)

    @ti.kernel
    def pour(self, at: ti.i32):
        self.water[at] += 1

    @ti.kernel
    def swell(self) -> ti.i32:
        cells = 0
        for i in self.water:
            self.water[i] *= self.gain
            cells += 1
        return cells

    @ti.kernel
    def drain(self):
        for block in self.blocks:
            ti.deactivate(self.blocks, block)


def test_a_second_instance_compiles_nothing_and_has_cells_of_its_own(arch):
    first = Tank()
    first.pour(1), first.swell(), first.drain(), first.pour(30)
    second, before = Tank(), compilations()
    assert (first.swell(), second.swell()) == (4, 0)
    second.pour(5), second.pour(9)
    assert (first.swell(), second.swell()) == (4, 8)
    second.drain()
    assert (first.swell(), second.swell(), compilations()) == (4, 0, before)
    assert first.water[30] == 8


def test_code_outlasts_the_instance_that_it_was_made_for(arch):
    Tank().pour(0)
    gc.collect()
    before = compilations()
    Tank().pour(0)
    assert compilations() == before


def test_instances_that_differ_get_their_own_code(arch):
    for gain, size in (2, 8), (3, 8), (3, 16):
        tank = Tank(gain, size)
        tank.pour(4 * size - 1)
        assert (tank.swell(), tank.water[4 * size - 1]) == (4, gain)


@ti.kernel
def shift(target: ti.template(), source: ti.template(), factor: ti.template()):
    for i in range(4):
        target[i] = source[3 - i] * factor


def placed(layout, **options):
    """Two fields of one shape and type."""
    a, b, other = (ti.field(ti.f32, **options) for _ in range(3))
    if layout == "apart":
        ti.root.dense(ti.i, 4).place(a), ti.root.dense(ti.i, 4).place(b)
    elif layout == "blocks":
        ti.root.dense(ti.i, 2).dense(ti.i, 2).place(a, b)
    elif layout == "bitmasked":
        ti.root.bitmasked(ti.i, 4).place(a, b)
    else:
        ti.root.dense(ti.i, 4).place(*{"together": (a, b), "swapped": (b, a), "third": (a, other, b)}[layout])
    return a, b


def key(*arguments):
    return key_of(ti.inspect(shift, *arguments)._traced, current().device.target)


def test_each_difference_of_layout_or_constant_changes_the_key():
    ti.init(ti.cpu)
    layouts = ["apart", "blocks", "bitmasked", "together", "swapped", "third"]

    def keys():
        factors = [key(*placed("apart"), factor) for factor in (2, 0.0, -0.0, float("nan"))]
        return [*(key(*placed(layout), 1.5) for layout in layouts), *factors, key(*placed("apart", name="x"), 1.5)]

    assert keys() == keys() and len(set(keys())) == 11


@pytest.mark.parametrize("option", [{"fast_math": False}, {"debug": True}, {"cpu_lanes": 4}, {"default_ip": ti.i64}])
def test_an_option_changes_the_key(option):
    keys = []
    for options in {}, {}, option:
        ti.init(ti.cpu, **options)
        keys.append(key(*placed("apart"), 1.5))
    assert keys[0] == keys[1] != keys[2]


def test_every_layout_gives_its_own_result_from_a_warm_cache(init, tmp_path):
    for is_warm in False, True:
        init(offline_cache=True, offline_cache_file_path=tmp_path)
        for layout in "apart", "together", "swapped", "third":
            a, b = placed(layout)
            b.from_numpy(np.arange(4, dtype=np.float32))
            shift(a, b, 2)
            assert (a.to_numpy().tolist(), b.to_numpy().tolist()) == ([6, 4, 2, 0], [0, 1, 2, 3])
        assert compilations() == (0 if is_warm else 4)


def test_what_a_kernel_says_comes_from_a_warm_cache_too(init, tmp_path, capsys):
    @ti.kernel
    def run(x: ti.template()):
        total = 0
        for i in x:
            total = total * 2 + 1
            x[i] = total
        print("total", total)

    for expected in 1, 0:
        init(offline_cache=True, offline_cache_file_path=tmp_path)
        with warnings.catch_warnings(record=True, action="always") as caught:
            run(ti.field(ti.i32, 4))
        ti.sync()
        assert [(one.filename, "depend on each other" in str(one.message)) for one in caught] == [(__file__, True)]
        assert (capsys.readouterr().out, compilations()) == ("total 15\n", expected)


def test_numpy_axes_and_subclasses_of_str_are_plain_data_in_an_artifact(arch, capsys):
    class Name(str):
        def __format__(self, spec):
            return self

    x, name = ti.field(ti.i32), Name("cell")
    ti.root.dense(ti.axes(*np.arange(2)), 2).place(x)

    @ti.kernel
    def show():
        print(name, x[1, 1])

    show()
    ti.sync()
    assert capsys.readouterr().out == "cell 0\n"


def test_an_artifact_refers_to_no_tree_and_no_operation(arch):
    tank, classes = Tank(), set()
    tank.swell()
    (specialisation,) = (one for one in Tank.swell._specialisations.values() if one.context is current())

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            classes.add(name)
            return super().find_class(module, name)

    artifact = specialisation.bound.artifact
    assert Reader(io.BytesIO(pickle.dumps(artifact))).load() == artifact
    assert "Artifact" in classes and classes.isdisjoint({"Tree", "Node", "Leaf", "Buffer", "Op", "Window"})


def test_tracing_allocates_nothing_and_leaves_no_gradient_behind(arch):
    x, y = ti.field(ti.f32, 4, needs_grad=True), ti.field(ti.f32, 4, needs_grad=True)
    plain = key(x, y, 2.0)
    assert "store" in ti.inspect(shift.grad, x, y, 2.0).ir
    assert not current().memories and key(x, y, 2.0) == plain
