"""Cuts runs of neighbouring accesses into the aligned pieces that the hardware moves in one instruction."""

from __future__ import annotations

from collections.abc import Callable

from ..._analysis.runs import Run, find_runs
from ..._ir.analysis import exits, walk
from ..._ir.bounds import alignment, split_constant
from ..._ir.dtypes import f32
from ..._ir.nodes import Op, Region
from ..._ir.operations import EFFECT, LOOPS

WIDEST = 16
#: `wide_accesses` of a region, as far as a back end has them.
FindPieces = Callable[[Region], dict[Op, Run]]


def wide_accesses(region: Region, used: set[Op], has_wide_adds: bool, aligned_arguments: bool) -> dict[Op, Run]:
    """The piece that each access belongs to, if any."""
    pieces: dict[Op, Run] = {}
    order = {op: position for position, op in enumerate(region)}
    for op, run in find_runs(region, used, 256).items():
        address = op.address
        if op is not run.anchor or (address.buffer.space == "argument" and not aligned_arguments):
            continue
        if op.kind == "atomic" and not (has_wide_adds and address.dtype is f32):
            continue
        base, offset = split_constant(run.members[0].args[0])
        widest = min(WIDEST // address.dtype.size, alignment(base) if base else WIDEST)
        # Three of four elements are loaded as four. The last is ignored, and a device buffer has slack to hold it.
        may_overreach = op.kind == "load" and address.buffer.space == "device"
        position = 0
        while position < len(run.members):
            width = widest
            left = len(run.members) - position
            while (offset + position) % width or width > left + (may_overreach and left == 3):
                width //= 2
            if width > 1:
                members = run.members[position : position + width]
                anchor = (min if op.kind == "load" else max)(members, key=order.__getitem__)
                pieces.update(dict.fromkeys(members, Run(members, anchor)))
            position += width
    return pieces


def pieces_in(body: Region, find_pieces: FindPieces) -> dict[Op, Run]:
    """Those of all the regions nested in the body."""
    regions = (region for op in walk(body) for region in op.regions)
    return {op: piece for region in regions for op, piece in find_pieces(region).items()}


def width_of(piece: Run) -> int:
    """The elements that move, which for three members are four."""
    return 2 if len(piece.members) == 2 else 4


def is_short_and_straight(body: Region, most_operations: int) -> bool:
    """Whether a loop's body may be unrolled, so that its accesses join."""
    operations = list(walk(body))
    if len(operations) > most_operations or any(exits(body)):
        return False
    return not any(op.kind in LOOPS or op.kind == "call" or EFFECT[op.kind] == "collective" for op in operations)
