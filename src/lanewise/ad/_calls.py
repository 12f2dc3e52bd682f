"""The step of a call whose gradient is given by hand."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from .._kernel.footprints import WHOLE, Box, contains, meet
from ._journal import Checkpoint, Journal, Kept, Step, Sweep
from ._places import Place
from ._steps import LaunchStep, WriteStep, own_areas, pieces_of
from ._variants import Areas


class ReadStep(Step):
    """From Python. Only such a call needs to know of it."""

    def __init__(self, areas: Areas) -> None:
        self._areas = areas

    def accesses(self) -> tuple[Areas, ...]:
        return self._areas, ()

    def inputs(self) -> Areas:
        return self._areas

    def forward(self, journal: Journal) -> None:
        pass


class CallStep(Step):
    """The gradient finds what the call read as it was when it was read, and the rest as the call left it.

    What the call wrote and then read itself is taken for scratch space, which the gradient fills again if it needs it.
    """

    def __init__(self, gradient: Callable[[], Any], rewritten: Counter[tuple[Place, Box]], is_ours: bool) -> None:
        """`rewritten` counts the tape's calls that write each area. A gradient that `is_ours` repeats all writes."""
        self._gradient, self._rewritten, self._is_ours = gradient, rewritten, is_ours
        self.steps: list[LaunchStep | WriteStep | ReadStep] = []
        self._inputs, self._written, self._results = (defaultdict[Place, set[Box]](set) for _ in range(3))
        self._areas: list[tuple[Place, Box]] = []

    def run_part(self, step: LaunchStep | WriteStep | ReadStep, journal: Journal) -> Any:
        self.steps.append(step)
        reads, writes = step.accesses()
        for place, box in own_areas(step.inputs()):
            if around := {other for other in self._written.get(place, ()) if contains(other, box, place.whole)}:
                self._results[place] -= around
            elif not place.is_adjoint:
                self._inputs[place].add(box)
                journal.need([(place, box)])
        spoilt = set()
        for place, box in own_areas(writes):
            self._written[place].add(box)
            self._results[place].add(box)
            if any(meet(box, other) for other in self._inputs.get(place, ())):
                spoilt.add(place.branch or place)
        earlier, result = len(journal.saves), step.forward(journal)
        for saved in journal.saves[earlier:]:
            saved.is_input = saved.place in spoilt
        journal.need_foreign(pieces_of(reads))
        return result

    def finish(self, journal: Journal) -> None:
        journal.need([(place, box) for place, boxes in self._results.items() for box in boxes if not place.is_adjoint])
        if not journal.sweep:
            self._areas = [
                (place, box) for place, boxes in self._written.items() for box in boxes if not place.is_adjoint
            ]
            self._rewritten.update(self._areas)
        for boxes in (self._inputs, self._written, self._results):
            boxes.clear()

    def forward(self, journal: Journal) -> None:
        steps, self.steps = self.steps, []
        for step in steps:
            self.run_part(step, journal)
        self.finish(journal)

    def backward(self, kept: Kept, sweep: Sweep) -> None:
        sweep.show(kept.snapshots[::-1])
        sweep.restore([saved for saved in kept.saves if saved.is_input])
        # To compute again what only this call has written changes nothing.
        sweep.protect([area for area in self._areas if self._is_ours or self._rewritten[area] > 1])
        # The program's own gradient knows only each field's `grad`.
        branches, twins = Checkpoint(sweep.store), () if self._is_ours else sweep.twins
        for twin in twins:
            for place in twin.gradient_places():
                branches.cover(place, WHOLE)
                sweep.protect([(place, WHOLE)])
            twin.give_gradients(replaces=True)
        self._gradient()
        for twin in twins:
            twin.take_gradients()
        sweep.restore(branches.saves.values())
        sweep.restore(kept.saves)
