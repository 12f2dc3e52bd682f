"""Linear systems: matrix-free solvers that run on the device, and sparse matrices that SciPy holds on the host."""

from .._compat.modules import offer_modules as _offer_modules
from ._builder import SparseMatrixBuilder
from ._krylov import SolveResult
from ._matrix_free import LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG
from ._multigrid import PoissonMultigrid
from ._solvers import SparseCG, SparseSolver
from ._sparse_matrix import SparseMatrix

__all__ = [
    "LinearOperator",
    "MatrixFreeBICGSTAB",
    "MatrixFreeCG",
    "PoissonMultigrid",
    "SolveResult",
    "SparseCG",
    "SparseMatrix",
    "SparseMatrixBuilder",
    "SparseSolver",
]

_offer_modules(__name__)
