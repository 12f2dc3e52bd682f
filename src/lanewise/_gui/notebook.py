"""Shows frames in the output of a notebook's cell."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

import numpy as np

from . import pixels


def is_in_notebook() -> bool:
    """A script may have imported Jupyter's packages too, so it takes a running shell with a kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and os.environ.get("LANEWISE_GUI_NOTEBOOK", "").strip() != "0"


class CellPicture:
    """One picture in a cell's output, which each frame replaces. A notebook sends no input while a cell runs."""

    def __init__(self) -> None:
        self._output: Any = None
        self._cell: int | None = None

    def show(self, picture: np.ndarray) -> None:
        from IPython import get_ipython
        from IPython.display import Image, display

        pixels.to_pillow(picture[:, :, :3]).save(file := io.BytesIO(), "PNG", compress_level=1)
        image, cell = Image(file.getvalue()), getattr(get_ipython(), "execution_count", None)
        if self._output is not None and cell == self._cell:
            self._output.update(image)
        else:
            self._output, self._cell = display(image, display_id=True), cell
