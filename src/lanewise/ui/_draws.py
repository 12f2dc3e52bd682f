"""A frame as plain data: the list of draws that the canvas, the scene and the widgets make, and a renderer takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from .._devices.transfers import Slice
    from .._runtime.stream import Stream

Kind = Literal["spheres", "lines", "triangles", "wireframe", "image", "overlay"]
#: The vertices of one shape.
CORNERS: dict[Kind, int] = {"spheres": 1, "lines": 2, "triangles": 3, "wireframe": 3, "image": 3, "overlay": 3}


class OnDevice(NamedTuple):
    """Packed scalars in the memory of a back end."""

    place: Slice
    stream: Stream


class Table(NamedTuple):
    """Rows of 32-bit scalars. A picture has a row for each x, and a word of RGBA bytes for each y, from the bottom."""

    #: A NumPy array or an `OnDevice` at first, and then the copy that a store keeps.
    data: Any
    rows: int
    width: int


@dataclass(frozen=True)
class Lens:
    """A camera's projection. Depth runs from 1 at `near` to 0 at `far`."""

    is_orthogonal: bool = False
    #: Vertical, in degrees.
    fov: float = 45.0
    left: float = -1.0
    right: float = 1.0
    #: As in Taichi, `top` is the y of the picture's lower edge.
    top: float = -1.0
    bottom: float = 1.0
    near: float = 0.1
    far: float = 1000.0

    def matrix(self, aspect: float) -> np.ndarray:
        """For column vectors."""
        result, depth = np.zeros((4, 4)), self.far - self.near
        if self.is_orthogonal:
            for axis, (low, high) in enumerate([(self.left, self.right), (self.top, self.bottom)]):
                result[axis, axis], result[axis, 3] = 2 / (high - low), (low + high) / (low - high)
            result[2:, 2:] = (1 / depth, self.far / depth), (0, 1)
        else:
            focal = 1 / np.tan(np.radians(self.fov) / 2)
            result[0, 0], result[1, 1] = focal / aspect, focal
            result[2:, 2:] = (self.near / depth, self.near * self.far / depth), (-1, 0)
        return result


class Stage(NamedTuple):
    """What the shapes of a 3D scene share."""

    view: np.ndarray
    lens: Lens
    ambient: tuple[float, ...]
    #: A position as the camera sees it, and a colour, in four floats each.
    lights: Table


@dataclass(frozen=True)
class Draw:
    """Shapes of one kind. Without a stage they are flat: unlit, with no depth, on a canvas from (0, 0) to (1, 1)."""

    kind: Kind
    #: For an image or an overlay, x and y are followed by the place in the picture.
    positions: Table
    #: Of the indices if there are any, and otherwise of the vertices.
    chosen: range
    indices: Table | None = None
    #: Is added to each index.
    base: int = 0
    color: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    colors: Table | None = None
    #: A radius, or a line's width. On the canvas both are fractions of its height, and in a scene a width is in pixels.
    size: float = 0.0
    radii: Table | None = None
    normals: Table | None = None
    is_two_sided: bool = False
    transforms: Table | None = None
    instances: range = range(1)
    picture: Table | None = None
    #: Left, top, right and bottom, in pixels from the upper left corner.
    clip: tuple[int, int, int, int] | None = None
    stage: Stage | None = None

    @property
    def shapes(self) -> int:
        return len(self.chosen) // CORNERS[self.kind]


class Renderer(Protocol):
    """Results are indexed [x, y] from the lower left corner."""

    #: Of the last frame.
    size: tuple[int, int]

    def render(self, size: tuple[int, int], background: tuple[float, ...], draws: list[Draw]) -> None: ...

    def picture(self) -> np.ndarray:
        """RGBA bytes."""

    def depth(self) -> np.ndarray: ...

    def copy_depth(self, target: Any) -> None:
        """Into a scalar field or ndarray of the picture's shape."""


class Store(Protocol):
    """The memory that renderers draw from. Data is copied there at each call, so a program may then change it."""

    def keep(self, table: Table) -> Table: ...

    def renderer(self) -> Renderer: ...

    def require_adapter(self) -> None:
        """Raises if it cannot draw a scene."""
