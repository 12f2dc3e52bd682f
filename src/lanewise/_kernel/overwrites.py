"""Refuses a call of `kernel.grad` whose kernel has overwritten what it needs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .._devices.interface import Values
from .._errors import TaichiRuntimeError
from .._ir.nodes import Buffer
from .._passes.autodiff.footprint import Footprint
from .._passes.autodiff.overwrites import TABLE_WORDS, overwrite_message
from .._runtime.arrays import ArrayView
from .._runtime.commands import BoundArtifact
from .._runtime.context import Context
from .._runtime.staging import launch_with_arrays
from .binding import bound_artifact
from .derivatives import in_mode
from .footprints import box_function, meet
from .tracing import Trace

_TABLE = Buffer("marks", 4 * TABLE_WORDS, is_pool=True)
_keys = itertools.count(1)


class OverwriteCheck:
    def __init__(self, context: Context, traced: Trace, footprint: Footprint) -> None:
        self._context, self._traced, self._certain = context, traced, footprint.overwrite
        groups = footprint.needs_before, footprint.writes
        self._boxes = box_function(groups, footprint, traced.program, context, lambda part: part)
        buffers = [param for param in traced.program.params if isinstance(param, Buffer)]
        self._arrays, self._has_aliases = range(len(buffers)), any(buffer.overlaps for buffer in buffers)
        self._dry_run: BoundArtifact | None = None

    def __call__(self, values: Values, views: Sequence[ArrayView]) -> None:
        needs, writes = self._boxes(self._arrays, *values)
        pairs = itertools.product(needs, writes)
        if not (self._has_aliases or any(one == other and meet(own, box) for (one, own), (other, box) in pairs)):
            return
        if self._certain:
            raise TaichiRuntimeError(overwrite_message(self._certain))
        context = self._context
        self._dry_run = self._dry_run or bound_artifact(context, in_mode(self._traced, "dry run"))
        table = self._table = context.memory(_TABLE)
        key = next(_keys) * 0x85EBCA6B & 0xFFFFFFFF | 1 << 31
        launches = context.stream.random.launches
        try:
            launch_with_arrays(context.stream, self._dry_run, (*values, table.handle, key), views, None)
            context.stream.report()
        finally:
            context.stream.random.launches = launches
