"""Sliders, labels and buttons, in rows down from the upper right corner of a window."""

import math

from .canvas import Canvas
from .events import Event, Keys

_WIDTH = 200
_ROW_HEIGHT = 28
_MARGIN = 8
_FACE, _HOVERED_FACE, _TRACK, _ACCENT = 0x263038, 0x3A4854, 0x667480, 0x4FC3F7


class Widget:
    """A row of the panel. Its methods take `x` in pixels from the row's left edge."""

    def __init__(self, text: str) -> None:
        self.text = text

    def press(self, x: float) -> str | None:
        """Respond to a click, and return the key of the event that it causes, if any."""
        self.drag(x)
        return None

    def drag(self, x: float) -> None:
        """Respond to the cursor while the button is held."""

    def draw(self, row: Canvas) -> None:
        """Draw it on its row of the panel."""
        row.text(self.text, (_MARGIN / _WIDTH, 0.82))


class Button(Widget):
    def __init__(self, text: str, event_name: str) -> None:
        super().__init__(text)
        self.event_name = event_name

    def press(self, x: float) -> str:
        return self.event_name

    def draw(self, row: Canvas) -> None:
        row.rect((0.0125, 0.91), (0.9875, 0.09), color=_ACCENT)
        super().draw(row)


class Label(Widget):
    """Shows a number, which the program reads and sets as `value`."""

    def __init__(self, text: str, value: float = 0.0) -> None:
        super().__init__(text)
        self.value = value

    def draw(self, row: Canvas) -> None:
        row.text(f"{self.text}: {float(self.value):.6g}", (_MARGIN / _WIDTH, 0.95))


class Slider(Label):
    """A label whose value the user drags."""

    def __init__(self, text: str, minimum: float, maximum: float, step: float) -> None:
        if not minimum < maximum:
            raise ValueError(f"The slider {text!r} needs a minimum below its maximum, not {minimum} and {maximum}.")
        super().__init__(text, float(minimum))
        self.minimum, self.maximum = minimum, maximum
        # The default step of 1 would leave a range such as [0, 1] with no values between its ends.
        self.step = step if 0 < step < maximum - minimum else 0

    def drag(self, x: float) -> None:
        offset = (x - _MARGIN) / (_WIDTH - 2 * _MARGIN) * (self.maximum - self.minimum)
        if self.step:
            offset = round(offset / self.step) * self.step
        self.value = float(min(max(self.minimum + offset, self.minimum), self.maximum))

    def draw(self, row: Canvas) -> None:
        super().draw(row)
        left, right, height = _MARGIN / _WIDTH, 1 - _MARGIN / _WIDTH, 0.22
        fraction = min(max((self.value - self.minimum) / (self.maximum - self.minimum), 0), 1)
        row.line((left, height), (right, height), radius=1.5, color=_TRACK)
        row.circle((left + fraction * (right - left), height), color=_ACCENT, radius=5)


class Panel:
    """The widgets of one window."""

    def __init__(self, res: tuple[int, int]) -> None:
        self.widgets: list[Widget] = []
        self._res = res
        self._left = max(res[0] - _WIDTH, 0)
        self._grabbed: Widget | None = None

    def _widget_at(self, pos: tuple[float, float]) -> Widget | None:
        row = math.floor((1 - pos[1]) * self._res[1] / _ROW_HEIGHT)
        inside = 0 <= pos[0] * self._res[0] - self._left < _WIDTH and 0 <= row < len(self.widgets)
        return self.widgets[row] if inside else None

    def handle(self, event: Event) -> list[Event]:
        """What the program gets for `event`. A click on a widget does not reach the scene behind it."""
        x = event.pos[0] * self._res[0] - self._left
        if (event.type, event.key) == (Keys.PRESS, Keys.LMB):
            self._grabbed = self._widget_at(event.pos)
            if self._grabbed:
                key = self._grabbed.press(x)
                return [Event(kind, key, event.pos) for kind in (Keys.PRESS, Keys.RELEASE)] if key else []
        elif self._grabbed and event.key == Keys.MOVE:
            self._grabbed.drag(x)
        elif self._grabbed and event.key == Keys.LMB:
            self._grabbed = None
            return []
        return [event]

    def draw(self, canvas: Canvas, cursor: tuple[float, float]) -> None:
        hovered = self._grabbed or self._widget_at(cursor)
        for index, widget in enumerate(self.widgets):
            row = Canvas((_WIDTH, _ROW_HEIGHT), _HOVERED_FACE if widget is hovered else _FACE)
            widget.draw(row)
            # Counted from the top, so that a window too small for the panel cuts it off below.
            region = canvas.img[self._left :, ::-1][:, index * _ROW_HEIGHT : (index + 1) * _ROW_HEIGHT]
            region[:] = row.img[:, ::-1][: region.shape[0], : region.shape[1]]
