"""A window on the screen. Only this module uses pygame, and it is imported when the first window opens."""

import os
import weakref
from typing import Any

import numpy as np

from .._errors import TaichiRuntimeError
from .._extras import install_command
from .events import Event, Keys
from .pixels import to_bytes

_WITHOUT_A_WINDOW = "To run without a window, pass show_gui=False or set LANEWISE_GUI_FRAMES."

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
try:
    import pygame
except ImportError as error:
    raise TaichiRuntimeError(f"A window needs pygame-ce: {install_command('gui')}. {_WITHOUT_A_WINDOW}") from error
if not getattr(pygame, "IS_CE", False):
    raise TaichiRuntimeError(
        "A window needs pygame-ce, and pygame is installed under the same name. Uninstall both with pip, and then run "
        f"{install_command('gui')}. {_WITHOUT_A_WINDOW}"
    )
if not hasattr(pygame, "Window"):
    raise TaichiRuntimeError(f"A window needs a later pygame-ce: {install_command('gui')}. {_WITHOUT_A_WINDOW}")

_KEY_NAMES = {
    pygame.K_ESCAPE: Keys.ESCAPE,
    pygame.K_RETURN: Keys.RETURN,
    pygame.K_KP_ENTER: Keys.RETURN,
    pygame.K_TAB: Keys.TAB,
    pygame.K_BACKSPACE: Keys.BACKSPACE,
    pygame.K_SPACE: Keys.SPACE,
    pygame.K_CAPSLOCK: Keys.CAPSLOCK,
    pygame.K_LSHIFT: "Shift_L",
    pygame.K_RSHIFT: "Shift_R",
    pygame.K_LCTRL: "Control_L",
    pygame.K_RCTRL: "Control_R",
    pygame.K_LALT: "Alt_L",
    pygame.K_RALT: "Alt_R",
}
_BUTTON_NAMES = {pygame.BUTTON_LEFT: Keys.LMB, pygame.BUTTON_MIDDLE: Keys.MMB, pygame.BUTTON_RIGHT: Keys.RMB}
_WHEEL_NOTCH = 120

# pygame has one event queue for all windows.
_open_windows: "weakref.WeakValueDictionary[int, Window]" = weakref.WeakValueDictionary()


def _key_name(code: int) -> str:
    name = _KEY_NAMES.get(code) or pygame.key.name(code)
    return name.capitalize() if len(name) > 1 and name.islower() else name


def _start_display() -> None:
    try:
        pygame.display.init()
    except pygame.error as error:
        raise TaichiRuntimeError(f"A window cannot be opened: {error}. {_WITHOUT_A_WINDOW}") from None
    # Without a screen SDL picks an invisible driver, and the program would wait for ever for its window to be closed.
    if pygame.display.get_driver() in ("offscreen", "dummy") and not os.environ.get("SDL_VIDEODRIVER"):
        pygame.display.quit()
        raise TaichiRuntimeError(f"There is no display to open a window on. {_WITHOUT_A_WINDOW}")


class Window:
    def __init__(self, title: str, res: tuple[int, int], fullscreen: bool) -> None:
        _start_display()
        self.native = pygame.Window(title, res, fullscreen_desktop=fullscreen)
        self._pending: list[Event] = []
        self._cursor = (0.0, 0.0)
        _open_windows[self.native.id] = self

    def present(self, image: np.ndarray) -> None:
        """Show an RGBA image, stretched to the window."""
        picture = pygame.surfarray.make_surface(to_bytes(image)[:, ::-1, :3])
        screen = self.native.get_surface()
        if picture.get_size() != screen.get_size():
            picture = pygame.transform.smoothscale(picture, screen.get_size())
        screen.blit(picture, (0, 0))
        self.native.flip()

    def poll(self) -> list[Event]:
        """The events that this window has had since the last call."""
        for native_event in pygame.event.get():
            source = getattr(native_event, "window", None)
            window = _open_windows.get(source.id) if source else None
            if window:
                window._receive(native_event)
            elif native_event.type == pygame.QUIT:
                for window in _open_windows.values():
                    window._receive(native_event)
        events, self._pending = self._pending, []
        return events

    def close(self) -> None:
        del _open_windows[self.native.id]
        self.native.destroy()

    def _receive(self, event: Any) -> None:
        if event.type in (pygame.MOUSEMOTION, pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP):
            width, height = self.native.size
            self._cursor = event.pos[0] / width, 1 - (event.pos[1] + 1) / height
        kind = Keys.RELEASE if event.type in (pygame.KEYUP, pygame.MOUSEBUTTONUP) else Keys.PRESS
        match event.type:
            case pygame.KEYDOWN | pygame.KEYUP:
                self._pending.append(Event(kind, _key_name(event.key), self._cursor))
            case pygame.MOUSEBUTTONDOWN | pygame.MOUSEBUTTONUP if event.button in _BUTTON_NAMES:
                self._pending.append(Event(kind, _BUTTON_NAMES[event.button], self._cursor))
            case pygame.MOUSEMOTION:
                self._pending.append(Event(Keys.MOTION, Keys.MOVE, self._cursor))
            case pygame.MOUSEWHEEL:
                delta = event.x * _WHEEL_NOTCH, event.y * _WHEEL_NOTCH
                self._pending.append(Event(Keys.MOTION, Keys.WHEEL, self._cursor, delta))
            case pygame.WINDOWCLOSE | pygame.QUIT:
                self._pending.append(Event(Keys.PRESS, Keys.EXIT, self._cursor))
