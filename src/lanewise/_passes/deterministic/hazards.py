"""Finds what in a parallel loop depends on the order of its iterations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._analysis.accesses import Accesses, coordinates
from ..._analysis.affine import linear_form
from ..._analysis.aliasing import is_clamped
from ..._analysis.touches import Touches
from ..._ir.analysis import is_private, walk_calls
from ..._ir.nodes import Op, Window
from ..._ir.operations import COMBINING
from ..._layout.tree import Node


class Hazards(NamedTuple):
    #: The atomic additions of floats, if those could be made at the loop's end.
    additions: list[Op]
    #: An operation whose effect depends on the order in any other way.
    other: Op | None


def find_hazards(loop: Op, accesses: Accesses, is_simt: bool) -> Hazards:
    additions: list[Op] = []
    others = _racing_activations(loop) + [op for op in walk_calls([loop]) if op.kind == "append"]
    for found in accesses:
        if is_private(found.place) or not found.writes:
            continue
        updates = [op for op in found.all_ops if op.kind == "update"]
        stores, plain = (
            [op for op in found.writes if op.kind == "write"],
            [op for op in found.all_ops if op.kind != "update"],
        )
        # With SIMT operations, the program itself decides which thread stores what.
        if stores and not (is_simt or found.keeps_apart(stores) or stores_one_value(stores, accesses)):
            others.append(stores[0])
        if not is_simt and (gather := _gather_among(found.writes, plain, accesses)):
            others.append(gather)
        if not updates or (found.is_owned and accesses.used.isdisjoint(updates)):
            continue
        operator, is_shared = (
            updates[0].access.operator,
            isinstance(found.place, Window) and found.place.buffer.space == "shared",
        )
        is_mixed = (
            any(op.access.operator != operator or op in accesses.used for op in updates) or operator not in COMBINING
        )
        is_seen = not is_simt and any(_may_meet(one, other, accesses) for one in updates for other in plain)
        rounds = found.place.dtype.is_float and operator in ("add", "mul")
        is_hidden = is_shared or bool(found.aliases) or not accesses.in_loop.issuperset(updates)
        if is_mixed or is_seen or (rounds and (operator == "mul" or is_hidden)):
            others.append(updates[0])
        elif rounds:
            additions += updates
    return Hazards(additions, next(iter(others), None))


def stores_one_value(stores: Sequence[Op], accesses: Accesses) -> bool:
    values = {op.args[-1] for op in stores}
    return len(values) == 1 and accesses.varying.isdisjoint(values)


def _gather_among(writes: Sequence[Op], plain: Sequence[Op], accesses: Accesses) -> Op | None:
    """A read at an index from data, which may be that of another iteration's write, as in `x[i] = x[p[i]]`."""

    def is_from_data(values: Sequence[Op]) -> bool:
        pending, seen = list(values), set[Op]()
        while pending:
            if (value := pending.pop()) in accesses.varying and value not in seen:
                if value.kind in ("read", "get", "update", "random", "pick"):
                    return True
                seen.add(value)
                pending += value.args
        return False

    def are_apart(read: Op, write: Op) -> bool:
        """In one cell of its own, or in slices that the program has chosen, as with two buffers in one field."""
        if read.access.place is not write.access.place:
            return False
        pairs = [pair for pair in zip(coordinates(read), coordinates(write)) if pair[0] is not pair[1]]
        return not pairs or any(map(accesses.varying.isdisjoint, pairs))

    gathers = (op for op in plain if op.kind == "read" and is_from_data(coordinates(op)))
    return next((op for op in gathers if not all(are_apart(op, write) for write in writes)), None)


def _may_meet(one: Op, other: Op, accesses: Accesses) -> bool:
    """Not if they are a constant apart along an axis that all iterations agree on, such as time."""
    if one.access.place is not other.access.place or is_clamped(one.access.place):
        return True
    pairs = zip(*([linear_form(value, may_wrap=True) for value in coordinates(op)] for op in (one, other)))
    return not any(
        a.terms == b.terms and a.constant != b.constant and accesses.varying.isdisjoint(a.terms) for a, b in pairs
    )


def _racing_activations(loop: Op) -> list[Op]:
    """A loop works from a list of a pool's blocks, and so does not see new ones. It does see new bits and lengths."""
    touches = Touches([loop])
    changed = {one.place for one in touches.writes if isinstance(one.place, Node) and one.op.kind != "deactivate"}
    seen = [one for one in touches.reads if isinstance(one.place, Node) and one.place in changed]
    return [one.op for one in seen if one.op is not loop or one.place.kind in ("bitmasked", "dynamic")]  # type: ignore[union-attr]
