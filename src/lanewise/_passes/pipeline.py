"""The passes, in order. Each is linear in the kernel's size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .._analysis.accesses import is_write
from .._device_library.tracing import LibraryTracer
from .._ir.analysis import called_functions, resources, walk_calls
from .._ir.nodes import OUTPUT, Kernel, Program, Region, Task
from .._ir.target import Capabilities, Options
from .._ir.verifier import verified
from .lower.divergent_barriers import refuse_divergent_barriers
from .lower.guard_removal import remove_guards
from .lower.lowering import Lowering
from .lower.messages import most_printed
from .lower.support import refuse_unsupported
from .parallel.dependences import has_contention, resolve_dependences
from .parallel.ordering import order_accesses
from .parallel.ownership import drop_needless_atomics
from .parallel.reductions import privatise_reductions
from .parallel.split import LIBRARY_SCRATCH, split
from .scalar.prune import prune
from .scalar.simplify import simplify
from .sparse.topology import Changes, changes_of, with_upkeep


def _simplified(body: Region, flatten: bool = True) -> Region:
    return verified("prune", prune(verified("simplify", simplify(body, flatten))))


def _library_tasks(body: Region) -> list[Task]:
    return verified("library", split(prune(simplify(body)), LIBRARY_SCRATCH))


def compile_kernel(
    kernel: Kernel,
    capabilities: Capabilities,
    options: Options,
    library: LibraryTracer,
    differentiate: Callable[[Kernel], Kernel] | None = None,
) -> Program:
    traced, flatten = verified("trace", kernel.body), differentiate is None
    kernel.body = verified("simplify", simplify(traced, flatten))
    if kernel.is_trusted or not has_contention(kernel.body):
        verified("prune", prune(kernel.body))
    else:
        body = resolve_dependences(traced, capabilities, options, differentiates=not flatten)
        kernel.body = _simplified(verified("dependences", body), flatten)
    if differentiate:
        kernel = differentiate(kernel)
        kernel.body = _simplified(verified("differentiate", kernel.body))
    body = verified("ownership", drop_needless_atomics(kernel.body))
    if body is not kernel.body:
        body = _simplified(body)
    tasks = verified("split", split(body, kernel.result_size))
    if not kernel.is_trusted:
        tasks = verified("ordering", [order_accesses(task, capabilities) for task in tasks])
    if options.make_thread_local:
        tasks = [new for task in tasks for new in privatise_reductions(task, capabilities, options)]
        verified("reductions", tasks)

    lowering = Lowering(capabilities, options, library, kernel.no_activate)
    lowered: list[Task] = []
    for number, task in enumerate(tasks):
        changes = changes_of(task.body, kernel.no_activate)
        before, task, after = with_upkeep(task, changes, library, _library_tasks)
        lowered += [
            lowering.task(one, number, changes if one is task else Changes()) for one in (*before, task, *after)
        ]
    for task in verified("lower", lowered, "lowered"):
        refuse_unsupported(task, capabilities)
        refuse_divergent_barriers(task, capabilities.subgroup_size)
    lowered = verified("guards", [replace(task, body=remove_guards(task.body)) for task in lowered], "lowered")
    return _program(kernel, [task for task in lowered if task.body], lowering)


def _program(kernel: Kernel, tasks: list[Task], lowering: Lowering) -> Program:
    ops = [op for task in tasks for op in task.body]
    written = {op.attr.buffer for op in walk_calls(ops) if is_write(op) and op.kind != "set"}
    return Program(
        kernel.name,
        params=[*kernel.params, *([lowering.seed] if lowering.seed else [])],
        tasks=tasks,
        buffers=[buffer for buffer in resources(ops)[0] if buffer.space == "device"],
        functions=called_functions(ops),
        written=written,
        messages=list(lowering.messages),
        seeded=lowering.seed is not None,
        most_printed=most_printed(ops) if OUTPUT in written and lowering.capabilities.is_gpu else 0,
    )
