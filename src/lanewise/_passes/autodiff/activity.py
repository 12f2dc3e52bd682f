"""Activity analysis: finds the values that may depend on a field or an array that has a derivative."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ..._ir.analysis import is_private, touched, walk, walk_calls
from ..._ir.dtypes import u1
from ..._ir.nodes import Op, Place, Region, Window
from .derivatives import STEPS

#: The gradient buffer or the duals of each field and array that has them.
Derivatives = Mapping[Place, Place]


def is_temporary(place: Place) -> bool:
    """Whether the place lasts no longer than the kernel."""
    return is_private(place) or (isinstance(place, Window) and place.buffer.space == "shared")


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
            for arg in op.args if _passes_on(op) else ():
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


def _passes_on(op: Op) -> bool:
    if op.kind == "cast":
        return op.dtype.is_float == op.args[0].dtype.is_float
    return op.kind not in STEPS and op.dtype is not u1


def _uses_derivatives(call: Op, derivatives: Derivatives) -> bool:
    return any(touched(op) in derivatives for op in walk_calls([call]))
