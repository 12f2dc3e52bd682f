"""A kernel's code for one kind of arguments, bound to the fields that it uses."""

from __future__ import annotations

import operator
import struct
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._devices.interface import Memory
from .._frontend.annotations import CompoundType, built, dtypes_of, result_types
from .._ir.nodes import SCRATCH
from .._passes.stages import CompileWarning
from .._runtime.commands import BoundArtifact, ReadScalars
from .._runtime.context import Context
from .._runtime.fusions import is_fusable
from .._runtime.tuning import Tuner
from .parameters import Call
from .tracing import Trace


class Specialisation:
    """It is dropped when one of its template arguments is garbage collected, or its memory is freed."""

    def __init__(self, context: Context, kernel: weakref.ref[Any], key: Hashable, traced: Trace, call: Call) -> None:
        self.context, self.trees, self._kernel, self.key = context, traced.program.trees, kernel, key
        for allocation in traced.allocations:
            allocation.ensure()
        executable = context.device.executable_for(traced.program)
        artifact = executable.artifact
        warn_of(artifact.warnings)
        result = None if traced.result is None else _result_reader(context.memory(SCRATCH), traced.result)
        memories, launcher = context.bind(executable, self.trees)
        may_wait = context.replays and traced.program.mode not in ("validate", "validate_reverse")
        may_fuse, tuner = may_wait and is_fusable(traced.program), None
        if artifact.offers and context.tunes:
            tuner = Tuner(context.device, context.bind, context.stream.queue.replays.forget, artifact)
        kept, is_checked = traced.program if may_fuse or tuner else None, context.options.debug
        self.bound = BoundArtifact(
            artifact, memories, launcher, kernel, result, is_checked, may_wait, kept, may_fuse, tuner
        )
        #: For each of a call's arrays.
        self.writes = [slot.is_written for slot in artifact.parameters if slot.dtype is None]
        own = weakref.ref(self)

        def on_collected(_: object) -> None:
            if found := own():
                found.release("")

        self._watched = [_watch(thing, on_collected) for thing in call.objects]
        context.dependents.add(self)
        for allocation in traced.allocations:
            allocation.users.add(self)

    def release(self, reason: str) -> None:
        self.bound.is_released = True
        if (kernel := self._kernel()) is not None:
            kernel._forget(self)


def warn_of(found: Sequence[CompileWarning]) -> None:
    for text, file, line in found:
        warnings.warn_explicit(text, UserWarning, file, line)


def _watch(thing: object, callback: Callable[[Any], Any]) -> object:
    """What has no weak reference is kept alive, so that its id is not used again."""
    return weakref.ref(thing, callback) if type(thing).__weakrefoffset__ else thing


def _result_reader(scratch: Memory, annotation: Any) -> ReadScalars:
    several = result_types(annotation)
    dtypes = [dtype for one in several or [annotation] for dtype in dtypes_of(one)]
    layout = struct.Struct("=" + "".join(f"{dtype.struct_code}{8 - dtype.size}x" for dtype in dtypes))

    def convert(values: tuple[Any, ...]) -> Any:
        scalars = iter(values)
        return [built(one, scalars) for one in several] if several else built(annotation, scalars)

    is_scalar = not (several or isinstance(annotation, CompoundType))
    return ReadScalars(scratch, 0, layout, operator.itemgetter(0) if is_scalar else convert)
