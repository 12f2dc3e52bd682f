"""`ti.Texture`: an ndarray of texels in one of the formats of `ti.Format`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._frontend.protocols import ArrayBundle
from .._frontend.texture_formats import Format, encoding_of
from .._frontend.textures import TracedTexture
from .._ir.dtypes import DType
from . import texture_kernels
from .fields import MatrixField, ScalarField
from .ndarrays import Ndarray, VectorNdarray


class Texture(ArrayBundle):
    """A grid of one to three dimensions, which kernels read and write as vectors of four channels."""

    def __init__(self, fmt: Any, arr_shape: Any) -> None:
        encoding = encoding_of(fmt)
        self._texels = VectorNdarray(encoding.channels, encoding.dtype, arr_shape)
        self.fmt, self.shape, self.num_dims = fmt, self._texels.shape, len(self._texels.shape)
        if not 1 <= self.num_dims <= 3:
            raise TaichiRuntimeError(f"A texture has 1, 2 or 3 dimensions, so its shape cannot be {self.shape}.")
        self._kind, self._arrays = fmt, {"texels": self._texels}

    def _traced(self, arrays: dict[str, Any]) -> TracedTexture:
        return TracedTexture(arrays["texels"], self.fmt)

    def __repr__(self) -> str:
        return f"<texture of {self.fmt.name}, shape {self.shape}>"

    def from_ndarray(self, ndarray: Ndarray) -> None:
        """Take its numbers in the order of its memory, with x changing fastest: `ndarray[y, x]` is the texel (x, y)."""
        if not isinstance(ndarray, Ndarray):
            raise TaichiRuntimeTypeError(f"from_ndarray takes a ti.ndarray, not {type(ndarray).__name__}.")
        packing = self._packing(ndarray.dtype, math.prod(ndarray._whole_shape))
        texture_kernels.copy_ndarray(self._texels, ndarray, self.fmt, packing)

    def from_field(self, field: ScalarField | MatrixField) -> None:
        """As `from_ndarray`. So in a field with `order="ji"`, `field[x, y]` is the texel (x, y)."""
        if not isinstance(field, ScalarField | MatrixField):
            raise TaichiRuntimeTypeError(f"from_field takes a field of scalars or vectors, not {type(field).__name__}.")
        packing = self._packing(field.dtype, math.prod(field.shape) * len(field._scalars))
        texture_kernels.copy_field(self._texels, field, self.fmt, packing)

    def _packing(self, dtype: DType, count: int) -> int:
        """How many channels each of the source's numbers holds, as a u32 holds a texel of rgba8."""
        own, wanted = self._texels.dtype, math.prod(self._texels._whole_shape)
        is_packed = dtype.is_int and own.is_int and count < wanted and count * dtype.bits == wanted * own.bits
        if count == wanted or is_packed:
            return wanted // count
        raise TaichiRuntimeError(f"The {self!r} takes {wanted:,} numbers, and was given {count:,} of {dtype}.")

    def to_numpy(self) -> np.ndarray:
        """Indexed [x, y, channel]: the values that a kernel reads, of the channels that the format has."""
        encoding = encoding_of(self.fmt)
        if encoding.is_srgb:
            texture_kernels.decode(self._texels, values := np.empty(self._texels._whole_shape, np.float32), self.fmt)
            return values
        values = self._texels.to_numpy().astype(encoding.value_type.numpy, copy=False)
        return values / np.float32(encoding.dtype.high) if encoding.is_normalised else values

    def _check_is_image(self, method: str) -> None:
        if self.fmt is not Format["rgba8"] or self.num_dims != 2:
            raise TaichiRuntimeError(f"{method} needs a texture of rgba8 with two dimensions, not the {self!r}.")

    def from_image(self, image: Any) -> None:
        """Take a Pillow image's colours. As in Taichi, x runs from its right, y from its top, and alpha is 0."""
        from PIL import Image

        self._check_is_image("from_image")
        if not isinstance(image, Image.Image):
            raise TaichiRuntimeTypeError(f"from_image takes an image of Pillow, not {type(image).__name__}.")
        if image.size != self.shape:
            raise TaichiRuntimeError(f"The image has the size {image.size}, and the texture {self.shape}.")
        colours = np.rot90(np.asarray(image.convert("RGB")))
        self._texels.from_numpy(np.pad(colours, [(0, 0), (0, 0), (0, 1)]))

    def to_image(self) -> Any:
        """An RGB image of Pillow, turned back as `from_image` turns it."""
        from PIL import Image

        self._check_is_image("to_image")
        return Image.fromarray(np.ascontiguousarray(np.rot90(self._texels.to_numpy()[..., :3], -1)))
