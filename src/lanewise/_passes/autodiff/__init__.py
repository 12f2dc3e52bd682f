"""Automatic differentiation, as a pass from one kernel to another.

It runs before a kernel is split into tasks, so its result is vectorised, privatised and lowered like any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._analysis.touches import Touches
from ..._ir.nodes import Buffer, Op, Program, Region, Task
from ..scalar.inlining import inline_calls
from ..scalar.prune import prune
from ..scalar.simplify import simplify
from .footprint import Footprint, Surveyor
from .forward import forward_body
from .old_values import loops_that_show_order
from .overwrites import Overwrites
from .prepare import structure
from .refusals import prune_or_refuse
from .reverse import reverse_body
from .taped import ordered, taped


def differentiate(program: Program, stack_size: int = 0) -> tuple[Program, Footprint | None]:
    """The variant of a kernel that its mode names. A gradient comes with its footprint."""

    def variant(body: Region, params: Sequence[Op | Buffer] = ()) -> Program:
        return replace(program, params=[*program.params, *params], tasks=[Task("kernel", body)])

    mode, body = program.mode, inline_calls(program.ops)
    if program.duals:
        body = prune_or_refuse(forward_body(body, program.duals, is_differentiated=mode != "forward"))
    if mode in ("forward", "ordered"):
        return variant(body if mode == "forward" else ordered(body, program)), None
    if mode in ("taped", "recording"):
        gradient, recording, log, footprint = taped(body, program, stack_size)
        params = (log.buffer, log.capacity) if footprint.has_log else ()
        return variant(gradient if mode == "taped" else recording, params), footprint
    gradient, origins = reverse_body(structure(body), program.derivatives, stack_size, False)
    overwrites = Overwrites(body, prune_or_refuse(gradient), origins)
    if mode == "dry run":
        return variant(*overwrites.dry_run(program.derivatives)), None
    return variant(gradient), overwrites.footprint(program)


def footprint_without_gradient(traced: Program) -> Footprint:
    body = prune(simplify(inline_calls(traced.ops), if_convert=False, differentiable=()))
    return replace(Surveyor(traced, body, Touches(body)).footprint(), shows_order=bool(loops_that_show_order(body)))
