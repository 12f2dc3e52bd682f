"""Normalises a kernel for differentiation: no `break`, `continue` or local array is left."""

from __future__ import annotations

from typing import NamedTuple

from ..._ir.analysis import exits, is_private, walk
from ..._ir.dtypes import u1, void
from ..._ir.nodes import Op, Place, Region, Variable, Window
from ..._ir.operations import EFFECT, LOOPS
from ..._ir.rewriter import Rewriter


class Structured(NamedTuple):
    """A body with no `break`, `continue` or local array."""

    body: Region
    #: For each loop that had a `break`, the variable that tells whether an iteration was the last.
    last_iterations: dict[Op, Variable]
    #: For each operation that is not pure, the one that it is a copy of.
    sources: dict[Op, Op]


def _is_local_array(place: Place) -> bool:
    return isinstance(place, Window) and is_private(place)


class _Scalarising(Rewriter):
    """Gives each element of a local array a variable, which can be saved and restored like any other."""

    def __init__(self, body: Region) -> None:
        super().__init__()
        self._elements: dict[Place, list[Variable]] = {}
        self._homes: dict[Place, tuple[Region, ...]] = {}
        self.sources: dict[Op, Op] = {}
        self._find_homes(body, ())

    def _find_homes(self, region: Region, outer: tuple[Region, ...]) -> None:
        path = (*outer, region)
        for op in region:
            if op.kind in ("read", "write", "update") and _is_local_array(op.access.place):
                home = self._homes.get(op.access.place, path)
                self._homes[op.access.place] = tuple(a for a, b in zip(home, path) if a is b)
            for inner in op.regions:
                self._find_homes(inner, path)

    def rewrite(self, region: Region) -> None:
        for place, home in self._homes.items():
            if home[-1] is region and isinstance(place, Window):
                zero = self.b.const(place.dtype, 0)
                self._elements[place] = [self.b.variable(place.name, zero) for _ in range(place.length)]
        super().rewrite(region)

    def _candidates(self, place: Place, index: Op) -> list[tuple[Op, Variable]]:
        elements = self._elements[place]
        reach = range(max(index.low, 0), min(index.high + 1, len(elements)))
        return [(self.b.op("eq", index, k), elements[k]) for k in reach]

    def _element(self, place: Place, index: Op) -> Op:
        value = self.b.const(place.dtype, 0)
        for chosen, element in self._candidates(place, index):
            value = self.b.select(chosen, self.b.get(element), value)
        return value

    def _assign(self, place: Place, index: Op, value: Op) -> None:
        for chosen, element in self._candidates(place, index):
            self.b.set(element, self.b.select(chosen, value, self.b.get(element)))

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return self._element(op.access.place, *args) if op.access.place in self._elements else self.copy(op, args)

    def on_write(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op.access.place not in self._elements:
            return self.copy(op, args)
        self._assign(op.access.place, *args)
        return None

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place, operator = op.access
        if place not in self._elements:
            return self.copy(op, args)
        old = self._element(place, args[0])
        self._assign(place, args[0], self.b.op(operator, old, args[1]))
        return old

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        result = super().copy(op, args)
        if EFFECT[op.kind] != "pure":
            self.sources[self.b.region[-1]] = op
        return result


class _Flagging:
    """Replaces the exits from one loop's body by flags, and puts what follows an exit under a condition."""

    def __init__(self) -> None:
        self.is_last = Variable("last_trip", u1)
        self._going = Variable("going", u1)
        self._false, self._true = Op("const", u1, attr=0), Op("const", u1, attr=1)

    def body(self, region: Region) -> Region:
        start = [Op("set", void, (self._false,), self.is_last), Op("set", void, (self._true,), self._going)]
        return start + self._without_exits(region)

    def _without_exits(self, region: Region) -> Region:
        position = next((k for k, op in enumerate(region) if any(exits([op]))), None)
        if position is None:
            return region
        before, op, rest = region[:position], region[position], region[position + 1 :]
        if not op.regions:
            stop = [Op("set", void, (self._true,), self.is_last)] if op.kind == "break" else []
            return [*before, *stop, Op("set", void, (self._false,), self._going)]
        branches = list(op.regions)
        for side in (0, 1):
            if branches[side] and branches[side][-1].kind in ("break", "continue"):
                branches[1 - side], rest = branches[1 - side] + rest, []
                break
        op.regions = tuple(self._without_exits(branch) for branch in branches)
        if not rest:
            return [*before, op]
        going = Op("get", u1, (), self._going)
        return [*before, op, going, Op("if", void, (going,), None, (self._without_exits(rest), []), op.where)]


def structure(body: Region) -> Structured:
    scalarising = _Scalarising(body)
    body = scalarising.run(body)
    last_iterations = {}
    for loop in [op for op in walk(body) if op.kind in LOOPS]:
        kinds = {op.kind for op in exits(loop.regions[0])}
        if kinds or loop.kind == "loop":
            flagging = _Flagging()
            loop.regions = (flagging.body(loop.regions[0]),)
            if "break" in kinds or loop.kind == "loop":
                last_iterations[loop] = flagging.is_last
    return Structured(body, last_iterations, scalarising.sources)
