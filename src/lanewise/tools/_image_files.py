"""Brings what Pillow has decoded to 8 bits a channel. Its own `convert` would clamp deeper values, not scale them."""

import numpy as np
from PIL import Image, ImageOps

from .._gui import pixels

_BITS_PER_SAMPLE, _SAMPLE_FORMAT, _UNSIGNED = 258, 339, (1,)  # of TIFF
#: The bits in a PNG's samples, where Pillow scales the pixels to 8 but leaves the transparent colour as it was.
_PNG_BITS = {"L;2": 2, "L;4": 4, "RGB;16B": 16}


def with_byte_channels(file: Image.Image, name: str) -> Image.Image:
    """Upright, and with its transparency. `file` must not have been loaded yet."""
    png_bits = _PNG_BITS.get(str(file.tile[0][3])) if file.format == "PNG" else None  # type: ignore[attr-defined]
    bits = _unsigned_bits(file)
    picture = ImageOps.exif_transpose(file)
    key = picture.info.get("transparency")
    if picture.mode == "1" and key:  # older versions of Pillow leave it at 1
        picture.info["transparency"] = 255
    if png_bits and key is not None:
        picture.info["transparency"] = tuple(v >> 8 for v in key) if png_bits == 16 else key * 255 // (2**png_bits - 1)
    if picture.mode != "F" and not picture.mode.startswith("I"):
        return picture
    values = np.asarray(picture)
    if picture.mode == "F" and ((values >= 0) & (values <= 1)).all():
        return Image.fromarray(pixels.to_bytes(values))
    if picture.mode == "F" or bits is None:
        kind = "floats outside [0, 1]" if picture.mode == "F" else "signed or 32-bit integers"
        raise ValueError(
            f"{name} holds {kind}, from {values.min()} to {values.max()}, which have no standard scale to 8 bits. "
            "Read them with numpy.asarray(PIL.Image.open(filename))."
        )
    grey = values >> (bits - 8)
    return Image.fromarray((grey if key is None else np.dstack([grey, 255 * (values != key)])).astype(np.uint8))


def _unsigned_bits(file: Image.Image) -> int | None:
    """Of grey integers that use their whole range. Pillow has one mode for 16 bits and for 32."""
    if file.format == "TIFF":
        tags = file.tag_v2  # type: ignore[attr-defined]
        bits = tags.get(_BITS_PER_SAMPLE, (1,))[0]
        return bits if bits <= 16 and tags.get(_SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED else None
    return 16 if file.format in ("PNG", "PPM") or file.mode.startswith("I;16") else None
