"""What a sparse tree means, in sets and a dictionary, and seeded trees to try it on."""

import itertools
import math
from dataclasses import dataclass


@dataclass
class Level:
    kind: str
    #: The number of cells along each axis that this level divides.
    sizes: dict[int, int]


def random_levels(random):
    """A path from the root with at least one sparse node, in up to 8 dimensions and a few thousand cells."""
    while True:
        dimensions = random.choice([1, 2, 2, 3, 3, 4, 8])
        sizes = [1, 2, 2, 3] if dimensions == 8 else [1, 2, 3, 4, 5, 7, 8] + [33, 70] * (dimensions == 1)
        kinds = [random.choice(["dense", "bitmasked", "pointer", "pointer"]) for _ in range(random.randint(1, 4))]
        if random.random() < 0.25:
            kinds[0] = "hash"
        ends_in_a_list = dimensions > 1 and random.random() < 0.25
        axes = range(dimensions - ends_in_a_list)
        levels = [Level(kind, {axis: random.choice(sizes) for axis in axes if random.random() < 0.7}) for kind in kinds]
        if ends_in_a_list:
            levels.append(Level("dynamic", {dimensions - 1: random.choice([3, 8, 13])}))
        cells = math.prod(size for level in levels for size in level.sizes.values())
        if (
            all(level.sizes for level in levels)
            and {axis for level in levels for axis in level.sizes} == set(range(dimensions))
            and any(level.kind != "dense" for level in levels)
            and 20 <= cells <= 3000
        ):
            return levels


class Tree:
    """A path of levels with a field under each. A cell is `(depth, index)`, in that level's own coordinates."""

    def __init__(self, levels):
        self.levels = levels
        self.extents = []
        for level in levels:
            above = self.extents[-1] if self.extents else {}
            axes = sorted({*above, *level.sizes})
            self.extents.append({axis: above.get(axis, 1) * level.sizes.get(axis, 1) for axis in axes})
        self.activated = set()
        self.values = {}

    def shape(self, depth):
        return tuple(self.extents[depth].values())

    def indices(self, depth):
        return itertools.product(*map(range, self.shape(depth)))

    def ancestor(self, depth, index, above):
        """The index of the cell at depth `above` that holds this one."""
        coordinates = dict(zip(self.extents[depth], index))
        return tuple(coordinates[axis] * n // self.extents[depth][axis] for axis, n in self.extents[above].items())

    def sparse_path(self, depth, index):
        return [(k, self.ancestor(depth, index, k)) for k in range(depth + 1) if self.levels[k].kind != "dense"]

    def is_active(self, depth, index):
        return all(cell in self.activated for cell in self.sparse_path(depth, index))

    def active(self, depth):
        return [index for index in self.indices(depth) if self.is_active(depth, index)]

    def activate(self, depth, index):
        self.activated.update(self.sparse_path(depth, index))
        if self.levels[depth].kind == "dynamic":
            self.activated.update((depth, (*index[:-1], slot)) for slot in range(index[-1]))

    def add(self, depth, index, amount):
        self.activate(depth, index)
        self.values[depth, index] = self.values.get((depth, index), 0) + amount

    def deactivate(self, depth, index):
        if self.levels[depth].kind == "dynamic":
            self.activated -= {(depth, (*index[:-1], slot)) for slot in range(self.shape(depth)[-1])}
        else:
            self.activated.discard((depth, index))
        self.forget_unreachable()

    def deactivate_all(self, depth):
        self.activated = {cell for cell in self.activated if cell[0] < depth}
        self.forget_unreachable()

    def forget_unreachable(self):
        self.activated = {cell for cell in self.activated if self.is_active(*cell)}
        self.values = {cell: value for cell, value in self.values.items() if self.is_active(*cell)}
