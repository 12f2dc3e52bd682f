"""Where a window's frames go, and its input comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from .._errors import TaichiRuntimeError
from .._gui.events import Keys
from .._gui.notebook import CellPicture
from ._input import Input
from .constants import CAPSLOCK

if TYPE_CHECKING:
    from ._draws import Renderer

WITHOUT_A_WINDOW = "To run without a window, pass show_window=False or set LANEWISE_GUI_FRAMES."


class Screen(Protocol):
    size: tuple[int, int]

    def poll(self) -> None:
        """Tells the window's `Input` what has happened."""

    def present(self, renderer: Renderer) -> None: ...

    def close(self) -> None: ...


class NotebookCell(CellPicture):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def poll(self) -> None:
        pass

    def present(self, renderer: Renderer) -> None:
        self.show(renderer.picture())

    def close(self) -> None:
        pass


class CopiedWindow:
    """The window of `ti.GUI`, where no adapter can draw to the display. Each picture passes through the CPU."""

    def __init__(self, title: str, size: tuple[int, int], position: tuple[int, int], listener: Input) -> None:
        try:
            from .._gui.window import Window

            self._window = Window(title, size, fullscreen=False)
        except TaichiRuntimeError as error:
            raise TaichiRuntimeError(str(error).replace("show_gui", "show_window")) from None
        self._window.native.position = position
        self.size, self._input = size, listener

    def poll(self) -> None:
        for event in self._window.poll():
            self._input.on_cursor(event.pos[0], event.pos[1] + 1 / self.size[1])  # ti.GUI gives a pixel's lower edge
            if event.key == Keys.EXIT:
                self._input.wants_to_close = True
            elif event.key == Keys.WHEEL:
                self._input.on_wheel(event.delta[0] / 120, event.delta[1] / 120)
            elif event.type is not Keys.MOTION:
                key = CAPSLOCK if event.key == Keys.CAPSLOCK else event.key.removesuffix("_L").removesuffix("_R")
                self._input.on_key(key, event.type is Keys.PRESS)
                if len(key) == 1 and event.type is Keys.PRESS:
                    self._input.on_character(ord(key))

    def present(self, renderer: Renderer) -> None:
        self._window.present(renderer.picture())

    def close(self) -> None:
        self._window.close()
