"""Adds floats up as integers, so that the order of the terms does not matter.

One loop becomes three. The survey computes the terms and stores nothing, to find how large they are and how many meet.
That fixes a unit in which no sum can overflow. The loop itself then adds each term to a table, as a count of units and,
if that is not exact, a count of much smaller ones. The last adds the table to the target.

A tiny term would lose digits even so, and may be all that its cell gets. If there are any, a second survey gives each
of their cells a unit of its own for them.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from typing import NamedTuple

from ..._analysis.accesses import Accesses, coordinates
from ..._analysis.touches import Touches
from ..._ir.analysis import walk
from ..._ir.builder import Builder
from ..._ir.dtypes import i32, u32, void
from ..._ir.expansions import dropped_write, is_finite_value
from ..._ir.nodes import Loop, Op, Place, Region, Task
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..._ir.target import Capabilities, Options
from ..._layout.tree import Leaf
from ..scalar.prune import prune
from .counters import Counters
from .surveys import Surveyor, TinySurveyor, activate, is_tiny
from .tables import BUCKETS, COUNT, END, FIRST, LARGEST, Table, Target, power_of_two, table_key, times_power


class ExactSums:
    def __init__(
        self,
        task: Task,
        loop: Op,
        additions: Sequence[Op],
        accesses: Accesses,
        capabilities: Capabilities,
        options: Options,
    ) -> None:
        self._task, self._loop, self._options, touches = task, loop, options, Touches([loop])
        # A survey that activated cells of these would lengthen the loop.
        growing = {one.place for one in touches.writes} & {one.place for one in touches.reads if one.op is loop}
        places: dict[Hashable, dict[Place, list[Op]]] = {}
        cells = {}
        for op in additions:
            place, cell = op.access.place, coordinates(op)
            own = cell if accesses.varying.isdisjoint(cell) and not place.is_sparse else None
            cells[key := table_key(place, own)] = own
            places.setdefault(key, {}).setdefault(place, []).append(op)
        self.targets: dict[Op, Target] = {}
        self._tables: dict[Table, list[Target]] = {}
        for key, group in places.items():
            table = Table(list(group), cells[key], capabilities)
            self._tables[table] = [Target(place, table, capabilities) for place in group]
            self.targets |= {op: one for one in self._tables[table] for op in group[one.place]}
        surveyors = [Surveyor(self.targets), TinySurveyor(self.targets)][: 1 + (None in cells.values())]
        self._surveys = [prune(one.run(task.body)) for one in surveyors]
        needed = {one.origins.get(op) for one, survey in zip(surveyors, self._surveys) for op in walk(survey)}
        grows = any(
            isinstance(one.place, Leaf) and growing.intersection(one.place.node.path) for one in self.targets.values()
        )
        is_repeatable = not any(one.op in needed and touches.changes(one).before for one in touches.reads)
        has_room = all(0 < 8 * one.length <= capabilities.max_buffer_size for one in self._tables)
        #: If not, the loop has to run in order.
        self.is_possible = is_repeatable and has_room and not (grows or surveyors[0].calls_with_effects)

    def tasks(self) -> list[Task]:
        b = Builder()
        for table, targets in self._tables.items():
            for words in table.state, *(one.extremes for one in targets):
                for word in range(words.length):
                    b.write(words, b.const(i32, word), b.const(u32, 0))
        own = replace(self._task, body=prune(_Adder(self.targets, self._options.guards).run(self._task.body)))
        cells, wholes = ([one for one in self._tables if (one.cell is None) == is_whole] for is_whole in (False, True))
        finishing = map(self._finish, [cells] * bool(cells) + [[one] for one in wholes])
        # These empty the tables, which the next launch relies on even if a check has failed in this one.
        counting, ending = (
            [replace(one, is_library=self._options.debug) for one in tasks]
            for tasks in (_most_terms(wholes), finishing)
        )
        first, *second = (replace(self._task, body=survey) for survey in self._surveys)
        return [Task("serial", b.region), first, *counting, *second, own, *ending]

    def _finish(self, tables: Sequence[Table]) -> Task:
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

        for table in tables:
            scales = {target: target.scale(b, target.extreme(b, LARGEST)) for target in self._tables[table]}
            if table.cell is not None:
                _add_totals(rewriter, scales, tuple(map(hoisted, table.cell)))
            elif table.place.is_sparse:
                kind, node = "struct-for", table.leaves[0].node
                indices = tuple(Op("index", node.coordinate_type).within(0, size - 1) for size in node.shape)
                with b.inside(b.emit("cells", void, (), Loop(indices, node), []).regions[0]):
                    _add_totals(rewriter, scales, indices)
            else:
                kind, rows = "range-for", table.length // table.width
                end = b.cast(table.word(b, END), table.index_type).within(0, rows)
                first = b.op("min", b.cast(b.op("xor", table.word(b, FIRST), -1), u32), b.cast(end, u32))
                with b.loop("parallel", (b.cast(first, end.dtype).within(0, rows), end)) as (rest,):
                    extents, cell = table.extents(rewriter), list[Op]()
                    for extent in extents[:0:-1]:
                        rest, coordinate = b.divmod(rest, extent)
                        cell.insert(0, coordinate)
                    _add_totals(rewriter, scales, (rest, *cell)[: len(extents)])
        return Task(kind, prune(b.region))


def _most_terms(tables: Sequence[Table]) -> list[Task]:
    b = Builder()
    with b.loop("parallel", (b.const(i32, 0), b.const(i32, BUCKETS))) as (bucket,):
        for table in tables:
            b.update("max", table.state, b.const(i32, COUNT), b.read(table.counts, bucket))
            b.write(table.counts, bucket, b.const(u32, 0))
    return [Task("range-for", b.region)] if tables else []


def _add_totals(rewriter: Rewriter, scales: Mapping[Target, Op], row: tuple[Op, ...]) -> None:
    b = rewriter.b
    for target, scale in scales.items():
        place, table = target.place, target.table
        components = range(place.components) if isinstance(place, Leaf) and table.leaves else ()
        for cell in [(*row, b.const(i32, component)) for component in components] or [row]:
            index = table.index(rewriter, place, cell)[0]
            _add_total(b, target, table.sums, index, cell, scale)
            if table.cell is None:
                with b.when(b.op("ne", largest := b.read(table.largest_tiny, index), 0)):
                    b.write(table.largest_tiny, index, b.const(u32, 0))
                    _add_total(b, target, table.tiny_sums, index, cell, target.scale(b, largest))


def _add_total(b: Builder, target: Target, sums: Sequence[Counters], index: Op, cell: Sequence[Op], scale: Op) -> None:
    place, (units, fractions) = target.place, (one.take(b, index, target.wide) for one in sums)
    total = times_power(b, b.add(units, times_power(b, fractions, b.op("neg", target.bits(b)))), b.op("neg", scale))
    with b.when(b.op("ne", total, 0)):
        b.write(place, *cell, b.cast(b.add(b.cast(b.read(place, *cell), total.dtype), total), place.dtype))


class _Term(NamedTuple):
    target: Target
    position: Op
    #: Zero if it is not finite, or out of range.
    value: Op


class _Adder(Rewriter):
    def __init__(self, targets: Mapping[Op, Target], warns: bool) -> None:
        super().__init__()
        self._targets, self._warns = targets, warns
        #: For each target: its scale, its bits, and the leading bits below which a term is tiny.
        self._scales, self._bits, self._limits = (dict[Target, Op]() for _ in range(3))
        #: The terms for one cell, which are added together.
        self._waiting: list[_Term] = []
        self._cell: object = None

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        b = self.b
        for target in dict.fromkeys(self._targets.values()):
            self._scales[target] = target.scale(b, target.extreme(b, LARGEST))
            self._bits[target], self._limits[target] = target.bits(b), target.tiny_below(b)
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
        if self._cell != (target.table, cell[:-1]):
            self._add_waiting()
            self._cell = target.table, cell[:-1]
            activate(b, target.place, cell)
        (index, inside), term = target.table.index(self, target.place, cell), b.cast(args[-1], target.dtype)
        if self._warns and inside is not b.true and not target.place.is_sparse:
            b.emit("check", args=(inside,), attr=dropped_write(b.where))
        self._waiting.append(_Term(target, index, b.select(b.both(inside, is_finite_value(b, term)), term, 0)))
        return None

    def _add_waiting(self) -> None:
        b, terms, self._waiting, self._cell = self.b, self._waiting, [], None
        if not terms:
            return
        table = terms[0].target.table
        are_tiny = [is_tiny(b, value, self._limits[target]) for target, _, value in terms]
        usual = [b.select(b.negate(flag), term.value, 0) for flag, term in zip(are_tiny, terms)]
        self._add(
            table.sums, terms, [times_power(b, one, self._scales[term.target]) for one, term in zip(usual, terms)]
        )
        if table.cell is None:
            with b.when(reduce(partial(b.op, "or"), are_tiny)):
                self._add(table.tiny_sums, terms, list(map(self._tiny_count, terms, are_tiny)))

    def _tiny_count(self, term: _Term, is_wanted: Op) -> Op:
        """A term that the survey saw much smaller is only an error of rounding, and must not overflow."""
        b, (target, index, value) = self.b, term
        largest, most = b.read(target.table.largest_tiny, index), power_of_two(b, value.dtype, self._bits[target])
        count = b.op("max", b.op("min", times_power(b, value, target.scale(b, largest)), most), b.op("neg", most))
        return b.select(b.both(is_wanted, b.op("ne", largest, 0)), count, 0)

    def _add(self, sums: Sequence[Counters], terms: Sequence[_Term], counts: Sequence[Op]) -> None:
        b, (units, fractions) = self.b, sums
        wholes = [b.op("trunc", count) for count in counts]
        rests = [b.op("sub", count, whole) for count, whole in zip(counts, wholes)]
        for term, whole in zip(terms, wholes):
            units.add(b, term.position, whole)
        with b.when(reduce(partial(b.op, "or"), [b.op("ne", rest, 0) for rest in rests])):
            for (target, index, _), rest in zip(terms, rests):
                fractions.add(b, index, b.op("trunc", b.mul(rest, power_of_two(b, rest.dtype, self._bits[target]))))
