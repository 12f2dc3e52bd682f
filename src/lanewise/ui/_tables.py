"""Copies a program's fields, ndarrays and NumPy arrays into a store, as tables. A back end converts its own data."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from .._data.fields import Field, StructField
from .._data.ndarrays import Ndarray, ScalarNdarray
from .._devices.transfers import Slice
from .._gui.pixels import ShapeError, as_array
from .._ir.dtypes import DType, f32, i32
from .._runtime.foreign import is_tensor
from .._runtime.lock import LOCK
from .._runtime.recording import paused, recording
from ._draws import OnDevice, Store, Table
from ._kernels import kernels_for

#: Where kernels leave their results. A store copies them at once, so one of each type will do.
_scratch: dict[DType, Ndarray] = {}


class Source:
    """One argument of a drawing call."""

    def __init__(self, store: Store, data: Any, name: str) -> None:
        if recording.capturer:
            recording.capturer.refuse("draw")
        if isinstance(data, StructField):
            raise TypeError(f"{name} is a field of structs. Pass one of its members.")
        self._store, self.name = store, name
        if isinstance(data, Field | Ndarray) and data.shape:
            self._kind = "field" if isinstance(data, Field) else "ndarray"
            self._dtype, self.shape = data.dtype.numpy, data._array_shape()
        else:
            data = self._on_host(data)
            self._kind, self._dtype, self.shape = "numpy", data.dtype, data.shape
        self._data = data

    def _on_host(self, data: Any) -> np.ndarray:
        array = data.numpy(force=True) if is_tensor(data) else as_array(data)
        if array.dtype.kind not in "fiub":
            raise TypeError(f"{self.name} is a field, an ndarray or an array of numbers, not {type(data).__name__}.")
        if isinstance(data, Field | Ndarray):  # of no dimensions
            array = array[np.newaxis]
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def _refuse(self, needs: str) -> ShapeError:
        return ShapeError(f"{self.name} needs {needs}, and has the shape {self.shape}.")

    def vectors(self, widths: Collection[int]) -> Table:
        if self.shape == (0,):
            return self._flat(f32, min(widths))
        if len(self.shape) < 2 or self.shape[-1] not in widths:
            raise self._refuse(f"vectors of {' or '.join(map(str, widths))} numbers")
        return self._flat(f32, self.shape[-1])

    def scalars(self) -> Table:
        return self._flat(f32, 1)

    def matrices(self) -> Table:
        if self.shape[-2:] != (4, 4):
            raise self._refuse("matrices of 4 by 4")
        return self._flat(f32, 16)

    def indices(self) -> Table:
        return self._flat(i32, 1)

    def picture(self) -> Table:
        channels = self.shape[2] if len(self.shape) == 3 else 1
        if not self._is_grid(2, 3) or not 1 <= channels <= 4:
            raise self._refuse("the shape (width, height) or (width, height, 1 to 4)")
        if self._dtype.kind == "i":
            raise ValueError(f"{self.name} is of type {self._dtype}. Use floats in [0, 1] or an unsigned type.")
        scale = 256 / (np.iinfo(self._dtype).max + 1) if self._dtype.kind == "u" else 255
        return self._computed("pack_picture", (channels, scale), i32, *self.shape[:2])

    def color_mapped(self, palette: np.ndarray, normalize: bool) -> Table:
        if not self._is_grid(2):
            raise self._refuse("a scalar in each cell of a 2D grid")
        return self._computed("map_colors", (normalize, palette), i32, *self.shape)

    def arrows(self, spacing: int, scale: float) -> Table:
        if not self._is_grid(3) or self.shape[2] < 2:
            raise self._refuse("a vector in each cell of a 2D grid")
        count = math.prod(-(-extent // spacing) for extent in self.shape[:2])
        return self._computed("make_arrows", (spacing, scale), f32, 6 * count, 2)

    def _is_grid(self, *ranks: int) -> bool:
        return len(self.shape) in ranks and len(self._data.shape) >= 2 and 0 not in self.shape

    def _flat(self, dtype: DType, width: int) -> Table:
        rows = math.prod(self.shape) // width
        if self._kind == "numpy":
            with np.errstate(over="ignore", invalid="ignore"):
                return self._store.keep(Table(np.ascontiguousarray(self._data, dtype.numpy), rows, width))
        with LOCK, paused():
            if place := self._packed_place(dtype):
                return self._store.keep(Table(OnDevice(place, self._data._stream), rows, width))
        return self._computed("flatten", (math.prod(self.shape[len(self._data.shape) :]),), dtype, rows, width)

    def _packed_place(self, dtype: DType) -> Slice | None:
        """Where the data is, if it needs no kernel."""
        with contextlib.suppress(BufferError):
            place, _ = self._data._placement()
            if place.is_packed and place.dtype == dtype.numpy and place.offset % 4 == 0:
                return place
        return None

    def _computed(self, kernel: str, arguments: tuple[Any, ...], dtype: DType, rows: int, width: int) -> Table:
        run = getattr(kernels_for(self._kind), kernel)
        with LOCK, paused():
            if self._kind == "numpy":
                run(self._data, *arguments, result := np.empty(rows * width, dtype.numpy))
                return self._store.keep(Table(result, rows, width))
            out = _scratch.get(dtype)
            if out is None or out._held is None or out.shape[0] < rows * width:
                out = _scratch[dtype] = ScalarNdarray(dtype, rows * width)
            run(self._data, *arguments, out)
            place = Slice.packed(out._memory, dtype.numpy, (rows * width,))
            return self._store.keep(Table(OnDevice(place, out._stream), rows, width))


def vertex_tables(store: Store, name: str, vertices: Any, indices: Any = None, **others: Any) -> dict[str, Any]:
    """The tables of a `Draw`. `others` are the arguments that have a row for each vertex, or None."""
    positions = Source(store, vertices, name).vectors((2, 3, 4))
    tables = {
        "positions": positions,
        "indices": None if indices is None else Source(store, indices, "indices").indices(),
    }
    for argument, data in others.items():
        if data is not None:
            member, widths = _PER_VERTEX[argument]
            source = Source(store, data, argument)
            table = tables[member] = source.vectors(widths) if widths else source.scalars()
            if table.rows < positions.rows:
                raise ShapeError(f"{argument} has {table.rows} elements, and {name} has {positions.rows}.")
    return tables


_PER_VERTEX = {"per_vertex_color": ("colors", (3, 4)), "per_vertex_radius": ("radii", ()), "normals": ("normals", (3,))}
