"""Times tasks with timestamp queries. Metal has those only at the ends of a pass, so each task gets a pass."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._system.interrupts import uninterrupted
from ..timeline import GpuTimeline, Report
from . import native
from .gpu import Gpu

#: The queries in a set, which is the most that wgpu allows. Metal allows only a few dozen sets.
QUERIES, _MOST_SETS = 4096, 16


class WgpuTimeline(GpuTimeline[int]):
    """A mark is the number of a query, counted through all sets."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._gpu, self._used = gpu, 0
        self._sets: list[Any] = []
        self._resolved = gpu.create_buffer(8 * QUERIES, "QUERY_RESOLVE|COPY_SRC")
        self._period = native.timestamp_period(gpu.device)
        #: The first tick that was read, and the latest time.
        self._origin, self._latest = 0, 0.0

    def dispatch(self, number: int, *arguments: Any) -> None:
        """As `Gpu.dispatch`, for the task of this number. The caller holds Ctrl-C back."""
        self._gpu.make_time_for(arguments[-1])
        self._begin_pass()
        self._gpu.dispatch(*arguments)
        self._gpu.complete_pass()
        self._marks.append((number, self._used - 2, self._used - 1))

    def _begin_pass(self) -> None:
        position, first = divmod(self._used, QUERIES)
        if position == len(self._sets):
            self._sets.append(self._gpu.device.create_query_set(type="timestamp", count=QUERIES))
        self._gpu.begin_timed_pass(self._sets[position], first)
        self._used += 2

    @uninterrupted
    def _add_empty_pass(self) -> None:
        self._begin_pass()
        self._gpu.complete_pass()

    def _mark(self) -> int:
        self._add_empty_pass()
        return self._used - 1

    def transfer(self, run: Callable[[], None], report: Report) -> None:
        super().transfer(run, report)
        self._gpu.submit()  # or its time would last until the next batch

    def _collect_if_cheap(self) -> None:
        """When the GPU is idle, or when the host is so far ahead that it is about to wait anyway."""
        is_cheap = self._gpu.is_idle or self._gpu.is_far_ahead
        if self._used >= QUERIES * (0.5 if is_cheap else _MOST_SETS):
            self._gpu.synchronize()
            self.settle()

    def settle(self) -> None:
        ticks = np.empty(self._used, np.uint64)
        for queries, start in zip(self._sets, range(0, self._used, QUERIES)):
            part, encoder = ticks[start : start + QUERIES], self._gpu.device.create_command_encoder()
            encoder.resolve_query_set(queries, 0, len(part), self._resolved, 0)
            self._gpu.submit_encoder(encoder)
            self._gpu.read(self._resolved, 0, part.view(np.uint8))
        self._report([self._seconds(tick) for tick in ticks.tolist()])

    def _seconds(self, tick: int) -> float:
        """Metal gives 0 or all ones for a sample that it did not take."""
        if 0 < tick < 2**64 - 1:
            self._origin = self._origin or tick
            self._latest = (tick - self._origin) * self._period
        return self._latest

    @uninterrupted
    def _report(self, times: list[float]) -> None:
        self._used = 0
        while self._pending:
            report, marks = self._pending.popleft()
            report([(number, times[begin], max(times[begin], times[end])) for number, begin, end in marks])


class WaitingTimeline(GpuTimeline[float]):
    """For a device with no timestamps. The host waits around each task, and reads its own clock."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._gpu = gpu

    def dispatch(self, number: int, *arguments: Any) -> None:
        begin = self._mark()
        self._gpu.dispatch(*arguments)
        self._marks.append((number, begin, self._mark()))

    def _mark(self) -> float:
        self._gpu.synchronize()
        return time.perf_counter()

    def settle(self) -> None:
        while self._pending:
            report, spans = self._pending.popleft()
            report(spans)

    _collect_if_cheap = settle
