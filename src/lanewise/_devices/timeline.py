"""How a device tells the profiler when its work ran, without making the host wait for it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

#: A task's position in its artifact, and when it began and ended, in seconds on the device's clock.
Span = tuple[int, float, float]
#: Takes the spans of one command, once they are known.
Report = Callable[[list[Span]], None]
Mark = TypeVar("Mark")


class Timeline(ABC):
    """Commands are reported in the order in which they came."""

    @abstractmethod
    def launch(self, run: Callable[[], None], meter: np.ndarray | None, report: Report) -> None:
        """`meter` has the bytes of the launch's meter, if the host can address them. A skipped task has no span."""

    def transfer(self, run: Callable[[], None], report: Report) -> None:
        """It has one span."""
        on_host_clock(run, report)

    def settle(self) -> None:  # noqa: B027
        """Reports all that is left. The device is idle."""


def on_host_clock(run: Callable[[], None], report: Report) -> None:
    begin = time.perf_counter()
    run()
    report([(0, begin, time.perf_counter())])


class GpuTimeline(Timeline, Generic[Mark]):
    """Puts marks among a GPU's commands, and reads their times when the GPU has passed them."""

    def __init__(self) -> None:
        self._pending: deque[tuple[Report, list[tuple[int, Mark, Mark]]]] = deque()
        #: Those of the command that is being made. Its launcher adds a pair around each task.
        self._marks: list[tuple[int, Mark, Mark]] = []

    def launch(self, run: Callable[[], None], meter: np.ndarray | None, report: Report) -> None:
        self._collect_if_cheap()
        marks: list[tuple[int, Mark, Mark]] = []
        self._marks = marks
        try:
            run()
        except BaseException:
            if marks:  # Ctrl-C comes when the launch has been made
                self._pending.append((report, marks))
            raise
        self._pending.append((report, marks))

    def transfer(self, run: Callable[[], None], report: Report) -> None:
        self._collect_if_cheap()
        begin = self._mark()
        run()
        self._pending.append((report, [(0, begin, self._mark())]))

    @abstractmethod
    def _mark(self) -> Mark: ...

    @abstractmethod
    def _collect_if_cheap(self) -> None:
        """Keeps the marks of a long run from piling up."""
