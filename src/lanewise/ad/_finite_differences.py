"""`Tape(grad_check=...)`: runs the tape's steps again from slightly different inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.fields import Field, MatrixField, ScalarField
from .._data.ndarrays import Ndarray
from .._errors import TaichiAssertionError, TaichiRuntimeError
from .._kernel.footprints import WHOLE
from ._journal import Journal, Sweep
from ._places import place_in_tree, place_of_array
from ._recorder import derivative_of

# Rounding spoils the small steps and curvature the large ones, so any one that agrees will do.
_STEPS = 10.0 ** -np.arange(1, 9)
_TOLERANCES = {2: 1e-1, 4: 1e-2, 8: 1e-5}  # by the size of the least precise type


class GradientCheck:
    def __init__(self, loss: Any, inputs: Any) -> None:
        self._loss = loss
        self._inputs: list[Any] = [inputs] if isinstance(inputs, Field | Ndarray) else list(inputs)
        for thing in self._inputs:
            derivative_of(thing, "grad", "item of grad_check")
            if not isinstance(thing, ScalarField | MatrixField | Ndarray):
                raise TaichiRuntimeError("grad_check takes the members of a struct field one by one.")

    def compare(self, journal: Journal, sweep: Sweep) -> None:
        """Along one random direction for each input."""
        for number, (thing, gradient) in enumerate([(thing, thing.grad.to_numpy()) for thing in self._inputs]):
            self._compare_one(journal, sweep, number, thing, gradient)

    def _compare_one(self, journal: Journal, sweep: Sweep, number: int, thing: Any, gradient: np.ndarray) -> None:
        direction = np.random.default_rng(number).uniform(-1, 1, gradient.shape)
        terms = gradient * direction
        if isinstance(thing, Ndarray):
            sweep.protect([(place_of_array(thing._view()), WHOLE)])
        else:
            sweep.protect([(place_in_tree(one._placed(), one._allocation), WHOLE) for one in thing._scalars])

        def loss_at(step: float) -> float:
            journal.rewind(sweep)
            start = thing.to_numpy()
            thing.from_numpy(start + step * direction)
            journal.run_again(sweep)
            loss = self._loss.to_numpy().item()
            journal.rewind(sweep)
            thing.from_numpy(start)
            return loss

        tolerance = _TOLERANCES[min(thing.dtype.size, self._loss.dtype.size)] * np.linalg.norm(terms)
        estimates = []
        for step in _STEPS:
            estimates.append((loss_at(step) - loss_at(-step)) / (2 * step))
            # A step that rounding has swallowed gives 0, which proves nothing once a larger one has given more.
            if abs(estimates[-1] - terms.sum()) <= tolerance and (estimates[-1] or not any(estimates)):
                return
        raise TaichiAssertionError(
            f"The gradient of item {number} of grad_check is wrong. Along a random direction it gives "
            f"{terms.sum():.6g}, and finite differences give {', '.join(f'{each:.6g}' for each in estimates[:4])}."
        )
