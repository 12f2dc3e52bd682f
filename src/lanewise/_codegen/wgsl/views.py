"""Chooses the arrays through which a task sees memory.

A WGSL array has one element type, atomic or not, while a buffer holds anything. So a buffer is bound once for each
kind of array that the task needs. Drivers assume that bindings do not overlap, so all accesses with one owner, which
are the ones that may touch the same bytes, go through the same array.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from ..._analysis.aliasing import buffers_overlap
from ..._hardware.profiles import Profile
from ..._ir.dtypes import DType, f32, u32, u64
from ..._ir.nodes import Buffer, Window
from ..._passes.gpu.bindings import Use, Uses, Vectors


class View(NamedTuple):
    name: str
    element: DType
    is_atomic: bool
    width: int = 1

    @property
    def element_type(self) -> str:
        if self.width > 1:
            return f"vec{self.width}<{self.element}>"
        return f"atomic<{self.element}>" if self.is_atomic else self.element.name


def choose_view(prefix: str, uses: set[Use], profile: Profile, has_float_atomics: bool) -> View:
    dtypes = {use.dtype for use in uses}
    atomics = [use for use in uses if use.kind == "atomic"]
    operators = {use.operator for use in atomics}
    if atomics:
        is_wide = profile.has_atomics64 and any(use.dtype.bits == 64 for use in atomics)
    else:
        is_wide = all(dtype.bits == 64 for dtype in dtypes)
    element = u64 if is_wide else u32
    # Part of a word is stored by compare-and-swap, since other threads may be storing the rest.
    is_atomic = bool(atomics) or any(use.writes and use.dtype.bits < element.bits for use in uses)
    if len(dtypes) == 1:
        (only,) = dtypes
        if only is f32 and has_float_atomics and "add" in operators and operators <= {"add", "exchange", "load"}:
            element = f32
        elif only.is_int and only.bits == element.bits and operators & {"min", "max"}:
            element = only
    return View(f"{prefix}_{'atomic_' * is_atomic}{element}", element, is_atomic)


def choose_views(uses: Uses, numbers: Mapping[Buffer, int], profile: Profile) -> dict[tuple[Buffer, object], View]:
    """For each owner outside shared memory. A view is named after its buffer's number."""
    # Garbage collection clears a pool's blocks through a window, whoever owns their bytes.
    cleared = {
        buffer
        for (buffer, owner), found in uses.items()
        if buffer.is_pool and isinstance(owner, Window) and any(use.kind == "store" for use in found)
    }
    # Two arguments that overlap may be one array, and will then share their view.
    families = _families(list(numbers))
    keys = {
        (buffer, owner): (families[buffer], None if buffer in cleared else owner)
        for buffer, owner in uses
        if buffer.space != "shared"
    }
    by_bytes: dict[tuple[Buffer, object], set[Use]] = {}
    for use, key in keys.items():
        by_bytes.setdefault(key, set()).update(uses[use])
    views: dict[tuple[Buffer, object], View] = {}
    for (buffer, owner), key in keys.items():
        prefix = f"memory{numbers[buffer]}"
        if isinstance(owner, Vectors):
            views[buffer, owner] = View(f"{prefix}_vec{owner.width}", u32, False, owner.width)
        else:
            views[buffer, owner] = choose_view(prefix, by_bytes[key], profile, profile.has_float_atomics)
    return views


def _families(buffers: list[Buffer]) -> dict[Buffer, Buffer]:
    """For each buffer, one that stands for all those that it overlaps, directly or not."""
    families = {buffer: buffer for buffer in buffers}
    for one, other in itertools.combinations([buffer for buffer in buffers if buffer.space == "argument"], 2):
        if buffers_overlap(one, other):
            old, new = families[other], families[one]
            families = {buffer: new if family is old else family for buffer, family in families.items()}
    return families
