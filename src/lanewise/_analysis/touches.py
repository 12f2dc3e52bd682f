"""Where a kernel meets memory that outlasts it, and which of two accesses to one cell may come first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from .._ir.analysis import walk, walk_calls
from .._ir.nodes import Array, Op, Region
from .._layout.tree import Leaf, Node
from .affine import Linear, linear_form
from .aliasing import are_identical, is_clamped, may_alias
from .own_cells import own_cell_depth

#: A node stands for which of its cells are active.
Lasting = Leaf | Array | Node
#: Beyond so many pairs of a read and a write on one place, any order is assumed.
_MOST_PAIRS = 100_000


class Touch(NamedTuple):
    #: In the kernel's own body. For an access in a function, it is the call.
    op: Op
    place: Lasting
    #: Empty if it may be any cell.
    coordinates: tuple[Op, ...]
    is_write: bool
    position: int
    #: The loops around it that run in order, from the outermost.
    loops: tuple[Op, ...]


class Order(NamedTuple):
    """Whether a write may change a cell before an access to it, and after."""

    before: bool
    after: bool


_APART, _ANY = Order(False, False), Order(True, True)


def _sparse(nodes: tuple[Node, ...]) -> list[Node]:
    return [node for node in nodes if node.kind != "dense"]


def _leading(node: Node, below: Node, cell: tuple[Op, ...]) -> tuple[Op, ...]:
    """The first coordinates of a cell, as far as they are also those of the node above it. Time usually is."""
    same = [
        own == other and not (node.kind == "dynamic" and own[0] in node.sizes)
        for own, other in zip(node.extents.items(), below.extents.items())
    ]
    return cell[: [*same, False].index(False)]


def _meetings(op: Op, loop: Op | None) -> Iterator[tuple[Lasting, tuple[Op, ...], bool]]:
    """An atomic is both a read and a write."""
    if op.kind in ("read", "write", "update") and isinstance(place := op.access.place, Leaf | Array):
        cell = op.args[: place.rank]
        memory = place.packing.words if place.packing else place
        if isinstance(place, Leaf) and place.packing:
            cell = cell[:-1] if place.node.shape == place.packing.words.node.shape else ()
        if op.kind != "write":
            yield memory, cell, False
        if op.kind != "read":
            yield memory, cell, True
        if op.kind != "read" and isinstance(place, Leaf):
            for node in _sparse(place.node.path[own_cell_depth(loop, place.node, op.args) :]):
                yield node, _leading(node, place.node, op.args), True
    elif op.kind in ("cells", "is_active", "block_of", "length", "append", "activate"):
        for node in _sparse((op.loop.visited if op.kind == "cells" else op.node).path):
            cell = () if op.kind == "cells" else _leading(node, op.node, op.args)
            if op.kind != "activate":
                yield node, cell, False
            if op.kind in ("append", "activate"):
                yield node, cell, True
    elif op.kind == "deactivate":
        for node in op.node.subtree():
            yield from [(leaf, (), True) for leaf in node.leaves]
            yield from [(one, (), True) for one in _sparse((node,))]


class Touches:
    def __init__(self, body: Region) -> None:
        self.reads: list[Touch] = []
        self.writes: list[Touch] = []
        self._count = 0
        self._visit(body, (), None)
        self._writes_to: dict[Lasting, list[Touch]] = defaultdict(list)
        for write in self.writes:
            self._writes_to[write.place].append(write)
        self._pairs: dict[Lasting, int] = defaultdict(int)
        self._forms: dict[Op, Linear] = {}
        self._within: dict[Op, set[Op]] = {}

    def _visit(self, region: Region, loops: tuple[Op, ...], parallel: Op | None) -> None:
        for op in region:
            self._count += 1
            for inner in walk_calls([op]) if op.kind == "call" else (op,):
                for place, cell, is_write in _meetings(inner, parallel):
                    touch = Touch(op, place, cell if inner is op else (), is_write, self._count, loops)
                    (self.writes if is_write else self.reads).append(touch)
            for nested in op.regions:
                is_serial = op.kind in ("for", "loop") or (op.kind == "cells" and op.loop.in_order)
                self._visit(nested, (*loops, op) if is_serial else loops, op if op.kind == "cells" else parallel)

    def writes_near(self, touch: Touch) -> list[Touch]:
        """Those to its place, and to the places that may hold the same bytes."""
        return [one for place, found in self._writes_to.items() if may_alias(place, touch.place) for one in found]

    def changes(self, read: Touch) -> Order:
        """When the kernel itself may change what this reads."""
        before = after = False
        for write in self.writes_near(read):
            self._pairs[read.place] += 1
            order = _ANY if self._pairs[read.place] > _MOST_PAIRS else self.order(read, write)
            before, after = before or order.before, after or order.after
            if before and after:
                break
        return Order(before, after)

    def order(self, access: Touch, write: Touch) -> Order:
        """Within one iteration of a parallel loop, since any other meeting there is a race."""
        is_alike = are_identical(access.place, write.place) and not (
            is_clamped(access.place) or is_clamped(write.place)
        )
        pairs = zip(access.coordinates, write.coordinates) if is_alike else ()
        forms = ((self._form(own), self._form(other)) for own, other in pairs)
        alike = [(own.terms, own.constant - other.constant) for own, other in forms if own.terms == other.terms]
        for loop, _ in takewhile(lambda pair: pair[0] is pair[1], zip(access.loops, write.loops)):
            inside, index = self._inside(loop), loop.loop.indices[0] if loop.kind == "for" else None
            if any(gap and inside.isdisjoint(terms) for terms, gap in alike):
                return _APART
            steps = [divmod(gap, terms[index]) for terms, gap in alike if index and inside & terms.keys() == {index}]
            if not steps:
                return _ANY
            later, rest = steps[0]  # the write comes so many iterations later
            if rest or later:
                return _APART if rest else Order(later < 0, later > 0)
        if any(gap for _, gap in alike):
            return _APART
        if access.op is write.op and write.op.kind == "call":
            return _ANY
        return Order(write.position < access.position, write.position >= access.position)

    def _form(self, value: Op) -> Linear:
        if value not in self._forms:
            self._forms[value] = linear_form(value, may_wrap=True)
        return self._forms[value]

    def _inside(self, loop: Op) -> set[Op]:
        """The values that may differ between its iterations."""
        if loop not in self._within:
            ops = list(walk([loop]))
            self._within[loop] = {*ops, *(index for op in ops if op.regions and op.attr for index in op.loop.indices)}
        return self._within[loop]
