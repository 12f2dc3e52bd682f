"""Lets a tape or forward mode stand between a kernel and its calls."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from .._errors import TaichiRuntimeError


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


def refuse_derivatives(what: str) -> None:
    """For library code that a derivative would be lost in."""
    if recording.recorder:
        raise TaichiRuntimeError(
            f"No derivative passes through {what}. Within a Tape or FwdMode, call it from a function that is decorated "
            "with @ti.ad.no_grad, or give it a gradient with @ti.ad.grad_replaced."
        )
