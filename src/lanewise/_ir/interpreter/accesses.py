"""Reads, writes and atomics, both before and after lowering."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, Protocol

from ..analysis import operator_of
from ..bounds import alignment
from ..dtypes import DType
from ..nodes import SLACK, Address, Array, Buffer, Op, Span, Variable, Window
from ..target import Capabilities
from .faults import UNDEFINED, InterpreterError
from .memory import Memory, Storage
from .scalars import updated
from .trees import is_inside


class Scope(Protocol):
    """What an access needs of the thread that makes it."""

    values: dict[Op, Any]

    def holder(self, thing: Variable | Buffer) -> dict[Any, Any]:
        """Where a variable's value is kept, or the elements of a local or shared buffer."""


class _Entry(NamedTuple):
    """A scalar that is kept in a dictionary."""

    table: dict[Any, Any]
    key: Any
    default: Any = UNDEFINED

    def load(self) -> Any:
        return self.table.get(self.key, self.default)

    def store(self, value: Any) -> None:
        # Variables and local arrays may hold an undefined value, and fields may not.
        self.table[self.key] = value if self.default is UNDEFINED else defined(value)


class _Bytes(NamedTuple):
    storage: Storage
    offset: int
    dtype: DType

    def load(self) -> Any:
        return self.storage.load(self.offset, self.dtype)

    def store(self, value: Any) -> None:
        self.storage.store(self.offset, self.dtype, defined(value))


class OutOfBoundsError(InterpreterError):
    """A lowered access that its guard should have stopped."""


def defined(value: Any) -> Any:
    if value is UNDEFINED:
        raise InterpreterError("it depends on an undefined value")
    return value


class Accesses:
    """Those of one launch. A write does not activate the cells of a `passive` node."""

    def __init__(self, memory: Memory, passive: Container[Any], capabilities: Capabilities) -> None:
        self._memory, self._passive, self._capabilities = memory, passive, capabilities
        self._owners: dict[tuple[Storage, int], object] = {}
        self._alignments: dict[Op, int] = {}

    def make(self, op: Op, args: Sequence[Any], scope: Scope) -> Any:
        """Gives the old value."""
        if op.kind in ("load", "store", "atomic"):
            if not defined(args[1]):
                return _zero(op.address.dtype)
            if op.kind == "load" and self._is_harmless(op.address, args[0]):
                return UNDEFINED
            cell, operands = self._addressed(op, defined(args[0]), scope), args[2:]
        else:
            place: Any = op.access.place  # a field's `Leaf` is defined in a package above this one
            writes = op.kind != "read"
            if not writes and UNDEFINED in args:
                return UNDEFINED
            coordinates, operands = tuple(map(defined, args[: place.rank])), args[place.rank :]
            if (found := self._placed(place, coordinates, writes, scope)) is None:
                # Out of range, a write is dropped and a read gives some value, which for a sparse field is zero.
                is_passive = place.is_sparse and is_inside(place.node, coordinates[:-1])
                self._memory.has_warned |= writes and not is_passive
                return _zero(place.dtype) if place.is_sparse else UNDEFINED
            cell = found
        old = cell.load()
        if operator := operator_of(op):
            cell.store(updated(operator, op.dtype, old, operands))
        elif operands:
            cell.store(operands[0])
        return old

    def _is_harmless(self, address: Address, index: int) -> bool:
        """Whether a load is outside its buffer, and the device allows that."""
        buffer, size = address.buffer, address.dtype.size
        if index is UNDEFINED or buffer.space not in ("device", "argument"):
            return False
        storage, start = self._memory.binding(buffer)
        excess = max(-start - index * size, start + (index + 1) * size - storage.size)
        slack = SLACK + min(buffer.size // 2, self._capabilities.most_slack) if buffer.space == "device" else 0
        return excess > 0 and (self._capabilities.has_safe_loads or excess <= slack)

    def _addressed(self, op: Op, index: int, scope: Scope) -> _Entry | _Bytes:
        buffer, dtype, owner = op.address.buffer, op.address.dtype, op.address.owner
        if op not in self._alignments:
            self._alignments[op] = alignment(op.args[0])
        if index % self._alignments[op]:
            raise InterpreterError(f"the index {index} is not a multiple of {self._alignments[op]}")
        cell = self._element(buffer, dtype, index, scope)
        if cell is None:
            raise OutOfBoundsError(f"the index {index} is outside the buffer {buffer.name}")
        # A read of a field or an array at an index out of range may find any other element.
        if isinstance(cell, _Bytes) and (op.kind != "load" or isinstance(owner, Window)):
            if buffer.space == "device" and isinstance(owner, Span) and not 0 <= index - owner.start < owner.length:
                raise OutOfBoundsError(f"the index {index} is outside {owner.name}")
            # Garbage collection clears a pool's blocks through a window, whoever owns their bytes.
            clears = buffer.is_pool and not buffer.is_tables and isinstance(owner, Window)
            if not (buffer.overlaps or clears) and self._owners.setdefault(cell[:2], owner) is not owner:
                raise InterpreterError(f"two owners touch the element {index} of {buffer.name}")
        return cell

    def _element(self, buffer: Buffer, dtype: DType, index: int, scope: Scope) -> _Entry | _Bytes | None:
        if buffer.space in ("local", "shared"):
            return _Entry(scope.holder(buffer), index) if 0 <= index < buffer.size // dtype.size else None
        storage, start = self._memory.binding(buffer)
        offset = start + index * dtype.size
        return _Bytes(storage, offset, dtype) if 0 <= offset <= storage.size - dtype.size else None

    def _placed(self, place: Any, at: tuple[int, ...], writes: bool, scope: Scope) -> _Entry | _Bytes | None:
        if isinstance(place, Variable):
            return _Entry(scope.holder(place), place)
        if isinstance(place, Window):
            inside = 0 <= at[0] < place.length
            return self._element(place.buffer, place.dtype, place.start + at[0], scope) if inside else None
        if isinstance(place, Array):
            return self._in_array(place, at, scope)
        trees, cell = self._memory.trees, at[:-1]
        if not (0 <= at[-1] < place.components and is_inside(place.node, cell)):
            return None
        if writes and not trees.activate(place.node, cell, self._passive):
            return None
        return _Entry(trees.values, (place, at), _zero(place.dtype))

    def _in_array(self, array: Array, at: tuple[int, ...], scope: Scope) -> _Entry | _Bytes | None:
        extents = [scope.values[extent] for extent in array.extents]
        if array.clamp:
            at = tuple(min(max(coordinate, 0), extent - 1) for coordinate, extent in zip(at, extents))
        if not all(0 <= coordinate < extent for coordinate, extent in zip(at, extents)):
            return None
        if array.strides is None:
            strides = [math.prod(extents[axis + 1 :]) for axis in range(array.rank)]
        else:
            strides = [scope.values[stride] for stride in array.strides]
        return self._element(array.buffer, array.dtype, sum(c * stride for c, stride in zip(at, strides)), scope)


def _zero(dtype: DType) -> int | float:
    return 0.0 if dtype.is_float else 0
