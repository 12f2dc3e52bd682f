"""What derivatives add to the language: `stop_grad`, and the memory behind a tape's validation."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._backends.interface import Device, Memory
from .._errors import TaichiAssertionError, TaichiTypeError
from .._frontend.tracer import tracer
from .._frontend.values import Expr, describe, load, mapped
from .._ir.dtypes import i32, u32
from .._ir.nodes import Array, Buffer
from .._passes.autodiff.tallies import SparseLoop, Tally
from .._passes.autodiff.validation import Marks
from .._runtime.arrays import ArrayView
from .._runtime.session import LOCK
from .fields import Field
from .member_names import unhidden
from .ndarrays import TracedArray
from .parameters import Parameter

#: One tape's marks and tallies. Marks are held with their array, so that no other array can take its address.
MarkStore = dict[Hashable, tuple[Memory, object]]


def has_derivative(thing: Any, kind: str) -> bool:
    """Whether a field or an array has a `grad` or `dual` with memory behind it."""
    twin = unhidden(getattr(unhidden(thing), kind, None))
    return twin._is_placed() if isinstance(twin, Field) else twin is not None


def stop_grad(x: Any) -> None:
    """From here to the end of the enclosing loop or branch, what is read from this field or array is a constant."""
    if not isinstance(x, Field | TracedArray):
        raise TaichiTypeError(f"ti.stop_grad takes a field or an array, not {describe(x)}.")
    for place in [scalar._placed() for scalar in unhidden(x)._scalars] if isinstance(x, Field) else [x._place]:
        tracer().b.remember(("stop_grad", place), place.dtype.is_float)


def detach(x: Any) -> Any:
    """The same floats, with no derivative."""
    return mapped(lambda leaf: Expr(tracer().b.op("detach", leaf.op)) if isinstance(leaf, Expr) else leaf, load(x))


def is_differentiating() -> bool:
    """Whether the kernel is being compiled for its derivatives, so that library code can state them directly."""
    return tracer().derivative is not None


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
