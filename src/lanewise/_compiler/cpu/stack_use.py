"""Estimates what a launch takes of each thread's stack."""

from __future__ import annotations

import re

from ..._errors import TaichiRuntimeError
from ..._ir.analysis import called_functions, may_recurse
from ..._ir.nodes import Program
from ..._passes.lower.lowering import RECURSION_STACK
from ..._system.threads import STACK

#: In bytes: for the values that do not fit in registers, for each line of LLVM IR.
_SPILLS = 16


def stack_use(program: Program, source: str) -> int:
    functions = source.split("\ndefine ")
    arrays = [sum(map(int, re.findall(r"alloca \[(\d+) x i8\]", text))) for text in functions]
    if max(arrays) > STACK // 2:
        raise TaichiRuntimeError(
            f"The local arrays of {program.name} take {max(arrays):,} bytes of a thread's stack, and the most is "
            f"{STACK // 2:,}. Keep them in a field, or lower block_dim or cpu_lanes."
        )
    recurses = any(map(may_recurse, called_functions(program.ops)))
    return sum(arrays) + _SPILLS * source.count("\n") + RECURSION_STACK * recurses
