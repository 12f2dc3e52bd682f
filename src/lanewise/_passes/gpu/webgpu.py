"""What is particular to Metal and Vulkan: their vectors, and the sizes of blocks and grids."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from dataclasses import dataclass, replace

from ..._analysis.accesses import Accesses
from ..._analysis.extents import most_iterations
from ..._analysis.runs import Run
from ..._hardware.profiles import Profile
from ..._ir.analysis import is_global_access, walk, walk_calls
from ..._ir.nodes import Op, Region
from ..._ir.target import Options
from ..stages import Compilation
from .bindings import find_uses
from .model import GpuModel, GpuTask, VectorFinder
from .wide import pieces_in, wide_accesses, width_of

# wgpu does not say how many threads a GPU holds. The largest hold about 2^18. More waves even out the work, but they
# cost time where each block ends in an atomic, where most blocks may find that they have nothing to do, and where
# threads that work close together wait for the same block of a sparse tree.
_ONE_WAVE, _FEW_WAVES, _MANY_WAVES = 1 << 18, 1 << 21, 1 << 24
_MAX_GRID = 65535


@dataclass(eq=False)
class WebGpuTask(GpuTask):
    most_blocks: int = 1
    #: Whether the shader has to show, in a trial, that the device runs blocks of that size.
    needs_trial: bool = False

    @property
    def _grid(self) -> str:
        return f"at most {self.most_blocks} blocks"


class WebGpuModel(GpuModel):
    are_arguments_aligned = True

    def __init__(self, profile: Profile) -> None:
        self._profile, self.has_subgroups = profile, profile.has_subgroups
        # The other half is left for the block's reductions.
        self.room_for_copies = profile.shared_memory // 2

    def block_size(self, task: GpuTask, loop: Op, options: Options) -> int:
        wanted = loop.loop.block_dim or options.default_gpu_block_dim or (128 if task.simt else 256)
        # Without SIMT operations the size is only a hint.
        return min(wanted, self._profile.max_block_dim, wanted if task.simt else self._profile.safe_block_dim)

    def vectors(self, body: Region) -> VectorFinder:
        return _Vectors(body)

    def vectorise(self, task: GpuTask, compilation: Compilation) -> GpuTask:
        if not task.may_remap:
            return task
        vectors = _Vectors(task.body)
        wide = vectors.in_whole_iteration(task.lockstep) if task.lockstep else pieces_in(task.body, vectors.anywhere)
        # Vectors may take more bindings, so those must be to spare.
        fits = wide and len(find_uses(task.body, wide)) < self._profile.max_bindings
        return replace(task, wide=wide) if fits else task

    def schedule(self, task: GpuTask, compilation: Compilation) -> WebGpuTask:
        needed = -(-most_iterations(task.loop) // task.block_size) if task.loop else 1
        most_blocks = max(1, min(needed, self._grid_limit(task, compilation.options), _MAX_GRID))
        needs_trial = self._profile.has_watchdog and task.block_size > 32
        return WebGpuTask(**vars(task), most_blocks=most_blocks, needs_trial=needs_trial)

    def _grid_limit(self, task: GpuTask, options: Options) -> int:
        if options.saturating_grid_dim:
            return options.saturating_grid_dim
        if self._profile.is_software:
            return max(8, 2 * (os.cpu_count() or 1))
        if task.is_library or task.body[-1].kind != "parallel":  # what follows a loop merges its totals
            return _ONE_WAVE // task.block_size
        if task.dirties or any(op.kind in ("load", "atomic") for op in task.body):
            return _FEW_WAVES // task.block_size
        return _MANY_WAVES // task.block_size


class _Vectors:
    """A vector goes through another array than its elements do, and drivers assume that no two arrays overlap.

    So an iteration must not reach the same bytes through both, unless nothing writes them.
    """

    def __init__(self, body: Region) -> None:
        self._body = body

    @functools.cached_property
    def _accesses(self) -> Accesses:
        return Accesses(self._body)

    @functools.cached_property
    def _elsewhere(self) -> set[object]:
        """The owners whose bytes are also reached outside the loop's body, or through another array."""
        around_loop = walk_calls(op for op in self._body if op.kind != "parallel")
        owners = {op.address.owner for op in around_loop if is_global_access(op)}
        return owners | {found.place for found in self._accesses if found.aliases}

    def anywhere(self, region: Region) -> dict[Op, Run]:
        """Only loads."""
        return {op: run for op, run in _pieces(region).items() if self._accesses.read_only.issuperset(_owners(run))}

    def in_whole_iteration(self, region: Region) -> dict[Op, Run]:
        """Stores too."""
        pieces = _pieces(region)
        widths: dict[object, set[int]] = defaultdict(set)
        for op in filter(is_global_access, walk(region)):
            widths[op.address.owner].add(width_of(pieces[op]) if op in pieces else 1)
        mixed = self._elsewhere.union(owner for owner, found in widths.items() if len(found) > 1)
        mixed -= self._accesses.read_only
        # Owners share pieces, so leaving out only some might leave another owner with both kinds of access.
        return pieces if all(mixed.isdisjoint(_owners(piece)) for piece in pieces.values()) else self.anywhere(region)


def _pieces(region: Region) -> dict[Op, Run]:
    pieces = wide_accesses(region, set(), has_wide_adds=False, aligned_arguments=True)
    return {op: piece for op, piece in pieces.items() if op.address.dtype.bits == 32}


def _owners(piece: Run) -> list[object]:
    return [member.address.owner for member in piece.members]
