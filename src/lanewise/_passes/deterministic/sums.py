"""Adds floats up as integers, so that the order of the terms does not matter.

One loop becomes three. The survey computes the terms and stores nothing, to find how large they are and how many meet.
That fixes a unit in which no sum can overflow. The loop itself then adds each term to a table, as a count of units and,
if that is not exact, a count of much smaller ones. The last adds the table to the target.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby

from ..._analysis.accesses import Accesses, coordinates
from ..._analysis.aliasing import is_clamped
from ..._analysis.touches import Touches
from ..._ir.analysis import is_private, touched, walk, walk_calls
from ..._ir.builder import Builder
from ..._ir.dtypes import i32, u32, void
from ..._ir.expansions import dropped_write, is_finite_value, leading_bits
from ..._ir.nodes import Loop, Op, Place, Region, Task, Window
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..._ir.target import Capabilities, Options
from ..._layout.tree import Leaf
from ..autodiff.activity import is_temporary
from ..scalar.prune import prune
from .tables import BUCKETS, COUNT, END, FIRST, Table, Target, table_key, times_power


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
            may_activate = not any(isinstance(one, Leaf) and growing.intersection(one.node.path) for one in group)
            table = Table(list(group), cells[key], capabilities, may_activate)
            self._tables[table] = [Target(place, table, capabilities) for place in group]
            self.targets |= {op: one for one in self._tables[table] for op in group[one.place]}
        surveyor = _Surveyor(self.targets)
        self._survey = prune(surveyor.run(task.body))
        needed = {surveyor.origins.get(op) for op in walk(self._survey)}
        is_repeatable = not any(one.op in needed and touches.changes(one).before for one in touches.reads)
        has_room = all(0 < 8 * one.length <= capabilities.max_buffer_size for one in self._tables)
        #: If not, the loop has to run in order.
        self.is_possible = is_repeatable and has_room and not surveyor.calls_with_effects

    def tasks(self) -> list[Task]:
        b = Builder()
        for table, targets in self._tables.items():
            for words in table.state, *(one.largest for one in targets):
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
        return [Task("serial", b.region), replace(self._task, body=self._survey), *counting, own, *ending]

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
            scales = {target: target.scales(b) for target in self._tables[table]}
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


def _add_totals(rewriter: Rewriter, scales: Mapping[Target, tuple[Op, Op]], row: tuple[Op, ...]) -> None:
    b = rewriter.b
    for target, common in scales.items():
        place, table = target.place, target.table
        components = range(place.components) if isinstance(place, Leaf) and table.leaves else ()
        for cell in [(*row, b.const(i32, component)) for component in components] or [row]:
            index = table.index(rewriter, place, cell)[0]
            unit, fraction = target.scales(b, index) if table.largest else common
            if table.largest:
                with b.when(b.op("ne", b.read(table.largest, index), 0)):
                    b.write(table.largest, index, b.const(u32, 0))
            units, fractions = (one.take(b, index, target.wide) for one in (table.units, table.fractions))
            total = times_power(b, b.add(units, times_power(b, fractions, b.op("neg", fraction))), b.op("neg", unit))
            with b.when(b.op("ne", total, 0)):
                b.write(place, *cell, b.cast(b.add(b.cast(b.read(place, *cell), total.dtype), total), place.dtype))


def _activate(b: Builder, place: Place, cell: tuple[Op, ...]) -> None:
    if isinstance(place, Leaf) and place.is_sparse:
        b.emit("activate", void, cell[:-1], place.node)


def _is_surveyed(op: Op) -> bool:
    """Under debug, only the checks keep the reads within memory."""
    return op.kind == "random" or (op.kind == "check" and not op.message.line)


class _Surveyor(Rewriter):
    def __init__(self, targets: Mapping[Op, Target]) -> None:
        super().__init__()
        self._targets, self.calls_with_effects = targets, False
        self.origins: dict[Op, Op] = {}
        #: The region, the table and the cell of the last term that was counted, and the components that it stands for.
        self._counted: tuple[Region, Table, tuple[Op, ...]] | None = None
        self._components: set[tuple[object, ...]] = set()

    def _is_another_term(self, target: Target, cell: tuple[Op, ...]) -> bool:
        """Terms for different components of one cell count once, since they go into different sums."""
        own, last, component = (self.b.region, target.table, cell[:-1]), self._counted, (target.place, *cell[-1:])
        is_beside = last is not None and last[0] is own[0] and last[1:] == own[1:]
        is_plain = len(cell) > 1 and cell[-1].kind == "const" and not is_clamped(target.place)
        if is_beside and is_plain and component not in self._components:
            self._components.add(component)
            return False
        self._counted, self._components = own if is_plain else None, {component}
        return True

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place = touched(op)
        if op.kind == "call":
            self.calls_with_effects |= any(
                EFFECT[one.kind] == "writes"
                and one.kind not in ("call", "set", "random")
                and not is_private(touched(one))
                for one in walk_calls([op])
            )
        elif EFFECT[op.kind] == "writes" and not (_is_surveyed(op) or (place and is_temporary(place))):
            if op in self._targets:
                self._survey(op, self._targets[op], args)
            return None
        result = super().copy(op, args)
        if result is not None:
            self.origins[result] = op
        return result

    def _survey(self, op: Op, target: Target, args: tuple[Op, ...]) -> None:
        b, term = self.b, self.b.cast(args[-1], target.dtype)
        is_finite = is_finite_value(b, term)

        table, cell = target.table, args[:-1]

        def note(operator: str, words: Window, word: int, value: Op) -> None:
            b.update(operator, words, b.const(i32, word), b.cast(value, u32))

        if table.largest:
            _activate(b, target.place, cell)
            index, inside = table.index(self, target.place, cell)
            b.update("max", table.largest, index, b.select(b.both(inside, is_finite), leading_bits(b, term), 0))
        else:
            note("max", target.largest, 0, b.select(is_finite, leading_bits(b, term), 0))
        if table.cell is not None:
            note("add", table.state, COUNT, b.const(u32, 1))
        elif self._is_another_term(target, cell):
            b.update("add", table.counts, table.bucket(b, cell), b.const(u32, 1))
        if table.cell is None and not target.place.is_sparse:
            row = table.row(self, cell)[0]
            note("max", table.state, FIRST, b.op("xor", row, -1))
            note("max", table.state, END, b.add(row, 1))
        with b.when(b.negate(is_finite)):  # any order gives the same infinity, or a NaN
            b.emit(op.kind, op.dtype, args, op.attr)


class _Adder(Rewriter):
    def __init__(self, targets: Mapping[Op, Target], warns: bool) -> None:
        super().__init__()
        self._targets, self._warns, self._scales = targets, warns, dict[Target, tuple[Op, Op]]()
        #: The terms for one cell, which are added together: each with its target, its index and its count of units.
        self._waiting: list[tuple[Target, Op, Op]] = []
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
        if self._cell != (target.table, cell[:-1]):
            self._add_waiting()
            self._cell = target.table, cell[:-1]
            _activate(b, target.place, cell)
        (index, inside), term = target.table.index(self, target.place, cell), b.cast(args[-1], target.dtype)
        if self._warns and inside is not b.true and not target.place.is_sparse:
            b.emit("check", args=(inside,), attr=dropped_write(b.where))
        counted = b.select(b.both(inside, is_finite_value(b, term)), term, 0)
        unit, _ = target.scales(b, index) if target.table.largest else self._scales[target]
        self._waiting.append((target, index, times_power(b, counted, unit)))
        return None

    def _add_waiting(self) -> None:
        b, waiting, self._waiting, self._cell = self.b, self._waiting, [], None
        units = [b.op("trunc", count) for _, _, count in waiting]
        rests = [b.op("sub", count, whole) for (_, _, count), whole in zip(waiting, units)]
        for (target, index, _), whole in zip(waiting, units):
            target.table.units.add(b, index, whole)
        if waiting:
            with b.when(reduce(partial(b.op, "or"), [b.op("ne", rest, 0) for rest in rests])):
                for (target, index, _), rest in zip(waiting, rests):
                    target.table.fractions.add(b, index, b.op("trunc", times_power(b, rest, self._scales[target][1])))
