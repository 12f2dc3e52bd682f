"""Dear ImGui for one window: it takes the input, and gives triangles that either renderer can draw."""

from __future__ import annotations

import ctypes
import time
import weakref
from typing import Any

import numpy as np

from .._errors import TaichiRuntimeError
from .._extras import install_command
from . import constants as keys
from ._draws import Draw, Store, Table

try:
    from imgui_bundle import imgui
except ImportError as error:
    raise TaichiRuntimeError(f"Widgets need imgui-bundle: {install_command('gui')}. ({error})") from error

_BUTTONS = {keys.LMB: 0, keys.RMB: 1, keys.MMB: 2}
#: Those that edit a number as text.
_KEYS = {
    keys.CTRL: imgui.Key.mod_ctrl,
    keys.SHIFT: imgui.Key.mod_shift,
    keys.ALT: imgui.Key.mod_alt,
    "Super": imgui.Key.mod_super,
    keys.RETURN: imgui.Key.enter,
    keys.LEFT: imgui.Key.left_arrow,
    keys.RIGHT: imgui.Key.right_arrow,
    **{
        key: imgui.Key[key.lower()]
        for key in (keys.ESCAPE, keys.TAB, keys.BACKSPACE, "Delete", "Home", "End", *"acvxz")
    },
}
_VERTEX = np.dtype([("position", "2f4"), ("place", "2f4"), ("color", "4u1")])


def _array(vector: Any, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(ctypes.string_at(vector.data_address(), vector.size() * dtype.itemsize), dtype)


class Widgets:
    def __init__(self, store: Store) -> None:
        self._store, self._context = store, imgui.create_context()
        weakref.finalize(self, imgui.destroy_context, self._context)
        io = self._io()
        io.set_ini_filename("")
        io.backend_flags |= imgui.BackendFlags_.renderer_has_textures | imgui.BackendFlags_.renderer_has_vtx_offset
        io.config_debug_highlight_id_conflicts = False
        self.library = imgui
        #: How many sub-windows are open.
        self.depth = 0
        self._is_open, self._time, self._cursor, self.size = False, time.perf_counter(), (0.0, 0.0), (0, 0)
        self._pictures: dict[int, Table] = {}
        #: Those of this frame so far, and the last that were finished.
        self._draws: list[Draw] | None = None
        self._latest: list[Draw] = []

    def _io(self) -> Any:
        imgui.set_current_context(self._context)
        return imgui.get_io()

    def on_key(self, key: str, is_down: bool) -> None:
        if key in _BUTTONS:
            self._io().add_mouse_button_event(_BUTTONS[key], is_down)
        elif key in _KEYS:
            self._io().add_key_event(_KEYS[key], is_down)

    def on_cursor(self, x: float, y: float) -> None:
        self._cursor = x, y
        self._io().add_mouse_pos_event(round(x * self.size[0]), round((1 - y) * self.size[1]))

    def on_wheel(self, x: float, y: float) -> None:
        self._io().add_mouse_wheel_event(x, y)

    def on_character(self, code: int) -> None:
        self._io().add_input_character(code)

    def begin(self, size: tuple[int, int]) -> None:
        """Comes before each call of the library."""
        io = self._io()
        if self._is_open:
            return
        if size != self.size:
            io.display_size = self.size = size
            self.on_cursor(*self._cursor)
        now = time.perf_counter()
        io.delta_time, self._time = max(now - self._time, 1e-6), now
        imgui.new_frame()
        self._is_open = True

    def end_sub_windows(self) -> None:
        self._io()
        for _ in range(self.depth):
            imgui.end()
        self.depth = 0

    def clear(self) -> None:
        self._draws = None

    def draws(self, size: tuple[int, int]) -> list[Draw]:
        """A button may save the picture from within its sub-window, which then looks as it last did."""
        if self.depth:
            return self._latest if size == self.size else []
        if self._is_open or self._draws is None:  # even with no widgets, ImGui must take its input
            self.begin(size)
            self._is_open = False
            imgui.render()
            data = imgui.get_draw_data()
            for texture in data.textures:
                self._update(texture)
            fresh = [draw for commands in data.cmd_lists for draw in self._converted(commands)]
            self._latest = self._draws = (self._draws or []) + fresh
        return self._draws

    def _update(self, texture: Any) -> None:
        """The font's picture grows as new letters are used."""
        status = imgui.ImTextureStatus
        if texture.status in (status.want_create, status.want_updates):
            words = texture.get_pixels_array().view(np.int32).reshape(texture.height, texture.width).T
            texture.set_tex_id(texture.unique_id + 1)
            self._pictures[texture.tex_id] = self._kept(words)
            texture.set_status(status.ok)
        elif texture.status == status.want_destroy:
            self._pictures.pop(texture.tex_id, None)
            texture.set_tex_id(0)
            texture.set_status(status.destroyed)

    def _kept(self, rows: np.ndarray) -> Table:
        return self._store.keep(Table(np.ascontiguousarray(rows), *rows.shape))

    def _converted(self, commands: Any) -> list[Draw]:
        vertices = _array(commands.vtx_buffer, _VERTEX)
        on_canvas = vertices["position"] / self.size * (1, -1) + (0, 1)
        positions = self._kept(np.hstack([on_canvas, vertices["place"]], dtype=np.float32))
        colors = self._kept(vertices["color"] / np.float32(255))
        indices = self._kept(_array(commands.idx_buffer, np.dtype(f"u{imgui.INDEX_SIZE}")).astype(np.int32)[:, None])
        draws = []
        for command in commands.cmd_buffer:
            box = command.clip_rect
            left, top, right, bottom = map(int, np.clip([box.x, box.y, box.z, box.w], 0, 2 * self.size))
            if left < right and top < bottom and command.elem_count:
                chosen = range(command.idx_offset, command.idx_offset + command.elem_count)
                picture = self._pictures[command.tex_ref.get_tex_id()]
                clip = left, top, right, bottom
                draws.append(
                    Draw(
                        "overlay",
                        positions,
                        chosen,
                        indices,
                        command.vtx_offset,
                        colors=colors,
                        picture=picture,
                        clip=clip,
                    )
                )
        return draws
