"""Draws the 2D canvas and the widgets with the CPU, on a machine that has no graphics adapter."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._errors import UnavailableError
from .._runtime.commands import Read
from . import _raster
from ._draws import CORNERS, Draw, OnDevice, Table

_WHITE = np.full((1, 1, 4), 255, np.uint8)
#: A line as two triangles: each corner's end of the line, and its side.
_ENDS, _SIDES = [0, 0, 1, 1, 0, 1], np.array([-1, 1, -1, -1, 1, 1])


class HostStore:
    def __init__(self, cause: str) -> None:
        self._cause = cause

    def keep(self, table: Table) -> Table:
        if isinstance(table.data, OnDevice):
            place, stream = table.data
            stream.submit(Read(place, array := np.empty(place.shape, place.dtype)))
        else:
            array = table.data.copy()
        return table._replace(data=array.reshape(table.rows, table.width))

    def renderer(self) -> SoftwareRenderer:
        return SoftwareRenderer()

    def require_adapter(self) -> None:
        without_gpu = " Mesa's drivers draw with the CPU where there is no GPU." if sys.platform == "linux" else ""
        raise UnavailableError(f"A 3D scene needs a graphics adapter. {self._cause}{without_gpu}")


class SoftwareRenderer:
    def __init__(self) -> None:
        self.size, self._image = (0, 0), _WHITE

    def render(self, size: tuple[int, int], background: tuple[float, ...], draws: list[Draw]) -> None:
        self.size, self._image = size, np.empty((*size, 4), np.uint8)
        self._image[0] = np.rint(np.clip(background, 0, 1) * 255)
        self._image[1:] = self._image[0]
        with np.errstate(invalid="ignore", divide="ignore"):
            for draw in draws:
                self._draw(draw, size)

    def _draw(self, draw: Draw, size: tuple[int, int]) -> None:
        chosen = _vertex_numbers(draw)
        corners = _corners(draw, chosen, size)
        if draw.kind == "spheres":
            radii = np.full(len(chosen), draw.size) if draw.radii is None else draw.radii.data[chosen[:, 0], 0]
            _raster.fill_discs(self._image, corners[:, 0], radii.astype(np.float64) * size[1])
            return
        if draw.kind == "lines":
            corners = _widened(corners, draw.size * size[1] / 2)
        picture = _WHITE if draw.picture is None else draw.picture.data[:, :, np.newaxis].view(np.uint8)
        left, top, right, bottom = draw.clip or (0, 0, *size)
        box = left, size[1] - bottom, right, size[1] - top
        _raster.fill_triangles(self._image, corners, picture, draw.kind == "overlay", *box)

    def picture(self) -> np.ndarray:
        return self._image

    def depth(self) -> np.ndarray:
        return np.zeros(self.size, np.float32)

    def copy_depth(self, target: Any) -> None:
        target.from_numpy(self.depth())


def _vertex_numbers(draw: Draw) -> np.ndarray:
    """A row for each shape whose vertices all exist."""
    numbers = draw.chosen.start + np.arange(draw.shapes * CORNERS[draw.kind]).reshape(-1, CORNERS[draw.kind])
    if draw.indices is not None:
        numbers = draw.indices.data[numbers, 0].astype(np.int64) + draw.base
    return numbers[((numbers >= 0) & (numbers < draw.positions.rows)).all(axis=1)]


def _corners(draw: Draw, chosen: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """As `_raster` takes them."""
    positions, corners = draw.positions.data[chosen], np.zeros((*chosen.shape, 8))
    corners[..., :2] = positions[..., :2] * size
    corners[..., 2:6] = draw.color
    if draw.colors is not None:
        channels = 4 if draw.kind == "overlay" else 3
        corners[..., 2 : 2 + channels] = draw.colors.data[chosen, :channels]
    if draw.picture is not None:
        corners[..., 6:] = positions[..., 2:]
    return corners


def _widened(lines: np.ndarray, half_width: float) -> np.ndarray:
    along = lines[:, 1, :2] - lines[:, 0, :2]
    aside = along[:, ::-1] * (-1, 1) * (half_width / np.hypot(*along.T))[:, np.newaxis]
    corners = lines[:, _ENDS]
    corners[..., :2] += _SIDES[:, np.newaxis] * aside[:, np.newaxis]
    return corners.reshape(-1, 3, 8)
