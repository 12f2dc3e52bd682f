"""What fields and ndarrays share when Python reads and writes them."""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from .._errors import IndexCountError, OutOfRangeError
from .._frontend.annotations import VectorType, converted
from .._frontend.matrix import Matrix, flat_indices
from .._frontend.values import PYTHON_NUMBERS, leaves
from .._ir.dtypes import DType


def checked_index(index: Any, shape: Sequence[int], offset: Sequence[int]) -> tuple[int, ...]:
    """Counted from 0."""
    plain = index if type(index) is tuple else () if index is None else (index,)
    if len(plain) == len(shape) and not any(offset):
        for item, extent in zip(plain, shape):
            if type(item) is not int or not 0 <= item < extent:
                break
        else:
            return plain
    given = flat_indices(index.tolist() if isinstance(index, np.ndarray) else index)
    if any(isinstance(item, slice) for item in given):
        raise TypeError("A field or an ndarray cannot be sliced. Slice its to_numpy().")
    if len(given) != len(shape):
        raise IndexCountError(f"{len(given)} indices were given for the shape {tuple(shape)}.")
    position = tuple([operator.index(item) - start for item, start in zip(given, offset)])
    for item, extent in zip(position, shape):
        if not 0 <= item < extent:
            covered = ", ".join(f"{start}:{start + size}" for start, size in zip(offset, shape))
            raise OutOfRangeError(f"The index {given} is out of range: it must lie in [{covered}].")
    return position


@functools.cache
def layout_of(dtype: DType, count: int) -> struct.Struct:
    return struct.Struct(f"={count}{dtype.struct_code}")


class EvenElements:
    """The fast path to one of evenly spaced elements, for a loop in Python that visits many."""

    def __init__(self, dtype: DType, count: int, first: int, axes: Iterable[tuple[int, int, int]]) -> None:
        """Each axis is its lowest index, its extent and its stride in bytes."""
        self.dtype, self.layout, self._first, self._axes = dtype, layout_of(dtype, count), first, tuple(axes)

    def offset(self, index: Any) -> int | None:
        """None unless the index is of Python's integers, and in range."""
        items = index if type(index) is tuple else () if index is None else (index,)
        if len(items) != len(self._axes):
            return None
        offset = self._first
        for item, (start, extent, stride) in zip(items, self._axes):
            if type(item) is not int or not 0 <= item - start < extent:
                return None
            offset += (item - start) * stride
        return offset


def scalars_of(element_type: Any, value: Any) -> Sequence[Any]:
    """Of a value that is to be stored as an element. They may still need a cast."""
    if type(value) in PYTHON_NUMBERS and type(element_type) is DType:
        return (value,)
    is_vector = type(element_type) is VectorType
    if (
        is_vector
        and type(value) is list
        and len(value) == element_type.n
        and PYTHON_NUMBERS.issuperset(map(type, value))
    ):
        return value
    return list(leaves(converted(element_type, value)))


def as_scalars(values: Sequence[Any], dtype: DType) -> np.ndarray:
    return np.array([dtype.convert(value) for value in values], dtype.numpy)


def as_array(values: Any, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    """`values` after a cast, as a kernel would make it."""
    array = np.asarray(values)
    if array.shape != shape:
        raise ValueError(f"The array has the shape {array.shape}, and {shape} is needed.")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"An array of {array.dtype} cannot be stored as {dtype}.")
    with np.errstate(all="ignore"):
        if array.dtype.kind == "f" and dtype.is_int and dtype.bits > 1:
            clipped = np.nan_to_num(array.astype(np.float64)).clip(dtype.low, None)
            return np.where(clipped >= dtype.high, dtype.numpy.type(dtype.high), clipped.astype(dtype.numpy))
        return array.astype(dtype.numpy, copy=False)


class _StoredScalars:
    """In place of the list of a matrix's entries. Each use goes to memory."""

    def __init__(self, count: int, read: Callable[[], list[Any]], write: Callable[[int, Any], None]) -> None:
        self._count, self._read, self._write = count, read, write

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())

    def __getitem__(self, position: Any) -> Any:
        return self._read()[position]

    def __setitem__(self, position: int, value: Any) -> None:
        self._write(position, value)


def stored_matrix(shape: tuple[int, ...], read: Callable[[], list[Any]], write: Callable[[int, Any], None]) -> Matrix:
    """An element as Python sees it: a view, like a row of a NumPy array."""
    entries: Any = _StoredScalars(math.prod(shape), read, write)
    return Matrix._of(shape, entries)


class StoredMembers(MutableMapping[str, Any]):
    """The same for the dictionary of a struct's members."""

    def __init__(self, fields: Mapping[str, Any], index: tuple[int, ...]) -> None:
        self._fields, self._index = fields, index

    def __len__(self) -> int:
        return len(self._fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]._read(self._index)

    def __setitem__(self, name: str, value: Any) -> None:
        self._fields[name]._write(self._index, value)

    def __delitem__(self, name: str) -> None:
        raise TypeError("A member cannot be deleted.")
