"""Particles that move between the ranks of a grid."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.fields import Field
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError
from . import _kernels
from ._job import MPI, failing_together
from ._pieces import named_parts

if TYPE_CHECKING:
    from ._grid import Grid


class Column:
    """A field or an ndarray with an element for each particle. Kernels reach both kinds through a template."""

    def __init__(self, name: str, data: Any) -> None:
        if not isinstance(data, Field | Ndarray):
            raise TypeError(f"{name} must be a field or a ti.ndarray, not {type(data).__name__}.")
        if isinstance(data, Field) and any(scalar._quant for scalar in data._scalars):
            raise TypeError(f"{name} is quantised, which ti.mpi does not support.")
        if len(data.shape) != 1 or (isinstance(data, Field) and (data._is_sparse() or any(data._scalars[0]._offset))):
            raise ValueError(f"{name} must be dense, with one axis that counts the particles from 0.")
        self.data: Any = data
        self.element = data._array_shape()[1:]
        self.width = math.prod(self.element)

    def kind(self) -> list[Any]:
        return [self.data.dtype.name, list(self.element)]

    def read(self, count: int) -> np.ndarray:
        values = np.empty((count, *self.element), self.data.dtype.numpy)
        self.move(_kernels.READ, np.arange(count, dtype=np.int32), values.reshape(-1))
        return values

    def move(self, action: int, rows: np.ndarray, values: Any) -> None:
        if len(rows):
            _kernels.move_rows(self, action, rows, values)


class _Space:
    """Where the ranks' shares lie, in the units and the precision of the positions."""

    def __init__(self, grid: Grid, origin: Any, spacing: Any, dtype: np.dtype) -> None:
        origins, spacings = (np.asarray(one, float) for one in (origin, spacing))
        rank = len(grid.whole_shape)
        if not all(one.shape in ((), (rank,)) and np.isfinite(one).all() for one in (origins, spacings)):
            raise ValueError(f"origin and spacing are finite numbers, or one for each of the {rank} axes.")
        if (spacings <= 0).any():
            raise ValueError(f"spacing must be positive, not {spacing}.")
        origins, spacings = np.broadcast_to(origins, rank), np.broadcast_to(spacings, rank)
        self.periodic = grid.periodic
        self.origin, self.lengths = origins.tolist(), (spacings * grid.whole_shape).tolist()
        self.borders = [
            (start + step * np.array(bounds[1:-1])).astype(dtype).tolist()
            for start, step, bounds in zip(origins, spacings, grid._bounds)
        ]

    def shares(self, positions: np.ndarray) -> np.ndarray:
        """On the host: for each position, the number of its share along each axis."""
        return np.stack([np.searchsorted(one, along, "right") for one, along in zip(self.borders, positions.T)], axis=1)


class Particles:
    """This rank's particles: the first `count` elements of `position`, and of each field or ndarray in `data`.

    A particle belongs to the rank that owns the cell `floor((position - origin) / spacing)`, or to the nearest one.
    Set `count` after adding or removing particles. All ranks make every call together.
    """

    def __init__(
        self,
        grid: Grid,
        position: Field | Ndarray,
        data: Mapping[str, Any] | None = None,
        *,
        count: int = 0,
        origin: float | Sequence[float] = 0.0,
        spacing: float | Sequence[float] = 1.0,
    ) -> None:
        self.grid: Grid = grid
        #: The number of this rank's particles.
        self.count: int = count
        with failing_together(grid.comm):
            self._position = Column("position", position)
            if not position.dtype.is_float or self._position.element != (len(grid.whole_shape),):
                raise ValueError(f"position must hold vectors of {len(grid.whole_shape)} floats, as the grid has axes.")
            self._columns = {"position": self._position}
            for key, thing in (data or {}).items():
                for name, part in named_parts(key, thing).items():
                    if name in self._columns:
                        raise ValueError(f"Two of the particles' fields would both be called {name}.")
                    if part is not position:  # as when it is a member of a struct
                        self._columns[name] = Column(name, part)
            #: The most particles that this rank can hold.
            self.capacity: int = min(column.data.shape[0] for column in self._columns.values())
            self._space = _Space(grid, origin, spacing, position.dtype.numpy)
        kinds = grid.comm.allgather([vars(self._space), *((name, one.kind()) for name, one in self._columns.items())])
        if others := [rank for rank, kind in enumerate(kinds) if kind != kinds[0]]:
            raise TaichiRuntimeError(f"On rank {others[0]}, the particles are not like those of rank 0.")
        self._expected = 64

    def migrate(self) -> int:
        """Send each particle with its data to the rank that owns it, however far that is, and give the new count.

        Positions are wrapped along periodic axes. Particles that arrive, and then the last ones, fill the gaps.
        If a position is not finite, or a rank has too little room, every rank raises and nothing changes.
        """
        comm = self.grid.comm
        with failing_together(comm):
            rows, owners = self._leaving()
        sent = np.bincount(owners, minlength=comm.size).astype(np.int64)
        comm.Alltoall(sent, received := np.empty_like(sent))
        count = self.count - len(rows) + int(received.sum())
        totals = np.array([count > self.capacity, len(rows) > 0], np.int32)
        comm.Allreduce(MPI.IN_PLACE, totals, MPI.MAX)
        is_full, is_anyone_moving = totals
        if is_full:
            with failing_together(comm):
                self._check_room(count)
        self._wrap()
        if is_anyone_moving:
            self._exchange(rows, sent, received, count)
        self.count = count
        return count

    def gather(self, *names: str, root: int = 0) -> dict[str, np.ndarray] | None:
        """All ranks' particles in the order of the ranks, on the rank `root`. The others get None.

        It has an array for "position" and for each name in `data`, or only for `names`.
        """
        with failing_together(self.grid.comm):
            if unknown := [name for name in names if name not in self._columns]:
                raise ValueError(f"The particles have no {unknown[0]!r}. They have: {', '.join(self._columns)}.")
            own = {name: self._columns[name].read(self._checked_count()) for name in names or self._columns}
        shares = self.grid.comm.gather(own, root)
        return shares and {name: np.concatenate([share[name] for share in shares]) for name in own}

    def _checked_count(self) -> int:
        if not 0 <= operator.index(self.count) <= self.capacity:
            raise ValueError(f"count is {self.count}, and the particles' fields have room for {self.capacity}.")
        return int(self.count)

    def _check_room(self, count: int) -> None:
        if count > self.capacity:
            raise TaichiRuntimeError(f"{count} particles belong here, and their fields have room for {self.capacity}.")

    def _wrap(self) -> None:
        if any(self.grid.periodic):
            _kernels.wrap(self._space, self._position, self.count)

    def _leaving(self) -> tuple[np.ndarray, np.ndarray]:
        """Those particles and their new owners, in the order of the owners. It is the same in every run."""
        while True:
            leaving = np.empty((self._expected, 2), np.int32)
            found = _kernels.list_leaving(self._space, self._position, self._checked_count(), self.grid.rank, leaving)
            self._expected = 2 * found + 64
            if found <= len(leaving):
                break
        rows, owners = leaving[np.lexsort(leaving[:found].T)].T
        if found and owners[0] < 0:
            position = self._position.data[int(rows[0])].to_list()
            raise ValueError(f"Particle {rows[0]} has the position {position}, which is not finite.")
        return np.ascontiguousarray(rows), owners

    def _exchange(self, rows: np.ndarray, sent: np.ndarray, received: np.ndarray, count: int) -> None:
        buffers, arriving = self.grid._buffers, int(received.sum())
        free = np.concatenate([np.sort(rows[rows < count]), np.arange(self.count, count)]).astype(np.int32)
        stranded = np.setdiff1d(np.arange(count, self.count), rows, assume_unique=True).astype(np.int32)
        # A field that is named twice must not be moved twice.
        for column in {id(column.data): column for column in self._columns.values()}.values():
            dtype, sizes = column.data.dtype, (len(rows) * column.width, arriving * column.width)
            packed, room = (buffers.get(role, dtype, size) for role, size in zip(("out", "in"), sizes))
            column.move(_kernels.READ, rows, packed)
            giving, taking = buffers.for_mpi((packed, sizes[0]), (room, sizes[1]))
            element = MPI.BYTE.Create_contiguous(column.width * dtype.size).Commit()
            self.grid.comm.Alltoallv([giving, sent.tolist(), element], [taking, received.tolist(), element])
            element.Free()
            column.move(_kernels.WRITE, free[:arriving], room)
            if len(stranded):
                _kernels.copy_rows(column, free[arriving:], stranded)
