"""A kernel follows functions that are defined again, warns of values that it cannot follow, and keeps its text."""

import gc
import importlib
import os
import subprocess
import sys
import textwrap
import types
import warnings
import weakref

import numpy as np
import pytest

import lanewise as ti

pytestmark = pytest.mark.filterwarnings("error")


def test_a_func_that_is_defined_again_is_used_at_the_next_launch(arch):
    x = ti.field(ti.f32, (), needs_grad=True)
    y = ti.field(ti.f32, (), needs_grad=True)

    @ti.func
    def inner(v):
        return 2 * v

    @ti.func
    def outer(v):
        return inner(v) + 1

    @ti.kernel
    def run():
        y[None] = outer(x[None])

    def slope():
        with ti.ad.Tape(y):
            run()
        return x.grad[None]

    x[None], captured = 5, ti.capture(lambda: run())
    for _ in range(500):
        run()
        captured()
    assert (y[None], slope()) == (11, 2)

    @ti.func
    def inner(v):  # noqa: F811
        return v * v

    captured()
    assert y[None] == 26
    y[None] = 0
    run()
    assert (y[None], slope()) == (26, 10)


def test_a_gradient_follows_a_func_even_if_its_kernel_has_not_run_since(arch):
    x, y = (ti.field(ti.f32, (), needs_grad=True) for _ in range(2))

    def times(factor):
        @ti.func
        def f(v):
            return factor * v

        return f

    @ti.kernel
    def run():
        y[None] += law(x[None])

    law = times(2)
    run()
    for factor in (3, 4):
        law = times(factor)
        x.grad[None], y.grad[None] = 0, 1
        run.grad()
        assert x.grad[None] == factor


def test_a_func_that_existed_already_only_warns():
    @ti.func
    def one():
        return 1

    @ti.func
    def two():
        return 2

    @ti.kernel
    def run() -> int:
        return chosen()

    chosen = one
    assert run() == 1
    chosen = two
    with pytest.warns(UserWarning, match="chosen has changed.*function"):
        assert run() == 1


def test_a_rebound_number_warns_once_at_the_call(arch):
    dt = 0.5

    @ti.kernel
    def step() -> ti.f32:
        return dt

    assert step() == 0.5
    dt = float("0.5")
    assert step() == 0.5
    dt = 0.25
    with pytest.warns(UserWarning, match="dt has changed since the kernel step was compiled.*as an argument") as seen:
        assert [step() for _ in range(100)] == [0.5] * 100
    assert [one.filename for one in seen] == [__file__]


@pytest.mark.parametrize("settled", [1, 3000])
def test_swapped_fields_warn_however_late(settled):
    @ti.data_oriented
    class Pair:
        def __init__(self):
            self.old, self.new = ti.field(ti.i32, ()), ti.field(ti.i32, ())

        @ti.kernel
        def step(self):
            self.new[None] = self.old[None] + 1

    pair = Pair()
    for _ in range(settled):
        pair.step()
    with pytest.warns(UserWarning, match=r"self\.old and self\.new have changed.*ti\.template\(\)") as seen:
        for _ in range(25_000):
            pair.old, pair.new = pair.new, pair.old
            pair.step()
    assert len(seen) == 1


def test_parts_of_objects_are_followed_and_others_are_not():
    settings, table, pull = types.SimpleNamespace(g=1, frame=0), {"k": 2, "frame": 0}, ti.Vector([0, 3])

    @ti.kernel
    def total() -> int:
        return settings.g + table["k"] + pull.y

    assert total() == 6
    settings, table["frame"], pull = types.SimpleNamespace(g=1, frame=1), 1, ti.Vector([0, 3])
    assert total() == 6
    settings.g, table["k"], pull.y = 0, 0, 0
    with pytest.warns(UserWarning, match=r"settings\.g and table\['k'\] and pull have changed"):
        assert total() == 6


def test_what_may_change_gives_no_warning_and_nothing_is_kept_alive():
    @ti.data_oriented
    class Holder:
        reads = 0

        def __init__(self):
            self.values, self.x = ti.ndarray(ti.i32, 1), ti.field(ti.i32, ())
            self.part = types.SimpleNamespace(owner=self, nan=float("nan"))

        @property
        def scale(self):
            self.reads += 1
            return 2

        @ti.kernel
        def get(self) -> int:
            self.x[None] += 1
            return self.values[0] * self.scale + ti.math.isnan(self.part.nan)

    holder = Holder()
    holder.get()
    reads = holder.reads
    for value in range(3):
        holder.values = ti.ndarray(ti.i32, 1)
        holder.values.from_numpy(np.array([value]))
        assert holder.get() == 2 * value + 1
    assert holder.reads == reads
    field = weakref.ref(holder.x)
    del holder
    gc.collect()
    assert field() is None


EDITS_ITSELF = """
    import pathlib
    import lanewise as ti
    import helper

    ti.init(ti.cpu)
    for path in map(pathlib.Path, (__file__, helper.__file__)):
        path.write_text("# moved\\n" + path.read_text().replace("return " + "1", "return 222"))

    @ti.kernel
    def late() -> int:
        return 1

    print(late(), helper.make()())
"""
HELPER = """
    import lanewise as ti

    def make():
        @ti.kernel
        def inner() -> int:
            return 1
        return inner
"""


@pytest.mark.parametrize("runner", [[], ["-m", "lanewise", "run"]], ids=["python", "lanewise run"])
def test_kernels_that_are_defined_after_an_edit_have_the_imported_text(tmp_path, runner):
    (tmp_path / "main.py").write_text(textwrap.dedent(EDITS_ITSELF))
    (tmp_path / "helper.py").write_text(textwrap.dedent(HELPER))
    done = subprocess.run([sys.executable, *runner, tmp_path / "main.py"], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "1"], done.stderr


def test_a_text_that_is_lost_is_an_error_until_a_reload(tmp_path, monkeypatch):
    ti.init(ti.cpu)
    path = tmp_path / "edited_before_any_kernel.py"
    path.write_text(textwrap.dedent(HELPER))
    os.utime(path, (0, 0))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(path.stem)
    try:
        path.write_text(textwrap.dedent(HELPER).replace("return 1", "return 22"))
        with pytest.raises(ti.TaichiCompilationError, match="edited since it was imported"):
            module.make()
        with warnings.catch_warnings(action="ignore"):
            assert importlib.reload(module).make()() == 22
    finally:
        del sys.modules[path.stem]
