"""Chooses a program's arrays, and keeps the rule for each that makes the loop in hand free of races."""

import dataclasses
import math
import random
from typing import NamedTuple

from .tree import FLOATS, INTEGERS, Array, Fill, Level, Parameter, limits, path_shape

#: How often each type is chosen as one of a program's few.
_WEIGHTS = {"i64": 5, "u64": 2, "u32": 2, "f32": 5, "f64": 2}
_PREFIXES = {"field": "x", "ndarray": "d", "numpy": "a"}


class Role(NamedTuple):
    """What a parallel loop does to an array: "read", "own", "update", "flag" or "reserved"."""

    kind: str
    #: An update's operator, or a flag's value.
    detail: object = None


READ, RESERVED = Role("read"), Role("reserved")


class Storage:
    def __init__(self, seed, grammar):
        self.random, self.features, self.always = random.Random(seed), grammar.features, grammar.always
        self.choose = self.random.choice
        self.arrays, self.parameters, self.names_made = [], [], 0
        #: The arrays that later statements may use.
        self.pool = []
        #: By owner. None in serial code, where anything goes.
        self.roles = None
        # With few types, arrays are used again, and values meet without a cast.
        others = [dtype for dtype in (*INTEGERS, *FLOATS) if dtype in self.features]
        others = [dtype for dtype in others if dtype in self.always] or others
        weights = [_WEIGHTS.get(dtype, 1) for dtype in others]
        self.dtypes = ["i32", *(self.random.choices(others, weights, k=self.choose([1, 1, 2])) if others else ())]
        self.dtypes += [dtype for dtype in self.dtypes if dtype in self.always] * 2
        self.integers = [dtype for dtype in self.dtypes if dtype not in FLOATS]
        self.kinds = self.choose([["field"], ["field"], ["field", "ndarray", "numpy"], ["numpy"], ["ndarray", "numpy"]])

    def chance(self, probability, feature=None):
        is_on = feature is None or feature in self.features
        return is_on and (feature in self.always or self.random.random() < probability)

    def weighted(self, **weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def new_name(self, prefix):
        self.names_made += 1
        return f"{prefix}{self.names_made}"

    def parameter(self, dtype, first, second):
        self.parameters.append(Parameter(self.new_name("n"), dtype, (first, second)))
        return self.parameters[-1].name

    def can_update(self, dtype):
        return dtype[1:] != "64" or "atomics64" in self.features

    # Roles

    def allows(self, array, role):
        return self.roles is None or self.roles.get(array.owner, role) == role

    def claim(self, array, role):
        if self.roles is not None:
            self.roles[array.owner] = role
        return array

    def candidates(self, role, dtype=None):
        return [array for array in self.pool if dtype in (None, array.dtype) and self.allows(array, role)]

    # New arrays

    def add(self, array, is_pooled=True):
        self.arrays.append(array)
        if is_pooled:
            self.pool.append(array)
        return array

    def fill(self, dtype):
        seed = self.random.randrange(100)
        if dtype in FLOATS:
            return Fill(seed, -64, 64)
        low, high = limits(dtype)
        reach = self.choose([3, 9, 100, 1000, high, high])
        return Fill(seed, max(low, -reach - 1), min(high, reach))

    def variable(self, dtype, shape=(), is_pooled=True, is_zero=False):
        name = self.new_name("v")
        if self.chance(0.3):
            name = f"s{self.choose([0, 0, 1])}.{name}"
        fill = None if is_zero else self.fill(dtype)
        return self.add(Array(name, "variable", dtype, shape, fill, is_vector=bool(shape)), is_pooled)

    def plain(self, dtype, shape, is_pooled=True, **details):
        """A new allocation whose indices start at zero."""
        details = {"fill": self.fill(dtype), **details}
        kind = self.choose(self.kinds) if shape else "field"
        return self.add(Array(self.new_name(_PREFIXES[kind]), kind, dtype, shape, **details), is_pooled)

    def new_array(self, dtype, shape, role):
        """Of at least this shape. It may be a view of an array that has the same role."""
        kind = self.choose(self.kinds) if shape else "field"
        if kind != "field" and self.chance(0.6, "overlaps") and (view := self._overlapping(dtype, shape, role)):
            return view
        if kind == "numpy" and math.prod(shape) < 5000 and self.chance(0.5):
            base_shape = tuple(extent * self.choose([1, 1, 2, 3]) + self.choose([0, 1, 3]) for extent in shape)
            is_transposed = len(shape) > 1 and self.chance(0.3)
            base = Array(self.new_name("a"), kind, dtype, base_shape[:: -1 if is_transposed else 1], self.fill(dtype))
            return self._view(self.add(base, is_pooled=False), shape, is_transposed)
        details = {}
        if kind != "numpy" and len(shape) > 1 and 2 <= shape[-1] <= 4 and self.chance(0.7):
            details["is_vector"] = True
        if kind == "field" and shape and self.chance(0.25):
            if details:
                details["layout"] = "layout=ti.Layout.SOA"
            elif len(shape) > 1 and self.chance(0.5):
                details["layout"] = f"order={'ijkl'[: len(shape)][::-1]!r}"
            else:
                details["offset"] = self.choose([-5, -1, 3])
        return self.add(Array(self.new_name(_PREFIXES[kind]), kind, dtype, shape, self.fill(dtype), **details))

    def can_be_viewed(self, array):
        if array.kind == "field":
            return "field_views" in self.features and not (array.path or array.offset or array.is_vector)
        return array.kind in ("numpy", "ndarray") and not array.is_vector

    def _overlapping(self, dtype, shape, role):
        owners = {array.owner for array in self.candidates(role, dtype)}
        bases = [
            array
            for array in self.arrays
            if array.name in owners and self.can_be_viewed(array) and len(array.shape) == len(shape)
            if all(have >= need for have, need in zip(array.shape, shape))
        ]
        if not bases:
            return None
        base = self.choose(bases)
        return self.twin(base) if base.kind == "ndarray" else self._view(base, shape, False)

    def _view(self, base, shape, is_transposed):
        slices = []
        for have, need in zip(base.shape, shape[:: -1 if is_transposed else 1]):
            step = self.random.randint(1, min(3, have // need))
            first = self.random.randint(0, have - (need - 1) * step - 1)
            last = first + (need - 1) * step
            slices.append((last, first - 1 if first else None, -step) if self.chance(0.2) else (first, last + 1, step))
        details = {"base": base.name, "slices": tuple(slices), "is_transposed": is_transposed}
        return self.add(Array(self.new_name("w"), "view", base.dtype, shape, **details))

    def twin(self, array):
        """The same cells under another name."""
        view = dataclasses.replace(array, name=self.new_name("w"), kind="view", base=array.owner, fill=None, layout="")
        return self.add(view)

    # Sparse trees

    def _level(self, kind, axes, sizes, last_sizes):
        """Lanes lie along the last axis, so the sizes there matter most."""
        leading = [self.choose(sizes) for _ in range(axes - 1)]
        return Level(self.new_name("node"), kind, (*leading, self.choose(last_sizes)))

    def _rows_of_blocks(self):
        """Blocks that line up with the lanes are read as whole vectors. An odd number of them leaves lanes over."""
        axes = self.choose([2, 2, 3])
        return [
            self._level("dense", axes, [1, 2, 3], [1]),
            self._level("pointer", axes, [1, 1, 2], [3, 3, 5, 7]),
            self._level(self.choose(["dense"] * 5 + ["bitmasked"]), axes, [1, 2, 3, 4], [4, 8, 8]),
        ]

    def _any_levels(self):
        axes = self.choose([1, 2, 2, 3])
        kinds = self.choose([[], ["hash"], ["pointer"], ["bitmasked"], ["dense"]])
        kinds = [*kinds, self.choose(["pointer", "pointer", "bitmasked"])]
        path = [self._level(kind, axes, [1, 2, 3], [1, 2, 3, 4, 5]) for kind in kinds]
        if self.chance(0.2):
            path = [level._replace(sizes=(*level.sizes, 1)) for level in path[: self.choose([1, 2])]]
            path.append(Level(self.new_name("node"), "dynamic", (1,) * axes + (self.choose([3, 8, 13]),)))
        elif self.chance(0.85):
            kind = self.choose(["dense"] * 4 + ["bitmasked"])
            path.append(self._level(kind, axes, [1, 2, 3, 4, 8], [3, 4, 5, 7, 8, 16]))
        return path

    def _path(self):
        levels = self._rows_of_blocks if self.chance(0.6) else self._any_levels
        while True:
            shape = path_shape(path := levels())
            divides = min(shape) > 1 and all(max(level.sizes) > 1 for level in path)
            if divides and len(shape) <= 3 and math.prod(shape) <= 1200:
                return tuple(path)

    def placed(self, path):
        dtype, compared = self.choose(self.dtypes), "cells" if self.chance(0.1) else None
        array = Array(self.new_name("x"), "field", dtype, path_shape(path), path=path, compared=compared)
        if array.is_sparse:
            return self.add(array)
        # All its bits are used, so that a value which is mistaken for a part of the tree does harm.
        fill = self.fill(dtype) if dtype in FLOATS else Fill(0, *limits(dtype))
        return self.add(dataclasses.replace(array, fill=fill))

    def new_tree(self):
        """Gives a sparse field. Others of its shape may lie beside it, in its cells or under a node above."""
        path = self._path()
        field = self.placed(path)
        if self.chance(0.15):
            self.placed(path)
        if len(path) > 1 and self.chance(0.85, "siblings"):
            depth = self.choose([1, 1, 1, self.random.randrange(1, len(path))])
            self.placed((*path[:depth], Level(self.new_name("node"), "dense", path_shape(path[depth:]))))
        return field

    def new_lists(self, count, capacity):
        """Lists that are only appended to, in any order."""
        rows = Level(self.new_name("node"), self.choose(["dense", "pointer"]), (count, 1))
        path = rows, Level(self.new_name("node"), "dynamic", (1, capacity))
        array = Array(self.new_name("x"), "field", self.choose(self.dtypes), (count, capacity), path=path)
        return self.add(dataclasses.replace(array, compared="rows"), is_pooled=False)
