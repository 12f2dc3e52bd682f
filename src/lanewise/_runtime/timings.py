"""What `ti.profiler` reports: the times of launches, under `kernel_profiler=True`, and those of compilations."""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._devices.interface import Device

#: The launches that are remembered one by one, so that a long run stays in flat memory.
MOST_TRACED = 100_000


@dataclass
class Tally:
    """In seconds."""

    count: int = 0
    total: float = 0.0
    least: float = math.inf
    most: float = 0.0

    def add(self, seconds: float) -> None:
        self.count, self.total = self.count + 1, self.total + seconds
        self.least, self.most = min(self.least, seconds), max(self.most, seconds)


class Timings:
    def __init__(self) -> None:
        #: By the kernel's name.
        self.launches: dict[str, Tally] = defaultdict(Tally)
        self.trace: deque[tuple[str, float]] = deque(maxlen=MOST_TRACED)
        #: By the kernel's name, and then by the stage.
        self.compilations: dict[str, dict[str, Tally]] = defaultdict(lambda: defaultdict(Tally))

    def timed(self, name: str, launch: Callable[..., None], device: Device) -> Callable[..., None]:
        def timed_launch(*values: object) -> None:
            seconds = device.timed(lambda: launch(*values))
            self.launches[name].add(seconds)
            self.trace.append((name, seconds))

        return timed_launch

    @contextmanager
    def compiling(self, name: str, stage: str) -> Iterator[None]:
        begin = time.perf_counter()
        yield
        self.compilations[name][stage].add(time.perf_counter() - begin)
