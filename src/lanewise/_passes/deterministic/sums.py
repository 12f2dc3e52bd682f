"""Adds floats up as integers, so that the order of the terms does not matter.

One loop becomes three. The survey computes the terms and stores nothing, to find how many there are and how large.
That fixes a unit in which no sum can overflow. The loop itself then adds each term to a table, as a count of units and,
if that is not exact, a count of much smaller ones. The last adds the table to the target.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby

from ..._analysis.accesses import Accesses, coordinates
from ..._analysis.aliasing import is_clamped
from ..._analysis.touches import Touches
from ..._ir.analysis import is_private, touched, walk, walk_calls
from ..._ir.builder import Builder
from ..._ir.dtypes import UNSIGNED, DType, f32, f64, i32, i64, index_type, u32, void
from ..._ir.expansions import dropped_write, is_finite_value, is_in_range, leading_bits
from ..._ir.nodes import Access, Array, Buffer, Loop, Op, Place, Region, Task, Window
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..._ir.target import Capabilities
from ..._layout.tree import Leaf
from ..autodiff.activity import is_temporary
from ..scalar.prune import prune
from .counters import Counters, CountersInHalves

#: The words that a survey finds: the largest term's leading bits, the number of terms, and the table's part in use.
_LARGEST, _COUNT, _FIRST, _END = range(4)


class _Target:
    """A whole place, or one cell of it if all iterations add to the same."""

    def __init__(self, place: Place, cell: tuple[Op, ...] | None, capabilities: Capabilities) -> None:
        self.place, self.cell = place, cell
        self.dtype = f64 if place.dtype is f64 else f32
        self.wide = f64 if f64 in capabilities.dtypes else f32
        self.length = length = 1 if cell is not None else _length_of(place)
        kind = (
            CountersInHalves
            if i64 not in capabilities.dtypes or ("add", i64) in capabilities.missing_atomics
            else Counters
        )
        self.units, self.fractions = (kind(length, place.is_sparse) for _ in range(2))
        self.index_type = index_type(length * (place.dtype.size if place.is_sparse else 2))
        self.state = Window("survey", u32, Buffer("survey", 16), 0, 4)

    def extents(self, rewriter: Rewriter) -> list[Op]:
        b, place = rewriter.b, self.place
        if isinstance(place, Array):
            return [b.cast(rewriter.value(extent), self.index_type) for extent in place.extents]
        sizes = (*place.node.shape, place.components) if isinstance(place, Leaf) else (self.length,)
        return [b.const(self.index_type, size) for size in sizes]

    def index(self, rewriter: Rewriter, cell: Sequence[Op]) -> tuple[Op, Op]:
        """In its tables, and whether the cell is in range. A sparse one must be active."""
        b, place, flat = rewriter.b, self.place, rewriter.b.const(self.index_type, 0)
        if self.cell is not None:
            return flat, b.true
        inside, extents = b.true, self.extents(rewriter)
        for axis, (value, extent) in enumerate(zip(cell, extents)):
            if is_clamped(place):
                value = b.op("max", b.op("min", b.cast(value, extent.dtype), b.add(extent, -1)), 0)
            inside = b.both(inside, is_in_range(b, value, extent))
            if axis == len(extents) - 1:  # the components of a cell stay neighbours
                if place.is_sparse:
                    flat = self._first_of_sparse_cell(b, tuple(cell[:-1]))
                elif value.kind == "const":
                    flat = b.mul(flat, extent)
                else:
                    return b.select(inside, b.add(b.mul(flat, extent), b.cast(value, flat.dtype)), 0), inside
                return b.add(
                    b.select(inside, flat, 0), b.select(is_in_range(b, value, extent), b.cast(value, flat.dtype), 0)
                ), inside
            flat = b.add(b.mul(flat, extent), b.cast(value, flat.dtype))
        return flat, inside

    def _first_of_sparse_cell(self, b: Builder, cell: tuple[Op, ...]) -> Op:
        if (first := b.recall((self, cell))) is None:
            offset = b.emit("offset_of", self.index_type, (*cell, b.const(i32, 0)), Access(self.place))
            b.remember((self, cell), first := b.op("shr", offset, self.place.dtype.size.bit_length() - 1))
        return first

    def word(self, b: Builder, number: int) -> Op:
        return b.read(self.state, b.const(i32, number))

    def scales(self, b: Builder) -> tuple[Op, Op]:
        """As powers of two: the units in 1, and the fractions in a unit."""
        bits = b.add(b.cast(b.op("clz", self.word(b, _COUNT)), i32), 62 - 32)
        exponent = b.cast(b.op("shr", self.word(b, _LARGEST), 20 if self.dtype is f64 else 23), i32)
        return b.op("sub", bits, b.add(exponent, 1 - _bias(self.dtype))), bits


def _bias(dtype: DType) -> int:
    return 1023 if dtype is f64 else 127


def _times_power(b: Builder, value: Op, exponent: Op) -> Op:
    """In two steps, since the power itself may be out of range."""
    dtype, half = value.dtype, b.op("shr", exponent, 1)
    for part in (half, b.op("sub", exponent, half)):
        bits = b.cast(b.add(part, _bias(dtype)), UNSIGNED[dtype.bits])
        value = b.mul(value, b.bitcast(b.op("shl", bits, 52 if dtype is f64 else 23), dtype))
    return value


def _length_of(place: Place) -> int:
    if isinstance(place, Array):
        return place.most_elements
    if isinstance(place, Leaf) and not place.is_sparse:
        return math.prod(place.node.shape) * place.components
    return place.length  # type: ignore[attr-defined]


class ExactSums:
    def __init__(
        self, task: Task, loop: Op, additions: Sequence[Op], accesses: Accesses, capabilities: Capabilities
    ) -> None:
        self._task, self._loop, self._capabilities = task, loop, capabilities
        targets: dict[Hashable, _Target] = {}
        self.targets: dict[Op, _Target] = {}
        for op in additions:
            place, cell = op.access.place, coordinates(op)
            own = cell if accesses.varying.isdisjoint(cell) and not place.is_sparse else None
            if (place, own) not in targets:
                targets[place, own] = _Target(place, own, capabilities)
            self.targets[op] = targets[place, own]
        self._distinct = list(targets.values())
        surveyor = _Surveyor(self.targets)
        self._survey = prune(surveyor.run(task.body))
        touches, needed = Touches([loop]), {surveyor.origins.get(op) for op in walk(self._survey)}
        is_repeatable = not any(one.op in needed and touches.changes(one).before for one in touches.reads)
        has_room = all(0 < 8 * one.length <= capabilities.max_buffer_size for one in self._distinct)
        #: If not, the loop has to run in order.
        self.is_possible = is_repeatable and has_room and not surveyor.calls_with_effects

    def tasks(self) -> list[Task]:
        b = Builder()
        for target in self._distinct:
            for word in range(4):
                b.write(target.state, b.const(i32, word), b.const(u32, 0))
        own = replace(self._task, body=prune(_Adder(self.targets).run(self._task.body)))
        cells = [one for one in self._distinct if one.cell is not None]
        groups = [cells] * bool(cells) + [[one] for one in self._distinct if one.cell is None]
        return [Task("serial", b.region), replace(self._task, body=self._survey), own, *map(self._finish, groups)]

    def _finish(self, targets: Sequence[_Target]) -> Task:
        rewriter, kind = Rewriter(), "serial"
        rewriter.rewrite(self._task.body[: self._task.body.index(self._loop)])
        b = rewriter.b
        b.where = self._loop.where

        def hoisted(value: Op) -> Op:
            if value not in rewriter.values and value.kind not in ("const", "param"):
                for arg in value.args:
                    hoisted(arg)
                rewriter.rewrite([value])
            return rewriter.value(value)

        for target in targets:
            place, scales = target.place, target.scales(b)
            if target.cell is not None:
                _add_total(b, target, scales, b.const(i32, 0), tuple(map(hoisted, target.cell)))
            elif isinstance(place, Leaf) and place.is_sparse:
                kind = "struct-for"
                indices = tuple(
                    Op("index", place.node.coordinate_type).within(0, size - 1) for size in place.node.shape
                )
                with b.inside(b.emit("cells", void, (), Loop(indices, place.node), []).regions[0]):
                    for component in range(place.components):
                        cell = *indices, b.const(i32, component)
                        _add_total(b, target, scales, target.index(rewriter, cell)[0], cell)
            else:
                kind, end = "range-for", b.cast(target.word(b, _END), target.index_type).within(0, target.length)
                first = b.op("min", b.cast(b.op("xor", target.word(b, _FIRST), -1), u32), b.cast(end, u32))
                with b.loop("parallel", (b.cast(first, end.dtype).within(0, target.length), end)) as (index,):
                    rest, reversed_cell = index, []
                    for extent in target.extents(rewriter)[:0:-1]:
                        rest, coordinate = b.divmod(rest, extent)
                        reversed_cell.append(coordinate)
                    _add_total(b, target, scales, index, (rest, *reversed_cell[::-1])[: place.rank])
        return Task(kind, prune(b.region))


def _add_total(b: Builder, target: _Target, scales: tuple[Op, Op], index: Op, cell: tuple[Op, ...]) -> None:
    place, (unit, fraction) = target.place, scales
    units, fractions = (table.take(b, index, target.wide) for table in (target.units, target.fractions))
    total = _times_power(b, b.add(units, _times_power(b, fractions, b.op("neg", fraction))), b.op("neg", unit))
    with b.when(b.op("ne", total, 0)):
        b.write(place, *cell, b.cast(b.add(b.cast(b.read(place, *cell), total.dtype), total), place.dtype))


class _Surveyor(Rewriter):
    def __init__(self, targets: Mapping[Op, _Target]) -> None:
        super().__init__()
        self._targets, self.calls_with_effects = targets, False
        self.origins: dict[Op, Op] = {}

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place = touched(op)
        if op.kind == "call":
            self.calls_with_effects |= any(
                EFFECT[one.kind] == "writes"
                and one.kind not in ("call", "set", "random")
                and not is_private(touched(one))
                for one in walk_calls([op])
            )
        elif EFFECT[op.kind] == "writes" and op.kind != "random" and not (place and is_temporary(place)):
            if op in self._targets:
                self._survey(op, self._targets[op], args)
            return None
        result = super().copy(op, args)
        if result is not None:
            self.origins[result] = op
        return result

    def _survey(self, op: Op, target: _Target, args: tuple[Op, ...]) -> None:
        b, term = self.b, self.b.cast(args[-1], target.dtype)
        is_finite = is_finite_value(b, term)

        def note(operator: str, word: int, value: Op) -> None:
            b.update(operator, target.state, b.const(i32, word), b.cast(value, u32))

        note("max", _LARGEST, b.select(is_finite, leading_bits(b, term), 0))
        note("add", _COUNT, b.const(u32, 1))
        if target.cell is None and not target.place.is_sparse:
            index = target.index(self, args[:-1])[0]
            note("max", _FIRST, b.op("xor", index, -1))
            note("max", _END, b.add(index, 1))
        with b.when(b.negate(is_finite)):  # any order gives the same infinity, or a NaN
            b.emit(op.kind, op.dtype, args, op.attr)


class _Adder(Rewriter):
    def __init__(self, targets: Mapping[Op, _Target]) -> None:
        super().__init__()
        self._targets, self._scales = targets, dict[_Target, tuple[Op, Op]]()
        #: The terms for one cell, which are added together: each with its target, its index and its count of units.
        self._waiting: list[tuple[_Target, Op, Op]] = []
        self._cell: object = None

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        self._scales = {target: target.scales(self.b) for target in dict.fromkeys(self._targets.values())}
        self.copy(op, args)

    on_cells = on_parallel

    def rewrite(self, region: Region) -> None:
        for is_control, ops in groupby(region, lambda op: EFFECT[op.kind] == "control"):
            super().rewrite(list(ops))
            if not is_control:
                self._add_waiting()

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op not in self._targets:
            return self.copy(op, args)
        b, target, cell = self.b, self._targets[op], args[:-1]
        if self._cell != (target.place, cell[:-1]):
            self._add_waiting()
            self._cell = target.place, cell[:-1]
            if isinstance(target.place, Leaf) and target.place.is_sparse:
                b.emit("activate", void, cell[:-1], target.place.node)
        (index, inside), term = target.index(self, cell), b.cast(args[-1], target.dtype)
        if inside is not b.true and not target.place.is_sparse:
            b.emit("check", args=(inside,), attr=dropped_write(b.where))
        counted = b.select(b.both(inside, is_finite_value(b, term)), term, 0)
        self._waiting.append((target, index, _times_power(b, counted, self._scales[target][0])))
        return None

    def _add_waiting(self) -> None:
        b, waiting, self._waiting, self._cell = self.b, self._waiting, [], None
        units = [b.op("trunc", count) for _, _, count in waiting]
        rests = [b.op("sub", count, whole) for (_, _, count), whole in zip(waiting, units)]
        for (target, index, _), whole in zip(waiting, units):
            target.units.add(b, index, whole)
        if waiting:
            with b.when(reduce(partial(b.op, "or"), [b.op("ne", rest, 0) for rest in rests])):
                for (target, index, _), rest in zip(waiting, rests):
                    target.fractions.add(b, index, b.op("trunc", _times_power(b, rest, self._scales[target][1])))
