"""The host's side of the hash grid."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._frontend import language as ti
from .._frontend.annotations import MatrixType
from .._ir.dtypes import DType, i32
from ..algorithms._scan import scan_on_device
from ..algorithms._sequences import scratch
from . import _grid_kernels as kernels
from ._rows import Bounds, float_type, measure, point_rows
from ._structure import Structure, building
from ._tracing import integer_in, record_type, scalar_argument, vector_argument

#: Cells are this many times shorter along x. That trims a row more closely, and adds no row to a search.
_FINER_ALONG_X = 2
_MOST_CELLS_A_PERIOD = 2**20
_FEWEST_BUCKETS, _MOST_BUCKETS = 2**10, 2**29
#: The inverse of the plastic number. Its powers spread the rows of any box, sheet or line evenly over the table.
_SPREAD = 0.7548776662466927


@dataclass(frozen=True)
class _Cells:
    """What kernels are compiled for. An axis that is not periodic has the period 0 and the count 0."""

    dim: int
    dtype: DType
    #: Cells in a unit of length.
    scales: tuple[float, ...]
    periods: tuple[float, ...]
    counts: tuple[int, ...]
    periodic_axes: tuple[int, ...]


@functools.lru_cache(maxsize=64)  # a template is told by its identity
def _cells(cell_size: float, periods: tuple[float, ...], dtype: DType) -> _Cells:
    wanted = [_FINER_ALONG_X / cell_size, *[1 / cell_size] * (len(periods) - 1)]
    counts = [max(1, int(min(one * scale, _MOST_CELLS_A_PERIOD))) if one else 0 for one, scale in zip(periods, wanted)]
    scales = [count / one if one else scale for one, count, scale in zip(periods, counts, wanted)]
    axes = [axis for axis, one in enumerate(periods) if one]
    return _Cells(len(periods), dtype, tuple(scales), periods, tuple(counts), tuple(axes))


def _table(cells: _Cells, bounds: Bounds, count: int) -> tuple[int, int, int]:
    """The number of buckets, and the factors of y and z. Each cell gets a bucket of its own where that is cheap."""
    spans = [min((float(high) - float(low)) * scale, 2.0**31) for low, high, scale in zip(*bounds[:2], cells.scales)]
    extents = [own or int(span) + 3 for own, span in zip(cells.counts, spans)]
    is_dense = math.prod(extents) <= min(max(4 * count, _FEWEST_BUCKETS), _MOST_BUCKETS)
    size = max(1 << ((math.prod(extents) if is_dense else 2 * count) - 1).bit_length(), _FEWEST_BUCKETS)
    if is_dense:
        return size, extents[0], extents[0] * extents[1]
    return size, int(size * _SPREAD) | 1, int(size * _SPREAD**2) | 1


def _length(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating) or not 1e-30 < value < 1e30:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


class HashGrid(Structure):
    """Finds the points near a position, in 2D or 3D. The domain has no bounds.

    `cell_size` is best near the usual radius of a search. `period` makes the domain periodic: it is one length, or one
    for each axis, with None for an axis that is open. `dtype` is the type of the distances. Without it, that is the
    type of a field or an ndarray of points, and `default_fp` for NumPy's.
    """

    def __init__(
        self, cell_size: float, period: float | Sequence[float | None] | None = None, dtype: Any = None
    ) -> None:
        self._cell_size, self._dtype, self._count = _length("cell_size", cell_size), float_type(dtype), 0
        given = list(period) if isinstance(period, Iterable) else [period]
        if isinstance(period, Iterable) and len(given) not in (2, 3):
            raise ValueError(f"period is one length, or one for each of 2 or 3 axes, not {len(given)}.")
        self._periods = tuple(0.0 if one is None else _length("A period", one) for one in given)

    @property
    def cell_size(self) -> float:
        """As it was given."""
        return self._cell_size

    @property
    def count(self) -> int:
        """The number of points. In a kernel it is read at run time."""
        return self._traced("_header")[0][0][0] if self._is_in_kernel else self._count

    def build(self, points: Any, count: int | None = None) -> None:
        """Takes a copy of the points, or of the first `count`, in place of the earlier ones.

        They are a field or an ndarray of vectors, or an array of the shape (n, 2) or (n, 3).
        """
        with building("HashGrid.build"):
            widths = (len(self._periods),) if len(self._periods) > 1 else (2, 3)
            rows = point_rows(points, "points", widths, self._dtype, count)
            cells = _cells(self._cell_size, (self._periods * 3)[: rows.width], rows.dtype)
            count = rows.length
            size, *factors = _table(cells, measure("Point", rows), count) if count else (_FEWEST_BUCKETS, 0, 0)
            starts, header = self._reserve("_starts", i32, size + 1), self._reserve("_header", MatrixType((4,), i32), 1)
            records = self._reserve("_records", record_type(rows.dtype, rows.width + 1), count)
            self._cells, self._count = cells, count
            kernels.clear(starts, header, count, size - 1, *factors)
            if count:
                places = scratch("places", MatrixType((2,), i32), count)
                kernels.count_points(rows.data, count, cells, header, starts, places)
                scan_on_device(starts, starts, size + 1, i32, "add", exclusive=True)
                kernels.place_points(rows.data, count, cells, starts, places, records)

    def near(self, position: Any, radius: Any) -> Iterable[int]:
        """In a kernel, `for j in grid.near(position, radius)` gives each point within the radius once, in no set order.

        A point at the position itself is among them.
        """
        (records, starts, header), cells = self._traced("_records", "_starts", "_header"), self._cells
        position = vector_argument("position", position, cells.dim, cells.dtype)
        radius = scalar_argument("radius", radius, cells.dtype)
        return kernels.near(cells, records, starts, header, ti.detach(position), ti.detach(radius))

    def ordered(self, k: Any) -> int:
        """In a kernel, the point that is k-th in the grid's order. Searches are quickest in that order."""
        return integer_in(self._traced("_records")[0][k], self._cells.dim)

    def displacement(self, start: Any, end: Any) -> Any:
        """In a kernel, `end - start` by the shortest way through the periodic domain. It is differentiable."""
        self._traced("_records")
        cells = self._cells
        start, end = (vector_argument("A position", one, cells.dim, cells.dtype) for one in (start, end))
        return kernels.nearest_image(cells, end - start)
