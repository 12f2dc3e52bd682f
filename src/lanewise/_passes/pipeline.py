"""The passes, in order. Each is linear in the kernel's size."""

from __future__ import annotations

from collections.abc import Callable

from .._ir.analysis import called_functions, resources, walk_calls
from .._ir.nodes import Kernel, Program, Region, Task
from .._ir.target import Capabilities, Options
from .._ir.verifier import verified
from .barriers import refuse_divergent_barriers
from .library import Library
from .lower import Lowering
from .ownership import drop_needless_atomics, warn_of_races
from .prune import prune
from .reductions import privatise_reductions
from .simplify import simplify
from .split import LIBRARY_SCRATCH, split
from .support import refuse_unsupported
from .topology import Changes, changes_of, with_upkeep


def _simplified(body: Region, aliased: bool = False, flatten: bool = True) -> Region:
    return verified("prune", prune(verified("simplify", simplify(body, aliased, flatten))))


def _library_tasks(body: Region) -> list[Task]:
    return verified("library", split(prune(simplify(body)), LIBRARY_SCRATCH))


def compile_kernel(
    kernel: Kernel,
    capabilities: Capabilities,
    options: Options,
    library: Library,
    differentiate: Callable[[Kernel], Kernel] | None = None,
) -> Program:
    warn_of_races(verified("trace", kernel.body))
    kernel.body = _simplified(kernel.body, kernel.aliased, flatten=differentiate is None)
    if differentiate:
        kernel = differentiate(kernel)
        kernel.body = _simplified(verified("differentiate", kernel.body), kernel.aliased)
    body = verified("ownership", drop_needless_atomics(kernel.body, kernel.aliased))
    if body is not kernel.body:
        body = _simplified(body, kernel.aliased)
    tasks = verified("split", split(body, kernel.result_size, kernel.aliased))
    if options.make_thread_local:
        tasks = [new for task in tasks for new in privatise_reductions(task, capabilities, options, kernel.aliased)]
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
    return _program(kernel, [task for task in lowered if task.body], lowering)


def _program(kernel: Kernel, tasks: list[Task], lowering: Lowering) -> Program:
    ops = [op for task in tasks for op in task.body]
    return Program(
        kernel.name,
        params=[*kernel.params, *([lowering.seed] if lowering.seed else [])],
        tasks=tasks,
        buffers=[buffer for buffer in resources(ops)[0] if buffer.space == "device"],
        functions=called_functions(ops),
        written={op.attr.buffer for op in walk_calls(ops) if op.kind in ("store", "atomic")},
        messages=list(lowering.messages),
        seeded=lowering.seed is not None,
        aliased=kernel.aliased,
    )
