"""A struct-for visits each active cell once, whatever the tree's shape and history."""

import itertools

import numpy as np
import pytest
from sparse_helpers import KINDS, placed, top_node, visited

import lanewise as ti


@pytest.mark.parametrize(
    "grid, block",
    [((4,), (3,)), ((3,), (7,)), ((2,), (1001,)), ((2, 3), (3, 5)), ((5, 2), (8, 1)), ((3, 5, 3), (11, 10, 13))],
    ids=str,
)
def test_blocks_of_odd_sizes(arch, grid, block):
    axes = ti.axes(*range(len(grid)))
    x = placed(ti.root.pointer(axes, grid).dense(axes, block))
    expected = set()
    for cell in ([0] * len(grid), [n - 1 for n in x.shape], [n // 2 for n in x.shape]):
        x[tuple(cell)] = 1
        expected.update(itertools.product(*(range(c // b * b, c // b * b + b) for c, b in zip(cell, block))))
    assert visited(x) == sorted(cell if len(cell) > 1 else cell[0] for cell in expected)


@pytest.mark.parametrize("size", [1, 31, 33, 64, 1500])
def test_masks_of_any_length(arch, size):
    x = placed(ti.root.dense(ti.i, 3).bitmasked(ti.i, size))

    @ti.kernel
    def mark():
        for i in range(3 * size):
            if i % 7 < 2 or i % size == size - 1:
                x[i] = 1

    mark()
    assert visited(x) == [i for i in range(3 * size) if i % 7 < 2 or i % size == size - 1]


def test_eight_dimensions(arch):
    axes = ti.axes(*range(8))
    top = ti.root.pointer(axes, 2)
    x = placed(top.bitmasked(axes, (1, 2, 3, 1, 2, 1, 1, 3)))
    cells = [(0, 0, 0, 0, 0, 0, 0, 0), (0, 3, 2, 1, 0, 1, 0, 4), (1, 3, 5, 1, 3, 1, 1, 5)]
    for k, cell in enumerate(cells):
        x[cell] = k + 1
    assert visited(x) == cells
    assert visited(top) == [(0,) * 8, (0, 1, 0, 1, 0, 1, 0, 1), (1,) * 8]
    assert [x.to_numpy()[cell] for cell in cells] == [1, 2, 3]


def test_inner_nodes_and_branches_have_their_own_coordinates(arch):
    top = ti.root.pointer(ti.j, 4)
    coarse, fine = top.dense(ti.i, 2), top.bitmasked(ti.ij, (3, 2))
    per_block, a, b = placed(top), placed(coarse), placed(fine)
    b[2, 5] = 1
    a[0, 0] = 1
    assert visited(top) == visited(per_block) == [0, 2]
    assert visited(coarse) == visited(a) == [(0, 0), (0, 2), (1, 0), (1, 2)]
    assert visited(fine) == [(2, 5)]


def test_offsets_shift_cells_but_not_blocks(arch):
    top, x = ti.root.pointer(ti.ij, 4), ti.field(ti.i32)
    top.dense(ti.ij, (2, 1)).place(x, offset=(-4, 10))
    x[-3, 13], x[2, 10] = 5, 6
    assert visited(x) == [(-4, 13), (-3, 13), (2, 10), (3, 10)]
    assert visited(top) == [(0, 3), (3, 0)]
    assert (x.to_numpy()[1, 3], x.to_numpy()[6, 0]) == (5, 6)


@pytest.mark.parametrize("kind", KINDS)
def test_each_loop_sees_the_changes_before_it(arch, kind):
    node = top_node(kind, ti.i, 64)
    x = placed(node)

    @ti.func
    def count():
        cells = 0
        for _ in x:
            cells += 1
        return cells

    @ti.kernel
    def run() -> ti.types.vector(4, ti.i32):
        before = count()
        x[1] = 1
        for i in x:
            if i < 32:
                x[i + 32] = 1
        grown = count()
        for i in x:
            if i != 2:
                ti.deactivate(node, i)
        shrunk = count()
        ti.activate(node, 5)
        return ti.Vector([before, grown, shrunk, count()])

    x[2] = 1
    assert run().to_list() == [1, 4, 1, 2]
    assert run().to_list() == [2, 6, 1, 2]


def test_blocks_that_a_loop_activates_wait_for_the_next_loop(arch):
    x = placed(ti.root.pointer(ti.i, 16).dense(ti.i, 4))

    @ti.kernel
    def spread():
        for i in x:
            x[i + 4] += 1

    x[0] = 0
    for _ in range(3):
        spread()
    assert x.to_numpy()[::4].tolist() == [0, 3, 2, 1] + [0] * 12


def test_a_write_at_the_loops_index_activates_another_branch_or_tree(arch):
    top = ti.root.pointer(ti.i, 8)
    source, branch = placed(top.bitmasked(ti.i, 4)), placed(top.pointer(ti.i, 4))
    other = placed(ti.root.pointer(ti.i, 8).bitmasked(ti.i, 4))

    @ti.kernel
    def copy():
        for i in source:
            branch[i], other[i] = source[i], source[i]

    assert visited(branch) == visited(other) == []
    source[3], source[17] = 1, 2
    copy()
    assert visited(branch) == visited(other) == [3, 17]


@pytest.mark.parametrize("block", [(8, 8), (3, 5), (2, 32)], ids=str)
@pytest.mark.parametrize("leaf", ["dense", "bitmasked"])
def test_a_stencil_reads_across_blocks_and_past_the_edges(arch, block, leaf):
    cells = getattr(ti.root.pointer(ti.ij, 2).pointer(ti.ij, (3, 2)), leaf)(ti.ij, block)
    x, y = placed(cells), placed(cells)
    random = np.random.default_rng(0)
    active = np.kron(random.random((6, 4)) < 0.6, np.ones(block, bool))
    if leaf == "bitmasked":
        active &= random.random(x.shape) < 0.7
    values = (random.integers(1, 100, x.shape) * active).astype(np.int32)
    steps = [(-1, 0), (1, 0), (0, -1), (0, 1), (1, 1), (-2, 9)]

    @ti.kernel
    def run(values: ti.types.ndarray()):
        for i, j in values:
            if values[i, j]:
                x[i, j] = values[i, j]
        for i, j in x:
            for k, step in ti.static(enumerate(steps)):
                y[i, j] += (k + 1) * x[i + step[0], j + step[1]]

    run(values)
    padded = np.pad(values, 9)
    expected = sum((k + 1) * np.roll(padded, (-di, -dj), (0, 1)) for k, (di, dj) in enumerate(steps))
    np.testing.assert_array_equal(y.to_numpy(), expected[9:-9, 9:-9] * active)


def test_divergent_bodies_and_compound_cells(arch):
    cells = ti.Struct.field({"steps": ti.i32, "flow": ti.types.vector(2, ti.f32), "tag": ti.u8})
    ti.root.pointer(ti.i, 9).bitmasked(ti.i, 11).place(cells)

    @ti.kernel
    def run():
        for i in range(33):
            cells[3 * i].tag = ti.u8(i)
        for i in cells:
            if i % 2:
                continue
            while cells[i].steps < i % 5:
                cells[i].steps += 1
                cells[i].flow[cells[i].steps % 2] += 0.5

    run()
    steps = np.array([i % 5 if i % 6 == 0 else 0 for i in range(99)])
    np.testing.assert_array_equal(cells.steps.to_numpy(), steps)
    np.testing.assert_array_equal(cells.flow.to_numpy(), 0.5 * np.stack([steps // 2, (steps + 1) // 2], axis=1))
    assert cells.tag.to_numpy()[::3].tolist() == list(range(33))


def test_a_background_of_2_to_the_40_cells(init):
    init(device_memory_GB=0.25)
    x = placed(ti.root.pointer(ti.ij, 64).pointer(ti.ij, 64).pointer(ti.ij, 32).dense(ti.ij, 8))
    cells = [(0, 0), (2**20 - 1, 2**20 - 1), (2**19, 12345), (77, 2**20 - 9)]

    @ti.kernel
    def mark(cells: ti.types.ndarray()):
        for k in range(cells.shape[0]):
            x[cells[k, 0], cells[k, 1]] = k + 1

    mark(np.array(cells, np.int32))
    assert [x[cell] for cell in cells] == [1, 2, 3, 4]
    assert visited(x) == sorted((i // 8 * 8 + a, j // 8 * 8 + b) for i, j in cells for a, b in np.ndindex(8, 8))
