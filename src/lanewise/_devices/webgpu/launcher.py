"""Launches a program: finds a shader and a bind group for each task, given where its buffers lie, and dispatches."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._codegen.wgsl.plan import Plan
from ..._codegen.wgsl.printer import print_task
from ..._codegen.wgsl.views import Binding, Site, bind
from ..._errors import TaichiCompilationError, TaichiRuntimeError, located
from ..._ir.nodes import Buffer, Op, Program, Task
from ..._system.interrupts import uninterrupted
from ..interface import Memory
from .gpu import Pipeline
from .memory import Slab, Stretch
from .pacing import Cost
from .watched import WatchedGpu

if TYPE_CHECKING:
    from .device import WgpuDevice

#: Sets of array arguments whose bind groups are kept.
_MAX_BOUND = 64


class _Step:
    """A task of a loaded program."""

    def __init__(self, device: WgpuDevice, plan: Plan, params: list[Op | Buffer], later: Sequence[Task]) -> None:
        self._device = device
        self.plan = plan
        self.refreshes, self.dirties = plan.task.refreshes, plan.task.dirties
        self.completes_list = self.refreshes is not None and not _goes_on_refreshing(self.refreshes, later)
        self._positions = [params.index(param) for param in plan.params]
        self._argument_buffer = None if plan.has_immediates else device.gpu.create_buffer(plan.arguments.size)
        self._shaders: dict[tuple[Site, ...], tuple[Pipeline, list[Binding]]] = {}
        self._last_arguments, self._blocks = b"", 1
        self._cost = Cost()
        #: The arguments on which its time may depend, where a wrong estimate would lose a batch.
        self._sizes = [
            number
            for number, param in enumerate(plan.params)
            if device.gpu.has_watchdog and param.dtype.is_int and param.attr != "seed"
        ]

    def sites(self, stretches: Mapping[Buffer, Stretch]) -> tuple[dict[Buffer, Site], list[Slab]]:
        numbers: dict[Slab, int] = {}
        sites = {}
        for buffer in self.plan.buffers:
            stretch = stretches[buffer]
            sites[buffer] = Site(numbers.setdefault(stretch.slab, len(numbers)), stretch.offset)
        return sites, list(numbers)

    def make_room(self, stretches: Mapping[Buffer, Stretch]) -> None:
        """Merge slabs until the task has bindings enough."""
        profile = self._device.target.profile
        while True:
            sites, slabs = self.sites(stretches)
            if tuple(sites.values()) in self._shaders:
                return
            excess = len(bind(self.plan.uses, sites, profile)[1]) - self.plan.max_bindings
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
            self._device.merge(slabs)

    def bound(self, stretches: Mapping[Buffer, Stretch]) -> tuple[Pipeline, Any]:
        gpu, target = self._device.gpu, self._device.target
        sites, slabs = self.sites(stretches)
        key, extra = tuple(sites.values()), [self._argument_buffer] if self._argument_buffer else []
        if key not in self._shaders:
            source, bindings = print_task(self.plan, sites, target.profile, target.options)
            written = tuple([binding.is_written for binding in bindings] + [False] * len(extra))
            pipeline = gpu.pipeline(source, written, 0 if extra else self.plan.arguments.size)
            if self.plan.needs_trial and any(written):
                self._try(pipeline, written)
            self._shaders[key] = pipeline, bindings
        pipeline, bindings = self._shaders[key]
        return pipeline, gpu.bind_group(pipeline, [slabs[binding.slab].buffer for binding in bindings] + extra)

    def _try(self, pipeline: Pipeline, written: Sequence[bool]) -> None:
        gpu, plan = self._device.gpu, self.plan
        assert isinstance(gpu, WatchedGpu) and plan.task.loop
        if not gpu.can_run(pipeline, written, plan.arguments.size, plan.has_immediates):
            message = (
                f"{self._device.name} cannot run this loop in blocks of {plan.block_dim} threads, since each needs too "
                "many registers. Give it a smaller block_dim."
            )
            raise located(TaichiCompilationError(message), plan.task.loop.where)

    def dispatch(self, pipeline: Pipeline, bind_group: Any, values: Sequence[Any]) -> None:
        own = [values[position] for position in self._positions]
        try:
            arguments = self.plan.arguments.pack(*own)
        except OverflowError:  # a float that is infinite as an f32
            arguments = self.plan.arguments.pack(*[param.dtype(value) for param, value in zip(self.plan.params, own)])
        if arguments != self._last_arguments:
            if self._argument_buffer:
                self._device.gpu.write(self._argument_buffer, 0, np.frombuffer(arguments, np.uint8))
            self._last_arguments, self._blocks = arguments, self.plan.grid(own)
            if self._sizes:
                self._cost.resize([abs(own[number]) for number in self._sizes])
        immediates = b"" if self._argument_buffer else arguments
        self._device.gpu.dispatch(pipeline, bind_group, immediates, self._blocks, self._cost)


def _goes_on_refreshing(cell_list: object, later: Sequence[Task]) -> bool:
    for task in later:
        if task.refreshes is None or task.refreshes == cell_list:
            return task.refreshes is not None
    return False


class _Bound(NamedTuple):
    tasks: list[tuple[_Step, Pipeline, Any]]
    #: Each drops this entry when its array is freed, since a bind group would keep the memory alive.
    watchers: list[weakref.ref]


class Launcher:
    def __init__(self, device: WgpuDevice, program: Program, memories: Mapping[Buffer, Memory]) -> None:
        self._device = device
        self._stretches = {buffer: memories[buffer].handle for buffer in program.buffers}
        self._arrays = [(position, param) for position, param in enumerate(program.params) if isinstance(param, Buffer)]
        self._steps = [
            _Step(device, device.target.plan(task), program.params, program.tasks[number + 1 :])
            for number, task in enumerate(program.tasks)
        ]
        #: By the identities of the array arguments.
        self.bound: dict[tuple[int, ...], _Bound] = {}
        if not self._arrays:
            self._bind((), ())

    def __call__(self, *values: Any) -> None:
        """Any wait comes first, where Ctrl-C leaves the kernel not run at all."""
        if self._device.gpu.is_far_ahead:
            self._device.gpu.synchronize()
        key = tuple([id(values[position]) for position, _ in self._arrays]) if self._arrays else ()
        self._launch(self.bound.get(key) or self._bind(key, values), values)

    @uninterrupted
    def _launch(self, bound: _Bound, values: Sequence[Any]) -> None:
        current_lists = self._device.current_lists
        for step, pipeline, bind_group in bound.tasks:
            if step.refreshes not in current_lists:
                current_lists.difference_update(step.dirties)
                step.dispatch(pipeline, bind_group, values)
                if step.completes_list:
                    current_lists.add(step.refreshes)

    def _bind(self, key: tuple[int, ...], values: Sequence[Any]) -> _Bound:
        stretches = self._stretches | {buffer: values[position] for position, buffer in self._arrays}
        for step in self._steps:
            step.make_room(stretches)
        tasks = [(step, *step.bound(stretches)) for step in self._steps]
        bound = self.bound
        if len(bound) >= _MAX_BOUND:
            bound.clear()
        entry = _Bound(tasks, [weakref.ref(stretch, lambda _: bound.pop(key, None)) for stretch in stretches.values()])
        bound[key] = entry
        return entry
