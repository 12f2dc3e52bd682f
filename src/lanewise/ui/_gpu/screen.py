"""A GLFW window that the GPU draws to. It is imported when the first one opens."""

from __future__ import annotations

import contextlib
import warnings
from typing import TYPE_CHECKING, Any

import wgpu

from ..._devices.webgpu import native
from ..._errors import TaichiRuntimeError, UnavailableError
from ..._extras import install_command
from ..._runtime.lock import LOCK
from .. import constants as keys
from .._input import Input
from .._screens import WITHOUT_A_WINDOW

if TYPE_CHECKING:
    from .store import GpuStore

try:
    from rendercanvas.glfw import get_glfw_present_info, glfw  # it chooses the build of GLFW that suits the desktop
except ImportError as error:
    raise TaichiRuntimeError(f"A window needs glfw: {install_command('gui')}. {WITHOUT_A_WINDOW}") from error

#: Colours reach the screen as they are, so no sRGB format will do.
_FORMATS = ("bgra8unorm", "rgba8unorm")
_BUTTONS = {glfw.MOUSE_BUTTON_LEFT: keys.LMB, glfw.MOUSE_BUTTON_MIDDLE: keys.MMB, glfw.MOUSE_BUTTON_RIGHT: keys.RMB}
_KEYS = {
    # Such as "Escape", "F1" and "PageUp". The left and the right one of a modifier share a name.
    **{
        code: name[4:].removeprefix("LEFT_").removeprefix("RIGHT_").title().replace("_", "")
        for name, code in vars(glfw).items()
        if name.startswith("KEY_") and name != "KEY_LAST"
    },
    **{code: chr(code).lower() for code in range(glfw.KEY_SPACE, glfw.KEY_GRAVE_ACCENT + 1)},
    glfw.KEY_ENTER: keys.RETURN,
    glfw.KEY_KP_ENTER: keys.RETURN,
    glfw.KEY_BACKSPACE: keys.BACKSPACE,
}


def _open(title: str, size: tuple[int, int], position: tuple[int, int]) -> Any:
    with warnings.catch_warnings(record=True) as errors:  # which is how the bindings report them
        warnings.simplefilter("always")
        window = None
        if glfw.init():
            glfw.default_window_hints()
            glfw.window_hint(glfw.CLIENT_API, glfw.NO_API)
            window = glfw.create_window(*size, title, None, None)
        if not window:
            causes = " ".join(str(error.message) for error in errors)
            raise TaichiRuntimeError(f"A window cannot be opened: {causes}. {WITHOUT_A_WINDOW}")
        glfw.set_window_pos(window, *position)  # Wayland refuses, which does no harm
    return window


class GpuWindow:
    """Raises UnavailableError if the adapter cannot draw to this display."""

    def __init__(
        self,
        store: GpuStore,
        title: str,
        size: tuple[int, int],
        position: tuple[int, int],
        vsync: bool,
        listener: Input,
    ) -> None:
        self.size, self._input, self._gpu = size, listener, store.gpu
        self._window = _open(title, size, position)
        self._context = wgpu.gpu.get_canvas_context({**get_glfw_present_info(self._window), "vsync": vsync})
        formats = [name for name in native.surface_formats(self._context, self._gpu.device) if name in _FORMATS]
        if not formats:
            self.close()
            raise UnavailableError("The graphics adapter cannot draw to this display.")
        self._context.set_physical_size(*glfw.get_framebuffer_size(self._window))
        self._context.configure(device=self._gpu.device, format=formats[0])
        glfw.set_key_callback(self._window, self._on_key)
        glfw.set_mouse_button_callback(self._window, self._on_button)
        glfw.set_cursor_pos_callback(self._window, self._on_cursor)
        glfw.set_scroll_callback(self._window, lambda _, x, y: listener.on_wheel(x, y))
        glfw.set_char_callback(self._window, lambda _, code: listener.on_character(code))
        self._on_cursor(self._window, *glfw.get_cursor_pos(self._window))

    def _on_key(self, _: Any, code: int, scancode: int, action: int, modifiers: int) -> None:
        if action != glfw.REPEAT and code in _KEYS:
            self._input.on_key(_KEYS[code], action == glfw.PRESS)

    def _on_button(self, _: Any, button: int, action: int, modifiers: int) -> None:
        if button in _BUTTONS:
            self._input.on_key(_BUTTONS[button], action == glfw.PRESS)

    def _on_cursor(self, _: Any, x: float, y: float) -> None:
        self._input.on_cursor(x / self.size[0], 1 - y / self.size[1])

    def poll(self) -> None:
        glfw.poll_events()
        if glfw.window_should_close(self._window):
            glfw.set_window_should_close(self._window, False)
            self._input.wants_to_close = True

    def present(self, renderer: Any) -> None:
        pixels, size = glfw.get_framebuffer_size(self._window), glfw.get_window_size(self._window)
        if 0 in (*pixels, *size):  # it is minimised
            return
        self.size = size
        with LOCK, contextlib.suppress(wgpu.DrawCancelled):  # it is hidden, or is changing its size
            self._context.set_physical_size(*pixels)
            renderer.stretch_over(self._context.get_current_texture())
            self._context.present()

    def close(self) -> None:
        with LOCK:
            native.release_surface(self._context)
        glfw.destroy_window(self._window)
