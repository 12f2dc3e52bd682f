"""Colours as 0xRRGGBB integers and as channels in [0, 1]."""

from typing import Any

import numpy as np

from .pixels import as_array

# Nine even samples of the "plasma" colour map (by Nathaniel Smith and Stefan van der Walt, CC0).
_PLASMA = np.array([0x0D0887, 0x4C02A1, 0x7E03A8, 0xAA2395, 0xCC4778, 0xE66C5C, 0xF89540, 0xFDC527, 0xF0F921])


def rgb_to_hex(c: Any) -> Any:
    """The 0xRRGGBB integer for `(r, g, b)` in [0, 1]. The channels may be arrays."""
    red, green, blue = (np.clip(np.asarray(c[channel]) * 255, 0, 255).astype(np.int32) for channel in range(3))
    return (red << 16) | (green << 8) | blue


def hex_to_rgb(color: Any) -> tuple[Any, Any, Any]:
    """The channels `(r, g, b)` in [0, 1] of a 0xRRGGBB integer, or of an array of them."""
    return ((color >> 16) & 0xFF) / 255, ((color >> 8) & 0xFF) / 255, (color & 0xFF) / 255


def as_codes(color: Any) -> np.ndarray:
    """One or many 0xRRGGBB colours, as an integer array."""
    codes = as_array(color)
    if codes.dtype.kind not in "iuf":
        raise ValueError(f"A colour is an integer such as 0xFF8800, not {color!r}. ti.rgb_to_hex makes one.")
    return codes.astype(np.int64)


def opaque(codes: np.ndarray) -> np.ndarray:
    """0xRRGGBB colours as f32 RGBA, along a new last axis."""
    return np.stack([*hex_to_rgb(codes), np.ones(codes.shape)], axis=-1, dtype=np.float32)


def plasma(values: np.ndarray) -> np.ndarray:
    """RGB from dark blue at 0 to yellow at 1."""
    stops = np.linspace(0, 1, len(_PLASMA))
    return np.stack([np.interp(values, stops, channel) for channel in hex_to_rgb(_PLASMA)], axis=-1)
