"""A program as a small typed tree. `printer` turns it into a script, and `oracle` says what that must compute."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

INTEGERS = ("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")
FLOATS = ("f32", "f64")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def bits(dtype):
    return int(dtype[1:])


def limits(dtype):
    """The least and the greatest value of an integer type."""
    low = -(1 << bits(dtype) - 1) if dtype[0] == "i" else 0
    return low, low + (1 << bits(dtype)) - 1


def wrap(value, dtype):
    low, high = limits(dtype)
    return (value - low) % (high - low + 1) + low


def numpy_name(dtype):
    return {"i": "int", "u": "uint", "f": "float"}[dtype[0]] + dtype[1:]


class Node(NamedTuple):
    """An expression, whose `dtype` is a scalar type or "bool", or a statement, which has none.

    Three kinds are places: "name" is a private scalar, "component" is of a private vector, and "cell" is of an Array.
    """

    kind: str
    dtype: str | None = None
    args: tuple[Node, ...] = ()
    attr: Any = None
    blocks: tuple[tuple[Node, ...], ...] = ()

    def walk(self):
        yield self
        yield from walk(self.args)
        for block in self.blocks:
            yield from walk(block)


def walk(nodes):
    for node in nodes:
        yield from node.walk()


def const(value, dtype="i32"):
    return Node("const", dtype, attr=float(value) if dtype in FLOATS else wrap(value, dtype))


def named(name, dtype="i32"):
    return Node("name", dtype, attr=name)


def operation(kind, *args):
    """Of the first operand's type. Python numbers among the others take that type too."""
    first = args[0].dtype
    args = tuple(arg if isinstance(arg, Node) else const(arg, first) for arg in args)
    return Node(kind, "bool" if kind in (*COMPARISONS, "between") else first, args)


def plus(value, amount):
    if value.kind == "const":
        return const(value.attr + amount, value.dtype)
    return operation("+" if amount > 0 else "-", value, abs(amount)) if amount else value


def cast(value, dtype):
    return value if value.dtype == dtype else Node("cast", dtype, (value,))


def either(condition, chosen, other):
    return Node("either", chosen.dtype, (condition, chosen, other))


def store(place, value):
    return Node("store", args=(place, value))


def update(place, operator, value, spelling="operator"):
    return Node("update", args=(place, value), attr=(operator, spelling))


def when(condition, body, otherwise=()):
    return Node("if", args=(condition,), blocks=(tuple(body), tuple(otherwise)))


class Loop(NamedTuple):
    """The `attr` of a "for". Unless it is a struct-for, the node's `args` are a begin and an end for each name."""

    names: tuple[str, ...]
    #: The array of a struct-for.
    over: str | None = None
    step: int = 1
    is_grouped: bool = False
    #: The arguments of `ti.loop_config`.
    config: str = ""
    #: The arrays through which iterations depend on each other, in a way that the compiler has to see.
    carried: frozenset[str] = frozenset()
    #: Whether the iterations run in ascending order, so that they may depend on each other in any way.
    is_ordered: bool = False


class Level(NamedTuple):
    """A node of a tree of fields."""

    name: str
    kind: str
    #: For each of the field's axes. 1 is an axis that this node does not divide.
    sizes: tuple[int, ...]


class Fill(NamedTuple):
    seed: int
    low: int
    high: int


@dataclass(frozen=True)
class Array:
    """Memory that iterations share: a "variable" of the kernel, a "field", "ndarray", "numpy" or "view".

    A variable called `s.a` is a member of the struct `s`.
    """

    name: str
    kind: str
    dtype: str
    #: A view has the shape that Program.shape works out.
    shape: tuple[int, ...] = ()
    #: Without one it starts as zeros.
    fill: Fill | None = None
    #: Whether the last axis numbers the components of a vector.
    is_vector: bool = False
    #: The first index along every axis but that one.
    offset: int = 0
    #: Further arguments of `ti.field`.
    layout: str = ""
    #: The nodes above a field that is placed in a tree.
    path: tuple[Level, ...] = ()
    #: A view is `base[slices]`, perhaps transposed. With no slices it is the base itself, passed again.
    base: str | None = None
    slices: tuple[tuple[int | None, int | None, int], ...] = ()
    is_transposed: bool = False
    #: "cells" are compared one by one, and "rows" as sets with repeats. None spares the compilation of a copy.
    compared: str | None = "cells"

    @property
    def owner(self):
        return self.base or self.name

    @property
    def is_sparse(self):
        return any(level.kind != "dense" for level in self.path)

    def begin(self, axis):
        return 0 if self.is_vector and axis == len(self.shape) - 1 else self.offset

    def contents(self):
        """At the start. Floats are multiples of 1/4."""
        if self.fill is None:
            return np.zeros(self.shape, numpy_name(self.dtype))
        seed, low, high = self.fill
        drawn_as = "int16" if self.dtype in FLOATS else numpy_name(self.dtype)
        values = np.random.default_rng(seed).integers(low, high, self.shape, drawn_as, endpoint=True)
        return np.asarray(values / 4 if self.dtype in FLOATS else values, numpy_name(self.dtype))

    def view_of(self, values):
        view = values[tuple(slice(*one) for one in self.slices)] if self.slices else values
        return view.T if self.is_transposed else view


def path_shape(path):
    return tuple(map(math.prod, zip(*(level.sizes for level in path))))


class Parameter(NamedTuple):
    name: str
    dtype: str
    #: For the first call and the second.
    values: tuple[float, float]


@dataclass(frozen=True)
class Program:
    arrays: tuple[Array, ...]
    parameters: tuple[Parameter, ...]
    body: tuple[Node, ...]
    calls: int = 1
    #: For `ti.init`.
    options: tuple[tuple[str, Any], ...] = ()
    #: Whether it means to store out of range.
    strays: bool = False

    def array(self, name):
        return next(array for array in self.arrays if array.name == name)

    def shape(self, array):
        return array.view_of(np.broadcast_to(0, self.array(array.base).shape)).shape if array.base else array.shape


def arrays_in(nodes):
    """The names of the arrays that these nodes mention."""
    for node in walk(nodes):
        if node.kind in ("cell", "list"):
            yield node.attr
        elif node.kind == "extent":
            yield node.attr[0]
        elif node.kind == "for" and node.attr.over:
            yield node.attr.over
