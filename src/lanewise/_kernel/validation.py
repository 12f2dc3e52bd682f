"""The memory behind a tape's validation."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Sequence
from typing import Any

from .._compiler.artifact import MarksSlot, TallySlot, TreePart
from .._devices.interface import Memory
from .._errors import TaichiAssertionError
from .._ir.dtypes import i32, u32
from .._ir.nodes import Buffer, Op
from .._layout.tree import leaves_of, nodes_of
from .._passes.autodiff.tallies import SparseLoop
from .._runtime.arrays import ArrayView
from .._runtime.commands import ReadScalars
from .._runtime.context import current
from .parameters import Parameter
from .specialisation import Specialisation

#: One tape's marks and tallies. Marks are held with their array, so that no other array can take its address.
MarkStore = dict[Hashable, tuple[Memory, object]]


class MarksParameter(Parameter):
    """Comes last in a validating kernel, and takes a `MarkStore`. The stages decide which buffers it stands for."""

    def declare(self, value: Any, params: list[Op | Buffer]) -> None:
        return None


def mark_handles(found: Specialisation, views: Sequence[ArrayView], store: MarkStore) -> list[Any]:
    """For the tallies and the marks, which follow the kernel's own parameters."""
    handles = []
    for slot in found.bound.artifact.parameters:
        key: Hashable
        owner, size = None, u32.size
        match slot.validates:
            case TallySlot(node, where):
                key = SparseLoop(nodes_of(found.trees[node.tree])[node.number], where)
            case MarksSlot(TreePart(tree, number), size):
                key = leaves_of(found.trees[tree])[number]
            case MarksSlot(int(number)):
                view = views[number]
                owner, size = view.owner, math.prod(view.shape) * i32.size
                key = view.span or id(owner), view.shape, view.strides
            case _:
                continue
        if key not in store:
            store[key] = found.context.device.allocate(max(size, 16), is_pool=True), owner
        handles.append(store[key][0].handle)
    return handles


def check_tallies(store: MarkStore) -> None:
    """After a tape's gradients have run."""
    for loop, (memory, _) in store.items():
        if isinstance(loop, SparseLoop):
            if any(current().stream.submit(ReadScalars(memory, 0, struct.Struct("I")))):
                raise TaichiAssertionError(
                    f"\n{loop.where}\nThe gradient of this loop is wrong, because the active cells of {loop.node.name} "
                    "changed after the loop ran. Finish activating them before it. Adding to a gradient activates its "
                    "cell too, so where a kernel reads inactive cells, place the grad in a tree of its own."
                )
