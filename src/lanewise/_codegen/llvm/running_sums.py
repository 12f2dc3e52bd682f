"""Finds the additions that LLVM may reorder under `fast_math`, without which it cannot vectorise a sum."""

from __future__ import annotations

from collections import Counter

from ..._ir.analysis import walk
from ..._ir.nodes import Op, Region


def running_sums(body: Region) -> set[Op]:
    """Those within a parallel loop that only carry a total forward. Compensated summation is not among them."""
    loops = [op for op in body if op.kind == "parallel" and op.loop.threads != 1]
    uses = Counter(arg for op in walk(loops) for arg in op.args)

    def chain(value: Op, assignment: Op, depth: int) -> list[Op] | None:
        """The additions that lead from the assignment's old value to this one."""
        if uses[value] != 1 or not value.dtype.is_float:
            return None
        if value.kind in ("get", "load"):
            return [] if value.address == assignment.address and value.args == assignment.args[:-1] else None
        for arg in value.args[: {"add": 2, "sub": 1}.get(value.kind, 0)] if depth else ():
            if (earlier := chain(arg, assignment, depth - 1)) is not None:
                return [*earlier, value]
        return None

    assignments = (op for op in walk(loops) if op.kind in ("set", "store"))
    return {addition for op in assignments for addition in chain(op.args[-1], op, 8) or ()}
