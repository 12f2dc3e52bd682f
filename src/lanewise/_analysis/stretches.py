"""Cuts a task into stretches of straight-line code, whose runs the profiler counts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._ir.analysis import exits, is_global_access, is_warning, walk
from .._ir.nodes import Array, Op, Region, Task
from .._layout.tree import Leaf

#: Counting a shorter stretch would cost more than running it, unless it touches memory.
_FEWEST_OPERATIONS = 3


class Stretch(NamedTuple):
    """What one lane does. The regions that are nested in it have stretches of their own."""

    operations: int
    #: Of fields and arrays. An atomic both reads and writes.
    bytes: int


def is_data_access(op: Op) -> bool:
    """Whether it touches a field or an array, and not the runtime's own tables."""
    return is_global_access(op) and isinstance(op.address.owner, Leaf | Array)


def stretches_of(task: Task) -> dict[Op, Stretch]:
    """By the first operation of each. It is empty for the runtime's tasks, and for serial code with no loop on data."""
    loops = [op for op in walk(task.body) if op.kind in ("for", "loop")]
    if task.is_library or not (task.loop or any(map(is_data_access, walk(loops)))):
        return {}
    top = task.loop.regions[0] if task.loop else task.body
    found = {}
    for region in (top, *(inner for op in walk(top) for inner in op.regions)):
        for ops in _parts(region):
            size = sum(op.address.dtype.size * (1 + (op.kind == "atomic")) for op in ops if is_data_access(op))
            operations = sum(op.kind not in ("get", "set") for op in ops)
            if size or (operations >= _FEWEST_OPERATIONS and not any(map(is_warning, ops))):
                found[ops[0]] = Stretch(operations, size)
    return found


def _parts(region: Region) -> Iterator[Region]:
    """Fewer lanes may go on after a branch that holds a `break` or a `continue`."""
    start = 0
    for end, op in enumerate(region, 1):
        if end == len(region) or any(exits([op])):
            yield region[start:end]
            start = end
