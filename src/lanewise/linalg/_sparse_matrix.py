"""Sparse matrices, and the vectors that go with them."""

from __future__ import annotations

import importlib
import numbers
import operator
import os
from pathlib import Path
from typing import Any

import numpy as np

from .._data.declarations import ndarray
from .._data.fields import Field
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError
from .._extras import install_command
from .._frontend import language as ti
from .._ir.dtypes import DType, promote
from .._runtime.config import cfg
from .._runtime.recording import is_differentiated
from ._adjoints import through_host_map

_STORAGE_FORMATS = {"col_major": "csc", "row_major": "csr"}


class ShapeError(TaichiRuntimeError, AssertionError):
    """Operands do not fit each other. Taichi asserts this."""


def scipy(module: str) -> Any:
    try:
        return importlib.import_module(f"scipy.{module}")
    except ModuleNotFoundError as error:
        raise TaichiRuntimeError(f"sparse matrices need SciPy: {install_command('linalg')}") from error


def real_type(dtype: Any) -> DType:
    dtype = cfg.default_fp if dtype is float else dtype
    if dtype not in (ti.f32, ti.f64):
        raise TaichiRuntimeError(f"a linear system has the type ti.f32 or ti.f64, not {dtype}")
    return dtype


def scipy_format(storage_format: str) -> str:
    if storage_format not in _STORAGE_FORMATS:
        raise TaichiRuntimeError(f"storage_format is 'col_major' or 'row_major', not {storage_format!r}")
    return _STORAGE_FORMATS[storage_format]


def host_vector(vector: Any, length: int) -> np.ndarray:
    if not isinstance(vector, np.ndarray | Field | Ndarray):
        raise TaichiRuntimeError(f"a vector is a field, an ndarray or a NumPy array, not {type(vector).__name__}")
    values = vector if isinstance(vector, np.ndarray) else vector.to_numpy()
    if values.shape not in ((length,), (length, 1)):
        raise ShapeError(f"the matrix needs a vector of {length} numbers, but this one has the shape {values.shape}")
    return values.reshape(length)


def vector_like(model: Any, values: np.ndarray, dtype: DType) -> Any:
    """An ndarray answers an ndarray, and a NumPy array anything else."""
    values = values.astype(dtype.numpy, copy=False)
    if not isinstance(model, Ndarray):
        return values
    result = ndarray(dtype, len(values))
    result.from_numpy(values)
    return result


class SparseMatrix:
    """An n by m matrix, all zeros at first. `sm` takes the entries of a SciPy matrix instead; `.matrix` is SciPy's.

    Without a `dtype` it is of f32, unless `sm` is of f64.
    """

    # NumPy scalars then leave `scalar * matrix` to this class.
    __array_ufunc__ = None

    def __init__(
        self,
        n: int | None = None,
        m: int | None = None,
        sm: Any = None,
        dtype: Any = None,
        storage_format: str = "col_major",
    ) -> None:
        if sm is None and n is None:
            raise TaichiRuntimeError("a SparseMatrix needs its number of rows")
        self.dtype = real_type(dtype or (ti.f64 if getattr(sm, "dtype", None) == np.float64 else ti.f32))
        self._storage_format = storage_format
        self._assign((n, n if m is None else m) if sm is None else sm)

    def _assign(self, source: Any) -> None:
        compressed = getattr(scipy("sparse"), f"{scipy_format(self._storage_format)}_array")
        self.matrix = compressed(source, dtype=self.dtype.numpy, copy=True)
        self.matrix.sum_duplicates()
        self.n, self.m = self.matrix.shape

    def _like(self, matrix: Any, other: Any = None) -> SparseMatrix:
        """The result of two matrices has the wider of their types."""
        dtype = promote(self.dtype, other.dtype) if isinstance(other, SparseMatrix) else self.dtype
        return SparseMatrix(sm=matrix, dtype=dtype, storage_format=self._storage_format)

    def _same_shape(self, other: SparseMatrix) -> Any:
        if not isinstance(other, SparseMatrix):
            raise TypeError(f"expected another SparseMatrix, not {type(other).__name__}")
        if other.shape != self.shape:
            raise ShapeError(f"the shapes {self.shape} and {other.shape} differ")
        return other.matrix

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.n, self.m

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        return self._like(self.matrix + self._same_shape(other), other)

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        return self._like(self.matrix - self._same_shape(other), other)

    def __iadd__(self, other: SparseMatrix) -> SparseMatrix:
        self._assign((self + other).matrix)
        return self

    def __isub__(self, other: SparseMatrix) -> SparseMatrix:
        self._assign((self - other).matrix)
        return self

    def __mul__(self, other: SparseMatrix | float) -> SparseMatrix:
        """By a number, or entry by entry."""
        return self._like(self.matrix * (other if isinstance(other, numbers.Real) else self._same_shape(other)), other)  # type: ignore[arg-type]

    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, SparseMatrix):
            product = vector_like(other, self.matrix @ host_vector(other, self.m), self.dtype)
            if not is_differentiated():
                return product
            return through_host_map(other, product, self.matrix.dot, self.matrix.T.copy().dot)
        if other.n != self.m:
            raise ShapeError(f"a matrix of the shape {self.shape} cannot multiply one of the shape {other.shape}")
        return self._like(self.matrix @ other.matrix, other)

    def transpose(self) -> SparseMatrix:
        """A new matrix, with rows and columns exchanged."""
        return self._like(self.matrix.T)

    def _entry(self, indices: tuple[int, int]) -> tuple[int, int]:
        row, column = map(operator.index, indices)
        if not (0 <= row < self.n and 0 <= column < self.m):
            raise IndexError(f"[{row}, {column}] lies outside a matrix of the shape {self.shape}")
        return row, column

    def __getitem__(self, indices: tuple[int, int]) -> float:
        return float(self.matrix[self._entry(indices)])

    def __setitem__(self, indices: tuple[int, int], value: float) -> None:
        entry = self._entry(indices)
        if self.matrix[entry] != 0:
            self.matrix[entry] = value
        else:  # SciPy warns of a new entry, but not of a sum
            self._assign(self.matrix + scipy("sparse").coo_array(([value], np.array([entry]).T), shape=self.shape))

    def __repr__(self) -> str:
        rows = [[f"{value:.4g}" for value in row] for row in self.matrix.toarray()]
        width = max((len(text) for row in rows for text in row), default=0)
        return "\n".join("[" + ", ".join(text.rjust(width) for text in row) + "]" for row in rows)

    def _set_triplets(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        """Triplets for the same entry add up."""
        outside = ~((rows >= 0) & (rows < self.n) & (columns >= 0) & (columns < self.m))
        if outside.any():
            entry = f"[{rows[outside][0]:g}, {columns[outside][0]:g}]"
            raise TaichiRuntimeError(f"the entry {entry} lies outside a matrix of the shape {self.shape}")
        self._assign(scipy("sparse").coo_array((values, (rows.astype(int), columns.astype(int))), shape=self.shape))

    def build_from_ndarray(self, ndarray: Any) -> None:
        """Replace the entries by those of an ndarray of (row, column, value) triplets."""
        if not isinstance(ndarray, Ndarray):
            raise TaichiRuntimeError(f"triplets come in a ti.ndarray, not in {type(ndarray).__name__}")
        values = ndarray.to_numpy()
        if values.size % 3:
            raise TaichiRuntimeError(f"{values.size} numbers do not make whole triplets")
        self._set_triplets(*values.reshape(-1, 3).T)

    def mmwrite(self, filename: str | os.PathLike[str]) -> None:
        """Save in the Matrix Market format."""
        Path(filename).parent.mkdir(parents=True, exist_ok=True)
        with open(filename, "wb") as file:
            scipy("io").mmwrite(file, self.matrix, symmetry="general")
