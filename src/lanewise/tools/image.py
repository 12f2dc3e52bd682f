"""Image files. An image is a field or an array, indexed [x, y] from its lower left corner."""

import os
from typing import Any

import numpy as np

from .._gui import GUI, pixels
from .._gui.notebook import is_in_notebook
from . import _radiance

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def imread(filename: str | os.PathLike[str], channels: int = 0) -> np.ndarray:
    """An image file as u8 of the shape (width, height, channels). With `channels=0` the file decides how many.

    Floats in [0, 1] and samples of up to 16 bits are scaled. A Radiance picture gets a gamma of 2.2. Other depths
    raise ValueError.
    """
    from PIL import Image

    from ._image_files import with_byte_channels

    if channels and channels not in _MODES:
        raise ValueError(f"channels is 1 to 4, or 0 for those of the file, not {channels!r}.")
    with open(filename, "rb") as stream:
        if stream.peek(16).startswith(_radiance.SIGNATURES):
            picture = Image.fromarray(_radiance.decode(stream.read(), str(filename)))
        else:
            with Image.open(filename) as file:
                picture = with_byte_channels(file, str(filename))
    if not channels:
        channels = (1 if picture.mode in ("1", "L", "LA") else 3) + picture.has_transparency_data
    if picture.has_transparency_data:  # Pillow turns a transparent colour into alpha only on the way to this mode
        picture = picture.convert("RGBA")
    return pixels.as_image(pixels.from_rows(np.asarray(picture.convert(_MODES[channels]))))


def imwrite(img: Any, filename: str | os.PathLike[str]) -> None:
    """Save a grey, RGB or RGBA image of floats in [0, 1] or of an unsigned type. The suffix chooses the format."""
    pixels.save(img, filename)


def imresize(img: Any, w: int, h: int | None = None) -> np.ndarray:
    """An image at `w` by `h` pixels (square without `h`). Pixels are repeated or dropped, never mixed."""
    image = pixels.as_array(img)
    h = w if h is None else h
    if image.ndim < 2 or w < 1 or h < 1:
        raise pixels.ShapeError(f"An array of the shape {image.shape} cannot be resized to {w} by {h} pixels.")
    return image.take(np.arange(w) * image.shape[0] // w, axis=0).take(np.arange(h) * image.shape[1] // h, axis=1)


def imshow(img: Any, title: str = "imshow") -> None:
    """Show an image: in the output of a notebook cell, or else in a window until that is closed."""
    if is_in_notebook():
        from IPython.display import display

        display(pixels.to_pillow(img))
        return
    image = pixels.as_image(img)
    with GUI(title, image.shape[:2]) as gui:
        while gui.running and not gui.get_event(GUI.ESCAPE):
            gui.set_image(image)
            gui.show()
