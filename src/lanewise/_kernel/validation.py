"""The memory behind a tape's validation."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._devices.interface import Device, Memory
from .._errors import TaichiAssertionError
from .._ir.dtypes import i32, u32
from .._ir.nodes import Array, Buffer
from .._passes.autodiff.tallies import SparseLoop, Tally
from .._passes.autodiff.validation import Marks
from .._runtime.arrays import ArrayView
from .._runtime.context import LOCK
from .parameters import Parameter

#: One tape's marks and tallies. Marks are held with their array, so that no other array can take its address.
MarkStore = dict[Hashable, tuple[Memory, object]]


class MarksParameter(Parameter):
    """Comes last in the launcher of a validating kernel."""

    def values(self, value: list[Any]) -> list[Any]:
        return value


def mark_handles(device: Device, buffers: Sequence[Buffer], views: Sequence[ArrayView], store: MarkStore) -> list[Any]:
    """`buffers` are the kernel's arguments: one for each view, and then the tallies and the marks."""
    handles = []
    for marks in buffers[len(views) :]:
        assert isinstance(marks, Marks | Tally)
        key: Hashable = marks.loop if isinstance(marks, Tally) else marks.place
        owner, size = None, marks.size
        if isinstance(key, Array):
            view = views[buffers.index(key.buffer)]
            owner, size = view.owner, math.prod(view.shape) * i32.size
            key = view.span or id(owner), view.shape, view.strides
        if key not in store:
            store[key] = device.allocate(max(size, 16), is_pool=True), owner
        handles.append(store[key][0].handle)
    return handles


def check_tallies(store: MarkStore) -> None:
    """After a tape's gradients have run."""
    tally = np.empty(u32.size, np.uint8)
    for loop, (memory, _) in store.items():
        if isinstance(loop, SparseLoop):
            with LOCK:
                memory.read(0, tally)
            if tally.any():
                raise TaichiAssertionError(
                    f"\n{loop.where}\nThe gradient of this loop is wrong, because the active cells of {loop.node.name} "
                    "changed after the loop ran. Finish activating them before it. Adding to a gradient activates its "
                    "cell too, so where a kernel reads inactive cells, place the grad in a tree of its own."
                )
