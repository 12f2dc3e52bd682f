"""A texture argument's annotations, and the texture as a kernel sees it. It is an array of texels on every back end."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from .._errors import TaichiCompilationError, TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import f32
from . import scalars
from .arrays import TracedArray
from .matrix import Matrix, flat_indices
from .protocols import Described
from .ranges import IterationDomain, Space
from .texture_formats import encoding_of
from .tracer import tracer
from .values import Expr, describe, dtype_of, load
from .variables import assign, index_op


class TextureType:
    """`ti.types.texture(num_dimensions)`: a texture of any format, which the kernel samples or fetches from."""

    fmt: Any = None

    def __init__(self, num_dimensions: int) -> None:
        if num_dimensions not in (1, 2, 3):
            raise TaichiCompilationError(f"A texture has 1, 2 or 3 dimensions, not {num_dimensions!r}.")
        self.num_dimensions = num_dimensions

    def mismatch(self, value: Any) -> str | None:
        """What an argument must be, and is not."""
        if not isinstance(value, TracedTexture):
            return f"be a texture, not {describe(value)}"
        if value.num_dims != self.num_dimensions:
            return f"have {self.num_dimensions} dimensions, not {value.num_dims}"
        return None if self.fmt in (None, value.fmt) else f"have the format {self.fmt.name}, not {value.fmt.name}"


class RWTextureType(TextureType):
    """`ti.types.rw_texture(num_dimensions, fmt=...)`: a texture that the kernel may also store to."""

    def __init__(self, num_dimensions: int, lod: int = 0, fmt: Any = None) -> None:
        super().__init__(num_dimensions)
        if fmt is None:
            raise TaichiCompilationError("ti.types.rw_texture needs the texture's format, as in fmt=ti.Format.rgba8.")
        if lod != 0:
            raise TaichiCompilationError(f"A texture has one level of detail, so lod must be 0, not {lod!r}.")
        encoding_of(fmt)
        self.fmt, self.lod = fmt, lod


class TracedTexture(Described, IterationDomain):
    def __init__(self, texels: TracedArray, fmt: Any) -> None:
        self._texels, self._encoding, self._is_writable = texels, encoding_of(fmt), True
        self._extents: list[Any] = [Expr(extent) for extent in texels._extents]
        self.fmt, self.num_dims = fmt, len(self._extents)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._texels.shape

    def _description(self) -> str:
        return "a texture"

    def _space(self) -> Space:
        return self._texels._space()

    def _coordinates(self, given: Any) -> list[Any]:
        found = flat_indices(load(given))
        if len(found) != self.num_dims:
            raise TaichiIndexError(f"The texture has {self.num_dims} dimensions, and was given {len(found)} indices.")
        return found

    def _index(self, given: Any) -> tuple[list[Expr], Any]:
        """With whether it is inside."""
        index: list[Any] = [Expr(index_op(item)) for item in self._coordinates(given)]
        return index, functools.reduce(operator.and_, [(i >= 0) & (i < n) for i, n in zip(index, self._extents)])

    def _texel(self, index: Sequence[Any]) -> list[Any]:
        return self._encoding.decoded(self._texels[tuple(index)].to_list())

    def _with_four_channels(self, values: list[Any]) -> Matrix:
        return Matrix._of((4,), [*values, *(scalars.cast(k == 3, values[0].dtype) for k in range(len(values), 4))])

    def fetch(self, index: Any, lod: Any) -> Matrix:
        """One texel. Outside the texture, as at any level but 0, its channels are 0."""
        index, is_inside = self._index(index)
        is_inside = is_inside & (Expr(index_op(lod)) == 0)
        texel = self._texel([scalars.select(is_inside, item, 0) for item in index])
        return self._with_four_channels([scalars.select(is_inside, x, scalars.cast(0, x.dtype)) for x in texel])

    def load(self, index: Any) -> Matrix:
        return self.fetch(index, 0)

    def store(self, index: Any, value: Any) -> None:
        """Channels that the format lacks are dropped, and so is a texel outside the texture."""
        if not self._is_writable:
            raise TaichiSyntaxError("This texture is read-only. Annotate it with ti.types.rw_texture to store to it.")
        value, channels = load(Matrix(value) if isinstance(value, list | tuple) else value), self._encoding.channels
        if not isinstance(value, Matrix) or value.m != 1 or value.n not in (4, channels):
            raise TaichiTypeError(f"A texel is stored from a vector of 4, not from {describe(value)}.")
        index, is_inside = self._index(index)
        stored = [self._encoding.encoded(value._entries[channel], channel) for channel in range(channels)]
        with tracer().b.when(is_inside.op):
            assign(self._texels[tuple(index)], stored)

    def sample_lod(self, uv: Any, lod: Any) -> Matrix:
        """Linear interpolation between the texels' centres. The texture spans 0 to 1, and repeats beyond that."""
        dtype_of(lod)  # there is only one level to choose
        axes = [_neighbours(scalars.cast(u, f32), n) for u, n in zip(self._coordinates(uv), self._extents)]

        def blended(index: list[Any]) -> list[Any]:
            if len(index) == len(axes):
                return [scalars.cast(value, f32) for value in self._texel(index)]
            low, high, weight = axes[len(index)]
            return [a + (b - a) * weight for a, b in zip(blended([*index, low]), blended([*index, high]))]

        return self._with_four_channels(blended([]))


def _neighbours(u: Any, extent: Any) -> tuple[Any, Any, Any]:
    """The texels on either side of a coordinate, and the second one's weight."""
    position = (u - scalars.unary("floor", u)) * scalars.cast(extent, f32) - scalars.cast(0.5, f32)
    whole = scalars.unary("floor", position)
    low = scalars.binary("min", scalars.cast(whole, extent.dtype), extent - 1)
    high = low + 1
    return scalars.select(low < 0, extent - 1, low), scalars.select(high < extent, high, 0), position - whole
