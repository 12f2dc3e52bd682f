"""Random bits as a hash of the launch's seed, the task, the iteration and a count. No thread keeps any state, so a
result does not depend on how iterations are shared out, or on the back end."""

from __future__ import annotations

from collections.abc import Sequence

from ..._ir.builder import Builder
from ..._ir.dtypes import u32
from ..._ir.nodes import Op

_GOLDEN_RATIO = 0x9E3779B9


def _mix(b: Builder, x: Op) -> Op:
    """A bijection in which each input bit reaches all output bits. The constants are MurmurHash3's."""
    x = b.mul(b.op("xor", x, b.op("shr", x, 16)), 0x85EBCA6B)
    x = b.mul(b.op("xor", x, b.op("shr", x, 13)), 0xC2B2AE35)
    return b.op("xor", x, b.op("shr", x, 16))


class RandomStream:
    """Its key has two words, since one would give the same stream to some iterations of a large loop."""

    def __init__(self, b: Builder, identity: Sequence[Op]) -> None:
        self._b = b
        start, key = b.const(u32, 1), b.const(u32, 2)
        for value in identity:
            words = [value, b.op("shr", value, 32)] if value.dtype.bits == 64 else [value]
            for word in words:
                start = _mix(b, b.add(b.op("xor", start, b.cast(word, u32)), key))
                key = _mix(b, b.add(b.mul(key, _GOLDEN_RATIO), b.cast(word, u32)))
        self._count, self._key = b.variable("random_count", start), key

    def draw(self) -> Op:
        b = self._b
        count = b.add(b.get(self._count), _GOLDEN_RATIO)
        b.set(self._count, count)
        return _mix(b, b.op("xor", _mix(b, count), self._key))
