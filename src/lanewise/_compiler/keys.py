"""The key of a traced kernel: a digest of all that its artifact depends on.

Objects are written out whole, attribute by attribute, so that one which is added to a node or a loop cannot be
forgotten here. They are numbered as they are met, so two traces that differ only in their objects' identities agree.
"""

from __future__ import annotations

import hashlib
import marshal
from typing import Any

from .._ir.dtypes import DType
from .._ir.nodes import Function, Location, Op, Program, Region, Task
from .artifact import RUNTIME_BUFFERS
from .target import Target

_ATOMS = frozenset({type(None), bool, int, float, str})


def key_of(traced: Program, target: Target) -> str:
    writer = _Writer()
    writer.items += [target.identity, repr(target.options), writer.value((RUNTIME_BUFFERS, traced.trees, traced))]
    # Version 2 of the format is the last that does not depend on which equal objects are the same one.
    return hashlib.sha256(marshal.dumps(writer.items, 2)).hexdigest()


class _Writer:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self._numbers: dict[object, int] = {}

    def value(self, thing: Any) -> Any:
        kind = type(thing)
        if kind in _ATOMS:
            return thing
        if kind is Op:
            return "op", self._numbers.get(thing) or self._operations([thing])
        if kind is DType:
            return "dtype", thing.name
        if isinstance(thing, tuple | list):
            return kind.__name__, *map(self.value, thing)
        if kind is dict:
            return "dict", *map(self.value, thing.items())
        if kind is frozenset:
            return "set", *sorted(map(self.value, thing))
        if isinstance(thing, str):
            return str.__str__(thing)
        if isinstance(thing, type):
            return "class", thing.__qualname__
        return "object", self._numbers.get(thing) or self._object(thing)

    def _object(self, thing: object) -> int:
        self.items.append(type(thing).__qualname__)
        number = self._numbers[thing] = len(self.items)
        for name, value in vars(thing).items():
            is_region = name == "body" and isinstance(thing, Task | Function)
            self.items.append((name, self._operations(value) if is_region else self.value(value)))
        return number

    def _operations(self, region: Region) -> int:
        """Gives the number of the last."""
        items, numbers, value = self.items, self._numbers, self.value
        items.append(len(region))
        location, line = None, 0
        for op in region:
            if op.where is not location:
                location, line = op.where, self._location(op.where)
            args = [numbers.get(arg) or self._operations([arg]) for arg in op.args]
            attr = op.attr if op.attr is None else value(op.attr)
            items.append((op.kind, op.dtype.name, args, attr, op.low, op.high, line, len(op.regions)))
            numbers[op] = len(items)
            for inner in op.regions:
                self._operations(inner)
        return len(items)

    def _location(self, where: Location | None) -> int:
        """Messages and warnings quote it."""
        if where is not None and where not in self._numbers:
            self.items.append((*map(self.value, where[:-1]), self._location(where.caller)))
            self._numbers[where] = len(self.items)
        return self._numbers.get(where, 0)
