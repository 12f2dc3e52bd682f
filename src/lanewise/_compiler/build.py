"""Runs a target's stages over a traced kernel, and packs the result as an artifact."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .._analysis.extents import is_bounded_on_device, iterations_in_python, most_iterations
from .._ir.analysis import device_buffers, is_global_access, walk_calls
from .._ir.nodes import OUTPUT, Buffer, Op, Program, Task
from .._layout.tree import Tree, nodes_of
from .._passes.lower.messages import most_printed
from .._passes.profiling.descriptions import describe
from .._passes.stages import Compilation, run_stages
from .artifact import (
    RUNTIME_BUFFERS,
    Artifact,
    BufferSlot,
    Code,
    Dispatch,
    OwnBuffer,
    ParameterSlot,
    TreePart,
    parameter_names,
)
from .cache import Cache
from .target import Target

#: Python frames, for calls that are inlined to the limit and for long expressions.
_FRAMES = 6000


@contextmanager
def compiling() -> Iterator[None]:
    """Deepens Python's stack, and pauses its garbage collector, which all the new operations would set off in vain."""
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, _FRAMES))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collects:
            gc.enable()


def after_stages(traced: Program, target: Target, last: str | None = None) -> tuple[Program, Compilation]:
    """After all of the stages, or after the one of this name."""
    compilation, program = Compilation(traced, target.capabilities, target.options), traced
    first = [stage.name for stage in target.stages].index("choices") + 1 if traced.is_joined else 0
    for stage, program in run_stages(target.stages[first:], compilation):  # noqa: B007
        if stage.name == last:
            break
    return program, compilation


def build(traced: Program, target: Target[Code], cache: Cache) -> Artifact[Code]:
    program, compilation = after_stages(traced, target)
    ops, parts = program.ops, _numbered_parts(program.trees)
    written = {op.address.buffer for op in walk_calls(ops) if is_global_access(op) and op.kind != "load"}

    def parameter(param: Op | Buffer) -> ParameterSlot:
        if isinstance(param, Op):
            return ParameterSlot(param.param_name, param.dtype)
        return ParameterSlot(param.name, None, param in written)

    def buffer_slot(buffer: Buffer) -> BufferSlot:
        source = (
            RUNTIME_BUFFERS.index(buffer)
            if buffer in RUNTIME_BUFFERS
            else parts.get(buffer, OwnBuffer(buffer.size, buffer.is_pool))
        )
        return BufferSlot(buffer.name, source, buffer in written)

    return Artifact(
        program.name,
        parameters=tuple(map(parameter, program.params)),
        buffers=tuple(map(buffer_slot, device_buffers(program))),
        tasks=tuple(_dispatch(task, program, parts) for task in program.tasks),
        code=target.code(program, cache),
        is_seeded=program.is_seeded,
        messages=program.messages,
        most_printed=most_printed(ops) if OUTPUT in written and target.capabilities.is_gpu else 0,
        warnings=tuple(compilation.warnings),
        offers=tuple(compilation.offers),
        operations=sum(1 for _ in walk_calls(ops)),
        footprint=compilation.footprint,
        meter=device_buffers(program).index(program.meter) if program.meter else None,
        descriptions=describe(program, compilation) if program.meter else (),
    )


def _numbered_parts(trees: Sequence[Tree]) -> dict[object, TreePart]:
    return {
        part: TreePart(position, number)
        for position, tree in enumerate(trees)
        for parts in (tree.buffers, nodes_of(tree))
        for number, part in enumerate(parts)
    }


def _dispatch(task: Task, program: Program, parts: dict[object, TreePart]) -> Dispatch:
    loop, names = task.loop, parameter_names(program)
    return Dispatch(
        task.kind,
        iterations=iterations_in_python(loop, names) if loop else "1",
        most_iterations=most_iterations(loop) if loop else 1,
        is_bounded_on_device=bool(loop and is_bounded_on_device(loop, names)),
        refreshes=parts.get(task.refreshes),
        dirties=tuple(sorted(parts[node] for node in task.dirties)),
    )
