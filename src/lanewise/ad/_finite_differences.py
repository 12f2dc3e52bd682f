"""`Tape(grad_check=...)`: runs the tape's calls again from slightly different inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._data.fields import Field, MatrixField, ScalarField
from .._data.ndarrays import Ndarray
from .._data.snodes import root
from .._errors import TaichiAssertionError, TaichiRuntimeError
from ._recorder import derivative_of

# Rounding spoils the small steps and curvature the large ones, so any one that agrees will do.
_STEPS = 10.0 ** -np.arange(1, 9)
_TOLERANCES = {2: 1e-1, 4: 1e-2, 8: 1e-5}  # by the size of the least precise type


def _values(thing: Any) -> np.ndarray:
    return thing.copy() if isinstance(thing, np.ndarray) else thing.to_numpy()


def _restore(saved: Iterable[tuple[Any, np.ndarray]]) -> None:
    for thing, values in saved:
        if not isinstance(thing, np.ndarray):
            thing.from_numpy(values)
        elif thing.flags.writeable:
            thing[...] = values


class GradientCheck:
    def __init__(self, loss: Any, inputs: Any) -> None:
        self._loss = loss
        self._inputs: list[Any] = [inputs] if isinstance(inputs, Field | Ndarray) else list(inputs)
        for thing in self._inputs:
            derivative_of(thing, "grad", "item of grad_check")
            if not isinstance(thing, ScalarField | MatrixField | Ndarray):
                raise TaichiRuntimeError("grad_check takes the members of a struct field one by one.")
        #: Everything that the calls may change, as it was before them.
        self._start: dict[int, tuple[Any, np.ndarray]] = {}

    def begin(self) -> None:
        self._start = {}
        fields = [field for field in root._fields() if field._scalars[0]._derivative_kind is None]
        self.remember([self._loss, *self._inputs, *fields])

    def remember(self, things: Iterable[Any]) -> None:
        for thing in things:
            if isinstance(thing, ScalarField | MatrixField | Ndarray | np.ndarray) and id(thing) not in self._start:
                self._start[id(thing)] = thing, _values(thing)

    def compare(self, run: Callable[[], object]) -> None:
        """Along one random direction for each input. Leaves everything as the tape left it."""
        end = [(thing, _values(thing)) for thing, _ in self._start.values()]
        gradients = [thing.grad.to_numpy() for thing in self._inputs]
        try:
            for number, (thing, gradient) in enumerate(zip(self._inputs, gradients)):
                self._compare_one(run, number, thing, gradient)
        finally:
            _restore(end)

    def _compare_one(self, run: Callable[[], object], number: int, thing: Any, gradient: np.ndarray) -> None:
        direction = np.random.default_rng(number).uniform(-1, 1, gradient.shape)
        terms = gradient * direction

        def loss_at(step: float) -> float:
            _restore([*self._start.values(), (thing, self._start[id(thing)][1] + step * direction)])
            run()
            return self._loss.to_numpy().item()

        tolerance = _TOLERANCES[min(thing.dtype.size, self._loss.dtype.size)] * np.linalg.norm(terms)
        estimates = []
        for step in _STEPS:
            estimates.append((loss_at(step) - loss_at(-step)) / (2 * step))
            # A step that rounding has swallowed gives 0, which proves nothing once a larger one has given more.
            if abs(estimates[-1] - terms.sum()) <= tolerance and (estimates[-1] or not any(estimates)):
                return
        raise TaichiAssertionError(
            f"The gradient of item {number} of grad_check is wrong. Along a random direction it gives "
            f"{terms.sum():.6g}, and finite differences give {', '.join(f'{each:.6g}' for each in estimates[:4])}. "
            "Tape(validation=True) finds values that are overwritten."
        )
