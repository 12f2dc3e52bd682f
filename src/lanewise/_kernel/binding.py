"""Compiles a trace, and binds the result to the fields that it uses."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable
from typing import Any

from .._devices.interface import Memory
from .._frontend.annotations import CompoundType, built, dtypes_of, result_types
from .._ir.nodes import SCRATCH
from .._runtime.commands import BoundArtifact, ReadScalars
from .._runtime.context import Context
from .._runtime.fusions import is_fusable
from .._runtime.tuning import Tuner
from .tracing import Trace


def bound_artifact(context: Context, traced: Trace, owner: Callable[[], Any] = lambda: None) -> BoundArtifact:
    for allocation in traced.allocations:
        allocation.ensure()
    executable = context.device.executable_for(traced.program)
    artifact = executable.artifact
    result = None if traced.result is None else _result_reader(context.memory(SCRATCH), traced.result)
    memories, launcher = context.bind(executable, traced.program.trees)
    may_fuse, tuner = context.replays and context.options.replay and is_fusable(traced.program), None
    if artifact.offers and context.tunes:
        tuner = Tuner(context.device, context.bind, context.stream.queue.replays.forget, executable)
    kept, is_checked = (
        traced.program if may_fuse or tuner else None,
        context.options.debug or context.options.check_finite,
    )
    return BoundArtifact(
        artifact, memories, launcher, owner, result, is_checked, context.replays, kept, may_fuse, tuner
    )


def _result_reader(scratch: Memory, annotation: Any) -> ReadScalars:
    several = result_types(annotation)
    dtypes = [dtype for one in several or [annotation] for dtype in dtypes_of(one)]
    layout = struct.Struct("=" + "".join(f"{dtype.struct_code}{8 - dtype.size}x" for dtype in dtypes))

    def convert(values: tuple[Any, ...]) -> Any:
        scalars = iter(values)
        return [built(one, scalars) for one in several] if several else built(annotation, scalars)

    is_scalar = not (several or isinstance(annotation, CompoundType))
    return ReadScalars(scratch, 0, layout, operator.itemgetter(0) if is_scalar else convert)
