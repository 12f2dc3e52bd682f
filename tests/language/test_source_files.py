"""Kernels in source files as users really save them, and where there is no file."""

import importlib.util
import linecache
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import lanewise as ti

PROGRAM = '''\
import lanewise as ti

class Outer:
    @ti.data_oriented
    class Solver:
        @ti.kernel
        def run(self, größe: ti.i32,
                _unused: ti.f32 = 0.0) -> ti.i32:
            """A docstring with a line
at the margin, and an é."""
# A comment at the margin.
            summe = 0
            for é in range(größe):
                summe += é + \\
  1
            return (summe
    * 2)

    @staticmethod
    @ti.kernel
    def faulty():
        größe = "é" and 1; print(größe, missing)
'''

SAVED = {
    "plain": PROGRAM.encode(),
    "windows line ends": PROGRAM.replace("\n", "\r\n").encode(),
    "tabs": PROGRAM.replace("    ", "\t").encode(),
    "byte order mark": PROGRAM.encode("utf-8-sig"),
    "latin-1": ("# coding: latin-1\n" + PROGRAM).encode("latin-1"),
    "no final newline": PROGRAM.rstrip().encode(),
    "form feed": PROGRAM.replace("class Outer", "\f\nclass Outer").encode(),
    "postponed annotations": ("from __future__ import annotations\n" + PROGRAM).encode(),
}


@pytest.fixture(autouse=True)
def on_the_cpu():
    ti.init(ti.cpu)


def load(path, content):
    path.write_bytes(content)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("style", SAVED)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, style):
    module = load(tmp_path / "mein programm ü.py", SAVED[style])
    assert module.Outer.Solver().run(4) == 20
    with pytest.raises(ti.TaichiNameError) as caught:
        module.Outer.faulty()
    lines = str(caught.value).expandtabs().splitlines()
    shown = next(k for k, line in enumerate(lines) if "print(größe" in line)
    assert lines[shown + 1].index("^") == lines[shown].index("missing")


def test_postponed_annotations_of_every_kind(tmp_path):
    source = """\
from __future__ import annotations
import lanewise as ti

vec2 = ti.types.vector(2, ti.f32)

@ti.dataclass
class Spring:
    ends: vec2
    stiffness: float

    @ti.func
    def force(self, scale: ti.template()) -> ti.f32:
        return scale * self.stiffness * (self.ends.y - self.ends.x)

def make(dtype):
    pair = ti.types.vector(2, dtype)

    @ti.kernel
    def run(a: ti.types.ndarray(dtype, 1), spring: Spring, k: dtype) -> tuple[pair, float]:
        total: dtype = 0
        for i in a:
            total += k * a[i]
        return ti.Vector([total, k]), spring.force(2)

    return run
"""
    module = load(tmp_path / "postponed.py", source.encode())
    pair, force = module.make(ti.i32)(np.arange(10, dtype=np.int32), module.Spring([1, 4], 0.5), 3)
    assert (pair.to_list(), force) == ([135, 3], 3)


def test_names_that_mean_something_in_generated_code(arch):
    @ti.kernel
    def main(void: ti.i32, 速度: ti.i32, __global__: ti.i32) -> ti.i32:
        fn, let, define, threadIdx = void, 速度, __global__, 4
        return fn + 10 * let + 100 * define + 1000 * threadIdx

    assert main(1, 2, 3) == 4321


def test_private_names_are_mangled_as_in_python():
    @ti.data_oriented
    class Vault:
        def __init__(self):
            self.__secret = 7

        @ti.kernel
        def reveal(self) -> ti.i32:
            return self.__secret

    assert Vault().reveal() == 7


def test_a_file_edited_after_import_does_not_change_its_kernels(tmp_path):
    source = "import lanewise as ti\n@ti.kernel\ndef run() -> ti.i32:\n    return 1\n"
    module = load(tmp_path / "edited.py", source.encode())
    (tmp_path / "edited.py").write_text("# moved down\n\n" + source.replace("return 1", "return 22"))
    assert module.run() == 1


def test_a_reloaded_file_gives_its_new_kernels(tmp_path):
    source = "import lanewise as ti\n@ti.kernel\ndef run() -> ti.i32:\n    return {}\n"
    assert [load(tmp_path / "reloaded.py", source.format(n).encode()).run() for n in (1, 22)] == [1, 22]


CELL = "@ti.kernel\ndef run(n: ti.i32) -> ti.i32:\n    return n + 1\n"


def test_source_that_a_notebook_keeps_in_the_line_cache(monkeypatch):
    name = "<ipython-input-1-0123456789ab>"
    monkeypatch.setitem(linecache.cache, name, (len(CELL), None, CELL.splitlines(keepends=True), name))
    scope = {"ti": ti}
    exec(compile(CELL, name, "exec"), scope)
    assert scope["run"](2) == 3


@pytest.mark.parametrize("magic", ["", "%%time\n", "%%timeit -n1 -r1\n"])
def test_cells_of_ipython(magic, tmp_path):
    pytest.importorskip("IPython")
    cells = [
        "import lanewise as ti",
        *(f"{magic}\n{CELL.replace('+ 1', n)}print('is', run(2))" for n in ("+ 1", "* 9")),
    ]
    program = f"import IPython; shell = IPython.InteractiveShell(); [shell.run_cell(cell) for cell in {cells!r}]"
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    shown = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True).stdout
    assert re.findall(r"(?m)^is (\d+)$", shown) == ["3", "18"]


def test_where_python_keeps_no_source_the_error_says_what_to_do():
    scope = {"ti": ti}
    with pytest.raises(ti.TaichiCompilationError, match=r"(?s)source.*file"):
        exec(compile(CELL, "<nowhere>", "exec"), scope)
        scope["run"](2)


def test_postponed_annotations_mean_what_they_did_at_the_definition(tmp_path):
    source = """\
from __future__ import annotations
import lanewise as ti

kernels = []
for dtype in (ti.i32, ti.f32):
    @ti.kernel
    def half(n: ti.i32) -> dtype:
        return n / 2
    kernels.append(half)
"""
    assert [half(5) for half in load(tmp_path / "loop.py", source.encode()).kernels] == [2, 2.5]


@pytest.mark.parametrize("header", ["from __future__ import annotations", ""])
def test_a_method_may_be_annotated_with_its_own_struct(tmp_path, header):
    if not header and sys.version_info < (3, 14):
        pytest.skip("Python evaluates annotations at once")
    source = f"""{header}
import lanewise as ti

@ti.dataclass
class Mass:
    kg: float

    @ti.func
    def plus(self, other: Mass) -> Mass:
        return Mass(self.kg + other.kg)

@ti.kernel
def run() -> float:
    return Mass(1).plus(Mass(2)).kg
"""
    assert load(tmp_path / "forward.py", source.encode()).run() == 3


@pytest.mark.skipif(sys.version_info < (3, 13), reason="older shells keep no source")
def test_the_shell_of_python():
    typed = "".join(f"{CELL.replace('+ 1', n)}\nprint('is', run(2))\n" for n in ("+ 1", "* 9"))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    shell = subprocess.run(
        [sys.executable, "-i"], input=f"import lanewise as ti\n{typed}", env=environment, capture_output=True, text=True
    )
    assert re.findall(r"(?m)^is (\d+)$", shell.stdout) == ["3", "18"]
