"""Splits a grid over the ranks of an MPI job, and exchanges the halos of its fields. It needs the extra `mpi`."""

from __future__ import annotations

import functools
import math
import operator
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._data import coo
from ._data.fields import Field, StructField
from ._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from ._extras import install_command
from ._frontend.member_names import unhidden

try:
    from mpi4py import MPI
    from mpi4py.run import set_abort_status
except ModuleNotFoundError as error:
    raise ImportError(f"ti.mpi needs mpi4py and an MPI: {install_command('mpi')}") from error

__all__ = ["Grid", "local_rank", "local_threads"]

#: The first index and the end, along each axis.
_Box = tuple[tuple[int, int], ...]


def _communicator(comm: Any) -> Any:
    if comm is None:
        return MPI.COMM_WORLD
    if isinstance(comm, MPI.Comm) and comm == MPI.COMM_NULL:
        raise ValueError("comm is MPI.COMM_NULL, so this rank is not in the communicator. Call only on those that are.")
    if not isinstance(comm, MPI.Intracomm):
        raise TaichiRuntimeTypeError(f"comm must be an intracommunicator of mpi4py, not {type(comm).__name__}.")
    return comm


def local_rank(comm: Any = None) -> int:
    """This rank's number among those on its machine, for `ti.init(device=...)`. All ranks call it together."""
    machine: Any = _communicator(comm).Split_type(MPI.COMM_TYPE_SHARED)
    try:
        return machine.rank
    finally:
        machine.Free()


def local_threads(comm: Any = None) -> int:
    """This rank's share of the cores, for `ti.init(cpu_num_threads=...)`. All ranks call it together."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    machine: Any = _communicator(comm).Split_type(MPI.COMM_TYPE_SHARED)
    try:
        rivals = sum(not own.isdisjoint(cores) for cores in machine.allgather(own))
    finally:
        machine.Free()
    return max(len(own) // rivals, 1)


@functools.cache
def _abort_on_uncaught_exceptions() -> None:
    """A rank that ended by itself would leave the others waiting for it for ever."""
    show = sys.excepthook

    def show_and_abort(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        set_abort_status(error)
        show(kind, error, traceback)

    sys.excepthook = show_and_abort


def _per_axis(name: str, value: Any, count: int) -> tuple[Any, ...]:
    values = tuple(value) if hasattr(value, "__len__") else (value,) * count
    if len(values) != count:
        raise ValueError(f"{name} needs one value, or one for each of the {count} axes, not {value}.")
    return values


class Grid:
    """One rank's share of a grid. Fields are indexed as in the whole grid, and all ranks make every call together.

    `halo` is the number of cells that a rank reads beyond its own. Shares begin at multiples of `block`, which for
    sparse fields is the size of their blocks. `ranks` is the number of shares along each axis, with 0 to leave it open.
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        halo: int = 1,
        periodic: bool | Sequence[bool] = False,
        block: int | Sequence[int] = 1,
        ranks: int | Sequence[int] = 0,
        comm: Any = None,
    ) -> None:
        comm = _communicator(comm)
        self.whole_shape = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
        self.halo, count = operator.index(halo), len(self.whole_shape)
        self.periodic = tuple(map(bool, _per_axis("periodic", periodic, count)))
        blocks, wanted = _per_axis("block", block, count), _per_axis("ranks", ranks, count)
        if not count or min(self.halo, *self.whole_shape, *blocks) < 1:
            raise ValueError("A grid's shape, halo and block must be positive.")
        fixed = math.prod(filter(None, wanted))
        if min(wanted) < 0 or comm.size % fixed or (all(wanted) and fixed != comm.size):
            raise ValueError(f"The job's {comm.size} ranks cannot be arranged as {wanted}.")
        self.ranks = tuple(MPI.Compute_dims(comm.size, list(wanted)))
        edges = [self._edges(axis, size) for axis, size in enumerate(blocks)]

        self.comm = comm.Create_cart(self.ranks, self.periodic)
        self.rank: int = self.comm.rank
        if comm.size > 1:
            _abort_on_uncaught_exceptions()
        #: The first index and the end of this rank's cells along each axis, as `ti.ndrange` takes them.
        self.owned: _Box = tuple((along[n], along[n + 1]) for along, n in zip(edges, self.comm.coords))
        margins = [-(-self.halo // size) * size for size in blocks]
        #: For declaring a field that holds this rank's cells and their halo, in whole blocks.
        self.offset = tuple(begin - margin for (begin, _), margin in zip(self.owned, margins))
        self.shape = tuple(
            -(-(end - begin) // size) * size + 2 * margin
            for (begin, end), size, margin in zip(self.owned, blocks, margins)
        )
        self._checked: weakref.WeakSet[Field] = weakref.WeakSet()

    def _edges(self, axis: int, block: int) -> list[int]:
        extent, shares = self.whole_shape[axis], self.ranks[axis]
        edges = [min(-(-extent // block) * share // shares * block, extent) for share in range(shares + 1)]
        if (shares > 1 or self.periodic[axis]) and min(np.diff(edges)) < self.halo:
            raise ValueError(
                f"Axis {axis} has {extent} cells in blocks of {block}, too few to give {shares} ranks at least the "
                f"halo's {self.halo} each."
            )
        return edges

    def owns(self, index: Any) -> Any:
        """Whether a cell is this rank's. It works in kernels too, where a struct-for also visits the halo."""
        tests = [(begin <= index[axis]) & (index[axis] < end) for axis, (begin, end) in enumerate(self.owned)]
        return functools.reduce(operator.and_, tests)

    def exchange(self, *fields: Field) -> None:
        """Give the halo of each field, corners included, the values and the active blocks that its owners have."""
        parts = [part for field in fields for part in _parts(field)]
        for part in parts:
            self._check(part)
        # A later axis passes on what an earlier one has brought, which fills the corners.
        for axis, (begin, end) in enumerate(self.owned):
            upward = 1, (end - self.halo, end), (begin - self.halo, begin)
            downward = -1, (begin, begin + self.halo), (end, end + self.halo)
            for step, sent, received in (upward, downward):
                source, target = self.comm.Shift(axis, step)
                for part in parts:
                    self._pass_on(part, self._slab(axis, sent), target, self._slab(axis, received), source)

    def gather(self, field: Field, root: int = 0) -> Any:
        """The whole grid as `to_numpy` would give it, on the rank `root`. The others get None."""
        if isinstance(field, StructField):
            members = {name: self.gather(member, root) for name, member in unhidden(field).field_dict.items()}
            return members if self.rank == root else None
        (field,) = _parts(field)
        self._check(field)
        shares = self.comm.gather((self.owned, coo.gather(field, *_located(field, self.owned))[0]), root)
        if shares is None:
            return None
        whole = np.empty((*self.whole_shape, *field._element_shape()), shares[0][1].dtype)
        for box, values in shares:
            whole[tuple(slice(*bounds) for bounds in box)] = values
        return whole

    def _with_halo(self) -> _Box:
        """There is none beyond the ends of an axis that is not periodic."""
        return tuple(
            (begin - self.halo * (wraps or begin > 0), end + self.halo * (wraps or end < extent))
            for (begin, end), extent, wraps in zip(self.owned, self.whole_shape, self.periodic)
        )

    def _slab(self, axis: int, bounds: tuple[int, int]) -> _Box:
        return (*self._with_halo()[:axis], bounds, *self.owned[axis + 1 :])

    def _check(self, field: Field) -> None:
        """If one rank alone raised, the others would wait for it for ever."""
        if field not in self._checked:
            field._use()
            problems, kinds = zip(*self.comm.allgather((self._problem(field), _kind(field))))
            for rank, (problem, kind) in enumerate(zip(problems, kinds)):
                if problem or kind != kinds[0]:
                    raise TaichiRuntimeError(f"On rank {rank}, the field {problem or 'is not like that of rank 0'}.")
            self._checked.add(field)

    def _problem(self, field: Field) -> str | None:
        if len(field.shape) != len(self.owned):
            return f"has {len(field.shape)} dimensions, and the grid has {len(self.owned)}"
        offset, nodes = field._scalars[0]._offset, coo.sparse_nodes(field._scalars[0])
        if not coo.is_uniform(field) or any(node._node.kind == "dynamic" for node in nodes):
            return "is in a dynamic node, or has components that are active apart"
        for axis, ((begin, end), start, extent) in enumerate(zip(self._with_halo(), offset, field.shape)):
            if begin < start or end > start + extent:
                return (
                    f"covers {start}:{start + extent} along axis {axis}, and needs {begin}:{end}. "
                    "Declare it with the grid's shape and offset"
                )
        for own, padded, start, size in zip(self.owned, self._with_halo(), offset, coo.block_shape(field)):
            if nodes and any(edge != outer and (edge - start) % size for edge, outer in zip(own, padded)):
                return f"has blocks that cross the rank's edge. Make the grid with block={coo.block_shape(field)}"
        return None

    def _pass_on(self, field: Any, sent: _Box, target: int, received: _Box, source: int) -> None:
        sends, receives = target != MPI.PROC_NULL, source != MPI.PROC_NULL
        if coo.sparse_nodes(field._scalars[0]):
            message = self.comm.sendrecv(_active_in(field, sent) if sends else None, target, source=source)
            if receives:
                _replace_active(field, received, *message)
            return
        corner, shape = _located(field, received)
        incoming = np.empty((1, *shape, *field._element_shape()), field.dtype.numpy)
        outgoing = coo.gather(field, *_located(field, sent)) if sends else incoming[:0]
        self.comm.Sendrecv([outgoing.view(np.uint8), MPI.BYTE], target, 0, [incoming.view(np.uint8), MPI.BYTE], source)
        if receives:
            coo.scatter(field, corner, incoming, shape)


def _parts(field: Any) -> Iterator[Field]:
    if not isinstance(field, Field):
        raise TaichiRuntimeTypeError(f"A field is needed, not {type(field).__name__}.")
    if isinstance(field, StructField):
        for member in unhidden(field).field_dict.values():
            yield from _parts(member)
    else:
        yield field


def _kind(field: Any) -> object:
    return field.dtype.name, field._element_shape(), field._scalars[0]._placed().is_sparse and coo.block_shape(field)


def _located(field: Field, box: _Box) -> tuple[np.ndarray, tuple[int, ...]]:
    """The box's first cell, counted from the field's and as one row, and its shape."""
    corner = [begin - start for (begin, _), start in zip(box, field._scalars[0]._offset)]
    return np.array([corner], np.int32), tuple(end - begin for begin, end in box)


def _blocks_in(field: Field, box: _Box) -> tuple[np.ndarray, np.ndarray]:
    """The active blocks that reach into the box, and their first cells."""
    corner, shape = _located(field, box)
    blocks = coo.active_cells(coo.sparse_nodes(field._scalars[0])[-1])
    corners = coo.block_corners(field, blocks)
    reaches = ((corners - corner < shape) & (corner - corners < coo.block_shape(field))).all(axis=1)
    return blocks[reaches], corners[reaches]


def _active_in(field: Field, box: _Box) -> tuple[np.ndarray, np.ndarray]:
    """The active cells in the box, counted from its first, and their values."""
    corner, shape = _located(field, box)
    starts = np.maximum(_blocks_in(field, box)[1] - corner, 0)
    # A block that begins before the box is cut short, and its cells must not run on into the next one's.
    block = np.array(coo.block_shape(field), np.int32)
    cells = coo.cells_in(starts, tuple(np.minimum(block, shape).tolist()))
    owners = np.repeat((starts + corner) // block, len(cells) // max(len(starts), 1), axis=0)
    cells = cells[((cells < shape) & ((cells + corner) // block == owners)).all(axis=1)]
    return cells, coo.gather(field, cells + corner)


def _replace_active(field: Field, box: _Box, cells: np.ndarray, values: np.ndarray) -> None:
    cells, block = cells + _located(field, box)[0], np.array(coo.block_shape(field), np.int32)
    blocks, corners = _blocks_in(field, box)
    is_wanted = np.isin(coo.keys_of(corners, field.shape), coo.keys_of(cells // block * block, field.shape))
    coo.set_activity(coo.sparse_nodes(field._scalars[0])[-1], blocks[~is_wanted], False)
    coo.scatter(field, cells, values)
