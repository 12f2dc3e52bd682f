"""An array that the threads of a block share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._errors import TaichiIndexError, TaichiTypeError
from .._frontend.annotations import built, dtypes_of
from .._frontend.protocols import Described
from .._frontend.values import describe, leaves, load
from .._frontend.variables import PlaceRef, Position, as_written, assign, check_index, index_op
from .._ir.nodes import Buffer, Window
from ._lanes import parallel_loop


class SharedArray(Described):
    """Each block has its own, whose contents are undefined at first. The elements may be of any type."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        parallel_loop("A SharedArray")
        extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        for extent in extents:
            if not isinstance(extent, int | np.integer) or extent < 1:
                raise TaichiTypeError(
                    f"The shape of a SharedArray is made of positive integers that are known at compile time, "
                    f"and this has {describe(extent)}."
                )
        self.shape, self.dtype = tuple(map(int, extents)), dtype
        length = math.prod(self.shape)
        # Each scalar of an element has its own array, so neighbouring threads use neighbouring banks.
        self._windows = [
            Window("shared", scalar, Buffer("shared", length * scalar.size, "shared", scalar), 0, length)
            for scalar in dtypes_of(dtype)
        ]

    def _description(self) -> str:
        return "a SharedArray"

    def __getitem__(self, index: Any) -> Any:
        indices = [index_op(leaf) for leaf in leaves(load(index)) if leaf is not None]
        if len(indices) != len(self.shape):
            raise TaichiIndexError(f"This SharedArray takes {len(self.shape)} indices, not {len(indices)}.")
        check_index(indices, [0] * len(indices), self.shape, lambda: as_written("SharedArray"))
        position = Position.of(indices, self.shape)
        return built(self.dtype, (position.guarding(PlaceRef(window, (position.op,))) for window in self._windows))

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self[index], value)

    def __iter__(self) -> Any:
        raise TaichiTypeError("A SharedArray cannot be iterated. Loop over a range, and index it.")
