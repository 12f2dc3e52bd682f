"""What `ti.profiler` reports: the times of commands, under `kernel_profiler=True`, and those of compilations."""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .commands import Command, Launch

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

    @contextmanager
    def timing(self) -> Iterator[None]:
        begin = time.perf_counter()
        yield
        self.add(time.perf_counter() - begin)


@dataclass
class CompileTimes:
    tracing: Tally = field(default_factory=Tally)
    #: From the trace to code that is ready to run.
    loading: Tally = field(default_factory=Tally)
    #: How often no cache had that code.
    compilations: int = 0


class Timings:
    def __init__(self) -> None:
        #: By the kernel's name.
        self.launches: dict[str, Tally] = defaultdict(Tally)
        self.trace: deque[tuple[str, float]] = deque(maxlen=MOST_TRACED)
        #: By the kind of command.
        self.transfers: dict[str, Tally] = defaultdict(Tally)
        #: By the kernel's name.
        self.compilations: dict[str, CompileTimes] = defaultdict(CompileTimes)

    def add(self, command: Command, seconds: float) -> None:
        if isinstance(command, Launch):
            name = command.bound.artifact.name
            self.launches[name].add(seconds)
            self.trace.append((name, seconds))
        else:
            self.transfers[type(command).__name__.removesuffix("Scalars").lower()].add(seconds)
