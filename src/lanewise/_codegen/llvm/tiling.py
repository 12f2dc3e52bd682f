"""Walks the tiles of a parallel loop row by row, with no division per cell."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..._ir.dtypes import i64
from ..._ir.nodes import Op
from ..._passes.cpu.tiles import Axis, Tiling
from .body import Body
from .text import Writer, type_of, vector_constant
from .workers import chunks_of_work


class TileWalk:
    def __init__(self, tiling: Tiling) -> None:
        self.loop, self.width, self.axes = tiling.loop, tiling.width, tiling.axes
        self._outer, self._nested = tiling.outer, tiling.nested

    def _extent(self, body: Body, axis: Axis) -> str:
        if axis.extent is not None:
            return str(axis.extent)
        begin, end = (body.scalar(body.patterns.b.cast(bound, i64)) for bound in (axis.begin, axis.end))
        return body.w(f"call i64 @llvm.smax(i64 {body.w(f'call i64 @llvm.ssub.sat(i64 {end}, i64 {begin})')}, i64 0)")

    def _counts(self, body: Body) -> list[str]:
        w = body.w
        return [
            w(f"udiv i64 {w(f'add i64 {self._extent(body, axis)}, {axis.tile - 1}')}, {axis.tile}")
            for axis in self._outer
        ]

    def units(self, body: Body) -> str:
        total = "1"
        for count in self._counts(body):
            total = body.w(f"mul i64 {total}, {count}")
        return total

    def emit(self, body: Body, has_two_bodies: bool) -> None:
        """With two bodies, whole tiles run without a mask."""
        w = body.w
        counts = self._counts(body)
        ragged = next((axis for axis in self.axes if axis.is_ragged), None)
        extent = self._extent(body, ragged) if ragged else None
        with ExitStack() as loops:
            loops.enter_context(body.scope(None))
            positions = loops.enter_context(_rows(w, counts))
            positions += [loops.enter_context(w.count(0, axis.tiles)) for axis in self._nested]
            starts = [self._place(body, axis, position) for axis, position in zip(self.axes, positions)]
            if ragged is None:
                self._run(body, starts, None)
                return
            left = w(f"sub i64 {extent}, {w(f'mul i64 {positions[self.axes.index(ragged)]}, {ragged.tile}')}")
            partial, done = w.label("partial"), w.label("tiled")
            if has_two_bodies:
                w.leave_unless(w(f"icmp sge i64 {left}, {ragged.tile}"), partial)
                self._run(body, starts, None)
                w.do(f"br label %{done}")
                w.start(partial)
            left = w(f"trunc i64 {w(f'call i64 @llvm.smin(i64 {left}, i64 {ragged.tile})')} to i32")
            limits, offsets = w.broadcast("i32", left, self.width), vector_constant("i32", self._offsets(ragged))
            self._run(body, starts, w(f"icmp sgt <{self.width} x i32> {limits}, {offsets}"))
            w.fall_into(done)

    def _offsets(self, axis: Axis) -> list[int]:
        return [lane // axis.stride % axis.tile for lane in range(self.width)]

    def _place(self, body: Body, axis: Axis, position: str) -> Op:
        """The index of a tile's first lane."""
        b, index = body.patterns.b, axis.index
        tile = Op("index", index.dtype)
        if (last := (axis.end.high - 1 - axis.begin.low) // axis.tile) <= index.dtype.high:
            tile.within(0, max(last, 0))
        body.text[tile] = position if index.dtype is i64 else body.w(f"trunc i64 {position} to i32")
        begin = b.const(index.dtype, axis.begin.integer) if axis.begin.kind == "const" else axis.begin
        return begin if axis.tiles == 1 else b.add(b.mul(tile, axis.tile), begin).within(index.low, index.high)

    def _run(self, body: Body, starts: list[Op], mask: str | None) -> None:
        body.patterns.known.clear()
        with body.scope(None):
            for axis, start in zip(self.axes, starts):
                index, offsets = axis.index, self._offsets(axis)
                if axis.tile == 1:
                    body.text[index] = body.scalar(start)
                    continue
                steps = vector_constant(type_of(index.dtype), offsets)
                body.text[index] = body.w(f"add {type_of(index.dtype, self.width)} {body.vector(start)}, {steps}")
                body.patterns.known[index] = tuple(body.patterns.b.add(start, offset) for offset in offsets)
            overruns, body.overruns = body.overruns, body.overruns or mask is not None
            body.iterations(self.loop, mask)
            body.overruns = overruns


@contextmanager
def _rows(w: Writer, counts: list[str]) -> Iterator[list[str]]:
    """Gives the position along each outer axis, for each unit that this worker gets."""
    with chunks_of_work(w) as (begin, end):
        if len(counts) == 1:
            with w.count(begin, end) as position:
                yield [position]
            return
        length = counts[-1]
        last = w(f"udiv i64 {w(f'add i64 {end}, -1')}, {length}")
        with w.count(w(f"udiv i64 {begin}, {length}"), w(f"add i64 {last}, 1")) as row:
            positions, rest = [], row
            for count in reversed(counts[1:-1]):
                positions.append(w(f"urem i64 {rest}, {count}"))
                rest = w(f"udiv i64 {rest}, {count}")
            start = w(f"mul i64 {row}, {length}")
            first = w(f"call i64 @llvm.smax(i64 {w(f'sub i64 {begin}, {start}')}, i64 0)")
            stop = w(f"call i64 @llvm.smin(i64 {w(f'sub i64 {end}, {start}')}, i64 {length})")
            with w.count(first, stop) as position:
                yield [rest, *reversed(positions), position]
