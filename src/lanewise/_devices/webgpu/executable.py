"""Launches an artifact: links a shader and makes a bind group for each task, given where its buffers lie."""

from __future__ import annotations

import functools
import struct
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._codegen.wgsl.linking import Binding, Site, bindings_of, linked
from ..._compiler.artifact import Artifact, Dispatch, TreePart, evaluator
from ..._compiler.wgsl import WgslCode
from ..._errors import TaichiCompilationError, TaichiRuntimeError, located
from ..._hardware.profiles import Profile
from ..._system.interrupts import is_held_back, uninterrupted
from ..interface import Executable, Launcher, Memory, TaskLaunch, Values
from .gpu import Gpu, Pipeline
from .memory import Slab, Stretch, merge
from .pacing import Cost
from .timeline import WaitingTimeline, WgpuTimeline
from .watched import WatchedGpu

#: Sets of array arguments whose bind groups are kept.
_MAX_BOUND = 64


class Queue:
    """What the executables of one device share."""

    def __init__(self, gpu: Gpu, profile: Profile, name: str) -> None:
        self.gpu, self.profile, self.name = gpu, profile, name
        #: The lists of active cells that no task has dirtied since they were brought up to date.
        self.fresh_lists: set[object] = set()
        self.timeline: WgpuTimeline | WaitingTimeline | None = None
        self.launchers: weakref.WeakSet[WgpuLauncher] = weakref.WeakSet()

    @uninterrupted
    def merge(self, slabs: Sequence[Slab]) -> None:
        merge(self.gpu, slabs)
        for launcher in self.launchers:
            launcher.bound.clear()


class _Step:
    """A task of a loaded artifact. `stretches` has one for each buffer, at its place among the artifact's slots."""

    def __init__(self, queue: Queue, artifact: Artifact[WgslCode], number: int) -> None:
        self._queue, self.task = queue, artifact.tasks[number]
        self.entry = entry = artifact.code[number]
        self.completes_list = self.task.refreshes is not None and not _goes_on_refreshing(artifact.tasks, number)
        self._iterations, self._arguments = evaluator(self.task.iterations, artifact), struct.Struct(entry.layout)
        self._slots = [artifact.parameters[position] for position in entry.params]
        self._argument_buffer = None if entry.shader.has_immediates else queue.gpu.create_buffer(self._arguments.size)
        self._pipelines: dict[tuple[Site, ...], tuple[Pipeline, list[Binding]]] = {}
        self._last_arguments, self._blocks = b"", 1
        timeline = queue.timeline if artifact.descriptions else None
        self._dispatch = functools.partial(timeline.dispatch, number) if timeline else queue.gpu.dispatch
        #: The arguments on which its time may depend, where a wrong estimate would lose a batch.
        seed = len(artifact.parameters) - 1 if artifact.is_seeded else None
        self._sizes = [
            position
            for position, slot in zip(entry.params, self._slots)
            if queue.gpu.has_watchdog and slot.dtype and slot.dtype.is_int and position != seed
        ]

    def _sites(self, stretches: Sequence[Stretch]) -> tuple[tuple[Site, ...], list[Slab]]:
        numbers: dict[Slab, int] = {}
        own = [stretches[position] for position in self.entry.buffers]
        return tuple([Site(numbers.setdefault(one.slab, len(numbers)), one.offset) for one in own]), list(numbers)

    def make_room(self, stretches: Sequence[Stretch]) -> None:
        """Merge slabs until the task has bindings enough."""
        profile, shader = self._queue.profile, self.entry.shader
        while True:
            sites, slabs = self._sites(stretches)
            if sites in self._pipelines:
                return
            excess = len(bindings_of(shader, sites)) + (not shader.has_immediates) - profile.max_bindings
            if excess <= 0:
                return
            slabs = sorted(slabs, key=lambda slab: slab.size_in_use)[: excess + 1]
            while sum(slab.size_in_use for slab in slabs) > profile.max_buffer_size:
                slabs.pop()
            if len(slabs) < 2:
                raise TaichiRuntimeError(
                    f"One loop uses more fields and arrays than fit in the {profile.max_bindings} bindings of "
                    f"{profile.max_buffer_size:,} bytes that {profile.name} has. Split the loop."
                )
            self._queue.merge(slabs)

    def bound(self, stretches: Sequence[Stretch]) -> tuple[Pipeline, Any]:
        gpu, shader = self._queue.gpu, self.entry.shader
        sites, slabs = self._sites(stretches)
        extra = [self._argument_buffer] if self._argument_buffer else []
        if sites not in self._pipelines:
            bindings = bindings_of(shader, sites)
            written = tuple([binding.is_written for binding in bindings] + [False] * len(extra))
            pipeline = gpu.pipeline(linked(shader, sites), written, 0 if extra else self._arguments.size)
            if self.entry.needs_trial and any(written):
                self._try(pipeline, written)
            self._pipelines[sites] = pipeline, bindings
        pipeline, bindings = self._pipelines[sites]
        return pipeline, gpu.bind_group(pipeline, [slabs[binding.slab].buffer for binding in bindings] + extra)

    def _try(self, pipeline: Pipeline, written: Sequence[bool]) -> None:
        gpu, entry = self._queue.gpu, self.entry
        assert isinstance(gpu, WatchedGpu)
        if not gpu.can_run(pipeline, written, self._arguments.size, entry.shader.has_immediates):
            message = (
                f"{self._queue.name} cannot run this loop in blocks of {entry.block_size} threads, since each needs "
                "too many registers. Give it a smaller block_dim."
            )
            raise located(TaichiCompilationError(message), entry.where)

    def blocks(self, values: Sequence[Any]) -> int:
        return max(1, min(self.entry.most_blocks, -(-self._iterations(*values) // self.entry.block_size)))

    def dispatch(self, pipeline: Pipeline, bind_group: Any, values: Sequence[Any], cost: Cost) -> None:
        own = [values[position] for position in self.entry.params]
        try:
            arguments = self._arguments.pack(*own)
        except OverflowError:  # a float that is infinite as an f32
            arguments = self._arguments.pack(*[slot.dtype(one) for slot, one in zip(self._slots, own) if slot.dtype])
        if arguments != self._last_arguments:
            if self._argument_buffer:
                self._queue.gpu.write(self._argument_buffer, 0, np.frombuffer(arguments, np.uint8))
            self._last_arguments, self._blocks = arguments, self.blocks(values)
        if self._sizes:
            cost.resize([abs(values[position]) for position in self._sizes])
        immediates = b"" if self._argument_buffer else arguments
        self._dispatch(pipeline, bind_group, immediates, self._blocks, cost)


def _goes_on_refreshing(tasks: Sequence[Dispatch], number: int) -> bool:
    for task in tasks[number + 1 :]:
        if task.refreshes is None or task.refreshes == tasks[number].refreshes:
            return task.refreshes is not None
    return False


class WgpuExecutable(Executable):
    def __init__(self, artifact: Artifact[WgslCode], queue: Queue) -> None:
        self.artifact, self.queue = artifact, queue
        self.steps = [_Step(queue, artifact, number) for number in range(len(artifact.tasks))]

    def bind(self, memories: Sequence[Memory], lists: Mapping[TreePart, object]) -> Launcher:
        return WgpuLauncher(self, memories, lists)

    def launches(self, values: tuple[Any, ...]) -> list[TaskLaunch]:
        return [
            TaskLaunch(step.task.kind, step.blocks(values), step.entry.block_size, is_exact=True) for step in self.steps
        ]


class _Bound(NamedTuple):
    tasks: list[tuple[Pipeline, Any]]
    #: Each drops this entry when its array is freed, since a bind group would keep the memory alive.
    watchers: list[weakref.ref]


class WgpuLauncher(Launcher):
    def __init__(
        self, executable: WgpuExecutable, memories: Sequence[Memory], lists: Mapping[TreePart, object]
    ) -> None:
        self._executable, self._queue = executable, executable.queue
        self._stretches, parameters = [memory.handle for memory in memories], executable.artifact.parameters
        self._arrays = [position for position, slot in enumerate(parameters) if slot.dtype is None]
        # Each has a cost of its own, since other fields may hold far more work.
        self._steps = [
            (
                step,
                step.task.refreshes and lists[step.task.refreshes],
                [lists[node] for node in step.task.dirties],
                Cost(),
            )
            for step in executable.steps
        ]
        #: By the identities of the array arguments.
        self.bound: dict[tuple[int, ...], _Bound] = {}
        self._queue.launchers.add(self)
        if not self._arrays:
            self._bind((), [None] * len(parameters))

    def run(self, values: Values) -> None:
        """Any wait comes first, where Ctrl-C leaves the kernel not run at all."""
        if self._queue.gpu.is_far_ahead and not is_held_back():
            self._queue.gpu.synchronize()
        self._launch(self.bindings(values), values)

    def prepare(self, values: Values) -> None:
        self.bindings(values)

    def bindings(self, values: Values) -> _Bound:
        key = tuple([id(values[position]) for position in self._arrays]) if self._arrays else ()
        return self.bound.get(key) or self._bind(key, values)

    def encode(self, bound: _Bound, values: Sequence[Any]) -> None:
        fresh = self._queue.fresh_lists
        for (step, refreshes, dirties, cost), (pipeline, bind_group) in zip(self._steps, bound.tasks):
            if refreshes not in fresh:
                fresh.difference_update(dirties)
                step.dispatch(pipeline, bind_group, values, cost)
                if step.completes_list:
                    fresh.add(refreshes)

    _launch = uninterrupted(encode)

    def _bind(self, key: tuple[int, ...], values: Sequence[Any]) -> _Bound:
        stretches, steps, bound = [*values, *self._stretches], self._executable.steps, self.bound
        for step in steps:
            step.make_room(stretches)
        tasks = [step.bound(stretches) for step in steps]
        if len(bound) >= _MAX_BOUND:
            bound.clear()
        watchers = [weakref.ref(values[position], lambda _: bound.pop(key, None)) for position in self._arrays]
        entry = bound[key] = _Bound(tasks, watchers)
        return entry
