"""Decides how a task runs: its block size, its optimisations, and the parameters of its `__global__` function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..._ir.analysis import resources, walk_calls
from ..._ir.nodes import Buffer, Op, Region, Task, Window
from ..._ir.target import Options
from ..privatise import Privatiser, small_targets
from .coarsen import coarsen

#: As in Taichi, where programs with shared arrays rely on it.
_BLOCK_SIZE = 128
#: Fewer, larger blocks have fewer private copies to merge.
_PRIVATISED_BLOCK_SIZE = 512
_LARGEST_BLOCK = 1024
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
    #: Whether no two views overlap, and no barrier or fence has to order accesses through them.
    restricted: bool
    #: Whether the threads of a block start each trip of the loop together, because they share memory or barriers.
    in_step: bool
    simt: bool


def _parallel_loop(body: Region) -> Op | None:
    return next((op for op in body if op.kind == "parallel"), None)


def plan_task(task: Task, options: Options, architecture: int, aliased: bool) -> Plan:
    body, loop = task.body, task.loop
    block_size, cells, lockstep = 1, 1, None
    synchronises = any(op.kind in ("barrier", "subgroup_barrier", "fence") for op in walk_calls(body))
    in_step = False
    if loop is not None:
        in_step = bool(shared_buffers(body)) or any(op.kind == "barrier" for op in walk_calls(loop.regions[0]))
        may_rewrite = not (task.simt or aliased or synchronises or in_step)
        targets = small_targets(body, loop) if may_rewrite and options.make_thread_local else []
        default = _PRIVATISED_BLOCK_SIZE if targets else _BLOCK_SIZE
        block_size = min(loop.attr.block_dim or options.default_gpu_block_dim or default, _LARGEST_BLOCK)
        if targets:
            body = Privatiser(targets, block_size).run(body)
        loop = _parallel_loop(body)
        if may_rewrite and loop and (coarsened := coarsen(body, loop, architecture)):
            body, cells, lockstep = coarsened

    accesses = [op for op in walk_calls(body) if op.kind in ("load", "store", "atomic")]
    in_memory = [op for op in accesses if op.attr.buffer.space in ("device", "argument")]
    read_only = set() if aliased else _read_only_owners(in_memory)
    buffers, params = resources(body)
    views = [View(buffer, False) for buffer in buffers]
    views += dict.fromkeys(View(op.attr.buffer, True) for op in in_memory if op.attr.owner in read_only)
    restricted = not (aliased or synchronises)
    parameters: list[View | Op] = [*views, *params]
    loop = _parallel_loop(body)
    return Plan(body, loop, block_size, cells, lockstep, read_only, parameters, restricted, in_step, task.simt)


def _read_only_owners(accesses: list[Op]) -> set[object]:
    writes = [op.attr for op in accesses if op.kind != "load"]
    # A collection clears a pool's blocks through a window, whoever owns their bytes.
    cleared = {address.buffer for address in writes if address.buffer.is_pool and isinstance(address.owner, Window)}
    return {op.attr.owner for op in accesses if op.attr.buffer not in cleared} - {address.owner for address in writes}


def shared_buffers(body: Region) -> list[Buffer]:
    buffers = dict.fromkeys(op.attr.buffer for op in walk_calls(body) if op.kind in ("load", "store", "atomic"))
    return [buffer for buffer in buffers if buffer.space == "shared"]
