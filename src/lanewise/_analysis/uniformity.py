"""Divergence analysis: which values and which control flow may differ between the lanes that run them together."""

from __future__ import annotations

from collections.abc import Collection, Container

from .._ir.analysis import exits, touched, walk
from .._ir.nodes import Op, Region, Variable
from .._ir.operations import LOOPS

_SOURCES = frozenset({"lane_id", "thread_id", "atomic", "update", "random", "append", "subgroup_scan", "has_iteration"})
_SUBGROUP_WIDE = frozenset({"ballot", "subgroup_reduce", "block_reduce"})


class Uniformity:
    """`varying` holds the values and variables that differ between the lanes which are on where they are used.

    `divergent` holds each `if` and loop in which some lanes may be off that were on before it. With `block_wide`, the
    question is asked about a block's threads and not a subgroup's. With `keeps_step`, lanes that are on in a loop that
    is `in_step` have the same index.
    """

    def __init__(
        self, body: Region, varying: Collection[Op], block_wide: bool = False, keeps_step: bool = False
    ) -> None:
        self.varying: set[Op | Variable] = set(varying)
        self.divergent: set[Op] = set()
        self._block_wide, self._keeps_step = block_wide, keeps_step
        self._homes: dict[Variable, tuple[Op, ...]] = {}
        #: The control operations that hold every read of each variable.
        self._readers: dict[Variable, set[Op]] = {}
        self._find_homes(body, ())
        size = -1
        while size != len(self.varying) + len(self.divergent):
            size = len(self.varying) + len(self.divergent)
            self._spread(body, ())

    def is_in_step(self, op: Op) -> bool:
        """Whether it is a loop in which a lane waits until the shared index reaches its own range."""
        return self._keeps_step and op.kind == "for" and op.loop.in_step and op.args[0] in self.varying

    def is_partial(self, variable: Variable, path: tuple[Op, ...] | list[Op]) -> bool:
        """Whether a `set` inside these control operations must keep the old value in the lanes that are off."""
        return any(op in self.divergent for op in path[len(self._homes[variable]) :])

    def keeps_old_lanes(self, variable: Variable, path: list[Op]) -> bool:
        """As `is_partial`, but false where the lanes that are off have left a loop, and nothing after it reads them."""
        inner = path[len(self._homes[variable]) :]
        if any(map(self.is_in_step, inner)):
            return True
        if len(inner) == 1 and inner[0].kind in ("for", "loop") and inner[0] in self._readers.get(variable, ()):
            continues = any(leaving.kind == "continue" for leaving in exits(inner[0].regions[0]))
            return continues and inner[0] in self.divergent
        return self.is_partial(variable, path)

    def _find_homes(self, region: Region, path: tuple[Op, ...]) -> None:
        for op in region:
            if op.kind == "get":
                self._readers[op.variable] = self._readers.get(op.variable, {*path}) & {*path}
            if op.kind in ("get", "set"):
                home = self._homes.setdefault(op.variable, path)
                while home != path[: len(home)]:
                    home = self._homes[op.variable] = home[:-1]
            for inner in op.regions:
                self._find_homes(inner, (*path, op))

    def _spread(self, region: Region, path: tuple[Op, ...]) -> None:
        varying = self.varying
        for op in region:
            kind = op.kind
            differs = not varying.isdisjoint(op.args)
            if op.regions:
                self._spread_control(op, differs, path)
            elif kind == "set":
                if differs or self.is_partial(op.variable, path):
                    varying.add(op.variable)
            elif kind == "block_any":
                continue
            elif kind in _SUBGROUP_WIDE:
                if self._block_wide:
                    varying.add(op)
            elif kind == "shuffle":
                if op.args[1] in varying or (self._block_wide and differs):
                    varying.add(op)
            elif kind == "call":
                if differs or not op.function.is_pure:
                    varying.add(op)
            elif differs or kind in _SOURCES or (kind == "get" and op.variable in varying) or _is_local_load(op):
                varying.add(op)

    def _spread_control(self, op: Op, differs: bool, path: tuple[Op, ...]) -> None:
        if differs or op.kind == "parallel":
            self.divergent.add(op)
        if op.kind == "for" and op.args[0] in self.varying and not self.is_in_step(op):
            self.varying.add(op.loop.indices[0])
        if op.kind == "if" and op in self.divergent and any(True for inner in op.regions for _ in exits(inner)):
            # Lanes that leave stay off in everything up to their loop.
            for outer in reversed(path):
                self.divergent.add(outer)
                if outer.kind in LOOPS:
                    break
        for inner in op.regions:
            self._spread(inner, (*path, op))


def thread_uniformity(
    body: Region, varying: Collection[Op], read_only: Container[object], block_wide: bool = False
) -> Uniformity:
    """For threads that each make their own reads, and so may see different values in a cell that is written."""
    reads = [op for op in walk(body) if op.kind in ("load", "read") and touched(op) not in read_only]
    return Uniformity(body, [*varying, *reads], block_wide)


def _is_local_load(op: Op) -> bool:
    return op.kind == "load" and op.address.buffer.space == "local"
