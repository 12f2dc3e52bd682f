"""A checkpoint of a whole job, which any number of ranks can load.

It is a folder of files that `ti.save` has written: one for each rank, and an index that names them. The index is
replaced last, and only then are the older files of the ranks removed.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data import checkpoints, coo
from .._data.checkpoints.parts import kind_of as kind_of_value
from .._data.fields import Field
from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._runtime.context import current
from . import _kernels
from ._job import failing_together
from ._particles import Particles
from ._pieces import Cells, kind_of, named_parts

if TYPE_CHECKING:
    from ._grid import Grid

_INDEX, _HEADER, _VERSION = "index.npz", "_job", 1
_SHARE = re.compile(r"rank\d+-[0-9a-f]{12}\.npz")
#: A dense field is cut into pieces of at most this many cells along each axis, so that a rank can take just its own.
_DENSE_PIECE = 64


class _Contents:
    """What a program has named."""

    def __init__(self, grid: Grid, named: dict[str, Any]) -> None:
        self.fields: dict[str, Any] = {}
        self.particles: dict[str, Particles] = {}
        self.values: dict[str, Any] = {}
        with failing_together(grid.comm):
            for name, thing in named.items():
                if not name.isidentifier() or name in (_HEADER, "restore_random"):
                    raise TaichiRuntimeTypeError(f"{name!r} cannot be a name in a checkpoint.")
                if isinstance(thing, Field):
                    self.fields |= named_parts(name, thing)
                elif isinstance(thing, Particles) and thing.grid is grid:
                    self.particles[name] = thing
                elif kind_of_value(thing):
                    self.values[name] = thing
                else:
                    raise TaichiRuntimeTypeError(
                        f"{name} must be a field or the Particles of this grid, a number, a string or a NumPy array."
                    )
        names = grid.comm.allgather([list(self.fields), list(self.particles)])
        if others := [rank for rank, one in enumerate(names) if one != names[0]]:
            raise TaichiRuntimeError(f"Rank {others[0]} names other fields or particles than rank 0.")
        grid._checked_parts(list(self.fields.values()))
        #: For each array, what a program must agree on with the checkpoint.
        self.kinds = {name: kind_of(field) for name, field in self.fields.items()}
        for name, particles in self.particles.items():
            self.kinds |= {f"{name}:{key}": column.kind() for key, column in particles._columns.items()}


def save(grid: Grid, path: str | os.PathLike[str], named: dict[str, Any]) -> None:
    comm, folder, contents = grid.comm, Path(path), _Contents(grid, named)
    name = f"rank{grid.rank}-{comm.bcast(os.urandom(6).hex())}.npz"
    try:
        with failing_together(comm):
            arrays, share = _own_share(grid, contents)
            checkpoints.save(folder / name, rank=grid.rank, **arrays)
    except TaichiRuntimeError:
        with contextlib.suppress(OSError):
            (folder / name).unlink()
        raise
    shares = comm.gather({"file": name, **share})
    with failing_together(comm):
        if shares:
            if missing := [share["file"] for share in shares if not (folder / share["file"]).exists()]:
                raise OSError(f"{folder / missing[0]} is missing. All ranks must see the same folder.")
            header = {"version": _VERSION, "shape": grid.whole_shape, "kinds": contents.kinds, "shares": shares}
            checkpoints.save(folder / _INDEX, **contents.values, **{_HEADER: json.dumps(header)})
            kept = {share["file"] for share in shares}
            for file in [file for file in folder.iterdir() if _SHARE.fullmatch(file.name) and file.name not in kept]:
                file.unlink()


def _own_share(grid: Grid, contents: _Contents) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Its arrays, which are numbered as the kinds are, and what the index says about it."""
    arrays, numbers, extents = {}, {name: number for number, name in enumerate(contents.kinds)}, {}
    for name, field in contents.fields.items():
        cells = Cells(field)
        pieces, shape = cells.pieces_in(grid.owned), cells.piece_shape(grid.owned)
        if cells.node is None:
            counts = tuple(-(-extent // _DENSE_PIECE) for extent in shape)
            shape = tuple(-(-extent // count) for extent, count in zip(shape, counts))
            firsts = coo.cells_in(pieces[:, 0], counts) * np.array(shape, np.int32)
            pieces = np.stack([firsts, np.minimum(firsts + np.array(shape, np.int32), pieces[:, 1])], axis=1)
        values = np.empty((len(pieces), *shape, *field._element_shape()), field.dtype.numpy)
        for batch in _batches(values):
            cells.pack(grid.owned, pieces[batch], shape, values[batch].reshape(-1), False)
        arrays[f"pieces{numbers[name]}"] = pieces + np.array(grid.owned, np.int32)[:, 0]
        arrays[f"values{numbers[name]}"] = values
    for name, particles in contents.particles.items():
        particles._leaving()  # which raises for a position that is not finite
        for key, column in particles._columns.items():
            arrays[f"values{numbers[f'{name}:{key}']}"] = column.read(particles.count)
        if len(positions := arrays[f"values{numbers[f'{name}:position']}"]):
            extents[name] = [positions.min(axis=0).tolist(), positions.max(axis=0).tolist()]
    random = current().stream.random
    return arrays, {"owned": grid.owned, "extents": extents, "random": [random.seed, random.launches]}


def _batches(values: np.ndarray) -> list[slice]:
    step = max(1, coo.BATCH // (math.prod(values.shape[1:]) * values.itemsize))
    return [slice(start, start + step) for start in range(0, len(values), step)]


def load(grid: Grid, path: str | os.PathLike[str], named: dict[str, Any], restore_random: bool) -> dict[str, Any]:
    folder, contents = Path(path), _Contents(grid, named)
    with failing_together(grid.comm):
        values = checkpoints.load(folder / _INDEX, restore_random=False)
        header = _matched(folder, values, grid, contents)
        is_same_job = [share["owned"] for share in header["shares"]] == _all_boxes(grid)
        pieces, columns = _read_shares(folder, header, grid, contents, is_same_job)
    with failing_together(grid.comm):
        for name, field in contents.fields.items():
            cells = Cells(field)
            cells.keep_only(grid.owned, np.concatenate([where for where, _ in pieces[name]]))
            for where, data in pieces[name]:
                for batch in _batches(data):
                    cells.unpack(grid.owned, where[batch], data.shape[1 : 1 + len(grid.owned)], data[batch].reshape(-1))
        for name, particles in contents.particles.items():
            for key, column in particles._columns.items():
                data = columns[f"{name}:{key}"]
                column.move(_kernels.WRITE, np.arange(len(data), dtype=np.int32), data.reshape(-1))
                particles.count = len(data)
        current().stream.synchronize()
    grid.exchange(*contents.fields.values())
    for name, target in contents.values.items():
        if isinstance(target, np.ndarray):
            target[...] = values[name]
    if restore_random:
        random = current().stream.random
        seed, random.launches = header["shares"][grid.rank % len(header["shares"])]["random"]
        random.seed = random.seed if random.is_chosen else seed
    return values


def _all_boxes(grid: Grid) -> list[list[list[int]]]:
    return [[bounds[n : n + 2] for bounds, n in zip(grid._bounds, place)] for place in np.ndindex(grid.ranks)]


def _matched(folder: Path, values: dict[str, Any], grid: Grid, contents: _Contents) -> dict[str, Any]:
    """Takes the header out of the index's values."""

    def check(is_right: bool, cause: str) -> None:
        if not is_right:
            raise TaichiRuntimeError(f"{folder} cannot be loaded: {cause}.")

    check(_HEADER in values, "a Grid's save did not write it")
    header = json.loads(values.pop(_HEADER))
    check(header["version"] == _VERSION, f"it has version {header['version']} of the format, and not {_VERSION}")
    shape, kinds = tuple(header["shape"]), header["kinds"]
    check(shape == grid.whole_shape, f"its grid has the shape {shape}, and this one has {grid.whole_shape}")
    for name, kind in contents.kinds.items():
        check(name in kinds, f"it has no field {name}. It has: {', '.join([*kinds, *values])}")
        check(kinds[name] == kind, f"the type, element and blocks of {name} are {kinds[name]} there, and {kind} here")
    for name, target in contents.values.items():
        check(name in values, f"it has no value {name}. It has: {', '.join([*kinds, *values])}")
        if isinstance(target, np.ndarray):
            saved = np.asarray(values[name])
            fits = (saved.dtype, saved.shape) == (target.dtype, target.shape) and target.flags.writeable
            check(fits, f"{name} needs a writable array of {saved.dtype} {saved.shape}")
    return header


def _read_shares(
    folder: Path, header: dict[str, Any], grid: Grid, contents: _Contents, is_same_job: bool
) -> tuple[dict[str, list[tuple[np.ndarray, np.ndarray]]], dict[str, np.ndarray]]:
    """This rank's pieces of each field, and its particles. It opens only the files that may have some."""
    numbers = {name: number for number, name in enumerate(header["kinds"])}
    (first, end), place = np.array(grid.owned, np.int32).T, np.array(grid.comm.coords)
    pieces: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in contents.fields}
    columns: dict[str, list[np.ndarray]] = {name: [] for name in contents.kinds if name not in pieces}

    def may_have_particles(share: dict[str, Any]) -> bool:
        sets = [(one._space, share["extents"].get(name)) for name, one in contents.particles.items()]
        ranges = [space.shares(np.array(extent)) for space, extent in sets if extent]
        return not is_same_job and any(((low <= place) & (place <= high)).all() for low, high in ranges)

    for rank, share in enumerate(header["shares"]):
        theirs = np.array(share["owned"]).T
        if not (((theirs[0] < end) & (theirs[1] > first)).all() or may_have_particles(share)):
            continue
        arrays = checkpoints.load(folder / Path(share["file"]).name, restore_random=False)
        if arrays.get("rank") != rank:
            raise TaichiRuntimeError(f"{folder / share['file']} is not the file of rank {rank}.")
        for name in pieces:
            where, data = arrays[f"pieces{numbers[name]}"], arrays[f"values{numbers[name]}"]
            is_own = ((where[:, 0] < end) & (where[:, 1] > first)).all(axis=1)
            pieces[name].append((where[is_own] - first, data[is_own]))
        for name, particles in contents.particles.items():
            # A job like the one that has saved goes on exactly, even with particles that had yet to migrate.
            is_own = is_same_job | (particles._space.shares(arrays[f"values{numbers[f'{name}:position']}"]) == place)
            for key in particles._columns:
                columns[f"{name}:{key}"].append(arrays[f"values{numbers[f'{name}:{key}']}"][is_own.all(axis=1)])
    joined = {name: np.concatenate(parts) for name, parts in columns.items()}
    for name, particles in contents.particles.items():
        particles._check_room(len(joined[f"{name}:position"]))
    return pieces, joined
