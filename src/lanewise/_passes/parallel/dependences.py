"""Applies the memory model to each parallel loop whose iterations depend on each other."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Literal

from ..._analysis.accesses import Accesses, coordinates, shared_storage
from ..._analysis.dependences import Dependence, Dependences, contended, list_counters
from ..._analysis.waits import find_waits
from ..._errors import TaichiSyntaxError, located
from ..._ir.analysis import touched, uses_simt
from ..._ir.dtypes import void
from ..._ir.nodes import Op, Region
from ..._ir.operations import PARALLEL_LOOPS
from ..._ir.rewriter import Rewriter
from ..._ir.target import Capabilities
from ..scalar.inlining import inline_calls
from ..scalar.prune import prune
from ..scalar.simplify import simplify
from ..stages import Compilation, CompileWarning
from .assignments import AssignmentRewriter, Assignments, Rules

Treatment = Literal["in order", "waits"]


def has_contention(body: Region) -> bool:
    """Whether `resolve_dependences` may find anything. Most kernels are spared its cost."""
    shared = shared_storage(body)
    return any(contended(found := Accesses([loop]), shared) or any(list_counters(found)) for loop in _loops(body))


def resolve_dependences(compilation: Compilation) -> Region:
    """Starts from the body as the front end made it. The result is to be simplified."""
    body, capabilities, options = compilation.traced.ops, compilation.capabilities, compilation.options
    differentiates = compilation.traced.mode is not None
    for _ in range(2):  # a branch can be if-converted only once the reads in it have been forwarded
        body = prune(simplify(body, if_convert=not differentiates, keep_accesses=True), keep_loops=True)
    shared = shared_storage(body)
    rules = Rules(options.fast_math, differentiates, capabilities.missing_atomics)
    treatments: dict[Op, Treatment] = {}
    assignments: dict[Op, Assignments] = {}
    for loop in _loops(body):
        if loop.loop.in_order and not differentiates:
            continue
        accesses = Accesses([loop])
        waits = {} if _maps_to_threads(loop) else find_waits(accesses, shared)
        for waiting, polls in waits.items():
            _refuse_unless_it_can_wait(polls[0], capabilities)
            _add_pause(waiting)
            treatments[loop] = "waits"
        watched = {touched(poll) for polls in waits.values() for poll in polls}
        places = [found for found in contended(accesses, shared) if found.place not in watched]
        assignments[loop] = Assignments(accesses, places, rules, waits=bool(waits))

    # What is left once the assignments have been rewritten is a true dependence.
    trial = simplify(inline_calls(AssignmentRewriter(assignments.values()).run(body)))
    pairs = list(zip(_loops(body), _loops(trial), strict=True))
    prune(trial)
    for loop, rewritten in pairs:
        if loop not in assignments or loop in treatments or _maps_to_threads(loop) or rewritten not in trial:
            continue
        dependence = Dependences(rewritten, shared).first(assignments[loop].reduced)
        if dependence and _runs_in_order(loop, dependence, compilation):
            if compilation.traced.mode == "reverse" and loop.kind == "cells" and loop.loop.visited.is_sparse:
                text = "The iterations of this loop over a sparse field depend on each other, so it needs a tape."
                raise located(TaichiSyntaxError(text), dependence.write.where)
            treatments[loop] = "in order"
            del assignments[loop]  # its arithmetic stays as written
    return _Treater(assignments, treatments).run(body)


def _loops(body: Region) -> list[Op]:
    return [op for op in body if op.kind in PARALLEL_LOOPS]


def _maps_to_threads(loop: Op) -> bool:
    """With SIMT operations the program itself says which iterations run together, and orders them."""
    return uses_simt([loop], counts_fences=False)


def _refuse_unless_it_can_wait(poll: Op, capabilities: Capabilities) -> None:
    if not capabilities.threads_can_wait:
        text = (
            f"This loop waits for another iteration, and {capabilities.name} does not promise that the other one runs "
            "meanwhile. Use atomics in place of a lock, split the parallel loop in two, or put "
            "ti.loop_config(serialize=True) before it."
        )
        raise located(TaichiSyntaxError(text), poll.where)


def _add_pause(loop: Op) -> None:
    """It also keeps a loop that does nothing but wait from being pruned."""
    body = loop.regions[0]
    body.insert(len(body) - (body[-1].kind in ("break", "continue")), Op("pause", void, where=loop.where))


def _runs_in_order(loop: Op, dependence: Dependence, compilation: Compilation) -> bool:
    """Warns, unless the program has said what it wants."""
    capabilities, options = compilation.capabilities, compilation.options
    if loop.loop.in_order or (options.cpu_max_num_threads == 1 and not capabilities.is_gpu):
        return True
    if loop.loop.is_declared_parallel and not (dependence.is_carried or options.deterministic):
        return False
    in_order, where = dependence.is_carried or options.deterministic or not capabilities.is_gpu, dependence.write.where
    compilation.warnings.append(CompileWarning(_advice(dependence, in_order), *(where[:2] if where else ("", 0))))
    return in_order


def _advice(dependence: Dependence, in_order: bool) -> str:
    read, write = (op.where.line if op.where else 0 for op in (dependence.read, dependence.write))
    if not dependence.is_carried:
        outcome = "It runs in order, on one thread" if in_order else "It stays parallel, so its result may vary"
        return (
            f"The iterations of this loop depend on each other: line {read} reads a cell that another iteration writes "
            f"on line {write}. {outcome}. For a parallel form, write to a second field. To choose, put "
            "ti.loop_config(serialize=True) or ti.loop_config(serialize=False) before the loop."
        )
    if dependence.read.kind == "length":
        form = "For a parallel form, use `append`, which gives the old length."
    elif any(value.kind != "const" for value in coordinates(dependence.write)):
        form = "For a parallel form, make this loop in Python, so that the loop inside it is the outermost."
    elif touched(dependence.write).dtype.is_int:
        form = "For a parallel form, count with `n = ti.atomic_add(counter, 1)`, or reduce with += or ti.atomic_min."
    else:
        form = "For a parallel form, reduce with += or ti.atomic_min, and look for the index in a second loop."
    return (
        f"The iterations of this loop depend on each other: line {write} leaves a value that the next one takes up on "
        f"line {read}. It runs in order, on one thread. {form} ti.loop_config(serialize=True) silences this warning."
    )


def copy_in_order(rewriter: Rewriter, loop: Op, args: tuple[Op, ...]) -> None:
    """Of a parallel loop."""
    b = rewriter.b
    if loop.kind == "cells" and loop.loop.visited.is_sparse:
        rewriter.copy(loop, args)
        b.region[-1].attr = replace(b.region[-1].loop, in_order=True)
        return
    if loop.kind == "cells":
        args = tuple(b.const(i.dtype, bound) for i in loop.loop.indices for bound in (i.low, i.high + 1))
    with ExitStack() as loops:
        for axis, index in enumerate(loop.loop.indices):
            (rewriter.values[index],) = loops.enter_context(b.loop("for", args[2 * axis : 2 * axis + 2]))
        rewriter.rewrite(loop.regions[0])


class _Treater(AssignmentRewriter):
    def __init__(self, assignments: Mapping[Op, Assignments], treatments: Mapping[Op, Treatment]) -> None:
        super().__init__(list(assignments.values()))
        self._treatments = treatments

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        treatment = self._treatments.get(op)
        if treatment == "in order":
            copy_in_order(self, op, args)
            return
        self.copy(op, args)
        if treatment:
            self.b.region[-1].attr = replace(self.b.region[-1].loop, waits=True)

    on_cells = on_parallel
