"""The context and the stream that all of a device's work goes to.

The stream is our own, and blocking: it and CUDA's legacy default stream wait for each other. But only the legacy
stream is also ordered with the blocking streams of other libraries. So once any memory is shared with one of those,
the work moves there.
"""

from __future__ import annotations

import functools
from typing import Any

from cuda.bindings import driver

from ..interface import DEFAULT_STREAM
from .driver import checked


@functools.cache
def _context_and_stream(gpu: int) -> tuple[Any, Any]:
    """Other libraries use the primary context too. It is never released, since starting one takes long."""
    context = checked(driver.cuDevicePrimaryCtxRetain(gpu))
    checked(driver.cuCtxSetCurrent(context))
    return context, checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_DEFAULT))


class Queue:
    def __init__(self, gpu: Any) -> None:
        self.context, self.stream = _context_and_stream(int(gpu))
        #: The lists of active cells that no task has dirtied since they were brought up to date.
        self.fresh_lists: set[object] = set()

    def enter(self) -> Any:
        """Gives the stream. Any thread may call, and another library may have switched this thread's context."""
        checked(driver.cuCtxSetCurrent(self.context))
        return self.stream

    def move_to_legacy_stream(self) -> None:
        self.stream = driver.CUstream(DEFAULT_STREAM)  # 0 would be each thread's own, under an option of the bindings
