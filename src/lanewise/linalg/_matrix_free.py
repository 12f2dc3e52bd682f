"""Iterative solvers that know the matrix only by its product with a field."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .._data import declarations
from .._data.fields import ScalarField
from .._errors import TaichiRuntimeError, TaichiTypeError
from .._frontend import language as ti
from .._runtime.recording import is_differentiated, paused
from ._adjoints import differentiate_solution
from ._vector_space import kernels

# Kernels are compiled for each field that they are given, so a solution keeps its working fields for the next solve.
_working_fields: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


class LinearOperator:
    """A matrix, given as a kernel `matvec_kernel(x, Ax)` that sets every element of the field Ax."""

    def __init__(self, matvec_kernel: Callable[[Any, Any], None]) -> None:
        self._matvec = matvec_kernel

    def matvec(self, x: Any, Ax: Any) -> None:
        """Store the product of the operator and `x` in `Ax`."""
        if x.shape != Ax.shape:
            raise TaichiRuntimeError(f"x has the shape {x.shape}, but Ax has the shape {Ax.shape}")
        self._matvec(x, Ax)


def _check(b: Any, x: Any) -> None:
    if not isinstance(b, ScalarField) or not isinstance(x, ScalarField):
        raise TaichiTypeError("a matrix-free solver takes scalar fields for b and x")
    if b.dtype != x.dtype or x.dtype not in (ti.f32, ti.f64):
        raise TaichiTypeError(f"b and x must both be ti.f32 or both ti.f64, but are {b.dtype} and {x.dtype}")
    if b.shape != x.shape:
        raise TaichiRuntimeError(f"b has the shape {b.shape}, but x has the shape {x.shape}")
    if b._offset != x._offset:
        raise TaichiRuntimeError(f"b has the offset {b._offset}, but x has the offset {x._offset}")


def _start(A: LinearOperator, b: Any, x: Any, count: int) -> list[Any]:
    """Working fields: the residual, and then `count` of zeros."""
    fields = _working_fields.setdefault(x, [])
    fields += [declarations.field(x.dtype, x.shape, offset=x._offset) for _ in range(count + 1 - len(fields))]
    for field in fields:
        field.fill(0)
    residual = fields[0]
    _, combine = kernels(x.dtype)
    if x._placed().is_sparse:  # every cell is an unknown, so the product must visit them all
        combine(x, x, 0, residual)
    A.matvec(x, residual)
    combine(residual, b, -1, residual)
    return fields[: count + 1]


def _converges(squares: Iterator[float], tol: float, maxiter: int, quiet: bool) -> bool:
    """Follow a method, which gives the square of the residual's length before each iteration, until it breaks down."""
    for iteration, square in enumerate(squares):
        length = math.sqrt(square)
        if not quiet:
            print(f"iteration {iteration}: residual {length:e}")
        if length < tol or length == 0:
            return True
        if iteration >= maxiter or not math.isfinite(length):
            break
    return False


def _conjugate_gradients(A: LinearOperator, b: Any, x: Any) -> Iterator[float]:
    residual, direction, image = _start(A, b, x, 2)
    dot, combine = kernels(x.dtype)
    square, previous = dot(residual, residual), math.inf
    while True:
        yield square
        combine(direction, residual, square / previous, direction)
        A.matvec(direction, image)
        curvature = dot(direction, image)
        if curvature == 0:
            return
        combine(x, x, square / curvature, direction)
        combine(residual, residual, -square / curvature, image)
        square, previous = dot(residual, residual), square


def _stabilised_biconjugate_gradients(A: LinearOperator, b: Any, x: Any) -> Iterator[float]:
    residual, shadow, direction, image, residual_image = _start(A, b, x, 4)
    dot, combine = kernels(x.dtype)
    alpha = omega = previous = 0.0
    while True:
        square = dot(residual, residual)
        yield square
        rho = dot(shadow, residual)
        if rho == 0 or omega == 0:  # the first iteration, or a breakdown, from which it starts afresh
            combine(shadow, residual, 0, residual)
            rho, beta = square, 0.0
        else:
            beta = rho / previous * alpha / omega
        combine(direction, direction, -omega, image)
        combine(direction, residual, beta, direction)
        A.matvec(direction, image)
        projection = dot(shadow, image)
        if projection == 0:
            return
        alpha, previous = rho / projection, rho
        combine(x, x, alpha, direction)
        combine(residual, residual, -alpha, image)
        A.matvec(residual, residual_image)
        image_square = dot(residual_image, residual_image)
        omega = dot(residual_image, residual) / image_square if image_square else 0.0
        combine(x, x, omega, residual)
        combine(residual, residual, -omega, residual_image)


def _solve(
    method: Callable[..., Iterator[float]], A: LinearOperator, b: Any, x: Any, tol: float, maxiter: int, quiet: bool
) -> bool:
    _check(b, x)
    with paused():
        converged = _converges(method(A, b, x), tol, maxiter, quiet)
    if is_differentiated():

        def solve(matvec: Callable[[Any, Any], None], right: Any, solution: Any, tolerance: float) -> bool:
            return _converges(method(LinearOperator(matvec), right, solution), tolerance, maxiter, True)

        differentiate_solution(solve, A.matvec, b, x, tol)
    return converged


def MatrixFreeCG(A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True) -> bool:
    """Improve x until |b - A x| < tol, for a symmetric definite A. Tells whether that was reached."""
    return _solve(_conjugate_gradients, A, b, x, tol, maxiter, quiet)


def MatrixFreeBICGSTAB(
    A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """As `MatrixFreeCG`, for an A that need not be symmetric."""
    return _solve(_stabilised_biconjugate_gradients, A, b, x, tol, maxiter, quiet)
