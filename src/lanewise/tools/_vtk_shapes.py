"""Particles and meshes as VTK files."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _exports
from ._exports import FileName, PerAxis
from ._vtk_xml import as_rows, data_set


def write_vtk_particles(
    positions: Any,
    filename: FileName,
    data: Mapping[str, Any] | None = None,
    *,
    count: int | None = None,
    origin: PerAxis = 0.0,
    spacing: PerAxis = 1.0,
    time: float | None = None,
) -> Path:
    """Write 2D or 3D points at `origin + spacing * positions` to a ".vtp" file, and give its path.

    `data` has a field or an array for each name, with a value for each particle. `count` takes only the first
    particles. If the positions are a sparse field, its active cells are the particles.
    """
    points, arrays = _points_and_data(positions, data, count, origin, spacing)
    return _write(filename, points, arrays, "Verts", np.arange(len(points))[:, None], {}, time)


def write_vtk_mesh(
    vertices: Any,
    faces: Any,
    filename: FileName,
    data: Mapping[str, Any] | None = None,
    *,
    face_data: Mapping[str, Any] | None = None,
    origin: PerAxis = 0.0,
    spacing: PerAxis = 1.0,
    time: float | None = None,
) -> Path:
    """Write a mesh with its vertices at `origin + spacing * vertices` to a ".vtp" file, and give its path.

    `faces` has a row of vertex numbers for each line or polygon, or is a flat list of triangles' corners.
    `data` has values for each vertex, and `face_data` for each face.
    """
    points, arrays = _points_and_data(vertices, data, None, origin, spacing)
    corners = _exports.real_values("faces", faces)
    if corners.ndim == 1 and len(corners) % 3 == 0:
        corners = corners.reshape(len(corners) // 3, 3)
    if corners.ndim != 2 or corners.shape[1] < 2:
        raise ValueError(
            f"faces needs a row of two or more vertex numbers for each face, not the shape {corners.shape}."
        )
    if corners.size and corners.dtype.kind not in "iu":
        raise ValueError(f"faces must hold integers, not {corners.dtype}.")
    if (is_outside := ((corners < 0) | (corners >= len(points))).any(axis=1)).any():
        face = is_outside.argmax()
        raise ValueError(f"Face {face} has the corners {corners[face].tolist()}, and there are {len(points)} vertices.")
    per_face = {name: _rows(name, one, len(corners), "faces") for name, one in _named(face_data).items()}
    return _write(filename, points, arrays, "Lines" if corners.shape[1] == 2 else "Polys", corners, per_face, time)


def _named(data: Any) -> dict[str, Any]:
    return {} if data is None else _exports.by_name(data, "data")


def _rows(name: str, thing: Any, count: int, items: str, is_cut: bool = False) -> np.ndarray:
    values = _exports.real_values(name, thing)
    if not values.ndim or len(values) < count or (len(values) > count and not is_cut) or 0 in values.shape[1:]:
        raise ValueError(f"{name} needs a value for each of the {count} {items}, and has the shape {values.shape}.")
    return as_rows(values[:count])


def _points_and_data(
    positions: Any, data: Any, count: int | None, origin: PerAxis, spacing: PerAxis
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    named = _named(data)
    if _exports.is_sparse(positions):
        cells = _exports.active_cells([positions])
        for name, one in named.items():
            if tuple(one.shape[: len(positions.shape)]) != positions.shape:
                raise ValueError(f"{name} has the shape {one.shape}, and the positions have {positions.shape}.")
            is_sparse = _exports.is_sparse(one)
            named[name] = _exports.values_at(one, cells) if is_sparse else _exports.real_values(name, one)[*cells.T]
        positions = _exports.values_at(positions, cells)
    points = _exports.real_values("positions", positions)
    if points.shape == (0,):
        points = points.reshape(0, 3)
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ValueError(f"Positions are a list of 2D or 3D vectors, and these have the shape {points.shape}.")
    if count is not None and not 0 <= operator.index(count) <= len(points):
        raise ValueError(f"count is {count}, and there are {len(points)} positions.")
    points = points[:count]
    if not (is_finite := np.isfinite(points).all(axis=1)).all():
        raise ValueError(
            f"Position {is_finite.argmin()} is {points[is_finite.argmin()].tolist()}, which is not finite."
        )
    start, steps = _exports.placement(origin, spacing, points.shape[1])
    # Far from zero, f32 could not tell neighbours apart.
    dtype = np.float64 if start.any() else np.promote_types(points.dtype, np.float32)
    placed = (start + steps * _exports.with_three_columns(points)).astype(dtype, copy=False)
    return as_rows(placed), {
        name: _rows(name, one, len(points), "points", count is not None) for name, one in named.items()
    }


def _write(
    filename: FileName,
    points: np.ndarray,
    point_data: dict[str, np.ndarray],
    kind: str,
    corners: np.ndarray,
    cell_data: dict[str, np.ndarray],
    time: float | None,
) -> Path:
    path = _exports.with_suffix(filename, ".vtp")
    with (
        data_set(path, "PolyData", time) as document,
        document.element("Piece", NumberOfPoints=len(points), **{f"NumberOf{kind}": len(corners)}),
    ):
        document.attributes("PointData", point_data)
        document.attributes("CellData", cell_data)
        document.points(points)
        with document.element(kind):
            document.corners(corners)
    return path
