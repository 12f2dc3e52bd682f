"""Store-to-load forwarding, folding of constant branches, if-conversion of small ones, and unrolling of short loops."""

from __future__ import annotations

from collections.abc import Container, Iterator
from itertools import takewhile
from typing import Any

from ..._analysis.accesses import MEMORY, changed_in
from ..._analysis.aliasing import may_alias
from ..._ir.analysis import used_values, walk
from ..._ir.nodes import Array, Op, Place, Region, Variable
from ..._ir.operations import EFFECT, LOOPS, PARALLEL_LOOPS, TRANSCENDENTAL
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from .unrolling import is_worth_unrolling

#: The most operations on both sides of a branch together, for it to be if-converted.
_CHEAP = 32
_COSTLY = TRANSCENDENTAL | {"div", "quot", "rem", "sqrt", "rsqrt"}
#: Elements of one place whose values are remembered. More would only keep registers busy.
_REMEMBERED = 64


def simplify(
    region: Region, if_convert: bool = True, keep_accesses: bool = False, differentiable: Container[Place] | None = None
) -> Region:
    """If-conversion must wait for differentiation, where an infinity on the side not taken would turn into a NaN.

    Unrolling and the joining of writes wait with it. With `keep_accesses`, a parallel loop's writes to memory stay
    where they are, and a read after one is made again: the form in which its dependences can be seen.
    Given the `differentiable` places, a float that is forwarded through any other loses its derivative.
    """
    return _Simplifier(region, if_convert, keep_accesses, differentiable).run(region)


def _is_cheap(op: Op, shared: Container[Variable]) -> bool:
    """Whether it may be if-converted. A conditional store to a `shared` variable may not become unconditional."""
    cost = 0
    for region in op.regions:
        for inner in region:
            if inner.kind == "if" and _is_cheap(inner, shared):
                cost += sum(map(len, inner.regions))
            elif inner.kind == "set" and inner.variable in shared:
                return False
            elif inner.kind in _COSTLY or (EFFECT[inner.kind] != "pure" and inner.kind not in ("get", "set")):
                return False
            cost += inner.kind != "get"
            if cost > _CHEAP:
                return False
    return True


def _last_writes(region: Region) -> Iterator[int]:
    """From the end, the positions of the writes that nothing else with an effect comes after."""
    for position in reversed(range(len(region))):
        kind = region[position].kind
        if kind == "write":
            yield position
        elif EFFECT[kind] != "pure" and kind not in ("get", "set"):
            return


def _common_reads(branch: Op) -> Region:
    """The reads that both sides start with, and the values that those need."""
    then, otherwise = (list(takewhile(_only_reads, side)) for side in branch.regions)

    def is_same(a: Op, b: Op) -> bool:
        is_alike = a in then and b in otherwise and (a.kind, a.dtype, a.attr) == (b.kind, b.dtype, b.attr)
        return a is b or (is_alike and all(map(is_same, a.args, b.args)))

    return [op for op in then[:_CHEAP] if any(is_same(op, other) for other in otherwise[:_CHEAP])]


def _only_reads(op: Op) -> bool:
    return EFFECT[op.kind] == "pure" or op.kind in ("get", "read")


def _component(place: Any, coordinates: tuple[Op, ...]) -> int | None:
    """A constant last coordinate. Accesses that differ in it never meet."""
    is_exact = isinstance(place, Leaf) or (isinstance(place, Array) and not place.strides and not place.clamp)
    return coordinates[-1].integer if is_exact and coordinates and coordinates[-1].kind == "const" else None


class _Simplifier(Rewriter):
    """A fact holds in the region where it was learnt, and while its variable or place keeps its version."""

    def __init__(
        self, region: Region, if_convert: bool, keep_accesses: bool, differentiable: Container[Place] | None
    ) -> None:
        super().__init__()
        self._differentiable = differentiable
        self._if_converts, self._keeps_accesses = if_convert, keep_accesses
        self._used = used_values(region)
        #: Within a parallel loop: what other iterations may change, and the variables among that.
        self._contended: set[Any] = {MEMORY} if region and region[-1].kind == "return" else set()
        self._shared: set[Variable] = set()
        #: For each field and array so far, the others that may hold the same bytes.
        self._aliases: dict[Any, list[Any]] = {}
        self._versions: dict[Any, int] = {}
        self._clock = 0
        #: The earlier versions, for going back to what held before one side of a branch.
        self._replaced: list[tuple[Any, int]] = []
        self._remembered: dict[Any, int] = {}
        #: While a branch is if-converted: the variables that it has set so far.
        self._assigned: dict[Variable, Op] | None = None

    def _forget(self, thing: Any) -> None:
        for one in (thing, *self._aliases_of(thing)):
            self._replaced.append((one, self._versions.get(one, 0)))
            self._clock += 1
            self._versions[one] = self._clock
            self._remembered.pop(one, None)

    def _aliases_of(self, thing: Any) -> list[Any]:
        if not isinstance(thing, Leaf | Array):
            return []
        if thing not in self._aliases:
            found = [other for other in self._aliases if may_alias(thing, other)]
            for other in found:
                self._aliases[other].append(thing)
            self._aliases[thing] = found
        return self._aliases[thing]

    def _changed_in(self, region: Region) -> set[Any]:
        """An atomic whose old value is used orders the iteration's other accesses, so it may show any change."""
        orders = self._contended and any(op.kind == "update" and op in self._used for op in walk(region))
        return changed_in(region) | (self._contended if orders else set())

    def _key(self, thing: Any, coordinates: tuple[Op, ...] = ()) -> tuple:
        memory = 0 if isinstance(thing, Variable) else self._versions.get(MEMORY, 0)
        part = self._versions.get((thing, _component(thing, coordinates)), 0) if coordinates else 0
        return thing, self._versions.get(thing, 0), part, memory, coordinates

    def _current(self, variable: Variable) -> Op:
        if self._assigned and variable in self._assigned:
            return self._assigned[variable]
        key = self._key(variable)
        value = self.b.recall(key)
        if value is None:
            value = self.b.get(variable)
            self.b.remember(key, value)
        return value

    def _is_set(self, variable: Variable) -> bool:
        return variable in (self._assigned or ()) or bool(self.b.recall(("set", variable)))

    def _assign(self, variable: Variable, value: Op) -> None:
        if self._assigned is not None:
            self._assigned[variable] = value
            return
        self.b.set(variable, value)
        self._forget(variable)
        if not (self._keeps_accesses and variable in self._shared):
            self.b.remember(self._key(variable), value)
        self.b.remember(("set", variable), True)

    def on_get(self, op: Op, args: tuple[Op, ...]) -> Op:
        return self._current(op.variable)

    def on_set(self, op: Op, args: tuple[Op, ...]) -> None:
        self._assign(op.variable, args[0])

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op:
        place = op.access.place
        self._aliases_of(place)
        value = self.b.recall(self._key(place, args))
        if value is None:
            self._remembered[place] = self._remembered.get(place, 0) + 1
            if self._remembered[place] > _REMEMBERED:
                self._forget(place)
            value = self.b.read(place, *args).within(op.low, op.high)
            self.b.remember(self._key(place, args), value)
        return value

    def on_write(self, op: Op, args: tuple[Op, ...]) -> None:
        place = op.access.place
        self.b.write(place, *args)
        component = _component(place, args[:-1])
        self._remembered[place] = self._remembered.get(place, 0) + 1
        if component is None or self._aliases_of(place) or self._remembered[place] > _REMEMBERED:
            self._forget(place)
        else:
            self._forget((place, component))
            self._forget((place, None))
        if not (place.is_sparse or place.packing or self._keeps_accesses):  # it may be dropped, or rounded
            self.b.remember(self._key(place, args[:-1]), self._as_stored(place, args[-1]))

    def _as_stored(self, place: Place, value: Op) -> Op:
        if self._differentiable is None or place in self._differentiable or not isinstance(place, Leaf | Array):
            return value
        return self.b.op("detach", value, attr=place) if value.dtype.is_float else value

    def on_check(self, op: Op, args: tuple[Op, ...]) -> None:
        if args[0] is not self.b.true:
            self.copy(op, args)

    def on_for(self, op: Op, args: tuple[Op, ...]) -> None:
        if not (self._if_converts and is_worth_unrolling(op, *args)):
            self.copy(op, args)
            return
        index = op.loop.indices[0]
        for value in range(args[0].integer, args[1].integer):
            self.values[index] = self.b.const(index.dtype, value)
            self.rewrite(op.regions[0])

    def on_if(self, op: Op, args: tuple[Op, ...]) -> None:
        condition = args[0]
        if condition.kind == "const":
            self.rewrite(op.regions[0 if condition.number else 1])
        elif self._assigned is not None or (self._if_converts and _is_cheap(op, self._shared)):
            self._if_convert(op, condition)
        else:
            self.rewrite(_common_reads(op) if self._keeps_accesses else [])
            self._branch(op, condition)

    def _branch(self, op: Op, condition: Op) -> None:
        sides, start = self.b.branch(condition), len(self._replaced)
        for region, target in zip(op.regions, sides):
            with self.b.inside(target):
                self.rewrite(region)
            while len(self._replaced) > start:
                thing, version = self._replaced.pop()
                self._versions[thing] = version
        for thing in self._changed_in([op]):
            self._forget(thing)
        if self._if_converts and not self._keeps_accesses:
            self._join_writes(sides)

    def _join_writes(self, sides: tuple[Region, ...]) -> None:
        """Where both sides end by writing the same elements, write them once after the branch.

        They can then be part of a wider access.
        """
        joined, branch = [], self.b.region.pop()
        for pair in zip(*map(_last_writes, sides)):
            first, second = (side[position] for side, position in zip(sides, pair))
            if first.access.place is not second.access.place or first.args[:-1] != second.args[:-1]:
                break
            variable = self.b.variable("written", self.b.const(first.args[-1].dtype, 0))
            for side, position, write in zip(sides, pair, (first, second)):
                side[position] = Op("set", write.dtype, write.args[-1:], variable, where=write.where)
            joined.append((first, variable))
        self.b.region.append(branch)
        for write, variable in reversed(joined):
            self.b.where = write.where
            self.on_write(write, (*write.args[:-1], self.b.get(variable)))

    def _if_convert(self, op: Op, condition: Op) -> None:
        outer, sides = self._assigned, []
        for region in op.regions:
            self._assigned = dict(outer or {})
            self.rewrite(region)
            sides.append(self._assigned)
        self._assigned = outer
        merged = {}
        for variable in sides[0] | sides[1]:
            if self._is_set(variable) or all(variable in side for side in sides):
                then, otherwise = (side.get(variable) or self._current(variable) for side in sides)
                merged[variable] = self.b.select(condition, then, otherwise)
        for variable, value in merged.items():
            self._assign(variable, value)

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op.kind in LOOPS:
            things = self._changed_in(op.regions[0])
            if op.kind == "loop":  # it may be waiting for another iteration
                things |= self._contended
            elif op.kind in PARALLEL_LOOPS:
                self._shared = {thing for thing in things if isinstance(thing, Variable) and self._is_set(thing)}
                self._contended = {thing for thing in things if not isinstance(thing, Variable)} | self._shared
                things.add(MEMORY)  # reading again is cheaper than handing a value from task to task
            for thing in things:
                self._forget(thing)
            super().copy(op, args)
            for thing in things:
                self._forget(thing)
            if op.kind in PARALLEL_LOOPS:
                self._contended, self._shared = set(), set()
            return None
        new = super().copy(op, args)
        for thing in self._changed_in([op]) if EFFECT[op.kind] != "pure" else ():
            self._forget(thing)
        return new
