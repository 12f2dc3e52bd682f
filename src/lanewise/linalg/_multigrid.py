"""A multigrid preconditioner for Poisson's equation, which reads its matrix from the operator."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from .._data import coo, declarations
from .._data.fields import Field
from .._data.ndarrays import Ndarray
from .._data.snodes import SNode, axes, root
from .._errors import TaichiRuntimeError
from .._runtime.context import current
from .._runtime.recording import recorded_by
from . import _multigrid_kernels as kernels
from ._workspace import Product, Workspace, sparse_nodes

#: The cells along each axis of a coarse level's block, by the number of axes.
_BLOCK = {1: 64, 2: 16, 3: 8}
#: A coarse level with no more cells is dense, and one with more blocks than `_LARGEST_TABLE` is a hash node.
_LARGEST_DENSE, _LARGEST_TABLE = 1 << 12, 1 << 18
#: The last level's unknowns lie within this many cells along each axis, and get this many sweeps each way.
_COARSEST, _COARSEST_SWEEPS = 4, 4
#: A sparse level has room for this many times the blocks that it has at first.
_HEADROOM = 4


class PoissonMultigrid:
    """A preconditioner for Poisson's equation on a dense or sparse grid of up to three axes.

    It needs no description of the domain: at each solve it reads the coefficients, walls and free surfaces from a few
    products of the operator. That should couple each cell to its nearest neighbours along the axes, with either sign.
    `sweeps` is the number of smoothing sweeps before and after each coarse correction.
    """

    def __init__(self, sweeps: int = 2) -> None:
        self.sweeps: int = operator.index(sweeps)
        if self.sweeps < 1:
            raise ValueError(f"sweeps must be at least 1, not {sweeps}.")

    def _built(self, space: Workspace, multiply: Product, probe: Any, image: Any) -> Product:
        """`probe` and `image` are vectors that it may overwrite meanwhile."""
        unknown, rank = space.unknown, len(space.unknown.shape)
        if rank not in _BLOCK:
            raise TaichiRuntimeError(
                f"PoissonMultigrid needs a grid of 1 to 3 axes, and x has the shape {unknown.shape}"
            )
        transfers, levels = kernels.transfers(isinstance(unknown, Ndarray)), _levels(space)
        for colour in range(2 * rank + 1):
            transfers.set_probe(levels[0], probe, colour)
            multiply(probe, image)
            transfers.take_entries(levels[0], image, colour)
        kernels.symmetrise(levels[0], 8 * float(np.finfo(unknown.dtype.numpy).eps))
        for fine, coarse in itertools.pairwise(levels):
            kernels.coarsen(coarse, fine)

        def precondition(residual: Any, guess: Any) -> None:
            transfers.take_residual(levels[0], residual)
            self._cycle(levels)
            transfers.give_solution(levels[0], guess)

        return precondition

    def _cycle(self, levels: list[_Level]) -> None:
        """The way up mirrors the way down, so that the whole is symmetric."""
        level, *coarser = levels
        halves = range(2 * (self.sweeps if coarser else _COARSEST_SWEEPS))
        kernels.start(level)
        for half in halves[1:]:
            kernels.relax(level, half % 2)
        if coarser:
            kernels.restrict(coarser[0], level)
            self._cycle(coarser)
            kernels.prolong(level, coarser[0])
        for half in reversed(halves):
            kernels.relax(level, half % 2)


class _Level:
    def __init__(self, element: Any, rank: int) -> None:
        self.fields = [declarations.field(element) for _ in range(6 + rank)]
        self.right, self.solution, self.residual, self.diagonal, self.leak, self.is_coupled, *self.lower = self.fields


class _Finest(_Level):
    def __init__(self, space: Workspace) -> None:
        unknown, rank = space.unknown, len(space.unknown.shape)
        super().__init__(unknown._type, rank)
        self.offset = unknown._scalars[0]._offset if isinstance(unknown, Field) else (0,) * rank
        self.sign = declarations.field(unknown._type)
        # These entries are needed only until the weights are known.
        self.upper = [self.right, self.solution, self.residual][:rank]
        space.place([*self.fields, self.sign])


class _Coarse(_Level):
    def __init__(self, fine: _Level, blocks: int | None) -> None:
        """It is sparse if it is given its number of active blocks."""
        shape = tuple(-(-extent // 2) for extent in fine.right.shape)
        super().__init__(fine.right._type, len(shape))
        along, parent = axes(*range(len(shape))), root
        self.node: SNode | None = None
        self.capacity = math.inf
        if blocks is not None and math.prod(shape) > _LARGEST_DENSE:
            size = _BLOCK[len(shape)]
            table, shape = [-(-extent // size) for extent in shape], (size,) * len(shape)
            self.capacity = capacity = _HEADROOM << max(blocks, 8).bit_length()
            is_small = math.prod(table) <= _LARGEST_TABLE
            parent = self.node = (
                root.pointer(along, table) if is_small else root.hash(along, table, min(capacity, 1 << 26))
            )
            if not current().device.is_host:
                block_bytes = math.prod(shape) * len(self.fields) * len(self.right._scalars) * self.right.dtype.size
                parent._allocation.pool_budget = min(parent._allocation.pool_budget, capacity * (block_bytes + 128))
        for field in self.fields:
            parent.dense(along, shape).place(field)


def _levels(space: Workspace) -> list[_Level]:
    """From the finest on, each with the blocks active that lie over the unknowns."""
    finest = space.kept("finest level", lambda: _Finest(space))
    if sparse_nodes(space.unknown):
        space.clear(finest.right)
    kept: list[_Coarse] = space.kept("coarse levels", list)
    blocks, first, last = _occupied(space.unknown)
    levels: list[_Level] = [finest]
    while (last - first).max() >= _COARSEST:
        depth, count = len(levels) - 1, None if blocks is None else len(blocks)
        if depth == len(kept) or kept[depth].capacity < (count or 0):
            kept[depth : depth + 1] = [_Coarse(levels[-1], count)]
        levels.append(level := kept[depth])
        if level.node is not None and blocks is not None:
            level.node.deactivate_all()
            coo.set_activity(level.node, blocks, True)
            blocks = coo.unique(blocks // 2, level.node.shape)
        first, last = first // 2, last // 2
    return levels


def _occupied(unknown: Any) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """The blocks that the first coarse level needs, if it is sparse, and the corners of a box around the unknowns."""
    shape = np.array(unknown.shape)
    pooled = [node for node in sparse_nodes(unknown) if node._node.is_pooled]
    if not pooled:
        return None, 0 * shape, shape - 1
    with recorded_by(None):
        cells = coo.active_cells(pooled[-1])
    own, above = list(unknown._scalars[0]._placed().node.extents), pooled[-1]._node.extents
    size, span = shape // [above.get(axis, 1) for axis in own], 2 * _BLOCK[len(shape)]
    firsts = np.zeros((len(cells), len(shape)), np.int64)
    firsts[:, [own.index(axis) for axis in above]] = cells
    firsts *= size
    lasts = firsts + size - 1
    if not len(cells):
        return cells, 0 * shape, 0 * shape
    reach = tuple(((lasts // span - firsts // span).max(axis=0) + 1).tolist())
    blocks = np.minimum(coo.cells_in(firsts // span, reach), np.repeat(lasts // span, math.prod(reach), axis=0))
    return coo.unique(blocks.astype(np.int32), unknown.shape), firsts.min(axis=0), lasts.max(axis=0)
