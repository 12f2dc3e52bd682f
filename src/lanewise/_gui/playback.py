"""The series of a window's frames: its pace, and the limit and the folder that the environment may give it."""

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from . import pixels

_window_numbers = itertools.count()


class Script:
    """Runs a windowed program with no display."""

    def __init__(self) -> None:
        text = os.environ.get("LANEWISE_GUI_FRAMES", "").strip()
        if text and (not text.isdecimal() or int(text) < 1):
            raise ValueError(f"LANEWISE_GUI_FRAMES is a number of frames, at least 1, not {text!r}.")
        #: With a number, no window opens.
        self.frames = int(text) if text else None
        self._folder = os.environ.get("LANEWISE_GUI_OUTPUT")
        self._number = next(_window_numbers)

    def has_ended(self, frame: int) -> bool:
        return self.frames is not None and frame >= self.frames

    def save(self, frame: int, picture: Callable[[], np.ndarray]) -> None:
        """The picture is asked for only if there is a folder."""
        if self._folder:
            folder = Path(self._folder)
            pixels.save(picture()[:, :, :3], folder / f"window{self._number}_{frame:06d}.png")


class Pace:
    def __init__(self) -> None:
        self._last = 0.0

    def wait(self, frames_a_second: float | None) -> None:
        """Until the next frame is due."""
        now = time.perf_counter()
        self._last = max(now, self._last + (1 / frames_a_second if frames_a_second else 0))
        time.sleep(self._last - now)
