"""Chooses how many lanes each task gets, and prints a program for one kind of CPU."""

from __future__ import annotations

import math
from dataclasses import replace

from ..._analysis.uniformity import Uniformity
from ..._codegen.llvm.module import print_module
from ..._codegen.llvm.tiling import Tiling
from ..._devices.interface import Target
from ..._ir.analysis import walk, walk_calls
from ..._ir.dtypes import f32, f64
from ..._ir.nodes import OUTPUT, Op, Program, Task
from ..._ir.operations import TRANSCENDENTAL
from ..._ir.target import Capabilities, Options
from ..._ir.verifier import verified
from ..._passes.cpu.costs import best_lane_axis, is_faster_alone
from ..._passes.cpu.subgroups import as_subgroups
from ..._passes.lower.guard_removal import hoist_from_parallel_loop
from .llvm import Machine

#: What the local arrays of all lanes may take of a thread's stack.
_STACK = 256 << 10
#: A field's address space has this much slack at the most, so that few reads need a guard.
MOST_SLACK = 64 << 20
#: In operations. More would not keep two vectors of each value in registers.
_SMALL = 200


def _waits_on_itself(task: Task, loop: Op) -> bool:
    """A small loop that runs until its lanes are done is a chain of dependent steps. Two vectors fill its gaps."""
    ops = list(walk(task.body))
    if len(ops) > _SMALL or any(op.kind == "call" for op in ops):
        return False
    if any(op.kind == "store" and op.attr.buffer.space == "local" for op in ops):
        return False  # a stack for each lane makes it wait on gathers, and twice the lanes only idle more
    return any(op.kind in ("for", "loop") for op in Uniformity(task.body, loop.attr.indices).divergent)


class CpuTarget(Target):
    def __init__(self, options: Options, machine: Machine | None = None) -> None:
        self.options, self.machine = options, machine or Machine.host()
        self.capabilities = Capabilities(
            "cpu",
            is_gpu=False,
            portable=frozenset((kind, dtype) for kind in TRANSCENDENTAL for dtype in (f32, f64)),
            subgroup_size=options.cpu_lanes or 32,
            shared_memory=228 << 10,
            most_slack=MOST_SLACK,
        )

    def _is_ordered(self, task: Task, loop: Op) -> bool:
        """Serial order is promised with one thread, and makes printed lines easier to follow."""
        prints = any(op.kind == "store" and op.attr.buffer is OUTPUT for op in walk_calls(task.body))
        return prints or 1 in (loop.attr.threads, self.options.cpu_max_num_threads)

    def _along_memory(self, task: Task) -> Task:
        """With the axis that suits the lanes as its loop's last."""
        loop = task.loop
        if loop is None or task.simt or loop.attr.waits or self._is_ordered(task, loop):
            return task
        best, axes = best_lane_axis(task.body, loop, 8), range(len(loop.attr.indices))
        order = sorted(axes, key=lambda axis: axis == best)
        bounds = tuple(bound for axis in order for bound in loop.args[2 * axis : 2 * axis + 2])
        attr = replace(loop.attr, indices=tuple(loop.attr.indices[axis] for axis in order))
        turned = Op(loop.kind, loop.dtype, bounds, attr, loop.regions, loop.where)
        body = [turned if op is loop else op for op in task.body]
        return replace(task, body=verified("along_memory", body, "target"))

    def _width(self, task: Task) -> int:
        loop, options = task.loop, self.options
        if loop is None or loop.attr.waits:
            return 1
        if task.simt:
            return options.cpu_lanes or 32
        if options.cpu_lanes:
            return options.cpu_lanes
        # NEON's registers are half as wide as AVX2's, but it has twice as many.
        width = 16 if self.machine.has("avx512f") else 8
        extents = [axis.extent for axis in Tiling(loop, 1).axes]
        is_short = None not in extents and math.prod(extent or 0 for extent in extents) < width
        buffers = {op.attr.buffer for op in walk_calls(task.body) if op.kind == "store"}
        is_deep = width * sum(buffer.size for buffer in buffers if buffer.space == "local") > _STACK
        if is_short or is_deep or self._is_ordered(task, loop):
            return 1
        if is_faster_alone(task.body, loop, Tiling(loop, width).varying[-1], width):
            return 1
        is_long = None in extents or math.prod(extent or 0 for extent in extents) >= 1 << 14
        return 2 * width if is_long and _waits_on_itself(task, loop) else width

    def source(self, program: Program) -> str:
        tasks = [self._along_memory(task) for task in program.tasks]
        widths = [self._width(task) for task in tasks]
        block_dim = self.options.default_cpu_block_dim
        tasks = [
            as_subgroups(task, width, block_dim)
            if task.simt and task.loop
            else replace(task, body=hoist_from_parallel_loop(task.body)[0])
            for task, width in zip(tasks, widths)
        ]
        return print_module(replace(program, tasks=tasks), self.options, widths, self.machine)

    def assembly(self, program: Program) -> str:
        return self.machine.assembly(self.source(program))

    def launch_shape(self, task: Task) -> str:
        task = self._along_memory(task)
        loop, width = task.loop, self._width(task)
        if loop is None:
            return "one thread"
        if task.simt:
            return (
                f"blocks of {loop.attr.block_dim or self.options.default_cpu_block_dim} in subgroups of {width} lanes"
            )
        tile = "x".join(str(axis.tile) for axis in Tiling(loop, width).axes)
        lanes = f"{width} lanes as a tile of {tile}" if width > 1 else "one iteration at a time"
        return f"{lanes}, on up to {loop.attr.threads or 'all'} threads"
