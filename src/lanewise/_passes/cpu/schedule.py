"""The CPU's stages: how many lanes a task gets, how they lie over its loop, and how threads share the work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._analysis.accesses import Accesses
from ..._analysis.uniformity import Uniformity
from ..._hardware.processors import Processor
from ..._ir.analysis import resources, walk, walk_calls
from ..._ir.nodes import OUTPUT, Buffer, Op, Task
from ..._ir.target import Options
from ..lower.guard_removal import hoist_from_parallel_loop
from ..stages import Compilation
from ..tuned.offers import Offers
from ..tuned.refill import refilled
from .costs import best_lane_axis, is_mostly_scattered, is_scalar_faster, work_of
from .gathers import hoist_invariant_loads, load_rows_ahead
from .private_copies import CopiedTarget, copied_targets
from .subgroups import as_subgroups
from .tiles import Tiling

#: What the local arrays of all lanes may take of a thread's stack.
_STACK = 256 << 10
#: In operations. More would not keep two vectors of each value in registers.
_SMALL = 200
#: A body with more operations is compiled once, with a mask.
_SMALL_BODY = 300
#: The iterations that a lane takes where lanes are refilled.
_REFILLS = 64
#: The work, in vector operations, that makes it worth waking one more thread.
GRAIN = 1 << 14
#: A launch scales each task's number of threads, in these parts of one.
SCALE_UNIT = 1 << 10
#: Up to so many iterations that may wait for each other get a thread each.
MOST_WAITING = 256


@dataclass(eq=False)
class CpuTask(Task):
    lanes: int = 1
    #: For the profiler only.
    why_one_lane: str = ""
    #: The threads of a block, in a `simt` task.
    block_size: int = 0
    tiling: Tiling | None = None
    #: The vector operations in one of the units that threads share out.
    work: int = 0
    #: Whether whole tiles get a body of their own, with no mask.
    has_two_bodies: bool = False
    #: Whether each iteration, if there are few, gets a thread.
    has_own_threads: bool = False
    private_copies: Sequence[CopiedTarget] = ()
    #: The buffers that may be `noalias`: no alias is written, and no barrier or fence has to order accesses.
    unaliased: frozenset[Buffer] = frozenset()

    @property
    def launch_shape(self) -> str:
        loop = self.loop
        if loop is None:
            return "one thread"
        if self.simt:
            return f"blocks of {self.block_size} in subgroups of {self.lanes} lanes"
        tile = "x".join(str(axis.tile) for axis in Tiling(loop, self.lanes).axes)
        lanes = f"{self.lanes} lanes as a tile of {tile}" if self.lanes > 1 else "one iteration at a time"
        return f"{lanes}, on up to {loop.loop.most_threads or 'all'} threads"


def _is_ordered(task: Task, loop: Op, options: Options) -> bool:
    """Serial order is promised with one thread, and makes printed lines easier to follow."""
    prints = any(op.kind == "store" and op.address.buffer is OUTPUT for op in walk_calls(task.body))
    return prints or 1 in (loop.loop.threads, options.cpu_max_num_threads)


def choose_lane_axis(task: Task, compilation: Compilation) -> Task:
    """Makes the axis that suits the lanes the loop's last."""
    loop = task.loop
    if loop is None or task.simt or loop.loop.waits or _is_ordered(task, loop, compilation.options):
        return task
    best, axes = best_lane_axis(task.body, loop, 8), range(len(loop.loop.indices))
    if best == axes[-1]:
        return task
    order = sorted(axes, key=lambda axis: axis == best)
    bounds = tuple(bound for axis in order for bound in loop.args[2 * axis : 2 * axis + 2])
    attr = replace(loop.loop, indices=tuple(loop.loop.indices[axis] for axis in order))
    turned = Op(loop.kind, loop.dtype, bounds, attr, loop.regions, loop.where)
    return replace(task, body=[turned if op is loop else op for op in task.body])


def _waits_on_itself(task: Task, loop: Op) -> bool:
    """A small loop that runs until its lanes are done is a chain of dependent steps. Two vectors fill its gaps."""
    ops = list(walk(task.body))
    if len(ops) > _SMALL or any(op.kind == "call" for op in ops):
        return False
    if any(op.kind == "store" and op.address.buffer.space == "local" for op in ops):
        return False  # a stack for each lane makes it wait on gathers, and twice the lanes only idle more
    return any(op.kind in ("for", "loop") for op in Uniformity(task.body, loop.loop.indices).divergent)


def _width(processor: Processor) -> int:
    """NEON's registers are half as wide as AVX2's, but it has twice as many."""
    return 16 if processor.has("avx512f") else 8


def _fits_stack(task: Task, lanes: int) -> bool:
    buffers = {op.address.buffer for op in walk_calls(task.body) if op.kind == "store"}
    return lanes * sum(buffer.size for buffer in buffers if buffer.space == "local") <= _STACK


def _why_one_lane(task: Task, loop: Op, options: Options, width: int) -> str:
    """The cause, as `profiling/notes.py` names it. It is empty for a loop that gets vectors."""
    if loop.loop.waits:
        return "waits"
    if task.simt or options.cpu_lanes:
        return "cpu_lanes" if options.cpu_lanes == 1 else ""
    extents = [axis.extent for axis in Tiling(loop, 1).axes]
    if None not in extents and math.prod(extent or 0 for extent in extents) < width:
        return "short"
    if not _fits_stack(task, width):
        return "stack"
    if _is_ordered(task, loop, options):
        return "one thread" if 1 in (loop.loop.threads, options.cpu_max_num_threads) else "prints"
    return "rows" if is_scalar_faster(task.body, loop, Tiling(loop, width).varying[-1], width) else ""


def _lanes(task: Task, options: Options, processor: Processor) -> int:
    loop, width = task.loop, _width(processor)
    if loop is None or _why_one_lane(task, loop, options, width):
        return 1
    if task.simt or options.cpu_lanes:
        return options.cpu_lanes or 32
    extents = [axis.extent for axis in Tiling(loop, 1).axes]
    is_long = None in extents or math.prod(extent or 0 for extent in extents) >= 1 << 14
    return 2 * width if is_long and _waits_on_itself(task, loop) else width


def offer(processor: Processor, task: Task, compilation: Compilation) -> Task:
    loop, options = task.loop, compilation.options
    if loop is None or _is_ordered(task, loop, options) or not (offers := Offers(task, compilation)):
        return task
    offers.add_sort()
    inner = [op for op in walk(loop.regions[0]) if op.kind in ("for", "loop")]
    if inner and not options.cpu_lanes:
        lanes, width = _lanes(task, options, processor), _width(processor)
        if _fits_stack(task, 2 * width):
            offers.add(2, "lanes", width if lanes != width else 2 * width)
            if lanes > 1:
                offers.add_refill(_REFILLS)
        if lanes > 1 and not Uniformity(task.body, loop.loop.indices).divergent.isdisjoint(inner):
            offers.add(2, "lanes", 1)
    elif not options.cpu_lanes and is_mostly_scattered(task.body, loop) and _lanes(task, options, processor) > 1:
        offers.add(2, "lanes", 1)
    return task


def choose_lanes(processor: Processor, task: Task, compilation: Compilation) -> CpuTask:
    loop, options = task.loop, compilation.options
    block_size = (loop.loop.block_dim or options.default_cpu_block_dim) if loop and task.simt else 0
    lanes = task.choice.lanes or _lanes(task, options, processor)
    cause = _why_one_lane(task, loop, options, _width(processor)) if loop and options.kernel_profiler else ""
    return CpuTask(**vars(task), lanes=lanes, why_one_lane=cause, block_size=block_size)


def refill(task: CpuTask, compilation: Compilation) -> CpuTask:
    return replace(task, body=refilled(task, task.lanes)) if task.choice.refills and task.lanes > 1 else task


def cut_at_barriers(task: CpuTask, compilation: Compilation) -> CpuTask:
    return replace(task, body=as_subgroups(task, task.lanes, task.block_size)) if task.block_size else task


def hoist_loads(task: CpuTask, compilation: Compilation) -> CpuTask:
    loop = _loop_with_gathers(task)
    return replace(task, body=hoist_invariant_loads(task.body, loop)) if loop else task


def load_ahead(task: CpuTask, compilation: Compilation) -> CpuTask:
    loop = _loop_with_gathers(task)
    return replace(task, body=load_rows_ahead(task.body, loop)) if loop else task


def _loop_with_gathers(task: CpuTask) -> Op | None:
    return task.loop if task.lanes > 1 and not task.block_size else None


def hoist_guards(task: CpuTask, compilation: Compilation) -> CpuTask:
    return task if task.block_size else replace(task, body=hoist_from_parallel_loop(task.body)[0])


def share_out(task: CpuTask, compilation: Compilation) -> CpuTask:
    accesses, loop = Accesses(task.body), task.loop
    if not (task.simt or accesses.synchronises):
        task = replace(task, unaliased=frozenset(resources(task.body)[0]) - accesses.aliased_buffers)
    if loop is None:
        return task
    tiling = Tiling(loop, task.lanes)
    return replace(
        task,
        tiling=tiling,
        work=tiling.nested_tiles * (work_of(loop.regions[0]) + 2),
        has_two_bodies=sum(1 for _ in walk(task.body)) <= _SMALL_BODY,
        has_own_threads=loop.loop.waits and compilation.options.cpu_max_num_threads != 1,
        private_copies=() if task.simt or loop.loop.waits else copied_targets(accesses),
    )
