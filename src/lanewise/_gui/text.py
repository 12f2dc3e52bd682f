"""Draws text, in the font that comes with Pillow."""

import functools
import math
from typing import Any

import numpy as np

from .pixels import from_rows

# `font_size` is the height of a line, and Pillow's size is that of the letters.
_EM_PER_LINE = 0.87


@functools.lru_cache(maxsize=32)
def _font(font_size: float) -> Any:
    from PIL import ImageFont

    return ImageFont.load_default(max(font_size * _EM_PER_LINE, 1))


def _coverage(content: str, font_size: float) -> np.ndarray:
    from PIL import Image, ImageDraw

    font = _font(font_size)
    _, _, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), content, font=font)
    mask = Image.new("L", (math.ceil(right) + 1, math.ceil(bottom) + 1))
    ImageDraw.Draw(mask).text((0, 0), content, font=font, fill=255)
    return from_rows(np.asarray(mask))[:, :, np.newaxis] / np.float32(255)


def draw_text(image: np.ndarray, content: str, corner: np.ndarray, font_size: float, color: np.ndarray) -> None:
    """Blend text into an RGBA image, with its upper left corner at the pixel `corner`."""
    if not np.isfinite(corner).all():
        return
    coverage = _coverage(content, font_size)
    left, bottom = round(corner[0]), round(corner[1]) - coverage.shape[1]
    coverage = coverage[max(-left, 0) :, max(-bottom, 0) :]
    region = image[max(left, 0) :, max(bottom, 0) :][: coverage.shape[0], : coverage.shape[1]]
    region += (color - region) * coverage[: region.shape[0], : region.shape[1]]
