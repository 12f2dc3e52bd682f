"""The cells of one place whose present values a gradient will need."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

from .._kernel.footprints import WHOLE, Box


class Needs:
    """It keeps the stretches along each axis, and stands for all the cells that lie within them along every axis."""

    __slots__ = ("_sides", "pending", "time", "top")

    def __init__(self, time: int) -> None:
        #: Where a box has the axis that seems to be time, and the end of what is needed along it. A program with such
        #: an axis writes only beyond that, so its boxes are never sorted in.
        self.time, self.top = time, 0
        self.pending: list[Box] = []
        #: For each axis, the begin and the end of each stretch, in order.
        self._sides: list[list[int]] = []

    def add(self, box: Box) -> None:
        if not self.pending or box != self.pending[-1]:
            self.pending.append(box)
            self.top = max(self.top, box[self.time + 1] if len(box) > self.time else WHOLE[1])

    def take(self, box: Box) -> Box | None:
        """The part of a box that is needed, if any. The caller saves it, and so it is needed no longer."""
        if len(box) > self.time and box[self.time] >= self.top:
            return None
        self._sort_in()
        if not self._sides:
            return None
        box, sides = self._alike(box), self._sides
        met, uncovered = list(box), []
        for axis, side in enumerate(sides):
            begin, end = box[2 * axis : 2 * axis + 2]
            after = bisect_right(side, begin)
            if begin >= end or (after % 2 == 0 and after == bisect_left(side, end)):
                return None
            met[2 * axis : 2 * axis + 2] = max(begin, side[0]), min(end, side[-1])
            if begin > side[0] or end < side[-1]:
                uncovered.append(axis)
        if not uncovered:
            self._sides, self.top = [], 0
        elif len(uncovered) == 1:
            _set(sides[uncovered[0]], box[2 * uncovered[0]], box[2 * uncovered[0] + 1], is_in=False)
        return tuple(met)

    def _alike(self, box: Box) -> Box:
        """Gives the box and the sides the same axes."""
        self._sides += [list(WHOLE) if self._sides else [] for _ in range(len(self._sides), len(box) // 2)]
        return box + WHOLE * (len(self._sides) - len(box) // 2)

    def _sort_in(self) -> None:
        for box in self.pending:
            if any(begin >= end for begin, end in zip(box[::2], box[1::2])):
                continue
            box = self._alike(box)
            for axis, side in enumerate(self._sides):
                _set(side, box[2 * axis], box[2 * axis + 1], is_in=True)
        self.pending.clear()


def _set(side: list[int], begin: int, end: int, is_in: bool) -> None:
    first, last = bisect_left(side, begin), bisect_right(side, end)
    side[first:last] = [begin] * (first % 2 != is_in) + [end] * (last % 2 != is_in)
