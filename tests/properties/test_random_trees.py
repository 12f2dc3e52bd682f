"""Random trees under random activation and deactivation, against a dictionary."""

import math
import random

import numpy as np
import pytest
from seeds import seeds
from tree_model import Tree, random_levels

import lanewise as ti

array = ti.types.ndarray()


@ti.func
def row(indices: ti.template(), k, count: ti.template()):
    return ti.Vector([indices[k, axis] for axis in range(count)])


@ti.kernel
def add(x: ti.template(), indices: array, amount: ti.i32):
    for k in range(indices.shape[0]):
        x[row(indices, k, len(x.shape))] += amount


@ti.kernel
def activate(node: ti.template(), indices: array):
    for k in range(indices.shape[0]):
        ti.activate(node, row(indices, k, len(node.shape)))


@ti.kernel
def deactivate(node: ti.template(), indices: array, count: ti.template()):
    for k in range(indices.shape[0]):
        ti.deactivate(node, row(indices, k, count))


@ti.kernel
def increment_active(x: ti.template()):
    for index in ti.grouped(x):
        x[index] += 1


@ti.kernel
def survey(node: ti.template(), x: ti.template(), sparse: ti.template(), visits: array, flags: array, reads: array):
    for index in ti.grouped(node):
        visits[index] += 1
    for index in ti.grouped(reads):
        reads[index] = x[index]
        if ti.static(sparse):
            flags[index] = ti.is_active(node, index)


def build(levels):
    """The nodes, and a field under each."""
    nodes, fields, node = [], [], ti.root
    for level in levels:
        axes, sizes = ti.axes(*level.sizes), tuple(level.sizes.values())
        if level.kind == "hash":
            node = node.hash(axes, sizes, capacity=math.prod(sizes))
        elif level.kind == "dynamic":
            node = node.dynamic(axes, sizes[0], chunk_size=2)
        else:
            node = getattr(node, level.kind)(axes, sizes)
        nodes.append(node)
        fields.append(ti.field(ti.i32))
        node.place(fields[-1])
    return nodes, fields


def compare(model, depth, node, x):
    shape, sparse = model.shape(depth), model.levels[depth].kind in ("pointer", "bitmasked", "hash")
    active, values, visits, flags, reads = (np.zeros(shape, np.int32) for _ in range(5))
    for index in model.active(depth):
        active[index], values[index] = 1, model.values.get((depth, index), 0)
    survey(node, x, sparse, visits, flags, reads)
    np.testing.assert_array_equal(visits, active, f"struct-for at depth {depth}")
    np.testing.assert_array_equal(flags, active * sparse, f"is_active at depth {depth}")
    np.testing.assert_array_equal(reads, values, f"reads at depth {depth}")


def exercise(seed):
    choices = random.Random(seed)
    model = Tree(random_levels(choices))
    print(model.levels)
    nodes, fields = build(model.levels)
    leaf = len(nodes) - 1
    sparse_depths = [depth for depth, level in enumerate(model.levels) if level.kind != "dense"]
    inner = choices.choice(sparse_depths)

    def some(depth):
        """Indices with repeats, so that lanes and threads meet at one cell."""
        distinct = [tuple(map(choices.randrange, model.shape(depth))) for _ in range(choices.choice([1, 3, 12]))]
        return choices.choices(distinct, k=choices.choice([1, 5, 70]))

    for step in range(1, 25):
        action = choices.choice(["add"] * 4 + ["deactivate"] * 3 + ["activate", "python", "increment", "clear"])
        depth = choices.choice(sparse_depths if action == "deactivate" else [inner, leaf])
        indices = some(inner if action == "activate" else depth)
        print(action, depth, set(indices))
        if action == "add":
            add(fields[depth], np.array(indices, np.int32), step)
            for index in indices:
                model.add(depth, index, step)
        elif action == "activate" and model.levels[inner].kind != "dynamic":
            activate(nodes[inner], np.array(indices, np.int32))
            for index in indices:
                model.activate(inner, index)
        elif action == "deactivate":
            indices += choices.choices(model.active(depth) or indices, k=2)
            count = len(indices[0]) - (model.levels[depth].kind == "dynamic")
            deactivate(nodes[depth], np.array(indices, np.int32), count)
            for index in set(indices):
                model.deactivate(depth, index)
        elif action == "python":
            fields[depth][indices[0]] += step
            model.add(depth, indices[0], step)
        elif action == "increment":
            increment_active(fields[leaf])
            for index in model.active(leaf):
                model.add(leaf, index, 1)
        elif action == "clear":
            nodes[depth].deactivate_all()
            model.deactivate_all(depth)
        # Some steps go unobserved, so that several changes can fall between two generations of a list.
        if choices.random() < 0.6:
            for observed in {inner, leaf}:
                compare(model, observed, nodes[observed], fields[observed])

    for depth, x in enumerate(fields):
        values = x.to_numpy()
        found = {index: values[index] for index in model.indices(depth) if values[index]}
        assert found == {index: value for (at, index), value in model.values.items() if at == depth}


@pytest.mark.parametrize("seed", seeds(0, 7))
def test_a_random_tree_agrees_with_a_dictionary(arch, seed):
    exercise(seed)


@pytest.mark.parametrize("seed, lanes", list(zip(seeds(100, 104), [1, 4, 8, 32] * 1000)))
def test_random_trees_at_other_vector_widths(seed, lanes):
    ti.init(ti.cpu, cpu_lanes=lanes)
    exercise(seed)
