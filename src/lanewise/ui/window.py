"""A window: on the screen, in a notebook's cell, or only in memory."""

from __future__ import annotations

import contextlib
import os
import weakref
from typing import Any, Self

import numpy as np

from .._data.fields import ScalarField
from .._data.ndarrays import ScalarNdarray
from .._errors import UnavailableError
from .._gui import pixels
from .._gui.notebook import is_in_notebook
from .._gui.playback import Pace, Script
from .._runtime.context import report
from ._arguments import number, numbers, whole
from ._draws import Renderer
from ._frame import Frame
from ._input import Event, Input
from ._renderers import drawing_store
from ._screens import CopiedWindow, NotebookCell, Screen
from ._software import HostStore
from .canvas import Canvas
from .imgui import Gui
from .scene import Scene

#: A browser shows no more pictures in a second.
_NOTEBOOK_FPS = 60


def _open_screen(frame: Frame, title: str, position: tuple[int, int], vsync: bool) -> Screen:
    if is_in_notebook():
        return NotebookCell(frame.size)
    store: Any = frame.store
    if not isinstance(store, HostStore):
        from ._gpu.screen import GpuWindow

        with contextlib.suppress(UnavailableError):
            return GpuWindow(store, title, frame.size, position, vsync, frame.input)
    return CopiedWindow(title, frame.size, position, frame.input)


class Window:
    """Draw a frame with its canvas, scene and widgets, call `show`, and repeat while `running`.

    With `show_window=False` it needs no display and has no input, and to read or save the picture ends the frame.
    """

    def __init__(
        self,
        name: str,
        res: Any,
        vsync: bool = False,
        show_window: bool = True,
        fps_limit: float = 1000,
        pos: Any = (100, 100),
    ) -> None:
        width, height = (whole(extent, "Each extent of res", least=1) for extent in numbers(res, "res", 2))
        left, top = map(int, numbers(pos, "pos", 2))
        self._fps_limit = max(number(fps_limit or 0, "fps_limit"), 0)
        self._frame = Frame(drawing_store(), (width, height))
        self._canvas, self._scene, self._gui = Canvas(self._frame), Scene(self._frame), Gui(self._frame)
        self._script, self._pace, self._count = Script(), Pace(), 0
        self._is_off_screen, self._is_shown = not show_window, False
        #: The event that `get_event` found last.
        self.event = Event()
        self._screen: Screen | None = None
        if show_window and self._script.frames is None:
            self._screen = _open_screen(self._frame, str(name), (left, top), bool(vsync))
            self._close_screen = weakref.finalize(self, self._screen.close)
        if isinstance(self._screen, NotebookCell):
            self._fps_limit = min(self._fps_limit or _NOTEBOOK_FPS, _NOTEBOOK_FPS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    def destroy(self) -> None:
        """Close the window, and free its memory."""
        self.running = False
        self._frame.destroy()
        if self._screen:
            self._screen = None
            self._close_screen()

    @property
    def running(self) -> bool:
        """False once the user has closed the window. Set it to false to end the loop, or to true to refuse."""
        return not (self._frame.input.wants_to_close or self._script.has_ended(self._count))

    @running.setter
    def running(self, value: bool) -> None:
        self._frame.input.wants_to_close = not value

    def get_canvas(self) -> Canvas:
        """The canvas, which draws images, 2D shapes and scenes."""
        return self._canvas

    def get_scene(self) -> Scene:
        """The 3D scene, which `canvas.scene` draws."""
        return self._scene

    def get_gui(self) -> Gui:
        """The widgets."""
        return self._gui

    @property
    def GUI(self) -> Gui:
        """The same as `get_gui()`."""
        return self._gui

    def get_window_shape(self) -> tuple[int, int]:
        """The width and height of the picture, which follow the user's resizing."""
        return self._frame.size

    def show(self) -> None:
        """Finish the frame and show it."""
        if self._script.has_ended(self._count):
            self.destroy()
            raise SystemExit(0)
        frame = self._frame
        if frame.is_finished and self._is_shown:  # nothing has been drawn since
            frame.begin()
        report()
        renderer = frame.rendered(ends_widgets=True)
        frame.is_finished = self._is_shown = True
        self._script.save(self._count, renderer.picture)
        self._count += 1
        if self._screen:
            self._pace.wait(self._fps_limit)
            self._screen.present(renderer)
            self._screen.poll()
            frame.size = self._screen.size

    def _result(self) -> Renderer:
        frame = self._frame
        renderer = frame.rendered()
        if self._is_off_screen and not frame.is_finished:
            frame.is_finished, self._is_shown = True, False
        return renderer

    def save_image(self, filename: str | os.PathLike[str]) -> None:
        """Save the picture. The suffix chooses the format."""
        pixels.save(self._result().picture(), filename)

    def get_image_buffer_as_numpy(self) -> np.ndarray:
        """The picture as f32 of the shape (width, height, 4), from the lower left corner."""
        return np.divide(self._result().picture(), np.float32(255), dtype=np.float32)

    def get_depth_buffer_as_numpy(self) -> np.ndarray:
        """f32 of the shape (width, height): 1 at the camera's `z_near`, and 0 at `z_far` and where there is nothing."""
        return self._result().depth()

    def get_depth_buffer(self, depth: Any) -> None:
        """Copy the depth into a field or an ndarray of floats that has the window's shape."""
        if not isinstance(depth, ScalarField | ScalarNdarray) or not depth.dtype.is_float:
            raise TypeError(f"The depth goes into a field or an ndarray of floats, not {depth!r}.")
        renderer = self._result()
        if tuple(depth.shape) != renderer.size:
            raise pixels.ShapeError(f"The depth has the shape {renderer.size}, and its target {tuple(depth.shape)}.")
        renderer.copy_depth(depth)

    def _input(self) -> Input:
        if self._screen:
            self._screen.poll()
        return self._frame.input

    def get_events(self, tag: str | None = None) -> list[Event]:
        """Take the waiting events: all of them, or those of the type `PRESS` or `RELEASE`."""
        return self._input().take(tag)

    def get_event(self, tag: str | None = None) -> bool:
        """Whether such an event waits. If so, it is taken and becomes `self.event`."""
        found = self._input().take(tag, 1)
        self.event = found[0] if found else self.event
        return bool(found)

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of these keys or mouse buttons is held."""
        return not self._input().held.isdisjoint(keys)

    def get_cursor_pos(self) -> tuple[float, float]:
        """From (0, 0) at the lower left corner to (1, 1)."""
        return self._input().cursor
