"""Reads Radiance's RGBE pictures (.hdr), which Pillow does not."""

import re

import numpy as np

SIGNATURES = (b"#?RADIANCE", b"#?RGBE")
_HEADER = re.compile(
    rb"(?P<lines>.*?)\r?\n\r?\n(?P<y>[-+])Y +(?P<height>\d+) +(?P<x>[-+])X +(?P<width>\d+) *\r?\n", re.S
)


def decode(data: bytes, name: str) -> np.ndarray:
    """Rows of 8-bit colours from the top, with a gamma of 2.2. Whatever is brighter than 1 is white."""
    header = _HEADER.match(data)
    if header is None or b"32-bit_rle_xyze" in header["lines"] or not int(header["width"]) * int(header["height"]):
        raise ValueError(f"{name} is not a Radiance picture of RGBE rows.")
    position, rows, width = header.end(), [], int(header["width"])
    try:
        for _ in range(int(header["height"])):
            row, position = _row(data, position, width)
            rows.append(row)
    except (IndexError, ValueError):
        raise ValueError(f"The Radiance picture {name} is cut short or damaged.") from None
    rgbe = np.array(rows)[:: 1 if header["y"] == b"-" else -1, :: 1 if header["x"] == b"+" else -1]
    light = np.ldexp(rgbe[..., :3].astype(np.float32), rgbe[..., 3:].astype(np.int32) - 136)
    return (light.clip(0, 1) ** (1 / 2.2) * 255 + 0.5).astype(np.uint8)


def _row(data: bytes, position: int, width: int) -> tuple[np.ndarray, int]:
    """A row is plain pixels, or a mark and then each channel in runs."""
    if not 8 <= width < 1 << 15 or data[position : position + 4] != bytes([2, 2, *divmod(width, 256)]):
        return np.frombuffer(data, np.uint8, 4 * width, position).reshape(width, 4), position + 4 * width
    channels, position = bytearray(), position + 4
    while len(channels) < 4 * width:
        count = data[position]
        end = position + (2 if count > 128 else 1 + count)
        channels += data[position + 1 : end] * max(count - 128, 1)
        position = end
    return np.frombuffer(channels, np.uint8).reshape(4, width).T, position
