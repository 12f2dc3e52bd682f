"""Other libraries' arrays as a tape sees them. Python may change one at any time, so what is needed is copied early."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._data import kernels
from .._data.ndarrays import ScalarNdarray
from .._kernel.footprints import Box
from .._kernel.protocols import Borrowed
from .._runtime.arrays import ArrayView, Copied, view_in_place
from .._runtime.dlpack import array_at
from . import _kernels


class ForeignArray:
    def __init__(self, view: ArrayView, name: str, is_on_host: bool, is_constant: bool) -> None:
        """If it `is_constant`, its library sees to it that it does not change, and so it is never copied."""
        self.view, self.name, self._is_on_host, self.is_constant = view, name, is_on_host, is_constant
        self.key, self.has_gradient = view.span, view.grad is not None

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ForeignArray) and self.key == other.key

    def piece(self, box: Box) -> Piece:
        owner = self.view.owner
        if isinstance(owner, Copied) and type(owner) is not Copied:
            return _Remote(self, owner.array)
        array: Any = owner.array if isinstance(owner, Copied) else owner
        sides = [slice(max(begin, 0), max(end, 0)) for _, begin, end in zip(array.shape, box[::2], box[1::2])]
        return (Piece if self._is_on_host or isinstance(owner, Copied) else _OnDevice)(self, array[(*sides, ...)])


class Piece:
    """Of an array on the host."""

    def __init__(self, whole: ForeignArray, array: np.ndarray) -> None:
        self.whole, self.array = whole, array
        self.key = array.__array_interface__["data"][0], array.dtype, array.shape, array.strides

    def _writable(self) -> np.ndarray:
        """What has changed can be written, even through a view that may not."""
        return array_at(*self.key, True, self.array)

    def read(self) -> Any:
        return self.array.copy()

    def holds(self, data: Any) -> bool:
        return np.array_equal(self.array.view(bits := f"u{self.array.itemsize}"), data.view(bits))

    def write(self, data: Any) -> None:
        self._writable()[...] = data


class _Remote(Piece):
    """On a device that is not ours. It is copied whole."""

    def read(self) -> Any:
        return self.whole.view.owner.elements().copy()

    def holds(self, data: Any) -> bool:
        return self.read().tobytes() == data.tobytes()

    def write(self, data: Any) -> None:
        self.whole.view.owner.take_back(data)


class _OnDevice(Piece):
    def _argument(self) -> Borrowed:
        return Borrowed(replace(view_in_place(self._writable()), stream=self.whole.view.stream))

    def read(self) -> Any:
        kernels.copy_array(copy := ScalarNdarray(self.whole.view.dtype, self.array.shape), self._argument())
        return copy

    def holds(self, data: Any) -> bool:
        return not _kernels.differ(data, self._argument())

    def write(self, data: Any) -> None:
        kernels.copy_array(self._argument(), data)


class Snapshot:
    def __init__(self, piece: Piece) -> None:
        self.piece, self._data = piece, piece.read()

    @property
    def is_current(self) -> bool:
        return self.piece.holds(self._data)

    def restore(self) -> None:
        if not self.is_current:
            self.piece.write(self._data)
