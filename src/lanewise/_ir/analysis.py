"""Questions about a region that passes and back ends share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from .nodes import WARNINGS, Array, Buffer, Function, Op, Program, Region, Variable, Window
from .operations import EFFECT, LOOPS, THREAD_QUERIES


def walk(region: Iterable[Op]) -> Iterator[Op]:
    """Every operation, each before those nested in it."""
    stack = [iter(region)]
    while stack:
        for op in stack[-1]:
            yield op
            if op.regions:
                stack.extend(iter(inner) for inner in reversed(op.regions))
                break
        else:
            stack.pop()


def walk_calls(region: Iterable[Op]) -> Iterator[Op]:
    """As `walk`, and then the body of each function that may be called, once."""
    pending, seen = [region], set()
    while pending:
        for op in walk(pending.pop()):
            yield op
            if op.kind == "call" and op.function not in seen:
                seen.add(op.function)
                pending.append(op.function.body)


def called_functions(region: Iterable[Op]) -> list[Function]:
    return list(dict.fromkeys(op.function for op in walk_calls(region) if op.kind == "call"))


def used_values(region: Iterable[Op]) -> set[Op]:
    """An atomic that is not among these may forget the old value."""
    return {arg for op in walk(region) for arg in op.args}


def is_global_access(op: Op) -> bool:
    return op.kind in ("load", "store", "atomic") and op.address.buffer.space in ("device", "argument")


def is_warning(op: Op) -> bool:
    """Whether it is the store that reports a dropped write, which is all but never made."""
    return op.kind == "store" and op.address.owner is WARNINGS


def resources(region: Iterable[Op]) -> tuple[list[Buffer], list[Op]]:
    """The device and argument buffers and the launch parameters of lowered code and of what it calls."""
    buffers: dict[Buffer, None] = {}
    params: dict[Op, None] = {}
    for op in walk_calls(region):
        if is_global_access(op):
            buffers[op.address.buffer] = None
        for arg in op.args:
            if arg.kind == "param":
                params[arg] = None
    return list(buffers), list(params)


def exits(region: Region) -> Iterator[Op]:
    """The `break`s and `continue`s that leave this region for the loop around it."""
    for op in region:
        if op.kind in ("break", "continue"):
            yield op
        elif op.kind not in LOOPS:
            for inner in op.regions:
                yield from exits(inner)


def before_exits(region: Region) -> Iterator[Op]:
    """The operations of a loop's own region that every iteration reaches."""
    return takewhile(lambda op: not any(exits([op])), region)


def uses_simt(region: Iterable[Op], counts_fences: bool = True) -> bool:
    return any(
        (EFFECT[op.kind] == "collective" and (counts_fences or op.kind != "fence"))
        or op.kind in THREAD_QUERIES
        or (op.kind in ("read", "write", "update") and _space(op.access.place) == "shared")
        for op in walk_calls(region)
    )


def _space(place: object) -> str | None:
    return place.buffer.space if isinstance(place, Window | Array) else None


def is_private(thing: object) -> bool:
    """Whether it is a variable or a local array, which nothing outside the kernel can see."""
    return isinstance(thing, Variable) or _space(thing) == "local"


def touched(op: Op) -> Any:
    """The variable, place or owner that the operation reads or writes, if it names one."""
    if op.kind in ("get", "set"):
        return op.variable
    if op.kind in ("read", "write", "update"):
        return op.access.place
    if op.kind in ("load", "store", "atomic"):
        return op.address.owner
    return None


def operator_of(op: Op) -> str:
    """That of an atomic access, before or after lowering. It is empty for any other operation."""
    return op.access.operator if op.kind == "update" else op.address.operator if op.kind == "atomic" else ""


def device_buffers(program: Program) -> list[Buffer]:
    """Of a lowered program, in order of first use. The meter is last, since no operation need name it."""
    used = [one for one in resources(program.ops)[0] if one.space == "device" and one is not program.meter]
    return [*used, program.meter] if program.meter else used


def shared_buffers(region: Iterable[Op]) -> list[Buffer]:
    buffers = dict.fromkeys(op.address.buffer for op in walk_calls(region) if op.kind in ("load", "store", "atomic"))
    return [buffer for buffer in buffers if buffer.space == "shared"]


def may_recurse(function: Function) -> bool:
    return function in called_functions(function.body)


def has_barrier(op: Op) -> bool:
    return any(inner.kind == "barrier" for inner in walk([op]))
