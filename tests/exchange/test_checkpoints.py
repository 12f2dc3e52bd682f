import json
import os
from pathlib import Path

import numpy as np
import pytest

import lanewise as ti
from lanewise._data import coo

VERSION_1 = Path(__file__).with_name("version-1.npz")
VERSION_2 = Path(__file__).with_name("version-2.npz")
VALUES = {
    "frame": 12,
    "huge": -(3**100),
    "time": 0.1,
    "done": True,
    "phase": 1 - 2j,
    "label": "größe",
    "dt": np.float32(0.5),
    "wide": np.float64(-0.0),
    "history": np.arange(6, dtype=np.int16).reshape(2, 3),
    "single": np.array(4.0),
}
LAYOUTS = {
    "pointer": lambda: ti.root.pointer(ti.ij, (5, 3)).dense(ti.ij, (3, 5)),
    "bitmasked": lambda: ti.root.dense(ti.i, 15).bitmasked(ti.j, 15),
    "hash": lambda: ti.root.hash(ti.j, 5, capacity=5).pointer(ti.i, 5).bitmasked(ti.ij, 3),
    "dynamic": lambda: ti.root.pointer(ti.i, 15).dynamic(ti.j, 40, chunk_size=16),
}


@ti.kernel
def mark(node: ti.template(), marks: ti.types.ndarray()):
    for I in ti.grouped(node):
        marks[I] = 1


@ti.kernel
def activate_last(node: ti.template()):
    ti.activate(node, [extent - 1 for extent in node.shape])


@ti.kernel
def draw() -> ti.u32:
    return ti.random(ti.u32)


def state_of(x):
    """The values, and the activity of every node above."""
    found, node = [x.to_numpy().tolist()], x.parent()
    while node != ti.root:
        mark(node, marks := np.zeros(node.shape, np.int32))
        found.append(marks.tolist())
        node = node.parent()
    return found


def scatter_randomly(x, seed):
    rng = np.random.default_rng(seed)
    cells = np.unique(rng.integers(0, (x.shape[0] - 3, x.shape[1] - 5), (6, 2)), axis=0)
    x.from_coo(cells, rng.integers(0, 3, (len(cells), 2)))  # a cell may be active and zero


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_values_and_activity_come_back(arch, layout, tmp_path):
    x, node = ti.Vector.field(2, ti.f32), layout()
    node.place(x)
    ti.save(tmp_path / "empty", x=x)
    empty = state_of(x)
    scatter_randomly(x, 1)
    activate_last(node.parent())  # with nothing active beneath it
    ti.save(tmp_path / "state.npz", x=x)
    saved = state_of(x)
    scatter_randomly(x, 2)
    for name, expected in [("state.npz", saved), ("empty", empty), ("state.npz", saved)]:
        assert state_of(x) != expected
        ti.load(tmp_path / name, x=x)
        assert state_of(x) == expected


def test_dense_data_of_every_kind_loads_into_any_layout(arch, tmp_path):
    def declare(**layout):
        return {
            "path": ti.Matrix.field(2, 3, ti.f32, (4, 5), offset=(-1, 2), **layout),
            "größe": ti.field(ti.u8, ()),
            "file": ti.Vector.ndarray(3, ti.i16, 7),
            "s": ti.Struct.field({"on": ti.u1, "w": ti.f32}, shape=3).on,
        }

    old, new = declare(), declare(order="ji", layout=ti.Layout.SOA)
    for x in old.values():
        x.from_numpy(np.random.default_rng(0).integers(1, 100, x.to_numpy().shape))
    ti.save(tmp_path / "a.npz", **old)
    ti.load(str(tmp_path / "a.npz"), **new)
    with np.load(tmp_path / "a.npz", allow_pickle=False) as arrays:
        for name, x in old.items():
            assert x.to_numpy().tolist() == new[name].to_numpy().tolist() == arrays[name].tolist()


def test_fields_that_share_a_node_can_be_loaded_one_by_one(arch, tmp_path, monkeypatch):
    monkeypatch.setattr(coo, "BATCH", 32)
    s, v = ti.Struct.field({"a": ti.i32, "b": ti.f32}), ti.Vector.field(2, ti.i32)
    shared = ti.root.pointer(ti.i, 4)
    shared.dense(ti.i, 2).place(s, v.get_scalar_field(0))
    ti.root.bitmasked(ti.i, 8).place(v.get_scalar_field(1))
    s.a[1], s.b[4], v[5] = 1, 2, (3, 4)
    ti.save(tmp_path / "a.npz", s=s, v=v)
    s.a[7], s.b[4], v[5], v[0] = 9, 9, (9, 9), (9, 9)
    ti.load(tmp_path / "a.npz", s=s)
    assert v[5].to_list() == [9, 9]
    ti.load(tmp_path / "a.npz", v=v)
    assert (s.a.to_coo()[0].ravel().tolist(), s.a[1], s.b[4]) == ([0, 1, 4, 5], 1, 2)
    assert (v.to_numpy().sum(), v[5].to_list()) == (7, [3, 4])


def declare_version_1(capacity=8):
    fields = {"grid": ti.Vector.field(2, ti.f32), "lists": ti.field(ti.i32), "step": ti.field(ti.i32, ())}
    ti.root.hash(ti.ij, 1 << 20, capacity=capacity).bitmasked(ti.ij, 2).dense(ti.j, 2).place(
        fields["grid"], offset=(-4, 0)
    )
    ti.root.pointer(ti.i, 3).dynamic(ti.j, 50).place(fields["lists"])
    return fields


def assert_is_version_1(fields):
    assert [part.tolist() for part in fields["grid"].to_coo()] == [
        [[-3, 2], [-3, 3], [1_000_000, 6], [1_000_000, 7]],
        [[0, 0], [1.5, -2], [3, 4], [0, 0]],
    ]
    assert [part.tolist() for part in fields["lists"].to_coo()] == [[[2, 0], [2, 1], [2, 2]], [7, 0, 8]]
    assert fields["step"][None] == 1234


def test_a_file_of_version_1_loads_and_is_written_again(arch, tmp_path):
    fields = declare_version_1()
    ti.load(VERSION_1, **fields)
    assert_is_version_1(fields)
    ti.save(tmp_path / "again.npz", **fields)
    with np.load(VERSION_1) as old, np.load(tmp_path / "again.npz") as new:
        assert json.loads(old["@header"].item())["fields"] == json.loads(new["@header"].item())["fields"]
        assert old.files == new.files
        assert all(old[name].tolist() == new[name].tolist() for name in old.files[1:])


def test_a_file_of_version_2_loads_and_is_written_again(arch, tmp_path):
    fields = declare_version_1()
    values = ti.load(VERSION_2, **fields)
    assert_is_version_1(fields)
    assert repr(values) == repr(VALUES)
    ti.save(tmp_path / "again.npz", **fields, **values)
    with np.load(VERSION_2) as old, np.load(tmp_path / "again.npz") as new:
        assert {name: old[name].tolist() for name in old} == {name: new[name].tolist() for name in new}
    resumed = draw()
    ti.init(arch=arch, random_seed=7)
    assert resumed == [draw() for _ in range(3)][2]


def rewritten(path, **changes):
    with np.load(VERSION_1) as arrays:
        np.savez_compressed(path, **{name: changes.get(name, lambda a: a)(arrays[name]) for name in arrays})
    return path


def test_a_file_may_be_compressed_and_of_either_byte_order(tmp_path):
    fields = declare_version_1()
    swapped = dict.fromkeys(["grid", "@cells0"], lambda a: a.astype(a.dtype.newbyteorder(">"), order="F"))
    ti.load(rewritten(tmp_path / "a.npz", **swapped), **fields)
    assert_is_version_1(fields)


def test_damage_is_refused_or_harmless(tmp_path):
    fields, whole, path = declare_version_1(), VERSION_1.read_bytes(), tmp_path / "a.npz"
    ti.load(VERSION_1, **fields)
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(ti.TaichiRuntimeError, match=r"cut short|empty"):
            ti.load(path, **fields)
    refusals = 0
    for position in range(0, len(whole), 5):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x11]) + whole[position + 1 :])
        fields["step"][None] = 0
        try:
            ti.load(path, **fields)
        except ti.TaichiRuntimeError:
            refusals += 1
            assert fields["step"][None] == 0
            fields["step"][None] = 1234
        assert_is_version_1(fields)
    assert refusals > len(whole) // 10


def later_version(header):
    return np.array(json.dumps({**json.loads(header.item()), "version": 3}).encode())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"@header": later_version}, "version 3"),
        ({"@header": lambda a: np.array(b"[]")}, "header is damaged"),
        ({"@cells1": lambda a: a + (1 << 30)}, "cells outside"),
        ({"@cells1": lambda a: a[:, :1]}, "not a list of cells"),
        ({"step": lambda a: a.astype(float)}, "step is float64"),
        ({"lists": lambda a: a[1:]}, "its header says"),
        ({"step": lambda a: a.astype(object)}, "allow_pickle"),
    ],
)
def test_contents_that_do_not_add_up_are_refused(tmp_path, changes, cause):
    fields = declare_version_1()
    with pytest.raises(ti.TaichiRuntimeError, match=cause):
        ti.load(rewritten(tmp_path / "a.npz", **changes), **fields)
    assert len(fields["grid"].to_coo()[0]) == 0


def test_fields_that_do_not_match_are_refused(tmp_path):
    fields, pointed = declare_version_1(), ti.field(ti.i32)
    ti.root.pointer(ti.i, 3).bitmasked(ti.j, 50).place(pointed)
    for others, cause in [
        ({"time": fields["step"]}, "no field time. It has: grid, lists, step"),
        ({"step": ti.field(ti.f32, ())}, "step has the type i32 in the file, and f32 in this program"),
        ({"step": ti.field(ti.i32, 2)}, r"the shape \(\) in the file, and \(2,\)"),
        ({"step": ti.Vector.field(2, ti.i32, ())}, "elements of the shape"),
        ({"lists": pointed}, r"dynamic \(3, 50\) .* in the file, .* bitmasked"),
        ({"grid": declare_version_1(capacity=1)["grid"]}, "needs 2 blocks .* larger capacity"),
    ]:
        with pytest.raises(ti.TaichiRuntimeError, match=cause):
            ti.load(VERSION_1, **fields | others)
    assert (len(fields["grid"].to_coo()[0]), fields["step"][None]) == (0, 0)

    np.savez(tmp_path / "plain.npz", step=3)
    with pytest.raises(ti.TaichiRuntimeError, match="did not write it"):
        ti.load(tmp_path / "plain.npz", **fields)
    with pytest.raises(ti.TaichiRuntimeError, match=r"not a \.npz file"):
        ti.load(__file__, **fields)
    with pytest.raises(FileNotFoundError):
        ti.load(tmp_path / "missing.npz", **fields)


def test_fields_that_were_active_apart_cannot_share_a_node(tmp_path):
    a, b, c, d = (ti.field(ti.i32) for _ in range(4))
    for fields in (a, b, [c, d]):
        ti.root.pointer(ti.i, 4).place(fields)
    a[1] = b[2] = 1
    ti.save(tmp_path / "a.npz", a=a, b=b)
    with pytest.raises(ti.TaichiRuntimeError, match="different active cells"):
        ti.load(tmp_path / "a.npz", a=c, b=d)


def test_a_save_that_fails_keeps_the_old_file(tmp_path, monkeypatch):
    x, path = ti.field(ti.i32), tmp_path / "a.npz"
    ti.root.dynamic(ti.i, 4).place(x)
    ti.save(path, x=x)
    old = path.read_bytes()

    @ti.kernel
    def overfill():
        for n in range(9):
            x[()].append(n)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    overfill()
    with pytest.raises(ti.TaichiRuntimeError, match="is full"):
        ti.save(path, x=x)
    for fields in (
        {},
        {"x": [3]},
        {"x": np.ma.array([3])},
        {"x": np.array([None])},
        {"restore_random": x},
        {"../x": x},
    ):
        with pytest.raises(TypeError):
            ti.save(path, **fields)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*a\.npz'"):
        ti.save(path, x=x)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (old, ["a.npz"])


def test_what_a_killed_save_left_long_ago_is_removed(tmp_path):
    old, recent = (tmp_path / f"a[1].npz.{digit * 12}.partial" for digit in "01")
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    ti.save(tmp_path / "a[1].npz", x=ti.field(ti.i32, 1))
    assert (old.exists(), recent.exists()) == (False, True)


@pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and permissions")
def test_a_save_keeps_links_and_permissions_and_replaces_only_files(tmp_path):
    x, file, link, pipe = ti.field(ti.i32, ()), tmp_path / "a.npz", tmp_path / "latest.npz", tmp_path / "pipe"
    file.touch(mode=0o600)
    link.symlink_to(file)
    ti.save(link, x=x)
    assert (link.is_symlink(), file.stat().st_mode & 0o777, file.read_bytes()[:2]) == (True, 0o600, b"PK")
    os.mkfifo(pipe)
    for path in (pipe, tmp_path):
        with pytest.raises(OSError, match="not a regular file"):
            ti.save(path, x=x)
    (tmp_path / "plain").touch()
    with pytest.raises(OSError, match=r"plain/a\.npz'"):
        ti.save(tmp_path / "plain" / "a.npz", x=x)


def test_stale_cells_go_in_a_domain_of_over_2_to_the_63_cells(tmp_path):
    x = ti.field(ti.i32)
    ti.root.hash(ti.ijk, 2**30, capacity=16).place(x)
    saved = [[0, 0, 256], [5, 2**29, 1], [2**30 - 2, 0, 0]]
    x.from_coo(saved, [1, 2, 3])
    ti.save(tmp_path / "x.npz", x=x)
    x.from_coo([[0, 0, 0], [0, 0, 256], [5, 2**29, 0], [2**30 - 1, 0, 0]], [9] * 4)
    ti.load(tmp_path / "x.npz", x=x)
    assert [part.tolist() for part in x.to_coo()] == [saved, [1, 2, 3]]


def test_a_resumed_run_draws_what_an_uninterrupted_one_does(init, tmp_path):
    init(random_seed=42)
    uninterrupted = [draw() for _ in range(5)]
    drawn, path = [], tmp_path / "a.npz"
    for leg, options in enumerate([{"random_seed": 42}, {}, {"random_seed": 42}, {}, {}]):
        init(**options)
        if leg:
            draw()  # as a program's setting up may
            assert ti.load(path) == {"leg": leg - 1}
        drawn.append(draw())
        ti.save(path, leg=leg)
    assert drawn == uninterrupted


def test_runs_with_seeds_of_their_own_branch_from_a_checkpoint(tmp_path):
    ti.init(random_seed=2)
    drawn = {draw()}
    ti.save(tmp_path / "a.npz", step=1)
    for seed in range(4):
        ti.init(random_seed=seed)
        ti.load(tmp_path / "a.npz")
        drawn.add(draw())
    assert len(drawn) == 5


def test_the_random_state_can_be_left_alone(tmp_path):
    expected = [draw() for _ in range(4)]
    ti.init()
    ti.save(tmp_path / "a.npz", step=1)
    assert draw() == expected[0]
    ti.load(tmp_path / "a.npz", restore_random=False)
    assert draw() == expected[1]
    ti.load(VERSION_1, **declare_version_1())
    assert draw() == expected[2]
    with pytest.raises(ti.TaichiRuntimeError):
        ti.load(tmp_path / "a.npz", x=ti.field(ti.i32, 1))
    assert draw() == expected[3]


def test_numbers_come_back_with_their_types_and_arrays_are_filled(tmp_path):
    values = VALUES | {"nan": float("nan"), "top": 2**64 - 1, "empty": np.zeros((0, 2)), "turned": VALUES["history"].T}
    ti.save(tmp_path / "a.npz", **values)
    assert repr(ti.load(tmp_path / "a.npz")) == repr(values)
    whole = np.zeros((2, 6), np.int16)
    loaded = ti.load(tmp_path / "a.npz", frame=0, history=(view := whole[:, ::2]))
    assert loaded["frame"] == 12 and loaded["history"] is view
    assert whole.tolist() == [[0, 0, 1, 0, 2, 0], [3, 0, 4, 0, 5, 0]]


def test_values_that_do_not_match_are_refused():
    history = np.zeros((2, 3), np.int16)
    for others, cause in [
        ({"frames": 0}, "no value frames. It has: grid, lists, step, frame"),
        ({"step": 0}, "step is a field"),
        ({"frame": ti.field(ti.i32, ())}, "frame is no field"),
        ({"single": np.zeros(2)}, r"float64 \(\) in the file, and float64 \(2,\)"),
        ({"single": np.zeros((), np.float32)}, "and float32"),
        ({"single": np.broadcast_to(0.0, ())}, "read-only"),
    ]:
        with pytest.raises(ti.TaichiRuntimeError, match=cause):
            ti.load(VERSION_2, history=history, **others)
    assert not history.any()


SHARED_NODES = LAYOUTS | {
    "lists in a hash": lambda: ti.root.hash(ti.i, 5, capacity=5).bitmasked(ti.i, 3).dynamic(ti.j, 40, chunk_size=16),
    "lists along the first axis": lambda: ti.root.dense(ti.j, 15).dynamic(ti.i, 40),
}


@pytest.mark.parametrize("layout", SHARED_NODES.values(), ids=SHARED_NODES)
def test_siblings_keep_their_values_in_cells_that_stay_active(arch, layout, tmp_path):
    x, sibling = ti.Vector.field(2, ti.f32), ti.field(ti.i32)
    component = (vector := ti.Vector.field(3, ti.i32)).get_scalar_field(1)
    layout().place(x, sibling, vector, offset=(0, 0))
    del vector
    for seed in (1, 2):
        scatter_randomly(x, seed)
    ti.save(tmp_path / "x.npz", x=x)
    saved, staying = state_of(x), x.to_coo()[0]
    scatter_randomly(x, 3)
    for row in range(0, 15, 2):
        x[row, 14] = x[14, row] = (1, 1)
    numbers = np.arange(1, np.prod(x.shape) + 1).reshape(x.shape)
    sibling.from_numpy(numbers)
    component.from_numpy(-numbers)
    ti.load(tmp_path / "x.npz", x=x)
    expected = np.zeros_like(numbers)
    expected[*staying.T] = numbers[*staying.T]
    assert state_of(x) == saved
    assert sibling.to_numpy().tolist() == (-component.to_numpy()).tolist() == expected.tolist()
