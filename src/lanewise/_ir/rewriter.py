"""The base of every pass that changes the IR: it copies a region through a builder."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from .builder import Builder
from .dtypes import void
from .nodes import Function, Op, Region, Variable
from .operations import EFFECT


class Rewriter:
    """Define `on_<kind>(op, args)` to replace a kind of operation. `args` are its operands in the new IR."""

    def __init__(self, builder: Builder | None = None) -> None:
        self.b = builder or Builder()
        self.values: dict[Op, Op] = {}
        self._handlers: dict[str, Callable[[Op, tuple[Op, ...]], Op | None]] = {
            name[3:]: getattr(self, name) for name in dir(type(self)) if name.startswith("on_")
        }

    def run(self, region: Region) -> Region:
        with self.b.inside([]) as result:
            self.rewrite(region)
        return result

    def value(self, op: Op) -> Op:
        new = self.values.get(op)
        if new is None:
            new = self.values[op] = self.b.const(op.dtype, op.number) if op.kind == "const" else op
        return new

    def rewrite(self, region: Region) -> None:
        """Add the region's operations at the builder's position."""
        b, values, handlers, value = self.b, self.values, self._handlers, self.value
        for op in region:
            b.where = op.where or b.where
            args = tuple([value(arg) for arg in op.args])
            new = handlers.get(op.kind, self.copy)(op, args)
            if new is not None:
                values[op] = new
            elif b.ended:
                break

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op.regions:
            self._copy_control(op, args)
            return None
        if EFFECT[op.kind] == "pure":
            new = self.b.pure(op.kind, op.dtype, args, op.attr)
        else:
            new = self.b.emit(op.kind, op.dtype, args, op.attr)
        if op.kind == new.kind and (op.low > new.low or op.high < new.high):
            self.b.assume(new, op.low, op.high)
        return new if op.dtype is not void or op.kind == "call" else None

    def _copy_control(self, op: Op, args: tuple[Op, ...]) -> None:
        if op.kind in ("for", "parallel"):
            with self.b.loop(op.kind, args, op.loop) as indices:
                for old, new in zip(op.loop.indices, indices):
                    self.values[old] = new.within(old.low, old.high)
                self.rewrite_body(op, op.regions[0])
            return
        attr = op.attr
        if op.kind == "cells":
            indices = tuple(Op("index", index.dtype).within(index.low, index.high) for index in op.loop.indices)
            self.values.update(zip(op.loop.indices, indices))
            attr = dataclasses.replace(op.loop, indices=indices)
        copy = self.b.emit(op.kind, void, args, attr, *[[] for _ in op.regions])
        for region, target in zip(op.regions, copy.regions):
            with self.b.inside(target):
                self.rewrite_body(op, region)

    def rewrite_body(self, op: Op, region: Region) -> None:
        """Called within each region of a copied `op`."""
        self.rewrite(region)

    def inline(self, function: Function, args: Sequence[Op]) -> list[Op]:
        """Put a function's body at the builder's position. Gives its results."""
        inliner = _Inliner(self)
        inliner.values.update(zip(function.params, args))
        inliner.rewrite(function.body[:-1])
        return [inliner.value(result) for result in function.body[-1].args]


class _Inliner(Rewriter):
    """Shares the handlers of the pass that inlines, and gives each copy variables of its own."""

    def __init__(self, outer: Rewriter) -> None:
        super().__init__(outer.b)
        self._handlers = {**outer._handlers, **self._handlers}
        self._variables: dict[Variable, Variable] = {}

    def on_get(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return self.b.emit("get", op.dtype, args, self._variables[op.variable])

    def on_set(self, op: Op, args: tuple[Op, ...]) -> None:
        if op.variable not in self._variables:
            self._variables[op.variable] = type(op.variable)(op.variable.name, op.variable.dtype)
        self.b.emit("set", void, args, self._variables[op.variable])
