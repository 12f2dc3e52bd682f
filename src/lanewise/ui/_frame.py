"""The frame that a window's canvas, scene and widgets are drawing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import TaichiRuntimeError
from ._draws import Draw, Renderer, Store
from ._input import Input

if TYPE_CHECKING:
    from ._widgets import Widgets


class Frame:
    """A finished frame can still be read. The next call that draws begins another."""

    def __init__(self, store: Store, size: tuple[int, int]) -> None:
        self.store, self.size, self.input = store, size, Input()
        self.background: tuple[float, ...] = (0.0, 0.0, 0.0, 1.0)
        self.is_finished = False
        self._renderer: Renderer | None = store.renderer()
        self._widgets: Widgets | None = None
        self._draws: list[Draw] = []
        self._is_rendered = False

    def begin(self) -> Store:
        """Comes before each change. Gives the store for its data."""
        self._live_renderer()
        if self.is_finished:
            self.is_finished, self._draws = False, []
            if self._widgets:
                self._widgets.clear()
        self._is_rendered = False
        return self.store

    def add(self, *draws: Draw) -> None:
        self.begin()
        self._draws += draws

    def widgets(self) -> Widgets:
        self.begin()
        if self._widgets is None:
            from ._widgets import Widgets

            self._widgets = Widgets(self.store)
            self._widgets.on_cursor(*self.input.cursor)
            self.input.listeners.append(self._widgets)
        self._widgets.begin(self.size)
        return self._widgets

    def rendered(self, ends_widgets: bool = False) -> Renderer:
        """With `ends_widgets`, a sub-window that the program has left open is closed."""
        renderer = self._live_renderer()
        if ends_widgets and self._widgets and self._widgets.depth:
            self._widgets.end_sub_windows()
            self._is_rendered = False
        if not self._is_rendered:
            overlay = self._widgets.draws(self.size) if self._widgets else []
            renderer.render(self.size, self.background, self._draws + overlay)
            self._is_rendered = True
        return renderer

    def _live_renderer(self) -> Renderer:
        if self._renderer is None:
            raise TaichiRuntimeError("This window has been destroyed.")
        return self._renderer

    def destroy(self) -> None:
        self._renderer, self._widgets, self._draws = None, None, []
        self.input.listeners.clear()
