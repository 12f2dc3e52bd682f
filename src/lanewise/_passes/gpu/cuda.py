"""What is particular to CUDA: its vectors, the sizes of blocks and grids, and registers. They were tuned on an H200."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import starmap

from ..._analysis.accesses import Accesses
from ..._analysis.extents import axes, is_bounded_on_device, is_constant, most_iterations
from ..._analysis.runs import Run
from ..._ir.analysis import called_functions, is_global_access, resources, used_values, walk, walk_calls
from ..._ir.nodes import Buffer, Op, Region
from ..._ir.operations import LOOPS
from ..._ir.target import Options
from ..stages import Compilation
from .model import GpuModel, GpuTask, VectorFinder
from .wide import wide_accesses

#: As in Taichi, where programs with shared arrays rely on it. It also spreads a short loop over more of the device.
_BLOCK_SIZE = 128
#: From this many iterations, a loop gets blocks of twice the size, which take half as long to start.
_MANY_ITERATIONS = 1 << 17
#: A loop this short would leave half of the multiprocessors idle, so it gets smaller blocks if its body is long.
_FEW_ITERATIONS, _SPREAD_BLOCK_SIZE, _BUSY_BODY = 1 << 13, 64, 200
#: Fewer, larger blocks have fewer private copies to merge.
_PRIVATISED_BLOCK_SIZE = 512
_LARGEST_BLOCK = 1024
#: A multiprocessor with this many threads has 128 registers for each. A long body, in operations, may need more.
_ENOUGH_THREADS, _LONG_BODY = 512, 3000
#: A wave is as many blocks as the device holds at once. Threads that stay for a whole loop drift apart, and then
#: neither share cache lines nor end together. Starting a block costs about half a nanosecond, which sets the limit.
_MOST_WAVES = 32
#: For loops that activate cells. The closer together the threads work, the more of them wait for the same block.
_ACTIVATING_WAVES = 4
#: For blocks that each end by merging their totals, if some iterations may take far longer than others.
_MERGING_WAVES = 4


@dataclass(eq=False)
class CudaTask(GpuTask):
    #: The owners that the task only reads.
    read_only: frozenset[object] = frozenset()
    #: The buffers that may be `__restrict__`: no alias is written, and no barrier or fence has to order accesses.
    unaliased: frozenset[Buffer] = frozenset()
    #: The most waves that the grid may have.
    waves: int = 1
    #: The most blocks, if the user has said.
    most_blocks: int = 0
    #: Whether the task tells the host how many blocks it has work for, to size the grid of later launches.
    reports_size: bool = False
    #: How many blocks a multiprocessor must have registers for. 0 leaves that to the assembler.
    fewest_resident: int = 0

    @property
    def _grid(self) -> str:
        return f"at most {self.most_blocks or f'{self.waves} x the resident'} blocks"


class CudaModel(GpuModel):
    are_arguments_aligned, has_subgroups, room_for_copies = False, True, 32 << 10
    fills_warps_in_order = True

    def __init__(self, has_wide_adds: bool) -> None:
        self._has_wide_adds = has_wide_adds

    def block_size(self, task: GpuTask, loop: Op, options: Options) -> int:
        if wanted := loop.loop.block_dim or options.default_gpu_block_dim:
            return min(wanted, _LARGEST_BLOCK)
        if task.private_copies:
            return _PRIVATISED_BLOCK_SIZE
        if task.may_remap and most_iterations(loop) <= _FEW_ITERATIONS and _is_busy(loop):
            return _SPREAD_BLOCK_SIZE
        # A loop of unknown length with loops inside may well have a few long iterations.
        is_known = all(starmap(is_constant, axes(loop)))
        may_be_short = any(op.kind in LOOPS for op in walk(loop.regions[0])) and not is_known
        is_small = may_be_short or most_iterations(loop) < _MANY_ITERATIONS or _is_long([loop])
        return _BLOCK_SIZE if is_small or not task.may_remap else 2 * _BLOCK_SIZE

    def vectors(self, body: Region) -> VectorFinder:
        return self

    def anywhere(self, region: Region) -> dict[Op, Run]:
        return wide_accesses(region, used_values(region), self._has_wide_adds, aligned_arguments=False)

    def in_whole_iteration(self, region: Region) -> dict[Op, Run]:
        return wide_accesses(region, used_values(region), self._has_wide_adds, aligned_arguments=True)

    def vectorise(self, task: GpuTask, compilation: Compilation) -> GpuTask:
        wide: dict[Op, Run] = {}
        for body in (task.body, *(function.body for function in called_functions(task.body))):
            used = used_values(body)
            for region in (body, *(region for op in walk(body) for region in op.regions)):
                wide |= wide_accesses(region, used, self._has_wide_adds, aligned_arguments=region is task.lockstep)
        return replace(task, wide=wide)

    def schedule(self, task: GpuTask, compilation: Compilation) -> CudaTask:
        body, loop, accesses = task.body, task.loop, Accesses(task.body)
        result = CudaTask(**vars(task), most_blocks=compilation.options.saturating_grid_dim)
        buffers, params = resources(body)
        owners = frozenset(op.address.owner for op in walk_calls(body) if is_global_access(op))
        result.read_only = owners & accesses.read_only
        if task.private_copies or not accesses.synchronises:  # the barriers of copies order only shared memory
            result.unaliased = frozenset(buffers) - accesses.aliased_buffers
        if loop is not None and not task.is_library:
            result.waves = _waves(body, loop, changes_trees=bool(task.dirties))
            result.reports_size = result.waves > 1 and is_bounded_on_device(loop, params)
            result.fewest_resident = _fewest_resident(body, task.block_size, task.in_step)
        return result


def _waves(body: Region, loop: Op, changes_trees: bool) -> int:
    if loop.loop.waits:  # a block that has yet to start could not be waited for
        return 1
    if loop is body[-1]:
        return _ACTIVATING_WAVES if changes_trees else _MOST_WAVES
    return _MERGING_WAVES if any(op.kind == "loop" for op in walk(loop.regions[0])) else 1


def _fewest_resident(body: Region, block_size: int, in_step: bool) -> int:
    """By default the assembler saves registers by keeping few loads in flight, which costs more than it gains."""
    if in_step:  # a block that waits at a barrier needs another beside it
        return 2 if block_size <= _ENOUGH_THREADS // 2 else 1
    return 0 if _is_long(body) else max(1, _ENOUGH_THREADS // max(block_size, 32))


def _is_busy(loop: Op) -> bool:
    kinds = [op.kind for op in walk(loop.regions[0])]
    return len(kinds) > _BUSY_BODY or not LOOPS.isdisjoint(kinds)


def _is_long(body: Region) -> bool:
    return sum(1 for _ in walk_calls(body)) > _LONG_BODY
