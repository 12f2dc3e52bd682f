"""Checks the algorithms' arguments, brings them to the device, and keeps scratch memory for them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._data.declarations import ndarray
from .._data.fields import MatrixField, ScalarField, has_derivative
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError
from .._frontend.annotations import MatrixType
from .._ir.dtypes import FROM_NUMPY, DType
from .._runtime import context
from .._runtime.dlpack import array_at
from .._runtime.recording import is_differentiated, paused
from ..simt._lanes import MOST_LANES

_GPU_BLOCK_DIM = 128
_scratch: dict[tuple[str, Any], Ndarray] = {}


class Sequence:
    def __init__(self, data: Any, name: str, is_written: bool = False, scalars_only: bool = True) -> None:
        self.data, self.name, self.is_written = data, name, is_written
        element_shape: tuple[int, ...] = ()
        if isinstance(data, np.ndarray):
            if data.dtype not in FROM_NUMPY:
                raise TypeError(f"{name} holds {data.dtype}, which is not one of lanewise's types.")
            if is_written and not data.flags.writeable:
                raise ValueError(f"{name} is read-only.")
            self.dtype: DType = FROM_NUMPY[data.dtype]
        elif isinstance(data, Ndarray | ScalarField | MatrixField):
            self.dtype = data.dtype
            if isinstance(data, Ndarray | MatrixField):
                element_shape = data.element_shape if isinstance(data, Ndarray) else (data.n, data.m)[: data.ndim]
        else:
            raise TypeError(
                f"{name} must be a field of numbers, an ndarray or a NumPy array, not {type(data).__name__}."
            )
        if len(data.shape) != 1:
            raise ValueError(f"{name} must have one axis, and has the shape {tuple(data.shape)}.")
        self.length: int = data.shape[0]
        self.element_type: Any = MatrixType(element_shape, self.dtype) if element_shape else self.dtype
        self.element_bytes = math.prod(element_shape) * self.dtype.size
        if element_shape and scalars_only:
            raise TypeError(f"{name} must hold scalars, and holds {self.element_type}.")

    def require_same_length(self, other: Sequence) -> None:
        if self.length != other.length:
            raise ValueError(f"{self.name} has {self.length} elements, and {other.name} has {other.length}.")

    def require_same_type(self, other: Sequence) -> None:
        if self.element_type != other.element_type:
            raise TypeError(f"{self.name} holds {self.element_type}, and {other.name} holds {other.element_type}.")

    def require_apart(self, other: Sequence) -> None:
        if isinstance(self.data, np.ndarray) or isinstance(other.data, np.ndarray):
            overlap = np.shares_memory(self._in_host_memory(), other._in_host_memory())
        else:
            overlap = not self._parts().isdisjoint(other._parts())
        if overlap:
            raise ValueError(f"{self.name} and {other.name} overlap in memory. Pass a copy of one.")

    def is_component_of(self, other: Sequence) -> bool:
        return self._parts() < other._parts()

    def _parts(self) -> set[int]:
        return {id(self.data), *map(id, self.data._scalars if isinstance(self.data, MatrixField) else ())}

    def _in_host_memory(self) -> np.ndarray:
        """What a NumPy array could be a view of. Empty if there is nothing."""
        data = self.data
        if isinstance(data, np.ndarray):
            return data
        if not context.current().device.is_host:
            return np.empty(0)
        try:
            memory, offset, dtype, shape, strides = data._placement()[0]
        except BufferError:
            return np.empty(0)
        return array_at(memory.handle + offset, dtype, shape, strides, False, memory)

    def require_no_derivative(self) -> None:
        for kind in ("grad", "dual"):
            if has_derivative(self.data, kind):
                raise TaichiRuntimeError(
                    f"{self.name} has a {kind}, and ti.algorithms cannot be differentiated. "
                    "Call it outside the Tape or FwdMode, or on data that has none."
                )


def scratch(role: str, element_type: Any, length: int) -> Ndarray:
    """At least this many elements, with any contents. They are kept for the next call, until `ti.reset`."""
    found = _scratch.get((role, element_type))
    if found is None or found._context is not context.current() or found.shape[0] < length:
        found = _scratch[role, element_type] = ndarray(element_type, length)
    return found


@contextmanager
def on_device(*sequences: Sequence) -> Iterator[list[Any]]:
    """What kernels should take for each. A NumPy array goes to a GPU once, and not for each kernel.

    Other threads wait meanwhile, since there is one set of scratch memory.
    """
    if is_differentiated():
        for each in sequences:
            each.require_no_derivative()
    with context.LOCK, paused():
        copies: dict[int, Ndarray] = {}
        for each in sequences:
            if (
                isinstance(each.data, np.ndarray)
                and not context.current().device.is_host
                and id(each.data) not in copies
            ):
                copies[id(each.data)] = copy = ndarray(each.dtype, each.length)
                copy.from_numpy(each.data)
        yield [copies.get(id(each.data), each.data) for each in sequences]
        for each in dict.fromkeys(sequences):
            if each.is_written and id(each.data) in copies:
                each.data[...] = copies[id(each.data)].to_numpy()


def subgroup_shape() -> tuple[int, int]:
    """The most lanes that a subgroup may have, and a good block size for work in which subgroups do not meet."""
    capabilities = context.current().device.target.capabilities
    lanes = capabilities.subgroup_size or MOST_LANES
    return lanes, _GPU_BLOCK_DIM if capabilities.is_gpu else lanes
