"""Proves that no two iterations of a parallel loop meet in a cell, so that an access to it need not be atomic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..._ir.analysis import touched, walk
from ..._ir.nodes import Array, Op, Place
from ..._ir.operations import EFFECT, THREAD_QUERIES


class _Coordinate(NamedTuple):
    """A sum of multiples of the loop's indices and of invariant values, and of a rest within `low..high`."""

    terms: dict[Op, int]
    low: int
    high: int


class Ownership:
    def __init__(self, loop: Op, aliased: bool) -> None:
        self._indices = loop.attr.indices
        self._aliased = aliased
        self._changing: set[Op] = set(self._indices)
        self._accesses: defaultdict[Place, list[Op]] = defaultdict(list)
        self._owned: dict[Place, bool] = {}
        for op in walk(loop.regions[0]):
            if op.kind == "for":
                self._changing.update(op.attr.indices)
            elif op.kind in ("read", "write", "update"):
                self._accesses[op.attr.place].append(op)
            if EFFECT[op.kind] != "pure" or op.kind in THREAD_QUERIES or not self._changing.isdisjoint(op.args):
                self._changing.add(op)

    def is_distinct(self, access: Op) -> bool:
        """Whether this access reaches different cells in different iterations."""
        return self._apart([access])

    def owns(self, place: Place) -> bool:
        """Whether all accesses to the place, taken together, reach different cells in different iterations."""
        if place not in self._owned:
            self._owned[place] = not self._aliased and place.rank > 0 and self._apart(self._accesses[place])
        return self._owned[place]

    def _apart(self, accesses: Sequence[Op]) -> bool:
        place = touched(accesses[0])
        if isinstance(place, Array) and place.clamp:
            return False
        told = {self._index_told([access.args[axis] for access in accesses]) for axis in range(place.rank)}
        return told.issuperset(self._indices)

    def _index_told(self, coordinates: list[Op]) -> Op | None:
        """The index whose value follows from the value of any of these coordinates."""
        first, *others = sums = [self._expand(coordinate) for coordinate in set(coordinates)]
        indices = [term for term in first.terms if term in self._indices]
        if len(indices) != 1 or any(other.terms != first.terms for other in others):
            return None
        spread = max(each.high for each in sums) - min(each.low for each in sums)
        return indices[0] if spread < abs(first.terms[indices[0]]) else None

    def _expand(self, op: Op, depth: int = 8) -> _Coordinate:
        # A sum that wraps in 32 bits or more is far outside any field, but narrower ones may wrap on purpose.
        if depth and op.dtype.bits >= 32:
            if op.kind in ("add", "sub"):
                x, y = (self._expand(arg, depth - 1) for arg in op.args)
                y = _scaled(y, -1) if op.kind == "sub" else y
                terms = {term: x.terms.get(term, 0) + y.terms.get(term, 0) for term in x.terms | y.terms}
                return _Coordinate(terms, x.low + y.low, x.high + y.high)
            if op.kind == "mul" and op.args[1].kind == "const" and _cannot_repeat(op):
                return _scaled(self._expand(op.args[0], depth - 1), op.args[1].attr)
            if op.kind == "cast" and op.args[0].dtype.is_int:
                return self._expand(op.args[0], depth - 1)
        if op in self._indices or (op not in self._changing and op.kind != "const"):
            return _Coordinate({op: 1}, 0, 0)
        return _Coordinate({}, op.low, op.high)


def _cannot_repeat(product: Op) -> bool:
    """A huge even factor, as in a hash, maps different values to one."""
    return product.args[1].attr % (1 << 12) != 0 or product.high < product.dtype.high


def _scaled(coordinate: _Coordinate, factor: int) -> _Coordinate:
    low, high = sorted((coordinate.low * factor, coordinate.high * factor))
    return _Coordinate({term: multiple * factor for term, multiple in coordinate.terms.items()}, low, high)
