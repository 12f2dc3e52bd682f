"""The memory of one tree. Fields and nodes hold it, and it holds none of them, so it is freed when they are."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from .._devices.interface import Memory
from .._errors import TaichiRuntimeError
from .._layout.storage import freeze
from .._layout.tree import Leaf, Tree
from .context import LOCK, current


class Allocation:
    def __init__(self) -> None:
        self.tree = Tree()
        self.session = current()
        self.session.dependents.add(self)
        self.memories: list[Memory] = []
        #: The compiled kernels that use the tree.
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()
        #: The fields that are placed in it and still alive.
        self.fields: weakref.WeakValueDictionary[Leaf, Any] = weakref.WeakValueDictionary()
        #: What reads and writes single elements of sparse fields for Python. They keep the memories alive.
        self.accessors: dict[Any, Any] = {}
        #: For a tree of a FieldsBuilder: whether that is still open. None for a tree under ti.root.
        self.is_open: bool | None = None

    def check_alive(self) -> None:
        if self.tree.ended:
            raise TaichiRuntimeError(f"This field or node {self.tree.ended}, and its memory is gone. Declare it again.")

    def ensure(self) -> None:
        """From now on the tree cannot grow."""
        if self.memories:
            return
        self.check_alive()
        if self.is_open:
            raise TaichiRuntimeError("Call finalize() on the FieldsBuilder before its fields are used.")
        with LOCK:
            if not self.tree.buffers:
                freeze(self.tree, self.session.pool_budget, self.session.device.target.capabilities.max_buffer_size)
            self.memories = [self.session.memory(buffer) for buffer in self.tree.buffers]

    def release(self, reason: str) -> None:
        with LOCK:
            self.tree.ended, self.memories = self.tree.ended or reason, []
            self.accessors.clear()
            for user in list(self.users):
                user.release(reason)


def byte_offset(leaf: Leaf, component: int, coordinates: tuple[int, ...]) -> int:
    """Of an element of a dense leaf."""
    offset, rest = leaf.offset + component * leaf.dtype.size, dict(zip(leaf.node.extents, coordinates))
    for node in reversed(leaf.node.path):
        stride = node.cell_size
        for axis, size in reversed(node.sizes.items()):
            rest[axis], digit = divmod(rest[axis], size)
            offset, stride = offset + digit * stride, stride * size
        offset += node.offset
    return offset


def _steps(leaf: Leaf) -> tuple[int, list[tuple[int, int, int]]]:
    """A dense leaf's first byte, and the axis, size and stride for each node along each axis, outermost first."""
    offset, steps = leaf.offset, []
    for node in leaf.node.path:
        offset, stride = offset + node.offset, node.cell_size
        for axis, size in reversed(node.sizes.items()):
            steps.append((axis, size, stride))
            stride *= size
    return offset, sorted(steps, key=lambda step: step[0])


def strided_view(leaf: Leaf, data: np.ndarray) -> np.ndarray:
    """A dense leaf within its buffer's bytes. Each axis is split into one for each node, and the component is last."""
    offset, steps = _steps(leaf)
    shape, strides = [size for _, size, _ in steps], [stride for _, _, stride in steps]
    return np.ndarray((*shape, leaf.components), leaf.dtype.numpy, data.data, offset, (*strides, leaf.dtype.size))


def flat_strides(leaf: Leaf) -> tuple[int, tuple[int, ...]] | None:
    """A dense leaf's first byte and one stride for each axis, if its cells are evenly spaced along every axis."""
    offset, steps = _steps(leaf)
    strides: dict[int, int] = {}
    for axis, size, stride in steps:
        if size > 1:
            if strides.get(axis, size * stride) != size * stride:
                return None
            strides[axis] = stride
    return offset, tuple(strides.get(axis, leaf.dtype.size) for axis in leaf.node.extents)
