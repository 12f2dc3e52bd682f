"""The host's side of the bounding volume hierarchy."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from .._data.ndarrays import Ndarray
from .._frontend import language as ti
from .._frontend.annotations import MatrixType
from .._ir.dtypes import DType, i32, u64
from ..algorithms._sequences import scratch
from . import _bvh_kernels as kernels
from . import _traversal as traversal
from ._rows import Rows, float_type, measure, point_rows
from ._structure import Structure, building, sort_by_key
from ._tracing import record_type, scalar_argument, vector_argument


class Tree(Structure):
    """What a `Bvh` and a mesh share."""

    _nodes: Ndarray
    #: The item at each place of the sorted order, and the first place of each node.
    _order: Ndarray
    _firsts: Ndarray

    def _start(self, count: int, dim: int, dtype: DType) -> Ndarray:
        """Makes room, and gives an array for the keys."""
        self._count, self._dim, self._dtype = count, dim, dtype
        self._reserve("_order", i32, count)
        self._reserve("_firsts", i32, 2 * count)
        nodes = self._reserve("_nodes", record_type(dtype, 2 * dim + 2), 2 * count)
        if not count:
            nodes[0] = [0] * (2 * dim + 2)
        return scratch("morton keys", u64, max(count, 1))

    def _link(self, keys: Ndarray, leaf_size: int) -> None:
        sort_by_key(keys, self._order, self._count, 64)
        kernels.link(keys, self._count, leaf_size, self._nodes, self._firsts)

    def _pyramid(self, width: int) -> Ndarray:
        length = self._count + self._count // (kernels.FAN_IN - 1)
        return scratch("pyramid", MatrixType((width,), self._dtype), length)

    def _add_levels(self, pyramid: Ndarray) -> None:
        start, length = 0, self._count
        while length >= kernels.FAN_IN:
            kernels.add_level(pyramid, start, length, self._dim)
            start, length = start + length, length // kernels.FAN_IN

    def _vector(self, name: str, value: Any) -> Any:
        return vector_argument(name, value, self._dim, self._dtype)

    def _limit(self, value: Any) -> Any:
        return ti.detach(scalar_argument("max_distance", value, self._dtype))


class Bvh(Tree):
    """A bounding volume hierarchy over boxes in 2D or 3D, which are given by their lowest and highest corners.

    Each is a field or an ndarray of vectors, or an array of the shape (n, 2) or (n, 3). `dtype` is as in `HashGrid`.
    """

    def __init__(self, lows: Any, highs: Any, dtype: Any = None) -> None:
        self._wanted_type = float_type(dtype)
        self.build(lows, highs)

    def _boxes(self, lows: Any, highs: Any, widths: tuple[int, ...], dtype: DType | None) -> tuple[Rows, Rows]:
        first = point_rows(lows, "lows", widths, dtype)
        second = point_rows(highs, "highs", (first.width,), first.dtype)
        if first.length != second.length:
            raise ValueError(f"lows has {first.length} rows, and highs has {second.length}.")
        return first, second

    def build(self, lows: Any, highs: Any) -> None:
        """Makes a new tree, for any number of boxes. Kernels are not compiled again."""
        with building("Bvh.build"):
            lows, highs = self._boxes(lows, highs, (2, 3), self._wanted_type)
            bounds = measure("Box", lows, highs) if lows.length else None
            keys = self._start(lows.length, lows.width, lows.dtype)
            if bounds:
                kernels.key_boxes(lows.data, highs.data, self._count, bounds.on_device, keys, self._order)
                self._link(keys, 1)
                self._fit(lows, highs)

    def refit(self, lows: Any, highs: Any) -> None:
        """Moves the boxes and keeps the tree. Queries stay right, and slow down as neighbours drift apart."""
        with building("Bvh.refit"):
            lows, highs = self._boxes(lows, highs, (self._dim,), self._dtype)
            if lows.length != self._count:
                raise ValueError(f"The tree has {self._count} boxes, and {lows.length} were given. Call build.")
            if self._count:
                measure("Box", lows, highs)
                self._fit(lows, highs)

    def _fit(self, lows: Rows, highs: Rows) -> None:
        pyramid = self._pyramid(2 * self._dim)
        kernels.summarise_boxes(lows.data, highs.data, self._count, self._order, pyramid)
        self._add_levels(pyramid)
        kernels.fit(pyramid, self._count, self._nodes, self._firsts)

    def overlapping(self, low: Any, high: Any) -> Iterable[int]:
        """In a kernel, `for j in bvh.overlapping(low, high)` gives each box that overlaps or touches this one."""
        low, high = ti.detach((self._vector("low", low), self._vector("high", high)))
        nodes, order = self._traced("_nodes", "_order")
        return traversal.overlapping(nodes, order, low, high)

    def along_ray(self, origin: Any, direction: Any, max_distance: Any = math.inf) -> Iterable[int]:
        """In a kernel, `for j in bvh.along_ray(origin, direction)` gives each box that the ray meets, in no set order.

        Distances are in lengths of `direction`. A box that the ray misses by a rounding error is given too.
        """
        origin, direction = ti.detach((self._vector("origin", origin), self._vector("direction", direction)))
        nodes, order = self._traced("_nodes", "_order")
        return traversal.along_ray(nodes, order, origin, direction, self._limit(max_distance))
