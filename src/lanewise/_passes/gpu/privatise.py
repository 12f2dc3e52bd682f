"""Gives each block its own copy, in shared memory, of a small array that a loop only adds to: a histogram."""

from __future__ import annotations

from collections.abc import Sequence

from ..._analysis.accesses import Accesses
from ..._analysis.extents import most_iterations
from ..._ir.dtypes import i32, i64
from ..._ir.nodes import Address, Buffer, Op, Region, Span
from ..._ir.rewriter import Rewriter

#: Clearing and merging the copies must be small beside the loop.
_ITERATIONS_PER_ELEMENT = 16


def small_targets(body: Region, loop: Op, room: int) -> list[Address]:
    """The arrays that are worth copying. `room` is the bytes of shared memory that the copies may take together."""
    targets = []
    for found in Accesses(body):
        length, address = found.place.length if isinstance(found.place, Span) else None, found.ops[0].address
        if length is None or not found.only_accumulated("add") or any(op.address != address for op in found.ops):
            continue
        if address.buffer.space != "device" or address.dtype.bits < 32:
            continue
        if length * address.dtype.size <= room and length * _ITERATIONS_PER_ELEMENT <= most_iterations(loop):
            targets.append(address)
            room -= length * address.dtype.size
    return targets


def _span(target: Address) -> Span:
    assert isinstance(target.owner, Span)
    return target.owner


class Privatiser(Rewriter):
    def __init__(self, targets: Sequence[Address], block_size: int) -> None:
        super().__init__()
        self._block_size = block_size
        self._copies: dict[Address, Address] = {}
        for target in targets:
            buffer = Buffer("private", _span(target).length * target.dtype.size, "shared", target.dtype)
            self._copies[target] = Address(buffer, target.dtype, buffer)

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        b = self.b
        self._sweep(merge=False)
        b.emit("barrier")
        self.copy(op, args)
        b.emit("barrier")
        self._sweep(merge=True)

    def _sweep(self, merge: bool) -> None:
        """Clear the copies, or add them to their targets."""
        b = self.b
        for target, copy in self._copies.items():
            owner = _span(target)
            with b.count(b.const(i32, -(-owner.length // self._block_size))) as iteration:
                thread = b.pure("thread_id", i32).within(0, self._block_size - 1)
                element = b.add(b.mul(iteration, self._block_size), thread)
                exists = b.op("lt", element, owner.length)
                if merge:
                    # Skipping zeros also leaves alone the other fields that lie between the target's elements.
                    total = b.load(copy, element, exists)
                    index = b.add(b.cast(element, i64), owner.start)
                    b.atomic("add", target, index, b.op("ne", total, 0), total)
                else:
                    b.store(copy, element, exists, b.const(copy.dtype, 0))

    def on_atomic(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op.address not in self._copies:
            return self.copy(op, args)
        b, owner = self.b, _span(op.address)
        index, guard, value = args
        element = b.add(index, -owner.start)
        return b.atomic(
            "add", self._copies[op.address], element, b.both(guard, b.in_range(element, owner.length)), value
        )
