"""A sparse matrix under construction, as a kernel's argument: `A[i, j] += value` appends a triplet."""

from __future__ import annotations

from typing import Any

from .._errors import TaichiIndexError, TaichiSyntaxError
from .._ir.dtypes import i32
from .._ir.nodes import Op
from .argpacks import ArgPack
from .matrix import flat_indices
from .protocols import Described
from .tracer import tracer
from .values import Ref
from .variables import index_op

#: The count goes on past the others' length, so that the host learns how many triplets there would have been.
BUILDER_ARRAYS = ("count", "rows", "columns", "values")


class HoldsTriplets:
    """A `ti.linalg.SparseMatrixBuilder`, as a launch sees it."""

    #: An array for each of `BUILDER_ARRAYS`.
    _triplets: ArgPack


class SparseMatrixBuilderType:
    """Annotates an argument that is a `ti.linalg.SparseMatrixBuilder`."""


class TracedBuilder(Described):
    def __init__(self, arrays: ArgPack) -> None:
        self._places = [arrays[name]._place for name in BUILDER_ARRAYS]

    def _description(self) -> str:
        return "a sparse matrix builder"

    def __getitem__(self, index: Any) -> _Entry:
        indices = [tracer().b.cast(index_op(item), i32) for item in flat_indices(index)]
        if len(indices) != 2:
            raise TaichiIndexError(f"A sparse matrix has 2 dimensions, and was given {len(indices)} indices.")
        return _Entry(self._places, indices)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise _only_sums()


def _only_sums() -> TaichiSyntaxError:
    return TaichiSyntaxError("An entry of a sparse matrix builder takes only += and -=. It cannot be read or set.")


class _Entry(Ref):
    __slots__ = ("_indices", "_places")

    def __init__(self, places: list[Any], indices: list[Op]) -> None:
        self._places, self._indices, self.dtype = places, indices, places[-1].dtype

    def read(self) -> Op:
        raise _only_sums()

    def write(self, value: Op) -> None:
        raise _only_sums()

    def update(self, operator: str, *operands: Op) -> Op:
        if operator != "add":
            raise _only_sums()
        b, (count, *arrays) = tracer().b, self._places
        position = b.update("add", count, b.const(i32, 0), b.const(i32, 1))
        with b.when(b.in_range(position, b.cast(arrays[0].extents[0], i32))):
            for array, value in zip(arrays, (*self._indices, *operands)):
                b.write(array, position, value)
        return b.const(self.dtype, 0)
