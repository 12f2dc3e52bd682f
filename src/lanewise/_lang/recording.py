"""Lets a tape or forward mode stand between a kernel and its calls."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol


class Recorder(Protocol):
    def launch(self, kernel: Any, args: Sequence[Any]) -> Any:
        """Run the kernel, or one that stands in for it."""


class _Recording(threading.local):
    recorder: Recorder | None = None


recording = _Recording()


@contextmanager
def paused() -> Iterator[None]:
    recorder, recording.recorder = recording.recorder, None
    try:
        yield
    finally:
        recording.recorder = recorder
