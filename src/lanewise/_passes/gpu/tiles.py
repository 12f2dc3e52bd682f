"""Lays a GPU's threads over tiles of a loop's last two axes, where memory runs along both, as in a transposition."""

from __future__ import annotations

from ..._analysis.extents import axes, is_constant, longest
from ..._analysis.strides import transposes
from ..._ir.nodes import Op, Region, parallel_loop
from ..._ir.rewriter import Rewriter

#: A block of 256 threads. Eight words are a whole sector of memory.
_TILE = (32, 8)


def in_tiles(body: Region) -> Region:
    """The task must not be `simt`, since iterations go to other threads."""
    loop = parallel_loop(body)
    if loop is None or len(loop.loop.indices) < len(_TILE):
        return body
    fits = all(is_constant(*axis) and 2 * max(_TILE) <= longest(*axis) <= 1 << 30 for axis in axes(loop)[-2:])
    return _Tiler().run(body) if fits and transposes(loop) else body


class _Tiler(Rewriter):
    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        b, tiled = self.b, list(zip(op.loop.indices[-2:], axes(op)[-2:], _TILE))
        ends = [b.const(index.dtype, -(-longest(*axis) // size)) for index, axis, size in tiled]
        ends += [b.const(index.dtype, size) for index, _, size in tiled]
        bounds = [*args[:-4], *(bound for end in ends for bound in (b.const(end.dtype, 0), end))]
        with b.loop("parallel", bounds, op.loop) as indices:
            self.values.update({old: new.within(old.low, old.high) for old, new in zip(op.loop.indices[:-2], indices)})
            is_inside = b.true
            for (index, (begin, end), size), tile, place in zip(tiled, indices[-4:-2], indices[-2:]):
                distance = b.add(b.mul(tile, size), place)
                is_inside = b.both(is_inside, b.op("lt", distance, longest(begin, end)))
                self.values[index] = b.add(distance, begin.integer)
            with b.when(is_inside):
                self.rewrite(op.regions[0])
