"""Estimates how long dispatches take, so that a batch ends well before a watchdog would kill it.

The host sees only how long a whole stretch of work took, from its first command to the wait that ends it. Each task
is charged with all of that time, which is never too little. Being too much costs a few submissions in a long stretch.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Sequence

#: The seconds that are assumed of a task until it has been timed.
UNTIMED = 0.05


class Cost:
    """Of one task's dispatches."""

    def __init__(self) -> None:
        self.seconds = UNTIMED
        #: Since the last wait.
        self.dispatches = 0
        self._sizes: Sequence[int] = ()
        self._largest: Sequence[int] = ()
        self._limits: Sequence[int] = ()

    def resize(self, sizes: Sequence[int]) -> None:
        """Takes the magnitudes of the integer arguments. Any may be a trip count, so growth voids the timing."""
        self._sizes, self._largest = sizes, list(map(max, sizes, self._largest or sizes))
        if any(map(operator.gt, sizes, self._limits)):
            self.seconds = max(self.seconds, UNTIMED)

    def charge(self, seconds: float) -> None:
        self.seconds, self.dispatches = seconds / self.dispatches, 0
        self._limits, self._largest = [2 * size for size in self._largest or self._sizes], ()


class Stopwatch:
    """Times the work between two waits."""

    def __init__(self) -> None:
        self._costs: list[Cost] = []
        self._start = 0.0

    def add(self, cost: Cost) -> None:
        """At a task's first dispatch since the last wait."""
        if not self._costs:
            self._start = time.perf_counter()
        self._costs.append(cost)

    @property
    def expected(self) -> float:
        return sum([cost.seconds * cost.dispatches for cost in self._costs])

    def stop(self) -> None:
        costs, self._costs, seconds = self._costs, [], time.perf_counter() - self._start
        for cost in costs:
            cost.charge(seconds)
