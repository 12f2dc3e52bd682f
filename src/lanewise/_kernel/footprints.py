"""Works out the boxes of a kernel's footprint for one launch."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

from .._analysis.boxes import ENDLESS
from .._ir.nodes import Program
from .._ir.operations import OPERATIONS
from .._layout.offsets import byte_offset
from .._layout.tree import Leaf, Tree, leaves_of, nodes_of
from .._passes.autodiff.footprint import Area, Footprint, Part
from .._runtime.commands import ReadScalars
from .._runtime.context import Context
from .._system.generated import generated_function

#: A begin and an end for each axis, from the first. It has at least one, and is whole along those that it lacks.
Box = tuple[int, ...]
WHOLE = 0, ENDLESS


def place_of(part: Part, trees: Sequence[Tree]) -> Any:
    """Of a leaf or a node."""
    return (leaves_of if part.kind == "leaf" else nodes_of)(trees[part.tree])[part.number]


def box_function(
    groups: Sequence[Sequence[Area]],
    footprint: Footprint,
    program: Program,
    context: Context,
    name: Callable[[Part], Any],
) -> Callable[..., tuple[Sequence[tuple[Any, Box]], ...]]:
    """It takes a name for each array and then a launch's values, and gives each area's name and box, group by group.

    `name` gives that of a leaf or a node.
    """
    cells = [_reader(context, place_of(part, program.trees), cell) for part, cell in footprint.cells]
    scope: dict[str, Any] = {kind: OPERATIONS[kind].fold for kind in ("quot", "rem")}
    scope["cell"] = lambda number: context.stream.submit(cells[number])

    def pair(area: Area) -> str:
        own = f"arrays[{area.part.number}]" if area.part.kind == "array" else f"place{len(scope)}"
        if area.part.kind != "array":
            scope[own] = name(area.part)
        return f"({own}, ({', '.join(area.box or map(str, WHOLE))})), "

    names = "".join(f"a{number}, " for number in range(len(program.params)))
    result = "".join(f"({''.join(map(pair, group))}), " for group in groups)
    return generated_function(f"def boxes(arrays, {names}*rest): return {result}", scope)


def _reader(context: Context, leaf: Leaf, cell: tuple[int, ...]) -> ReadScalars:
    offset, layout = byte_offset(leaf, cell[-1], cell[:-1]), struct.Struct(f"={leaf.dtype.struct_code}")
    return ReadScalars(context.memory(leaf.node.buffer), offset, layout, operator.itemgetter(0))


def box_of(cell: tuple[int, ...]) -> Box:
    return tuple([end for coordinate in cell for end in (coordinate, coordinate + 1)]) or WHOLE


def meet(one: Box, other: Box) -> bool:
    return all(max(one[k], other[k]) < min(one[k + 1], other[k + 1]) for k in range(0, min(len(one), len(other)), 2))


def contains(outer: Box, inner: Box, whole: Box) -> bool:
    """As far as both lie within the third."""
    for k in range(0, min(len(outer), len(whole)), 2):
        begin, end = inner[k : k + 2] or WHOLE
        if outer[k] > max(begin, whole[k]) or outer[k + 1] < min(end, whole[k + 1]):
            return False
    return True
