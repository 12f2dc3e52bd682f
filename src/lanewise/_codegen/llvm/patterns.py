"""Evaluates an index symbolically for each lane, to write the lanes' indices as a few scalar bases plus constants.

That is how consecutive and strided addresses are recognised, and also lanes that fall into two or three sparse blocks.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from ..._ir.bounds import alignment, cannot_wrap, split_constant
from ..._ir.builder import Builder
from ..._ir.dtypes import INDEX_MARGIN, i32, i64
from ..._ir.nodes import Op
from ..._ir.operations import EFFECT

#: A uniform value for each lane.
Pattern = tuple[Op, ...]

MOST_BASES = 4


class Patterns:
    def __init__(self, width: int, varying: Container[object]) -> None:
        self.b = Builder()
        self._width, self._varying = width, varying
        self.known: dict[Op, Pattern | None] = {}
        #: Widened on the assumption that the narrow value did not wrap between lanes, which holds for any index that
        #: is in range. Only the arithmetic of an address may build on these.
        self._assumed: set[Op] = set()
        #: Where the index of each serial loop starts.
        self.first_values: dict[Op, Op] = {}

    def of(self, op: Op, depth: int = 48) -> Pattern | None:
        if op not in self._varying:
            return (self.b.const(op.dtype, op.number) if op.kind == "const" else op,) * self._width
        if op not in self.known:
            self.known[op] = self._derive(op, depth) if depth else None
        return self.known[op]

    def _derive(self, op: Op, depth: int) -> Pattern | None:
        if EFFECT[op.kind] != "pure" or not op.args or not all(value.dtype.is_int for value in (op, *op.args)):
            return None
        columns = []
        for arg in op.args:
            pattern = self.of(arg, depth - 1)
            if pattern is None:
                return None
            columns.append(pattern)
        if not self._assumed.isdisjoint(op.args):
            if op.kind not in ("add", "sub", "mul"):
                return None
            self._assumed.add(op)
        if op.kind == "cast" and op.dtype is i64 and op.args[0].dtype is i32:
            return self._widened(op, columns[0])
        lanes, bases = [], set()
        for args in zip(*columns):
            lanes.append(self._evaluate(op, args))
            bases.add(split_constant(lanes[-1])[0])
            if len(bases) > MOST_BASES:
                return None
        return tuple(lanes)

    def _evaluate(self, op: Op, args: tuple[Op, ...]) -> Op:
        b, last = self.b, args[-1]
        if last.kind == "const" and op.dtype in (i32, i64):
            base, offset = split_constant(args[0])
            is_low_mask = op.kind == "and" and last.integer & last.integer + 1 == 0 <= last.integer
            if base and (op.kind == "shr" or is_low_mask):
                size = 1 << last.integer if op.kind == "shr" else last.integer + 1
                step = min(alignment(base), size)
                if step == size and op.kind == "and":
                    return b.const(op.dtype, offset % size)
                if step == size and cannot_wrap(args[0]):
                    return b.add(b.op("shr", base, last), offset // size)
                # What lies below the base's alignment cannot carry.
                whole = b.op(op.kind, b.add(base, offset - offset % step), last)
                return whole if op.kind == "shr" else b.add(whole, offset % step)
        # What makes these safe in the lanes that are on may not hold in this one.
        if op.kind in ("quot", "rem"):
            return b.truncated_division(*args)[op.kind == "rem"]
        if op.kind in ("shl", "shr"):
            args = args[0], b.op("and", last, op.dtype.bits - 1)
        return b.pure(op.kind, op.dtype, args, op.attr)

    def _widened(self, op: Op, pattern: Pattern) -> Pattern:
        b, parts = self.b, [split_constant(lane) for lane in pattern]
        if all(base is None or base is lane or cannot_wrap(lane) for lane, (base, _) in zip(pattern, parts)):
            return tuple(b.cast(lane, i64) for lane in pattern)
        self._assumed.add(op)
        lanes = []
        for lane, (base, offset) in zip(pattern, parts):
            lowest = min(other for same, other in parts if same is base)
            lanes.append(b.add(b.cast(b.add(base, lowest), i64), offset - lowest) if base else b.cast(lane, i64))
        return tuple(lanes)

    def likely_offsets(self, op: Op, depth: int = 14) -> tuple[int, ...] | None:
        """How far each lane is from the first, away from the edges where an index is clamped, mirrored or wrapped."""
        if pattern := self.of(op):
            bases, offsets = zip(*map(split_constant, pattern))
            if len(set(bases)) == 1:
                return tuple(offset - offsets[0] for offset in offsets)
        if not depth or not op.dtype.is_int:
            return None
        if op in self.first_values:
            return self.likely_offsets(self.first_values[op], depth - 1)
        if op.kind in ("add", "sub"):
            first, second = (self.likely_offsets(arg, depth - 1) for arg in op.args)
            return first and second and tuple(a + b if op.kind == "add" else a - b for a, b in zip(first, second))
        if op.kind in ("quot", "shr") and op.args[1].kind == "const":  # a row's number, from a flat index
            divisor = op.args[1].integer if op.kind == "quot" else 1 << op.args[1].integer
            found = self.likely_offsets(op.args[0], depth - 1)
            return (0,) * self._width if found and 4 * max(map(abs, found)) < divisor else None
        moving = [arg for arg in op.args[op.kind == "select" :] if arg in self._varying]
        if op.kind in ("min", "max", "select", "abs", "cast") or (
            op.kind in ("rem", "and", "mul") and moving == [op.args[0]]
        ):
            factor = 1 if op.kind != "mul" else op.args[1].integer if op.args[1].kind == "const" else 0
            found = self.likely_offsets(moving[-1], depth - 1) if moving and factor else None
            return found and tuple(offset * factor for offset in found)
        return None

    def groups(self, pattern: Sequence[Op]) -> dict[Op | None, list[tuple[int, int]]]:
        """For each base, the offset and number of its lanes. The sums are the same with or without wrapping."""
        groups: dict[Op | None, list[tuple[int, int]]] = {}
        for lane, value in enumerate(pattern):
            base, offset = split_constant(value)
            if base and value.dtype is i32 and abs(offset) >= INDEX_MARGIN // 2:
                rounded = offset & -(INDEX_MARGIN // 2)
                base, offset = self.b.add(base, rounded), offset - rounded
            groups.setdefault(base, []).append((offset, lane))
        return groups
