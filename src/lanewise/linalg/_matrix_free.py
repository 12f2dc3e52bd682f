"""Iterative solvers that know the matrix only by its product with a field or an array."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from .._data import coo, declarations
from .._data.fields import Field, MatrixField, ScalarField
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError, TaichiTypeError
from .._frontend import language as ti
from .._frontend.tracer import outside_kernels
from .._ir.dtypes import FROM_NUMPY
from .._runtime.recording import is_differentiated, paused
from ._adjoints import differentiate_solution
from ._krylov import ConjugateGradients, Method, SolveResult, StabilisedBiconjugateGradients
from ._multigrid import PoissonMultigrid
from ._vector_space import activate_cells, count_beyond
from ._workspace import Product, Vector, Workspace, sparse_nodes

#: The ndarrays that stand for b and x, by the identity of a NumPy array x.
_stand_ins: dict[int, list[Ndarray]] = {}


class LinearOperator:
    """A matrix, given as a kernel or function `matvec_kernel(x, Ax)` that sets Ax in each active cell of x."""

    def __init__(self, matvec_kernel: Callable[[Any, Any], None]) -> None:
        self._matvec = matvec_kernel

    def matvec(self, x: Any, Ax: Any) -> None:
        """Store the product of the operator and `x` in `Ax`."""
        if x.shape != Ax.shape:
            raise TaichiRuntimeError(f"x has the shape {x.shape}, but Ax has the shape {Ax.shape}")
        self._matvec(x, Ax)


Operator = LinearOperator | Product


def MatrixFreeCG(
    A: Operator,
    b: Vector | np.ndarray,
    x: Vector | np.ndarray,
    tol: float | None = None,
    maxiter: int = 5000,
    quiet: bool = True,
    *,
    rtol: float | None = None,
    preconditioner: Operator | PoissonMultigrid | None = None,
) -> SolveResult:
    """Improve x until |b - A x| <= max(tol, rtol |b|), for a symmetric definite A. The result is true if it got there.

    b and x are fields, ndarrays or NumPy arrays of f32 or f64 scalars, vectors or matrices. The unknowns are the active
    cells of x and of b, but a dense b that is zero outside those of x adds none. `tol` is 1e-6 unless `rtol` is given,
    and `rtol` defaults to four times the type's epsilon. `preconditioner(r, z)` sets z to roughly the solution of
    A z = r, and is symmetric and definite too.
    """
    return _solve(ConjugateGradients, A, b, x, tol, maxiter, quiet, rtol, preconditioner)


def MatrixFreeBICGSTAB(
    A: Operator,
    b: Vector | np.ndarray,
    x: Vector | np.ndarray,
    tol: float | None = None,
    maxiter: int = 5000,
    quiet: bool = True,
    *,
    rtol: float | None = None,
    preconditioner: Operator | PoissonMultigrid | None = None,
) -> SolveResult:
    """As `MatrixFreeCG`, for an A and a preconditioner that need not be symmetric."""
    return _solve(StabilisedBiconjugateGradients, A, b, x, tol, maxiter, quiet, rtol, preconditioner)


def _solve(
    method: type[Method],
    A: Operator,
    b: Any,
    x: Any,
    tol: float | None,
    maxiter: int,
    quiet: bool,
    rtol: float | None,
    preconditioner: Any,
) -> SolveResult:
    outside_kernels("A matrix-free solver")
    _check_vectors(b, x)
    for name, value in (("tol", tol), ("rtol", rtol), ("maxiter", maxiter)):
        if (value is not None or name == "maxiter") and not (isinstance(value, Real) and float(value) >= 0):
            raise ValueError(f"{name} must be a number that is not negative, not {value!r}.")
    if isinstance(x, np.ndarray):
        right, unknown = _as_ndarrays(b, x)
        result = _solve(method, A, right, unknown, tol, maxiter, quiet, rtol, preconditioner)
        x[...] = unknown.to_numpy()
        return result
    multiply, maxiter = _product_of(A, "A"), math.ceil(min(maxiter, 2**62))
    if not isinstance(preconditioner, PoissonMultigrid | None):
        preconditioner = _product_of(preconditioner, "preconditioner")
    tol = float(tol if tol is not None else 1e-6 if rtol is None else 0)
    rtol = float(4 * np.finfo(x.dtype.numpy).eps if rtol is None else rtol)
    with paused():
        own, given = sparse_nodes(x), sparse_nodes(b)
        if own and own != given and (given or count_beyond(b, x)):
            activate_cells(x, b)
        space = Workspace(x)
        result = method(space, multiply, preconditioner).solve(b, tol, rtol, maxiter, quiet)
    if is_differentiated():
        differentiate_solution(space, method, multiply, preconditioner, b, tol, rtol, maxiter)
    return result


def _product_of(operator: Any, name: str) -> Product:
    product = getattr(operator, "matvec", operator)
    if not callable(product) or isinstance(product, type):
        raise TaichiTypeError(f"{name} must be a LinearOperator, a kernel or a function, not {operator!r}")
    return product


def _check_vectors(b: Any, x: Any) -> None:
    kinds: tuple[Any, ...] = (ScalarField | MatrixField, Ndarray, np.ndarray)
    if not any(isinstance(b, kind) and isinstance(x, kind) for kind in kinds):
        raise TaichiTypeError(
            "b and x must be two fields, two ndarrays or two NumPy arrays, of scalars, vectors or matrices, but are "
            f"{type(b).__name__} and {type(x).__name__}"
        )
    if b.dtype != x.dtype or (FROM_NUMPY.get(x.dtype) if isinstance(x, np.ndarray) else x.dtype) not in (
        ti.f32,
        ti.f64,
    ):
        raise TaichiTypeError(f"b and x must both be ti.f32 or both ti.f64, but are {b.dtype} and {x.dtype}")
    if b.shape != x.shape:
        raise TaichiRuntimeError(f"b has the shape {b.shape}, but x has the shape {x.shape}")
    if isinstance(x, np.ndarray):
        if not x.flags.writeable:
            raise TaichiRuntimeError("x is read-only, so it cannot take the solution")
        return
    elements: list[Any] = [getattr(one._type, "get_shape", tuple)() for one in (b, x)]
    if elements[0] != elements[1]:
        raise TaichiTypeError(
            f"b has elements of the shape {elements[0]}, but x has elements of the shape {elements[1]}"
        )
    if isinstance(x, Field):
        offsets = [one._scalars[0]._offset for one in (b, x) if one._use()]
        if offsets[0] != offsets[1]:
            raise TaichiRuntimeError(f"b has the offset {offsets[0]}, but x has the offset {offsets[1]}")
        if any(scalar._quant for scalar in x._scalars):
            raise TaichiTypeError("x is quantised. Solve for a field of ti.f32 or ti.f64, and copy that to it")
        if not (coo.is_uniform(b) and coo.is_uniform(x)):
            raise TaichiRuntimeError("the components of b, and those of x, must be active together")


def _as_ndarrays(b: np.ndarray, x: np.ndarray) -> list[Ndarray]:
    pair = _stand_ins.get(id(x))
    if pair is None:
        weakref.finalize(x, _stand_ins.pop, id(x), None)
    if pair is None or pair[1]._held is None or (pair[1].shape, pair[1].dtype.numpy) != (x.shape, x.dtype):
        pair = _stand_ins[id(x)] = [declarations.ndarray(FROM_NUMPY[x.dtype], x.shape) for _ in range(2)]
    for target, source in zip(pair, (b, x)):
        target.from_numpy(source)
    return pair
