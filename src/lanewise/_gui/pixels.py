"""Conversions of images. An image is indexed [x, y] from its lower left corner, with channels last."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

#: Pillow's defaults smear the colours of single particles.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}


class ShapeError(ValueError, AssertionError):
    """An image or a list of shapes has the wrong size. Taichi raises either class for this."""


def as_array(data: Any) -> np.ndarray:
    """The contents of a field, an ndarray, a vector or anything that NumPy reads."""
    return np.asarray(data.to_numpy() if hasattr(data, "to_numpy") else data)


def as_image(data: Any) -> np.ndarray:
    """`data` with the shape (width, height, channels)."""
    image = as_array(data)
    if image.ndim == 2:
        return image[:, :, np.newaxis]
    if image.ndim != 3 or not 1 <= image.shape[2] <= 4:
        raise ShapeError(f"An image has the shape (width, height) or (width, height, 1 to 4), not {image.shape}.")
    return image


def to_floats(image: np.ndarray) -> np.ndarray:
    """The image in f32, with the full range of an unsigned type scaled to [0, 1]."""
    if image.dtype.kind == "u":
        return image.astype(np.float32) / np.float32(np.iinfo(image.dtype).max)
    if image.dtype.kind not in "fb":
        raise ValueError(
            f"An image of type {image.dtype} has no standard range. Use floats in [0, 1] or an unsigned type."
        )
    return image.astype(np.float32, copy=False)


def to_bytes(image: np.ndarray) -> np.ndarray:
    """The image in u8. Floats are clamped to [0, 1], and NaN is black."""
    if image.dtype.kind == "u":
        return (image >> (8 * image.itemsize - 8)).astype(np.uint8)
    scaled = np.fmin(np.fmax(to_floats(image), 0), 1)
    scaled *= 255
    return scaled.astype(np.uint8)


def to_rows(image: np.ndarray) -> np.ndarray:
    """The order of image files and screens: rows from the top down."""
    return np.ascontiguousarray(image.swapaxes(0, 1)[::-1])


def from_rows(rows: np.ndarray) -> np.ndarray:
    """The inverse of `to_rows`."""
    return rows[::-1].swapaxes(0, 1).copy()


def to_pillow(data: Any) -> Any:
    """A grey, RGB or RGBA image as a Pillow image."""
    from PIL import Image

    image = as_image(data)
    if image.shape[2] == 2:
        raise ShapeError(
            "An image file has 1, 3 or 4 channels, and this image has 2. Read grey with alpha as channels=4."
        )
    rows = to_rows(to_bytes(image))
    return Image.fromarray(rows[:, :, 0] if image.shape[2] == 1 else rows)


def encoded(data: Any, suffix: str) -> bytes:
    """An image file in the format that a suffix such as ".png" names."""
    from PIL import Image

    picture, file = to_pillow(data), io.BytesIO()
    file_format = Image.registered_extensions().get(suffix.lower(), "")
    if file_format not in Image.SAVE:
        raise ValueError(f"{suffix!r} is not the suffix of an image format that can be written. Use .png or the like.")
    file.name = f"image{suffix.lower()}"  # some formats choose a variant by it
    if file_format == "JPEG" and picture.mode == "RGBA":
        picture = picture.convert("RGB")
    picture.save(file, file_format, **_SAVE_OPTIONS.get(file_format, {}))
    return file.getvalue()


def save(data: Any, filename: str | os.PathLike[str]) -> None:
    """An image that cannot be encoded leaves an older file as it was."""
    contents, path = encoded(data, os.path.splitext(filename)[1]), Path(filename)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def stretch(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A 2D array interpolated bilinearly to `size`. Its corner samples land on the corners."""
    for axis, count in enumerate(size):
        last = values.shape[axis] - 1
        position = np.linspace(0, last, count)
        below = position.astype(np.intp)
        weight = np.expand_dims(position - below, 1 - axis)
        values = values.take(below, axis) * (1 - weight) + values.take(np.minimum(below + 1, last), axis) * weight
    return values
