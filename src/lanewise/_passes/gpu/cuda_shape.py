"""The sizes of a loop's blocks and grid, and its share of the registers. They were tuned on an H200."""

from __future__ import annotations

from itertools import starmap

from ..._analysis.extents import axes, is_constant, most_iterations
from ..._ir.analysis import walk, walk_calls
from ..._ir.nodes import Op, Region
from ..._ir.operations import LOOPS
from ..._ir.target import Options

#: As in Taichi, where programs with shared arrays rely on it. It also spreads a short loop over more of the device.
_BLOCK_SIZE = 128
#: From this many iterations, a loop gets blocks of twice the size, which take half as long to start.
_MANY_ITERATIONS = 1 << 17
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


def block_size(loop: Op, options: Options, may_rewrite: bool, is_privatised: bool) -> int:
    if wanted := loop.attr.block_dim or options.default_gpu_block_dim:
        return min(wanted, _LARGEST_BLOCK)
    if is_privatised:
        return _PRIVATISED_BLOCK_SIZE
    # A loop of unknown length with loops inside may well have a few long iterations.
    may_be_short = any(op.kind in LOOPS for op in walk(loop.regions[0])) and not all(starmap(is_constant, axes(loop)))
    is_small = may_be_short or most_iterations(loop) < _MANY_ITERATIONS or _is_long([loop])
    return _BLOCK_SIZE if is_small or not may_rewrite else 2 * _BLOCK_SIZE


def waves(body: Region, loop: Op, changes_trees: bool) -> int:
    if loop.attr.waits:  # a block that has yet to start could not be waited for
        return 1
    if loop is body[-1]:
        return _ACTIVATING_WAVES if changes_trees else _MOST_WAVES
    return _MERGING_WAVES if any(op.kind == "loop" for op in walk(loop.regions[0])) else 1


def fewest_resident(body: Region, block_size: int, in_step: bool) -> int:
    """Left alone, the assembler saves registers by keeping few loads under way, which costs more than it gains."""
    if in_step:  # a block that waits at a barrier needs another beside it
        return 2 if block_size <= _ENOUGH_THREADS // 2 else 1
    return 0 if _is_long(body) else max(1, _ENOUGH_THREADS // max(block_size, 32))


def _is_long(body: Region) -> bool:
    return sum(1 for _ in walk_calls(body)) > _LONG_BODY
