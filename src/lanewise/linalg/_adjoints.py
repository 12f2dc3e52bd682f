"""Derivatives through a linear solve. They come from a further system, and not from the solver's iterations.

Where A x = b, a change is dx = A⁻¹ (db - dA x). The bracket is the derivative of the residual with x held fixed, which
is differentiated like any kernel. What is left is to multiply by the inverse, or by its transpose on the way back.
"""

from __future__ import annotations

import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data import declarations
from .._data.fields import has_derivative
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError
from .._runtime.recording import is_differentiated, paused, recorded_by, recording
from ..ad._linear import Transpose
from ..ad._reverse import Reverse
from ._vector_space import kernels

#: Takes the product, the right-hand side, the unknown and the tolerance. Tells whether it has converged.
Solve = Callable[[Callable[[Any, Any], None], Any, Any, float], bool]
_working_fields: weakref.WeakKeyDictionary[Any, dict[str, list[Any]]] = weakref.WeakKeyDictionary()


def differentiate_solution(solve: Solve, matvec: Callable[[Any, Any], None], b: Any, x: Any, tol: float) -> None:
    """Within a tape or forward mode, once x has been found."""
    tape, (dot, combine) = recording.recorder, kernels(x.dtype)
    kind = "grad" if isinstance(tape, Reverse) else "dual"
    known = _working_fields.setdefault(x, {})
    if kind not in known:
        needs: dict[str, Any] = {f"needs_{kind}": True}
        known[kind] = [declarations.field(x.dtype, x.shape, offset=x._offset, **needs) for _ in range(5)]
    fixed, image, residual, right, change = known[kind]
    with paused():
        fixed.copy_from(x)
        length = math.sqrt(dot(b, b))
    matvec(fixed, image)
    combine(residual, b, -1, image)
    precision = min(max(tol / length if length else 0, 100 * np.finfo(x.dtype.numpy).eps), 1e-3)

    def solve_for_change(product: Callable[[Any, Any], None], given: Any) -> None:
        right.copy_from(given)
        change.fill(0)
        if not solve(product, right, change, precision * math.sqrt(dot(right, right))):
            raise TaichiRuntimeError(
                "The system for the derivative of this solution did not converge. Raise maxiter, and see that each "
                "field that the operator writes has a gradient."
            )

    if not isinstance(tape, Reverse):
        if has_derivative(x, "dual"):
            with paused():
                solve_for_change(matvec, residual.dual)
                x.dual.copy_from(change)
        return

    def gradient() -> None:
        if has_derivative(x, "grad"):
            solve_for_change(transpose.multiplier(), x.grad)
            combine(residual.grad, residual.grad, 1, change)
            x.grad.fill(0)

    with tape.one_step(gradient, is_ours=True) as call:
        matvec(fixed, image)
    transpose = Transpose(call, fixed, image)
    tape.note_flow(x, residual)


def through_host_map(
    source: Any, result: Any, apply: Callable[[np.ndarray], np.ndarray], transposed: Callable[[np.ndarray], np.ndarray]
) -> Any:
    """Gives the result of a linear map that SciPy has worked out, with its derivative if the source has one."""
    tape = recording.recorder if is_differentiated() else None
    kind = "grad" if isinstance(tape, Reverse) else "dual"
    if tape is None or not has_derivative(source, kind):
        return result
    if not isinstance(result, Ndarray):
        warnings.warn("No derivative passes from a field through a sparse matrix. Copy it to an ndarray.", stacklevel=3)
        return result
    with recorded_by(None):
        derivative = declarations.ndarray(result.dtype, result.shape)
        setattr(result, kind, derivative)
        if not isinstance(tape, Reverse):
            derivative.from_numpy(apply(source.dual.to_numpy().astype(float)))
            return result

    def gradient() -> None:
        source.grad.from_numpy(source.grad.to_numpy() + transposed(derivative.to_numpy().astype(float)))
        derivative.fill(0)

    with tape.one_step(gradient):
        tape.note_flow(result, source)
    return result
