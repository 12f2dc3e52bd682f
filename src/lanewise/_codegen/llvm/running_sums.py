"""Finds the additions that LLVM may reorder under `fast_math`, without which it cannot vectorise a sum."""

from __future__ import annotations

from collections import Counter

from ..._analysis.strides import gathers_records
from ..._ir.analysis import walk
from ..._ir.nodes import Op, Region

#: The operands through which a total may pass.
_TERMS = {"add": slice(2), "sub": slice(1), "muladd": slice(2, 3)}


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
        for arg in value.args[_TERMS.get(value.kind, slice(0))] if depth else ():
            if (earlier := chain(arg, assignment, depth - 1)) is not None:
                return [*earlier, value]
        return None

    left_alone = set(walk(op for op in walk(loops) if op.kind == "for" and gathers_records(op)))
    assignments = (op for op in walk(loops) if op.kind in ("set", "store") and op not in left_alone)
    return {addition for op in assignments for addition in chain(op.args[-1], op, 8) or ()}
