"""Lets validation tell whether a loop over a sparse node and its gradient visited the same cells.

Each iteration that does something with a derivative adds a hash of its cell to the loop's tally, and the gradient
takes the hash off again. So every tally is zero at the end of a sound tape.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..._ir.dtypes import i32, u32
from ..._ir.nodes import Buffer, Location, Op, Region, Variable, Window
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf, Node
from .activity import Derivatives, find_varying

_GOLDEN_RATIO = 0x9E3779B1


class SparseLoop(NamedTuple):
    node: Node
    where: Location | None


@dataclass(eq=False)
class Tally(Buffer):
    """One u32, which lasts for one tape."""

    loop: SparseLoop | None = None


def is_tally(place: object) -> bool:
    return isinstance(place, Window) and isinstance(place.buffer, Tally)


def with_tallies(body: Region, gradients: Derivatives) -> tuple[Region, list[Buffer]]:
    """The body, and the arguments that it now needs."""
    tallying = _Tallying(body, gradients)
    return tallying.run(body), [window.buffer for window in tallying.tallies.values()]


class _Tallying(Rewriter):
    def __init__(self, body: Region, gradients: Derivatives) -> None:
        super().__init__()
        self._gradients, self._varying = gradients, find_varying(body, gradients)
        self._loop: Op | None = None
        self.tallies: dict[SparseLoop, Window] = {}

    def on_cells(self, op: Op, args: tuple[Op, ...]) -> None:
        self._loop = op if op.loop.visited.is_sparse else None
        self.copy(op, args)
        self._loop = None

    def on_write(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if self._loop and self._matters(op, self._loop.loop.visited) and not self.b.recall("tallied"):
            self.b.remember("tallied", True)
            self._count(self._loop)
        return self.copy(op, args)

    on_update = on_write

    def _matters(self, op: Op, node: Node) -> bool:
        place, varies = op.access.place, op.args[-1] in self._varying
        if place not in self._gradients:
            return varies and isinstance(place, Variable)
        # A cell that the loop skipped held a constant already, so filling a sparse field may come before activating it.
        is_own = isinstance(place, Leaf) and node in place.node.path
        return varies or (op.access.operator != "add" and not is_own)

    def _count(self, op: Op) -> None:
        b, loop = self.b, SparseLoop(op.loop.visited, op.where)
        if loop not in self.tallies:
            self.tallies[loop] = Window("tally", u32, Tally("tally", u32.size, "argument", loop=loop), 0, 1)
        mixed = b.const(u32, 1)
        for index in op.loop.indices:
            mixed = b.mul(b.add(mixed, b.cast(self.value(index), u32)), _GOLDEN_RATIO)
            mixed = b.op("xor", mixed, b.op("shr", mixed, 15))
        b.update("add", self.tallies[loop], b.const(i32, 0), b.op("or", mixed, 1))
