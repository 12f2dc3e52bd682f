"""The kernels behind the methods of textures."""

import math

from .._frontend import language as ti
from .._frontend.arrays import NdarrayType
from .._frontend.matrix import Matrix
from .._frontend.texture_formats import encoding_of
from .._kernel.kernels import kernel
from .fields import MatrixField, ScalarField

array = NdarrayType()


def _copied_texel(texels, position, source, fmt, packing):
    """In a kernel: the stored channels of the texel at this position."""
    encoding, number = encoding_of(fmt), ti.cast(0, texels.shape[0].dtype)
    for item, extent in reversed(list(zip(position, texels.shape))):
        number = number * extent + item
    order = (2, 1, 0, 3) if encoding.is_bgra else range(encoding.channels)
    return [
        _channel(encoding, channel, source, number * encoding.channels + offset, packing)
        for channel, offset in enumerate(order)
    ]


def _channel(encoding, channel, source, number, packing):
    value = _scalar(source, number // packing)
    if packing > 1:
        value = ti.bit_shr(value, number % packing * encoding.dtype.bits)
    return encoding.encoded(value, channel) if value.dtype.is_float else ti.cast(value, encoding.dtype)


def _scalar(source, number):
    """The one at this place in the source's memory. Blocks are not followed."""
    axes, starts = list(range(len(source.shape))), [0] * len(source.shape)
    if isinstance(source, ScalarField | MatrixField):
        node, starts, size = source._leaves()[0].node, source._scalars[0]._offset, len(source._scalars)
        innermost = {axis: depth for depth, step in enumerate(node.path) for axis in step.sizes}
        axes.sort(key=[innermost[axis] for axis in node.extents].__getitem__)
    else:
        size = math.prod(source.element_shape)
    cell, index = number // size, list(starts)
    for axis in reversed(axes):
        index[axis], cell = index[axis] + cell % source.shape[axis], cell // source.shape[axis]
    element = source[tuple(index)]
    return Matrix._of((size,), element._entries)[number % size] if isinstance(element, Matrix) else element


@kernel
def copy_ndarray(texels: array, source: array, fmt: ti.template(), packing: ti.template()):
    for position in ti.grouped(texels):
        texels[position] = _copied_texel(texels, position, source, fmt, packing)


@kernel
def copy_field(texels: array, source: ti.template(), fmt: ti.template(), packing: ti.template()):
    for position in ti.grouped(texels):
        texels[position] = _copied_texel(texels, position, source, fmt, packing)


@kernel
def decode(texels: array, values: array, fmt: ti.template()):
    for position in ti.grouped(texels):
        texel = encoding_of(fmt).decoded(texels[position].to_list())
        for channel in ti.static(range(4)):
            values[position, channel] = texel[channel]


for _exchange in (copy_ndarray, copy_field, decode):
    _exchange._is_recorded = False  # a texture has no gradient
