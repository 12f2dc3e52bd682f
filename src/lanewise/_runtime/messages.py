"""Turns the words that kernels have stored back into printed text and exceptions."""

from __future__ import annotations

import functools
import struct
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from .._devices.interface import Device, Memory
from .._ir.nodes import OUTPUT, OUTPUT_ROOM, STATUS, WARNINGS, Buffer, Message, Slot
from .._logging import warn

_ALL_CLEAR = bytes(STATUS.size)
#: The `warnings` registry, with which Python's default filter shows each line's warning once.
_shown: dict = {}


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
    message = message.alternatives[next(words)] if message.alternatives else message
    return "".join([part if isinstance(part, str) else _value(part, words) for part in message.parts])


def _print(words: Iterator[int], messages: dict[int, Message]) -> None:
    for number in words:
        if number not in messages:
            break
        message, text = messages[number], _text(messages[number], words)
        if message.line:
            warnings.warn_explicit(text, message.error, *message.line, registry=_shown)  # type: ignore[arg-type]
        else:
            sys.stdout.write(text)


def _clear(memory: Memory, start: int, count: int = 1) -> None:
    memory.write(4 * start, np.zeros(4 * count, np.uint8))


def flush_output(memory: Memory, messages: dict[int, Message]) -> None:
    (count,) = _read_words(memory, 0, 1)
    if not count:
        return
    words = _read_words(memory, 1, min(count, OUTPUT_ROOM))
    _clear(memory, 0)
    if memory.host is not None:
        _clear(memory, 1 + OUTPUT_ROOM)
    _print(iter(words), messages)
    if count > OUTPUT_ROOM:
        warn(f"One launch on a GPU printed more than {OUTPUT.size >> 20} MiB of values, and the rest was lost.")


def drain_output(memory: Memory, messages: dict[int, Message]) -> None:
    """While a kernel on the CPU waits for room. `_device_library/output.py` has the other side."""
    try:
        _print(iter(_read_words(memory, 1, *_read_words(memory, 1 + OUTPUT_ROOM, 1))), messages)
    finally:
        _clear(memory, 1 + OUTPUT_ROOM)


def report_status(memory: Memory, messages: dict[int, Message]) -> None:
    """Gives the warnings that kernels have left, and raises their first error."""
    if memory.host is not None and memory.host.tobytes() == _ALL_CLEAR:
        return
    words = _read_words(memory, 0, STATUS.size // 4)
    if not any(words):
        return
    _clear(memory, 0, len(words))
    try:
        for number in filter(None, words[WARNINGS.start :]):
            message = messages[number]
            assert message.line is not None
            warnings.warn_explicit(_text(message, iter(())), message.error, *message.line, registry=_shown)  # type: ignore[arg-type]
    finally:
        if words[0]:
            message = messages[words[0]]
            assert message.error is not None
            raise message.error(_text(message, iter(words[1:])))


class Reports:
    """What the kernels of one device have left to print and to raise. Whatever reads their results looks here first."""

    _output: Memory
    _status: Memory

    def __init__(self, device: Device) -> None:
        self._device, self.is_on_host = device, device.is_host
        #: Whether a kernel that may print, or one that may fail, has been launched since the last look.
        self.may_have_printed = self.may_have_failed = False
        #: The most words that launches on a GPU have printed since then.
        self._most_printed = 0.0
        self._messages: dict[int, Message] = {}

    def listen(self, messages: Iterable[Message], memories: Mapping[Buffer, Memory]) -> None:
        """For a kernel that is being bound to these memories."""
        self._messages.update((message.number, message) for message in messages)
        if STATUS in memories:
            self._status = memories[STATUS]
        if OUTPUT in memories:
            self._output = memories[OUTPUT]
            self._device.drain_output = functools.partial(drain_output, self._output, self._messages)

    @property
    def status_in_doubt(self) -> Memory | None:
        """What `report` would have to read."""
        return self._status if self.may_have_failed else None

    def close(self) -> None:
        self.may_have_printed = self.may_have_failed = False
        for name in ("_status", "_output"):
            vars(self).pop(name, None)

    def expect_output(self, words: float) -> None:
        """A GPU's output can be emptied only between launches. That waits for the device, so it is put off."""
        if self._most_printed and self._most_printed + words > OUTPUT_ROOM:
            self.flush()
        self._most_printed += words
        self.may_have_printed = True

    def report(self) -> None:
        if self.may_have_printed:
            self.flush()
        if self.may_have_failed:
            self.may_have_failed = False
            try:
                report_status(self._status, self._messages)
            except KeyboardInterrupt:
                self.may_have_failed = True
                raise

    def flush(self) -> None:
        self.may_have_printed, self._most_printed = False, 0
        try:
            flush_output(self._output, self._messages)
        except KeyboardInterrupt:
            self.may_have_printed = True
            raise
