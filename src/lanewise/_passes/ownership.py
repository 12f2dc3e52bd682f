"""Drops the atomicity of updates that no other thread can race with, and warns of assignments that do race."""

from __future__ import annotations

import warnings
from collections import defaultdict

from .._ir.analysis import touched, walk, walk_calls
from .._ir.builder import Builder
from .._ir.nodes import Array, Op, Place, Region, Variable, Window
from .._ir.rewriter import Rewriter
from .._layout.tree import Leaf
from .invariance import varying_values


def drop_needless_atomics(body: Region, aliased: bool) -> Region:
    needless: set[Op] = set()
    for op in body:
        updates = [inner for inner in walk([op]) if inner.kind == "update"]
        if op.kind not in ("parallel", "cells"):
            needless.update(updates)
        elif updates and not aliased:
            owned = owned_places(op)
            needless.update(update for update in updates if update.attr.place in owned)
    return _Demoter(needless).run(body) if needless else body


def owned_places(loop: Op) -> set[Place]:
    """Those in which no two iterations change the same element."""
    varying = varying_values(loop)
    changes: dict[Place, list[Op]] = defaultdict(list)
    for op in walk_calls(loop.regions[0]):
        if op.kind in ("write", "update"):
            changes[op.attr.place].append(op)
    owned: set[Place] = set()
    for place, ops in changes.items():
        if isinstance(place, Leaf | Array):
            shared = [column[0] for column in zip(*[op.args[: place.rank] for op in ops]) if len(set(column)) == 1]
            if not getattr(place, "clamp", False) and {_index_of(c, varying) for c in shared} >= {*loop.attr.indices}:
                owned.add(place)
    return owned


def _index_of(value: Op, varying: set[Op]) -> Op:
    """The value that this one is a one-to-one function of."""
    while True:
        moving = [arg for arg in value.args if arg in varying]
        widens = value.kind == "cast" and value.args[0].dtype.is_int and value.dtype.bits >= value.args[0].dtype.bits
        if len(moving) != 1 or not value.dtype.is_int or not (widens or value.kind in ("add", "sub", "neg")):
            return value
        value = moving[0]


def updated_value(b: Builder, operator: str, old: Op, operands: tuple[Op, ...]) -> Op:
    if operator == "exchange":
        return operands[0]
    if operator == "cas":
        return b.select(b.op("eq", old, operands[0]), operands[1], old)
    return b.op(operator, old, *operands)


class _Demoter(Rewriter):
    def __init__(self, needless: set[Op]) -> None:
        super().__init__()
        self._needless = needless

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place, operator = op.attr
        if op not in self._needless or (operator == "cas" and place.dtype.is_float):  # that one compares bits
            return self.copy(op, args)
        b, coordinates = self.b, args[: place.rank]
        old = b.get(place) if isinstance(place, Variable) else b.read(place, *coordinates)
        if operator != "load":
            new = updated_value(b, operator, old, args[place.rank :])
            if isinstance(place, Variable):
                b.set(place, new)
            else:
                b.write(place, *coordinates, new)
        return old


def warn_of_races(body: Region) -> None:
    """`m = max(m, x)` on a variable from outside a parallel loop loses updates."""
    outer: set[object] = set()
    for op in body:
        if op.kind not in ("parallel", "cells"):
            outer.update(touched(inner) for inner in walk([op]))
        elif op.attr.threads != 1:
            for inner in walk(op.regions[0]):
                if inner.kind == "set" and inner.attr in outer and _reads(inner.args[0], inner.attr):
                    _warn(inner)


def _reads(value: Op, variable: Variable | Window, depth: int = 3) -> bool:
    if value.kind == "get":
        return value.attr is variable
    return depth > 0 and any(_reads(arg, variable, depth - 1) for arg in value.args)


def _warn(assignment: Op) -> None:
    name, kind = assignment.attr.name, assignment.args[0].kind
    advice = f"ti.atomic_{kind}({name}, ...)" if kind in ("min", "max") else "+=, ti.atomic_min or ti.atomic_max"
    text = f"The iterations of this parallel loop race to assign `{name}`, so updates will be lost. Use {advice}."
    where = assignment.where
    warnings.warn_explicit(text, UserWarning, where.file if where else "", where.line if where else 0)
