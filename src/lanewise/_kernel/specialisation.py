"""A kernel's code for one kind of arguments, bound to the fields that it uses."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._passes.stages import CompileWarning
from .._runtime.context import Context
from .binding import bound_artifact
from .overwrites import OverwriteCheck
from .parameters import Call
from .staleness import Watch
from .tracing import Trace


class Specialisation:
    """It is dropped when one of its template arguments is garbage collected, or its memory is freed."""

    #: What it is specialised for, in words. Only the profiler asks for that.
    arguments = ""

    def __init__(self, context: Context, kernel: weakref.ref[Any], key: Hashable, traced: Trace, call: Call) -> None:
        self.context, self.kernel, self.key, own = context, kernel, key, weakref.ref(self)
        self.bound = bound_artifact(context, traced, own)
        warn_of(self.bound.artifact.warnings)
        #: What its derivatives are made from, and those that tapes have made.
        self.source, self.variants = traced, dict[Hashable, Any]()
        owner: Any = kernel()
        self.watch = Watch(owner.__name__, traced.frozen, owner._warned)
        footprint = self.bound.artifact.footprint
        self.check = OverwriteCheck(context, traced, footprint) if footprint and footprint.needs_before else None

        def on_collected(_: object) -> None:
            if found := own():
                found.release("")

        self._watched = [_watch(thing, on_collected) for thing in call.objects]
        context.dependents.add(self)
        for allocation in traced.allocations:
            allocation.users.add(self)

    def release(self, reason: str) -> None:
        self.bound.is_released = True
        if (kernel := self.kernel()) is not None:
            kernel._forget(self)


def warn_of(found: Sequence[CompileWarning]) -> None:
    for text, file, line in found:
        warnings.warn_explicit(text, UserWarning, file, line)


def _watch(thing: object, callback: Callable[[Any], Any]) -> object:
    """What has no weak reference is kept alive, so that its id is not used again."""
    return weakref.ref(thing, callback) if type(thing).__weakrefoffset__ else thing
