"""The host's side of marching cubes."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.declarations import ndarray
from .._data.fields import ScalarField
from .._data.ndarrays import Ndarray, ScalarNdarray
from .._frontend.annotations import MatrixType
from .._ir.dtypes import FROM_NUMPY, DType, f32, f64, i32, u32, u64
from .._runtime import context
from ..algorithms._scan import scan_on_device
from ..algorithms._sequences import scratch
from . import _surface_kernels as kernels
from ._cases import case_table
from ._rows import float_type
from ._structure import building, sort_by_key

#: The vertices and triangles of so many cubes can be counted in an i32.
_MOST_CUBES = 2**27 - 2**23
_FIRST_CAPACITY = 2**16


@dataclass(frozen=True)
class _Packing:
    """The axes that share a sort key, each with its first index and its bits."""

    axes: tuple[tuple[int, int, int], ...]


@functools.lru_cache(maxsize=64)  # a template is told by its identity
def _packings(firsts: tuple[int, ...], bits: tuple[int, ...]) -> list[_Packing]:
    """Stable sorts by each in turn give row-major order."""
    axes = tuple(zip(range(len(bits)), firsts, bits))
    return [_Packing(axes)] if sum(bits) <= 64 else [_Packing(axes[1:]), _Packing(axes[:1])]


def _checked(field: Any) -> tuple[Any, DType, tuple[int, ...]]:
    """What kernels take, its type, and its first index."""
    if not isinstance(field, ScalarField | ScalarNdarray | np.ndarray):
        raise TypeError(f"A field, an ndarray or a NumPy array of numbers is needed, not {type(field).__name__}.")
    if len(field.shape) not in (2, 3):
        raise ValueError(f"The field must have two or three axes, and has the shape {field.shape}.")
    firsts = tuple(field._offset) if isinstance(field, ScalarField) else (0,) * len(field.shape)
    if any(first < i32.low or max(first, 0) + extent > i32.high for first, extent in zip(firsts, field.shape)):
        raise ValueError(f"The field's indices must fit in an i32, and its shape is {field.shape}.")
    if not isinstance(field, np.ndarray):
        return field, field.dtype, firsts
    if field.dtype not in FROM_NUMPY:
        raise TypeError(f"The array holds {field.dtype}, which is not one of lanewise's types.")
    dtype = FROM_NUMPY[field.dtype]
    if field.size and not context.current().device.is_host:
        values, field = field, ndarray(dtype, field.shape)
        field.from_numpy(values)
    return field, dtype, firsts


def _cut_cubes(field: Any, level: Ndarray, firsts: tuple[int, ...]) -> tuple[Ndarray, int]:
    """In row-major order, so that the result is the same in every run."""
    cubes, count = None, _FIRST_CAPACITY
    while cubes is None or count > cubes.shape[0]:
        cubes = scratch("cubes", MatrixType((len(firsts) + 1,), i32), count + count // 8 if cubes else count)
        count = kernels.find_cubes(field, level, cubes, cubes.shape[0])
        if count == -1:
            raise ValueError("The field has a value that is NaN, so its surface is not defined.")
        if not 0 <= count <= _MOST_CUBES:
            raise ValueError(f"The surface cuts more than {_MOST_CUBES:,} cubes.")
    for packing in _packings(firsts, tuple((extent - 1).bit_length() for extent in field.shape)) if count else ():
        bits = sum(one for _, _, one in packing.axes)
        keys = scratch("cube keys", u32 if bits <= 32 else u64, count)
        kernels.key_cubes(cubes, count, packing, keys)
        sort_by_key(keys, cubes, count, bits)
    return cubes, count


def marching_cubes(field: Any, level: float = 0.0, dtype: Any = None, on_device: bool = False) -> tuple[Any, Any]:
    """The surface on which a field or an array has this level: its vertices in index coordinates, and its triangles.

    The triangles share their vertices, and face the higher values. Only cubes whose corners are all active count, so
    the surface is closed unless it leaves the active cells. A 2D field gives segments, with the lower values on their
    left. `dtype` is that of the vertices: without it, f64 for a field of f64, and otherwise f32.

    Both results are NumPy arrays. With `on_device` they are ndarrays, or None if there is no surface.
    """
    if not math.isfinite(level):
        raise ValueError(f"level must be a finite number, not {level}.")
    with building("marching_cubes"):
        field, own, firsts = _checked(field)
        dim, levels = len(firsts), scratch("level", f64 if own is f64 else f32, 1)
        dtype, levels[0] = float_type(dtype) or levels.dtype, level
        cubes, count = _cut_cubes(field, levels, firsts) if min(field.shape) > 1 else (None, 0)
        if not count:
            return (None, None) if on_device else (np.empty((0, dim), dtype.numpy), np.empty((0, dim), np.int32))
        cases = ndarray(i32, case_table(dim).shape)
        cases.from_numpy(case_table(dim))
        mask = (1 << (2 * count).bit_length()) - 1
        table, made = scratch("cube table", i32, mask + 1), scratch("made edges", i32, count)
        starts = scratch("part starts", i32, 2 * count + 1)
        kernels.count_parts(cubes, count, cases, table, mask, made, starts)
        scan_on_device(starts, starts, 2 * count + 1, i32, "add", exclusive=True)
        vertex_count, triangle_count = kernels.totals(starts, count)
        vertices = ndarray(MatrixType((dim,), dtype), vertex_count)
        triangles = ndarray(MatrixType((dim,), i32), triangle_count)
        kernels.make_vertices(field, levels, cubes, count, made, starts, vertices)
        kernels.make_triangles(cubes, count, cases, table, mask, made, starts, triangles)
        return (vertices, triangles) if on_device else (vertices.to_numpy(), triangles.to_numpy())
