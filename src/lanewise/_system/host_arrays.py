"""Large NumPy arrays whose memory is used again once the program has dropped them.

Fresh memory takes a page fault every 4 KiB, which costs several times as much as the copy that fills it.
"""

from __future__ import annotations

import contextlib
import math

import numpy as np

#: The C library reuses smaller blocks by itself.
_LEAST = 1 << 20
_MOST_KEPT = 128 << 20
#: Oldest first, by their ids. The garbage collector may add one at any moment, so each change is a single step.
_spare: dict[int, np.ndarray] = {}


class _Loan:
    """The base of an array and of all its views."""

    def __init__(self, block: np.ndarray) -> None:
        self._block, self.__array_interface__ = block, block.__array_interface__

    def __del__(self, spare: dict[int, np.ndarray] = _spare, room: int = _MOST_KEPT) -> None:
        spare[id(self._block)] = self._block
        for key, block in reversed(spare.copy().items()):
            if (room := room - block.nbytes) < 0:
                spare.pop(key, None)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if not _LEAST <= size <= _MOST_KEPT:
        return np.empty(shape, dtype)
    return np.asarray(_Loan(_block_of(size))).view(dtype).reshape(shape)


def _block_of(size: int) -> np.ndarray:
    for key, block in _spare.copy().items():
        if block.nbytes == size:
            with contextlib.suppress(KeyError):  # another thread was first
                return _spare.pop(key)
    return np.empty(size, np.uint8)


def release_spare() -> None:
    _spare.clear()
