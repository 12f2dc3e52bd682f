"""Runs the blocks of a task with SIMT operations, each on one worker, a subgroup at a time.

This is loop fission at the barriers: each stretch between two becomes a loop over the subgroups. What lives across a
barrier is kept in a local array with an element for each subgroup. So are the flags that say which threads have
come into a branch or a loop that holds a barrier.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby

from ..._analysis.extents import fills_groups
from ..._errors import TaichiSyntaxError, located
from ..._ir.analysis import called_functions, has_barrier, uses_simt, walk
from ..._ir.dtypes import DType, i32, i64, u1, u8
from ..._ir.nodes import Address, Buffer, Op, Region, Task, Variable
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter

#: A value that takes no more operations than this is computed again after a barrier, which keeps its pattern.
_REPEATED = 12


def as_subgroups(task: Task, width: int, block_size: int) -> Region:
    assert task.loop is not None
    for function in called_functions(task.body):
        if uses_simt(function.body, counts_fences=False):
            text = f"{function.name} has SIMT operations, which a real_func cannot have on the CPU. Make it a ti.func."
            raise located(TaichiSyntaxError(text), task.loop.where)
    return _Blocks(width, block_size).run(task.body)


class _Blocks(Rewriter):
    def __init__(self, width: int, block_dim: int) -> None:
        super().__init__()
        self._width, self._block_dim, self._subgroups = width, block_dim, -(-block_dim // width)
        self._queries: dict[str, Op] = {}
        self._arrays: dict[object, Address] = {}
        #: The stretch that defines each value, and the values and variables that another stretch uses.
        self._homes: dict[object, int] = {}
        self._crossing: set[object] = set()
        #: For each region around the current one that holds a barrier: its flags, and the loop that it is the body of.
        self._flags: list[tuple[Address, str | None]] = []
        self._depth = 0
        self._subgroup = self.b.const(i32, 0)
        for kind in ("thread_id", "block_id", "block_size", "grid_size", "lane_id"):
            self._handlers[kind] = lambda op, args: self._queries.get(op.kind) or self.copy(op, args)

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        b, self._loop = self.b, op
        known = [end.high - begin.low for begin, end in zip(args[::2], args[1::2])]
        dtype = i32 if math.prod(known) + 2 * self._block_dim + self._width <= i32.high else i64
        self._begins = [b.cast(begin, dtype) for begin in args[::2]]
        self._extents = [
            b.op("max", b.op("sub", b.cast(end, dtype), begin), 0) for begin, end in zip(self._begins, args[1::2])
        ]
        self._total = b.const(dtype, 1)
        for extent in self._extents:
            self._total = b.mul(self._total, extent)
        blocks = b.divmod(b.add(self._total, self._block_dim - 1), self._block_dim)[0]
        bounds = b.const(dtype, 0), blocks, b.const(i32, 0), b.const(i32, self._width)
        with b.loop("parallel", bounds, op.loop) as (self._block, lane):
            self._queries = {"block_id": b.cast(self._block, i32), "grid_size": b.cast(blocks, i32), "lane_id": lane}
            self._queries["block_size"] = b.const(i32, self._block_dim)
            if has_barrier(op):
                self._find_crossings(op.regions[0])
                flags = self._new_array("on", u8)
                with self._each_subgroup() as present:
                    self._store(flags, b.cast(present, u8))
                self._cut(op.regions[0], flags, "iteration")
            else:
                with self._each_subgroup() as present, b.when(present):
                    self._bind_indices()
                    self.rewrite(op.regions[0])
        self._queries = {}

    @contextmanager
    def _each_subgroup(self) -> Iterator[Op]:
        """Gives whether a lane has an iteration."""
        b = self.b
        with b.count(b.const(i32, self._subgroups)) as self._subgroup:
            thread = b.add(b.mul(self._subgroup, self._width), self._queries["lane_id"])
            self._queries["thread_id"] = thread
            self._number = b.add(b.mul(self._block, self._block_dim), b.cast(thread, self._block.dtype))
            exists = b.true if self._block_dim % self._width == 0 else b.op("lt", thread, self._block_dim)
            is_full = fills_groups(self._loop, self._block_dim)
            yield exists if is_full else b.both(exists, b.op("lt", self._number, self._total))

    def _bind_indices(self) -> None:
        b, rest = self.b, self._number
        for axis in reversed(range(len(self._extents))):
            rest, digit = b.divmod(rest, self._extents[axis]) if axis else (rest, rest)
            index = self._loop.loop.indices[axis]
            self.values[index] = b.cast(b.add(digit, self._begins[axis]), index.dtype)

    # What crosses a barrier

    def _find_crossings(self, region: Region) -> None:
        for is_cut, ops in groupby(region, has_barrier):
            stretch = list(ops)
            if is_cut:
                for op in stretch:
                    self._crossing.update(op.args, op.loop.indices if op.kind == "for" else ())
                    self._homes.update(dict.fromkeys(op.loop.indices if op.kind == "for" else (), -1))
                    for inner in op.regions:
                        self._find_crossings(inner)
                continue
            for op in walk(stretch):
                self._homes[op] = home = id(stretch[0])
                for thing in (*op.args, op.variable) if op.kind in ("get", "set") else op.args:
                    if isinstance(thing, Variable):
                        self._homes.setdefault(thing, home)
                    if self._homes.get(thing, home) != home:
                        self._crossing.add(thing)

    def _new_array(self, name: str, dtype: DType) -> Address:
        buffer = Buffer(name, self._subgroups * dtype.size, "local", dtype)
        return Address(buffer, dtype, buffer)

    def _array(self, thing: Op | Variable) -> Address:
        if thing not in self._arrays:
            self._arrays[thing] = self._new_array("kept", thing.dtype)
        return self._arrays[thing]

    def _store(self, array: Address, value: Op) -> None:
        self.b.store(array, self._subgroup, self.b.true, value)

    def _load(self, array: Address) -> Op:
        return self.b.load(array, self._subgroup)

    def _is_repeatable(self, value: Op) -> bool:
        pending, count = [value], 0
        while pending and count <= _REPEATED:
            op = pending.pop()
            if op in self._homes:
                if EFFECT[op.kind] != "pure" or op.kind in ("index", "pick"):
                    return False
                pending, count = [*pending, *op.args], count + 1
        return not pending

    def _fetch(self, value: Op) -> Op:
        """A value from an earlier stretch, or from outside the loop."""
        if value in self._homes:
            if self._is_repeatable(value):
                for arg in value.args:
                    self._fetch(arg)
                self.rewrite([value])
            else:
                self.values[value] = self._load(self._array(value))
        return self.value(value)

    def _keeps(self, variable: Variable) -> bool:
        return bool(self._flags) and variable in self._crossing

    def on_get(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op.variable in self._outer_variables or not self._keeps(op.variable):
            return self.copy(op, args)
        return self._load(self._array(op.variable))

    def on_set(self, op: Op, args: tuple[Op, ...]) -> None:
        if not self._queries:
            self._outer_variables |= {op.variable}
        if op.variable in self._outer_variables or not self._keeps(op.variable):
            self.copy(op, args)
        else:
            self._store(self._array(op.variable), args[0])

    #: A reduction's totals belong to the worker's lanes, whichever subgroup is running.
    _outer_variables: frozenset[Variable] = frozenset()

    def on_load(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        buffer = op.address.buffer
        if buffer.space != "local" or not self._flags:
            return self.copy(op, args)
        if buffer not in self._arrays:
            self._arrays[buffer] = op.address._replace(buffer=replace(buffer, size=buffer.size * self._subgroups))
        index = self.b.add(self.b.mul(args[0], self._subgroups), self.b.cast(self._subgroup, args[0].dtype))
        return self.b.emit(
            op.kind, op.dtype, (index, *args[1:]), op.address._replace(buffer=self._arrays[buffer].buffer)
        )

    on_store = on_atomic = on_load

    # Control

    @contextmanager
    def _threads_that_are_on(self) -> Iterator[None]:
        with self._each_subgroup(), self.b.when(self.b.cast(self._load(self._flags[-1][0]), u1)):
            self._bind_indices()
            yield

    def _cut(self, region: Region, flags: Address, role: str | None) -> None:
        self._flags.append((flags, role))
        for is_cut, ops in groupby(region, has_barrier):
            if not is_cut:
                self._stretch(list(ops))
                continue
            for op in ops:
                if op.kind == "if":
                    self._cut_branch(op)
                elif op.kind != "barrier":
                    self._cut_loop(op)
        self._flags.pop()

    def _stretch(self, ops: Region) -> None:
        home = id(ops[0])
        with self._threads_that_are_on():
            for value in dict.fromkeys(arg for op in walk(ops) for arg in op.args):
                if self._homes.get(value, home) != home:
                    self._fetch(value)
            for op in ops:
                self.rewrite([op])
                if op in self._crossing and not self._is_repeatable(op):
                    self._store(self._array(op), self.value(op))

    def rewrite_body(self, op: Op, region: Region) -> None:
        self._depth += op.kind != "if"
        self.rewrite(region)
        self._depth -= op.kind != "if"

    def on_break(self, op: Op, args: tuple[Op, ...]) -> None:
        if self._depth or not self._flags:
            self.copy(op, args)
            return
        last = "loop" if op.kind == "break" else "iteration"
        for flags, role in reversed(self._flags):
            self._store(flags, self.b.const(u8, 0))
            if role == last:
                break
        self.b.emit("continue")  # with the next subgroup

    on_continue = on_break

    def _cut_branch(self, op: Op) -> None:
        b, sides = self.b, [self._cleared_flags() for _ in op.regions]
        with self._threads_that_are_on():
            condition = self._fetch(op.args[0])
            self._store(sides[0], b.cast(condition, u8))
            self._store(sides[1], b.cast(b.negate(condition), u8))
        for region, flags in zip(op.regions, sides):
            self._cut(region, flags, None)

    def _cleared_flags(self) -> Address:
        flags = self._new_array("on", u8)
        with self._each_subgroup():
            self._store(flags, self.b.const(u8, 0))
        return flags

    def _cut_loop(self, op: Op) -> None:
        b, alive, running = self.b, self._cleared_flags(), self._new_array("running", u8)
        index = op.loop.indices[0] if op.kind == "for" else None
        with self._threads_that_are_on():
            self._store(alive, b.const(u8, 1))
            if index:
                self._store(self._array(index), b.add(self._fetch(op.args[0]), -1))
        self._flags.append((alive, "loop"))
        with b.inside(b.emit("loop", op.dtype, (), None, []).regions[0]):
            if index:
                with self._threads_that_are_on():
                    following = b.add(self._load(self._array(index)), 1)
                    self._store(self._array(index), following)
                    self._store(alive, b.cast(b.op("lt", following, self._fetch(op.args[1])), u8))
            anyone = b.variable("anyone", b.const(u8, 0))
            with self._each_subgroup():
                self._store(running, flag := self._load(alive))
                b.set(anyone, b.op("or", b.get(anyone), b.emit("subgroup_reduce", u8, (flag,), "or")))
            with b.when(b.op("eq", b.get(anyone), 0)):
                b.emit("break")
            self._cut(op.regions[0], running, "iteration")
        self._flags.pop()
