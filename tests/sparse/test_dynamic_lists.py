"""Dynamic nodes: lists that grow by appending."""

import numpy as np
import pytest
from sparse_helpers import KINDS, placed, top_node, visited

import lanewise as ti


@ti.kernel
def length(x: ti.template(), i: ti.i32) -> ti.i32:
    return x[i].length()


@pytest.mark.parametrize("chunk_size", [None, 1, 3, 32])
def test_append_returns_the_old_length(arch, chunk_size):
    lists = ti.root.dense(ti.i, 3).dynamic(ti.j, 700, chunk_size=chunk_size)
    x, slots = placed(lists), ti.field(ti.i32, 1500)

    @ti.kernel
    def run() -> ti.i32:
        for k in range(1500):
            if k % 2:
                slots[k] = x[k % 3].append(k)
            else:
                slots[k] = ti.append(lists, k % 3, k)
        return ti.length(lists, 1) + x[2].length()

    assert run() == 1000
    k = np.arange(1500)
    np.testing.assert_array_equal(x.to_numpy()[k % 3, slots.to_numpy()], k)
    assert visited(x) == list(np.ndindex(3, 500))


def test_a_single_list(arch):
    node = ti.root.dynamic(ti.i, 100, chunk_size=8)
    x = placed(node, ti.f32)

    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        ti.deactivate(node, [])
        for k in range(n):
            ti.append(node, [], k)
        x.append(0.5)
        return ti.length(node, []) + x.length()

    assert (run(50), run(3)) == (102, 8)
    assert (sorted(x.to_numpy()[:4]), x[4]) == ([0, 0.5, 1, 2], 0)


def test_writing_a_slot_raises_the_length_and_gaps_read_zero(arch):
    x = placed(ti.root.dense(ti.i, 2).dynamic(ti.j, 40, chunk_size=4))

    @ti.kernel
    def clear(i: ti.i32):
        x[i].deactivate()

    for slot in range(30):
        x[1, slot] = 9
    clear(1)
    assert (length(x, 1), x[1, 3], x[0, 39]) == (0, 0, 0)
    x[1, 17], x[1, 2] = 4, 5
    assert (length(x, 0), length(x, 1)) == (0, 18)
    assert visited(x) == [(1, slot) for slot in range(18)]
    assert x.to_numpy()[1].tolist() == [{17: 4, 2: 5}.get(slot, 0) for slot in range(40)]


@pytest.mark.parametrize("kind", KINDS)
def test_lists_under_a_sparse_node(arch, kind):
    top = top_node(kind, ti.i, 5)
    x = placed(top.dynamic(ti.j, 20, chunk_size=4))

    @ti.kernel
    def run(n: ti.i32):
        ti.deactivate(top, 3)
        for k in range(n):
            x[1 + 2 * (k % 2)].append(n)

    assert (length(x, 3), visited(top)) == (0, [])
    run(18)
    run(4)
    assert (length(x, 1), length(x, 3), visited(top)) == (11, 2, [1, 3])
    assert x.to_numpy().sum(axis=1).tolist() == [0, 9 * 18 + 8, 0, 8, 0]


def test_lists_of_vectors_and_structs(arch):
    Hit = ti.types.struct(cell=ti.u8, at=ti.types.vector(2, ti.f32), other=ti.i16)
    hits, points = Hit.field(), ti.Vector.field(3, ti.i32)
    grid = ti.root.dense(ti.ij, 2)
    grid.dynamic(ti.k, 8, chunk_size=2).place(hits)
    grid.dynamic(ti.k, 8, chunk_size=2).place(points)

    @ti.kernel
    def run():
        for i, j in ti.ndrange(2, 2):
            for k in range(3):
                hits[i, j].append(Hit(k, [i, j + 0.5], -k))
                points[ti.Vector([i, j])].append(ti.Vector([i, j, k]))

    run()
    assert hits[1, 0, 2].to_dict() == {"cell": 2, "at": [1, 0.5], "other": -2}
    np.testing.assert_array_equal(points.to_numpy()[:, :, :3], np.moveaxis(np.indices((2, 2, 3)), 0, -1))


def test_one_loop_may_clear_and_refill_its_own_list(arch):
    x = placed(ti.root.dense(ti.i, 50).dynamic(ti.j, 16, chunk_size=2))

    @ti.kernel
    def rebuild(shift: ti.i32):
        for i in range(50):
            x[i].deactivate()
            for k in range((i + shift) % 16):
                x[i].append(k + shift)

    for shift in range(0, 200, 7):
        rebuild(shift)
    assert x.to_numpy().tolist() == [[(k + shift) * (k < (i + shift) % 16) for k in range(16)] for i in range(50)]


@pytest.mark.parametrize("debug", [False, True])
def test_a_full_list_stores_nothing_more_and_raises(init, debug):
    init(debug=debug)
    x = placed(ti.root.dense(ti.i, 3).dynamic(ti.j, 8, chunk_size=4))

    @ti.kernel
    def record(i: ti.i32, n: ti.i32, value: ti.i32):
        for _ in range(n):
            x[i].append(value)

    record(1, 6, 1)
    with pytest.raises(ti.TaichiRuntimeError, match="dynamic"):
        record(1, 200, 2)
        ti.sync()
    record(2, 8, 3)
    ti.sync()
    assert [length(x, i) for i in range(3)] == [0, 8, 8]
    assert x.to_numpy().tolist() == [[0] * 8, [1] * 6 + [2] * 2, [3] * 8]


def test_a_field_of_one_dimension_is_itself_a_list(arch):
    pair = ti.types.struct(a=ti.i32, b=ti.f32)
    pairs, springs = pair.field(), ti.Struct.field({"length": ti.f32}, shape=2)
    ti.root.dynamic(ti.i, 64, chunk_size=4).place(pairs)

    @ti.kernel
    def refill(count: ti.i32) -> ti.i32:
        pairs.deactivate()
        for k in range(count):
            pairs.append(pair(k, 0.5))
        return pairs.length()

    @ti.kernel
    def misuse():
        springs.deactivate()

    assert (refill(9), refill(5)) == (9, 5)
    assert sorted(pairs.a.to_numpy()[:5]) == [0, 1, 2, 3, 4]
    assert springs.length.shape == (2,)
    with pytest.raises(ti.TaichiTypeError, match="under a dynamic node"):
        misuse()


def test_a_struct_for_visits_the_chunks_that_a_write_has_skipped(arch):
    x = ti.field(ti.i32)
    ti.root.dense(ti.i, 3).dynamic(ti.j, 64, chunk_size=4).place(x)

    @ti.kernel
    def write_then_count() -> ti.i32:
        for i, n in ti.ndrange(3, 2):
            x[i, 20 * i + 9 * n] = 1
        count = 0
        for _ in ti.grouped(x):
            count += 1
        return count

    assert write_then_count() == 10 + 30 + 50


@pytest.mark.parametrize("lengths", [(0, 0, 0), (5, 0, 3), (2048, 7, 2049), (9, 4100, 0)], ids=str)
def test_a_loop_over_long_chunks_visits_each_item_and_goes_no_further_than_the_fullest(arch, lengths):
    items, total = ti.field(ti.i32), ti.field(ti.i32, 3)
    ti.root.dense(ti.i, 3).dynamic(ti.j, 8192, chunk_size=2048).place(items)

    @ti.kernel
    def grow(row: ti.i32, count: ti.i32):
        for _ in range(count):
            items[row].append(1)

    @ti.kernel
    def visit():
        for i, j in items:
            total[i] += items[i, j] + j

    grow(0, 1), visit(), total.fill(0)
    for row, length in enumerate(lengths):
        grow(row, length)
    visit()
    assert total.to_numpy().tolist() == [n * (n + 1) // 2 for n in (lengths[0] + 1, *lengths[1:])]
    assert "list measurement" in ti.inspect(visit).ir
