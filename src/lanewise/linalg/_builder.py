"""Collects the entries of a sparse matrix from kernels."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from .._data.declarations import ndarray
from .._errors import TaichiRuntimeError
from .._frontend import language as ti
from .._frontend.argpacks import ArgPack
from .._frontend.triplets import BUILDER_ARRAYS, HoldsTriplets
from .._runtime.recording import recording
from ..ad._reverse import Reverse
from ._sparse_matrix import SparseMatrix, real_type, scipy_format


class SparseMatrixBuilder(HoldsTriplets):
    """A kernel takes it as a `ti.types.sparse_matrix_builder()`, and each `A[i, j] += value` uses up one triplet."""

    def __init__(
        self,
        num_rows: int,
        num_cols: int | None = None,
        max_num_triplets: int = 0,
        dtype: Any = ti.f32,
        storage_format: str = "col_major",
    ) -> None:
        scipy_format(storage_format)
        self.num_rows, self.num_cols = num_rows, num_rows if num_cols is None else num_cols
        self.dtype, self._storage_format, self._capacity = real_type(dtype), storage_format, int(max_num_triplets)
        length = max(self._capacity, 1)
        rows, columns, values = (ndarray(each, length) for each in (ti.i32, ti.i32, self.dtype))
        self._triplets = ArgPack(count=ndarray(ti.i32, 1), rows=rows, columns=columns, values=values)

    def _collected(self, count: int) -> list[np.ndarray]:
        return [self._triplets[name].to_numpy()[: min(count, self._capacity)] for name in BUILDER_ARRAYS[1:]]

    def print_triplets(self) -> None:
        """Print the size, and how many entries have been added."""
        count = self._triplets.count[0]
        print(f"n={self.num_rows}, m={self.num_cols}, num_triplets={count} (max={self._capacity})")
        for row, column, value in zip(*self._collected(count)):
            print(f"[{row}, {column}] = {value:g}")

    def build(self, dtype: Any = None, _format: str = "CSR") -> SparseMatrix:
        """The sum of the triplets. The builder is empty again afterwards."""
        count, self._triplets.count[0] = self._triplets.count[0], 0
        if not 0 <= count <= self._capacity:
            raise TaichiRuntimeError(
                f"kernels added {count % 2**32} triplets, but max_num_triplets is {self._capacity}"
            )
        if isinstance(tape := recording.recorder, Reverse) and tape.has_lost_derivative(self._triplets["values"]):
            warnings.warn(
                "The entries of this matrix depend on a field that has a gradient, and no derivative passes through "
                "them. Use a matrix-free solver, or build the matrix in a function with @ti.ad.no_grad.",
                stacklevel=2,
            )
        matrix = SparseMatrix(self.num_rows, self.num_cols, None, dtype or self.dtype, self._storage_format)
        matrix._set_triplets(*self._collected(count))
        return matrix
