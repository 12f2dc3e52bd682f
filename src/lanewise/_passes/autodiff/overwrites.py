"""For a gradient that is called without a tape: whether the kernel has overwritten what that reads.

Where the compiler cannot tell, a dry run of the kernel does. It stores nothing, but marks each cell that the gradient
reads, and fails at a write to a marked one. The marks are in a hash table that is never cleared, so each run has a key.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from ..._analysis.touches import Touch, Touches
from ..._errors import TaichiRuntimeError
from ..._ir.analysis import walk
from ..._ir.dtypes import i32, u32
from ..._ir.nodes import Array, Buffer, Location, Message, Op, Place, Program, Region, Window
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf, Node
from .activity import Derivatives
from .deactivation import each_scalar, leaves_beneath
from .footprint import Footprint, Surveyor
from .old_values import is_contest

TABLE_WORDS = 1 << 22
_GOLDEN_RATIO = 0x9E3779B1


def overwrite_message(where: Location | None) -> str:
    return (
        f"\n{where}\nThis overwrites a value that the kernel's gradient needs, so kernel.grad() alone would be wrong. "
        "Call the kernel within a ti.ad.Tape, which keeps such values."
    )


class Overwrites:
    def __init__(self, body: Region, gradient: Region, origins: dict[Op, Op]) -> None:
        self._body, self._touches = body, Touches(body)
        needed, touches = {origins[op] for op in walk(gradient) if op in origins}, self._touches
        #: Each read that the gradient repeats, with the writes that may come to its cell later.
        self._threats: dict[Touch, list[Touch]] = {}
        for read in touches.reads:
            if read.op in needed and touches.changes(read).after:
                later = (one for one in touches.writes_near(read) if touches.order(read, one).after)
                if writes := [one for one in later if not (is_contest(one.op) and one.op.attr == read.op.attr)]:
                    self._threats[read] = writes

    def footprint(self, program: Program) -> Footprint:
        """`needs_before` is what may have been overwritten."""
        certain = (
            write.op.where
            for read, writes in self._threats.items()
            for write in writes
            if isinstance(read.place, Node)
            or "call" in (read.op.kind, write.op.kind)
            or (read.place is write.place and read.coordinates and read.coordinates == write.coordinates)
        )
        footprint = Surveyor(program, self._body, self._touches).footprint(self._threats)
        if self._threats and (call := next((one for one in self._touches.writes if one.op.kind == "call"), None)):
            return replace(footprint, overwrite=call.op.where)  # no dry run could keep a function from storing
        return replace(footprint, overwrite=next(certain, None))

    def dry_run(self, gradients: Derivatives) -> tuple[Region, list[Op | Buffer]]:
        """With its further parameters: the table and the key."""
        writes = {write.op for found in self._threats.values() for write in found}
        run = _DryRun({read.op for read in self._threats}, writes, gradients)
        return run.run(self._body), [run.table.buffer, run.key]


class _DryRun(Rewriter):
    def __init__(self, reads: Container[Op], writes: Container[Op], gradients: Derivatives) -> None:
        super().__init__()
        self._reads, self._writes, self._gradients = reads, writes, gradients
        self.table = Window("marks", u32, Buffer("marks", 0, "argument"), 0, TABLE_WORDS)
        self.key = Op("param", u32, attr="marks.key")
        self._numbers: dict[object, int] = {}

    def _mark_of(self, place: Place, cell: tuple[Op, ...]) -> tuple[Op, Op]:
        """Its slot and its value. Cells share a slot only in a field that is larger than the table, or in two."""
        b = self.b
        assert isinstance(place, Leaf | Array)
        owner: object
        if isinstance(place, Leaf):
            owner, extents = place, [b.const(u32, extent) for extent in (*place.node.shape, place.components)]
        else:
            owner, extents = (
                place.buffer.same_as or place.buffer,
                [b.cast(self.value(one), u32) for one in place.extents],
            )
        flat = b.const(u32, 0)
        for coordinate, extent in zip(cell, extents):
            flat = b.add(b.mul(flat, extent), b.cast(coordinate, u32))
        flat = b.add(flat, self._numbers.setdefault(owner, len(self._numbers)) * _GOLDEN_RATIO)
        return b.cast(b.op("and", flat, TABLE_WORDS - 1), i32), b.op("xor", flat, self.key)

    def _check(self, op: Op, place: Place, cell: tuple[Op, ...]) -> None:
        slot, mark = self._mark_of(place, cell)
        is_free = self.b.op("ne", self.b.read(self.table, slot), mark)
        self.b.emit("check", args=(is_free,), attr=Message((overwrite_message(op.where),), TaichiRuntimeError))

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place = op.access.place
        if not isinstance(place, Leaf | Array):
            return self.copy(op, args)
        if op in self._writes:
            self._check(op, place, args[: place.rank])
        if op in self._reads:
            self.b.write(self.table, *self._mark_of(place, args[: place.rank]))
        return None if op.kind == "write" else self.b.read(place, *args[: place.rank])

    on_write = on_update = on_read

    def on_deactivate(self, op: Op, args: tuple[Op, ...]) -> None:
        for leaf in leaves_beneath(op.node, self._gradients) if op in self._writes else ():
            with each_scalar(self.b, op.node, args, leaf, leaf) as cell:
                self._check(op, leaf, cell)

    def on_append(self, op: Op, args: tuple[Op, ...]) -> Op:
        return self.b.emit("length", i32, args, op.node)

    def on_print(self, op: Op, args: tuple[Op, ...]) -> None:
        pass

    on_activate = on_check = on_print
