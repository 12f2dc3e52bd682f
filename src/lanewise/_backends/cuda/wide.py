"""Cuts runs of neighbouring accesses into the aligned pieces that the hardware moves in one instruction."""

from __future__ import annotations

from ..._ir.bounds import alignment, split_constant
from ..._ir.dtypes import f32
from ..._ir.nodes import Op, Region
from ..._ir.runs import Run, find_runs

WIDEST = 16


def wide_accesses(region: Region, used: set[Op], architecture: int, aligned_arguments: bool) -> dict[Op, Run]:
    """The piece that each access belongs to, if any. The program must not be `aliased`."""
    pieces: dict[Op, Run] = {}
    order = {op: position for position, op in enumerate(region)}
    for op, run in find_runs(region, used, 256, False).items():
        address = op.attr
        if op is not run.anchor or (address.buffer.space == "argument" and not aligned_arguments):
            continue
        if op.kind == "atomic" and (architecture < 90 or address.dtype is not f32):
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
