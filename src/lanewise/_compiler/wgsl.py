"""Compiles for Metal and Vulkan, as far as WGSL. wgpu and the driver do the rest when a device loads it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from .._codegen.wgsl.linking import Shader, Site, linked
from .._codegen.wgsl.printer import print_task
from .._hardware.profiles import Profile
from .._ir.analysis import device_buffers
from .._ir.dtypes import f32
from .._ir.nodes import Location, Program
from .._ir.target import Options
from .._passes.gpu.webgpu import WebGpuTask
from .._passes.pipeline import webgpu_stages
from .cache import Cache, no_cache
from .target import Target


class WgslEntry(NamedTuple):
    shader: Shader
    #: Each counts the artifact's parameters, and then its buffers.
    buffers: tuple[int, ...]
    params: tuple[int, ...]
    #: Of the parameters, for the `struct` module.
    layout: str
    #: As in `WebGpuTask`.
    block_size: int
    most_blocks: int
    needs_trial: bool
    where: Location | None


WgslCode = tuple[WgslEntry, ...]


class WgslTarget(Target[WgslCode]):
    def __init__(self, profile: Profile, options: Options) -> None:
        self.profile, self.options, self.capabilities = profile, options, profile.capabilities
        self.stages, self.identity = webgpu_stages(profile), repr(profile)
        if options.fast_math and profile.has_close_functions:
            portable = self.capabilities.portable - {("sin", f32), ("cos", f32), ("exp", f32)}
            self.capabilities = replace(self.capabilities, portable=portable)

    def source(self, program: Program) -> str:
        """A module for each task, as it is while each buffer has a slab to itself."""
        modules = []
        for number, (task, entry) in enumerate(zip(program.tasks, self.code(program, no_cache))):
            sites = [Site(slab) for slab in range(len(entry.buffers))]
            modules.append(f"// Task {number}: {task.kind}\n{linked(entry.shader, sites)}")
        return "\n".join(modules)

    def assembly(self, program: Program) -> str:
        return f"// wgpu does not hand out the code that it makes of this WGSL.\n{self.source(program)}"

    def code(self, program: Program, cache: Cache) -> WgslCode:
        slots, entries = [*program.params, *device_buffers(program)], []
        for task in program.tasks:
            assert isinstance(task, WebGpuTask)
            shader, buffers, params, layout = print_task(task, self.profile, self.options)
            shape = task.block_size, task.most_blocks, task.needs_trial
            entries.append(
                WgslEntry(
                    shader,
                    tuple(map(slots.index, buffers)),
                    tuple(map(slots.index, params)),
                    layout,
                    *shape,
                    task.loop.where if task.loop else None,
                )
            )
        return tuple(entries)
