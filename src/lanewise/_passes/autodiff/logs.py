"""A log of the values that a gradient needs, and can neither compute again nor find in memory.

A kernel is rewritten twice, with one layout: to fill the log, and to take those values from it. The second form is
the one that is differentiated. The log is made of records of 32-bit words, with a fixed slot for each value:

- The kernel's serial part has the first record.
- A parallel loop has one for each iteration, interleaved so that neighbours store side by side. Those of a loop over
  sparse cells begin with the cell, and so the gradient needs no tree to visit them.
- A short serial loop has its slots within the record around it. Any other has a linked list of records.

The log's first word counts the words that were wanted, so that the host can try again with more room.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from ..._ir.analysis import uses_simt, walk
from ..._ir.builder import Builder
from ..._ir.dtypes import DType, f16, f32, i32, u32, u64, void
from ..._ir.nodes import Buffer, Op, Region, Variable, Window
from ..._ir.operations import LOOPS
from ..._ir.rewriter import Rewriter
from .refusals import refused

MOST_WORDS = 1 << 30
#: The most words of a serial loop that has its slots in place.
_SHORT = 256


class Log:
    """The two parameters that a launch supplies."""

    def __init__(self) -> None:
        self.buffer = Buffer("log", 0, "argument")
        self.capacity = Op("param", i32, attr="log.capacity").within(1, MOST_WORDS)
        self.count = Window("log.count", i32, self.buffer, 0, 1)
        self.words = Window("log", u32, self.buffer, 0, MOST_WORDS)


@dataclasses.dataclass
class _Record:
    first: Op
    stride: Op
    #: Whether the log has room for it.
    fits: Op
    used: int = 0

    def take(self, b: Builder, words: int = 1) -> Op:
        """The address of the next slot."""
        self.used += words
        return b.add(self.first, b.mul(self.stride, self.used - words))


def _words(dtype: DType) -> int:
    return 2 if dtype.bits == 64 else 1


def _is_listed(loop: Op) -> bool:
    return loop.kind == "cells" and loop.loop.visited.is_sparse


class _Layout(Rewriter):
    """Of a logged atomic, the operand is kept. Of a logged loop, the cells are."""

    def __init__(self, log: Log, logged: Collection[Op]) -> None:
        super().__init__()
        self._log, self._logged = log, logged
        self._zero, self._one = self.b.const(i32, 0), self.b.const(i32, 1)
        self._record = _Record(self._one, self._one, self.b.true)
        self._sizes: dict[Op, int] = {}

    def _size(self, region: Region) -> int:
        return sum(map(self._slots, region))

    def _slots(self, op: Op) -> int:
        """What it takes of the record around it."""
        if op.kind not in LOOPS:
            return sum(map(self._size, op.regions)) + (_words(op.dtype) if op in self._logged else 0)
        size = self._size_of_iteration(op)
        return size and (3 if _is_listed(op) else self._trips_in_place(op) * size or 1)

    def _size_of_iteration(self, loop: Op) -> int:
        if loop not in self._sizes:
            size = self._size(loop.regions[0])
            if _is_listed(loop) and (size or loop in self._logged):
                size += sum(_words(index.dtype) for index in loop.loop.indices)
            self._sizes[loop] = size
        return self._sizes[loop]

    def _trips_in_place(self, loop: Op) -> int:
        trips = max(loop.args[1].high - loop.args[0].low, 1) if loop.kind == "for" else 0
        return trips if trips * self._size_of_iteration(loop) <= _SHORT else 0

    @contextmanager
    def _within(self, record: _Record) -> Iterator[None]:
        outer, self._record = self._record, record
        yield
        self._record = outer

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op.kind in LOOPS and (size := self._size_of_iteration(op)):
            if not _is_listed(op):
                (self._serial_loop if op.kind in ("for", "loop") else self._parallel_loop)(op, args, size)
            elif uses_simt([op]):
                raise refused(op, "the gradient of this loop over sparse cells cannot keep its subgroups together")
            else:
                self._listed_loop(op, size)
            return None
        if op not in self._logged:
            return self._plain(op, args)
        if op.kind == "update":
            return self._plain(op, (*args[:-1], self._value(args[-1])))
        result = self._plain(op, args)
        assert result is not None
        return self._value(result)

    def _plain(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return super().copy(op, args)

    @contextmanager
    def _copied_loop(self, op: Op, args: Sequence[Op]) -> Iterator[tuple[Op, ...]]:
        """The caller rewrites the body."""
        old = op.loop.indices if op.attr else ()
        indices = tuple(Op("index", index.dtype).within(index.low, index.high) for index in old)
        self.values.update(zip(old, indices))
        loop = self.b.emit(op.kind, void, args, op.attr and dataclasses.replace(op.loop, indices=indices), [])
        self._note(loop, op)
        with self.b.inside(loop.regions[0]):
            yield indices

    def _serial_loop(self, op: Op, args: tuple[Op, ...], size: int) -> None:
        b, outer, trips = self.b, self._record, self._trips_in_place(op)
        start = outer.take(b, trips * size or 1)
        link = b.variable("link", start)
        with self._copied_loop(op, args) as indices:
            if trips:
                trip = b.cast(b.op("sub", indices[0], args[0]), i32)
                record = _Record(b.add(start, b.mul(b.mul(trip, size), outer.stride)), outer.stride, outer.fits)
            else:
                record = self._next_record(link, size)
                record.take(b)
                b.set(link, record.first)
            with self._within(record):
                self.rewrite(op.regions[0])

    def _parallel_loop(self, op: Op, args: tuple[Op, ...], size: int) -> None:
        b = self.b
        bounds = args or [b.const(index.dtype, end) for index in op.loop.indices for end in (index.low, index.high + 1)]
        extents = [b.op("sub", b.op("max", end, begin), begin) for begin, end in zip(bounds[::2], bounds[1::2])]
        block = self._records_for(extents, size)
        with self._copied_loop(op, args) as indices:
            flat = self._zero
            for index, begin, extent in zip(indices, bounds[::2], extents):
                flat = b.add(b.mul(flat, b.cast(extent, i32)), b.cast(b.op("sub", index, begin), i32))
            with self._within(dataclasses.replace(block, first=b.add(block.first, flat))):
                self.rewrite(op.regions[0])

    def _count_of(self, extents: Sequence[Op]) -> Op:
        return reduce(self.b.mul, [self.b.cast(extent, i32) for extent in extents], self._one)

    def _note(self, new: Op, old: Op) -> None:
        pass

    def _value(self, value: Op) -> Op:
        raise NotImplementedError

    def _next_record(self, link: Variable, size: int) -> _Record:
        raise NotImplementedError

    def _records_for(self, extents: Sequence[Op], size: int) -> _Record:
        """That of the first iteration."""
        raise NotImplementedError

    def _listed_loop(self, op: Op, size: int) -> None:
        raise NotImplementedError


class _Writer(_Layout):
    def start(self, body: Region) -> Region:
        b, log = self.b, self._log
        end = b.const(i32, 1 + self._size(body))
        b.write(log.count, self._zero, end)
        self._record.fits = b.op("le", end, log.capacity)
        self.rewrite(body)
        return b.region

    def on_print(self, op: Op, args: tuple[Op, ...]) -> None:
        pass

    def _value(self, value: Op) -> Op:
        b = self.b
        if value.dtype.bits == 64:
            bits = b.bitcast(value, u64)
            words = [b.cast(bits, u32), b.cast(b.op("shr", bits, 32), u32)]
        else:
            words = [b.bitcast(b.cast(value, f32) if value.dtype is f16 else value, u32)]
        addresses = [self._record.take(b) for _ in words]
        with b.when(self._record.fits):
            for address, word in zip(addresses, words):
                b.write(self._log.words, address, word)
        return value

    def _next_record(self, link: Variable, size: int) -> _Record:
        b, log = self.b, self._log
        is_sound = b.op("le", b.read(log.count, self._zero), MOST_WORDS)  # or else the count would wrap
        first = b.update("add", log.count, self._zero, b.select(is_sound, b.const(i32, size + 1), 0))
        fits = b.op("le", b.add(first, size + 1), log.capacity)
        with b.when(fits):  # and then so did all earlier ones
            b.write(log.words, b.get(link), b.cast(first, u32))
        return _Record(first, self._one, fits)

    def _records_for(self, extents: Sequence[Op], size: int) -> _Record:
        b, log, count = self.b, self._log, self._count_of(extents)
        first = b.read(log.count, self._zero)
        roughly = reduce(b.mul, [b.cast(extent, f32) for extent in extents], b.const(f32, size))
        is_sound = b.op("lt", b.add(roughly, b.cast(first, f32)), MOST_WORDS)
        end = b.select(is_sound, b.add(first, b.mul(count, size)), MOST_WORDS + 1)
        b.write(log.count, self._zero, end)
        return _Record(self._value(first), count, b.op("le", end, log.capacity))

    def _listed_loop(self, op: Op, size: int) -> None:
        b = self.b
        counted, visited = b.variable("cells", self._zero), b.variable("visited", self._zero)
        with self._copied_loop(op, ()):
            b.update("add", counted, self._one)
        count = self._value(b.get(counted))
        block = self._records_for([count], size)
        with self._copied_loop(op, ()) as indices:
            entry = b.update("add", visited, self._one)
            fits = b.both(block.fits, b.op("lt", entry, count))
            with self._within(_Record(b.add(block.first, entry), count, fits)):
                for index in indices:
                    self._value(index)
                self.rewrite(op.regions[0])
        self._value(b.op("min", b.get(visited), count))


class _Reader(_Layout):
    def __init__(self, log: Log, logged: Collection[Op]) -> None:
        super().__init__(log, logged)
        self.sources: dict[Op, Op] = {}
        self._answered = {op.args[0] for op in logged if op.kind == "pick"}

    def on_call(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return None if op in self._answered else self.copy(op, args)

    def on_pick(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return self._load(op.dtype) if op in self._logged else self.copy(op, args)

    def _note(self, new: Op, old: Op) -> None:
        self.sources[new] = old

    def _plain(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        position, result = len(self.b.region), super()._plain(op, args)
        if len(self.b.region) > position and self.b.region[-1].kind == op.kind:
            self._note(self.b.region[-1], op)
        return result

    def _load(self, dtype: DType) -> Op:
        b = self.b
        low, *high = [b.read(self._log.words, self._record.take(b)) for _ in range(_words(dtype))]
        if high:
            return b.bitcast(b.op("or", b.cast(low, u64), b.op("shl", b.cast(high[0], u64), 32)), dtype)
        return b.cast(b.bitcast(low, f32), f16) if dtype is f16 else b.bitcast(low, dtype)

    def _value(self, value: Op) -> Op:
        kept = self._load(value.dtype)
        return self.b.op("substitute", value, kept) if value.dtype.is_float else kept

    def _next_record(self, link: Variable, size: int) -> _Record:
        b, log = self.b, self._log
        # A condition that rounds otherwise in the gradient could lead it past the list's end.
        last = b.cast(b.op("max", b.add(log.capacity, -size - 1), 0), u32)
        return _Record(b.cast(b.op("min", b.read(log.words, b.get(link)), last), i32), self._one, b.true)

    def _records_for(self, extents: Sequence[Op], size: int) -> _Record:
        return _Record(self._load(i32), self._count_of(extents), self.b.true)

    def _listed_loop(self, op: Op, size: int) -> None:
        b = self.b
        count, first, visited = (self._load(i32) for _ in range(3))
        with b.loop("for" if op.loop.in_order else "parallel", (self._zero, visited)) as (entry,):
            with self._within(_Record(b.add(first, entry), count, b.true)):
                for index in op.loop.indices:
                    self.values[index] = self._load(index.dtype).within(index.low, index.high)
                self.rewrite(op.regions[0])


def filling_log(body: Region, log: Log, logged: Collection[Op]) -> Region:
    """It prints nothing, since the kernel has run before."""
    return _Writer(log, logged).start(body)


def using_log(body: Region, log: Log, logged: Collection[Op]) -> tuple[Region, dict[Op, Op]]:
    """With the operation that each of the result's is a copy of."""
    if not logged:
        return body, {op: op for op in walk(body)}
    reader = _Reader(log, logged)
    return reader.run(body), reader.sources
