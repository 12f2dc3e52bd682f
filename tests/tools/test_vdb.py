"""OpenVDB files: against OpenVDB itself where LANEWISE_TEST_OPENVDB names its Python, and there and back."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as ti
from lanewise.tools import read_vdb, write_vdb


def openvdb(function, folder):
    if not (python := os.environ.get("LANEWISE_TEST_OPENVDB")):
        pytest.skip("needs LANEWISE_TEST_OPENVDB")
    script = Path(__file__).with_name("openvdb_side.py")
    job = subprocess.run([python, "-I", script, function, folder], capture_output=True, text=True)
    assert job.returncode == 0 and not job.stderr, job.stderr
    return json.loads(job.stdout)


def table(cells, values):
    return sorted(np.column_stack([cells, values]).astype(float).tolist())


def scattered(element, count=60, extent=2**20):
    """Clusters around zero, and lone cells in many of the root's children."""
    rng, field = np.random.default_rng(0), ti.field(element)
    top = ti.root.hash(ti.ijk, extent // 4, capacity=4 * count)
    top.bitmasked(ti.ijk, 4).place(field, offset=(-extent // 2,) * 3)
    cells = np.unique(np.vstack([rng.integers(-9, 9, (count, 3)), rng.integers(-9000, 9000, (8, 3))]), axis=0)
    values = rng.integers(-99, 99, (len(cells), *getattr(element, "get_shape", tuple)()))
    field.from_coo(cells, values)
    return field, cells, values


def shell(radius):
    """A level set in a narrow band, whose inside has whole leaves and nodes that are inactive."""
    field = ti.field(ti.f32)
    ti.root.pointer(ti.ijk, 16).bitmasked(ti.ijk, 8).place(field, offset=(-64,) * 3)
    cells = np.indices((2 * radius + 9,) * 3).reshape(3, -1).T - radius - 4
    distances = np.linalg.norm(cells - 0.3, axis=1) - radius
    field.from_coo(cells[abs(distances) < 1.5], distances[abs(distances) < 1.5])
    return field


def test_openvdb_reads_what_we_write(tmp_path):
    ti.init(ti.cpu)
    (density, cells, values), (flow, _, vectors) = scattered(ti.f32), scattered(ti.math.vec3)
    flat, empty = np.arange(12, dtype=np.float32).reshape(3, 4), ti.field(ti.f32)
    ti.root.pointer(ti.ijk, 4).place(empty)
    options = {"origin": (1, 2, 3), "spacing": (0.5, 0.25, 2), "background": {"d <&é": 7}}
    write_vdb({"d <&é": density, "v": flow, "none": empty}, tmp_path / "a", grid_class={"v": "staggered"}, **options)
    write_vdb(flat, tmp_path / "flat.vdb", spacing=2, grid_class="fog volume")
    write_vdb(band := shell(20), tmp_path / "band", grid_class="level set", background=1.5)
    probes = np.vstack([np.random.default_rng(1).integers(-30, 30, (3000, 3)), [[300, 0, 0], [0, -9000, 0]]])
    (tmp_path / "probes.json").write_text(json.dumps(probes.tolist()))

    found = openvdb("read", tmp_path)
    first, second = found["a"]["d <&é"], found["a"]["v"]
    assert (first["cells"], first["background"], first["world"]) == (table(cells, values), 7, [1.5, 2.5, 9])
    assert (second["cells"], second["class"], found["a"]["none"]["cells"]) == (table(cells, vectors), "staggered", [])
    assert found["flat"]["density"]["cells"] == [[i, j, 0, 4 * i + j] for i in range(3) for j in range(4)]
    assert (found["flat"]["density"]["world"], found["flat"]["density"]["class"]) == ([2, 4, 6], "fog volume")
    assert found["band"]["density"]["cells"] == table(*band.to_coo())
    wanted = (np.linalg.norm(probes - 0.3, axis=1) - 20).clip(-1.5, 1.5)
    np.testing.assert_allclose(found["band"]["density"]["probes"], wanted, atol=1e-6)


def test_the_inside_of_a_level_set_reaches_across_nodes_of_every_size(tmp_path):
    ti.init(ti.cpu)
    slab = ti.field(ti.f32)
    ti.root.hash(ti.ijk, 2**16, capacity=64).place(slab)
    slab.from_coo([[0, 0, z] for z in (99, 100, 13000, 13001)], [0.5, -0.5, -0.5, 0.5])
    write_vdb(slab, tmp_path / "slab", grid_class="level set")
    heights = [0, 98, 101, 110, 300, 5000, 9000, 12500, 12999, 13002, 14000, 20000]
    (tmp_path / "probes.json").write_text(json.dumps([[0, 0, z] for z in heights]))
    assert openvdb("read", tmp_path)["slab"]["density"]["probes"] == [-0.5 if 99 < z < 13001 else 0.5 for z in heights]


def test_we_read_what_openvdb_writes(tmp_path, monkeypatch):
    wanted = openvdb("write", tmp_path)
    grids = read_vdb(tmp_path / "theirs.vdb")
    assert grids.keys() == wanted.keys()
    for name, grid in grids.items():
        assert table(*grid.to_coo()) == wanted[name]["cells"], name
        assert (grid.transform @ [1, 2, 3, 1])[:3].tolist() == wanted[name]["world"]
        assert grid.grid_class == wanted[name]["class"] and np.array_equal(grid.background, wanted[name]["background"])
    assert (grids["flow"].origin, grids["flow"].spacing) == ((1, 2, 3), (0.5,) * 3)
    assert read_vdb(tmp_path / "theirs.vdb", "instance")["instance"].active_count == len(wanted["sphere"]["cells"])
    with pytest.raises(ValueError, match="rotated"):
        grids["instance"].spacing  # noqa: B018
    with pytest.raises(ValueError, match="Frustum"):
        read_vdb(tmp_path / "odd.vdb")
    with pytest.raises(ValueError, match="68,719,476,736 voxels"):
        read_vdb(tmp_path / "odd.vdb", "vast")["vast"].to_coo()
    monkeypatch.setitem(sys.modules, "blosc", None)
    with pytest.raises(ti.TaichiRuntimeError, match=r"lanewise\[vdb\]"):
        read_vdb(tmp_path / "theirs.vdb")


def test_a_sparse_field_comes_back_with_the_same_active_cells(arch, tmp_path):
    field, cells, values = scattered(ti.math.vec3)
    path = write_vdb({"v": field}, tmp_path / "new/folder/v", origin=1, spacing=0.5)
    grid = read_vdb(path)["v"]
    assert (path.name, grid.origin, grid.spacing, grid.active_count) == ("v.vdb", (1,) * 3, (0.5,) * 3, len(cells))
    assert table(*grid.to_field().to_coo()) == table(cells, values)


def test_elements_that_openvdb_lacks(tmp_path):
    ti.init(ti.cpu)
    members = {"m": ti.math.mat2, "v": ti.math.vec2, "n": ti.u32, "h": ti.f16, "d": ti.f64, "s": ti.i8}
    field = ti.Struct.field(members, shape=(2, 3), offset=(-1, 7))
    field[0, 8] = {"m": [[1, 2], [3, 4]], "v": [5, 6], "n": 2**32 - 1, "h": 0.5, "d": 0.1, "s": -3}
    grids = read_vdb(write_vdb(field, tmp_path / "all"))
    found = {name: next(row[3:] for row in table(*one.to_coo()) if row[:2] == [0, 8]) for name, one in grids.items()}
    matrix = {"m.0.0": [1], "m.0.1": [2], "m.1.0": [3], "m.1.1": [4]}
    assert found == {**matrix, "v": [5, 6, 0], "n": [2**32 - 1], "h": [0.5], "d": [0.1], "s": [-3]}
    field.v.fill(0)
    grids["v"].copy_to(field.v)
    assert field.v[0, 8].to_list() == [5, 6]
    with pytest.raises(IndexError, match="out of range"):
        grids["d"].copy_to(ti.field(ti.f64, (2, 3)))


def test_a_file_that_is_cut_short_or_damaged(tmp_path):
    path = write_vdb(np.ones((9, 8, 8), np.float32), tmp_path / "whole")
    data = path.read_bytes()
    for end in (*range(0, 400, 7), *range(400, len(data), 499), len(data) - 1):
        path.write_bytes(data[:end])
        with pytest.raises(ValueError, match=r"cut short|not an OpenVDB"):
            read_vdb(path)
    path.write_bytes(data[:-6] + bytes(6))
    with pytest.raises(ValueError, match="damaged"):
        read_vdb(path)
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"no grid 'heat'\. It has: 'density'"):
        read_vdb(path, "heat")


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        (np.ones(5), {}, "2D or 3D"),
        ({}, {}, "at least one"),
        ({"a\0": np.ones((2, 2))}, {}, "printable"),
        (np.ones((2, 2)), {"spacing": 0}, "positive"),
        (np.ones((2, 2)), {"origin": (0, 0, np.nan)}, "finite"),
        (np.ones((2, 2)), {"grid_class": "smoke"}, "fog volume"),
        (np.ones((2, 2)), {"background": {"heat": 1}}, "no field 'heat'"),
        (np.ones((2, 2), int), {"background": 0.5}, "cannot be 0.5"),
        (np.full((2, 2), np.nan), {"grid_class": "level set"}, "not finite"),
    ],
)
def test_bad_input_leaves_no_file(tmp_path, fields, options, message):
    with pytest.raises(ValueError, match=message):
        write_vdb(fields, tmp_path / "bad", **options)
    assert not list(tmp_path.iterdir())
