"""What outlives a launch: the bytes of buffers, the cells of trees, and printed messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..dtypes import DType, Number
from ..nodes import Buffer, Message
from .scalars import from_bytes, to_bytes
from .trees import Trees

_PAGE = 4096


class Storage:
    """Bytes that start as `initial`, or as zeros. Pages are copied when first touched, as a pool may be huge."""

    def __init__(self, size: int, initial: Any = b"") -> None:
        self.size, self._initial = size, initial
        self._pages: dict[int, bytearray] = {}

    def _page(self, number: int) -> bytearray:
        if number not in self._pages:
            data = bytes(self._initial[number * _PAGE : (number + 1) * _PAGE])
            self._pages[number] = bytearray(data.ljust(_PAGE, b"\0"))
        return self._pages[number]

    def load(self, offset: int, dtype: DType) -> Any:
        """The offset is a multiple of the type's size, so no value lies on two pages."""
        number, start = divmod(offset, _PAGE)
        return from_bytes(self._page(number)[start : start + dtype.size], dtype)

    def store(self, offset: int, dtype: DType, value: Number) -> None:
        number, start = divmod(offset, _PAGE)
        self._page(number)[start : start + dtype.size] = to_bytes(value, dtype)


class Memory:
    """Before lowering, fields are in `trees`. After it they are in their buffers, like everything else."""

    def __init__(self, bindings: Mapping[Buffer, tuple[Storage, int]] | None = None, trees: Trees | None = None):
        #: Each buffer's storage, and the byte at which it starts there. Arguments that overlap share a storage.
        self._bindings = dict(bindings or {})
        self.trees = trees or Trees()
        #: By `print`, which lowering turns into stores.
        self.printed: list[tuple[Message, tuple[Number, ...]]] = []
        #: Whether a write was out of range, or a `check` that only warns has failed. Lowering makes these stores too.
        self.has_warned = False

    def binding(self, buffer: Buffer) -> tuple[Storage, int]:
        if buffer not in self._bindings:
            if buffer.space == "argument":
                raise ValueError(f"The argument {buffer.name} is not bound to a storage.")
            self._bindings[buffer] = Storage(buffer.size), 0
        return self._bindings[buffer]
