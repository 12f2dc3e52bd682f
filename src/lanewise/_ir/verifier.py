"""Checks the IR's invariants. The tests run it after every pass."""

from __future__ import annotations

from collections.abc import Iterable

from .dtypes import i32, i64, u1
from .nodes import Op, Region
from .operations import FLOATING, LOOPS, OPERATIONS, SYMBOLIC
from .printer import format_region


class InvalidIRError(AssertionError):
    """A fault in the compiler, never in the user's program."""


def verify(region: Region, stage: str, lowered: bool = False, args: Iterable[Op] = ()) -> None:
    try:
        _verify_region(region, set(args), None, lowered)
    except InvalidIRError as error:
        raise InvalidIRError(f"after {stage}: {error}\n{format_region(region)[:20000]}") from None


def _verify_region(region: Region, visible: set[Op], loop: Op | None, lowered: bool) -> None:
    defined = []
    for op in region:
        problem = _misplacement(op, region, visible, loop, lowered) or (None if _well_typed(op) else "wrong types")
        if problem:
            raise InvalidIRError(f"{op} of {op.args}: {problem}\n{op.where}")
        indices = op.attr.indices if op.kind in LOOPS and op.attr else ()
        visible.update(indices)
        for inner in op.regions:
            _verify_region(inner, visible, op if op.kind in LOOPS else loop, lowered)
        visible.difference_update(indices)
        visible.add(op)
        defined.append(op)
    visible.difference_update(defined)


def _misplacement(op: Op, region: Region, visible: set[Op], loop: Op | None, lowered: bool) -> str | None:
    if op.kind in FLOATING or op in visible or (lowered and op.kind in SYMBOLIC):
        return "does not belong here"
    if any(arg not in visible and arg.kind not in ("const", "param") for arg in op.args):
        return "an operand is not visible"
    if op.kind in ("break", "continue", "return") and op is not region[-1]:
        return "does not end its region"
    if op.kind in ("break", "continue") and (loop is None or (op.kind == "break" and loop.kind not in ("for", "loop"))):
        return "has no loop to leave"
    if op.kind in ("parallel", "cells") and loop is not None:
        return "is nested"
    return None


def _well_typed(op: Op) -> bool:
    rule = OPERATIONS[op.kind].rule
    types = [arg.dtype for arg in op.args]
    if rule == "compare":
        return op.dtype is u1 and types[0] is types[1]
    if rule != "own":
        fits = {"int": op.dtype.is_int, "float": op.dtype.is_float}.get(rule, True)
        return fits and all(dtype is op.dtype for dtype in types)
    match op.kind:
        case "select":
            return types == [u1, op.dtype, op.dtype]
        case "cast":
            return op.dtype not in (u1, types[0])
        case "bitcast":
            return op.dtype.bits == types[0].bits
        case "if":
            return types == [u1]
        case "set":
            return types == [op.attr.dtype]
        case "for" | "parallel":
            return types == [index.dtype for index in op.attr.indices for _ in range(2)] and {*types} <= {i32, i64}
        case "load" | "store" | "atomic":
            return types[0] in (i32, i64) and types[1] is u1 and all(dtype is op.attr.dtype for dtype in types[2:])
        case "read" | "write" | "update":
            place = op.attr.place
            return {*types[: place.rank]} <= {i32, i64} and {*types[place.rank :]} <= {place.dtype}
        case "call":
            return types == [param.dtype for param in op.attr.params]
    return True
