"""Chooses the accesses that are made as one vector.

A vector goes through another array than its elements do, and drivers assume that no two arrays overlap. So an
iteration must not reach the same bytes through both, unless nothing writes them.
"""

from __future__ import annotations

from collections import defaultdict

from ..._analysis.accesses import Accesses
from ..._analysis.runs import Run
from ..._ir.analysis import is_global_access, walk, walk_calls
from ..._ir.nodes import Op, Region
from .wide import wide_accesses, width_of


class VectorFinder:
    """For one task."""

    def __init__(self, body: Region) -> None:
        accesses = Accesses(body)
        self._read_only = accesses.read_only
        around_loop = walk_calls(op for op in body if op.kind != "parallel")
        #: The owners whose bytes are also reached outside the loop's body, or through another array.
        self._elsewhere = {op.attr.owner for op in around_loop if is_global_access(op)}
        self._elsewhere |= {found.place for found in accesses if found.aliases}

    def loads(self, region: Region) -> dict[Op, Run]:
        return {op: piece for op, piece in _pieces(region).items() if self._read_only.issuperset(_owners(piece))}

    def in_whole_iteration(self, region: Region) -> dict[Op, Run]:
        """Stores too, where the region is all that an iteration runs, and has no call."""
        pieces = _pieces(region)
        widths: dict[object, set[int]] = defaultdict(set)
        for op in filter(is_global_access, walk(region)):
            widths[op.attr.owner].add(width_of(pieces[op]) if op in pieces else 1)
        mixed = self._elsewhere.union(owner for owner, found in widths.items() if len(found) > 1) - self._read_only
        # Owners share pieces, so leaving out only some might leave another owner with both kinds of access.
        return pieces if all(mixed.isdisjoint(_owners(piece)) for piece in pieces.values()) else self.loads(region)


def _pieces(region: Region) -> dict[Op, Run]:
    pieces = wide_accesses(region, set(), has_wide_adds=False, aligned_arguments=True)
    return {op: piece for op, piece in pieces.items() if op.attr.dtype.bits == 32}


def _owners(piece: Run) -> list[object]:
    return [member.attr.owner for member in piece.members]
