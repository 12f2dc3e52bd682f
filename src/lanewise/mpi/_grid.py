"""One rank's share of a grid, and the halos of its fields."""

from __future__ import annotations

import functools
import math
import operator
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._data import coo
from .._data.fields import Field, StructField
from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._frontend.member_names import unhidden
from . import _checkpoints
from ._buffers import Buffers
from ._job import MPI, abort_on_uncaught_exceptions, communicator
from ._pieces import Box, Cells, kind_of, named_parts


def _per_axis(name: str, value: Any, count: int) -> tuple[Any, ...]:
    values = tuple(value) if hasattr(value, "__len__") else (value,) * count
    if len(values) != count:
        raise ValueError(f"{name} needs one value, or one for each of the {count} axes, not {value}.")
    return values


class Grid:
    """One rank's share of a grid. Fields are indexed as in the whole grid, and all ranks make every call together.

    `halo` is the number of cells that a rank reads beyond its own. Shares begin at multiples of `block`, which for
    sparse fields is the size of their blocks. `ranks` is the number of shares along each axis, with 0 to leave it open.
    `gpu_aware` says whether MPI takes CUDA's memory, so that messages need not pass through the host. By default MPI
    is asked.
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        halo: int = 1,
        periodic: bool | Sequence[bool] = False,
        block: int | Sequence[int] = 1,
        ranks: int | Sequence[int] = 0,
        comm: Any = None,
        gpu_aware: bool | None = None,
    ) -> None:
        comm = communicator(comm)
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
        self._buffers = Buffers(gpu_aware)
        #: Along each axis, where each share begins, and where the last one ends.
        self._bounds = edges = [self._edges(axis, size) for axis, size in enumerate(blocks)]

        self.comm = comm.Create_cart(self.ranks, self.periodic)
        self.rank: int = self.comm.rank
        if comm.size > 1:
            abort_on_uncaught_exceptions()
        #: The first index and the end of this rank's cells along each axis, as `ti.ndrange` takes them.
        self.owned: Box = tuple((along[n], along[n + 1]) for along, n in zip(edges, self.comm.coords))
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

    @property
    def gpu_aware(self) -> bool:
        """Whether this rank gives MPI its GPU's memory directly."""
        return self._buffers.are_on_device

    def owns(self, index: Any) -> Any:
        """Whether a cell is this rank's. It works in kernels too, where a struct-for also visits the halo."""
        tests = [(begin <= index[axis]) & (index[axis] < end) for axis, (begin, end) in enumerate(self.owned)]
        return functools.reduce(operator.and_, tests)

    def exchange(self, *fields: Field) -> None:
        """Give the halo of each field, corners included, the values and the active blocks that its owners have."""
        parts = self._checked_parts(fields)
        # A later axis passes on what an earlier one has brought, which fills the corners.
        for axis in range(len(self.owned)):
            for cells in self._with_neighbours(axis, parts):
                for edge, target, halo, source in self._directions(axis):
                    if arrived := self._pass_on(cells, edge, target, halo, source):
                        cells.replace(halo, *arrived)

    def accumulate(self, *fields: Field) -> None:
        """Add what each field's halo holds to the cells of its owners, corners included, and leave zeros in the halo.

        It follows a scatter near the rank's edge, such as that of particles to a grid. It activates the owners' cells.
        """
        parts = self._checked_parts(fields)
        if any(part.dtype.bits == 1 for part in parts):
            raise TaichiRuntimeTypeError("A field of ti.u1 cannot be added up. Use an integer type.")
        # The way of `exchange`, backwards.
        for axis in reversed(range(len(self.owned))):
            for cells in self._with_neighbours(axis, parts):
                for edge, source, halo, target in self._directions(axis):
                    if arrived := self._pass_on(cells, halo, target, edge, source, leaves_zeros=True):
                        cells.unpack(edge, *arrived, adds=True)

    def save(self, path: str | os.PathLike[str], /, **named: Any) -> None:
        """Write the grid's fields, `Particles`, and rank 0's numbers, strings and NumPy arrays to the folder `path`.

        Each rank writes its own share, so all must see that folder. The older checkpoint in it is replaced only once
        the new one is complete.
        """
        _checkpoints.save(self, path, named)

    def load(self, path: str | os.PathLike[str], /, *, restore_random: bool = True, **named: Any) -> dict[str, Any]:
        """Give fields, with their halos, and `Particles` what `save` wrote under these names, on any number of ranks.

        The result has the checkpoint's numbers, strings and NumPy arrays. A checkpoint that is damaged or does not
        match raises TaichiRuntimeError on every rank, and changes nothing.
        """
        return _checkpoints.load(self, path, named, restore_random)

    def gather(self, field: Field, root: int = 0) -> Any:
        """The whole grid as `to_numpy` would give it, on the rank `root`. The others get None."""
        if isinstance(field, StructField):
            members = {name: self.gather(member, root) for name, member in unhidden(field).field_dict.items()}
            return members if self.rank == root else None
        (field,) = self._checked_parts([field])
        first, end = np.array(self.owned, np.int32).T
        corner = first - np.array([field._scalars[0]._offset], np.int32)
        shares = self.comm.gather((self.owned, coo.gather(field, corner, tuple((end - first).tolist()))[0]), root)
        if shares is None:
            return None
        whole = np.empty((*self.whole_shape, *field._element_shape()), shares[0][1].dtype)
        for box, values in shares:
            whole[tuple(slice(*bounds) for bounds in box)] = values
        return whole

    def _with_halo(self) -> Box:
        """There is none beyond the ends of an axis that is not periodic."""
        return tuple(
            (begin - self.halo * (wraps or begin > 0), end + self.halo * (wraps or end < extent))
            for (begin, end), extent, wraps in zip(self.owned, self.whole_shape, self.periodic)
        )

    def _slab(self, axis: int, bounds: tuple[int, int]) -> Box:
        return (*self._with_halo()[:axis], bounds, *self.owned[axis + 1 :])

    def _with_neighbours(self, axis: int, parts: list[Any]) -> Iterator[Cells]:
        return map(Cells, parts if self.ranks[axis] > 1 or self.periodic[axis] else [])

    def _directions(self, axis: int) -> Iterator[tuple[Box, int, Box, int]]:
        """An edge and the rank whose halo it is, and then the opposite halo and the rank that owns it."""
        (begin, end), width = self.owned[axis], self.halo
        upward = 1, (end - width, end), (begin - width, begin)
        downward = -1, (begin, begin + width), (end, end + width)
        for step, edge, halo in (upward, downward):
            behind, ahead = self.comm.Shift(axis, step)
            yield self._slab(axis, edge), ahead, self._slab(axis, halo), behind

    def _pass_on(
        self, cells: Cells, sent: Box, target: int, received: Box, source: int, leaves_zeros: bool = False
    ) -> tuple[np.ndarray, tuple[int, ...], Any] | None:
        """Gives the pieces that have come, their shape and their values, if there is a source."""
        shape, dtype, is_received = cells.piece_shape(sent), cells.field.dtype, source != MPI.PROC_NULL
        outgoing = cells.pieces_in(sent)[: 0 if target == MPI.PROC_NULL else None]
        if cells.node is None:
            incoming = cells.pieces_in(received)[: int(is_received)]
        else:
            incoming = self.comm.sendrecv(outgoing, target, source=source)
            incoming = incoming if is_received else outgoing[:0]
        sizes = [len(pieces) * math.prod(shape) * len(cells.field._scalars) for pieces in (outgoing, incoming)]
        packed, room = (self._buffers.get(role, dtype, size) for role, size in zip(("out", "in"), sizes))
        cells.pack(sent, outgoing, shape, packed, leaves_zeros)
        giving, taking = self._buffers.for_mpi((packed, sizes[0]), (room, sizes[1]))
        self.comm.Sendrecv([giving, MPI.BYTE], target, 0, [taking, MPI.BYTE], source)
        return (incoming, shape, room) if is_received else None

    def _checked_parts(self, fields: Sequence[Any]) -> list[Any]:
        """Each once, with a struct's members apart."""
        if others := [one for one in fields if not isinstance(one, Field)]:
            raise TaichiRuntimeTypeError(f"A field is needed, not {type(others[0]).__name__}.")
        parts = list(dict.fromkeys(part for field in fields for part in named_parts("", field).values()))
        for part in parts:
            self._check(part)
        return parts

    def _check(self, field: Field) -> None:
        """If one rank alone raised, the others would wait for it for ever."""
        if field not in self._checked:
            field._use()
            problems, kinds = zip(*self.comm.allgather((self._problem(field), kind_of(field))))
            for rank, (problem, kind) in enumerate(zip(problems, kinds)):
                if problem or kind != kinds[0]:
                    raise TaichiRuntimeError(f"On rank {rank}, the field {problem or 'is not like that of rank 0'}.")
            self._checked.add(field)

    def _problem(self, field: Field) -> str | None:
        if len(field.shape) != len(self.owned):
            return f"has {len(field.shape)} dimensions, and the grid has {len(self.owned)}"
        if any(scalar._quant for scalar in field._scalars):
            return "is quantised, which ti.mpi does not support"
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
