"""Fills shapes in order, with a GPU's rule: a pixel belongs to a shape if its centre does.

An image is RGBA bytes. A vertex is eight f64: its place in pixels, its RGBA, and its place in a picture from 0 to 1.
"""

import math

from .._frontend import language as ti
from .._frontend.arrays import NdarrayType
from .._gui.raster import crossing, sorted_by_x, unit
from .._kernel.host_routines import host_routine

Image = NdarrayType(ti.u8, 3)


@ti.func
def first_pixel(position, low, high):
    """The first whose centre is at or after `position`, within [low, high]."""
    return ti.cast(ti.min(ti.max(ti.ceil(position - 0.5), low), high), ti.i32)


@ti.func
def load(image: ti.template(), x, y):
    return ti.cast(ti.Vector([image[x, y, k] for k in ti.static(range(4))]), ti.f32) * (1 / 255)


@ti.func
def store(image: ti.template(), x, y, color):
    for k in ti.static(range(4)):
        image[x, y, k] = ti.cast(unit(color[k]) * 255 + 0.5, ti.u8)


@ti.func
def sample(picture: ti.template(), place):
    """Bilinear, and clamped at the edges."""
    last = ti.Vector([picture.shape[0], picture.shape[1]]) - 1
    position = ti.min(ti.max(place * (last + 1) - 0.5, 0), last)
    low = ti.cast(position, ti.i32)
    high, weight = ti.min(low + 1, last), ti.cast(position - low, ti.f32)
    below = load(picture, low.x, low.y) * (1 - weight.x) + load(picture, high.x, low.y) * weight.x
    above = load(picture, low.x, high.y) * (1 - weight.x) + load(picture, high.x, high.y) * weight.x
    return below * (1 - weight.y) + above * weight.y


@host_routine
def fill_discs(image: Image, centres: NdarrayType(ti.f64, 2), radii: NdarrayType(ti.f64, 1)):
    ti.loop_config(serialize=True)
    for n in range(centres.shape[0]):
        x0, y0, radius = centres[n, 0], centres[n, 1], radii[n]
        color = ti.Vector([centres[n, 2], centres[n, 3], centres[n, 4], 1])
        width, height = image.shape[0], image.shape[1]
        if ti.abs(x0) + ti.abs(y0) + ti.abs(radius) < math.inf:
            for x in range(first_pixel(x0 - radius, 0, width), first_pixel(x0 + radius, 0, width)):
                reach = ti.sqrt(ti.max(radius**2 - (x + 0.5 - x0) ** 2, 0))
                for y in range(first_pixel(y0 - reach, 0, height), first_pixel(y0 + reach, 0, height)):
                    store(image, x, y, color)


@host_routine
def fill_triangles(
    image: Image,
    triangles: NdarrayType(ti.f64, 3),
    picture: Image,
    blends: ti.i32,
    left: ti.i32,
    bottom: ti.i32,
    right: ti.i32,
    top: ti.i32,
):
    """With the vertices' colours times the picture, within a box that lies in the image."""
    ti.loop_config(serialize=True)
    for n in range(triangles.shape[0]):
        a, b, c = [ti.Vector([triangles[n, m, k] for k in ti.static(range(8))]) for m in ti.static(range(3))]
        a, b, c = sorted_by_x(a, b, c)
        u, v = b - a, c - a
        area = u[0] * v[1] - u[1] * v[0]
        if 0 < ti.abs(area) < math.inf:
            per_x, per_y = (u * v[1] - v * u[1]) / area, (v * u[0] - u * v[0]) / area
            for x in range(first_pixel(a[0], left, right), first_pixel(c[0], left, right)):
                middle = ti.f64(x) + 0.5
                one = crossing(middle, a[:2], c[:2])
                other = crossing(middle, a[:2], b[:2]) if middle < b[0] else crossing(middle, b[:2], c[:2])
                low, high = ti.min(one, other), ti.max(one, other)
                for y in range(first_pixel(low, bottom, top), first_pixel(high, bottom, top)):
                    here = a + per_x * (middle - a[0]) + per_y * (y + 0.5 - a[1])
                    color = ti.cast(here[2:6], ti.f32) * sample(picture, here[6:])
                    if blends:
                        opacity, color[3] = color[3], 1
                        color = color * opacity + load(image, x, y) * (1 - opacity)
                    store(image, x, y, color)
