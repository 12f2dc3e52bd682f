"""Lays the lanes over the last axes of a parallel loop."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..._analysis.strides import transposes
from ..._ir.nodes import Op

#: The last axes are plain nested loops while they have no more tiles than this between them.
_NESTED_TILES = 64
#: The lanes along the last axis, where memory runs along both of the last two.
_SQUARE = 4


@dataclass
class Axis:
    index: Op
    begin: Op
    end: Op
    #: The lanes along this axis, and how many lanes apart they are.
    tile: int = 1
    stride: int = 1

    @property
    def extent(self) -> int | None:
        return max(0, self.end.integer - self.begin.integer) if self.begin.kind == self.end.kind == "const" else None

    @property
    def tiles(self) -> int | None:
        return None if self.extent is None else -(-self.extent // self.tile)

    @property
    def is_ragged(self) -> bool:
        return self.tile > 1 and (self.extent is None or self.extent % self.tile != 0)


class Tiling:
    """Workers share out units: one tile of each outer axis, with all of the nested axes."""

    def __init__(self, loop: Op, width: int) -> None:
        self.loop, self.width = loop, width
        self.axes = [Axis(*parts) for parts in zip(loop.loop.indices, loop.args[::2], loop.args[1::2])]
        left = width
        for axis in reversed(self.axes):
            extent = axis.extent
            wasteful = extent is not None and extent < 0.7 * left * -(-extent // left)
            axis.tile = math.gcd(extent or 0, left) if wasteful and axis is not self.axes[0] else left
            if axis is self.axes[-1] and self._wants_squares():
                axis.tile = _SQUARE
            axis.stride, left = width // left, left // axis.tile
        self.nested_tiles, split = 1, len(self.axes)
        most = 1 if loop.loop.waits else _NESTED_TILES
        while split > 1 and (tiles := self.axes[split - 1].tiles) and self.nested_tiles * tiles <= most:
            self.nested_tiles, split = self.nested_tiles * tiles, split - 1
        self.outer, self.nested = self.axes[:split], self.axes[split:]

    def _wants_squares(self) -> bool:
        extent = self.axes[-1].extent  # only one axis may be ragged
        fits = self.width > _SQUARE and len(self.axes) > 1 and extent is not None and extent % _SQUARE == 0
        return fits and transposes(self.loop)

    @property
    def varying(self) -> list[Op]:
        return [axis.index for axis in self.axes if axis.tile > 1]
