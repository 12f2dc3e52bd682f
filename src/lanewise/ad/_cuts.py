"""Finds the fields and arrays without a gradient through which a result depends on one that has it."""

from __future__ import annotations

import re
import sys
import warnings
import weakref
from collections.abc import Collection, Hashable, Iterable, Sequence
from types import FrameType
from typing import Any

from .._data.ndarrays import Ndarray
from .._frontend.names import find_name
from .._ir.nodes import Location
from .._layout.tree import Leaf
from .._runtime.context import Context
from ._places import Place
from ._variants import Variants

_warned: weakref.WeakKeyDictionary[Context, set[Hashable]] = weakref.WeakKeyDictionary()


class Cuts:
    def __init__(self) -> None:
        #: For each place, those that have stopped a derivative on its way there, each with a store to it.
        self._behind: dict[Any, dict[Any, Location | None]] = {}
        self._changes = 0
        self._followed: dict[Hashable, int] = {}

    def follow(self, variants: Variants, arrays: tuple[Any, ...], is_by_hand: bool) -> None:
        """If the gradient of this launch is given by hand, it stops nothing."""
        key = variants, arrays
        while self._followed.get(key) != self._changes:
            self._followed[key] = self._changes
            for flow in variants.footprint.flows:
                target, *sources = [variants.place(part, arrays) for part in (flow.target, *flow.sources)]
                self.note(target, sources, flow.where, is_by_hand)

    def note(self, target: Any, sources: Sequence[Any], where: Location | None, is_by_hand: bool = False) -> None:
        cuts = {cut: line for source in sources for cut, line in self._behind.get(source, {}).items()}
        if not (target.has_gradient or is_by_hand) and (cuts or any(source.has_gradient for source in sources)):
            cuts[target] = where
        if cuts.keys() - self._behind.get(target, {}).keys():
            self._behind[target] = cuts | self._behind.get(target, {})
            self._changes += 1

    @property
    def reached(self) -> Collection[Any]:
        """The places that a stopped derivative would have come to."""
        return self._behind.keys()

    def warn(self, results: Iterable[Any], context: Context, frame: FrameType) -> None:
        """The frame is the program's, whose names for the fields are used."""
        cuts = {cut: where for result in results for cut, where in self._behind.get(result, {}).items()}
        for cut, where in cuts.items():
            warn_once(
                context,
                frame,
                f"{name_of(cut, frame, where)} has no gradient, so the part of the derivative that passes through it "
                f"is lost. {_remedy(cut)}, or call ti.stop_grad on it where it is read.",
                f" It is written here:\n{where}" if where else "",
            )


def _remedy(cut: Any) -> str:
    if not isinstance(cut, Place):
        return "Use an ndarray or a tensor that has a gradient"
    is_quantised = isinstance(cut.key, Leaf) and cut.key.packing
    return "Use a field of floats that is not quantised" if is_quantised else "Declare it with needs_grad=True"


def program_frame() -> FrameType:
    """The innermost that is outside this package and the library that has called it back."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "lanewise._kernel.entry").startswith(
        ("lanewise.ad.", "lanewise._kernel.", "torch.", "jax.")
    ):
        frame = frame.f_back
    return frame


def warn_once(context: Context, frame: FrameType, text: str, detail: str = "") -> None:
    if (text, detail) not in (given := _warned.setdefault(context, set())):
        given.add((text, detail))
        warnings.warn_explicit(text + detail, UserWarning, frame.f_code.co_filename, frame.f_lineno)


def name_of(place: Any, frame: FrameType, where: Location | None = None) -> str:
    """The one that it was declared with, or else that of a variable or an attribute, or else that in the store."""
    key = place.key
    if isinstance(key, Leaf) and key.name != "field":
        return key.name

    def holds(thing: Any) -> bool:
        if isinstance(thing, Ndarray):
            return thing._held is key
        return thing._members is None and any(scalar._leaf is key for scalar in thing._scalars)

    if name := find_name(holds, frame):
        return name
    stored = re.match(r"[\w.]+(?=\[)", where.text[where.start :]) if where else None
    return stored[0] if stored else getattr(place, "name", "A field")
