"""Draws shapes into an RGBA image, one after another. Coordinates are in pixels.

A shape is a row of f64 that holds its points, a radius and a 0xRRGGBB colour. It is convex, so it covers one span of
pixels in each column that it touches. One that is not finite is skipped, so that a simulation that has
blown up still shows what is left of it.
"""

import math

from .._frontend import language as ti
from .._frontend.arrays import NdarrayType
from .._kernel.host_routines import host_routine

Image, Shapes = NdarrayType(ti.f32, 3), NdarrayType(ti.f64, 2)


@ti.func
def pixels_from(position, limit):
    """The first pixel at or after `position`, within [0, limit]."""
    return ti.min(ti.max(ti.cast(ti.ceil(position), ti.i32), 0), limit)


@ti.func
def paint_of(code):
    bits = ti.cast(code, ti.i32)
    return ti.cast(ti.Vector([bits >> 16, (bits >> 8) & 255, bits & 255, 255]), ti.f32) / 255


@ti.func
def unit(value):
    return ti.min(ti.max(value, 0), 1)


@host_routine
def draw_strokes(image: Image, strokes: Shapes):
    """Blend segments with round ends and soft edges. A disc is one of no length."""
    ti.loop_config(serialize=True)
    for n in range(strokes.shape[0]):
        x0, y0, x1, y1, radius, code = [strokes[n, k] for k in ti.static(range(6))]
        run, rise, paint = x1 - x0, y1 - y0, paint_of(code)
        if ti.abs(run) + ti.abs(rise) + ti.abs(radius) < math.inf:
            per_run, per_square = 1 / ti.select(run == 0, 1e-30, run), 1 / (run * run + rise * rise + 1e-30)
            left, right = ti.min(x0, x1) - radius, ti.max(x0, x1) + radius
            for x in range(pixels_from(left, image.shape[0]), pixels_from(right, image.shape[0])):
                # Only the part of a segment that is within `radius` of a column can cover it.
                to_x = x - x0
                enters, leaves = [y0 + rise * unit((to_x + side * radius) * per_run) for side in ti.static((-1, 1))]
                low, high = ti.min(enters, leaves) - radius, ti.max(enters, leaves) + radius
                for y in range(pixels_from(low, image.shape[1]), pixels_from(high, image.shape[1])):
                    to_y = y - y0
                    along = unit((to_x * run + to_y * rise) * per_square)
                    square = ti.cast((to_x - along * run) ** 2 + (to_y - along * rise) ** 2, ti.f32)
                    coverage = unit(ti.cast(radius, ti.f32) - ti.sqrt(square))
                    if coverage > 0:
                        for k in ti.static(range(4)):
                            image[x, y, k] = image[x, y, k] * (1 - coverage) + paint[k] * coverage


@ti.func
def crossing(x, left, right):
    return left.y + (x - left.x) / (right.x - left.x) * (right.y - left.y)


@ti.func
def sorted_by_x(a, b, c):
    """With their corners in this order, two triangles compute the edge that they share in the same way."""
    if b[0] < a[0]:
        a, b = b, a
    if c[0] < b[0]:
        b, c = c, b
    if b[0] < a[0]:
        a, b = b, a
    return a, b, c


@host_routine
def draw_triangles(image: Image, triangles: Shapes):
    """Fill the pixels that lie in each triangle. Neighbours leave no gap between them."""
    ti.loop_config(serialize=True)
    for n in range(triangles.shape[0]):
        a, b, c = [ti.Vector([triangles[n, k], triangles[n, k + 1]]) for k in ti.static((0, 2, 4))]
        paint = paint_of(triangles[n, 7])
        a, b, c = sorted_by_x(a, b, c)
        if (ti.abs(a) + ti.abs(b) + ti.abs(c)).sum() < math.inf:
            for x in range(pixels_from(a.x, image.shape[0]), pixels_from(c.x, image.shape[0])):
                long_edge, short_edge = crossing(x, a, c), crossing(x, a, b) if x < b.x else crossing(x, b, c)
                low, high = ti.min(long_edge, short_edge), ti.max(long_edge, short_edge)
                for y in range(pixels_from(low, image.shape[1]), pixels_from(high, image.shape[1])):
                    for k in ti.static(range(4)):
                        image[x, y, k] = paint[k]
