"""Plain Python that this package's kernels call while they are compiled.

A record is a vector of integers that holds floats, by their bits, beside indices. So one load fetches both, no device
takes an index for a subnormal number, and no derivative passes through it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._data.fields import Field
from .._errors import TaichiTypeError
from .._frontend import language as ti
from .._frontend.annotations import MatrixType
from .._frontend.matrix import Matrix, local_memory
from .._frontend.ranges import Space
from .._frontend.tracer import tracer
from .._frontend.values import Compound, Ref, describe, dtype_of, load, to_op
from .._frontend.variables import index_op
from .._ir.dtypes import DType, f32, f64, i32, i64
from .._ir.nodes import Loop, Op
from ..algorithms._generic import element


def record_type(dtype: DType, width: int) -> MatrixType:
    return MatrixType((width,), i64 if dtype is f64 else i32)


def record(floats: Iterable[Any], *integers: Any) -> Matrix:
    floats = load(list(floats))
    dtype = i64 if dtype_of(floats[0]) is f64 else i32
    return ti.Vector([*(ti.bit_cast(one, dtype) for one in floats), *(ti.cast(one, dtype) for one in integers)])


def floats_in(words: Matrix, start: int, count: int) -> Matrix:
    return ti.Vector(
        [ti.bit_cast(words[k], f64 if dtype_of(words) is i64 else f32) for k in range(start, start + count)]
    )


def integer_in(words: Matrix, position: int) -> Any:
    return ti.cast(words[position], i32)


def constants(values: Iterable[Any], dtype: DType) -> Matrix:
    """Python's numbers, which never pass through the default type."""
    return ti.Vector([ti.cast(value, dtype) for value in values])


def epsilon(like: Any, factor: float = 1) -> Any:
    dtype = dtype_of(like)
    return ti.cast(factor * float(np.finfo(dtype.numpy).eps), dtype)


def greatest(*values: Any) -> Any:
    """`ti.max` for numbers that are not NaN. On the CPU, the care for those takes two more instructions."""
    if tracer().capabilities.is_gpu:
        return ti.max(*values)
    return functools.reduce(lambda a, b: ti.select(a > b, a, b), load(values))


def least(*values: Any) -> Any:
    if tracer().capabilities.is_gpu:
        return ti.min(*values)
    return functools.reduce(lambda a, b: ti.select(a < b, a, b), load(values))


def row(rows: Any, number: Any, width: int) -> Matrix:
    """Of a field or an array of vectors, or of an array with two axes."""
    if isinstance(rows, Field) or rows.element_shape:
        return load(element(rows, number))
    return ti.Vector([rows[number, column] for column in range(width)])


def index_range(grid: Any) -> tuple[Matrix, Matrix]:
    """The first and the last index of a field or an array. A member array's shape is not compiled in."""
    if isinstance(grid, Field):
        first = constants(grid._scalars[0]._offset, grid._use().coordinate_type)
        return first, first + constants([extent - 1 for extent in grid.shape], dtype_of(first))
    last = ti.Vector([ti.cast(high - 1, i32) for _, high in grid._space().bounds])
    return ti.zero(last), last


def is_sparse(grid: Any) -> bool:
    return isinstance(grid, Field) and grid._use().is_sparse


def vector_argument(name: str, value: Any, width: int, dtype: DType) -> Matrix:
    value = load(value)
    if isinstance(value, list | tuple | np.ndarray) or (isinstance(value, Matrix) and value.m == 1):
        if len(entries := list(value)) == width:
            return constants(entries, dtype)
    raise TaichiTypeError(f"{name} must be a vector of {width} numbers, not {describe(value)}.")


def scalar_argument(name: str, value: Any, dtype: DType) -> Any:
    if isinstance(value, Compound | list | tuple):
        raise TaichiTypeError(f"{name} must be a number, not {describe(value)}.")
    return ti.cast(load(value), dtype)


class RangeInStep(Space):
    """A serial range that mostly overlaps with those of neighbouring iterations. See `Loop.in_step`."""

    def __init__(self, begin: Any, end: Any) -> None:
        self._bounds = [to_op(bound, i32) for bound in load((begin, end))]

    @contextmanager
    def loop(self, parallel: Loop | None, may_break: bool) -> Iterator[list[Op]]:
        with tracer().b.loop("for", self._bounds, Loop((), in_step=True)) as indices:
            yield list(indices)


class LocalArray:
    """Unlike a vector it is not cleared, which would take as long as a short query."""

    def __init__(self, dtype: DType, length: int) -> None:
        self._locate = local_memory("stack", dtype, length)

    def __getitem__(self, position: Any) -> Ref:
        return self._locate(index_op(load(position)))
