"""What the writers of grids, particles and meshes share: their arguments, and how a file is put in place."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._data import coo
from .._data.fields import Field, StructField
from .._data.ndarrays import Ndarray
from .._data.struct_ndarrays import StructNdarray
from .._frontend.member_names import unhidden
from .._gui.pixels import as_array
from .._runtime.recording import recorded_by
from .._system.files import replacing

FileName = str | os.PathLike[str]
#: One number for all axes, or one for each.
PerAxis = float | Sequence[float]


def with_suffix(filename: FileName, *suffixes: str) -> Path:
    """Adds the first suffix, unless the name has one of them."""
    path = Path(filename)
    return path if path.suffix.lower() in suffixes else path.with_name(path.name + suffixes[0])


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Makes the folder. A viewer that watches it never finds half a file."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file, so it cannot be replaced.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        yield file


def by_name(data: Any, default: str) -> dict[str, Any]:
    """Fields and arrays, with a struct's members apart. `default` names one that is not in a dict."""
    found: dict[str, Any] = {}

    def add(name: str, thing: Any) -> None:
        thing = unhidden(thing)
        if isinstance(thing, StructField | StructNdarray):
            thing = {key: thing.get_member_field(key) for key in thing.keys}
        if isinstance(thing, Mapping):
            for key, member in thing.items():
                if not isinstance(key, str) or not key or not key.isprintable():
                    raise ValueError(f"A field's name must be a string of printable characters, not {key!r}.")
                add(f"{name}.{key}" if name else key, member)
        elif (name or default) in found:
            raise ValueError(f"Two fields would both be called {name!r}.")
        else:
            found[name or default] = thing if isinstance(thing, Field | Ndarray) else as_array(thing)

    add("", data)
    return found


def is_sparse(thing: Any) -> bool:
    return isinstance(thing, Field) and thing._is_sparse()


def offset_of(thing: Any) -> tuple[int, ...]:
    return thing._scalars[0]._offset if isinstance(thing, Field) else (0,) * len(thing.shape)


def real_values(name: str, thing: Any) -> np.ndarray:
    with recorded_by(None):
        values = as_array(thing)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    return values


def active_cells(fields: Sequence[Field]) -> np.ndarray:
    """The cells that are active in any of these sparse fields of one shape, counted from 0 and in row-major order."""
    shape = fields[0].shape
    scalars = {
        (coo.sparse_nodes(scalar)[-1], coo.block_shape(scalar)): scalar
        for field in fields
        for scalar in field._scalars
        if scalar._is_sparse()
    }
    with recorded_by(None):
        lists = [
            coo.cells_in(coo.block_corners(scalar, coo.active_cells(node)), block)
            for (node, block), scalar in scalars.items()
        ]
    return coo.sort(lists[0], shape) if len(lists) == 1 else coo.unique(np.concatenate(lists), shape)


def values_at(field: Field, cells: np.ndarray) -> np.ndarray:
    with recorded_by(None):
        return coo.gather(field, cells)


def placement(origin: PerAxis, spacing: PerAxis, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Both with three axes. Data with fewer lies at 0 along the others, in cells as deep as they are wide."""
    origins, spacings = (_per_axis(name, value, rank) for name, value in (("origin", origin), ("spacing", spacing)))
    if (spacings <= 0).any():
        raise ValueError(f"spacing must be positive, not {spacing}.")
    return np.append(origins, [0.0] * (3 - rank)), np.append(spacings, [spacings[0]] * (3 - rank))


def _per_axis(name: str, value: Any, rank: int) -> np.ndarray:
    numbers = as_array(value)
    if numbers.dtype.kind not in "iuf" or numbers.shape not in ((), (rank,)) or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be a finite number, or one for each of the {rank} axes, not {value!r}.")
    return np.broadcast_to(numbers.astype(float), rank)


def with_three_columns(rows: np.ndarray) -> np.ndarray:
    return np.pad(rows, ((0, 0), (0, 3 - rows.shape[1]))) if rows.shape[1] < 3 else rows
