"""Atomics. Lanes that share an address combine first, and the others take turns."""

from __future__ import annotations

from ..._analysis.runs import Run
from ..._ir.dtypes import UNSIGNED
from ..._ir.nodes import Op
from ..._ir.operations import COMBINING
from . import lane_helpers
from .arithmetic import combine
from .collectives import reduce, scan, shifted_up
from .lane_helpers import one_atomic
from .memory import Access, Memory
from .patterns import MOST_BASES
from .text import type_of

#: Most updates by these find that there is nothing to change.
_SETTLING = ("min", "max", "and", "or")


def _lanes_that_change(memory: Memory, access: Access, operator: str, operand: str, mask: str | None) -> str:
    """Loads the elements first. A lane whose update would change nothing then needs no atomic."""
    lanes, w, width = memory.lanes, memory.w, memory.lanes.width
    old, bits = memory.peek(access), type_of(UNSIGNED[access.dtype.bits], memory.lanes.width)
    new = combine(w, operator, access.dtype, width, old, operand)
    old, new = (w(f"bitcast {access.vector} {value} to {bits}") for value in (old, new))
    return lanes.both(mask, w(f"freeze {lanes.mask_type} {w(f'icmp ne {bits} {old}, {new}')}"))


def atomic(memory: Memory, op: Op, is_used: bool) -> None:
    lanes = memory.lanes
    access, w, operator = Access(lanes, Run((op,), op)), lanes.w, op.address.operator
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
    if operator in _SETTLING and not is_used and access.buffer.space != "local":
        mask = _lanes_that_change(memory, access, operator, operands[0], mask)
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
