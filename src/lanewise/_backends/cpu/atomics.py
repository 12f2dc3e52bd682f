"""Atomics. Lanes that share an address combine first, and the others take turns."""

from __future__ import annotations

from ..._ir.bounds import alignment, split_constant
from ..._ir.nodes import Op
from ..._ir.operations import COMBINING
from ..._ir.runs import Run
from . import lane_helpers
from .arithmetic import combine
from .collectives import reduce, scan, shifted_up
from .lane_helpers import one_atomic
from .lanes import Lanes
from .memory import Access
from .patterns import MOST_BASES


def atomic(lanes: Lanes, op: Op, is_used: bool) -> None:
    access, w, operator = Access(lanes, Run((op,), op)), lanes.w, op.attr.operator
    width = lanes.width if lanes.width > 1 else 0
    operands = [access.to_memory(operand, width) for operand in op.args[2:]]
    mask = lanes.guarded(access.guard)
    if not width:
        result = w.slot(access.element, "zeroinitializer")
        with lanes.when(lanes.any(mask)):
            old = one_atomic(w, operator, access.dtype, access.address(access.index), operands)
            w.do(f"store {access.element} {old}, ptr {result}")
        lanes.text[op] = access.from_memory(w(f"load {access.element}, ptr {result}"), 0)
        return
    pattern = access.pattern() if operator in COMBINING and access.buffer.space != "local" else None
    if pattern and len(set(pattern)) <= (1 if is_used else min(MOST_BASES, width // 2)):
        result = w.slot(access.vector, "zeroinitializer")
        for index in dict.fromkeys(pattern):
            users = lanes.only(mask, [lane for lane, other in enumerate(pattern) if other is index])
            with lanes.when(None if users is lanes.mask else lanes.any(users)):
                total = reduce(lanes, operator, access.dtype, operands[0], users)
                old = one_atomic(w, operator, access.dtype, access.address(index), [total])
                if is_used:
                    before = scan(lanes, operator, access.dtype, operands[0], users)
                    before = shifted_up(lanes, operator, access.dtype, before, 1)
                    olds = combine(w, operator, access.dtype, width, w.broadcast(access.element, old, width), before)
                    olds = lanes.blend(users, access.vector, olds, "zeroinitializer")
                    w.do(f"store {access.vector} {olds}, ptr {result}")
        olds = w(f"load {access.vector}, ptr {result}")
    else:
        key = access.shape(len(operands)), operator, access.buffer.space in ("shared", "local")
        helper = lanes.module.define("atomic", key, lambda name: lane_helpers.atomic(name, *key))
        typed = [f"{access.vector} {operand}" for operand in operands]
        olds = w(access.call(access.vector, helper, access.pointer, access.indices(), mask, *typed))
    lanes.text[op] = access.from_memory(olds, width)


def add_privately(lanes: Lanes, run: Run, pointer: str, alone: str, header: str | None) -> None:
    """See `private_copies`. There is no header if the target has no flags."""
    access = Access(lanes, run)
    mask, (base, offset) = lanes.guarded(access.guard), split_constant(access.index)
    for first in range(0, len(run.members), 4):
        terms = [f"{access.vector} {lanes.vector(member.args[2])}" for member in run.members[first : first + 4]]
        step = min(4, alignment(base)) if base else 4
        may_straddle = (offset + first - run.shift) % step + len(terms) > step
        key = access.shape(len(terms)), () if header is None else (0, len(terms) - 1) if may_straddle else (0,)
        helper = lanes.module.define("scatter_add", key, lambda name: lane_helpers.scatter_add(name, *key))
        rest = *terms, f"i1 {alone}", f"ptr {header or 'null'}"
        lanes.w.do(access.call("void", helper, pointer, access.indices(first), mask, *rest))
