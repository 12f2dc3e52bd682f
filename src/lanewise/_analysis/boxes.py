"""Bounds the cells that a launch touches by boxes, as Python expressions that the host works out before it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .._ir.analysis import walk
from .._ir.bounds import cannot_wrap
from .._ir.nodes import Array, Op, Region
from .._layout.tree import Leaf, Node
from .affine import linear_form
from .touches import Lasting, Touch, Touches

#: Beyond the last cell of any axis.
ENDLESS = 1 << 62
_LONGEST_EXPRESSION, _MOST_BOXES, _WIDEST = 600, 16, 1 << 30
_IN_PYTHON = {
    **{kind: f"({{0}} {sign} {{1}})" for kind, sign in {"add": "+", "sub": "-", "mul": "*", "and": "&"}.items()},
    **{kind: f"({{0}} {sign} {{1}})" for kind, sign in {"or": "|", "xor": "^", "eq": "==", "ne": "!="}.items()},
    **{kind: f"({{0}} {sign} {{1}})" for kind, sign in {"lt": "<", "le": "<="}.items()},
    **{kind: f"{kind}({{0}}, {{1}})" for kind in ("min", "max", "quot", "rem")},
    "shl": "({0} << ({1} & 63))",
    "shr": "({0} >> ({1} & 63))",
    "neg": "(-{0})",
    "abs": "abs({0})",
    "select": "({1} if {0} else {2})",
    "cast": "{0}",
}
_MAY_WRAP = ("add", "sub", "mul", "neg", "abs", "shl", "cast")


class _Side(NamedTuple):
    """The coordinates from `first + low` to `last + high`. An expression that is not empty ends in a plus sign."""

    first: str
    last: str
    low: int
    high: int


_WHOLE = _Side("", "", 0, ENDLESS - 1)


def rank_of(place: Lasting) -> int:
    """The axes of its boxes. Those of an element's components are left out."""
    if isinstance(place, Array):
        return max((axis + 1 for axis, extent in enumerate(place.extents) if extent.kind != "const"), default=0)
    return len(place.shape) if isinstance(place, Node) else place.rank - 1


class Boxes:
    def __init__(self, body: Region, touches: Touches, names: Mapping[object, str]) -> None:
        """`names` has one for each of the kernel's parameters."""
        self._touches, self._reads = touches, {touch.op: touch for touch in touches.reads}
        self._expressions: dict[object, str | None] = dict(names)
        loops = (op for op in walk(body) if op.kind in ("for", "parallel"))
        self._bounds = {index: op.args[2 * n : 2 * n + 2] for op in loops for n, index in enumerate(op.loop.indices)}
        #: The integers in fields that the expressions call `cell(0)`, `cell(1)` and so on, with their coordinates.
        self.cells: list[tuple[Leaf, tuple[int, ...]]] = []

    def around(self, touches: Iterable[Touch]) -> list[tuple[Lasting, tuple[str, ...]]]:
        """Each box is a begin and an end for each axis."""
        places: dict[Lasting, dict[object, list[_Side]]] = {}
        for place, cell in dict.fromkeys((one.place, one.coordinates[: rank_of(one.place)]) for one in touches):
            sides = [self._side(coordinate) for coordinate in cell] or [_WHOLE] * rank_of(place)
            boxes, key = places.setdefault(place, {}), tuple(side[:2] for side in sides)
            boxes[key] = list(map(_joined, sides, boxes.get(key, sides)))
        return [
            (place, tuple(text for axis, side in enumerate(sides) for text in self._texts(place, axis, side)))
            for place, boxes in places.items()
            for sides in (boxes.values() if len(boxes) <= _MOST_BOXES else [[_WHOLE] * rank_of(place)])
        ]

    def _texts(self, place: Lasting, axis: int, side: _Side) -> tuple[str, str]:
        begin, end = f"{side.first}{side.low}", f"{side.last}{side.high + 1}"
        if isinstance(place, Array) and place.clamp and side is not _WHOLE:
            return f"min({begin}, {self._expression(place.extents[axis])} - 1)", f"max({end}, 1)"
        return begin, end

    def _side(self, coordinate: Op) -> _Side:
        form = linear_form(coordinate, may_wrap=True)
        first, last, low, high = "", "", form.constant, form.constant
        for term, factor in form.terms.items():
            begin, end = self._bounds.get(term, (None, None))
            if value := self._expression(term):
                first, last = f"{first}{factor} * {value} + ", f"{last}{factor} * {value} + "
            elif factor > 0 and begin and end and (ends := self._ends(begin, end)):
                first, last, high = f"{first}{factor} * {ends[0]} + ", f"{last}{factor} * {ends[1]} + ", high - factor
            else:
                low += min(term.low * factor, term.high * factor)
                high += max(term.low * factor, term.high * factor)
        return _Side(first, last, low, high) if high - low < _WIDEST else _WHOLE

    def _ends(self, begin: Op, end: Op) -> tuple[str, str] | None:
        """Those of a loop whose range is not known already."""
        first, last = self._expression(begin), self._expression(end)
        return (first, last) if first and last and not begin.kind == end.kind == "const" else None

    def _expression(self, op: Op) -> str | None:
        """Its exact value, if the host can know that."""
        if not op.dtype.is_int:
            return None
        if op not in self._expressions:
            text = self._new_expression(op)
            self._expressions[op] = text if text and len(text) <= _LONGEST_EXPRESSION else None
        return self._expressions[op]

    def _new_expression(self, op: Op) -> str | None:
        if op.kind == "const":
            return f"({op.integer})"
        if op.kind == "read":
            return self._cell(op)
        args = [self._expression(arg) for arg in op.args] if op.kind in _IN_PYTHON else [None]
        if None in args:
            return None
        text = _IN_PYTHON[op.kind].format(*args)
        if op.kind in _MAY_WRAP and not cannot_wrap(op):
            return f"(({text} - {op.dtype.low}) % {1 << op.dtype.bits} + {op.dtype.low})"
        return text

    def _cell(self, read: Op) -> str | None:
        """Such as a counter of steps."""
        leaf = read.access.place
        if not isinstance(leaf, Leaf) or not leaf.is_plain or self._touches.changes(self._reads[read]).before:
            return None
        extents = *leaf.node.shape, leaf.components
        if not all(arg.kind == "const" and 0 <= arg.integer < extent for arg, extent in zip(read.args, extents)):
            return None
        if (cell := (leaf, tuple(arg.integer for arg in read.args))) not in self.cells:
            self.cells.append(cell)
        return f"cell({self.cells.index(cell)})"


def _joined(one: _Side, other: _Side) -> _Side:
    return one._replace(low=min(one.low, other.low), high=max(one.high, other.high))
