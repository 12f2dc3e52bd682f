"""Solvers for a SparseMatrix. They run on the host, in f64."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from .._errors import TaichiRuntimeError
from .._frontend import language as ti
from ._adjoints import through_host_map
from ._sparse_matrix import ShapeError, SparseMatrix, host_vector, real_type, scipy, vector_like

_ORDERINGS = {"AMD": "MMD_AT_PLUS_A", "COLAMD": "COLAMD"}
#: How far two mirrored entries may differ, relative to their size, after f32 sums in different orders.
_ROUNDING = 1e-6


def _square(matrix: SparseMatrix) -> Any:
    if not isinstance(matrix, SparseMatrix):
        raise TaichiRuntimeError(f"a solver takes a SparseMatrix, not {type(matrix).__name__}")
    if matrix.n != matrix.m:
        raise ShapeError(f"a solver takes a square matrix, not one of the shape {matrix.shape}")
    return matrix.matrix.astype(np.float64)


def _as_symmetric(matrix: Any) -> Any:
    """The matrix that a lower triangle stands for, or that rounding has kept from being symmetric. Otherwise None."""
    sparse = scipy("sparse")
    mirrored = sparse.tril(matrix) + sparse.tril(matrix, -1).T
    is_lower = not sparse.triu(matrix, 1).count_nonzero()
    return mirrored if is_lower or not (abs(matrix - mirrored) > _ROUNDING * abs(mirrored)).count_nonzero() else None


class SparseSolver:
    """A direct solver. `LLT` and `LDLT` take a symmetric matrix or its lower triangle, and solve any other by `LU`.

    Without a `dtype`, solutions have the matrix's.
    """

    def __init__(self, dtype: Any = None, solver_type: str = "LLT", ordering: str = "AMD") -> None:
        if solver_type not in ("LLT", "LDLT", "LU"):
            raise TaichiRuntimeError(f"solver_type is 'LLT', 'LDLT' or 'LU', not {solver_type!r}")
        if ordering not in _ORDERINGS:
            raise TaichiRuntimeError(f"ordering is 'AMD' or 'COLAMD', not {ordering!r}")
        self.dtype, self._follows_matrix = real_type(dtype or ti.f32), dtype is None
        self._solver_type, self._ordering = solver_type, _ORDERINGS[ordering]
        self._factors: Any = None
        self._problem: str | None = "no matrix has been given to compute() or factorize()"

    def analyze_pattern(self, sparse_matrix: SparseMatrix) -> None:
        """Only checks the matrix: SciPy orders it as it factorises."""
        _square(sparse_matrix)

    def factorize(self, sparse_matrix: SparseMatrix) -> None:
        """Prepare to solve with this matrix. `info()` tells whether that worked."""
        matrix = _square(sparse_matrix)
        self.dtype = sparse_matrix.dtype if self._follows_matrix else self.dtype
        symmetric = None if self._solver_type == "LU" else _as_symmetric(matrix)
        matrix, is_cholesky = (matrix, False) if symmetric is None else (symmetric, self._solver_type == "LLT")
        # With pivots from the diagonal alone, LU is Cholesky's method but for a scaling.
        on_diagonal = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}} if is_cholesky else {}
        try:
            factors = self._factors = scipy("sparse.linalg").splu(matrix.tocsc(), self._ordering, **on_diagonal)
        except RuntimeError as error:
            self._problem = f"the matrix could not be factorised ({error})"
            return
        self._problem = None
        if on_diagonal and not ((factors.U.diagonal() > 0).all() and (factors.perm_r == factors.perm_c).all()):
            self._problem = "the matrix is not positive definite, as LLT requires; use LDLT or LU"

    compute = factorize

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseSolver:
        return copy.copy(self)  # SciPy's factors cannot be copied, and never change

    def info(self) -> bool:
        """Whether the matrix was factorised."""
        return self._problem is None

    def solve(self, b: Any) -> Any:
        """The x for which A @ x is `b`, where A is the matrix that was factorised."""
        if self._problem:
            raise TaichiRuntimeError(f"cannot solve: {self._problem}")
        solve = self._factors.solve
        solution = vector_like(b, solve(host_vector(b, self._factors.shape[0]).astype(float)), self.dtype)
        return through_host_map(b, solution, solve, lambda seed: solve(seed, "T"))


class SparseCG:
    """Conjugate gradients with a diagonal preconditioner, until the residual is `atol` times as long as b."""

    def __init__(self, A: SparseMatrix, b: Any, x0: Any = None, max_iter: int = 50, atol: float = 1e-6) -> None:
        self._matrix, self.dtype = _square(A), A.dtype
        self._b = host_vector(b, A.n).astype(float)
        self._x0 = None if x0 is None else host_vector(x0, A.n).astype(float)
        self._max_iter, self._tolerance = max_iter, atol

    def solve(self) -> tuple[np.ndarray, bool]:
        """The solution, and whether it converged."""
        diagonal = self._matrix.diagonal()
        preconditioner = scipy("sparse").diags_array(1 / np.where(diagonal == 0, 1, diagonal))
        x, _ = scipy("sparse.linalg").cg(
            self._matrix, self._b, self._x0, rtol=self._tolerance, maxiter=self._max_iter, M=preconditioner
        )
        converged = np.linalg.norm(self._b - self._matrix @ x) <= self._tolerance * np.linalg.norm(self._b)
        return x.astype(self.dtype.numpy), bool(converged)
