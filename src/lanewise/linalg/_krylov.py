"""Conjugate gradients and BiCGSTAB.

The residual that these methods update drifts away from b - A x. So they only find a correction, the true residual is
then computed afresh, and they start again from that for as long as it helps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import TaichiRuntimeError
from .._runtime.context import current
from ._multigrid import PoissonMultigrid
from ._vector_space import ITERATIONS, RUNNING, SQUARE
from ._workspace import Product, Workspace

#: A new start must leave less than this part of the residual to be worth another.
_PROGRESS = 0.9
#: On a GPU, the steps between two looks at the state, without a preconditioner and with one.
_PLAIN_STEPS, _PRECONDITIONED_STEPS = 16, 2


@dataclass(frozen=True, eq=False)
class SolveResult:
    """What a matrix-free solver has reached. As a truth value, it tells whether the solver has converged."""

    #: Whether the residual is within the tolerance.
    converged: bool
    iterations: int
    #: The length of b - A x, computed from the x that was returned.
    residual: float
    #: That length divided by the length of b, or of the first residual where b is zero.
    relative_residual: float
    #: "converged", "maxiter", "stalled" if rounding or the matrix allows no better, or "breakdown".
    reason: str

    def __bool__(self) -> bool:
        return self.converged

    def __int__(self) -> int:
        return int(self.converged)

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, SolveResult) else self.converged == other

    def __hash__(self) -> int:
        return hash(self.converged)


class Method:
    def __init__(self, space: Workspace, multiply: Product, preconditioner: Product | PoissonMultigrid | None) -> None:
        self._space, self._kernels, self._multiply = space, space.kernels, multiply
        self._residual, self._correction = space.zeros("residual"), space.zeros("correction")
        self._direction, self._image = space.zeros("direction"), space.zeros("image", is_output=True)
        self._guess = self._residual if preconditioner is None else space.zeros("guess", is_output=True)
        if isinstance(preconditioner, PoissonMultigrid):
            preconditioner = preconditioner._built(space, multiply, self._direction, self._image)
        self._precondition = preconditioner

    def _step(self) -> None:
        raise NotImplementedError

    def solve(self, b: Any, tol: float, rtol: float, maxiter: int, quiet: bool = True) -> SolveResult:
        space, x, cells = self._space, self._space.unknown, self._residual
        right = space.zeros("right")  # b may be x itself
        self._kernels.copy(cells, right, b)
        self._kernels.copy(cells, self._correction, x)
        size = space.length(right)
        for name, length in (("b", size), ("x", space.length(self._correction))):
            if not math.isfinite(length):
                raise TaichiRuntimeError(f"{name} holds NaN or infinity, so the system cannot be solved.")
        iterations, earlier = 0, math.inf
        while True:
            self._kernels.copy(cells, self._direction, x)
            self._multiply(self._direction, self._image)
            self._kernels.subtract(cells, self._residual, right, self._image)
            scale, square = self._kernels.length(self._residual)
            length = scale * math.sqrt(square)
            size = size or length  # where b is zero, nothing would be within a tolerance relative to it
            goal = max(tol, rtol * size)
            if not quiet:
                print(f"iteration {iterations}: true residual {length:e}")
            if reason := _reason_to_end(length, earlier, goal, iterations >= maxiter):
                break
            # After a near miss it aims lower, and never for more digits than the type has.
            aim = max(goal if earlier == math.inf else goal / 4, length * float(np.finfo(x.dtype.numpy).eps)) / scale
            self._kernels.begin(self._residual, self._correction, space.state, scale, square, aim**2)
            steps = self._iterate(iterations, maxiter, scale, quiet)
            if not steps or not math.isfinite(space.length(self._correction)):
                reason = "breakdown"
                break
            self._kernels.add(cells, x, scale, self._correction)
            iterations, earlier = iterations + steps, length
        return SolveResult(reason == "converged", iterations, length, length / size if size else 0.0, reason)

    def _iterate(self, done: int, maxiter: int, scale: float, quiet: bool) -> int:
        stride = _PLAIN_STEPS if self._precondition is None else _PRECONDITIONED_STEPS
        if current().device.is_host or not quiet:
            stride = 1
        for start in range(done, maxiter, stride):
            for _ in range(min(stride, maxiter - start)):
                self._step()
            state = self._space.state.to_numpy().tolist()
            if not quiet:
                print(f"iteration {start + 1}: residual {scale * math.sqrt(state[SQUARE]):e}")
            if not state[RUNNING]:
                return int(state[ITERATIONS])
        return maxiter - done


def _reason_to_end(length: float, earlier: float, goal: float, is_out_of_steps: bool) -> str | None:
    if not math.isfinite(length):
        return "breakdown"
    if length <= goal:
        return "converged"
    return "maxiter" if is_out_of_steps else "stalled" if length > _PROGRESS * earlier else None


class ConjugateGradients(Method):
    def _step(self) -> None:
        state = self._space.state
        if self._precondition is not None:
            self._precondition(self._residual, self._guess)
        self._kernels.cg_turn(self._residual, self._direction, self._guess, state, self._precondition is None)
        self._multiply(self._direction, self._image)
        self._kernels.cg_advance(self._residual, self._correction, self._direction, self._image, state)


class StabilisedBiconjugateGradients(Method):
    """It is preconditioned from the right, so its residual is that of the system itself."""

    def __init__(self, space: Workspace, multiply: Product, preconditioner: Product | PoissonMultigrid | None) -> None:
        super().__init__(space, multiply, preconditioner)
        self._shadow, self._second_image = space.zeros("shadow"), space.zeros("second image", is_output=True)
        self._trimmed = None if preconditioner is None else space.zeros("trimmed")

    def _multiplied(self, vector: Any, image: Any) -> Any:
        """Gives the preconditioned vector, of which `image` becomes the product."""
        if self._precondition is not None:
            self._precondition(vector, self._guess)
            self._kernels.copy(self._residual, vector := self._trimmed, self._guess)  # only the unknowns' cells
        self._multiply(vector, image)
        return vector

    def _step(self) -> None:
        state, residual, correction = self._space.state, self._residual, self._correction
        self._kernels.bi_turn(residual, self._shadow, self._direction, self._image, state)
        step = self._multiplied(self._direction, self._image)
        self._kernels.bi_advance(residual, correction, self._shadow, step, self._image, state)
        step = self._multiplied(residual, self._second_image)
        self._kernels.bi_stabilise(residual, correction, step, self._second_image, state)
