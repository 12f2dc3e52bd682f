"""Turns atomic updates of one element into a total for each thread, then for each block, and one atomic for that."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..._analysis.accesses import Accesses, coordinates
from ..._ir.analysis import walk
from ..._ir.builder import Builder
from ..._ir.dtypes import f16, f32, f64, i32, u1, u32
from ..._ir.nodes import Buffer, Location, Op, Place, Task, Variable, Window
from ..._ir.operations import PARALLEL_LOOPS, identity
from ..._ir.rewriter import Rewriter
from ..._ir.target import Capabilities, Options

#: Each total takes registers. Past this many, updates stay atomic.
_MOST_TOTALS = 64
#: Without f64, a sum is kept short by moving it into a second one after this many terms.
_TERMS = 256
#: The blocks' totals are shared out over this many elements, unless the device can add them to one f64 in one step.
_PARTIAL_SUMS = 64


@dataclass(eq=False)
class _Reduction:
    place: Place
    operator: str
    coordinates: tuple[Op, ...]
    total: Variable
    where: Location | None
    #: For a sparse target, which must not be activated if nothing was contributed.
    contributed: Variable | None = None
    #: The second sum and the count of terms, for an f32 sum without f64.
    earlier: Variable | None = None
    terms: Variable | None = None


def privatise_reductions(task: Task, capabilities: Capabilities, options: Options) -> list[Task]:
    loop = next((op for op in task.body if op.kind in PARALLEL_LOOPS), None)
    updates = _reducing_updates(loop, options.debug) if loop and not loop.loop.in_order else {}
    if loop is None or not updates:
        return [task]
    rewriter = _Privatiser(updates, capabilities, options)
    tasks = [replace(task, body=rewriter.run(task.body))]
    if rewriter.finish.region:
        tasks.append(Task("serial", rewriter.finish.region))
    return tasks


def _reducing_updates(loop: Op, debug: bool) -> dict[Op, tuple]:
    """Each update that can be put off to the loop's end, with what identifies its target."""
    if not any(op.kind == "update" for op in walk(loop.regions[0])):
        return {}
    accesses = Accesses([loop])
    sees_activity = not accesses.kinds.isdisjoint(("is_active", "length", "deactivate", "append", "fence"))
    updates: dict[Op, tuple] = {}
    targets: set[tuple] = set()
    for found in accesses:
        place = found.place
        if not found.only_accumulated() or (place.is_sparse and sees_activity):
            continue
        if isinstance(place, Window) and place.buffer.space != "device":
            continue
        for op in found.ops:
            cell = coordinates(op)
            # Under debug, a run-time index is checked where it stands.
            if accesses.varying.isdisjoint(cell) and not (debug and any(c.kind != "const" for c in cell)):
                target = place, op.access.operator, tuple(c.number if c.kind == "const" else c for c in cell)
                if target in targets or len(targets) < _MOST_TOTALS:
                    targets.add(target)
                    updates[op] = target
    return updates


class _Privatiser(Rewriter):
    def __init__(self, updates: dict[Op, tuple], capabilities: Capabilities, options: Options) -> None:
        super().__init__()
        self._updates, self._capabilities, self._options = updates, capabilities, options
        self._reductions: dict[tuple, _Reduction] = {}
        #: A serial task after this one, which adds up the partial sums.
        self.finish = Builder()

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        for update, target in self._updates.items():
            if target not in self._reductions:
                self._reductions[target] = self._begin(update)
        self.copy(op, args)
        for reduction in self._reductions.values():
            self._end(reduction)

    on_cells = on_parallel

    def _hoisted(self, value: Op) -> Op:
        if value not in self.values and value.kind not in ("const", "param"):
            for arg in value.args:
                self._hoisted(arg)
            self.rewrite([value])
        return self.value(value)

    def _begin(self, update: Op) -> _Reduction:
        b, (place, operator) = self.b, update.access
        dtype = place.dtype
        if dtype is f32 and operator == "add" and self._has_f64:
            dtype = f64
        elif dtype.bits < 32:
            dtype = f32 if dtype is f16 else i32 if dtype.is_signed else u32
        cell = tuple(map(self._hoisted, coordinates(update)))
        start = b.const(dtype, identity(operator, place.dtype))
        reduction = _Reduction(place, operator, cell, b.variable("total", start), update.where)
        if place.is_sparse:
            reduction.contributed = b.variable("contributed", b.const(u32, 0))
        if dtype is f32 and operator == "add":
            reduction.earlier, reduction.terms = b.variable("earlier", start), b.variable("terms", b.const(i32, 0))
        return reduction

    @property
    def _has_f64(self) -> bool:
        return f64 in self._capabilities.dtypes and ("add", f64) not in self._capabilities.missing_atomics

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op not in self._updates:
            return self.copy(op, args)
        b, reduction = self.b, self._reductions[self._updates[op]]
        total = reduction.total
        b.set(total, b.op(reduction.operator, b.get(total), b.cast(args[-1], total.dtype)))
        if reduction.contributed:
            b.set(reduction.contributed, b.const(u32, 1))
        if reduction.earlier and reduction.terms:
            terms = b.op("and", b.add(b.get(reduction.terms), 1), _TERMS - 1)
            b.set(reduction.terms, terms)
            with b.when(b.op("eq", terms, 0)):
                b.set(reduction.earlier, b.add(b.get(reduction.earlier), b.get(total)))
                b.set(total, b.const(f32, 0))
        return None

    def _across_block(self, operator: str, value: Op) -> Op:
        if not self._options.subgroup_reduction:
            return value
        return self.b.emit("block_reduce", value.dtype, (value,), operator)

    def _end(self, reduction: _Reduction) -> None:
        b, place, operator = self.b, reduction.place, reduction.operator
        b.where = self.finish.where = reduction.where
        total = b.get(reduction.total)
        if reduction.earlier:
            total = b.add(total, b.get(reduction.earlier))
        total = self._across_block(operator, total)
        if reduction.contributed:
            wanted = b.op("ne", self._across_block("or", b.get(reduction.contributed)), 0)
        else:
            wanted = b.op("ne", total, identity(operator, place.dtype))
        if self._options.subgroup_reduction:
            wanted = b.both(wanted, b.op("eq", b.pure("thread_id", i32), 0))
        with b.when(wanted):
            # A CPU has too few workers for their totals to lose precision.
            is_narrow = place.dtype in (f16, f32) and self._capabilities.is_gpu
            if operator == "add" and (is_narrow or (place.dtype is f64 and self._capabilities.swaps_to_add_f64)):
                self._add_through_partial_sums(reduction, total)
            else:
                b.update(operator, place, *reduction.coordinates, b.cast(total, place.dtype))

    def _add_through_partial_sums(self, reduction: _Reduction, total: Op) -> None:
        """If thousands of blocks each added to one f32, precision would be lost, or a compare-and-swap contended."""
        b, finish, part = self.b, self.finish, self.b.pure("block_id", i32)
        if not self._options.subgroup_reduction:  # then every thread comes here
            part = b.add(part, b.pure("thread_id", i32))
        dtype = total.dtype
        count = 1 if dtype is f64 and not self._capabilities.swaps_to_add_f64 else _PARTIAL_SUMS
        count *= 1 if count == 1 or self._options.subgroup_reduction else _PARTIAL_SUMS
        buffer = Buffer("partial_sums", 16 + 8 * (count + len(reduction.coordinates)))
        sums, flag = Window("sums", dtype, buffer, 16 // dtype.size, count), Window("wanted", i32, buffer, 0, 1)
        b.update("add", sums, b.op("and", part, count - 1), total)
        b.write(flag, b.const(i32, 0), b.const(i32, 1))
        zero, cell = finish.const(i32, 0), []
        for position, value in enumerate(reduction.coordinates):
            if value.kind == "const":
                cell.append(finish.const(value.dtype, value.number))
            else:
                kept = Window("coordinate", value.dtype, buffer, (16 + 8 * (count + position)) // value.dtype.size, 1)
                b.write(kept, b.const(i32, 0), value)
                cell.append(finish.read(kept, zero))
        with finish.when(finish.cast(finish.read(flag, zero), u1)):
            finish.write(flag, zero, zero)
            place = reduction.place
            result = finish.variable("sum", finish.cast(finish.read(place, *cell), dtype))
            with finish.count(finish.const(i32, count)) as each:
                finish.set(result, finish.add(finish.get(result), finish.read(sums, each)))
                finish.write(sums, each, finish.const(dtype, 0))
            finish.write(place, *cell, finish.cast(finish.get(result), place.dtype))
