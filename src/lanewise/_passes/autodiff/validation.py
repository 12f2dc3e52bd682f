"""Makes a kernel fail where it overwrites a value that a gradient will need.

A gradient kernel reads memory as the last kernel left it. So each read that it repeats marks its cell, and each write
checks that its cell has no mark. The marks are arguments, which last for one tape.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from ..._errors import TaichiAssertionError
from ..._ir.analysis import walk
from ..._ir.dtypes import i32, i64, index_type
from ..._ir.nodes import Access, Array, Buffer, Message, Op, Region
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from .activity import Derivatives
from .deactivation import each_scalar, leaves_beneath

_NEEDED = 1
# The result of an atomic min or max is needed, but more contenders may still come.
_CONTESTED = 2


@dataclass(eq=False)
class Marks(Buffer):
    """An i32 for each scalar of the place. For an array, only a launch knows the size."""

    place: Leaf | Array | None = None


def with_marks(body: Region, gradient: Region, gradients: Derivatives) -> tuple[Region, list[Buffer]]:
    """The body, and the arguments that it now needs."""
    marking = _Marking(gradient, gradients)
    return marking.run(body), [marks.buffer for marks in marking.marks.values()]


def _cells(leaf: Leaf) -> int:
    return math.prod(leaf.node.shape) * leaf.components


class _Marking(Rewriter):
    def __init__(self, gradient: Region, gradients: Derivatives) -> None:
        super().__init__()
        self._gradients = gradients
        # A copy of a read shares the original's `Access` object, so that object's identity leads back to the read.
        self._repeated = {id(op.access) for op in walk(gradient) if op.kind == "read"}
        self.marks: dict[Leaf | Array, Array] = {}

    def _marks_of(self, place: Leaf | Array) -> Array:
        if place not in self.marks:
            name = f"{place.name}.marks"
            if isinstance(place, Array):
                buffer = Marks(name, 0, "argument", place=place)
                marks = dataclasses.replace(place, name=name, dtype=i32, buffer=buffer, strides=None)
            else:
                count = min(_cells(place), place.length)
                buffer, dtype = Marks(name, count * i32.size, "argument", place=place), index_type(count)
                marks = Array(name, i32, buffer, (self.b.const(dtype, count),), None, dtype)
            self.marks[place] = marks
        return self.marks[place]

    def _locate(self, place: Leaf | Array, at: tuple[Op, ...]) -> tuple[Op, tuple[Op, ...]]:
        """Whether the access lies within its place, and the coordinates of its mark."""
        b = self.b
        if isinstance(place, Array):
            ends = [self.value(extent) for extent in place.extents]
        else:
            ends = [b.const(index_type(extent), extent) for extent in (*place.node.shape, place.components)]
        inside, flat = b.true, b.const(self._marks_of(place).index_type, 0)
        for coordinate, end in zip(at, ends):
            wide = i64 if i64 in (coordinate.dtype, end.dtype) else i32
            inside = b.both(inside, b.in_range(b.cast(coordinate, wide), b.cast(end, wide)))
            flat = b.add(b.mul(flat, b.cast(end, flat.dtype)), b.cast(coordinate, flat.dtype))
        if isinstance(place, Array):
            return b.true if place.clamp else inside, at
        if _cells(place) > place.length:  # a vast sparse field has marks only for the cells that have memory
            offset = b.emit("offset_of", i64, at, Access(place))
            flat = b.cast(b.op("quot", offset, place.dtype.size), flat.dtype)
        return inside, (flat,)

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if id(op.access) in self._repeated and isinstance(op.access.place, Leaf | Array):
            inside, at = self._locate(op.access.place, args)
            with self.b.when(inside):
                self.b.write(self._marks_of(op.access.place), *at, self.b.const(i32, _NEEDED))
        return self.copy(op, args)

    def _check(self, op: Op, place: Leaf | Array, at: tuple[Op, ...], contends: bool = False) -> None:
        b, marks, (inside, at) = self.b, self._marks_of(place), self._locate(place, at)
        verb = "deactivates" if op.kind == "deactivate" else "overwrites"
        text = (
            f"\n{op.where}\nThis {verb} a value of {place.name} that was read earlier under the tape, and that "
            "the gradient needs. Give each step its own elements, for example with an axis for time."
        )
        with b.when(inside):
            mark = b.read(marks, *at)
            is_free = b.op("ne", mark, _NEEDED) if contends else b.op("eq", mark, 0)
            b.emit("check", args=(is_free,), attr=Message((text,), TaichiAssertionError))
            if contends:
                b.write(marks, *at, b.const(i32, _CONTESTED))

    def on_write(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        result, place = self.copy(op, args), op.access.place
        if isinstance(place, Leaf | Array):
            is_extreme = op.access.operator in ("min", "max")
            self._check(op, place, args[: place.rank], is_extreme and place in self._gradients)
        return result

    on_update = on_write

    def on_deactivate(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        for leaf in leaves_beneath(op.node, self._gradients):
            with each_scalar(self.b, op.node, args, leaf, leaf) as at:
                self._check(op, leaf, at)
        return self.copy(op, args)
