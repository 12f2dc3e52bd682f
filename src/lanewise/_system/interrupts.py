"""Holds Ctrl-C back while Python feeds a GPU, where it would leave a kernel or a batch of commands half made."""

from __future__ import annotations

import _signal  # the wrappers in `signal` convert to enums, which takes longer than a launch
import threading
from collections.abc import Callable
from typing import Any


class _Holder:
    """The handler for the time being."""

    def __init__(self) -> None:
        self.received: list[tuple[Any, ...]] = []

    def __call__(self, *arguments: Any) -> None:
        self.received.append(arguments)


def is_held_back() -> bool:
    return type(_signal.getsignal(_signal.SIGINT)) is _Holder


def uninterrupted(function: Callable[..., None]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        handler = _signal.getsignal(_signal.SIGINT)
        if type(handler) is _Holder or not callable(handler) or threading.get_ident() != threading.main_thread().ident:
            return function(*args)  # no handler can raise in it
        _signal.signal(_signal.SIGINT, holder := _Holder())
        try:
            function(*args)
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if holder.received:
                handler(*holder.received.pop())

    return call
