"""The stages that all GPUs share. Each says when its rewrite applies, and a file beside this one makes it."""

from __future__ import annotations

import math
from dataclasses import replace

from ..._analysis.accesses import Accesses
from ..._analysis.extents import fills_groups, most_iterations
from ..._ir.analysis import shared_buffers, walk
from ..._ir.nodes import Task
from ..lower.guard_removal import hoist_from_parallel_loop
from ..stages import UNLIKELY, Compilation
from ..tuned.jam import jammed, may_jam
from ..tuned.offers import Offers
from ..tuned.refill import refilled
from .barriers import may_diverge_at_barrier, predicate_around_barriers, reaches_barrier
from .coalesce import coalesce_stores
from .coarsen import coarsened
from .model import GpuModel, GpuTask
from .privatise import Privatiser, small_targets
from .spread import spread_writes
from .tiles import in_tiles
from .unrolling import widen_loops

#: The iterations that a lane takes where lanes are refilled.
_REFILLS = 8
#: The threads that must be left, to keep a GPU busy.
FEWEST_JAMMED = 1 << 16


def offer(model: GpuModel, task: Task, compilation: Compilation) -> Task:
    loop = task.loop
    if loop is None or not (offers := Offers(task, compilation)):
        return task
    offers.add_sort()
    if not any(op.kind in ("for", "loop") for op in walk(loop.regions[0])):
        return task
    size = loop.loop.block_dim or compilation.options.default_gpu_block_dim
    if model.fills_warps_in_order and size % 32 == 0:
        offers.add_refill(_REFILLS)
    counts = [next((count for count in (4, 2) if may_jam(task, axis, count)), 1) for axis in (-2, -1)]
    while most_iterations(loop) < math.prod(counts) * FEWEST_JAMMED and max(counts) > 1:
        counts[counts.index(max(counts))] //= 2
    if max(counts) > 1:
        offers.add(1, "jam", tuple(counts))
    if not size:
        offers.add(UNLIKELY + 1, "block_size", 64)
    return task


def choose_blocks(model: GpuModel, task: Task, compilation: Compilation) -> GpuTask:
    result, loop, options = GpuTask(**vars(task)), task.loop, compilation.options
    if loop is None:
        return result
    barriers = compilation.capabilities.barriers
    result.in_step = bool(shared_buffers(task.body)) or reaches_barrier(loop.regions[0], barriers)
    result.may_remap = not (task.simt or result.in_step or Accesses(task.body).synchronises)
    if result.may_remap and options.make_thread_local:
        result.private_copies = small_targets(task.body, loop, model.room_for_copies)
    result.block_size = task.choice.block_size or model.block_size(result, loop, options)
    if task.choice.jam and most_iterations(loop) < 4 * FEWEST_JAMMED * math.prod(task.choice.jam):
        result.block_size = min(result.block_size, 64)  # the few threads must still spread evenly
    return result


def refill(task: GpuTask, compilation: Compilation) -> GpuTask:
    return replace(task, body=refilled(task, 32), may_remap=False) if task.choice.refills else task


def jam(task: GpuTask, compilation: Compilation) -> GpuTask:
    return replace(task, body=jammed(task)) if task.choice.jam else task


def reach_barriers(task: GpuTask, compilation: Compilation) -> GpuTask:
    loop, capabilities = task.loop, compilation.capabilities
    if loop is None or not task.in_step:
        return task
    if fills_groups(loop, task.block_size) and not may_diverge_at_barrier(task.body, loop, capabilities.barriers):
        return task
    return replace(task, body=predicate_around_barriers(task.body, capabilities), has_idle_threads=True)


def privatise(task: GpuTask, compilation: Compilation) -> GpuTask:
    if not task.private_copies:
        return task
    return replace(task, body=Privatiser(task.private_copies, task.block_size).run(task.body))


def coarsen(model: GpuModel, task: GpuTask, compilation: Compilation) -> GpuTask:
    find_vectors = model.vectors(task.body).in_whole_iteration
    if task.may_remap and (found := coarsened(task.body, find_vectors, model.are_arguments_aligned)):
        return replace(task, body=found.body, cells=found.cells, lockstep=found.lockstep)
    return task


def _may_rewrite(task: GpuTask) -> bool:
    """A coarsened loop moves whole vectors already."""
    return task.may_remap and task.lockstep is None


def tile(task: GpuTask, compilation: Compilation) -> GpuTask:
    return replace(task, body=in_tiles(task.body)) if _may_rewrite(task) else task


def unroll(model: GpuModel, task: GpuTask, compilation: Compilation) -> GpuTask:
    if not _may_rewrite(task):
        return task
    return replace(task, body=widen_loops(task.body, model.vectors(task.body).anywhere))


def spread(model: GpuModel, task: GpuTask, compilation: Compilation) -> GpuTask:
    if not (_may_rewrite(task) and model.has_subgroups):
        return task
    return replace(task, body=spread_writes(task.body, model.vectors(task.body).anywhere))


def coalesce(model: GpuModel, task: GpuTask, compilation: Compilation) -> GpuTask:
    lanes = compilation.capabilities.subgroup_size
    if task.lockstep and model.has_subgroups and lanes and task.block_size % lanes == 0:
        coalesce_stores(task.body, task.lockstep, model.vectors(task.body).in_whole_iteration, lanes)
        return replace(task, body=list(task.body))
    return task


def hoist_guards(task: GpuTask, compilation: Compilation) -> GpuTask:
    return replace(task, body=hoist_from_parallel_loop(task.body)[0]) if _may_rewrite(task) else task
