"""Turns the words that kernels have stored back into printed text and exceptions."""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterator

import numpy as np

from .._backends.interface import Memory
from .._ir.nodes import OUTPUT, Message, Slot
from .._logging import warn


def _read_words(memory: Memory, start: int, count: int) -> list[int]:
    words = np.empty(count, np.uint32)
    memory.read(4 * start, words.view(np.uint8))
    return words.tolist()


def _value(slot: Slot, words: Iterator[int]) -> str:
    dtype, bits = slot.dtype, next(words, 0)
    if dtype.bits == 64:
        bits |= next(words, 0) << 32
    if dtype.is_float:
        formats = ("<Q", "<d") if dtype.bits == 64 else ("<I", "<f")
        return format(struct.unpack(formats[1], struct.pack(formats[0], bits))[0], slot.format or "f")
    return format(dtype.convert(bits), slot.format)


def _text(message: Message, words: Iterator[int]) -> str:
    return "".join([part if isinstance(part, str) else _value(part, words) for part in message.parts])


def flush_output(memory: Memory, messages: dict[int, Message]) -> None:
    (count,) = _read_words(memory, 0, 1)
    if not count:
        return
    room = OUTPUT.size // 4 - 1
    words = iter(_read_words(memory, 1, min(count, room)))
    memory.write(0, np.zeros(4, np.uint8))
    for number in words:
        if number not in messages:
            break
        sys.stdout.write(_text(messages[number], words))
    if count > room:
        warn(f"Kernels printed more than {OUTPUT.size >> 20} MiB of values at once, and the rest was lost.")


def raise_failure(memory: Memory, messages: dict[int, Message]) -> None:
    (number,) = _read_words(memory, 0, 1)
    if number:
        words = _read_words(memory, 1, memory.size // 4 - 1)
        memory.write(0, np.zeros(4, np.uint8))
        message = messages[number]
        assert message.error is not None
        raise message.error(_text(message, iter(words)))
