"""Dense and sparse grids as VTK files, which ParaView and VisIt open."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from .._data import coo
from . import _exports
from ._exports import FileName, PerAxis
from ._vtk_xml import as_rows, data_set, spaced

#: VTK's cell types, by the number of axes.
_PIXEL_OR_VOXEL = {2: 8, 3: 11}


def write_vtk(
    scalar_field: Any,
    filename: FileName,
    *,
    origin: PerAxis | None = None,
    spacing: PerAxis = 1.0,
    time: float | None = None,
) -> Path:
    """Write a 2D or 3D field or array of any element, or a dict of several by name, and give the file's path.

    The cell `I` has its centre at `origin + spacing * I`. Without an origin, the cell 0 has its corner at zero.
    Sparse fields give a ".vtu" file of their active cells, and others a ".vtr" file. `filename` may end in either
    suffix, or in ".vti", to choose the format.
    """
    path = Path(filename)
    fields = _exports.by_name(scalar_field, path.stem if path.suffix.lower() in (".vtr", ".vti", ".vtu") else path.name)
    shape, offset = _common_grid(fields)
    is_sparse = all(map(_exports.is_sparse, fields.values()))
    path = _exports.with_suffix(path, ".vtu" if is_sparse else ".vtr", ".vtr", ".vti", ".vtu")
    corner, steps = _exports.placement(0 if origin is None else origin, spacing, len(shape))
    corner[: len(shape)] += steps[: len(shape)] * (np.array(offset) - (0 if origin is None else 0.5))
    if path.suffix.lower() != ".vtu":
        _write_box(path, fields, shape, corner, steps, time)
        return path
    if is_sparse:
        cells = _exports.active_cells(list(fields.values()))
        arrays = {name: _exports.values_at(field, cells) for name, field in fields.items()}
    else:
        cells = coo.cells_in(np.zeros((1, len(shape)), np.int32), shape)
        arrays = {name: _exports.real_values(name, one).reshape(len(cells), -1) for name, one in fields.items()}
    _write_cells(path, cells, shape, arrays, corner, steps, time)
    return path


def _common_grid(fields: dict[str, Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not fields:
        raise ValueError("write_vtk needs at least one field.")
    grids = {name: (tuple(one.shape), _exports.offset_of(one)) for name, one in fields.items()}
    first, (shape, offset) = next(iter(grids.items()))
    for name, grid in grids.items():
        if grid != (shape, offset):
            raise ValueError(
                f"The fields of one file need one shape and offset. {first} has {shape} and {offset}, and {name} has "
                f"{grid[0]} and {grid[1]}."
            )
    if len(shape) not in (2, 3) or not all(shape):
        raise ValueError(
            f"write_vtk needs a 2D or 3D field of scalars, vectors or matrices, not the shape {shape}. For particles, "
            "use write_vtk_particles."
        )
    is_plain = all(isinstance(one, np.ndarray) and one.dtype.kind == "f" for one in fields.values())
    if is_plain and len(shape) == 2 and shape[1] in (2, 3) and shape[0] > 3:
        raise ValueError(
            f"An array of the shape {shape} looks like positions, which write_vtk_particles takes. If it is a grid, "
            "give it a third axis with array[..., None]."
        )
    return shape, offset


def _write_box(
    path: Path,
    fields: dict[str, Any],
    shape: tuple[int, ...],
    corner: np.ndarray,
    steps: np.ndarray,
    time: float | None,
) -> None:
    box = (*shape, 1)[:3]
    arrays = {}
    for name, field in fields.items():  # in the file, x runs fastest
        values = _exports.real_values(name, field).reshape(*box, -1).swapaxes(0, 2)
        arrays[name] = as_rows(values.reshape(-1, values.shape[3]))
    extent, is_image = " ".join(f"0 {cells}" for cells in box), path.suffix.lower() == ".vti"
    kind, where = ("ImageData", {"Origin": spaced(corner), "Spacing": spaced(steps)})
    if not is_image:
        kind, where = "RectilinearGrid", {}
    with data_set(path, kind, time, WholeExtent=extent, **where) as document, document.element("Piece", Extent=extent):
        document.attributes("CellData", arrays)
        if not is_image:
            with document.element("Coordinates"):
                for axis, cells in enumerate(box):
                    document.array("xyz"[axis], corner[axis] + steps[axis] * np.arange(cells + 1))


def _write_cells(
    path: Path,
    cells: np.ndarray,
    shape: tuple[int, ...],
    arrays: dict[str, np.ndarray],
    corner: np.ndarray,
    steps: np.ndarray,
    time: float | None,
) -> None:
    """Neighbours share their corners, so that a viewer can draw contours and hide inner faces."""
    rank, lattice, points = len(shape), tuple(extent + 1 for extent in shape), cells
    for step in np.eye(rank, dtype=cells.dtype):
        points = coo.unique(np.concatenate([points, points + step]), lattice)
    keys = coo.keys_of(points, lattice)
    corners = np.empty((len(cells), 2**rank), np.int32 if len(points) < 2**31 else np.int64)
    for number, step in enumerate(np.ndindex((2,) * rank)):
        corners[:, number] = keys.searchsorted(coo.keys_of(cells + np.array(step[::-1], cells.dtype), lattice))
    with (
        data_set(path, "UnstructuredGrid", time) as document,
        document.element("Piece", NumberOfPoints=len(points), NumberOfCells=len(cells)),
    ):
        document.attributes("CellData", {name: as_rows(values) for name, values in arrays.items()})
        document.points(corner + steps * _exports.with_three_columns(points))
        with document.element("Cells"):
            document.corners(corners)
            document.array("types", np.full(len(cells), _PIXEL_OR_VOXEL[rank], np.uint8))
