"""A window's 2D canvas."""

import functools
from typing import Any

import numpy as np

from .._errors import TaichiRuntimeError
from .._gui.colors import plasma
from ._arguments import number, rgba, whole
from ._draws import Draw, Kind, Table
from ._frame import Frame
from ._tables import Source, vertex_tables
from .scene import GREY, Scene

#: Two triangles over the canvas. Each corner is at the same place in the picture.
_WHOLE = np.tile(np.array([(0, 0), (1, 0), (0, 1), (0, 1), (1, 0), (1, 1)], np.float32), 2)


def _opaque(color: Any) -> tuple[float, ...]:
    return (*rgba(color)[:3], 1.0)


@functools.cache
def _palette(name: str) -> np.ndarray:
    """256 words of RGBA bytes."""
    levels = np.linspace(0, 1, 256)
    if name == "plasma":
        colors = plasma(levels)
    else:
        try:
            from matplotlib import colormaps
        except ImportError as error:
            raise TaichiRuntimeError(f"Colour maps other than 'plasma', such as {name!r}, need matplotlib.") from error
        colors = colormaps.get_cmap(name)(levels)
    palette = np.full((256, 4), 255, np.uint8)
    palette[:, :3] = colors[:, :3] * 255
    return palette.view(np.int32).ravel()


class Canvas:
    """From `Window.get_canvas()`. Each call draws over the earlier ones, and copies its data at once.

    Positions run from (0, 0) at the lower left corner to (1, 1). Radii and widths are fractions of the height.
    """

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def set_background_color(self, color: Any) -> None:
        """It lasts until it is set again."""
        self._frame.begin()
        self._frame.background = _opaque(color)

    def set_image(self, img: Any) -> None:
        """Stretch a field, an array or a texture over the canvas: floats in [0, 1], or an unsigned type."""
        self._cover(Source(self._frame.begin(), img, "img").picture())

    def contour(self, scalar_field: Any, cmap_name: str = "plasma", normalize: bool = False) -> None:
        """Stretch a 2D field over the canvas, with a colour map from 0 to 1, or from its minimum to its maximum."""
        source = Source(self._frame.begin(), scalar_field, "scalar_field")
        self._cover(source.color_mapped(_palette(cmap_name), bool(normalize)))

    def _cover(self, picture: Table) -> None:
        corners = self._frame.store.keep(Table(_WHOLE, *_WHOLE.shape))
        self._frame.add(Draw("image", corners, range(corners.rows), picture=picture))

    def circles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
    ) -> None:
        """Discs."""
        each = {"per_vertex_color": per_vertex_color, "per_vertex_radius": per_vertex_radius}
        self._add("spheres", color, number(radius, "radius"), "centers", centers, **each)

    def lines(
        self, vertices: Any, width: float, indices: Any = None, color: Any = GREY, per_vertex_color: Any = None
    ) -> None:
        """Segments between pairs of vertices or of indices."""
        size = number(width, "width")
        self._add("lines", color, size, "vertices", vertices, indices=indices, per_vertex_color=per_vertex_color)

    def triangles(self, vertices: Any, color: Any = GREY, indices: Any = None, per_vertex_color: Any = None) -> None:
        """Filled, with the corners in threes of vertices or of indices."""
        self._add("triangles", color, 0, "vertices", vertices, indices=indices, per_vertex_color=per_vertex_color)

    def _add(self, kind: Kind, color: Any, size: float, name: str, vertices: Any, **others: Any) -> None:
        tables = vertex_tables(self._frame.begin(), name, vertices, **others)
        chosen = range((tables["indices"] or tables["positions"]).rows)
        self._frame.add(Draw(kind, chosen=chosen, color=_opaque(color), size=size, **tables))

    def vector_field(
        self,
        vector_field: Any,
        arrow_spacing: int = 5,
        scale: float = 0.1,
        width: float = 0.002,
        color: Any = (0, 0, 0),
    ) -> None:
        """An arrow at every `arrow_spacing`-th cell of a 2D field. The longest vector is `scale` of the canvas."""
        source = Source(self._frame.begin(), vector_field, "vector_field")
        ends = source.arrows(whole(arrow_spacing, "arrow_spacing", least=1), number(scale, "scale"))
        self._frame.add(Draw("lines", ends, range(ends.rows), color=_opaque(color), size=number(width, "width")))

    def scene(self, scene: Scene) -> None:
        """Draw a 3D scene."""
        if not isinstance(scene, Scene):
            raise TypeError(f"This takes a ti.ui.Scene, not {type(scene).__name__}.")
        self._frame.add(*scene._take(self._frame.begin()))
