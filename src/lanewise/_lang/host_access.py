"""What fields and ndarrays share when Python reads and writes them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.interface import Memory
from .._errors import OutOfRangeError
from .._frontend.matrix import flat_indices
from .._ir.dtypes import DType


def checked_index(index: Any, shape: Sequence[int], offset: Sequence[int]) -> tuple[int, ...]:
    """Counted from 0."""
    given = flat_indices(index.tolist() if isinstance(index, np.ndarray) else index)
    if any(isinstance(item, slice) for item in given):
        raise TypeError("A field or an ndarray cannot be sliced. Slice its to_numpy().")
    if len(given) != len(shape):
        raise OutOfRangeError(f"{len(given)} indices were given for the shape {tuple(shape)}.")
    position = tuple([operator.index(item) - start for item, start in zip(given, offset)])
    for item, extent in zip(position, shape):
        if not 0 <= item < extent:
            covered = ", ".join(f"{start}:{start + size}" for start, size in zip(offset, shape))
            raise OutOfRangeError(f"The index {given} is out of range: it must lie in [{covered}].")
    return position


def read_scalars(memory: Memory, offset: int, dtype: DType, count: int) -> list[Any]:
    values = np.empty(count, dtype.numpy)
    memory.read(offset, values.view(np.uint8))
    return (values.view(np.uint8) if dtype.bits == 1 else values).tolist()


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
