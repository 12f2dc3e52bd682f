"""Values of a field or an array between its cells."""

from __future__ import annotations

from typing import Any

from .._data.fields import MatrixField, ScalarField
from .._errors import TaichiTypeError
from .._frontend import language as ti
from .._frontend.arrays import TracedArray
from .._frontend.matrix import Matrix
from .._frontend.tracer import default_fp, tracer
from .._frontend.values import Expr, describe, dtype_of, leaves, load
from .._ir.dtypes import f32, f64
from ._sampling_kernels import interpolate
from ._tracing import vector_argument


def _interpolate(grid: Any, position: Any, background: Any, wants_slopes: bool) -> Any:
    tracer()
    if not isinstance(grid, ScalarField | MatrixField | TracedArray):
        raise TaichiTypeError(f"A field or an array of numbers, vectors or matrices is needed, not {describe(grid)}.")
    rank = len(grid._extents if isinstance(grid, TracedArray) else grid.shape)
    if not rank:
        raise TaichiTypeError("A field or an array with no axes cannot be sampled.")
    types = {grid.dtype, *(dtype_of(one) for one in leaves(position) if isinstance(one, Expr))}
    dtype = f64 if f64 in types else f32 if f32 in types else default_fp()
    position = [position] if rank == 1 and not isinstance(position, Matrix | list | tuple) else position
    return interpolate(grid, vector_argument("position", position, rank, dtype), load(background), wants_slopes)


def sample(field: Any, position: Any, background: Any = None) -> Any:
    """In a kernel, a field or an array at a position in its index coordinates, interpolated linearly along each axis.

    Beyond the edges it has the value at the nearest edge, and an inactive cell counts as 0. With a `background`, both
    count as that. The result is differentiable by the field and by the position.
    """
    return _interpolate(field, position, background, False)


def sample_gradient(field: Any, position: Any, background: Any = None) -> Any:
    """In a kernel, the derivative of `sample` by the position, for a step of one cell. It is differentiable too.

    For a field of vectors it is a matrix, with a row for each component and a column for each axis.
    """
    slopes = _interpolate(field, position, background, True)
    if not isinstance(slopes[0], Matrix):
        return ti.Vector(slopes)
    if slopes[0].ndim != 1:
        raise TaichiTypeError("The gradient of a field of matrices would have three axes. Sample its columns apart.")
    return ti.Matrix.cols(slopes)
