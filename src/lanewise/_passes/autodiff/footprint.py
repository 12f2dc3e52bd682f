"""What a tape has to know of a kernel, as plain data that is stored with the artifact of its gradient."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..._analysis.boxes import Boxes
from ..._analysis.touches import Lasting, Touch, Touches
from ..._ir.nodes import Array, Buffer, Location, Program, Region
from ..._layout.tree import Leaf, Node, leaves_of, nodes_of
from .activity import find_flows


class Part(NamedTuple):
    """A leaf or a node of one of the program's trees, or one of its array arguments."""

    kind: Literal["leaf", "node", "array"]
    tree: int
    number: int


class Area(NamedTuple):
    part: Part
    #: A begin and an end for each axis: see `_analysis.boxes`.
    box: tuple[str, ...]


class Flow(NamedTuple):
    """The floats that are stored in the target depend smoothly on those of the sources."""

    target: Part
    sources: tuple[Part, ...]
    where: Location | None


@dataclass(frozen=True)
class Footprint:
    reads: tuple[Area, ...]
    writes: tuple[Area, ...]
    #: The values that it computes with, and has not written itself.
    inputs: tuple[Area, ...]
    #: What the way back needs as the launch found it, and as the launch left it.
    needs_before: tuple[Area, ...]
    needs_after: tuple[Area, ...]
    #: The parts that the gradient itself must see as the launch found them.
    at_entry: frozenset[Part]
    cells: tuple[tuple[Part, tuple[int, ...]], ...]
    flows: tuple[Flow, ...]
    #: Whether the gradient reads a log, which the variant `recording` fills.
    has_log: bool = False
    #: Whether the variant `ordered` has to run in the kernel's place: for the gradient, and for any repetition.
    needs_order: bool = False
    shows_order: bool = False
    #: A store that is sure to spoil the gradient, unless a tape keeps what it overwrites.
    overwrite: Location | None = None


class Surveyor:
    def __init__(self, program: Program, body: Region, touches: Touches) -> None:
        self._program, self._body, self._touches = program, body, touches
        self._boxes = Boxes(body, touches, {param: f"a{number}" for number, param in enumerate(program.params)})
        self._arrays = [param for param in program.params if isinstance(param, Buffer)]
        self._parts: dict[Lasting, Part] = {}
        for position, tree in enumerate(program.trees):
            self._parts |= {leaf: Part("leaf", position, number) for number, leaf in enumerate(leaves_of(tree))}
            self._parts |= {node: Part("node", position, number) for number, node in enumerate(nodes_of(tree))}

    def _part(self, place: Lasting) -> Part:
        return Part("array", 0, self._arrays.index(place.buffer)) if isinstance(place, Array) else self._parts[place]

    def _areas(self, touches: Iterable[Touch]) -> tuple[Area, ...]:
        return tuple(Area(self._part(place), box) for place, box in self._boxes.around(touches))

    def _is_input(self, read: Touch) -> bool:
        return read.op.kind != "update" and not isinstance(read.place, Node) and not self._touches.changes(read).before

    def footprint(
        self, before: Iterable[Touch] = (), after: Iterable[Touch] = (), at_entry: Iterable[Lasting] = ()
    ) -> Footprint:
        reads, writes, first, last = map(self._areas, (self._touches.reads, self._touches.writes, before, after))
        inputs = self._areas(filter(self._is_input, self._touches.reads))
        flows = [
            Flow(self._part(target), tuple(map(self._part, sources)), where)
            for target, (sources, where) in find_flows(self._body).items()
        ]
        cells: list[tuple[Leaf, tuple[int, ...]]] = self._boxes.cells
        return Footprint(
            reads,
            writes,
            inputs,
            first,
            last,
            frozenset(map(self._part, at_entry)),
            tuple((self._part(leaf), cell) for leaf, cell in cells),
            tuple(flows),
        )
