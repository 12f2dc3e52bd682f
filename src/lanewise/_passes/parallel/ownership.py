"""Drops the atomicity of updates that no other thread can race with."""

from __future__ import annotations

from ..._analysis.accesses import Accesses
from ..._ir.analysis import walk
from ..._ir.expansions import updated_value
from ..._ir.nodes import Op, Region, Variable
from ..._ir.operations import PARALLEL_LOOPS
from ..._ir.rewriter import Rewriter


def drop_needless_atomics(body: Region) -> Region:
    return without_atomics(body, needless_atomics(body))


def without_atomics(body: Region, needless: set[Op]) -> Region:
    return _Demoter(needless).run(body) if needless else body


def needless_atomics(body: Region) -> set[Op]:
    needless: set[Op] = set()
    for op in body:
        updates = [inner for inner in walk([op]) if inner.kind == "update" and not _is_fixed_point(inner)]
        if op.kind not in PARALLEL_LOOPS or op.loop.in_order:
            needless.update(updates)
        elif updates:
            found = Accesses([op])
            # An iteration may signal to others through a cell that only it changes.
            owned = {place for place in found.owned if not _may_signal(found, place)}
            needless.update(update for update in updates if update.access.place in owned)
    return needless


def _is_fixed_point(update: Op) -> bool:
    """Its additions are made on the digits, of which a float could lose some."""
    return bool(packing := update.access.place.packing) and packing.member.type.kind == "fixed"


def _may_signal(found: Accesses, place: object) -> bool:
    assert found.loop is not None
    is_watched = found.loop.loop.waits or any(op.kind == "update" for op in found[place].reads)
    return is_watched and not found[place].is_independent


class _Demoter(Rewriter):
    def __init__(self, needless: set[Op]) -> None:
        super().__init__()
        self._needless = needless

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place, operator = op.access
        if op not in self._needless or (operator == "cas" and place.dtype.is_float):  # that one compares bits
            return self.copy(op, args)
        b, coordinates = self.b, args[: place.rank]
        old = b.get(place) if isinstance(place, Variable) else b.read(place, *coordinates)
        if operator != "load":
            new = updated_value(b, operator, old, args[place.rank :])
            if isinstance(place, Variable):
                b.set(place, new)
            else:
                b.write(place, *coordinates, new)
        return old
