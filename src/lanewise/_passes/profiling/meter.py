"""The stage `meter`: a buffer in which each task counts what it does, and on a GPU the code that counts.

The CPU's printer counts for itself, since it has each mask at hand (`_codegen/llvm/meter.py`).
"""

from __future__ import annotations

from dataclasses import replace

from ..._analysis.extents import axes
from ..._analysis.stretches import stretches_of
from ..._analysis.uniformity import Uniformity
from ..._ir.analysis import exits
from ..._ir.builder import Builder
from ..._ir.dtypes import f32, i32, i64, u32, u64
from ..._ir.nodes import Address, Buffer, Op, Program, Region, Task, Variable
from ..gpu.model import GpuTask
from ..stages import Compilation

#: Each task has these five 64-bit words in the meter. The first two are the CPU's clock at its last run. The others
#: are totals: the operations of the lanes that were on, those of all lanes of the same vectors, and the bytes.
BEGIN, END, USEFUL, ISSUED, BYTES = range(5)
WORDS = 5
#: No more than 2 to this power of a GPU's blocks report their counts, since the atomics of all would take long.
_SAMPLE_BITS = 7


def add_meter(program: Program, compilation: Compilation) -> Program:
    if not compilation.options.kernel_profiler or program.is_transfer:
        return program
    meter, tasks = Buffer("meter", 8 * WORDS * max(len(program.tasks), 1)), []
    has_subgroups = compilation.capabilities.subgroup_size != 1
    for number, task in enumerate(program.tasks):
        if isinstance(task, GpuTask) and is_counted(task):
            task = replace(task, body=_Counter(task, meter, number, has_subgroups).body())
        tasks.append(task)
    return replace(program, tasks=tasks, meter=meter)


def is_counted(task: Task) -> bool:
    """Counting makes a subgroup's threads wait for each other, which could hang those that wait for a lock."""
    waits = isinstance(task, GpuTask) and task.loop is not None and task.loop.loop.waits
    return not waits and bool(stretches_of(task))


class _Counter:
    """Each thread counts in registers. Regions change in place, since the task names some of them and their ops."""

    def __init__(self, task: GpuTask, meter: Buffer, number: int, has_subgroups: bool) -> None:
        self._task, self._stretches, self.b = task, stretches_of(task), Builder()
        self._address, self._first_word = Address(meter, u32, meter), WORDS * number
        self._counts_lanes = has_subgroups and task.loop is not None
        self._totals: dict[int, Variable] = {}
        self._divergent = Uniformity(task.body, task.loop.loop.indices).divergent if task.loop else set()

    def body(self) -> Region:
        b, task, loop = self.b, self._task, self._task.loop
        position = task.body.index(loop) if loop else 0
        b.region += task.body[:position]
        for word in (USEFUL, ISSUED, BYTES) if self._counts_lanes else (BYTES,):
            self._totals[word] = b.variable("counted", b.const(u32 if loop else u64, 0))
        weight = self._weight(loop) if loop else b.const(i32, 1)
        if loop:
            self._count(loop.regions[0], is_divergent=False)
        b.region += task.body[position:] if loop else self._count(list(task.body), is_divergent=False)
        with b.when(b.op("ne", weight, 0)):
            self._report(weight)
        return b.region

    def _weight(self, loop: Op) -> Op:
        """The number of blocks that this one stands for. One of each group does, at a place that looks random."""
        b, blocks = self.b, self.b.const(f32, 1 / self._task.block_size)
        for begin, end in axes(loop):
            extent = b.op("max", b.op("sub", b.cast(end, i64), b.cast(begin, i64)), 0)
            blocks = b.mul(blocks, b.cast(extent, f32))
        # The grid of a sparse loop may be far larger than its work.
        busy = b.cast(b.op("min", blocks, b.cast(b.pure("grid_size", i32), f32)), i32)
        groups = b.op("shr", b.op("max", b.add(busy, -1), 0), _SAMPLE_BITS)
        shift = b.op("and", b.op("sub", b.const(i32, 32), b.op("clz", groups)), 31)
        size, block = b.op("shl", b.const(i32, 1), shift), b.pure("block_id", i32)
        place = b.op("shr", b.mul(b.op("shr", block, shift), 0x61C88647), 12)
        return b.select(b.op("eq", b.both(b.add(block, place), b.add(size, -1)), 0), size, 0)

    def _is_first_lane(self, is_divergent: bool) -> Op:
        """Of those that are here."""
        b, lane = self.b, self.b.pure("lane_id", i32).within(0, 63)
        if not is_divergent:
            return b.op("eq", lane, 0)
        below = b.add(b.op("shl", b.const(u64, 1), b.cast(lane, u64)), -1)
        return b.op("eq", b.both(b.emit("ballot", u64, (b.true,)), below), 0)

    def _add(self, word: int, amount: Op | int) -> None:
        self.b.set(self._totals[word], self.b.add(self.b.get(self._totals[word]), amount))

    def _count(self, region: Region, is_divergent: bool) -> Region:
        b = self.b
        with b.inside([]) as counted:
            for op in region:
                if stretch := self._stretches.get(op):
                    if stretch.bytes:
                        self._add(BYTES, stretch.bytes)
                    if self._counts_lanes:
                        operations = b.const(u32, stretch.operations)
                        self._add(USEFUL, operations)
                        self._add(ISSUED, b.select(self._is_first_lane(is_divergent), operations, 0))
                counted.append(op)
                for inner in op.regions:
                    self._count(inner, is_divergent or op in self._divergent)
                is_divergent |= op in self._divergent and any(exits([op]))
        region[:] = counted
        return region

    def _report(self, weight: Op) -> None:
        b, wanted = self.b, self.b.true
        totals = {word: b.get(variable) for word, variable in self._totals.items()}
        if self._counts_lanes:  # as floats, which cannot overflow, and which every GPU sums in one step
            totals = {word: b.emit("subgroup_reduce", f32, (b.cast(one, f32),), "add") for word, one in totals.items()}
            totals[ISSUED] = b.mul(totals[ISSUED], b.cast(b.pure("subgroup_size", i32), f32))
            wanted = self._is_first_lane(is_divergent=True)
        with b.when(wanted):
            # In two halves, since not every GPU has 64-bit atomics. The carries come last, so that the waits overlap.
            carries = {}
            for word, total in totals.items():
                amount = b.mul(b.cast(total, i64), b.cast(weight, i64))
                index = b.const(i32, 2 * (self._first_word + word))
                carries[index] = amount, b.atomic("add", self._address, index, b.true, b.cast(amount, u32))
            for index, (amount, old) in carries.items():
                high = b.cast(b.op("shr", b.add(amount, b.cast(old, i64)), 32), u32)
                b.atomic("add", self._address, b.add(index, 1), b.op("ne", high, 0), high)
