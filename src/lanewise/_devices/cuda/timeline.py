"""Times tasks with CUDA's events, which are read when the GPU has passed them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from ..timeline import GpuTimeline, Report
from .driver import checked
from .queue import Queue

#: The commands between two looks at how far the GPU has come. The driver limits how far behind it can be.
_COMMANDS_PER_LOOK = 32


class CudaTimeline(GpuTimeline[Any]):
    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self._queue, self._commands = queue, 0
        #: Every event, and those that can be recorded again.
        self._events: list[Any] = []
        self._free: list[Any] = []
        self._begun: Any = None
        #: The last event that was read, and its time.
        self._latest: tuple[Any, float] = None, 0.0

    def begin_task(self) -> None:
        self._begun = self._mark()

    def end_task(self, number: int) -> None:
        self._marks.append((number, self._begun, self._mark()))

    def transfer(self, run: Callable[[], None], report: Report) -> None:
        self._queue.enter()
        super().transfer(run, report)

    def _mark(self) -> Any:
        """The context is current."""
        if not self._free:
            self._events.append(checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DEFAULT)))
            self._free.append(self._events[-1])
        event = self._free.pop()
        checked(driver.cuEventRecord(event, self._queue.stream))
        return event

    def _collect_if_cheap(self) -> None:
        self._commands += 1
        if self._commands % _COMMANDS_PER_LOOK == 0:
            self.settle()

    def settle(self) -> None:
        self._queue.enter()
        while self._pending:
            report, marks = self._pending[0]
            if marks and not _has_passed(marks[-1][2]):
                return
            self._pending.popleft()
            report([(number, self._read(begin), self._read(end)) for number, begin, end in marks])

    def _read(self, event: Any) -> float:
        """From the event before, since the driver gives an f32, which would be too coarse from a distant one."""
        earlier, seconds = self._latest
        if earlier is not None:
            seconds += max(checked(driver.cuEventElapsedTime(earlier, event)), 0.0) / 1e3
        self._latest = event, seconds
        if earlier is not None:
            self._free.append(earlier)
        return seconds

    def close(self) -> None:
        """It checks nothing, since every call fails after a fault."""
        driver.cuCtxSetCurrent(self._queue.context)
        for event in self._events:
            driver.cuEventDestroy(event)
        self._events, self._free, self._latest = [], [], (None, 0.0)
        self._pending.clear()


def _has_passed(event: Any) -> bool:
    result = driver.cuEventQuery(event)
    if result[0] is driver.CUresult.CUDA_ERROR_NOT_READY:
        return False
    checked(result)
    return True
