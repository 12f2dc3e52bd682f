"""Derivatives through a linear solve. They come from a further system, and not from the solver's iterations.

Where A x = b, a change is dx = A⁻¹ (db - dA x). The bracket is the derivative of the residual with x held fixed, which
is differentiated like any kernel. What is left is to multiply by the inverse, or by its transpose on the way back.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data import declarations
from .._data.fields import has_derivative
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError
from .._runtime.recording import is_differentiated, paused, recorded_by, recording
from ..ad._linear import Transpose, gradient_on_tape
from ..ad._reverse import Reverse
from ._krylov import Method
from ._multigrid import PoissonMultigrid
from ._workspace import Product, Workspace

#: A derivative's system that must do without the program's preconditioner gets at least this many iterations.
_LEAST_ITERATIONS = 5000
#: The largest relative residual at which that system may stall.
_MOST_ROUNDING = 1e-2


def differentiate_solution(
    space: Workspace,
    method: type[Method],
    matvec: Product,
    preconditioner: Product | PoissonMultigrid | None,
    b: Any,
    tol: float,
    rtol: float,
    maxiter: int,
) -> None:
    """Within a tape or forward mode, once the space's unknown has been found."""
    tape, x, kernels = recording.recorder, space.unknown, space.kernels
    kind = "grad" if isinstance(tape, Reverse) else "dual"
    with paused():
        fixed, residual = space.zeros("fixed", derivative=kind), space.zeros("remainder", derivative=kind)
        image = space.zeros("image", is_output=True, derivative=kind)
        kernels.copy(fixed, fixed, b)
        length = space.length(fixed)
        kernels.copy(fixed, fixed, x)
    matvec(fixed, image)
    kernels.subtract(fixed, residual, b, image)
    precision = min(max(tol / length if length else 0, rtol, 100 * float(np.finfo(x.dtype.numpy).eps)), 1e-3)
    if isinstance(tape, Reverse) and not isinstance(preconditioner, PoissonMultigrid | None):
        # On the way back, the fields that it reads are no longer as they were. Multigrid reads only the operator.
        preconditioner, maxiter = None, max(maxiter, _LEAST_ITERATIONS)

    def solved(product: Product, right: Any) -> Any:
        # On the way back it is `fixed` that has the active cells of this solve, and the tape must not see it change.
        change = Workspace(fixed).zeros("change")
        result = method(Workspace(change), product, preconditioner).solve(right, 0, precision, maxiter)
        # Rounding limits the true residual of a large system, and has done so for the solution too.
        if not (result or (result.reason == "stalled" and result.relative_residual < _MOST_ROUNDING)):
            raise TaichiRuntimeError(
                f"The system for the derivative of this solution did not converge ({result.reason}, at a relative "
                f"residual of {result.relative_residual:.1e}). Raise maxiter, and see that each field that the "
                "operator writes has a gradient."
            )
        return change

    if not isinstance(tape, Reverse):
        if has_derivative(x, "dual"):
            with paused():
                kernels.copy(fixed, x.dual, solved(matvec, residual.dual))
        return

    def gradient() -> None:
        if has_derivative(x, "grad"):
            change = solved(transpose.multiplier(functools.partial(kernels.copy, fixed)), of_solution)
            kernels.add(fixed, of_residual, 1, change)
            of_solution.fill(0)

    of_solution: Any = gradient_on_tape(tape, x) if has_derivative(x, "grad") else None
    of_residual = gradient_on_tape(tape, residual)
    with tape.one_step(gradient, is_ours=True) as call:
        matvec(fixed, image)
    transpose = Transpose(tape, call, fixed, image)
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
