"""`ti.GUI`: frames, events and widgets, on top of the canvas."""

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from .._errors import TaichiRuntimeError
from . import events, pixels
from .canvas import Canvas
from .notebook import CellPicture, is_in_notebook
from .playback import Pace, Script
from .widgets import Button, Label, Panel, Slider

if TYPE_CHECKING:
    from .window import Window

# A program that never looks at `running` is ended this many frames after its window is closed.
_FRAMES_AFTER_CLOSING = 5

_POLL_SECONDS = 0.005


class GUI(Canvas, events.Keys):
    """A window to draw in. Draw a frame, call `show`, and repeat while `running`.

    In a notebook, `show` draws in the cell's output, and there is no input.
    With `show_gui=False` there is no window and no input, and `show(file)` saves frames.
    With `fast_gui=True` the canvas is not cleared between frames.
    """

    Event = events.Event
    EventFilter = events.EventFilter
    WidgetValue = Label

    def __init__(
        self,
        name: str = "lanewise",
        res: Any = 512,
        background_color: int = 0x000000,
        show_gui: bool = True,
        fullscreen: bool = False,
        fast_gui: bool = False,
    ) -> None:
        super().__init__(res, background_color)
        self.name = name
        self.fast_gui = fast_gui
        self.frame = 0
        self.event: events.Event | Any = None
        #: The most frames that a window shows in a second, or None for no limit.
        self.fps_limit: float | None = 60

        self._script, self._pace = Script(), Pace()
        self._running = True
        self._closed_at_frame: int | None = None
        self._input = events.InputState()
        self._panel = Panel(self.res)
        self._window: Window | None = None
        is_shown = self.get_bool_environ("TI_GUI_SHOW", show_gui) and self._script.frames is None
        self._cell = CellPicture() if is_shown and is_in_notebook() else None
        if is_shown and not self._cell:
            from . import window

            self._window = window.Window(str(name), self.res, self.get_bool_environ("TI_GUI_FULLSCREEN", fullscreen))

    @staticmethod
    def get_bool_environ(key: str, default: bool) -> bool:
        """The environment variable `key`, which is 0 or 1, or `default` where it is not set."""
        text = os.environ.get(key, "").strip()
        if text not in ("", "0", "1"):
            raise ValueError(f"{key} is 0 or 1, not {text!r}.")
        return text == "1" if text else bool(default)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Take the window off the screen. `running` becomes false."""
        self._running, self._cell = False, None
        if self._window:
            self._window.close()
            self._window = None

    @property
    def running(self) -> bool:
        """False once the window has been closed. Set it to false to end the loop, or to true to refuse a closing."""
        return self._running and not self._script.has_ended(self.frame)

    @running.setter
    def running(self, value: bool) -> None:
        self._running = bool(value)
        self._closed_at_frame = None

    def show(self, file: str | os.PathLike[str] | None = None) -> None:
        """Finish a frame: show it, save it to `file` if one is given, and clear the canvas."""
        is_abandoned = self._closed_at_frame is not None and self.frame >= self._closed_at_frame + _FRAMES_AFTER_CLOSING
        if is_abandoned or self._script.has_ended(self.frame):
            self.close()
            raise SystemExit(0)
        if file:
            pixels.save(self.img[:, :, :3], file)
        self._script.save(self.frame, lambda: self.img)
        if self._window or self._cell:
            self._poll()
            self._panel.draw(self, self._input.cursor)
            self._pace.wait(self.fps_limit)
        if self._window:
            self._window.present(self.img)
        elif self._cell:
            self._cell.show(self.img)
        self.frame += 1
        if not self.fast_gui:
            self.clear()

    def _poll(self) -> None:
        for event in self._window.poll() if self._window else ():
            self._input.cursor = event.pos
            if event.key == self.EXIT:
                self._running, self._closed_at_frame = False, self.frame
            for result in self._panel.handle(event):
                self._input.record(result)

    def has_key_event(self) -> bool:
        """Whether an event is waiting to be read."""
        self._poll()
        return bool(self._input.queue)

    def get_key_event(self) -> events.Event:
        """Wait for the next event, and return it."""
        while not self.has_key_event():
            if not self._window:
                raise TaichiRuntimeError("get_key_event would wait for ever: this GUI has no window.")
            time.sleep(_POLL_SECONDS)
        return self._input.queue.popleft()

    def get_events(self, *e_filter: Any) -> Iterator[events.Event]:
        """The waiting events that match any of the keys, types or `(type, key)` pairs. The others are dropped."""
        wanted = events.EventFilter(*e_filter)
        self._poll()
        while self._input.queue:
            event = self._input.queue.popleft()
            if wanted.match(event):
                yield event

    def get_event(self, *e_filter: Any) -> bool:
        """Whether `get_events` has an event. If it does, that event becomes `self.event`."""
        event = next(self.get_events(*e_filter), None)
        self.event = event or self.event
        return event is not None

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of these keys or mouse buttons is held."""
        self._poll()
        return any(self._input.is_pressed(key) for key in keys)

    def get_cursor_pos(self) -> tuple[float, float]:
        """The cursor, from (0, 0) at the lower left corner to (1, 1)."""
        self._poll()
        return self._input.cursor

    def slider(self, text: str, minimum: float, maximum: float, step: float = 1) -> Slider:
        """Add a slider. Read and set its `value`."""
        slider = Slider(text, minimum, maximum, step)
        self._panel.widgets.append(slider)
        return slider

    def label(self, text: str) -> Label:
        """Add a row that shows a number. Set its `value`."""
        label = Label(text)
        self._panel.widgets.append(label)
        return label

    def button(self, text: str, event_name: str | None = None) -> str:
        """Add a button, and return the key of the events that it sends."""
        button = Button(text, event_name or f"WidgetButton_{text}")
        self._panel.widgets.append(button)
        return button.event_name
