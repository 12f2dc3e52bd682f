"""Hash nodes: a vast domain with a table the size of what is active."""

import numpy as np
import pytest
from sparse_helpers import placed, visited

import lanewise as ti

cells_of = ti.types.ndarray(ti.types.vector(3, ti.i32), 1)


@ti.kernel
def count_at(x: ti.template(), cells: cells_of):
    for k in cells:
        x[cells[k]] += 1


@ti.kernel
def remove(node: ti.template(), cells: cells_of):
    for k in cells:
        ti.deactivate(node, cells[k])


def scattered(seed, count):
    return np.random.default_rng(seed).integers(0, 2**28, (count, 3), dtype=np.int32)


def test_a_domain_of_2_to_the_84_blocks(arch):
    table = ti.root.hash(ti.ijk, 2**28, capacity=500)
    x = placed(table.bitmasked(ti.ijk, 4))
    cells = 4 * scattered(0, 500) + 3
    count_at(x, np.repeat(cells, 9, axis=0))
    assert x.shape == (2**30,) * 3
    assert visited(x) == sorted(map(tuple, cells.tolist()))
    assert (x[tuple(cells[77])], x[tuple(cells[77] - 4)]) == (9, 0)


def test_keys_that_differ_only_in_high_bits_stay_apart(arch):
    x = placed(ti.root.hash(ti.ijk, 2**30, capacity=64))
    cells = np.array(list(np.ndindex(4, 4, 4)), np.int32) << 28
    count_at(x, cells)
    assert visited(x) == list(map(tuple, cells.tolist()))


def test_a_moving_region_reuses_the_table(arch):
    table = ti.root.hash(ti.ijk, 2**28, capacity=64)
    x = placed(table)
    staying = scattered(0, 24)
    for step in range(1, 41):
        passing = scattered(step, 40)
        count_at(x, np.concatenate([passing, staying]))
        remove(table, passing)
    assert visited(x) == sorted(map(tuple, staying.tolist()))
    assert {x[tuple(cell)] for cell in staying} == {40}


def test_a_full_table_raises_and_keeps_what_it_holds(arch):
    table = ti.root.hash(ti.ijk, 2**28, capacity=16)
    x = placed(table)
    first = scattered(0, 16)
    count_at(x, first)
    with pytest.raises(ti.TaichiRuntimeError, match="capacity"):
        count_at(x, scattered(1, 300000))
        ti.sync()
    assert {x[tuple(cell)] for cell in first} == {1}
    table.deactivate_all()
    count_at(x, first[:3])
    assert visited(x) == sorted(map(tuple, first[:3].tolist()))


def test_an_offset_centres_the_domain(arch):
    x = ti.field(ti.i32)
    ti.root.hash(ti.ij, 2**20, capacity=8).dense(ti.ij, (1, 2)).place(x, offset=(-(2**19), -(2**20)))
    x[-500000, -1] = 3
    assert (visited(x), x[-500000, -1]) == ([(-500000, -2), (-500000, -1)], 3)


def test_a_hash_node_stands_at_the_top_and_has_a_capacity():
    ti.init(ti.cpu)
    with pytest.raises(ti.TaichiRuntimeError, match="top"):
        ti.root.dense(ti.i, 2).hash(ti.i, 4, capacity=4)
    with pytest.raises(ti.TaichiRuntimeError, match="capacity"):
        ti.root.hash(ti.i, 4, capacity=0)
