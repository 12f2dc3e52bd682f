"""For solvers: a linear map that was given as kernels, and its transpose from their gradients."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

from .._data.fields import Field, MatrixField, ScalarField
from .._layout.tree import Leaf
from .._runtime.context import current
from ._calls import CallStep, ReadStep
from ._journal import Journal, Sweep
from ._places import Store
from ._reverse import Reverse
from ._steps import LaunchStep, WriteStep
from ._twins import needs_twin, twin_of
from ._variants import Wanted, variants_of

_twin_views: weakref.WeakKeyDictionary[Field, Field] = weakref.WeakKeyDictionary()


def gradient_on_tape(tape: Reverse, vector: Any) -> Any:
    """What holds the gradient of a field or an ndarray on the way back. For a sparse field that is not its `grad`."""
    if not (isinstance(vector, Field) and needs_twin(vector._scalars[0].grad)):
        return vector.grad
    twins = [twin_of(scalar._placed(), scalar._allocation, "grad") for scalar in vector._scalars]
    tape._twins |= dict.fromkeys(twins)
    if vector not in _twin_views:
        scalars = [ScalarField(own.dtype, own._name) for own in vector._scalars]
        for view, own, twin in zip(scalars, vector._scalars, twins):
            view._leaf, view._allocation = twin.leaves[own._placed()], twin.allocation
            view._component, view._offset = own._component, own._offset
        _twin_views[vector] = MatrixField(vector._type, scalars) if isinstance(vector, MatrixField) else scalars[0]
    return _twin_views[vector]


class Transpose:
    def __init__(self, tape: Reverse, call: CallStep, source: Any, target: Any) -> None:
        """The call has set `target` from `source`, and both have gradients. All else that it reads is a constant."""
        self._source, self._target = gradient_on_tape(tape, source), gradient_on_tape(tape, target)
        written = {place for step in call.steps for place, _ in step.accesses()[1]} | {tape._place_of(source)}
        leaves = {place.key for place in written if isinstance(place.key, Leaf)}
        self._steps: list[LaunchStep | WriteStep] = []
        for step in [one for one in call.steps if not isinstance(one, ReadStep)]:
            if isinstance(step, LaunchStep):
                only = frozenset(leaves | {number for number, array in enumerate(step.arrays) if array in written})
                found = step.variants.owner()
                assert found is not None
                step = LaunchStep(variants_of(found, Wanted(1, only)), step.values, step.views, step.arrays)
            self._steps.append(step)

    def multiplier(self, copy: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
        """Gives a function like a `LinearOperator`'s. Memory must be as it was for the call.

        `copy(target, source)` copies the unknowns' cells.
        """
        store = Store(current().stream)
        journal, sweep = Journal(store, math.inf, math.inf), Sweep(store, (), lambda: None)
        journal.sweep = sweep
        for step in self._steps:
            journal.add(step)
        sweep.close()

        def multiply(vector: Any, product: Any) -> None:
            self._source.fill(0)
            copy(self._target, vector)
            journal.undo(back := Sweep(store, (), lambda: None))
            back.close()
            self._target.fill(0)
            copy(product, self._source)

        return multiply
