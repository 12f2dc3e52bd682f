"""Automatic differentiation, as a pass from one kernel to another.

It runs before a kernel is split into tasks, so its result is vectorised, privatised and lowered like any other.
"""

from __future__ import annotations

from dataclasses import replace

from ..._ir.nodes import Program, Task
from ..scalar.inlining import inline_calls
from .forward import forward_body
from .prepare import structure
from .refusals import prune_or_refuse
from .reverse import reverse_body
from .tallies import with_tallies
from .validation import with_marks


def differentiate(program: Program, stack_size: int = 0) -> Program:
    """The reverse-mode or forward-mode derivative of a kernel, as its mode says.

    To validate is to run the kernel itself, and to fail where it overwrites what reverse mode would read. Such a
    kernel and its own gradient, `validate_reverse`, also keep tallies of the sparse cells that they visit.
    """
    mode, derivatives, params = program.mode, program.derivatives, list(program.params)
    body = inline_calls(program.ops)
    if mode == "forward":
        return replace(program, tasks=[Task("kernel", prune_or_refuse(forward_body(body, derivatives)))])
    if mode != "reverse":
        body, tallies = with_tallies(body, derivatives)
        params += tallies
    gradient = prune_or_refuse(reverse_body(structure(body), derivatives, stack_size))
    if mode != "validate":
        return replace(program, params=params, tasks=[Task("kernel", gradient)], result_size=0)
    body, marks = with_marks(body, gradient, derivatives)
    return replace(program, params=[*params, *marks], tasks=[Task("kernel", body)])
