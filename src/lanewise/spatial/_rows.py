"""Checks the points, boxes and triangles that a structure is built from, and brings them to the device."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from .._data.declarations import ndarray
from .._data.fields import Field, MatrixField
from .._data.ndarrays import Ndarray
from .._frontend.annotations import MatrixType
from .._frontend.values import scalar_type
from .._ir.dtypes import DType, f32, f64, i32, i64
from .._runtime import context
from .._runtime.foreign import view_of_foreign
from ..algorithms._sequences import scratch
from . import _row_kernels as kernels

#: Leaves room in an i32 for a tree's two nodes a row, and for the size of a leaf.
MOST_ROWS = 2**28


class Rows(NamedTuple):
    #: What a kernel takes. None if there are no rows.
    data: Any
    length: int
    width: int
    dtype: DType


def float_type(dtype: Any) -> DType | None:
    if dtype is not None and scalar_type(dtype) not in (f32, f64):
        raise TypeError(f"dtype must be ti.f32 or ti.f64, not {dtype}.")
    return None if dtype is None else scalar_type(dtype)


def _on_device(data: Any, name: str) -> tuple[tuple[int, ...], DType] | None:
    """The shape, with that of an element, and the type. None for the host's data."""
    if isinstance(data, MatrixField):
        return (*data.shape, *(data.n, data.m)[: data.ndim]), data.dtype
    if isinstance(data, Field):
        raise TypeError(f"{name} must be a field of vectors, and this one holds {data._type}.")
    if isinstance(data, Ndarray):
        return (*data.shape, *data.element_shape), data.dtype
    view = None if isinstance(data, np.ndarray) else view_of_foreign(data, context.current().device, False)
    return None if view is None else (tuple(view.shape), view.dtype)


def _from_host(array: np.ndarray, dtype: DType) -> Any:
    with np.errstate(over="ignore"):  # what becomes infinite is refused later
        array = np.ascontiguousarray(array, dtype.numpy)
    if context.current().device.is_host or not len(array):
        return array
    copy = ndarray(dtype, array.shape)
    copy.from_numpy(array)
    return copy


def _check_numbering(field: Field, name: str, length: int) -> None:
    """Queries give rows by their numbers from 0, and an inactive cell would pass for a row of zeros."""
    if offset := field._scalars[0]._offset[0]:
        raise ValueError(f"{name} must be indexed from 0, and has the offset {offset}.")
    if length and field._is_sparse() and (first := kernels.first_inactive(field, length)) < length:
        raise ValueError(f"Cell {first} of {name} is not active, and the first {length} are needed.")


def _rows(data: Any, name: str, widths: tuple[int, ...], host_type: DType, count: int | None) -> Rows:
    found = _on_device(data, name)
    if found is None:
        data = np.asarray(data)
        data = data.reshape(0, widths[-1]) if data.shape == (0,) else data
        if data.size and data.dtype.kind not in ("iuf" if host_type.is_float else "iu"):
            raise TypeError(f"{name} must hold {'numbers' if host_type.is_float else 'integers'}, not {data.dtype}.")
    shape, dtype = found or (data.shape, host_type)
    if len(shape) != 2 or shape[1] not in widths:
        raise ValueError(
            f"{name} must be a list of vectors of {' or '.join(map(str, widths))}, and has the shape {shape}."
        )
    length = shape[0] if count is None else operator.index(count)
    if not 0 <= length <= shape[0]:
        raise ValueError(f"count is {count}, and {name} has {shape[0]} rows.")
    if length > MOST_ROWS:
        raise ValueError(f"{name} has {length:,} rows, and the most is {MOST_ROWS:,}.")
    if isinstance(data, Field):
        _check_numbering(data, name, length)
    if found is None:
        fits = dtype.is_float or not length or (i32.low <= data.min() and data.max() <= i32.high)
        data = _from_host(data[:length], dtype := dtype if fits else i64)
    return Rows(data if length else None, length, shape[1], dtype)


def point_rows(data: Any, name: str, widths: tuple[int, ...], dtype: DType | None, count: int | None = None) -> Rows:
    """The result has the type to compute in: the one given, or that of floats on the device, or else the default."""
    default = scalar_type(float)
    rows = _rows(data, name, widths, dtype or default, count)
    return rows._replace(dtype=dtype or (rows.dtype if rows.dtype in (f32, f64) else default))


def index_rows(data: Any, name: str, width: int) -> Rows:
    rows = _rows(data, name, (width,), i32, None)
    if not rows.dtype.is_int:
        raise TypeError(f"{name} must hold integers, not {rows.dtype}.")
    return rows


class Bounds(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    #: Holds those two, until the next measurement.
    on_device: Ndarray


def measure(what: str, lows: Rows, highs: Rows | None = None) -> Bounds:
    """Of at least one point or box. Raises if one is not valid."""
    bounds, first_bad = scratch("bounds", MatrixType((lows.width,), lows.dtype), 3), scratch("first bad", i32, 1)
    if highs:
        kernels.measure_boxes(lows.data, highs.data, lows.length, bounds, first_bad)
    else:
        kernels.measure_points(lows.data, lows.length, bounds, first_bad)
    low, high, is_bad = bounds.to_numpy().astype(float)
    if is_bad[0]:
        also = ", or its low corner is above its high one" if highs else ""
        raise ValueError(f"{what} {first_bad[0]} has a coordinate that is NaN or infinite{also}.")
    return Bounds(low, high, bounds)
