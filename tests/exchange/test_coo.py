import numpy as np
import pytest

import lanewise as ti
from lanewise._data import coo


def test_blocks_come_out_whole_and_in_row_major_order(arch, monkeypatch):
    monkeypatch.setattr(coo, "BATCH", 100)
    x = ti.Vector.field(2, ti.i32)
    ti.root.pointer(ti.ij, (5, 4)).dense(ti.ij, (3, 2)).place(x, offset=(-6, 1))
    assert [part.shape for part in x.to_coo()] == [(0, 2), (0, 2)]
    x.from_coo([[7, 8], [-6, 1], [-5, 3]], [[1, 2], [3, 4], [5, 6]])
    coords, values = x.to_coo()
    assert coords.tolist() == [[i, j] for i in (-6, -5, -4) for j in (1, 2, 3, 4)] + [
        [i, j] for i in (6, 7, 8) for j in (7, 8)
    ]
    np.testing.assert_array_equal(values, x.to_numpy()[coords[:, 0] + 6, coords[:, 1] - 1])
    assert (x[7, 8].to_list(), x[-5, 3].to_list(), values.sum()) == ([1, 2], [5, 6], 21)


def test_a_vast_domain_costs_only_its_cells(arch):
    x = ti.field(ti.f32)
    ti.root.hash(ti.ijk, 1 << 28, capacity=1024).bitmasked(ti.ijk, 4).place(x)
    coords = np.random.default_rng(1).integers(0, 1 << 30, (500, 3))
    x.from_coo(coords, np.arange(500))
    found, values = x.to_coo()
    assert list(zip(found.tolist(), values.tolist())) == sorted(zip(coords.tolist(), range(500)))


def test_structs_in_lists(arch):
    x = ti.Struct.field({"id": ti.i32, "at": ti.math.vec2})
    ti.root.pointer(ti.j, 4).dynamic(ti.i, 100).place(x)
    x.from_coo([[1, 3]], {"id": [9], "at": [[0.5, 2]]})
    coords, values = x.to_coo()
    assert coords.tolist() == [[0, 3], [1, 3]]
    assert (values["id"].tolist(), values["at"].tolist()) == ([0, 9], [[0, 0], [0.5, 2]])


def test_every_cell_of_a_dense_field_is_active(arch):
    x, single = ti.field(ti.i32, (2, 2)), ti.field(ti.f32, ())
    x.from_coo(np.array([[1, 0]], np.uint8), [2.9])
    x.from_coo([], [])
    single.from_coo(np.zeros((1, 0), int), [3])
    assert [part.tolist() for part in x.to_coo()] == [[[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 2, 0]]
    assert [part.tolist() for part in single.to_coo()] == [[[]], [3]]


@pytest.mark.parametrize(
    ("coords", "values", "error", "cause"),
    [
        ([[0, 0], [8, 0]], [1, 2], IndexError, r"\[8, 0\] is out of range"),
        ([[0, 0], [2**32, 0]], [1, 2], IndexError, "out of range"),
        ([[0, -1]], [1], IndexError, "axis 1 covers 0:8"),
        ([[1, 2], [3, 3], [1, 2]], [1, 2, 3], ValueError, r"\[1, 2\] is given more than once"),
        ([[0.5, 0]], [1], TypeError, "integers"),
        ([0, 0], [1], ValueError, r"\(n, 2\)"),
        ([[0, 0]], [1, 2], ValueError, "shape"),
    ],
)
def test_bad_cells_are_refused_before_any_is_set(coords, values, error, cause):
    ti.init(ti.cpu)
    x = ti.field(ti.i32)
    ti.root.bitmasked(ti.ij, 8).place(x)
    with pytest.raises(error, match=cause):
        x.from_coo(coords, values)
    assert not x.to_numpy().any()
