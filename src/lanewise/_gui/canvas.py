"""The drawing half of `ti.GUI`. Positions run from (0, 0) at the lower left to (1, 1), and sizes are in pixels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import raster
from .colors import as_codes, opaque, plasma
from .pixels import ShapeError, as_array, as_image, stretch, to_floats
from .text import draw_text

WHITE = 0xFFFFFF

# The longest arrow of `vector_field`, as a fraction of the canvas.
_LONGEST_ARROW = 0.1


class Canvas:
    """An RGBA image to draw on. Where a method draws many shapes, `radius` and `color` may be given for each."""

    def __init__(self, res: Any, background_color: int) -> None:
        size = as_array(res)
        if size.shape not in ((), (2,)) or size.dtype.kind not in "iuf" or not (size >= 1).all():
            raise ValueError(f"res is a positive number of pixels or a pair (width, height), not {res!r}.")
        width, height = np.broadcast_to(size, 2)
        self.res = int(width), int(height)
        self.background_color = background_color
        self.img = np.empty((*self.res, 4), np.float32)
        self.clear()

    def clear(self, color: int | None = None) -> None:
        """Fill the canvas with `color`, or with the background colour."""
        # Copying a whole column is several times faster than broadcasting four channels.
        self.img[0] = opaque(_one_color(self.background_color if color is None else color))
        self.img[1:] = self.img[0]

    def cook_image(self, img: Any) -> np.ndarray:
        """An image as opaque f32 RGBA, unless it has an alpha channel. Two channels are red and green."""
        image = to_floats(as_image(img))
        if image.shape[:2] != self.res:
            raise ShapeError(
                f"The image is {image.shape[0]} by {image.shape[1]}, and the window {self.res[0]} by {self.res[1]}. "
                "ti.tools.imresize changes the size of an image."
            )
        channels = list(np.moveaxis(image, 2, 0))
        if len(channels) == 1:
            channels *= 3
        result = np.empty((*self.res, 4), np.float32)
        for index, default in enumerate((0, 0, 0, 1)):
            result[:, :, index] = channels[index] if index < len(channels) else default
        return result

    def set_image(self, img: Any) -> None:
        """Replace the canvas by a field or an array of its size: floats in [0, 1], or an unsigned type."""
        self.img = self.cook_image(img)

    def get_image(self) -> np.ndarray:
        """A copy of the canvas, as f32 of the shape (width, height, 4)."""
        return self.img.copy()

    def contour(self, scalar_field: Any, normalize: bool = False) -> None:
        """Fill the canvas with a 2D field of any size, from blue at 0 (or its minimum) to yellow at 1 (its maximum)."""
        values = as_array(scalar_field).astype(np.float64)
        if values.ndim != 2:
            raise ShapeError(f"contour needs a 2D scalar field, not the shape {values.shape}.")
        if normalize:
            low, high = np.nanmin(values), np.nanmax(values)
            values = (values - low) / ((high - low) or 1)
        self.set_image(plasma(stretch(values, self.res)))

    def circle(self, pos: Any, color: Any = WHITE, radius: Any = 1) -> None:
        """Draw a disc."""
        self.circles(_one_point(pos), radius, color)

    def circles(
        self, pos: Any, radius: Any = 1, color: Any = WHITE, palette: Any = None, palette_indices: Any = None
    ) -> None:
        """Draw discs at the (n, 2) positions. With a palette, disc i has the colour `palette[palette_indices[i]]`."""
        (centres,) = self._in_pixels(pos=pos)
        if palette is not None:
            color = _look_up(palette, palette_indices)
        self._draw(raster.draw_strokes, [centres, centres], radius, color)

    def line(self, begin: Any, end: Any, radius: Any = 1, color: Any = WHITE) -> None:
        """Draw a segment."""
        self.lines(_one_point(begin), _one_point(end), radius, color)

    def lines(self, begin: Any, end: Any, radius: Any = 1, color: Any = WHITE) -> None:
        """Draw segments between two (n, 2) arrays of positions."""
        begin, end = self._in_pixels(begin=begin, end=end)
        self._draw(raster.draw_strokes, [begin - 0.5, end - 0.5], radius, color)

    def triangle(self, a: Any, b: Any, c: Any, color: Any = WHITE) -> None:
        """Fill a triangle."""
        self.triangles(_one_point(a), _one_point(b), _one_point(c), color)

    def triangles(self, a: Any, b: Any, c: Any, color: Any = WHITE) -> None:
        """Fill triangles, given three (n, 2) arrays of corners."""
        corners = self._in_pixels(a=a, b=b, c=c)
        self._draw(raster.draw_triangles, [corner - 0.5 for corner in corners], 0, color)

    def rect(self, topleft: Any, bottomright: Any, radius: Any = 1, color: Any = WHITE) -> None:
        """Outline the rectangle that has these opposite corners."""
        (left, top), (right, bottom) = _one_point(topleft)[0], _one_point(bottomright)[0]
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        self.lines(corners, np.roll(corners, 1, axis=0), radius, color)

    def arrow(self, orig: Any, direction: Any, radius: Any = 1, color: Any = WHITE, **kwargs: float) -> None:
        """Draw an arrow. It takes the options of `arrows`."""
        self.arrows(_one_point(orig), _one_point(direction), radius, color, **kwargs)

    def arrows(
        self, orig: Any, direction: Any, radius: Any = 1, color: Any = WHITE, tip_scale: float = 0.2, angle: float = 45
    ) -> None:
        """Draw arrows from `orig` to `orig + direction`, with barbs `tip_scale` as long, at `angle` degrees."""
        orig, direction = _points(orig=orig, direction=direction)
        tip = orig + direction
        self.lines(orig, tip, radius, color)
        for turn in (math.radians(angle), -math.radians(angle)):
            rotation = np.array([(math.cos(turn), -math.sin(turn)), (math.sin(turn), math.cos(turn))])
            self.lines(tip, tip - tip_scale * direction @ rotation, radius, color)

    def text(self, content: str, pos: Any, font_size: float = 15, color: Any = WHITE) -> None:
        """Write text with its upper left corner at `pos`."""
        draw_text(self.img, str(content), _one_point(pos)[0] * self.res, font_size, opaque(_one_color(color)))

    def point_field(self, radius: Any, color: Any = WHITE, bound: float = 0.5) -> None:
        """Draw a grid of discs with the radii of a 2D array, and a margin of `bound` cells."""
        radii = as_array(radius)
        if radii.ndim != 2:
            raise ShapeError(f"point_field needs a 2D array of radii, not the shape {radii.shape}.")
        self.circles(_grid(radii.shape, bound), radii.ravel(), _flat(color))

    def arrow_field(
        self, direction: Any, radius: Any = 1, color: Any = WHITE, bound: float = 0.5, **kwargs: float
    ) -> None:
        """Draw a grid of arrows from a (columns, rows, 2) array, with a margin of `bound` cells."""
        vectors = _vector_grid(direction)
        self.arrows(_grid(vectors.shape[:2], bound), vectors.reshape(-1, 2), _flat(radius), _flat(color), **kwargs)

    def vector_field(self, vector_field: Any, arrow_spacing: int = 5, color: Any = WHITE) -> None:
        """Draw every `arrow_spacing`-th vector of a 2D field, scaled so that the longest is a tenth of the canvas."""
        vectors = _vector_grid(vector_field)
        longest = np.nanmax(np.linalg.norm(vectors, axis=2))
        cells = np.moveaxis(np.indices(vectors.shape[:2]), 0, 2) / vectors.shape[:2]
        chosen = np.s_[::arrow_spacing, ::arrow_spacing]
        scaled = vectors[chosen] * (_LONGEST_ARROW / (longest or 1))
        self.arrows(cells[chosen].reshape(-1, 2), scaled.reshape(-1, 2), color=_flat(color))

    def _draw(self, routine: Callable[..., None], points: list[np.ndarray], radius: Any, color: Any) -> None:
        count = len(points[0])
        shapes = np.empty((count, 2 * len(points) + 2))
        for index, point in enumerate(points):
            shapes[:, 2 * index : 2 * index + 2] = point
        shapes[:, -2] = _one_or_each(as_array(radius), count, "radius")
        shapes[:, -1] = _colors(color, count) & WHITE
        # A program may have assigned to `img`, and the routine checks nothing.
        self.img = np.require(self.img, np.float32, ["C", "A", "W"]).reshape(*self.res, 4)
        routine(self.img, shapes)

    def _in_pixels(self, **arguments: Any) -> list[np.ndarray]:
        return [points * self.res for points in _points(**arguments)]


def _points(**arguments: Any) -> list[np.ndarray]:
    """The named arguments as (n, 2) arrays of one length."""
    arrays = []
    for name, value in arguments.items():
        points = as_array(value).astype(np.float64)
        if points.size and points.shape[1:] not in ((2,), (2, 1)):
            raise ShapeError(f"{name} needs the shape (n, 2), not {points.shape}.")
        arrays.append(points.reshape(-1, 2))
    if len({len(points) for points in arrays}) > 1:
        raise ShapeError(f"{', '.join(arguments)} differ in length: {[len(points) for points in arrays]}.")
    return arrays


def _one_point(point: Any) -> np.ndarray:
    coordinates = as_array(point).astype(np.float64).reshape(1, -1)
    if coordinates.size < 2:
        raise ShapeError(f"A position has an x and a y, unlike {point!r}.")
    return coordinates[:, :2]


def _one_or_each(values: np.ndarray, count: int, name: str) -> np.ndarray:
    if values.shape not in ((), (count,)):
        raise ShapeError(f"{name} needs one value, or one for each of {count} shapes, not the shape {values.shape}.")
    return values


def _colors(color: Any, count: int) -> np.ndarray:
    return _one_or_each(as_codes(color), count, "color")


def _one_color(color: Any) -> np.ndarray:
    return _colors(color, 1).reshape(())


def _look_up(palette: Any, palette_indices: Any) -> np.ndarray:
    if palette_indices is None:
        raise ShapeError("A palette needs palette_indices, with an entry for each circle.")
    colors, indices = as_codes(palette), as_array(palette_indices).astype(np.intp)
    if indices.size and not 0 <= indices.min() <= indices.max() < len(colors):
        raise ShapeError(
            f"palette_indices run from {indices.min()} to {indices.max()}, and the palette has {len(colors)} colours."
        )
    return colors[indices]


def _flat(values: Any) -> np.ndarray:
    array = as_array(values)
    return array.ravel() if array.ndim else array


def _vector_grid(field: Any) -> np.ndarray:
    vectors = as_array(field)
    if vectors.shape[2:] != (2,):
        raise ShapeError(f"A field of arrows needs the shape (columns, rows, 2), not {vectors.shape}.")
    return vectors


def _grid(shape: tuple[int, ...], bound: float) -> np.ndarray:
    axes = (np.linspace(bound / count, 1 - bound / count, count) for count in shape)
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=2).reshape(-1, 2)
