"""For solvers: a linear map that was given as kernels, and its transpose from their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._data.fields import Field
from .._layout.tree import Leaf
from .._runtime.context import current
from ._calls import CallStep, ReadStep
from ._journal import Journal, Sweep
from ._places import Store
from ._steps import LaunchStep, WriteStep
from ._variants import Wanted, variants_of


class Transpose:
    def __init__(self, call: CallStep, source: Field, target: Field) -> None:
        """The call has set `target` from `source`, and both have gradients. All else that it reads is a constant."""
        self._source, self._target = source, target
        written = {place for step in call.steps for place, _ in step.accesses()[1]}
        leaves = {place.key for place in written if isinstance(place.key, Leaf)} | {*source._leaves()}
        self._steps: list[LaunchStep | WriteStep] = []
        for step in [one for one in call.steps if not isinstance(one, ReadStep)]:
            if isinstance(step, LaunchStep):
                only = frozenset(leaves | {number for number, array in enumerate(step.arrays) if array in written})
                found = step.variants.owner()
                assert found is not None
                step = LaunchStep(variants_of(found, Wanted(1, only)), step.values, step.views, step.arrays)
            self._steps.append(step)

    def multiplier(self) -> Callable[[Any, Any], None]:
        """Gives a function like a `LinearOperator`'s. Memory must be as it was for the call."""
        store = Store(current().stream)
        journal, sweep = Journal(store, math.inf, math.inf), Sweep(store, (), lambda: None)
        journal.sweep = sweep
        for step in self._steps:
            journal.add(step)
        sweep.close()

        def multiply(vector: Any, product: Any) -> None:
            self._source.grad.fill(0)
            self._target.grad.copy_from(vector)
            journal.undo(back := Sweep(store, (), lambda: None))
            back.close()
            self._target.grad.fill(0)
            product.copy_from(self._source.grad)

        return multiply
