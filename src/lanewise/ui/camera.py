"""A scene's camera."""

import dataclasses
import enum
import math
import time
from typing import Any

import numpy as np

from .._frontend.language import Vector
from ._arguments import number, numbers
from ._draws import Lens
from .utils import euler_to_vec, vec_to_euler

#: `movement_speed` is the distance for a frame of this many seconds.
_FRAME = 1 / 60
#: After a longer pause, such as a compilation, the camera moves only as far as in this many seconds.
_LONGEST_STEP = 0.5
_STEEPEST = 0.99 * math.pi / 2


class ProjectionMode(enum.IntEnum):
    """Whether far things look smaller (`Perspective`), or keep their size (`Orthogonal`)."""

    Perspective = 0
    Orthogonal = 1


class Camera:
    """At first it is at the origin and looks along z, with y up."""

    def __init__(self) -> None:
        self._lens = Lens()
        self._last_time: float | None = None
        self._last_cursor: tuple[float, float] | None = None
        self.position(0, 0, 0)
        self.lookat(0, 0, 1)
        self.up(0, 1, 0)

    def position(self, x: float, y: float, z: float) -> None:
        """The point that the camera is at."""
        self._position = np.array(numbers((x, y, z), "A position", 3))
        self.curr_position = Vector(self._position.tolist())

    def lookat(self, x: float, y: float, z: float) -> None:
        """The point in the middle of the picture."""
        self._lookat = np.array(numbers((x, y, z), "A point to look at", 3))
        self.curr_lookat = Vector(self._lookat.tolist())

    def up(self, x: float, y: float, z: float) -> None:
        """The direction that is up in the picture."""
        self._up = np.array(numbers((x, y, z), "The direction up", 3))
        self.curr_up = Vector(self._up.tolist())

    def projection_mode(self, mode: ProjectionMode) -> None:
        """Choose a perspective or an orthogonal view."""
        self._lens = dataclasses.replace(self._lens, is_orthogonal=ProjectionMode(mode) is ProjectionMode.Orthogonal)

    def _set(self, name: str, value: Any) -> None:
        changed: dict[str, Any] = {name: number(value, name)}
        self._lens = dataclasses.replace(self._lens, **changed)

    def fov(self, fov: float) -> None:
        """The vertical field of view of a perspective, in degrees."""
        self._set("fov", fov)

    def left(self, left: float) -> None:
        """The x at the left edge of an orthogonal view."""
        self._set("left", left)

    def right(self, right: float) -> None:
        """The x at the right edge of an orthogonal view."""
        self._set("right", right)

    def top(self, top: float) -> None:
        """The y at the *lower* edge of an orthogonal view, as in Taichi. It is -1 at first, and `bottom` is 1."""
        self._set("top", top)

    def bottom(self, bottom: float) -> None:
        """The y at the *upper* edge of an orthogonal view, as in Taichi."""
        self._set("bottom", bottom)

    def z_near(self, z_near: float) -> None:
        """Nothing nearer is drawn."""
        self._set("near", z_near)

    def z_far(self, z_far: float) -> None:
        """Nothing further is drawn."""
        self._set("far", z_far)

    def get_view_matrix(self) -> np.ndarray:
        """From the world to the camera, for a row vector on its left."""
        return self._view().T.astype(np.float32)

    def get_projection_matrix(self, aspect: float) -> np.ndarray:
        """From the camera to clip space, for a row vector on its left. `aspect` is width over height."""
        return self._checked_lens().matrix(number(aspect, "aspect")).T.astype(np.float32)

    def _checked_lens(self) -> Lens:
        lens = self._lens
        if not (-math.inf if lens.is_orthogonal else 0) < lens.near < lens.far < math.inf:
            raise ValueError(f"z_near is {lens.near} and z_far {lens.far}. A camera needs 0 < z_near < z_far.")
        if lens.is_orthogonal and (lens.left == lens.right or lens.top == lens.bottom):
            raise ValueError("An orthogonal camera needs left and right to differ, and also top and bottom.")
        if not lens.is_orthogonal and not 0 < lens.fov < 180:
            raise ValueError(f"fov is between 0 and 180 degrees, not {lens.fov}.")
        return lens

    def _front(self) -> np.ndarray:
        offset = self._lookat - self._position
        if not offset.any():
            raise ValueError(
                f"The camera looks at its own position, {self._position.tolist()}, so it has no direction."
            )
        return offset / np.linalg.norm(offset)

    def _view(self) -> np.ndarray:
        front = self._front()
        right = np.cross(front, self._up)
        if np.linalg.norm(right) <= 1e-9 * np.linalg.norm(self._up):  # it looks straight up or down
            right = np.cross(front, (0, 0, -1) if abs(front[2]) < 0.9 else (0, 1, 0))
        right /= np.linalg.norm(right)
        view = np.identity(4)
        view[:3, :3] = right, np.cross(right, front), -front
        view[:3, 3] = -view[:3, :3] @ self._position
        return view

    def track_user_inputs(
        self,
        window: Any,
        movement_speed: float = 1.0,
        yaw_speed: float = 2.0,
        pitch_speed: float = 2.0,
        hold_key: str | None = None,
    ) -> None:
        """Call it once a frame. W, S, A, D, E and Q move the camera, and the mouse turns it while `hold_key` is held.

        `movement_speed` is the distance in a sixtieth of a second. The others are radians for the whole window.
        """
        now, front = time.perf_counter(), self._front()
        seconds = 0.0 if self._last_time is None else min(now - self._last_time, _LONGEST_STEP)
        directions = {("w", "s"): front, ("a", "d"): np.cross(self._up, front), ("e", "q"): self._up}
        velocity = sum((window.is_pressed(a) - window.is_pressed(b)) * way for (a, b), way in directions.items())
        self.position(*(self._position + velocity * movement_speed * seconds / _FRAME))

        cursor = window.get_cursor_pos()
        if self._last_cursor not in (None, cursor) and (hold_key is None or window.is_pressed(hold_key)):
            across, up = np.subtract(cursor, self._last_cursor)
            yaw, pitch = vec_to_euler(front)
            pitch = min(max(pitch + up * pitch_speed, -_STEEPEST), _STEEPEST)
            front = np.array(list(euler_to_vec(yaw - across * yaw_speed, pitch)))
        self.lookat(*(self._position + front))
        self._last_time, self._last_cursor = now, cursor


def make_camera() -> Camera:
    """An older spelling of `Camera()`."""
    return Camera()
