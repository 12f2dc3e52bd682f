"""Widgets in immediate mode: each frame declares them, and a call returns what the user has made of its value."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from .._errors import TaichiRuntimeError
from ._arguments import number, numbers, rgba
from ._frame import Frame

#: Dear ImGui's sliders take half of a type's range.
_LARGEST_INT, _LARGEST_FLOAT = 2**30 - 1, 1.7e38


def _label(text: Any) -> str:
    """Dear ImGui knows a widget by its label, and so refuses an empty one. It shows nothing after ##."""
    return str(text) or "##"


def _limit(value: Any, name: str, largest: float) -> float:
    if not abs(found := number(value, name)) <= largest:
        raise ValueError(f"The {name} of this slider lies within {largest:,} of 0, unlike {value!r}.")
    return found


class Gui:
    """From `Window.get_gui()`. A value that the user leaves alone comes back with all its digits."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    @property
    def _imgui(self) -> Any:
        return self._frame.widgets().library

    @contextlib.contextmanager
    def sub_window(self, name: str, x: float, y: float, width: float, height: float) -> Iterator[Self]:
        """`begin` and `end` around a `with` block."""
        self.begin(name, x, y, width, height)
        try:
            yield self
        finally:
            self.end()

    def begin(self, name: str, x: float, y: float, width: float, height: float) -> None:
        """Start a panel, which the user may then move. Its box is in fractions of the window, from the upper left."""
        x, y, width, height = numbers((x, y, width, height), "The box of a sub-window", 4)
        widgets = self._frame.widgets()
        imgui, (across, down) = widgets.library, widgets.size
        imgui.set_next_window_pos((x * across, y * down), imgui.Cond_.once)
        imgui.set_next_window_size((width * across, height * down), imgui.Cond_.once)
        imgui.begin(_label(name))
        widgets.depth += 1

    def end(self) -> None:
        """Finish the panel that `begin` started."""
        widgets = self._frame.widgets()
        if not widgets.depth:
            raise TaichiRuntimeError("No sub-window is open. Each end() needs a begin() since the last show().")
        widgets.depth -= 1
        widgets.library.end()

    def text(self, text: str, color: Any = None) -> None:
        """A line of text, in an RGB colour if one is given."""
        if color is None:
            self._imgui.text(str(text))
        else:
            self._imgui.text_colored(rgba(color), str(text))

    def button(self, text: str) -> bool:
        """Whether it has just been clicked."""
        return self._imgui.button(_label(text))

    def checkbox(self, text: str, old_value: bool) -> bool:
        """A box to tick. Gives its new state."""
        return self._imgui.checkbox(_label(text), bool(old_value))[1]

    def slider_int(self, text: str, old_value: int, minimum: int, maximum: int) -> int:
        """A slider for an integer. Gives its new value."""
        values = {"value": old_value, "minimum": minimum, "maximum": maximum}
        checked = [int(_limit(value, name, _LARGEST_INT)) for name, value in values.items()]
        return self._imgui.slider_int(_label(text), *checked)[1]

    def slider_float(self, text: str, old_value: float, minimum: float, maximum: float) -> float:
        """A slider for a float. Gives its new value."""
        old = number(old_value, "old_value")
        ends = _limit(minimum, "minimum", _LARGEST_FLOAT), _limit(maximum, "maximum", _LARGEST_FLOAT)
        # Dear ImGui rounds a value to the digits that it shows.
        digits = "%.3f" if abs(ends[1] - ends[0]) >= 0.1 else "%.4g"
        has_changed, new = self._imgui.slider_float(_label(text), old, *ends, digits)
        return new if has_changed else old

    def color_edit_3(self, text: str, old_value: Any) -> Any:
        """A picker for an RGB colour. Gives its new value, as a tuple of three floats."""
        old = numbers(old_value, "old_value", 3)
        has_changed, new = self._imgui.color_edit3(_label(text), list(old))
        return tuple(new) if has_changed else old
