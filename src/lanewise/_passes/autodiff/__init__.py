"""Automatic differentiation, as a pass from one kernel to another.

It runs before a kernel is split into tasks, so its result is vectorised, privatised and lowered like any other.
"""

from __future__ import annotations

import dataclasses
from typing import Literal

from ..._ir.nodes import Kernel
from ..scalar.inlining import inline_calls
from .forward import forward_body
from .prepare import structure
from .refusals import prune_or_refuse
from .reverse import reverse_body
from .tallies import with_tallies
from .validation import validated

Mode = Literal["reverse", "forward", "validate", "validate_reverse"]


def differentiate(kernel: Kernel, mode: Mode, stack_size: int = 0) -> Kernel:
    """The kernel that carries adjoints back through this one, or that computes duals along with it.

    To validate is to run the kernel itself, and to fail where it overwrites what the first kind would read. Such a
    kernel and its own gradient, `validate_reverse`, also keep tallies of the sparse cells that they visit.
    """
    body = inline_calls(kernel.body)
    if mode == "forward":
        body = prune_or_refuse(forward_body(body))
        return dataclasses.replace(kernel, name=f"{kernel.name}_dual", body=body)
    if mode != "reverse":
        body, tallies = with_tallies(body)
        kernel = dataclasses.replace(kernel, params=[*kernel.params, *tallies])
    gradient = prune_or_refuse(reverse_body(structure(body), stack_size))
    if mode == "validate":
        return validated(kernel, body, gradient)
    return dataclasses.replace(kernel, name=f"{kernel.name}_grad", body=gradient, result_size=0)
