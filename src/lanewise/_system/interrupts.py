"""Holds Ctrl-C back while Python feeds a GPU, where it would leave a kernel or a batch of commands half made."""

from __future__ import annotations

import _signal  # the wrappers in `signal` convert to enums, which takes longer than a launch
import threading
from collections.abc import Callable
from typing import Any


def uninterrupted(function: Callable[..., None]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        handler = _signal.getsignal(_signal.SIGINT)
        if not callable(handler) or threading.get_ident() != threading.main_thread().ident:
            return function(*args)  # no handler can run in it
        pending: list[tuple[Any, ...]] = []
        _signal.signal(_signal.SIGINT, lambda *received: pending.append(received))
        try:
            function(*args)
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if pending:
                handler(*pending.pop())

    return call
