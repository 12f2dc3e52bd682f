"""Tables of signed 64-bit sums, which take and give whole numbers as floats."""

from __future__ import annotations

from ..._ir.builder import Builder
from ..._ir.dtypes import DType, i32, i64, u32
from ..._ir.nodes import Buffer, Op, Window

_WORD = 2.0**32


class Counters:
    def __init__(self, length: int, is_pool: bool) -> None:
        self._sums = Window("exact_sums", i64, Buffer("exact_sums", 8 * length, is_pool=is_pool), 0, length)

    def add(self, b: Builder, index: Op, whole: Op) -> None:
        b.update("add", self._sums, index, b.cast(whole, i64))

    def take(self, b: Builder, index: Op, dtype: DType) -> Op:
        """Leaves zero."""
        total = b.read(self._sums, index)
        with b.when(b.op("ne", total, 0)):
            b.write(self._sums, index, b.const(i64, 0))
        return b.cast(total, dtype)


class CountersInHalves(Counters):
    """For a device without 64-bit atomics. The thread whose addition wraps the low word carries into the high one."""

    def __init__(self, length: int, is_pool: bool) -> None:
        self._sums = Window("exact_sums", u32, Buffer("exact_sums", 8 * length, is_pool=is_pool), 0, 2 * length)

    def add(self, b: Builder, index: Op, whole: Op) -> None:
        size = b.op("abs", whole)
        high = b.op("trunc", b.mul(size, 1 / _WORD))
        words = b.cast(b.op("sub", size, b.mul(high, _WORD)), u32), b.cast(high, u32)
        low, high = _negated_if(b, b.op("lt", whole, 0), *words)
        earlier = b.update("add", self._sums, first := b.mul(index, 2), low)
        b.update("add", self._sums, b.add(first, 1), b.add(high, b.cast(b.op("lt", b.add(earlier, low), low), u32)))

    def take(self, b: Builder, index: Op, dtype: DType) -> Op:
        places = b.mul(index, 2), b.add(b.mul(index, 2), 1)
        words = [b.read(self._sums, place) for place in places]
        for place in places:
            b.write(self._sums, place, b.const(u32, 0))
        is_negative = b.op("lt", b.cast(words[1], i32), 0)
        low, high = (b.cast(word, dtype) for word in _negated_if(b, is_negative, *words))
        size = b.add(b.mul(high, _WORD), low)
        return b.select(is_negative, b.op("neg", size), size)


def _negated_if(b: Builder, condition: Op, low: Op, high: Op) -> tuple[Op, Op]:
    negated = b.add(b.op("xor", high, -1), b.cast(b.op("eq", low, 0), u32))
    return b.select(condition, b.op("neg", low), low), b.select(condition, negated, high)
