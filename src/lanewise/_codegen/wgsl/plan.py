"""What is settled about a task before its buffers are known: its final body, its arguments and its grid."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from ..._analysis.extents import fills_groups, iterations_in_python, most_iterations
from ..._analysis.runs import Run
from ..._ir.analysis import resources
from ..._ir.dtypes import Number
from ..._ir.nodes import Op, Task, parallel_loop
from ..._ir.target import Options
from ..._ir.verifier import verified
from ..._passes.gpu.barriers import flatten_around_barriers, has_barrier, may_diverge_at_barrier
from ..._passes.gpu.coarsen import coarsen
from ..._passes.gpu.privatise import Privatiser, small_targets
from ..._passes.gpu.spread import spread_writes
from ..._passes.gpu.tiles import in_tiles
from ..._passes.gpu.unrolling import widen_loops
from ..._passes.gpu.vectors import VectorFinder
from ..._passes.gpu.wide import pieces_in
from .profiles import Profile
from .views import find_uses

_FORMATS = {"i32": "i", "u32": "I", "f32": "f", "i64": "q", "u64": "Q", "f64": "d"}

# wgpu does not say how many threads a GPU holds. The largest hold about 2^18. More waves even out the work, but they
# cost time where each block ends in an atomic, where most blocks may find that they have nothing to do, and where
# threads that work close together wait for the same block of a sparse tree.
_ONE_WAVE, _FEW_WAVES, _MANY_WAVES = 1 << 18, 1 << 21, 1 << 24
_MAX_GRID = 65535


class Plan:
    def __init__(self, task: Task, profile: Profile, options: Options) -> None:
        self.task = task
        self.body = task.body
        loop = parallel_loop(self.body)
        self.block_dim = _block_dim(task, profile, options)
        #: Whether the shader has to show, in a trial, that the device runs blocks of that size.
        self.needs_trial = profile.has_watchdog and self.block_dim > 32

        #: Whether threads with no iteration go through the loop's body with the rest of their block.
        self.is_flattened = False
        #: The accesses that are made together, as one vector.
        self.wide: dict[Op, Run] = {}
        self.cells = 1
        if loop and has_barrier(loop.regions[0]):
            if not fills_groups(loop, self.block_dim) or may_diverge_at_barrier(self.body, loop):
                self.body, self.is_flattened = flatten_around_barriers(self.body), True
        elif loop and not task.simt:
            self._optimise(loop, profile, options)
            loop = parallel_loop(self.body)

        self.buffers, params = resources(self.body)
        self.uses = find_uses(self.body, self.wide)
        # Vectors may take more bindings, so those must be to spare.
        if self.wide and len(self.uses) >= profile.max_bindings:
            self.wide, self.uses = {}, find_uses(self.body, {})
        # The widest come first, so that there are no gaps. The last word is `args.zero`.
        self.params = sorted(params, key=lambda param: -param.dtype.size)
        self.arguments = struct.Struct(f"@{''.join(_FORMATS[param.dtype.name] for param in self.params)}4x0q")
        self.has_immediates = self.arguments.size <= profile.max_immediates
        #: Arguments that are too many for a dispatch take a binding.
        self.max_bindings = profile.max_bindings - (not self.has_immediates)

        names: dict[object, str] = {param: f"p{number}" for number, param in enumerate(self.params)}
        iterations = iterations_in_python(loop, names) if loop else "1"
        self._iterations = eval(f"lambda {', '.join(names.values())}: {iterations}")
        self.most_blocks = self._blocks_for(most_iterations(loop) if loop else 1, self._grid_limit(profile, options))

    def _optimise(self, loop: Op, profile: Profile, options: Options) -> None:
        vectors = VectorFinder(self.body)
        # The other half is left for the block's reductions.
        if options.make_thread_local and (targets := small_targets(self.body, loop, profile.shared_memory // 2)):
            self.body = verified("privatise", Privatiser(targets, self.block_dim).run(self.body), "target")
        if coarsened := coarsen(self.body, vectors.in_whole_iteration, are_arguments_aligned=True):
            self.body, self.cells, lockstep = coarsened
            self.wide = vectors.in_whole_iteration(lockstep)
        else:
            self.body = widen_loops(in_tiles(self.body), vectors.loads)
            if profile.has_subgroups:
                self.body = spread_writes(self.body)
            self.wide = pieces_in(self.body, vectors.loads)

    def grid(self, values: Sequence[Number]) -> int:
        """The number of blocks, given a value for each of `params`."""
        return self._blocks_for(self._iterations(*values), self.most_blocks)

    def _blocks_for(self, iterations: int, limit: int) -> int:
        return max(1, min(limit, -(-iterations // self.block_dim)))

    def _grid_limit(self, profile: Profile, options: Options) -> int:
        if options.saturating_grid_dim:
            return min(options.saturating_grid_dim, _MAX_GRID)
        if profile.is_software:
            return max(8, 2 * (os.cpu_count() or 1))
        if self.task.is_library or self.body[-1].kind != "parallel":  # what follows a loop merges its totals
            threads = _ONE_WAVE
        elif self.task.dirties or any(op.kind in ("load", "atomic") for op in self.body):
            threads = _FEW_WAVES
        else:
            threads = _MANY_WAVES
        return min(threads // self.block_dim, _MAX_GRID)


def _block_dim(task: Task, profile: Profile, options: Options) -> int:
    loop = task.loop
    if loop is None:
        return 1
    wanted = loop.attr.block_dim or options.default_gpu_block_dim or (128 if task.simt else 256)
    # Without SIMT operations the size is only a hint.
    return min(wanted, profile.max_block_dim, wanted if task.simt else profile.safe_block_dim)
