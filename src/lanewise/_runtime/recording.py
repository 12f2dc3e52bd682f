"""Lets a tape read a thread's commands, and forward mode or validation put another kernel in the place of each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

from .._errors import TaichiRuntimeError
from .commands import Command


class Recorder(Protocol):
    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        """What is to be called in the kernel's place, if anything."""

    def read(self, command: Command) -> None:
        """Is called with each command that this thread submits, before it runs."""


class Capturer(Protocol):
    """Takes over a thread's calls of kernels and its commands while a function is captured."""

    def launch(self, kernel: Any, arguments: Sequence[Any]) -> None: ...

    def submit(self, command: Command) -> Any: ...

    def refuse(self, what: str) -> NoReturn: ...


class _Recording(threading.local):
    recorder: Recorder | None = None
    capturer: Capturer | None = None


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
