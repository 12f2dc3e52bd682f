"""Warns when a kernel runs with a frozen value that the program has since replaced.

To compare the values at each launch would slow it. So the entry's routes expire, and are renewed after a comparison.
"""

from __future__ import annotations

import functools
import sys
from time import perf_counter

from .._frontend.frozen import Binding, Frozen, definitions
from .._frontend.tracer import warn

#: A specialisation's first launches are all compared.
_FIRST_LAUNCHES = 32
#: The share of the program's time that later comparisons may take, and the most launches between two.
_SHARE, _MOST_LAUNCHES = 0.002, 10_000
#: Seconds that the rest of a route's renewal takes.
_RENEWAL = 3e-6


class Watch:
    """Over the frozen values of one specialisation."""

    def __init__(self, kernel: str, frozen: Frozen, warned: set[str]) -> None:
        """`warned` has the names that any specialisation of the kernel has warned of."""
        self._kernel, self.frozen, self._warned = kernel, frozen, warned
        self._comparisons, self._launches, self._last = 0, 0, 0.0
        _follow_cells()

    def compare(self) -> int:
        """Gives the number of launches that may follow this one without a comparison."""
        if not len(self.frozen):
            return sys.maxsize
        begin = perf_counter()
        if changed := [one for one in self.frozen.changed() if one.name not in self._warned]:
            self._warned.update(one.name for one in changed)
            warn(_warning(self._kernel, changed))
        end = perf_counter()
        self._comparisons += 1
        if self._comparisons > _FIRST_LAUNCHES:
            interval = max(begin - self._last, 1e-9) / (self._launches + 1)
            launches = min(int((end - begin + _RENEWAL) / _SHARE / interval), 2 * self._launches + 2, _MOST_LAUNCHES)
            self._launches = launches & ~1  # an odd period, or two fields that swap at each launch would look settled
        self._last = end
        return self._launches


def _warning(kernel: str, changed: list[Binding]) -> str:
    remedies = dict.fromkeys(
        "Pass a field that changes as a ti.template() argument, or move its values with copy_from."
        if one.is_field
        else "Pass a function that changes as a ti.template() argument."
        if one.is_function
        else "Pass a value that changes as an argument, or keep it in a field."
        for one in changed
    )
    names = list(dict.fromkeys(one.name for one in changed))
    subject, values = (f"{names[0]} has", "value") if len(names) == 1 else (f"{' and '.join(names)} have", "values")
    return (
        f"{subject} changed since the kernel {kernel} was compiled, and the kernel still uses the old {values}. "
        + " ".join(remedies)
    )


def _follow_cells() -> None:
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        _register(shell)


@functools.cache
def _register(shell: object) -> None:
    """In IPython and Jupyter, the first launch in each cell is compared."""
    if events := getattr(shell, "events", None):
        events.register("pre_execute", definitions.alert)
