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
#: A coarse level with no more cells is dense.
_LARGEST_DENSE = 1 << 12
#: More blocks than this are put in groups of `_GROUP` along each axis, and more groups in a hash node.
_LARGEST_TABLE, _GROUP = 1 << 18, 8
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
            transfers.take_entries(levels[0], probe, image, colour)
        kernels.symmetrise(levels[0], 8 * float(np.finfo(unknown.dtype.numpy).eps))
        for fine, coarse in itertools.pairwise(levels):
            kernels.coarsen(coarse, fine)

        def precondition(residual: Any, guess: Any) -> None:
            transfers.take_residual(levels[0], residual)
            self._cycle(levels)
            transfers.give_solution(levels[0], residual, guess)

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
        space.place([*self.fields, self.sign], is_solid=True)


class _Coarse(_Level):
    def __init__(self, fine: _Level, blocks: int | None) -> None:
        """It is sparse if it is given its number of active blocks, and is not small."""
        shape = fine.right.shape
        super().__init__(fine.right._type, len(shape))
        # Levels of one shape share their compiled code, so the shape is halved only where that saves work.
        if not isinstance(fine, _Coarse) or not (fine.nodes or math.prod(shape) <= _LARGEST_DENSE):
            shape = tuple(-(-extent // 2) for extent in shape)
        along = axes(*range(len(shape)))
        self.nodes: list[SNode] = []
        self.capacity = math.inf
        if blocks is not None and math.prod(shape) > _LARGEST_DENSE:
            self._declare_nodes(along, shape, blocks)
            shape = (_BLOCK[len(shape)],) * len(shape)
        for field in self.fields:
            (self.nodes[-1] if self.nodes else root).dense(along, shape).place(field)

    def _declare_nodes(self, along: Any, shape: tuple[int, ...], blocks: int) -> None:
        size, capacity = _BLOCK[len(shape)], _HEADROOM << max(blocks, 32).bit_length()
        table = [-(-extent // size) for extent in shape]
        if math.prod(table) <= _LARGEST_TABLE:
            self.nodes = [root.pointer(along, table)]
        else:
            table = [-(-extent // _GROUP) for extent in table]
            if math.prod(table) <= _LARGEST_TABLE:
                top = root.pointer(along, table)
            else:
                top, self.capacity = root.hash(along, table, min(capacity, 1 << 26)), capacity
            self.nodes = [top, top.pointer(along, _GROUP)]
        if not current().device.is_host:
            scalars = size ** len(shape) * len(self.fields) * len(self.right._scalars)
            needed = len(self.nodes) * capacity * (scalars * self.right.dtype.size + 128)
            allocation, self.capacity = self.nodes[0]._allocation, capacity
            allocation.pool_budget = min(allocation.pool_budget, needed)

    def activate_only(self, blocks: np.ndarray) -> None:
        self.nodes[0].deactivate_all()
        if len(self.nodes) > 1:
            coo.set_activity(self.nodes[0], coo.unique(blocks // _GROUP, self.nodes[0].shape), True)
        coo.set_activity(self.nodes[-1], blocks, True)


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
        if level.nodes and blocks is not None:
            level.activate_only(blocks)
            blocks = coo.unique(blocks // 2, level.nodes[-1].shape)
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
