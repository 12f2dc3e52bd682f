"""Prints and failed checks as stores: the message's number, then its values in 32-bit words, low word first."""

from __future__ import annotations

from collections.abc import Sequence

from .._ir.builder import Builder
from .._ir.dtypes import UNSIGNED, f16, f32, i32, u32
from .._ir.nodes import OUTPUT, STATUS, Address, Message, Op

_STATUS = Address(STATUS, u32, STATUS)
_OUTPUT = Address(OUTPUT, u32, OUTPUT)


def _words(b: Builder, values: Sequence[Op]) -> list[Op]:
    words = []
    for value in values:
        if value.dtype.is_float:
            value = b.cast(value, f32) if value.dtype is f16 else value
            value = b.bitcast(value, UNSIGNED[value.dtype.bits])
        words.append(b.cast(value, u32))
        if value.dtype.bits == 64:
            words.append(b.cast(b.op("shr", value, 32), u32))
    return words


def emit_print(b: Builder, message: Message, values: Sequence[Op], guard: Op) -> None:
    """The count goes past the buffer's end if messages were lost, but never far enough to wrap."""
    words, zero = [b.const(u32, message.number), *_words(b, values)], b.const(i32, 0)
    room = OUTPUT.size // 4 - 1
    with b.when(b.both(guard, b.op("le", b.load(_OUTPUT, zero), room))):
        start = b.cast(b.atomic("add", _OUTPUT, zero, b.true, b.const(u32, len(words))), i32)
        fits = b.op("le", start, room - len(words))
        for position, word in enumerate(words, 1):
            b.store(_OUTPUT, b.add(start, position), fits, word)
        # A zero ends the list where a message did not fit.
        b.store(_OUTPUT, b.add(start, 1), b.both(b.negate(fits), b.op("lt", start, room)), b.const(u32, 0))


def emit_failure(b: Builder, message: Message, values: Sequence[Op]) -> None:
    """Only the first failure is kept."""
    earlier = b.atomic("cas", _STATUS, b.const(i32, 0), b.true, b.const(u32, 0), b.const(u32, message.number))
    for position, word in enumerate(_words(b, values)[: STATUS.size // 4 - 1], 1):
        b.store(_STATUS, b.const(i32, position), b.op("eq", earlier, 0), word)


def has_failed(b: Builder) -> Op:
    return b.op("ne", b.load(_STATUS, b.const(i32, 0)), 0)
