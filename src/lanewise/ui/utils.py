"""Directions as angles, and whether this machine can draw a scene."""

import math
from typing import Any

from .._errors import UnavailableError
from .._frontend.language import Vector
from ._renderers import drawing_store

GGUINotAvailableException = UnavailableError


def check_ggui_availability() -> None:
    """Raises `GGUINotAvailableException`, with what to install, if there is no graphics adapter."""
    drawing_store().require_adapter()


def euler_to_vec(yaw: float, pitch: float) -> Any:
    """The unit vector that is turned by `yaw` from z towards x, and raised by `pitch` towards y. Both are radians."""
    level = math.cos(pitch)
    return Vector([level * math.sin(yaw), math.sin(pitch), level * math.cos(yaw)])


def vec_to_euler(v: Any, eps: float = 1e-6) -> tuple[float, float]:
    """The yaw and the pitch of a direction. One that is within `eps` radians of vertical has the yaw 0."""
    x, y, z = map(float, v)
    level = math.hypot(x, z)
    return math.atan2(x, z) if level > eps * abs(y) else 0.0, math.atan2(y, level)
