"""Kernels that turn a program's data into what is drawn, on the device that has the data."""

import functools
import math
import types

from .._data.fields import Field
from .._frontend import language as ti
from .._frontend.arrays import NdarrayType
from .._kernel.host_routines import host_routine
from .._kernel.kernels import kernel

array = NdarrayType()

#: An arrow's barbs, as fractions of it: how far they reach back, and to each side.
_BACK, _ASIDE = 0.2 * math.cos(math.pi / 6), 0.2 * math.sin(math.pi / 6)


@ti.func
def _component(source: ti.template(), I, k: ti.template()):
    """Cells count from 0, whatever a field's offset."""
    if ti.static(isinstance(source, Field)):
        return source._scalars[k][I + ti.Vector(source._scalars[k]._offset)]
    elif ti.static(source.element_shape):
        return source[I]._entries[k]
    else:
        return source[I]


@ti.func
def _channel(source: ti.template(), i, j, k: ti.template()):
    """The channels are a third axis, or the components of an element."""
    if ti.static(len(source.shape) == 3):
        return ti.cast(_component(source, ti.Vector([i, j, k]), 0), ti.f32)
    else:
        return ti.cast(_component(source, ti.Vector([i, j]), k), ti.f32)


@ti.func
def _level(value):
    """A byte. NaN gives 0."""
    return ti.cast(ti.select(value > 0, ti.min(value, 255), 0), ti.i32) & 255


def _unrecorded(function):
    result = kernel(function)
    result._is_recorded = False
    return result


@functools.cache
def kernels_for(kind):
    """For sources that are a "field", an "ndarray" or a "numpy" array. `out` is flat, and on the same device."""
    compiled = host_routine if kind == "numpy" else _unrecorded
    Source = ti.template() if kind == "field" else array

    @compiled
    def flatten(source: Source, components: ti.template(), out: array):
        for I in ti.grouped(ti.ndrange(*source.shape)):
            cell = 0
            for axis in ti.static(range(len(source.shape))):
                cell = cell * source.shape[axis] + I[axis]
            for k in ti.static(range(components)):
                out[cell * components + k] = ti.cast(_component(source, I, k), out.dtype)

    @compiled
    def pack_picture(source: Source, channels: ti.template(), scale: ti.f32, out: array):
        for i, j in ti.ndrange(source.shape[0], source.shape[1]):
            levels = ti.Vector([0, 0, 0, 255])
            for k in ti.static(range(3 if channels == 1 else channels)):
                levels[k] = _level(_channel(source, i, j, k % channels) * scale)
            word = levels[0] | levels[1] << 8 | levels[2] << 16 | levels[3] << 24
            out[i * source.shape[1] + j] = ti.cast(word, ti.i32)

    @compiled
    def map_colors(source: Source, normalize: ti.template(), palette: array, out: array):
        low, high = ti.f32(0), ti.f32(1)
        if ti.static(normalize):
            low, high = ti.f32(math.inf), ti.f32(-math.inf)
            for i, j in ti.ndrange(source.shape[0], source.shape[1]):
                value = _channel(source, i, j, 0)
                if ti.bit_cast(value, ti.i32) & 0x7F800000 != 0x7F800000:  # finite, whatever fast_math assumes
                    ti.atomic_min(low, value)
                    ti.atomic_max(high, value)
        for i, j in ti.ndrange(source.shape[0], source.shape[1]):
            fraction = (_channel(source, i, j, 0) - low) / ti.select(high > low, high - low, 1)
            out[i * source.shape[1] + j] = palette[_level(fraction * 256)]

    @compiled
    def make_arrows(source: Source, spacing: ti.i32, scale: ti.f32, out: array):
        """Three segments for each, in twelve floats."""
        width, height = source.shape[0], source.shape[1]
        columns, rows = (width + spacing - 1) // spacing, (height + spacing - 1) // spacing
        longest = ti.f32(0)
        for i, j in ti.ndrange(width, height):
            length = ti.Vector([_channel(source, i, j, 0), _channel(source, i, j, 1)]).norm()
            if ti.bit_cast(length, ti.i32) & 0x7F800000 != 0x7F800000:
                ti.atomic_max(longest, length)
        for column, row in ti.ndrange(columns, rows):
            i, j = column * spacing, row * spacing
            tail = ti.Vector([i / ti.max(width - 1, 1), j / ti.max(height - 1, 1)])
            arrow = ti.Vector([_channel(source, i, j, 0), _channel(source, i, j, 1)])
            arrow *= scale / ti.select(longest > 0, longest, 1)
            tip = tail + arrow
            back, aside = tip - _BACK * arrow, _ASIDE * ti.Vector([-arrow.y, arrow.x])
            for k, point in ti.static(enumerate([tail, tip, tip, back + aside, tip, back - aside])):
                for axis in ti.static(range(2)):
                    out[(column * rows + row) * 12 + 2 * k + axis] = ti.cast(point[axis], ti.f32)

    return types.SimpleNamespace(
        flatten=flatten, pack_picture=pack_picture, map_colors=map_colors, make_arrows=make_arrows
    )
