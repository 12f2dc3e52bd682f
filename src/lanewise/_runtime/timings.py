"""Sums of times, and the times of compilations, which are always measured. `profile.py` has those of commands."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

#: The latest compilations of each kernel that a trace can show.
_MOST_SPANS = 64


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


@dataclass
class Phase(Tally):
    """A part of compiling."""

    #: When the latest began and ended.
    spans: list[tuple[float, float]] = field(default_factory=list)

    @contextmanager
    def timing(self) -> Iterator[None]:
        begin = time.perf_counter()
        yield
        self.spans.append((begin, end := time.perf_counter()))
        del self.spans[:-_MOST_SPANS]
        self.add(end - begin)


@dataclass
class CompileTimes:
    tracing: Phase = field(default_factory=Phase)
    #: From the trace to code that is ready to run.
    loading: Phase = field(default_factory=Phase)
    #: How often no cache had that code.
    compilations: int = 0


class Timings:
    def __init__(self) -> None:
        #: By the kernel's name.
        self.compilations: dict[str, CompileTimes] = defaultdict(CompileTimes)
