"""What activates a cell, what deactivates it, and what it holds afterwards."""

import dataclasses

import numpy as np
import pytest
from sparse_helpers import KINDS, placed, top_node, visited

import lanewise as ti
from lanewise._runtime.context import current


@ti.kernel
def deactivate(node: ti.template(), i: ti.i32):
    ti.deactivate(node, i)


@ti.kernel
def is_active(node: ti.template(), i: ti.i32) -> ti.i32:
    return ti.is_active(node, [i])


@pytest.mark.parametrize("kind", KINDS)
def test_reads_activate_nothing_and_any_write_activates_the_block(arch, kind):
    blocks = top_node(kind, ti.i, 6)
    cells = blocks.dense(ti.i, 4)
    x, sibling = placed(cells), placed(cells, ti.f32)

    @ti.kernel
    def run() -> ti.i32:
        total = 0
        for i in range(24):
            total += x[i]
        x[5] = 0
        x[12] += 0
        return total

    assert (x[20], run()) == (0, 0)
    x[23] = 0
    assert visited(blocks) == [1, 3, 5]
    assert visited(sibling) == [4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23]


@pytest.mark.parametrize("kind", KINDS)
def test_a_deactivated_cell_reads_zero_and_comes_back_zero(arch, kind):
    node = top_node(kind, ti.i, 70)
    x, v = placed(node), ti.Vector.field(3, ti.u8)
    node.place(v)

    @ti.kernel
    def deposit(stride: ti.i32):
        for i in range(70):
            if i % stride == 0:
                x[i] += 100 + stride
                v[i] += ti.u8(stride)

    for stride in (1, 7, 2, 13):
        deposit(stride)
        deactivate(node, 0)
        assert (x[0], is_active(node, 0), is_active(node, stride)) == (0, 0, 1)
        x[0] += 1
        expected = np.zeros(70, int)
        expected[stride::stride] = stride
        np.testing.assert_array_equal(v.to_numpy(), np.stack([expected] * 3, axis=1))
        assert x.to_numpy().tolist() == [1] + [100 + value if value else 0 for value in expected[1:]]
        node.deactivate_all()


@pytest.mark.parametrize("outer", KINDS)
@pytest.mark.parametrize("inner", ["pointer", "bitmasked"])
def test_activation_reaches_up_and_deactivation_reaches_down(arch, outer, inner):
    top = top_node(outer, ti.i, 3)
    middle = getattr(top, inner)(ti.i, 5)
    x = placed(middle.dense(ti.i, 2))

    @ti.kernel
    def activate(i: ti.i32):
        ti.activate(middle, [i])

    activate(7)
    assert (visited(top), visited(middle), visited(x)) == ([1], [7], [14, 15])
    deactivate(middle, 7)
    assert (visited(top), visited(x)) == ([1], [])
    x[10], x[19], x[20] = 1, 2, 3
    deactivate(top, 1)
    assert (is_active(middle, 5), x[10], visited(middle)) == (0, 0, [10])
    activate(9)
    assert (visited(middle), x.to_numpy().sum()) == ([9, 10], 3)


@pytest.mark.parametrize("kind", KINDS)
def test_serial_code_may_activate_and_deactivate_one_node(arch, kind):
    node = top_node(kind, ti.i, 4)
    x = placed(node)

    @ti.kernel
    def run() -> ti.i32:
        seen = 0
        ti.loop_config(serialize=True)
        for k in range(300):
            x[k % 3] += 5
            seen += x[k % 3] + ti.is_active(node, k % 3)
            ti.deactivate(node, k % 3)
            seen += 1000 * (x[k % 3] + ti.is_active(node, k % 3))
        x[1] += 2
        return seen

    assert (run(), visited(x), x[1]) == (1800, [1], 2)


@pytest.mark.parametrize("kind", ["pointer", "hash"])
def test_one_parallel_loop_may_not_activate_and_deactivate_one_node(kind):
    ti.init(ti.cpu)
    node = top_node(kind, ti.i, 8)
    x = placed(node)

    @ti.kernel
    def run():
        for i in range(4):
            ti.deactivate(node, i)
            x[i + 4] = 1

    with pytest.raises(ti.TaichiCompilationError, match="deactivate"):
        run()


def test_a_loop_may_do_both_to_a_bitmasked_node(arch):
    node = ti.root.bitmasked(ti.i, 200)
    x = placed(node)

    @ti.kernel
    def move(parity: ti.i32):
        for i in range(100):
            ti.deactivate(node, 2 * i + parity)
            x[2 * i + 1 - parity] += i

    move(0)
    move(1)
    assert visited(x) == list(range(0, 200, 2))
    assert x.to_numpy().tolist() == [0 if i % 2 else i // 2 for i in range(200)]


def test_a_loop_may_write_its_own_cell_and_deactivate_it(arch):
    node = ti.root.pointer(ti.i, 40)
    x = placed(node)

    @ti.kernel
    def age():
        for i in x:
            x[i] -= 1
            if x[i] == 0:
                ti.deactivate(node, i)

    for i in range(40):
        x[i] = 1 + i % 3
    age()
    age()
    assert visited(x) == list(range(2, 40, 3))


def test_many_iterations_may_deactivate_one_block(arch):
    top = ti.root.pointer(ti.i, 4)
    x = placed(top.pointer(ti.i, 4).dense(ti.i, 16))

    @ti.kernel
    def cycle(value: ti.i32):
        for i in range(256):
            x[i] += value + i
        for i in x:
            if i >= 64:
                ti.deactivate(top, ti.rescale_index(x, top, [i]))
        for i in range(128, 256):
            x[i] += i

    cycle(1)
    cycle(2)
    i = np.arange(256)
    np.testing.assert_array_equal(x.to_numpy(), np.where(i < 64, 3 + 2 * i, np.where(i < 128, 0, i)))


@pytest.mark.parametrize("kind", KINDS)
def test_racing_first_writes_lose_nothing(arch, kind):
    top = top_node(kind, ti.ij, (3, 5))
    x = placed(top.pointer(ti.ij, 2).bitmasked(ti.ij, 3))

    @ti.kernel
    def scatter(cells: ti.types.ndarray()):
        for k in range(cells.shape[0]):
            x[cells[k, 0], cells[k, 1]] += 1

    for seed in range(4):
        cells = np.random.default_rng(seed).integers(0, x.shape, (30000, 2), dtype=np.int32)
        expected = np.zeros(x.shape, np.int32)
        np.add.at(expected, tuple(cells.T), 1)
        scatter(cells)
        np.testing.assert_array_equal(x.to_numpy(), expected)
        top.deactivate_all()


def test_threads_that_give_up_waiting_for_a_block_lose_nothing(arch, monkeypatch):
    target = current().device.target
    monkeypatch.setattr(target, "capabilities", dataclasses.replace(target.capabilities, patience=1))
    top = ti.root.pointer(ti.i, 1 << 16)
    x = placed(top.dense(ti.i, 2))

    @ti.kernel
    def scatter():
        for k in range(20_000):
            x[k % 500 * 2] += 1

    for _ in range(4):
        scatter()
        assert visited(top) == list(range(500))
        np.testing.assert_array_equal(x.to_numpy()[:1000:2], 40)
        top.deactivate_all()


@pytest.mark.parametrize("kind", KINDS)
def test_no_activate_drops_writes_to_inactive_cells(arch, kind):
    node = top_node(kind, ti.i, 8)
    x = placed(node.dense(ti.i, 2))

    @ti.kernel
    def run():
        ti.no_activate(node)
        for i in range(16):
            x[i] = 5
            x[i] += 1

    x[4] = 1
    run()
    assert (visited(node), x[0], x[15]) == ([2], 0, 0)
    x[9] = 1
    assert x.to_numpy().tolist() == [0] * 4 + [6, 6, 0, 0, 0, 1] + [0] * 6


@pytest.mark.parametrize("kind", KINDS)
def test_outside_the_shape_reads_are_inactive_and_writes_are_dropped(arch, kind):
    node = top_node(kind, ti.ij, 3)
    x = placed(node.dense(ti.ij, 2))

    @ti.kernel
    def run() -> ti.i32:
        seen = 0
        for i, j in ti.ndrange((-9, 15), (-9, 15)):
            x[i, j] = 1
        for i, j in ti.ndrange((-9, 15), (-9, 15)):
            seen += x[i, j] + 1000 * ti.is_active(node, [i, j])
        return seen

    with pytest.warns(RuntimeWarning, match="out of range"):
        assert run() == 36 + 9000


def test_a_reduction_activates_its_target_only_if_something_is_added(arch):
    x = placed(ti.root.pointer(ti.i, 4))

    @ti.kernel
    def run(slot: ti.i32, limit: ti.i32):
        for i in range(500):
            if i < limit:
                x[slot] += i

    run(1, 0)
    run(2, 1)
    run(3, 100)
    assert (visited(x), x[3]) == ([2, 3], 4950)


def test_a_write_under_a_false_condition_activates_nothing(arch):
    x = placed(ti.root.pointer(ti.i, 64))

    @ti.kernel
    def run():
        for i in range(64):
            if i % 9 == 0:
                x[i] = i

    run()
    assert visited(x) == list(range(0, 64, 9))


@pytest.mark.parametrize("kind", KINDS)
def test_fill_and_from_numpy_touch_only_active_cells(arch, kind):
    x = placed(top_node(kind, ti.i, 4).dense(ti.i, 2))
    x[2] = 1
    x.fill(7)
    assert x.to_numpy().tolist() == [0, 0, 7, 7, 0, 0, 0, 0]
    x.from_numpy(np.arange(8, dtype=np.int32))
    assert (x.to_numpy().tolist(), visited(x)) == ([0, 0, 2, 3, 0, 0, 0, 0], [2, 3])


def test_copy_from_gives_the_values_of_the_source_whatever_was_active(arch):
    source, target, dense = placed(ti.root.pointer(ti.i, 4)), placed(ti.root.bitmasked(ti.i, 4)), ti.field(ti.i32, 4)
    source[1], target[2], dense[3] = 5, 6, 7
    target.copy_from(source)
    assert (target.to_numpy().tolist(), visited(target)) == ([0, 5, 0, 0], [1, 2])
    source.copy_from(dense)
    dense.copy_from(target)
    assert (source.to_numpy().tolist(), dense.to_numpy().tolist()) == ([0, 0, 0, 7], [0, 5, 0, 0])


@pytest.mark.parametrize("outer", KINDS)
def test_deactivate_all_where_levels_use_different_axes(arch, outer):
    rows = top_node(outer, ti.i, 8)
    columns = rows.bitmasked(ti.j, 16)
    x = placed(columns)
    for cleared, rows_left in [(columns, [0, 4, 5]), (rows, [])]:
        for cell in [(0, 10), (4, 2), (4, 3), (5, 0)]:
            x[cell] += 9
        assert x.to_numpy().sum() == 36
        cleared.deactivate_all()
        assert (visited(x), visited(rows), x.to_numpy().any()) == ([], rows_left, False)


def test_deactivate_all_snodes_clears_every_tree_and_keeps_dense_fields(arch):
    builder = ti.FieldsBuilder()
    a = placed(builder.dense(ti.i, 2).pointer(ti.i, 4))
    builder.finalize()
    b, dense = placed(ti.root.bitmasked(ti.i, 8)), ti.field(ti.i32, 8)
    a[5] = b[5] = dense[5] = 1
    c = placed(ti.root.dynamic(ti.i, 8))
    c[5] = 1
    ti.deactivate_all_snodes()
    assert (visited(a), visited(b), visited(c), dense[5]) == ([], [], [], 1)


@pytest.mark.parametrize("offset", [(-8, 100), (-(2**31), 2**31 - 12)])
def test_a_field_in_place_of_a_node_takes_its_own_indices(init, offset):
    init(debug=True)
    x, cells = ti.Vector.field(2, ti.i32), ti.root.pointer(ti.ij, 3).bitmasked(ti.ij, 4)
    cells.place(x, offset=offset)
    first, second = [offset[0] + 1, offset[1] + 11], [offset[0] + 9, offset[1]]
    x[tuple(first)] = [1, 2]

    @ti.kernel
    def is_active(where: ti.template(), index: ti.math.ivec2) -> ti.i32:
        return ti.is_active(where, index)

    @ti.kernel
    def move(source: ti.math.ivec2, target: ti.math.ivec2):
        ti.deactivate(x, source)
        ti.activate(x, target)

    assert [is_active(x, index) for index in (first, second, [1, 11])] == [1, 0, 0]
    assert is_active(cells, [1, 11]) and is_active(x.snode, [1, 11])
    move(first, second)
    assert x.to_coo()[0].tolist() == [second]
    with pytest.raises(ti.TaichiAssertionError, match=f"covers .{offset[0]}:"):
        move(second, [1, 11])


def test_the_functions_of_lists_take_a_fields_own_indices(arch):
    x = ti.field(ti.i32)
    ti.root.dense(ti.i, 4).dynamic(ti.j, 8).place(x, offset=(-2, 0))

    @ti.kernel
    def run(i: ti.i32) -> ti.math.ivec3:
        ti.append(x, i, 7)
        x[i].append(8)
        ti.append(x, i + 1, 9)
        ti.deactivate(x, i + 1)
        return [ti.length(x, i), x[i].length(), x[i + 1].length()]

    assert run(-2).to_list() == [2, 2, 0]
    assert [part.tolist() for part in x.to_coo()] == [[[-2, 0], [-2, 1]], [7, 8]]


def test_rescale_index_converts_between_levels(arch):
    top = ti.root.pointer(ti.ij, (3, 2))
    x = placed(top.dense(ti.ij, (5, 4)))

    @ti.kernel
    def run(i: ti.i32, j: ti.i32) -> ti.types.vector(4, ti.i32):
        block = ti.rescale_index(x, top, [i, j])
        return ti.Vector([*block, *ti.rescale_index(top, x, block)])

    assert run(11, 7).to_list() == [2, 1, 10, 4]
    assert ti.rescale_index(x, top, ti.Vector([11, 7])).to_list() == [2, 1]
