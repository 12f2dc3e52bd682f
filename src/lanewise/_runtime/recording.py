"""Lets a tape take over a thread's launches and writes, and forward mode put another kernel in the place of each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn, Protocol

from .commands import Assignment, Command, Launch


class Recorder(Protocol):
    #: Whether derivatives pass through `from_torch` and `to_torch`.
    follows_tensors: bool

    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        """What is to be called in the kernel's place, if anything."""

    def take(self, command: Launch | Assignment) -> Any:
        """Runs it, and gives its result. Meanwhile the thread has no recorder."""

    def note_read(self, target: Any, cell: tuple[int, ...]) -> None:
        """Python reads a field or an ndarray: one cell, counted from 0, or else all."""

    def watch(self, viewed: Any) -> None:
        """A field or an ndarray has got a view, through which it may be written."""


class Capturer(Protocol):
    """Takes over a thread's calls of kernels and its commands while a function is captured."""

    def launch(self, kernel: Any, arguments: Sequence[Any]) -> None: ...

    def submit(self, command: Command) -> Any: ...

    def refuse(self, what: str) -> NoReturn: ...


class _Recording(threading.local):
    recorder: Recorder | None = None
    is_paused = False
    capturer: Capturer | None = None


recording = _Recording()


@contextmanager
def recorded_by(recorder: Recorder | None, is_paused: bool = False) -> Iterator[None]:
    earlier = recording.recorder, recording.is_paused
    recording.recorder, recording.is_paused = recorder, is_paused
    try:
        yield
    finally:
        recording.recorder, recording.is_paused = earlier


def paused() -> AbstractContextManager[None]:
    """No derivative passes through what is launched meanwhile. A tape still keeps what that overwrites."""
    return recorded_by(recording.recorder, True)


def is_differentiated() -> bool:
    return recording.recorder is not None and not recording.is_paused
