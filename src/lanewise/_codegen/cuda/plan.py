"""Decides how a task runs: its optimisations, its shape, and the parameters of its `__global__` function."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..._analysis.accesses import Accesses
from ..._analysis.extents import is_bounded_on_device
from ..._analysis.runs import Run
from ..._ir.analysis import is_global_access, resources, used_values, walk_calls
from ..._ir.nodes import Buffer, Op, Region, Task, parallel_loop
from ..._ir.target import Options
from ..._ir.verifier import verified
from ..._passes.gpu import cuda_shape as shape
from ..._passes.gpu.coarsen import coarsen
from ..._passes.gpu.privatise import Privatiser, small_targets
from ..._passes.gpu.spread import spread_writes
from ..._passes.gpu.tiles import in_tiles
from ..._passes.gpu.unrolling import widen_loops
from ..._passes.gpu.wide import pieces_in, wide_accesses
from ..._passes.lower.guard_removal import hoist_from_parallel_loop

#: What `block_reduce` in the prelude uses, at the start of shared memory.
REDUCTION_BYTES = 256


class View(NamedTuple):
    """A pointer to a buffer. What a task never writes goes through a pointer of its own.

    NVRTC then knows that no store changes it, keeps it in registers, and reads it through the read-only cache.
    """

    buffer: Buffer
    read_only: bool


@dataclass
class Plan:
    body: Region
    loop: Op | None
    block_size: int
    #: How many cells of the original loop make an iteration of `loop`, and the region that runs them in lockstep.
    cells: int
    lockstep: Region | None
    #: The owners that the task only reads.
    read_only: set[object]
    parameters: list[View | Op]
    #: The buffers that nothing is written to by another way, unless a barrier or fence has to order accesses.
    restricted: set[Buffer]
    #: Whether the threads of a block start each trip of the loop together, because they share memory or barriers.
    in_step: bool
    simt: bool
    #: The most waves that the grid may have.
    waves: int = 1
    #: Whether the task tells the host how many blocks it has work for, to size the grid of later launches.
    reports_size: bool = False
    #: How many blocks a multiprocessor must have registers for. 0 leaves that to the assembler.
    fewest_resident: int = 0


def plan_task(task: Task, options: Options, has_wide_adds: bool) -> Plan:
    body, loop = task.body, task.loop
    block_size, cells, lockstep = 1, 1, None
    synchronises = Accesses(body).synchronises
    in_step = False
    if loop is not None:
        in_step = bool(shared_buffers(body)) or any(op.kind == "barrier" for op in walk_calls(loop.regions[0]))
        may_rewrite = not (task.simt or synchronises or in_step)
        targets = small_targets(body, loop) if may_rewrite and options.make_thread_local else []
        block_size = shape.block_size(loop, options, may_rewrite, is_privatised=bool(targets))
        if targets:
            body = verified("privatise", Privatiser(targets, block_size).run(body), "target")
        find_aligned = partial(_pieces, has_wide_adds, True)
        if may_rewrite and (coarsened := coarsen(body, find_aligned, are_arguments_aligned=False)):
            body, cells, lockstep = coarsened
        elif may_rewrite:
            find_pieces = partial(_pieces, has_wide_adds, False)
            body = widen_loops(in_tiles(body), find_pieces)
            body = spread_writes(body, {piece.members for piece in pieces_in(body, find_pieces).values()})
            body, _ = hoist_from_parallel_loop(body)

    in_memory = filter(is_global_access, walk_calls(body))
    accesses = Accesses(body)
    read_only = {op.attr.owner for op in walk_calls(body) if is_global_access(op)} & accesses.read_only
    buffers, params = resources(body)
    views = [View(buffer, False) for buffer in buffers]
    views += dict.fromkeys(View(op.attr.buffer, True) for op in in_memory if op.attr.owner in read_only)
    restricted = set() if synchronises else set(buffers) - accesses.aliased_buffers
    parameters: list[View | Op] = [*views, *params]
    loop = parallel_loop(body)
    plan = Plan(body, loop, block_size, cells, lockstep, read_only, parameters, restricted, in_step, task.simt)
    if loop is not None and not task.is_library:
        plan.waves = shape.waves(body, loop, changes_trees=bool(task.dirties))
        plan.reports_size = plan.waves > 1 and is_bounded_on_device(loop, params)
        plan.fewest_resident = shape.fewest_resident(body, block_size, in_step)
    return plan


def _pieces(has_wide_adds: bool, aligned_arguments: bool, region: Region) -> dict[Op, Run]:
    return wide_accesses(region, used_values(region), has_wide_adds, aligned_arguments)


def shared_buffers(body: Region) -> list[Buffer]:
    buffers = dict.fromkeys(op.attr.buffer for op in walk_calls(body) if op.kind in ("load", "store", "atomic"))
    return [buffer for buffer in buffers if buffer.space == "shared"]
