"""Dependence analysis: proves that the iterations of a parallel loop depend on each other."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from .._ir.analysis import is_private, operator_of, touched, walk, walk_calls
from .._ir.nodes import Op, Window
from .._ir.operations import EFFECT
from .accesses import Accesses, PlaceAccesses, coordinates, is_atomic, is_plain_read
from .aliasing import are_identical, is_clamped
from .uniformity import Uniformity
from .witness import ControlPath, Witnesses

#: The pairs of a read and a write that are tried for one place. The limit keeps compilation linear.
_MOST_PAIRS = 96


class Dependence(NamedTuple):
    #: Whether all iterations share the cell. If not, each reads a cell that some other one writes.
    is_carried: bool
    read: Op
    write: Op


def contended(accesses: Accesses, shared: Container[object]) -> list[PlaceAccesses]:
    """The places in which one iteration may see what another has done. `shared` comes from `shared_storage`."""
    return [
        found
        for found in accesses
        if (found.place in shared if is_private(found.place) else not _is_in_a_block(found.place))
        and (found.reads or len({operator_of(op) for op in found.writes}) > 1)
        and not found.is_independent
    ]


def _is_in_a_block(place: object) -> bool:
    return isinstance(place, Window) and place.buffer.space == "shared"


def tested_extreme(comparison: Op, value: Op) -> tuple[str, Op] | None:
    """Gives "min" and `old` for the test `value < old`, and "max" and `old` for `old < value`. Also with `<=`."""
    if comparison.kind not in ("lt", "le") or value not in comparison.args:
        return None
    less, greater = comparison.args
    return ("min", greater) if less is value else ("max", less)


def may_meet(first: Op, second: Op) -> bool:
    """False if two accesses differ in a constant coordinate."""
    if not are_identical(touched(first), touched(second)) or is_clamped(touched(first)):
        return True
    pairs = zip(coordinates(first), coordinates(second))
    return not any(a.kind == b.kind == "const" and a.integer != b.integer for a, b in pairs)


def derived_from(sources: Iterable[Op], loop: Op) -> set[Op]:
    """The sources, and the values that the loop computes from them, through its variables too."""
    users: dict[object, list[Op]] = defaultdict(list)
    for op in walk_calls(loop.regions[0]):
        for source in (op.variable,) if op.kind == "get" else op.args:
            users[source].append(op)
    found, pending = set(), list(sources)
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += users.pop(op.variable if op.kind == "set" else op, ())
    return found


def list_counters(accesses: Accesses) -> Iterator[Dependence]:
    """`x[x.length()] = v`, where all iterations lengthen one list."""
    for length in (op for op in accesses.in_loop if op.kind == "length") if "length" in accesses.kinds else ():
        if accesses.varying.isdisjoint(length.args):
            writes = (op for found in accesses if found.place in length.node.leaves for op in found.writes)
            yield from (Dependence(True, length, op) for op in writes if length in coordinates(op))


class Dependences:
    def __init__(self, loop: Op, shared: Container[object]) -> None:
        self._loop, self._shared, self._accesses = loop, shared, Accesses([loop])
        self._contended = contended(self._accesses, shared)

    @cached_property
    def _varying(self) -> set[object]:
        """What depends on the iteration, or on memory that the loop changes."""
        changing = (found for found in self._accesses if found.writes and not self._is_local_variable(found.place))
        reads = [op for found in changing for op in found.ops if is_plain_read(op)]
        in_functions = set(walk_calls([self._loop])).difference(walk([self._loop]))
        params = [param for op in walk_calls([self._loop]) if op.kind == "call" for param in op.function.params]
        return {*Uniformity([self._loop], [*self._loop.loop.indices, *reads]).varying, *in_functions, *params}

    def _is_local_variable(self, place: object) -> bool:
        return is_private(place) and not isinstance(place, Window) and place not in self._shared

    @cached_property
    def _witnesses(self) -> Witnesses:
        return Witnesses(self._loop, self._accesses.bounds, self._varying)

    def first(self, were_assigned: Container[object] = ()) -> Dependence | None:
        """A dependence, preferably a carried one. Atomics on the places in `were_assigned` count as assignments."""
        if counter := next(list_counters(self._accesses), None):
            return counter
        for is_carried, found in itertools.product((True, False), self._contended):
            for read, write in itertools.islice(self._pairs(found, is_carried), _MOST_PAIRS):
                if self._is_harmless(found, read, write, found.place in were_assigned):
                    continue
                if self._meet(read, write, is_carried):
                    return Dependence(is_carried, read, write)
        return None

    def _meet(self, read: Op, write: Op, is_carried: bool) -> bool:
        witnesses = self._witnesses
        if is_carried and witnesses.need_one_iteration(read, write):
            return False
        if is_carried and coordinates(read) == coordinates(write) and not witnesses.known_selections(read):
            return witnesses.may_both_run(read, write)
        return witnesses.exist(read, write, whatever_the_conditions=is_carried)

    def _is_shared(self, access: Op) -> bool:
        return self._varying.isdisjoint(coordinates(access))

    def _pairs(self, found: PlaceAccesses, shared_cells: bool) -> Iterator[tuple[Op, Op]]:
        ops = [op for op in found.all_ops if are_identical(touched(op), found.place)]
        # Updates by different operators do not commute. With an old value in use, the program has an order of its own.
        counts_updates = shared_cells and not any(map(is_atomic, found.reads))
        reads = [op for op in ops if is_plain_read(op) or (counts_updates and is_atomic(op))]
        writes = [op for op in found.writes if are_identical(touched(op), found.place)]
        if shared_cells:
            reads, writes = ([op for op in side if self._is_shared(op)] for side in (reads, writes))
        seen = set()
        for write, read in itertools.product(writes, reads):
            if not may_meet(read, write) or (is_atomic(read) and operator_of(read) == operator_of(write)):
                continue
            if not shared_cells and self._is_shared(read) and self._is_shared(write):
                continue
            # The components of a vector go together.
            key = [(coordinates(op)[: -1 if _ends_in_constant(op) else None], self._path(op)) for op in (read, write)]
            if shared_cells or tuple(key) not in seen:
                seen.add(tuple(key))
                yield read, write

    def _path(self, op: Op) -> ControlPath:
        return self._witnesses.paths.get(op, ControlPath())

    def _is_harmless(self, found: PlaceAccesses, read: Op, write: Op, were_assigned: bool) -> bool:
        writes = [other for other in found.writes if may_meet(read, other)]
        if self._path(read).is_impossible() or self._path(write).is_impossible():
            return True
        if self._is_shared(write) and self._is_flag(writes):
            return True
        if all(operator_of(op) == "cas" for op in writes) and not were_assigned:  # a stale read only causes a retry
            return True
        if not were_assigned and is_plain_read(read) and all(map(is_atomic, writes)) and self._only_decides(read):
            return True
        if len(set(map(operator_of, writes))) == 1 and self._only_spares_updates(read, writes):
            return True
        if (only := self._only_iteration(write)) and (only == self._only_iteration(read) or self._is_chosen(read)):
            return True
        return self._follows_atomic(read) and not self._follows_atomic(write)

    def _is_flag(self, writes: list[Op]) -> bool:
        values = {op.args[-1] for op in writes}
        return not any(map(is_atomic, writes)) and len(values) == 1 and self._accesses.varying.isdisjoint(values)

    def _only_decides(self, read: Op) -> bool:
        """Whether the value is used for nothing but the conditions of branches."""
        return all(
            op is read
            or op.kind in ("if", "get")
            or (op.kind == "set" and op.variable not in self._shared)
            or (EFFECT[op.kind] == "pure")
            for op in derived_from([read], self._loop)
        )

    def _only_spares_updates(self, read: Op, writes: list[Op]) -> bool:
        """`if e > m: atomic_max(m, e)`, which does what the atomic alone would."""

        def spares(branch: Op) -> bool:
            effects = [op for op in walk([branch]) if EFFECT[op.kind] != "pure"][1:]
            if len(effects) != 1 or effects[0] not in writes or branch.regions[1]:
                return False
            update = effects[0]
            is_own_test = tested_extreme(branch.args[0], update.args[-1]) == (operator_of(update), read)
            return is_own_test and coordinates(update) == coordinates(read) and not touched(read).is_sparse

        derived = derived_from([read], self._loop) - {read}
        return is_plain_read(read) and all(spares(op) if op.kind == "if" else op.kind in ("lt", "le") for op in derived)

    def _only_iteration(self, op: Op) -> tuple[Op, ...] | None:
        """The indices of the one iteration that can come here, as under `if i == 0`."""
        fixed = {}
        for pair in self._path(op).equalities():
            for value, other in (pair, pair[::-1]):
                if other not in self._accesses.varying:
                    fixed.update(dict.fromkeys(self._accesses.recovery.of([(value,)]), other))
        indices = [index for index in self._loop.loop.indices if index.low < index.high]
        return tuple(map(fixed.__getitem__, indices)) if fixed.keys() >= set(indices) else None

    def _is_chosen(self, read: Op) -> bool:
        """Whether the read only feeds selects. A run-time index reads all of a vector's variables, and picks one."""
        users = [op for op in self._accesses.in_loop if read in op.args]
        return bool(users) and all(op.kind == "select" and op.args[0].kind == "eq" for op in users)

    @cached_property
    def _old_values(self) -> set[Op]:
        return derived_from((op for found in self._accesses for op in found.reads if is_atomic(op)), self._loop)

    def _follows_atomic(self, op: Op) -> bool:
        """Whether it runs under a test of an atomic's result, as in "the last to finish reads all results"."""
        return any(condition in self._old_values for condition, _ in self._path(op).conditions)


def _ends_in_constant(op: Op) -> bool:
    return bool(coordinates(op)) and coordinates(op)[-1].kind == "const"
