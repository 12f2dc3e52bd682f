"""`ti.ui`: windows with a 2D canvas, 3D scenes and widgets, drawn by the GPU."""

from .._compat.modules import offer_modules as _offer_modules
from .._gui import GUI, hex_to_rgb, rgb_to_hex
from . import utils
from .camera import Camera, ProjectionMode, make_camera
from .canvas import Canvas
from .constants import (
    ALT,
    BACKSPACE,
    CAPSLOCK,
    CTRL,
    DOWN,
    ESCAPE,
    LEFT,
    LMB,
    MMB,
    PRESS,
    RELEASE,
    RETURN,
    RIGHT,
    RMB,
    SHIFT,
    SPACE,
    TAB,
    UP,
)  # fmt: skip
from .imgui import Gui
from .scene import Scene
from .utils import check_ggui_availability
from .window import Window

__all__ = [
    "ALT", "BACKSPACE", "CAPSLOCK", "CTRL", "DOWN", "ESCAPE", "GUI", "LEFT", "LMB", "MMB", "PRESS", "RELEASE", "RETURN",
    "RIGHT", "RMB", "SHIFT", "SPACE", "TAB", "UP", "Camera", "Canvas", "Gui", "ProjectionMode", "Scene", "Window",
    "check_ggui_availability", "hex_to_rgb", "make_camera", "rgb_to_hex", "utils",
]  # fmt: skip

_offer_modules(__name__)
