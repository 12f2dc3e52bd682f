"""What a loop or a task does to memory, place by place. It answers the same before and after lowering.

A place is a variable or what `read`, `write` and `update` name, and after lowering the owner of an address.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from .._ir.analysis import is_private, operator_of, touched, walk, walk_calls
from .._ir.nodes import Address, Array, Buffer, Op, Region, Variable, Window
from .._ir.operations import COMBINING, EFFECT, OPERATIONS, PARALLEL_LOOPS, THREAD_QUERIES
from .._layout.tree import Leaf
from .affine import Recovery
from .aliasing import are_identical, buffer_of, buffers_overlap, is_clamped, may_alias

#: In a set of changed places: any memory may have changed. Variables are not included.
MEMORY = object()


def is_atomic(op: Op) -> bool:
    return op.kind in ("update", "atomic")


def is_plain_read(op: Op) -> bool:
    return op.kind in ("get", "read", "load")


def is_write(op: Op) -> bool:
    return op.kind in ("set", "write", "store") or (is_atomic(op) and operator_of(op) != "load")


def coordinates(op: Op) -> tuple[Op, ...]:
    """Of an access before lowering."""
    return op.args[: touched(op).rank]


def changed(op: Op) -> Any:
    """What the operation itself may change that a read could see: a place, or MEMORY, or None."""
    changes = OPERATIONS[op.kind].changes if EFFECT[op.kind] != "pure" else None
    return touched(op) if changes == "place" else MEMORY if changes == "memory" else None


def changed_in(region: Iterable[Op]) -> set[Any]:
    return {changed(op) for op in walk(region)} - {None}


def may_change(changes: Iterable[Any], place: Any) -> bool:
    """`changes` comes from `changed_in`."""
    return any(may_alias(thing, place) or (thing is MEMORY and not isinstance(place, Variable)) for thing in changes)


def shared_storage(body: Region) -> dict[Any, None]:
    """The variables and local arrays that are memory, because a kernel uses them in more than one of its tasks."""
    task, first_users, shared = 0, dict[Any, int](), dict[Any, None]()
    for top in body:
        task += top.kind in PARALLEL_LOOPS
        for op in walk([top]):
            if (thing := touched(op)) is not None and is_private(thing) and first_users.setdefault(thing, task) != task:
                shared[thing] = None
        task += top.kind in PARALLEL_LOOPS
    return shared


class PlaceAccesses:
    def __init__(self, place: Any, whole: Accesses) -> None:
        self.place, self._whole = place, whole
        #: In program order, and then those in called functions.
        self.ops: list[Op] = []
        #: The other places that the region reaches the same bytes through.
        self.aliases: list[PlaceAccesses] = []

    @property
    def all_ops(self) -> list[Op]:
        """Its accesses, and those of its aliases."""
        return [op for one in (self, *self.aliases) for op in one.ops]

    @property
    def writes(self) -> list[Op]:
        return [op for op in self.all_ops if is_write(op)]

    @property
    def reads(self) -> list[Op]:
        """The plain reads, and the atomics whose old value is used."""
        return [op for op in self.all_ops if is_plain_read(op) or (is_atomic(op) and op in self._whole.used)]

    @property
    def is_read_only(self) -> bool:
        return all(map(is_plain_read, self.all_ops))

    def only_accumulated(self, operator: str | None = None) -> bool:
        """Whether the loop's own body only combines values into it, by one operator, and never sees the result.

        Such updates may be made in any order and at any time up to the loop's end.
        """
        first, whole = self.ops[0], self._whole
        operator = operator or operator_of(first)
        if self.aliases or operator not in COMBINING:
            return False
        return all(operator_of(op) == operator and op not in whole.used and op in whole.in_loop for op in self.ops)

    @property
    def is_owned(self) -> bool:
        """Whether no two iterations change the same cell."""
        return self.keeps_apart(self.writes)

    @property
    def is_independent(self) -> bool:
        """Whether no iteration even reads a cell that another one changes."""
        return not self.writes or self.keeps_apart(self.all_ops)

    def keeps_apart(self, ops: list[Op]) -> bool:
        places, loop = {touched(op) for op in ops}, self._whole.loop
        if loop is None or any(not are_identical(one, self.place) or is_clamped(one) for one in places):
            return False
        if isinstance(self.place, Window) and self.place.buffer.space == "shared":
            return False
        known = self._whole.recovery.of({coordinates(op) for op in ops})
        return all(index in known or index.low == index.high for index in loop.loop.indices)


class Accesses:
    """The accesses of a region and of the functions that it calls. `Accesses([loop])` is for one parallel loop."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self.loop = next((op for op in region if op.kind in PARALLEL_LOOPS), None)
        self._places: dict[Any, PlaceAccesses] = {}
        #: The values that something uses.
        self.used: set[Op] = set()
        self.kinds: set[str] = set()
        by_buffer: dict[Buffer, list[PlaceAccesses]] = defaultdict(list)
        for op in walk_calls(region):
            self.used.update(op.args)
            self.kinds.add(op.kind)
            if (place := touched(op)) is None:
                continue
            if place not in self._places:
                self._places[place] = PlaceAccesses(place, self)
                if buffer := op.address.buffer if isinstance(op.attr, Address) else buffer_of(place):
                    by_buffer[buffer].append(self._places[place])
            self._places[place].ops.append(op)
        _link_aliases(by_buffer)

    def __getitem__(self, place: Any) -> PlaceAccesses:
        return self._places[place]

    def __iter__(self) -> Iterator[PlaceAccesses]:
        return iter(self._places.values())

    @cached_property
    def in_loop(self) -> set[Op]:
        """The operations of the parallel loop's own body."""
        return set(walk(self.loop.regions[0])) if self.loop else set()

    @property
    def read_only(self) -> set[Any]:
        return {one.place for one in self if one.is_read_only}

    @property
    def owned(self) -> set[Any]:
        """The fields and arrays that the loop changes, each cell from one iteration only."""
        return {one.place for one in self if isinstance(one.place, Leaf | Array) and one.writes and one.is_owned}

    @property
    def aliased_buffers(self) -> set[Buffer]:
        """After lowering: the buffers that share bytes with another buffer, where one of the two is written."""
        return {
            one.ops[0].address.buffer
            for one in self
            if any(other.ops[0].address.buffer is not one.ops[0].address.buffer for other in one.aliases)
            and not one.is_read_only
        }

    @property
    def synchronises(self) -> bool:
        """Whether threads order their accesses against each other's."""
        return not self.kinds.isdisjoint(("barrier", "block_any", "subgroup_barrier", "fence"))

    @cached_property
    def varying(self) -> set[Op]:
        """The values that may differ between iterations. All others could be computed before the loop."""
        assert self.loop is not None
        body, varying = self.loop.regions[0], set(self.loop.loop.indices)
        changes = changed_in(body)
        for op in walk(body):
            if op.regions and op.attr:
                varying.update(op.loop.indices)
            if op.kind == "read":
                if not _is_always_in_range(op) or may_change(changes, op.access.place):
                    varying.add(op)
            elif EFFECT[op.kind] != "pure" or op.kind in THREAD_QUERIES or not varying.isdisjoint(op.args):
                varying.add(op)
        return varying | {param for op in walk_calls(body) if op.kind == "call" for param in op.function.params}

    @cached_property
    def bounds(self) -> dict[Op, tuple[Op, ...]]:
        """The begin and end of each index of a range."""
        loops = (op for op in walk(self._region) if op.kind in ("for", "parallel"))
        return {index: op.args[2 * axis : 2 * axis + 2] for op in loops for axis, index in enumerate(op.loop.indices)}

    @cached_property
    def recovery(self) -> Recovery:
        assert self.loop is not None
        in_functions = set(walk_calls(self._region)).difference(walk(self._region))
        return Recovery(self.loop.loop.indices, self.varying | in_functions, self.bounds)


def _link_aliases(by_buffer: dict[Buffer, list[PlaceAccesses]]) -> None:
    pairs: list[tuple[PlaceAccesses, PlaceAccesses]] = []
    for buffer, places in by_buffer.items():
        if buffer.overlaps:
            others = (one for other, found in by_buffer.items() if buffers_overlap(buffer, other) for one in found)
            pairs += [(one, other) for other in others for one in places]
        elif buffer.is_pool and not buffer.is_tables:
            # Garbage collection clears a pool's blocks through a window, whoever owns their bytes.
            windows = [one for one in places if isinstance(one.place, Window)]
            pairs += [(one, other) for one in windows for other in places if other is not one]
    for one, other in dict.fromkeys([*pairs, *(pair[::-1] for pair in pairs)]):
        one.aliases.append(other)


def _is_always_in_range(read: Op) -> bool:
    place = read.access.place
    return isinstance(place, Leaf) and all(
        index.kind == "const" and 0 <= index.integer < extent
        for index, extent in zip(read.args, (*place.node.shape, place.components))
    )
