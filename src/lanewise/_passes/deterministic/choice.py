"""Chooses how each loop comes to the same bits in every run."""

from __future__ import annotations

from dataclasses import replace

from ..._analysis.accesses import Accesses
from ..._errors import TaichiCompilationError, located
from ..._ir.nodes import Op, Program, Task
from ..._ir.operations import PARALLEL_LOOPS
from ..autodiff.old_values import in_order
from ..parallel.ownership import drop_needless_atomics
from ..stages import Compilation
from .hazards import find_hazards
from .sums import ExactSums

#: With more operations, a loop that only sums gains more from the CPU's threads than a survey of its terms costs.
_LIGHT = 48


def make_deterministic(program: Program, compilation: Compilation) -> Program:
    if not compilation.options.deterministic or program.is_trusted:
        return program
    return replace(program, tasks=[new for task in program.tasks for new in _tasks_for(task, program, compilation)])


def _tasks_for(task: Task, program: Program, compilation: Compilation) -> list[Task]:
    loop = next((op for op in task.body if op.kind in PARALLEL_LOOPS), None)
    if loop is None or loop.loop.in_order:
        return [task]
    accesses, capabilities = Accesses([loop]), compilation.capabilities
    additions, hazard = find_hazards(loop, accesses, task.simt)
    if not (additions or hazard):
        return [task]
    # The order of a sparse tree's blocks is that in which threads took them.
    has_fixed_order = not (
        capabilities.is_gpu or loop.loop.waits or (loop.kind == "cells" and loop.loop.visited.is_sparse)
    )
    is_light = len(accesses.in_loop) < _LIGHT and accesses.kinds.isdisjoint(("for", "loop"))
    changes_trees = bool(program.no_activate) or "deactivate" in accesses.kinds
    is_unsafe = changes_trees and any(op.access.place.is_sparse for op in additions)
    if not (hazard or is_unsafe or (has_fixed_order and is_light)):
        if (sums := ExactSums(task, loop, additions, accesses, capabilities, compilation.options)).is_possible:
            return sums.tasks()
    if has_fixed_order:
        alone = Op(loop.kind, loop.dtype, loop.args, replace(loop.loop, has_one_thread=True), loop.regions, loop.where)
        return [replace(task, body=[alone if op is loop else op for op in task.body])]
    if task.simt or loop.loop.waits:
        text = (
            "The result of this depends on which thread comes first, and a loop with SIMT operations or a lock cannot "
            "be put in order for deterministic=True. Move it to a loop of its own."
        )
        raise located(TaichiCompilationError(text), (hazard or additions[0]).where)
    body = drop_needless_atomics(in_order(task.body, {loop}))
    return [replace(task, body=body, kind=task.kind if any(op.kind == "cells" for op in body) else "serial")]
