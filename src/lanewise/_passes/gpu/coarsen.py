"""Thread coarsening: gives a thread several neighbouring cells of a short loop body, to move 16 bytes at a time.

The iterations of a parallel loop may interleave in any way, so a thread may run a few of them in lockstep. Only what
belongs to the thread, such as a reduction's accumulator, needs them one after the other.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._analysis.extents import axes, is_constant, longest, most_iterations
from ..._ir.analysis import is_global_access, is_warning, walk
from ..._ir.dtypes import u1
from ..._ir.nodes import Op, Region, parallel_loop
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..lower.guard_removal import hoist_from_parallel_loop
from .wide import FindPieces, is_short_and_straight

#: Whether the task's argument buffers start at multiples of 16 bytes. CUDA's printer defines it.
ARGUMENTS_ALIGNED = Op("arg", u1, attr="arguments_aligned")

_LONGEST_BODY = 160
_FEWEST_ITERATIONS = 1024


class Coarsened(NamedTuple):
    body: Region
    cells: int
    #: The region that runs `cells` whole cells. ARGUMENTS_ALIGNED holds in it.
    lockstep: Region


def coarsened(body: Region, find_pieces: FindPieces, are_arguments_aligned: bool) -> Coarsened | None:
    """The task's body with several cells a thread, if that saves enough memory instructions.

    `find_pieces` is given whole iterations, in which the argument buffers are aligned.
    """
    loop = parallel_loop(body)
    if loop is None or most_iterations(loop) < _FEWEST_ITERATIONS:
        return None
    if not is_short_and_straight(loop.regions[0], _LONGEST_BODY):
        return None
    # Each cell's guards are its own, and would keep its accesses apart from its neighbours'.
    body, versions = hoist_from_parallel_loop(body)
    loop = parallel_loop(body)
    assert loop is not None
    before, _ = _instructions(versions.regions[0] if versions else loop.regions[0], find_pieces)
    begin, end = axes(loop)[-1]
    for cells in (4, 2):
        whole_rows = is_constant(begin, end) and begin.integer % cells == end.integer % cells == 0
        if longest(begin, end) < 32 and not whole_rows:
            continue
        coarsener = _Coarsener(cells, are_arguments_aligned, versions)
        new_body = coarsener.run(body)
        after, any_wide = _instructions(coarsener.lockstep, find_pieces)
        # What stays narrow becomes strided, so nearly everything has to widen.
        if any_wide and after <= before * (1 + (cells - 1) / 6):
            return Coarsened(new_body, cells, coarsener.lockstep)
    return None


def _instructions(region: Region, find_pieces: FindPieces) -> tuple[int, bool]:
    """How many instructions touch global memory, and whether one of them is wide."""
    pieces = find_pieces(region)
    merged = sum(piece.anchor is not op for op, piece in pieces.items())
    return sum(is_global_access(op) and not is_warning(op) for op in walk(region)) - merged, merged > 0


def _split(region: Region) -> tuple[Region, Region]:
    """The operations that can run in lockstep, and those that must then follow cell by cell."""
    together: Region = []
    apart: dict[Op, None] = {}
    may_pass = True
    for op in region:
        movable = EFFECT[op.kind] == "pure" or (may_pass and is_global_access(op))
        if movable and not any(arg in apart for arg in op.args):
            together.append(op)
        else:
            apart[op] = None
            may_pass = may_pass and not any(is_global_access(inner) for inner in walk([op]))
    return together, list(apart)


class _Coarsener(Rewriter):
    def __init__(self, cells: int, are_arguments_aligned: bool, versions: Op | None) -> None:
        super().__init__()
        self._versions = versions
        self._cells, self._are_arguments_aligned = cells, are_arguments_aligned
        self.lockstep: Region = []

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        b, cells = self.b, self._cells
        begin, end = args[-2:]
        # Groups start at multiples of `cells`, wherever the range starts, so that they are aligned in memory.
        first_group, first_whole = self._groups_below(begin)
        end_of_whole, end_of_groups = self._groups_below(end)
        *outer, inner = op.loop.indices
        with b.loop("parallel", (*args[:-2], first_group, end_of_groups), op.loop) as (*indices, group):
            self.values.update({old: new.within(old.low, old.high) for old, new in zip(outer, indices)})
            is_whole = b.both(b.op("le", first_whole, group), b.op("lt", group, end_of_whole))
            spaces = {each.address.buffer.space for each in walk(op.regions[0]) if is_global_access(each)}
            if "argument" in spaces and not self._are_arguments_aligned:
                is_whole = b.both(is_whole, ARGUMENTS_ALIGNED)
            if self._versions:
                is_whole = b.both(is_whole, self.value(self._versions.args[0]))
            self.lockstep, one_by_one = b.branch(is_whole)
            with b.inside(self.lockstep):
                self._in_lockstep((self._versions or op).regions[0], inner, b.mul(group, cells))
            if is_whole is b.true:
                return
            with b.inside(one_by_one):
                start = b.mul(group, cells)
                stop = b.select(b.op("lt", group, end_of_whole), b.add(start, cells), end)
                with b.loop("for", (b.op("max", start, begin), stop)) as (index,):
                    self.values[inner] = index.within(inner.low, inner.high)
                    self.rewrite(self._versions.regions[1] if self._versions else op.regions[0])

    def _groups_below(self, bound: Op) -> tuple[Op, Op]:
        """The bound over the number of cells, rounded down and up."""
        b = self.b
        floor = b.op("shr", bound, self._cells.bit_length() - 1)
        return floor, b.add(floor, b.cast(b.op("ne", b.op("and", bound, self._cells - 1), 0), bound.dtype))

    def _in_lockstep(self, region: Region, index: Op, start: Op) -> None:
        copies = [Rewriter(self.b) for _ in range(self._cells)]
        for cell, copy in enumerate(copies):
            copy.values = {**self.values, index: self.b.add(start, cell)}
        together, apart = _split(region)
        loaded: dict[tuple, Op] = {}
        for op in together:
            if op.kind in ("store", "atomic"):
                loaded.clear()
            for copy in copies:
                if op.kind != "load":
                    copy.rewrite([op])
                    continue
                key = op.address, *map(copy.value, op.args)  # the cells of a stencil share their neighbours
                if key not in loaded:
                    copy.rewrite([op])
                    loaded[key] = copy.value(op)
                copy.values[op] = loaded[key]
        for copy in copies:
            copy.rewrite(apart)
