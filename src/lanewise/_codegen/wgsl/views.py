"""Chooses the arrays through which a task sees memory.

A WGSL array has one element type, atomic or not, while a buffer holds anything. So a buffer is bound once for each
kind of array that the task needs. Drivers assume that bindings do not overlap, so all accesses with one owner, which
are the ones that may touch the same bytes, go through the same array.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..._analysis.runs import Run
from ..._ir.analysis import walk_calls
from ..._ir.dtypes import DType, f32, u32, u64
from ..._ir.nodes import Buffer, Op, Region, Window
from ..._passes.gpu.wide import width_of
from .profiles import Profile


class Site(NamedTuple):
    """Where a buffer lies: in which of the task's slabs, and at which byte."""

    slab: int
    offset: int = 0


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


class Binding(NamedTuple):
    view: View
    slab: int
    is_written: bool


class Use(NamedTuple):
    dtype: DType
    #: `load`, `store`, or `atomic` and its operator.
    kind: str
    operator: str | None

    @property
    def writes(self) -> bool:
        return self.kind != "load"


#: How each owner in each buffer is accessed. A shared buffer can have only one view, so its owner is None.
Uses = dict[tuple[Buffer, object], set[Use]]


def owner_in(buffer: Buffer, owner: object) -> tuple[Buffer, object]:
    return buffer, None if buffer.space in ("shared", "argument") else owner


class Vectors(NamedTuple):
    """Stands for the owners of all the vectors of this many words that a task loads from a buffer or stores in it."""

    width: int


def vectors_of(run: Run) -> tuple[Buffer, Vectors]:
    return run.anchor.attr.buffer, Vectors(width_of(run))


def find_uses(body: Region, wide: Mapping[Op, Run]) -> Uses:
    uses: Uses = {}
    for op in walk_calls(body):
        if op in wide:
            uses.setdefault(vectors_of(wide[op]), set()).add(Use(u32, op.kind, None))
        elif op.kind in ("load", "store", "atomic") and op.attr.buffer.space != "local":
            address = op.attr
            use = Use(address.dtype, op.kind, address.operator)
            uses.setdefault(owner_in(address.buffer, address.owner), set()).add(use)
    if any(op.kind == "subgroup_barrier" for op in walk_calls(body)):
        # Only an atomic is sure to see what another lane stored before that barrier.
        for found in uses.values():
            found |= {Use(use.dtype, "atomic", "load") for use in found if use.writes}
    return uses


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


def bind(uses: Uses, sites: Mapping[Buffer, Site], profile: Profile) -> tuple[dict[tuple, View], list[Binding]]:
    """The view of each owner outside shared memory, and the bindings that these take."""
    # A collection clears a pool's blocks through a window, whoever owns their bytes.
    cleared = {
        buffer
        for (buffer, owner), found in uses.items()
        if buffer.is_pool and isinstance(owner, Window) and any(use.kind == "store" for use in found)
    }
    # By site, since two arguments may be one array.
    keys = {
        (buffer, owner): (sites[buffer], None if buffer in cleared else owner)
        for buffer, owner in uses
        if buffer.space != "shared"
    }
    by_bytes: dict[tuple[Site, object], set[Use]] = {}
    for use, key in keys.items():
        by_bytes.setdefault(key, set()).update(uses[use])
    written = {site.slab for (site, _), found in by_bytes.items() if any(use.writes for use in found)}
    views, bindings = {}, {}
    for use, key in keys.items():
        slab, owner = key[0].slab, use[1]
        if isinstance(owner, Vectors):
            view = View(f"memory{slab}_vec{owner.width}", u32, False, owner.width)
        else:
            view = choose_view(f"memory{slab}", by_bytes[key], profile, profile.has_float_atomics)
        views[use] = view
        bindings[view] = Binding(view, slab, slab in written)
    return views, list(bindings.values())
