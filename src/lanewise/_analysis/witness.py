"""Proves a dependence by example: two iterations, of which one reads a cell that the other writes.

Indices and conditions are worked out for a few iterations, so it need not be linear, and a red-black sweep has no
such pair. What comes from data cannot be worked out, and proves nothing. What is fixed only at the launch is given
two sets of arbitrary values, and the pair must exist under both.
"""

from __future__ import annotations

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from .._ir.analysis import exits
from .._ir.dtypes import Number
from .._ir.nodes import Op, Region
from .._ir.operations import OPERATIONS
from .accesses import coordinates

_SAMPLES = 20
#: In iterations. The loops that index a vector are this short.
_SHORT = 32
#: Trial values for the launch-time unknowns in loop bounds: for begins, for the first end, and the step between ends.
#: The first two trials that make the loop long are used, or else those that give it some iterations.
_LAUNCHES = (
    (1, 67, 4),
    (700, 1009, -7),
    (-67, 20_011, 4),
    (-1009, 300_007, -6),
    (67, 5_000_011, 4),
    (1009, 70_000_027, -6),
)
_FOLDS: dict[str, Callable[..., Number]] = {
    **{kind: definition.fold for kind, definition in OPERATIONS.items() if definition.fold},
    "cast": int,
    "select": lambda condition, a, b: a if condition else b,
}

Point = dict[Op, int]


class ControlPath(NamedTuple):
    """The branches and serial loops around an operation in a parallel loop: its path condition."""

    #: The conditions that hold or fail there. None is a condition that no single value expresses.
    conditions: tuple[tuple[Op | None, bool], ...] = ()
    #: The indices of the serial loops around it.
    indices: tuple[Op, ...] = ()

    def equalities(self) -> Iterator[tuple[Op, ...]]:
        """The pairs of values that are sure to be equal there."""
        pending = [(condition, holds) for condition, holds in self.conditions if condition]
        while pending:
            condition, holds = pending.pop()
            if condition.kind == ("and" if holds else "or"):
                pending += [(arg, holds) for arg in condition.args]
            elif condition.kind == ("eq" if holds else "ne"):
                yield condition.args

    def is_impossible(self) -> bool:
        """Whether one value would have to equal two constants."""
        pairs = {(value, other.integer) for value, other in self.equalities() if other.kind == "const"}
        return len(pairs) > len(dict(pairs))


def control_paths(region: Region, path: ControlPath | None = None) -> Iterator[tuple[Op, ControlPath]]:
    conditions, indices = path or ControlPath()
    for op in region:
        yield op, ControlPath(conditions, indices)
        if op.kind != "if":
            for inner in op.regions:
                yield from control_paths(
                    inner, ControlPath(conditions, (*indices, *(op.loop.indices if op.attr else ())))
                )
            continue
        for holds, inner in zip((True, False), op.regions):
            yield from control_paths(inner, ControlPath((*conditions, (op.args[0], holds)), indices))
        for holds, inner in zip((True, False), op.regions):
            if any(exits(inner)):
                always_leaves = inner[-1].kind in ("break", "continue")
                conditions = (*conditions, (op.args[0] if always_leaves else None, not holds))


def _is_arithmetic(op: Op) -> bool:
    return op.kind in _FOLDS and all(value.dtype.is_int for value in (op, *op.args))


def _unknowns(op: Op, depth: int = 16) -> Iterator[Op]:
    if not _is_arithmetic(op):
        yield op
    elif depth:
        for arg in op.args:
            yield from _unknowns(arg, depth - 1)


class Witnesses:
    def __init__(self, loop: Op, bounds: dict[Op, tuple[Op, ...]], varying: Container[object]) -> None:
        """`varying` has the values that depend on the iteration."""
        self._loop, self._bounds, self._varying = loop, bounds, varying
        self.paths = dict(control_paths(loop.regions[0]))
        self._users: dict[Op, list[Op]] = defaultdict(list)
        for op in self.paths:
            for arg in op.args:
                self._users[arg].append(op)
        #: An iteration that fails one of these, as by an index out of range, has gone wrong already.
        self._checks: dict[tuple, list[Op]] = defaultdict(list)
        outermost = set(loop.regions[0])
        for op, path in self.paths.items():
            # An arbitrary value for an argument would fail a check that its real value passes.
            if op.kind == "check" and not path.indices and self._follows_from_indices(op.args[0]):
                self._checks[() if op in outermost else path.conditions].append(op.args[0])
        begins, ends = ([one for pair in bounds.values() for one in _unknowns(pair[side])] for side in (0, 1))
        ends = list(dict.fromkeys(ends))
        # Ranges are long enough to have neighbours, and any other unknown is too large to be a step between them.
        self._trials = [
            dict.fromkeys(begins, first) | {end: last + step * number for number, end in enumerate(ends)}
            for first, last, step in _LAUNCHES
        ]
        usable = []
        for trial, values in enumerate(self._trials):
            self._trial = trial
            for end in ends:  # an end such as `-n` wants its unknown below zero
                if short := self._short_ranges():
                    values[end] *= -1
                    values[end] *= 1 if self._short_ranges() < short else -1
            if not self._short_ranges():
                usable.append((self._short_ranges(_SHORT), trial))
        self._trials = [self._trials[trial] for _, trial in sorted(usable)[:2]] or self._trials[:2]

    def _short_ranges(self, length: int = 4) -> int:
        ranges = {index: self._range(index, {}) for index in self._loop.loop.indices}
        return sum(one.stop - one.start < min(length, index.high - index.low + 1) for index, one in ranges.items())

    def _path(self, op: Op) -> ControlPath:
        return self.paths.get(op, ControlPath(((None, True),)))  # in a called function

    def _is_fixed(self, value: Op) -> bool:
        return value not in self._varying and all(part.kind != "index" for part in _unknowns(value))

    def _selections(self, value: Op) -> Iterator[tuple[Op, bool]]:
        """What must hold for a value to be used at all, if it is only one side of a selection."""
        while len(users := self._users[value]) == 1 and users[0].kind == "select" and users[0].args[0] is not value:
            yield users[0].args[0], users[0].args[1] is value
            value = users[0]

    def known_selections(self, read: Op) -> tuple[tuple[Op, bool], ...]:
        """The `_selections` that a run-time index into a vector makes, unless the index is loaded from memory."""
        selections = tuple(self._selections(read))
        parts = (part for condition, _ in selections for part in _unknowns(condition))
        is_index = all(condition.kind == "eq" for condition, _ in selections)
        return (
            selections
            if is_index and all(part.kind in ("index", "const") or part not in self._varying for part in parts)
            else ()
        )

    def _fixed_conditions(self, op: Op) -> set[tuple[Op | None, bool]]:
        return {one for one in self._path(op).conditions if one[0] and one[0] not in self._varying}

    def may_both_run(self, read: Op, write: Op) -> bool:
        """False if they are on opposite sides of a condition that is the same in all iterations."""
        return self._fixed_conditions(write).isdisjoint(
            (test, not holds) for test, holds in self._fixed_conditions(read)
        )

    def need_one_iteration(self, read: Op, write: Op) -> bool:
        """Whether at most one iteration of a short loop reaches both accesses. Every iteration is tried."""
        indices = self._loop.loop.indices
        if math.prod(index.high - index.low + 1 for index in indices) > _SHORT:
            return False
        conditions = (*self._path(read).conditions, *self._selections(read)), self._path(write).conditions
        points = list(itertools.product(*(range(index.low, index.high + 1) for index in indices)))
        readers, writers = ({point for point in points if self._may_hold(side, point)} for side in conditions)
        return not (readers and writers) or len(readers | writers) == 1

    def _may_hold(self, conditions: Iterable[tuple[Op | None, bool]], point: tuple[int, ...]) -> bool:
        known: dict[Op, int | None] = dict(zip(self._loop.loop.indices, point))
        tests = ((test, holds) for test, holds in conditions if test and self._follows_from_indices(test))
        return all(self._value(test, known) in (holds, None) for test, holds in tests)

    def _follows_from_indices(self, value: Op) -> bool:
        return all(part.kind == "const" or part in self._loop.loop.indices for part in _unknowns(value))

    def exist(self, read: Op, write: Op, whatever_the_conditions: bool = False) -> bool:
        # Two values that are fixed at the launch, such as the halves of a double buffer, may well differ.
        differ = (
            a is not b and self._is_fixed(a) and self._is_fixed(b) for a, b in zip(*map(coordinates, (read, write)))
        )
        if any(differ) or not self.may_both_run(read, write):
            return False
        reader, writer = self._path(read), self._path(write)
        reader = reader._replace(conditions=(*reader.conditions, *self._selections(read)))
        fixed = self._fixed_conditions(read), self._fixed_conditions(write)
        if whatever_the_conditions:
            reader, writer = ControlPath(self.known_selections(read), reader.indices), ControlPath((), writer.indices)
        elif not (fixed[0] <= fixed[1] or fixed[1] <= fixed[0]):
            return False
        for trial in range(len(self._trials)):
            self._trial = trial
            if not any(self._has_writer(point, read, write, writer) for point in self._readers(read, write, reader)):
                return False
        return True

    def _readers(self, read: Op, write: Op, path: ControlPath) -> Iterator[Point]:
        """Sample iterations that run the read. If few can, also the one that reads the cell that a sample writes."""
        pairs = zip(coordinates(read), coordinates(write))
        are_few = self._checks or any(self._is_fixed(written) and not self._is_fixed(seen) for seen, written in pairs)
        for point in self._samples(path):
            yield point
            if are_few and (cell := self._cell(write, point)) and self._move_towards(cell, read, point):
                if self._runs(point, path):
                    yield point

    def _value(self, op: Op, known: dict[Op, int | None], depth: int = 48) -> int | None:
        if op.kind == "const":
            return op.integer if op.dtype.is_int else None
        if op not in known:
            known[op] = None
            if _is_arithmetic(op) and depth:
                args = [self._value(arg, known, depth - 1) for arg in op.args]
                known[op] = None if None in args else int(op.dtype.convert(_FOLDS[op.kind](*args)))
            elif op.dtype.is_int and op not in self._varying and op.kind != "index":
                trial = self._trials[self._trial]
                arbitrary = trial.setdefault(op, (100_003, 700_001)[self._trial % 2] + 10_007 * len(trial))
                known[op] = op.low + (arbitrary - op.low) % (op.high - op.low + 1)
        return known[op]

    def _range(self, index: Op, known: dict[Op, int | None]) -> range:
        if index not in self._bounds:
            return range(index.low, index.high + 1)
        begin, end = (self._value(bound, known) for bound in self._bounds[index])
        return range(0) if begin is None or end is None else range(begin, end)

    def _runs(self, point: Point, path: ControlPath) -> bool:
        known: dict[Op, int | None] = {**point}
        if any(point[index] not in self._range(index, known) for index in point):
            return False
        around = (path.conditions[:depth] for depth in range(len(path.conditions) + 1))
        checks = (test for conditions in around for test in self._checks.get(conditions, ()))
        return all(self._value(test, known) != 0 for test in itertools.islice(checks, _SAMPLES)) and all(
            condition is not None and (condition not in self._varying or self._value(condition, known) == holds)
            for condition, holds in path.conditions
        )

    def _cell(self, access: Op, point: Point) -> list[int] | None:
        known: dict[Op, int | None] = {**point}
        cell = [self._value(coordinate, known) for coordinate in coordinates(access)]
        return None if None in cell else cell  # type: ignore[return-value]

    def _samples(self, path: ControlPath) -> Iterator[Point]:
        """Iterations near the ends and the middle of each axis."""
        choose = random.Random(0).randrange
        indices = (*self._loop.loop.indices, *path.indices)
        picks = [[sample if sample < 8 else choose(8) for _ in indices] for sample in range(_SAMPLES)]
        # The checks of a small field's indices pass only in the first corner.
        corner = itertools.product(range(4), repeat=len(indices)) if self._checks else ()
        for pick in (*picks, *itertools.islice(corner, 64)):
            point: Point = {}
            for index, position in zip(indices, pick):
                values = self._range(index, {**point})
                middle = (values.start + values.stop) // 2
                near = (*range(values.start, values.start + 4), middle, middle + 1, values.stop - 2, values.stop - 1)
                point[index] = near[position]
            if self._runs(point, path):
                yield point

    def _has_writer(self, reader: Point, read: Op, write: Op, path: ControlPath) -> bool:
        outer, point = self._loop.loop.indices, Point()
        for index in (*outer, *path.indices):
            point[index] = reader[index] if index in reader else self._range(index, {**point}).start
        wanted = self._cell(read, reader)
        if wanted is None or not self._move_towards(wanted, write, point):
            return False
        candidates = [point, *({**point, index: point[index] + step} for index in outer for step in (1, -1))]
        return any(
            any(other[index] != reader[index] for index in outer)
            and self._cell(write, other) == wanted
            and self._runs(other, path)
            for other in candidates
        )

    def _move_towards(self, wanted: list[int], access: Op, point: Point) -> bool:
        """Guesses the iteration in which an access comes to a cell, as if its coordinates were linear."""
        start = self._cell(access, point)
        if start is None:
            return False
        slopes = {}
        for index in point:
            moved = self._cell(access, {**point, index: point[index] + 1}) or start
            slopes[index] = [after - before for before, after in zip(start, moved)]
        missing = [goal - now for goal, now in zip(wanted, start)]
        for index, slope in sorted(slopes.items(), key=lambda item: -max(map(abs, item[1]), default=0)):
            if any(slope):
                axis = max(range(len(slope)), key=lambda axis: abs(slope[axis]))
                steps = round(missing[axis] / slope[axis])
                point[index] += steps
                missing = [rest - steps * step for rest, step in zip(missing, slope)]
        return True
