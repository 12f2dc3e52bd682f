"""Finds the number of threads that pays for each loop of a short batch, by timing the batch's real runs.

The generated code guesses from the amount of work. What more threads cost, in cache lines that change hands and in
private copies to merge, depends on the machine. Any number of threads gives a right result.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Generator, Sequence

from ..._passes.cpu.schedule import SCALE_UNIT

#: In seconds for each launch. Longer ones keep all threads busy, and shorter ones cannot be timed.
_TUNED = 1e-5, 2e-3
#: The runs before the first search. The rests between searches grow fourfold.
_FIRST_REST, _LONGEST_REST = 16, 1 << 16
#: Runs with each of two settings in a comparison, and what a new one has to gain.
_SAMPLES, _GAIN = 4, 0.95

#: Of a loop: the threads that the generated code would take, and the most that it may get.
Limits = tuple[int, int]
#: It is sent the seconds of each run, and gives the number of runs to pass without timing them.
Search = Generator[int, float, None]


def search(limits: Callable[[], Sequence[Limits]], launches: int, apply: Callable[[Sequence[int]], None]) -> Search:
    """`limits` are those of the latest run. `apply` takes the scale of each loop's threads."""

    def use(threads: list[int]) -> None:
        apply([count * SCALE_UNIT // usual for count, (usual, _) in zip(threads, loops)])

    def seconds_with(threads: list[int]) -> Generator[int, float, float]:
        use(threads)
        yield 0  # the data is still in other caches
        return (yield 0)

    def is_better(trial: list[int], current: list[int]) -> Generator[int, float, bool]:
        ratios = []
        for _ in range(_SAMPLES):
            ratios.append((yield from seconds_with(trial)) / max((yield from seconds_with(current)), 1e-9))
            if ratios[-1] > 1.1:
                return False
        return statistics.median(ratios) < _GAIN

    rest, best, loops = _FIRST_REST, list[int](), list[Limits]()
    while True:
        seconds = yield rest
        rest = min(max(4 * rest, 1024), _LONGEST_REST)
        if (now := list(limits())) != loops:
            loops, best = now, [usual for usual, _ in now]
        numbers = range(len(loops))
        choices = [numbers, *([number] for number in numbers if len(loops) > 1)]
        # All together first, since loops that hand data on are quicker with equal shares.
        for chosen in choices if _TUNED[0] < seconds / launches < _TUNED[1] else ():
            for factor in (0.5, 2):
                start = best
                while (trial := _scaled(best, chosen, factor, loops)) != best and (yield from is_better(trial, best)):
                    best = trial
                if best is not start:
                    break
        use(best)


def _scaled(threads: list[int], chosen: Sequence[int], factor: float, loops: Sequence[Limits]) -> list[int]:
    return [
        min(math.ceil(count * factor), most) if number in chosen else count
        for number, (count, (_, most)) in enumerate(zip(threads, loops))
    ]
