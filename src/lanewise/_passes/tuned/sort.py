"""Runs a loop over particles in the order of the cells that they gather from, so that neighbours run together.

The key of an iteration is the address of its first access that depends on its own data. A counting sort makes the
order, which is kept for some launches. Any order is right, so a stale one only costs time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from ..._ir.analysis import before_exits, is_global_access, walk
from ..._ir.bounds import alignment, split_constant
from ..._ir.builder import Builder
from ..._ir.dtypes import i32
from ..._ir.nodes import Address, Buffer, Op, Program, Region, Task
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..scalar.prune import prune
from ..stages import UNLIKELY, Compilation

#: Launches that share an order.
PERIOD = 32
#: Without an inner loop, so many accesses must depend on the data.
_FEWEST_GATHERS = 8
_LONGEST_KEY = 120


class SortKey(NamedTuple):
    access: Op
    #: What computes its index, in order, and the first value of each inner loop's index among their operands.
    ops: list[Op]
    starts: dict[Op, Op]
    #: The loads of the iteration's own data.
    sources: list[Op]
    rank: int


def sort_key(task: Task) -> SortKey | None:
    loop = task.loop
    if loop is None or len(loop.loop.indices) != 1 or loop.args[0].dtype is not i32 or loop.args[0].low < 0:
        return None
    (index,), body = loop.loop.indices, loop.regions[0]
    own, data, gathers, starts = {index}, set[Op](), list[Op](), dict[Op, Op]()
    for op in walk(body):
        if op.kind == "for":
            starts[op.loop.indices[0]] = op.args[0]
        elif is_global_access(op) and op.args[0] in data:
            gathers.append(op)
        if not data.isdisjoint(op.args) or (op.kind == "load" and op.args[0] in own):
            data.add(op)
        elif not own.isdisjoint(op.args):
            own.add(op)
    in_loops = set(walk(op for op in body if op.kind in ("for", "loop")))
    is_nested = any(op in in_loops for op in gathers) or any(op.kind in ("for", "loop") for op in in_loops - set(body))
    if not gathers or not (is_nested or len(gathers) >= _FEWEST_GATHERS):
        return None
    ops = _slice(gathers[0].args[0], starts, set(walk(body)))
    sources = [op for op in ops or () if op.kind == "load"]
    unconditional = set(before_exits(body))
    if ops is None or not all(op in unconditional or _is_always_readable(op, index) for op in sources):
        return None
    if not any(op.dtype.is_float for op in sources):  # an index that was read is in an order of its own already
        return None
    return SortKey(gathers[0], ops, starts, [op for op in sources if op.args[0] in own], 0 if is_nested else UNLIKELY)


def _slice(value: Op, starts: dict[Op, Op], inside: set[Op]) -> list[Op] | None:
    """None unless they can be computed wherever the iteration starts."""
    ops: dict[Op, None] = {}

    def add(op: Op) -> bool:
        if op in starts:
            return add(starts[op])
        if op in ops or op not in inside:
            return True
        is_guarded_by_context = op.kind in ("quot", "rem", "shl", "shr") and op.args[1].kind != "const"
        is_plain = (EFFECT[op.kind] == "pure" and op.kind != "pick") or (op.kind == "load" and is_global_access(op))
        if not is_plain or is_guarded_by_context or len(ops) > _LONGEST_KEY or not all(map(add, op.args)):
            return False
        ops[op] = None
        return True

    return list(ops) if add(value) else None


def _is_always_readable(load: Op, index: Op) -> bool:
    """A load that only some iterations make is known to be in range only there, so this goes by the index alone."""
    base, offset = split_constant(load.args[0])
    factor = 1
    if base and base.kind == "mul" and base.args[1].kind == "const":
        base, factor = base.args[0], base.args[1].integer
    if load.address.buffer.space == "argument":  # its guard has been kept, or holds for the whole loop
        return False
    size = load.address.buffer.size // load.dtype.size
    return base in (index, None) and factor > 0 <= offset and (index.high * factor if base else 0) + offset < size


def sort_iterations(program: Program, compilation: Compilation) -> Program:
    if not any(task.choice.sorted for task in program.tasks):
        return program
    tasks = []
    for task in program.tasks:
        key = sort_key(task) if task.choice.sorted else None
        tasks += _Sorter(task, key).tasks() if key else [task]
    return replace(program, tasks=tasks)


class _Sorter:
    #: Words of the state: the iterations that the order covers, its age, and the iterations and groups to sort now.
    _COUNT, _AGE, _WORK, _GROUPS = range(4)

    def __init__(self, task: Task, key: SortKey) -> None:
        assert task.loop is not None
        self._task, self._loop, self._key, self._room = task, task.loop, key, task.choice.sorted
        self._bins = 1 << max(self._room.bit_length() - 1, 4)
        self._groups = min(1 << self._bins.bit_length() // 2, 2048)
        lengths = {"state": 16, "sums": self._groups, "counts": self._bins, "starts": self._bins}
        lengths |= dict.fromkeys(("keys", "ranks", "order"), self._room)
        self._buffer = Buffer("order", 4 * sum(lengths.values()))
        self._offsets = dict(zip(lengths, itertools.accumulate(lengths.values(), initial=0)))

    def _at(self, b: Builder, table: str, position: Op | int) -> tuple[Address, Op]:
        position = position if isinstance(position, Op) else b.const(i32, position)
        return Address(self._buffer, i32, (self._buffer, table)), b.add(position, self._offsets[table])

    def _load(self, b: Builder, table: str, position: Op | int, most: int) -> Op:
        return b.load(*self._at(b, table, position)).within(0, most)

    def _store(self, b: Builder, table: str, position: Op | int, value: Op) -> None:
        b.store(*self._at(b, table, position), b.true, value)

    def tasks(self) -> list[Task]:
        # As library tasks they run whole even after Ctrl-C, which would otherwise leave half an order.
        steps = self._decide, self._count, self._sum_groups, self._scan, self._place
        tasks = []
        for step in steps:
            rewriter = Rewriter()
            rewriter.rewrite(self._task.body[: self._task.body.index(self._loop)])
            step(rewriter)
            tasks.append(Task(f"sorting ({step.__name__[1:]})", prune(rewriter.b.region), is_library=True))
        return [*tasks, replace(self._task, body=_InOrder(self).run(self._task.body))]

    @contextmanager
    def _parallel(self, b: Builder, word: int, most: int) -> Iterator[Op]:
        with b.loop("parallel", (b.const(i32, 0), self._load(b, "state", word, most))) as (index,):
            yield index

    def _decide(self, rewriter: Rewriter) -> None:
        b, (begin, end) = rewriter.b, map(rewriter.value, self._loop.args)
        count = b.op("min", b.op("sub", b.op("max", end, begin), begin), self._room)
        age = self._load(b, "state", self._AGE, PERIOD)
        is_due = b.op("or", b.op("eq", age, 0), b.op("ne", count, self._load(b, "state", self._COUNT, self._room)))
        self._store(b, "state", self._COUNT, count)
        self._store(b, "state", self._AGE, b.op("and", b.add(b.select(b.negate(is_due), age, 0), 1), PERIOD - 1))
        self._store(b, "state", self._WORK, b.select(is_due, count, 0))
        self._store(b, "state", self._GROUPS, b.select(is_due, b.const(i32, self._groups), 0))

    def _count(self, rewriter: Rewriter) -> None:
        b, key, (index,) = rewriter.b, self._key, self._loop.loop.indices
        with self._parallel(b, self._WORK, self._room) as position:
            rewriter.values[index] = b.add(position, rewriter.value(self._loop.args[0]))

            def value(op: Op) -> Op:
                return value(key.starts[op]) if op in key.starts else rewriter.value(op)

            for op in key.ops:  # without their ranges, which may hold only where they stood
                args = tuple(map(value, op.args))
                make = b.emit if op.kind == "load" else b.pure
                rewriter.values[op] = make(op.kind, op.dtype, args, op.attr)
            target, address = key.access.address, value(key.access.args[0])
            elements = target.buffer.size // target.dtype.size or self._bins * min(alignment(address), 4)
            scaled = b.op("shr", address, max((elements - 1).bit_length() - self._bins.bit_length() + 1, 0))
            bin_ = b.op("and", b.cast(scaled, i32), self._bins - 1)
            self._store(b, "keys", position, bin_)
            self._store(b, "ranks", position, b.atomic("add", *self._at(b, "counts", bin_), b.true, b.const(i32, 1)))

    @contextmanager
    def _bins_of(self, b: Builder, group: Op) -> Iterator[Op]:
        with b.count(b.const(i32, size := self._bins // self._groups)) as within:
            yield b.add(b.mul(group, size), within)

    def _sum_groups(self, rewriter: Rewriter) -> None:
        b = rewriter.b
        with self._parallel(b, self._GROUPS, self._groups) as group:
            total = b.variable("total", b.const(i32, 0))
            with self._bins_of(b, group) as bin_:
                b.set(total, b.add(b.get(total), self._load(b, "counts", bin_, self._room)))
            self._store(b, "sums", group, b.get(total))

    def _scan(self, rewriter: Rewriter) -> None:
        b = rewriter.b
        with self._parallel(b, self._GROUPS, self._groups) as group:
            total = b.variable("total", b.const(i32, 0))
            with b.count(group) as earlier:
                b.set(total, b.add(b.get(total), self._load(b, "sums", earlier, self._room)))
            with self._bins_of(b, group) as bin_:
                self._store(b, "starts", bin_, start := b.get(total))
                b.set(total, b.add(start, self._load(b, "counts", bin_, self._room)))
                self._store(b, "counts", bin_, b.const(i32, 0))

    def _place(self, rewriter: Rewriter) -> None:
        b = rewriter.b
        with self._parallel(b, self._WORK, self._room) as position:
            start = self._load(b, "starts", self._load(b, "keys", position, self._bins - 1), self._room)
            self._store(b, "order", b.add(start, self._load(b, "ranks", position, self._room)), position)

    def index_at(self, b: Builder, turn: Op, begin: Op) -> Op:
        """Iterations beyond the order's room keep their places."""
        position = b.op("sub", turn, begin)
        is_sorted = b.op("lt", position, self._room)
        sorted_position = b.load(*self._at(b, "order", position), is_sorted).within(0, self._room - 1)
        return b.select(is_sorted, b.add(sorted_position, begin), turn)


class _InOrder(Rewriter):
    def __init__(self, sorter: _Sorter) -> None:
        super().__init__()
        self._sorter = sorter

    def rewrite_body(self, op: Op, region: Region) -> None:
        if op.kind == "parallel":
            (index,) = op.loop.indices
            moved = self._sorter.index_at(self.b, self.values[index], self.value(op.args[0]))
            self.values[index] = self.b.assume(moved, index.low, index.high)
        self.rewrite(region)
