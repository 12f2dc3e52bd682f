"""A real notebook, run by Jupyter's own client and kernel, and what IPython shows of fields."""

import base64
import io
import os
import sys

import numpy as np
import pytest
from PIL import Image

import lanewise as ti

CELLS = {
    "start": """
import lanewise as ti
ti.init(ti.cpu)
x, dt = ti.field(ti.i32, 4), 1

@ti.func
def law(i):
    return i

@ti.kernel
def step():
    for i in x:
        x[i] = law(i) * dt

for _ in range(2000):
    step()
x
""",
    "redefine": "@ti.func\ndef law(i):\n    return i * i",
    "again": "for _ in range(2000):\n    step()\nx",
    "rebind": "dt = 2",
    "stale": "step()",
    "draw": """
gui = ti.GUI("picture", 32)
for color in (0xFF0000, 0x00FF00):
    gui.circle((0.25, 0.75), color, 4)
    gui.show()
""",
}


def test_a_notebook_runs(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    nbclient.NotebookClient(notebook, timeout=120, kernel_name="python3").execute()
    outputs = {name: cell.outputs for name, cell in zip(CELLS, notebook.cells)}
    title = "field of i32, shape (4,)\nlayout: ti.root.dense(i, (4))\n"
    assert [one.data["text/plain"] for one in outputs["start"]] == [f"{title}[0 1 2 3]"]
    assert [one.data["text/plain"] for one in outputs["again"]] == [f"{title}[0 1 4 9]"]
    assert "dt has changed since the kernel step was compiled" in outputs["stale"][0].text
    (picture,) = outputs["draw"]
    assert Image.open(io.BytesIO(base64.b64decode(picture.data["image/png"]))).getpixel((8, 8)) == (0, 255, 0)


@pytest.fixture
def shown():
    return pytest.importorskip("IPython.lib.pretty").pretty


def test_a_large_field_or_array_shows_its_corners(arch, shown):
    values = np.arange(40 * 50 * 2, dtype=np.int32).reshape(40, 50, 2)
    for holder in (ti.Vector.field(2, ti.i32, (40, 50), offset=(-3, 2)), ti.Vector.ndarray(2, ti.i32, (40, 50))):
        holder.from_numpy(values)
        assert "of vector(2, i32), shape (40, 50)\n" in shown(holder)
        assert shown(holder).endswith(np.array2string(values))


def test_a_huge_sparse_field_shows_its_first_active_cells(arch, shown):
    x = ti.field(ti.i32)
    ti.root.pointer(ti.ij, 512).dense(ti.ij, 16).place(x, offset=(0, -16))
    x[4800, 17] = 5
    assert shown(x).splitlines()[1:5] == [
        "layout: ti.root.pointer(ij, (512, 512)).dense(ij, (16, 16)), offset (0, -16)",
        "256 of 67,108,864 cells are active",
        "[4800, 16]: 0",
        "[4800, 17]: 5",
    ]


def test_to_show_a_field_never_fails_or_ends_its_declaration(shown):
    cells, other = ti.Struct.field({"shape": ti.i32, "heat": ti.f32}), ti.field(ti.i32)
    assert "not placed yet" in shown(cells)
    node = ti.root.dense(ti.i, 2).place(cells)
    assert "not used yet" in shown(cells)
    node.place(other)
    cells.shape[1] = 7
    assert "shape: i32\n  layout: ti.root.dense(i, (2))\n  [0 7]\nheat: f32" in shown(cells)
    ti.reset()
    assert "its memory is gone" in shown(cells)
