"""Draws many shapes at once with NumPy.

Every shape is convex, so it covers one span of pixels in each column that it touches. Shapes are expanded to spans,
and spans to fragments: a pixel, how much of it is covered, and the shape that covers it. The work follows the area
drawn, and neither the size of the image nor of the shapes' bounding boxes. Coordinates are in pixels.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lanewise._gui.colors import opaque

# Fragments that are blended at a time: few enough for the intermediate arrays to stay in the cache.
_BATCH_FRAGMENTS = 1 << 16

Size = tuple[int, int]


class Fragments(NamedTuple):
    """In the order of their shapes. `pixel` indexes the flattened image."""

    pixel: np.ndarray
    coverage: np.ndarray
    shape: np.ndarray


def draw_circles(image: np.ndarray, centres: np.ndarray, radii: np.ndarray, colors: np.ndarray) -> None:
    """Blend discs with soft edges into an RGBA image. `colors` holds one 0xRRGGBB colour, or one for each."""
    _draw(image, _circle_fragments, np.vstack([centres.T, radii]), 2 * radii, 2 * radii, colors)


def draw_lines(image: np.ndarray, begin: np.ndarray, end: np.ndarray, radii: np.ndarray, colors: np.ndarray) -> None:
    """Blend segments with round ends and soft edges."""
    length = np.abs(end - begin).sum(axis=1) + 2 * radii
    _draw(image, _line_fragments, np.vstack([begin.T - 0.5, end.T - 0.5, radii]), length, 4 * radii, colors)


def draw_triangles(image: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, colors: np.ndarray) -> None:
    """Fill the pixels whose centres lie in each triangle. Neighbours leave no gap between them."""
    width, height = np.ptp(np.stack([a, b, c]), axis=0).T
    _draw(image, _triangle_fragments, np.vstack([a.T, b.T, c.T]) - 0.5, width, height, colors)


def _draw(
    image: np.ndarray,
    fragments_of: Callable[[np.ndarray, Size], Fragments],
    shapes: np.ndarray,
    length: np.ndarray,
    breadth: np.ndarray,
    colors: np.ndarray,
) -> None:
    """`shapes` has a row for each parameter and a column for each shape, which covers about `length` by `breadth`."""
    size = image.shape[0], image.shape[1]
    area = np.clip(length, 1, max(size)) * np.clip(breadth, 1, max(size))
    # A simulation that has blown up should still show what is left of it.
    finite = np.isfinite(shapes).all(axis=0)
    if not finite.all():
        shapes, area = shapes[:, finite], area[finite]
        colors = colors[finite] if colors.ndim else colors
    for batch in _batches(area):
        fragments = fragments_of(shapes[:, batch], size)
        if len(fragments.pixel):
            _blend(image.reshape(-1, 4), fragments, opaque(colors[batch] if colors.ndim else colors))


def _batches(area: np.ndarray) -> Iterator[slice]:
    total = np.cumsum(area)
    start = 0
    while start < len(area):
        stop = int(np.searchsorted(total, total[start] + _BATCH_FRAGMENTS, side="right"))
        yield slice(start, stop)
        start = stop


def _integers_between(low: np.ndarray, high: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The integers of each interval [low, high) within [0, limit), and the interval that each comes from."""
    first = np.ceil(low.clip(0, limit)).astype(np.intp)
    counts = np.maximum(np.ceil(high.clip(0, limit)).astype(np.intp) - first, 0)
    interval = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(interval)) + (first + counts - np.cumsum(counts))[interval], interval


def _circle_fragments(circles: np.ndarray, size: Size) -> Fragments:
    centre_x, centre_y, radius = circles
    x, shape = _integers_between(centre_x - radius, centre_x + radius, size[0])
    centre_y, radius, across = centre_y[shape], radius[shape], (x - centre_x[shape]) ** 2
    half_height = np.sqrt(np.maximum(radius**2 - across, 0))
    y, span = _integers_between(centre_y - half_height, centre_y + half_height, size[1])
    distance = np.sqrt(across[span] + (y - centre_y[span]) ** 2)
    return Fragments((x * size[1])[span] + y, radius[span] - distance, shape[span])


def _line_fragments(lines: np.ndarray, size: Size) -> Fragments:
    x0, y0, x1, y1, radius = lines
    x, shape = _integers_between(np.minimum(x0, x1) - radius, np.maximum(x0, x1) + radius, size[0])
    x0, y0, x1, y1, radius = lines[:, shape]
    run, rise = x1 - x0, y1 - y0
    # Only the part of a segment that is within `radius` of a column can cover it.
    safe_run = np.where(run == 0, 1e-30, run)
    enters, leaves = (y0 + rise * ((x + side * radius - x0) / safe_run).clip(0, 1) for side in (-1, 1))
    y, span = _integers_between(np.minimum(enters, leaves) - radius, np.maximum(enters, leaves) + radius, size[1])
    to_x, to_y, run, rise = (x - x0)[span], y - y0[span], run[span], rise[span]
    along = ((to_x * run + to_y * rise) / (run**2 + rise**2 + 1e-30)).clip(0, 1)
    distance = np.sqrt((to_x - along * run) ** 2 + (to_y - along * rise) ** 2)
    return Fragments((x * size[1])[span] + y, radius[span] - distance, shape[span])


def _triangle_fragments(triangles: np.ndarray, size: Size) -> Fragments:
    # With the corners sorted by x, two triangles compute the edge that they share in the same way.
    order = np.argsort(triangles[0::2], axis=0)
    xs, ys = np.take_along_axis(triangles[0::2], order, 0), np.take_along_axis(triangles[1::2], order, 0)
    x, shape = _integers_between(xs[0], xs[2], size[0])

    def crossing(left: int | np.ndarray, right: int | np.ndarray) -> np.ndarray:
        along = (x - xs[left, shape]) / (xs[right, shape] - xs[left, shape])
        return ys[left, shape] + along * (ys[right, shape] - ys[left, shape])

    past_middle = (x >= xs[1, shape]).astype(np.intp)
    long_edge, short_edge = crossing(0, 2), crossing(past_middle, past_middle + 1)
    y, span = _integers_between(np.minimum(long_edge, short_edge), np.maximum(long_edge, short_edge), size[1])
    return Fragments((x * size[1])[span] + y, np.ones(len(y)), shape[span])


def _blend(pixels: np.ndarray, fragments: Fragments, colors: np.ndarray) -> None:
    """Paint fragments over `pixels`, with the result of painting them one after another."""
    # Sorting keys that carry the position is stable, and much faster than a stable argsort.
    keys = np.sort(fragments.pixel << 32 | np.arange(len(fragments.pixel)))
    pixel, order = keys >> 32, keys & 0xFFFFFFFF
    coverage = fragments.coverage[order].clip(0, 1)
    is_first = np.concatenate([[True], pixel[1:] != pixel[:-1]])
    group = np.cumsum(is_first) - 1
    touched = pixel[is_first]

    # A fragment shows through those after it by the product of their transparencies: a sum of logarithms.
    log_transparency = np.log(np.maximum(1 - coverage, 1e-30))
    log_total = np.bincount(group, log_transparency)
    background = np.exp(log_total).astype(np.float32)[:, np.newaxis]
    if colors.ndim == 1:
        paint = (1 - background) * colors
    else:
        weight = coverage * np.exp(np.cumsum(log_total)[group] - np.cumsum(log_transparency))
        shape = fragments.shape[order]
        paint = np.stack([np.bincount(group, weight * channel[shape]) for channel in colors.T], axis=1)
    pixels[touched] = pixels.take(touched, axis=0) * background + paint
