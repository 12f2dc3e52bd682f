"""Prints and failed checks as stores: the message's number, then its values in 32-bit words, low word first."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

from ..._ir.builder import Builder
from ..._ir.dtypes import UNSIGNED, f16, f32, i32, u32
from ..._ir.nodes import FAILURE_WORDS, OUTPUT, OUTPUT_ROOM, STATUS, WARNINGS, Address, Message, Op, Region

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


def printed_words(b: Builder, message: Message, values: Sequence[Op]) -> tuple[Op, ...]:
    return b.const(u32, message.number), *_words(b, values)


def emit_print(b: Builder, words: Sequence[Op], guard: Op) -> None:
    """On a GPU. The count goes past the buffer's end if messages were lost, but never far enough to wrap."""
    zero, room = b.const(i32, 0), OUTPUT_ROOM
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
    for position, word in enumerate(_words(b, values)[: FAILURE_WORDS - 1], 1):
        b.store(_STATUS, b.const(i32, position), b.op("eq", earlier, 0), word)


def emit_warning(b: Builder, message: Message, condition: Op) -> None:
    """The warning goes to a word that a hash of its file and line picks, so nearby lines do not collide."""
    assert message.line is not None
    word = WARNINGS.start + (zlib.crc32(message.line[0].encode(errors="replace")) + message.line[1]) % WARNINGS.length
    b.store(Address(STATUS, u32, WARNINGS), b.const(i32, word), condition, b.const(u32, message.number))


def most_printed(region: Region, callers: frozenset[object] = frozenset()) -> float:
    """In words, for lowered code on a GPU."""
    total = 0.0
    for op in region:
        if op.kind == "atomic" and op.address.buffer is OUTPUT:
            total += op.args[2].high
        elif op.kind == "call":
            total += math.inf if op.function in callers else most_printed(op.function.body, callers | {op.function})
        elif inner := sum(most_printed(body, callers) for body in op.regions):
            extents = (max(end.high - begin.low, 0) for begin, end in zip(op.args[::2], op.args[1::2]))
            total += inner * (math.inf if op.kind == "loop" else math.prod(extents))
    return total


def has_failed(b: Builder) -> Op:
    return b.op("ne", b.load(_STATUS, b.const(i32, 0)), 0)
