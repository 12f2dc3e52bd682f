"""Input events, with Taichi's names for keys, and the state that they add up to."""

import collections
import dataclasses
import enum
from typing import Any

# A program need not read its events, so the oldest are dropped beyond this many.
_QUEUE_LENGTH = 4096

_MODIFIERS = ("Shift", "Control", "Alt")


class EventType(enum.Enum):
    Move = 0
    Press = 1
    Release = 2


class Keys:
    """The values of `Event.key` and `Event.type`. A key that prints is named by its lower-case character."""

    SHIFT, CTRL, ALT = _MODIFIERS
    ESCAPE = "Escape"
    RETURN = "Return"
    TAB = "Tab"
    BACKSPACE = "BackSpace"
    SPACE = " "
    UP = "Up"
    DOWN = "Down"
    LEFT = "Left"
    RIGHT = "Right"
    CAPSLOCK = "Caps_Lock"
    LMB = "LMB"
    MMB = "MMB"
    RMB = "RMB"
    EXIT = "WMClose"
    WHEEL = "Wheel"
    MOVE = "Motion"

    MOTION = EventType.Move
    PRESS = EventType.Press
    RELEASE = EventType.Release


@dataclasses.dataclass
class Event:
    """A press, a release or a motion. `pos` is the cursor's, and `delta` is 120 for a notch of the wheel."""

    type: EventType = Keys.MOTION
    key: str = Keys.MOVE
    pos: tuple[float, float] = (0.0, 0.0)
    delta: tuple[int, int] = (0, 0)
    modifier: list[str] = dataclasses.field(default_factory=list)


class EventFilter:
    """Matches an event by any of several keys, types and `(type, key)` pairs. With none, it matches all."""

    def __init__(self, *e_filter: Any) -> None:
        self._accepted = {tuple(item) if isinstance(item, list) else item for item in e_filter}

    def match(self, e: Event) -> bool:
        """Whether the event is one of those that are wanted."""
        return not self._accepted or not self._accepted.isdisjoint((e.type, e.key, (e.type, e.key)))


class InputState:
    """The events that the program has yet to read, the keys that are held, and the cursor."""

    def __init__(self) -> None:
        self.queue: collections.deque[Event] = collections.deque(maxlen=_QUEUE_LENGTH)
        self.held: set[str] = set()
        self.cursor = (0.0, 0.0)

    def is_pressed(self, key: str) -> bool:
        return not self.held.isdisjoint((key, f"{key}_L", f"{key}_R"))

    def record(self, event: Event) -> None:
        event.modifier = [key for key in _MODIFIERS if self.is_pressed(key)]
        if event.type is Keys.PRESS:
            self.held.add(event.key)
        elif event.type is Keys.RELEASE:
            self.held.discard(event.key)
        self.queue.append(event)
