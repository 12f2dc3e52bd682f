"""The times of tasks, which generated code leaves in the launch's meter."""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Callable

import numpy as np

from ..._passes.profiling.meter import BEGIN, END, WORDS
from ..timeline import Report, Timeline


def _seconds_per_tick() -> float:
    frequency = ctypes.c_int64(10**9)
    if sys.platform == "win32":
        ctypes.CDLL("kernel32").QueryPerformanceFrequency(ctypes.byref(frequency))
    return 1 / frequency.value


class CpuTimeline(Timeline):
    def __init__(self) -> None:
        self._tick = _seconds_per_tick()

    def launch(self, run: Callable[[], None], meter: np.ndarray | None, report: Report) -> None:
        """Only differences of that clock are used, since it need not be Python's."""
        assert meter is not None
        start, tick = time.perf_counter(), self._tick
        run()
        words = meter.view(np.int64).tolist()
        first, pairs = words[BEGIN], enumerate(zip(words[BEGIN::WORDS], words[END::WORDS]))
        report([(n, start + (begin - first) * tick, start + (end - first) * tick) for n, (begin, end) in pairs if end])
