"""Opens a window on the X server in DISPLAY, works it with xdotool, and checks what the program and the screen get."""

import ctypes
import subprocess
import time

import numpy as np
from PIL import ImageGrab

import lanewise as ti

LEFT, TOP, WIDTH, HEIGHT = 40, 30, 400, 240
window = ti.ui.Window("real window", (WIDTH, HEIGHT), pos=(LEFT, TOP))
values = {"level": 0.0, "count": 0, "on": False, "color": (0.0, 0.0, 0.0), "clicks": 0}
#: The middle of each widget, in the window's pixels.
places = {}
print(type(window._screen).__name__)


def frame():
    window.get_canvas().set_background_color((0.2, 0.4, 0.6))
    window.get_canvas().circles([(0.85, 0.75)], 0.1, (1, 0.5, 0))
    with window.get_gui().sub_window("panel", 0, 0, 0.6, 0.7) as panel:
        widgets = {
            "level": lambda old: panel.slider_float("level", old, 0, 10),
            "count": lambda old: panel.slider_int("count", old, 0, 100),
            "on": lambda old: panel.checkbox("on", old),
            "color": lambda old: panel.color_edit_3("color", old),
            "clicks": lambda old: old + panel.button("click"),
        }
        for name, widget in widgets.items():
            values[name] = widget(values[name])
            corner = panel._imgui.get_item_rect_min()
            places[name] = int(corner.x) + 8, int(corner.y) + 8
    window.show()


def until(condition):
    """X delivers events when it will."""
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, (values, window._frame.input.events)
        frame()


def xdotool(*words):
    subprocess.run(["xdotool", *map(str, words)], check=True)


def window_under_cursor():
    return int(subprocess.check_output(["xdotool", "getmouselocation"], text=True).rpartition("window:")[2])


def ask_to_close(number):
    """As a window manager does. There is none here, and xdotool's own command needs one."""
    x11 = ctypes.CDLL("libX11.so.6")
    x11.XOpenDisplay.restype = ctypes.c_void_p
    display = ctypes.c_void_p(x11.XOpenDisplay(None))
    protocols, delete = (x11.XInternAtom(display, name, 0) for name in (b"WM_PROTOCOLS", b"WM_DELETE_WINDOW"))
    client_message = (ctypes.c_long * 24)(33, 0, 0, 0, number, protocols, 32, delete)
    x11.XSendEvent(display, ctypes.c_long(number), 0, ctypes.c_long(0), client_message)
    x11.XCloseDisplay(display)


def move_to(x, y):
    xdotool("mousemove", LEFT + x, TOP + y)
    until(lambda: np.allclose(window.get_cursor_pos(), (x / WIDTH, 1 - y / HEIGHT)))


def screen_is_picture():
    width, height = window.get_window_shape()
    seen = np.asarray(ImageGrab.grab((LEFT, TOP, LEFT + width, TOP + height)))
    return np.array_equal(seen, np.rint(np.rot90(window.get_image_buffer_as_numpy()[:, :, :3]) * 255))


frame()
move_to(300, 180)
xdotool("windowfocus", number := window_under_cursor())
until(screen_is_picture)

xdotool("key", "Escape", "space", "Left", "Return", "BackSpace", "7", "F1", "click", 3)
xdotool("keydown", "Shift_L", "keydown", "a")
until(lambda: window.is_pressed("a"))
assert window.is_pressed("b", ti.ui.SHIFT) and not window.is_pressed(ti.ui.LEFT, ti.ui.RMB)
typed = [ti.ui.ESCAPE, ti.ui.SPACE, ti.ui.LEFT, ti.ui.RETURN, ti.ui.BACKSPACE, "7", "F1", ti.ui.RMB]
assert window.get_event(ti.ui.RELEASE) and window.event.key == ti.ui.ESCAPE
assert [event.key for event in window.get_events(ti.ui.PRESS)] == [*typed, ti.ui.SHIFT, "a"]
assert [(event.type, event.key) for event in window.get_events()] == [(ti.ui.RELEASE, key) for key in typed[1:]]
xdotool("keyup", "a", "keyup", "Shift_L")
until(lambda: not window.is_pressed("a", ti.ui.SHIFT))

for name in ("on", "clicks"):
    move_to(*places[name])
    xdotool("click", 1)
    until(lambda: values[name] == 1)
for name, end in [("level", 10), ("color", (1, 0, 0))]:
    move_to(*places[name])
    xdotool("mousedown", 1)
    until(lambda: window.get_gui()._imgui.is_any_item_active())
    move_to(WIDTH - 5, places[name][1])
    until(lambda: values[name] == end)
    xdotool("mouseup", 1)
    until(lambda: not window.get_gui()._imgui.is_any_item_active())
move_to(*places["count"])
xdotool("keydown", "Control_L", "click", 1, "keyup", "Control_L")  # which lets the user type a number
until(lambda: window.get_gui()._imgui.get_io().want_text_input)
xdotool("key", "4", "2", "Return")
until(lambda: values["count"] == 42)
assert values == {"level": 10, "count": 42, "on": True, "color": (1, 0, 0), "clicks": 1}

if type(window._screen).__name__ == "GpuWindow":
    xdotool("windowsize", number, 500, 300)
    until(lambda: window.get_window_shape() == (500, 300))
    frame()
    until(screen_is_picture)

other = ti.ui.Window("second", (32, 32), pos=(600, 400))
other.show()
other.destroy()
assert window.running
ask_to_close(number)
until(lambda: not window.running)
print("done")
