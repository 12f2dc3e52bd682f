"""Activity analysis: finds the values that may depend on a field or an array that has a derivative."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_

from ..._ir.analysis import is_private, touched, walk, walk_calls
from ..._ir.dtypes import u1
from ..._ir.nodes import Array, Location, Op, Place, Region, Window
from ..._layout.tree import Leaf
from .derivatives import STEPS

#: The gradient buffer or the duals of each field and array that has them.
Derivatives = Mapping[Place, Place]


def is_temporary(place: Place) -> bool:
    """Whether the place lasts no longer than the kernel."""
    return is_private(place) or (isinstance(place, Window) and place.buffer.space == "shared")


def companion(array: Window, name: str) -> Window:
    """Another local or shared array of the same size."""
    return replace(array, name=name, buffer=replace(array.buffer, name=name))


def operands(op: Op) -> tuple[Op, ...]:
    """Of an access, what follows the coordinates."""
    return op.args[touched(op).rank :]


def find_varying(body: Region, derivatives: Derivatives) -> set[Op | Place]:
    """The values and temporary places that may have a derivative.

    An integer is among them if it holds the bits of such a float, so that a float made from it can be refused.
    """
    sources: list[Op | Place] = []
    users: defaultdict[Op | Place, list[Op | Place]] = defaultdict(list)
    for op in walk(body):
        place = touched(op)
        if place is None:
            if op.kind == "call" and _uses_derivatives(op, derivatives):
                sources.append(op)
            for arg in _passed_on(op):
                users[arg].append(op)
        elif is_temporary(place):
            users[place].append(op)
            for arg in operands(op):
                users[arg].append(place)
        elif place in derivatives:
            sources.append(op)

    varying = set(sources)
    while sources:
        for user in users.pop(sources.pop(), ()):
            if user not in varying:
                varying.add(user)
                sources.append(user)
    return varying


def _passed_on(op: Op) -> tuple[Op, ...]:
    """The operands whose derivatives reach the result."""
    if op.kind in STEPS or op.dtype is u1 or (op.kind == "cast" and op.dtype.is_float != op.args[0].dtype.is_float):
        return ()
    return op.args[:1] if op.kind == "substitute" else op.args


def find_flows(body: Region) -> dict[Leaf | Array, tuple[list[Leaf | Array], Location | None]]:
    """For each field and array of floats that is written: those that its values vary with, and a store to it."""
    ops = [op for op in walk(body) if op.args or op.kind in ("get", "read")]
    bits: dict[Leaf | Array, int] = {}
    masks: defaultdict[object, int] = defaultdict(int)
    stores: dict[Leaf | Array, Location | None] = {}
    is_growing = True
    while is_growing:  # values go round loops only through variables and local arrays
        is_growing = False
        for op in ops:
            place = op.attr if op.kind == "detach" else touched(op)
            mask = reduce(or_, [masks[arg] for arg in (operands(op) if touched(op) else _passed_on(op))], 0)
            if not isinstance(place, Leaf | Array):
                masks[op] = mask | masks[place] if place else mask
                if place and mask & ~masks[place]:
                    masks[place], is_growing = masks[op], True
            elif place.dtype.is_float:
                masks[op] = bits.setdefault(place, 1 << len(bits))
                if mask & ~masks[place]:
                    masks[place] |= mask
                    stores.setdefault(place, op.where)
    return {place: ([one for one, bit in bits.items() if masks[place] & bit], where) for place, where in stores.items()}


def _uses_derivatives(call: Op, derivatives: Derivatives) -> bool:
    return any(touched(op) in derivatives for op in walk_calls([call]))
