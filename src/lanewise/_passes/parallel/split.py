"""Splits a kernel into tasks at its parallel loops, and carries values and variables from one task to the next."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

from ..._analysis.accesses import changed_in, may_change, shared_storage
from ..._errors import TaichiCompilationError
from ..._ir.analysis import uses_simt, walk
from ..._ir.dtypes import DType, i32
from ..._ir.nodes import SCRATCH, Op, Place, Region, Task, Variable, Window
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from ..scalar.prune import prune

#: The most operations that a task recomputes for one value, which spares a GPU a dispatch of one thread.
_REPEATED = 64
#: The library's tasks run between the user's, so they have the end of scratch memory to themselves.
LIBRARY_SCRATCH = SCRATCH.size - 4096


def split(body: Region, scratch_start: int = 0) -> list[Task]:
    """Scratch memory before `scratch_start` holds the kernel's results."""
    parts: list[Region] = [[]]
    for op in body:
        if op.kind in ("parallel", "cells"):
            parts += [[op], []]
        else:
            parts[-1].append(op)
    shared = shared_storage(body)
    results = _returned_variables(parts[-1], shared)
    return _Splitter([part for part in parts if part], scratch_start, shared, results).tasks()


def _returned_variables(last: Region, shared: Container[Place]) -> dict[Place, Window]:
    """If the last part only returns shared variables, it is emptied: they can be kept where the results go."""
    writes = [op for op in last if op.kind != "get"]
    if not all(op.kind == "write" and _is_result(op.access.place) and op.args[-1] in last for op in writes):
        return {}
    results = {op.args[-1].variable: op.access.place for op in writes}
    if len(results) < len(writes) or not all(variable in shared for variable in results):
        return {}
    last.clear()
    return results  # type: ignore[return-value]


def _is_result(place: Place) -> bool:
    return isinstance(place, Window) and place.buffer is SCRATCH


class _Splitter:
    def __init__(
        self, parts: list[Region], scratch_start: int, shared: Iterable[Place], results: dict[Place, Window]
    ) -> None:
        self._parts = parts
        self._end = scratch_start
        self._limit = SCRATCH.size if scratch_start == LIBRARY_SCRATCH else LIBRARY_SCRATCH
        self._changes = [changed_in(part) for part in parts]
        self._homes = {op: number for number, part in enumerate(parts) for op in part}
        self._costs: dict[Op, int] = {}
        #: Where each value, variable and local array that crosses tasks is kept.
        self.kept: dict[Any, Window] = {
            thing: results.get(thing)
            or self._reserve(thing.name, thing.dtype, thing.length if isinstance(thing, Window) else 1)
            for thing in shared
        }

    def _reserve(self, name: str, dtype: DType, length: int = 1) -> Window:
        start = -(-self._end // 8) * 8
        self._end = start + length * dtype.size
        if self._end > self._limit:
            raise TaichiCompilationError(
                f"The variables that this kernel shares between its loops take more than {self._limit:,} bytes. "
                "Keep them in a field."
            )
        return Window(name, dtype, SCRATCH, start // dtype.size, length)

    def tasks(self) -> list[Task]:
        # From the last to the first, so that each task knows what later ones want of it.
        tasks = []
        for number in reversed(range(len(self._parts))):
            part = self._parts[number]
            builder = _TaskBuilder(self.kept)
            with builder.b.inside([]) as body:
                for op in walk(part):
                    for arg in op.args:
                        self._fetch(arg, number, builder)
                builder.rewrite(part)
                for op in part:
                    if op in self.kept:
                        builder.b.write(self.kept[op], builder.zero, builder.value(op))
            if prune(body):
                kind = {"parallel": "range-for", "cells": "struct-for"}.get(part[0].kind, "serial")
                tasks.append(Task(kind, body, simt=uses_simt(body)))
        return tasks[::-1]

    def _fetch(self, value: Op, number: int, builder: _TaskBuilder) -> None:
        if self._homes.get(value, number) == number or value in builder.values:
            return
        if self._can_repeat(value, number):
            for arg in value.args:
                self._fetch(arg, number, builder)
            builder.rewrite([value])
            return
        if value not in self.kept:
            self.kept[value] = self._reserve("kept", value.dtype)
        builder.values[value] = builder.b.read(self.kept[value], builder.zero).within(value.low, value.high)

    def _can_repeat(self, value: Op, number: int) -> bool:
        if value.kind == "read":
            place = value.access.place
            changes = set().union(*self._changes[self._homes[value] : number + 1])
            if not isinstance(place, Leaf) or may_change(changes, place):
                return False
        elif EFFECT[value.kind] != "pure" or value.kind == "pick":
            return False
        return self._cost(value) <= _REPEATED

    def _cost(self, value: Op) -> int:
        if not self._costs:
            for op in self._homes:  # in program order, so that no chain is followed by recursion
                repeatable = EFFECT[op.kind] == "pure" or op.kind == "read"
                total = 1 + sum(self._costs.get(arg, 0) for arg in op.args) if repeatable else 1
                self._costs[op] = min(total, _REPEATED + 1)
        return self._costs[value]


class _TaskBuilder(Rewriter):
    def __init__(self, kept: dict[Any, Window]) -> None:
        super().__init__()
        self._kept = kept
        self.zero = self.b.const(i32, 0)

    def on_get(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return self.b.read(self._kept[op.variable], self.zero) if op.variable in self._kept else self.copy(op, args)

    def on_set(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op.variable not in self._kept:
            return self.copy(op, args)
        self.b.write(self._kept[op.variable], self.zero, *args)
        return None

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place = op.access.place
        if place not in self._kept:
            return self.copy(op, args)
        args = (self.zero, *args) if isinstance(place, Variable) else args
        return self.b.emit(op.kind, op.dtype, args, op.access._replace(place=self._kept[place]))

    on_read = on_write = on_update
