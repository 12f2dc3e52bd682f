"""The WGSL of a program, for a device that need not be present."""

import dataclasses

from .._codegen.wgsl.plan import Plan
from .._codegen.wgsl.printer import print_task
from .._codegen.wgsl.profiles import Profile
from .._codegen.wgsl.views import Site
from .._devices.interface import Target
from .._ir.dtypes import f32
from .._ir.nodes import Program, Task
from .._ir.target import Options


class WgslTarget(Target):
    def __init__(self, profile: Profile, options: Options) -> None:
        self.profile = profile
        self.options = options
        self.capabilities = profile.capabilities
        if options.fast_math and profile.has_close_functions:
            portable = self.capabilities.portable - {("sin", f32), ("cos", f32), ("exp", f32)}
            self.capabilities = dataclasses.replace(self.capabilities, portable=portable)

    def plan(self, task: Task) -> Plan:
        return Plan(task, self.profile, self.options)

    def source(self, program: Program) -> str:
        """A module for each task, as it is while each buffer has a slab to itself."""
        modules = []
        for number, task in enumerate(program.tasks):
            plan = self.plan(task)
            sites = {buffer: Site(slab) for slab, buffer in enumerate(plan.buffers)}
            shader = print_task(plan, sites, self.profile, self.options)
            modules.append(f"// Task {number}: {task.kind}\n{shader.source}")
        return "\n".join(modules)

    def assembly(self, program: Program) -> str:
        return f"// wgpu does not hand out the code that it makes of this WGSL.\n{self.source(program)}"

    def launch_shape(self, task: Task) -> str:
        if task.loop is None:
            return "one thread"
        plan = self.plan(task)
        cells = f", {plan.cells} cells a thread" if plan.cells > 1 else ""
        return f"grid-stride, up to {plan.most_blocks} blocks of {plan.block_dim} threads{cells}"
