"""What the user does in a window: the events that wait to be read, the keys that are held, and the cursor."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from typing import Protocol

from .constants import PRESS, RELEASE

#: A program need not read its events, so the oldest are dropped beyond this many.
_QUEUE_LENGTH = 4096


@dataclass
class Event:
    """A key or a mouse button, and whether it was `PRESS` or `RELEASE`."""

    key: str = ""
    type: str = PRESS


class Listener(Protocol):
    def on_key(self, key: str, is_down: bool) -> None: ...

    def on_cursor(self, x: float, y: float) -> None:
        """From (0, 0) at the lower left corner to (1, 1)."""

    def on_wheel(self, x: float, y: float) -> None: ...

    def on_character(self, code: int) -> None: ...


class Input:
    """A screen tells it what happens, and it tells the widgets."""

    def __init__(self) -> None:
        self.events: collections.deque[Event] = collections.deque(maxlen=_QUEUE_LENGTH)
        self.held: set[str] = set()
        self.cursor = (0.0, 0.0)
        self.wants_to_close = False
        self.listeners: list[Listener] = []

    def on_key(self, key: str, is_down: bool) -> None:
        (self.held.add if is_down else self.held.discard)(key)
        self.events.append(Event(key, PRESS if is_down else RELEASE))
        for listener in self.listeners:
            listener.on_key(key, is_down)

    def on_cursor(self, x: float, y: float) -> None:
        self.cursor = x, y
        for listener in self.listeners:
            listener.on_cursor(x, y)

    def on_wheel(self, x: float, y: float) -> None:
        for listener in self.listeners:
            listener.on_wheel(x, y)

    def on_character(self, code: int) -> None:
        for listener in self.listeners:
            listener.on_character(code)

    def take(self, tag: str | None, most: int | None = None) -> list[Event]:
        """The oldest events of one type, or of both. The others go on waiting."""
        if tag not in (None, PRESS, RELEASE):
            raise ValueError(f"The tag of an event is ti.ui.PRESS, ti.ui.RELEASE or None, not {tag!r}.")
        taken = [event for event in self.events if tag in (None, event.type)][:most]
        for event in taken:
            self.events.remove(event)
        return taken
