"""Where a thread is. A raw kernel's blocks and grid have three axes, and a loop's have one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._errors import TaichiTypeError
from .._frontend.tracer import tracer
from .._frontend.values import describe
from .._ir.dtypes import i32
from . import _lanes
from ._lanes import Value


def _shapes(axis: int, name: str) -> tuple[Sequence[Value], Sequence[Value]]:
    """The grid's extents and the block's."""
    if not isinstance(axis, int) or not 0 <= axis < 3:
        raise TaichiTypeError(f"The axis is 0, 1 or 2 and is known at compile time. This is {describe(axis)}.")
    loop = _lanes.parallel_loop(name)
    return tracer().raw_shapes or (
        (_lanes.query("grid_size"), 1, 1),
        (loop.block_dim or _lanes.query("block_size"), 1, 1),
    )


def _coordinate(number: Value, shape: Sequence[Value], axis: int) -> Value:
    """Axis 0 changes fastest, as in CUDA."""
    for extent in shape[:axis]:
        number = number // extent
    is_last = all(isinstance(extent, int) and extent == 1 for extent in shape[axis + 1 :])
    return number if is_last else number % shape[axis]


def thread_idx(axis: int = 0) -> Value:
    """The thread's place in its block."""
    block = _shapes(axis, "thread_idx")[1]
    threads = math.prod(block) if isinstance(block[0], int) else tracer().capabilities.max_block_dim
    return _coordinate(_lanes.query("thread_id", threads - 1), block, axis)


def block_idx(axis: int = 0) -> Value:
    """The block's place in the grid."""
    grid = _shapes(axis, "block_idx")[0]
    return _coordinate(_lanes.query("block_id"), grid, axis)


def block_dim(axis: int = 0) -> Value:
    """The number of threads in a whole block."""
    return _lanes.cast(_shapes(axis, "block_dim")[1][axis], i32)


def grid_dim(axis: int = 0) -> Value:
    """The number of blocks."""
    return _lanes.cast(_shapes(axis, "grid_dim")[0][axis], i32)


def global_thread_idx(axis: int = 0) -> Value:
    """The thread's place in the grid. In a parallel loop, it is the number of the iteration."""
    return block_idx(axis) * block_dim(axis) + thread_idx(axis)
