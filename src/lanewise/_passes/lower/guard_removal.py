"""Bounds-check elimination: removes the guards that conditions and loop bounds imply, and hoists others out of loops.

A guard is an unsigned `lt`, or several joined by `and`. To hoist it, a short loop is versioned, with one test of
the whole range: one version with no such guards, and the original for when the test fails.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ..._analysis.affine import Linear, linear_form
from ..._analysis.witness import control_paths
from ..._ir.analysis import is_global_access, uses_simt, walk
from ..._ir.dtypes import UNSIGNED, u1
from ..._ir.nodes import Op, Region, parallel_loop
from ..._ir.operations import EFFECT, LOOPS
from ..._ir.rewriter import Rewriter
from ..scalar.prune import prune
from .guard_joining import join_guards
from .guards import all_of, follows_indices

#: In operations. A longer body does so much else that its guards do not show, and would take long to compile twice.
_LONGEST_BODY = 200
#: The facts that one proof may combine, and how many of the innermost it may choose from.
_MOST_STEPS, _MOST_FACTS = 2, 48


def _parts(guard: Op) -> Iterator[Op]:
    pending = [guard]
    while pending:
        op = pending.pop()
        if op.kind in ("and", "xor") and op.dtype is u1:
            pending += op.args
        elif op.kind == "lt" and not op.args[0].dtype.is_signed and op.args[0].dtype.bits >= 32:
            yield op


def _guards(region: Region) -> Iterator[tuple[Op, Op]]:
    """Each access with each comparison in its guard."""
    return ((op, part) for op in walk(region) if is_global_access(op) for part in _parts(op.args[1]))


def _uncast(value: Op) -> Op:
    """What was cast to an unsigned type only to be compared."""
    is_cast = value.kind == "cast" and value.args[0].dtype.is_int and value.args[0].dtype.bits <= value.dtype.bits
    return value.args[0] if is_cast else value


def remove_guards(body: Region, may_version: bool = True) -> Region:
    """Takes a lowered task's body. The guards of its parallel loop's own body are left to the back end."""
    if guards := {part for _, part in _guards(body)}:
        body = prune(_Prover(guards).run(body))
        loops = [op for op in walk(body) if may_version and op.kind == "for" and _is_innermost(op)]
        if hoistable := {loop: found for loop in loops if (found := _hoistable(loop))}:
            body = prune(_Versioner(hoistable).run(body))
        body = join_guards(body)
    return body


def hoist_from_parallel_loop(body: Region) -> tuple[Region, Op | None]:
    """If any guard is hoisted, also gives the one `if` of the loop's new body, whose first side lacks those guards."""
    loop = parallel_loop(body)
    found = _hoistable(loop) if loop else None
    if loop is None or found is None:
        return body, None
    versioner = _Versioner({loop: found})
    new_body = prune(versioner.run(body))
    return (new_body, versioner.branch) if versioner.branch else (body, None)


def _is_innermost(loop: Op) -> bool:
    return not any(op.kind in LOOPS for op in walk(loop.regions[0]))


class _Prover(Rewriter):
    """A fact is a linear form that is not negative. It works on the old IR, whose values do not change meanwhile."""

    def __init__(self, guards: set[Op]) -> None:
        super().__init__()
        self._guards = guards
        self._facts: list[Linear] = []

    def _learn_order(self, pair: Sequence[Op], gap: int) -> None:
        low, high = pair
        if low.dtype.is_int:
            self._facts.append(linear_form(high).plus(linear_form(low), -1).plus(Linear({}, -gap)))

    def _learn(self, condition: Op, holds: bool) -> None:
        kind, args = condition.kind, condition.args
        if kind == ("and" if holds else "or"):
            for arg in args:
                self._learn(arg, holds)
        elif kind == "xor" and args[1].kind == "const":
            self._learn(args[0], holds != bool(args[1].number))
        elif kind == "select" and args[2 if holds else 1] is args[0]:  # Python's `and` and `or`
            self._learn(args[0], holds)
            self._learn(args[1 if holds else 2], holds)
        elif kind in ("lt", "le"):
            self._learn_order(args if holds else args[::-1], gap=(kind == "lt") == holds)
        elif kind in ("eq", "ne") and (kind == "eq") == holds:
            self._learn_order(args, gap=0)
            self._learn_order(args[::-1], gap=0)
        elif kind in ("eq", "ne") and args[0].dtype.is_int:  # as in `i != 0`, which narrows a range at its end
            for low, high in (args, args[::-1]):
                if self._follows(linear_form(high).plus(linear_form(low), -1)):
                    self._learn_order((low, high), gap=1)

    def _follows(self, goal: Linear, steps: int = _MOST_STEPS) -> bool:
        if goal.low >= 0:
            return True
        for term, factor in goal.terms.items() if steps else ():
            for fact in self._facts[-_MOST_FACTS:]:
                own = fact.terms.get(term, 0)
                if own * factor > 0 and factor % own == 0 and self._follows(goal.plus(fact, -factor // own), steps - 1):
                    return True
            if term.kind == ("min" if factor < 0 else "max"):
                bounds = (linear_form(arg).plus(Linear({term: 1}), -1) for arg in term.args)
                if any(self._follows(goal.plus(bound, factor), steps - 1) for bound in bounds):
                    return True
            elif term.kind in ("min", "max"):
                bounds = (linear_form(arg).plus(Linear({term: 1}), -1) for arg in term.args)
                if all(self._follows(goal.plus(bound, factor), steps - 1) for bound in bounds):
                    return True
        return False

    def _is_proven(self, guard: Op) -> bool:
        value, extent = (linear_form(_uncast(arg)) for arg in guard.args)
        return self._follows(value) and self._follows(extent.plus(value, -1).plus(Linear({}, -1)))

    def _narrowed(self, guard: Op, depth: int = 64) -> Op:
        """A guard is made once and used in many places, so it is proven where it is used."""
        if guard.dtype is u1 and guard.kind in ("and", "xor") and depth:
            return self.b.op(guard.kind, *(self._narrowed(arg, depth - 1) for arg in guard.args))
        return self.b.true if guard in self._guards and self._is_proven(guard) else self.value(guard)

    def on_load(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        guard = self._narrowed(op.args[1])
        return None if op.kind == "store" and guard is self.b.false else self.copy(op, (args[0], guard, *args[2:]))

    on_store = on_atomic = on_load

    def on_if(self, op: Op, args: tuple[Op, ...]) -> None:
        self.copy(op, args)
        for holds, region in zip((True, False), op.regions):
            if region and region[-1].kind in ("break", "continue"):
                self._learn(op.args[0], not holds)

    def rewrite_body(self, op: Op, region: Region) -> None:
        known = len(self._facts)
        if op.kind == "if":
            self._learn(op.args[0], region is op.regions[0])
        for axis, index in enumerate(op.loop.indices if op.attr else ()):
            self._learn_order((op.args[2 * axis], index), gap=0)
            self._learn_order((index, op.args[2 * axis + 1]), gap=1)
        self.rewrite(region)
        del self._facts[known:]


class _Hoistable:
    """The guards in a loop that are linear in its indices, with factors and extents that the loop does not change."""

    def __init__(self, loop: Op) -> None:
        self.loop, self.guards = loop, []  # type: ignore[var-annotated]
        self.inside = set(walk(loop.regions[0]))
        #: How many of the loop's indices multiply in each value. None for one that changes in another way.
        self.degrees: dict[Op, int | None] = dict.fromkeys(loop.loop.indices, 1)
        for op in walk(loop.regions[0]):
            self.degrees |= dict.fromkeys(op.loop.indices if op.kind == "for" else ())
            self.degrees[op] = self._degree(op)

    def _degree(self, op: Op) -> int | None:
        degrees = [self.degrees.get(arg, 0) for arg in op.args]
        if EFFECT[op.kind] != "pure" or not op.args or None in degrees:
            return None
        if not any(degrees):
            return 0
        if op.kind == "cast":  # to widen a sum that may have wrapped is not linear
            source = op.args[0]
            is_exact = op.dtype.bits == source.dtype.bits or (
                op.dtype.bits > source.dtype.bits and source.kind == "index"
            )
            return 1 if op.dtype.is_int and is_exact else None
        is_linear = op.kind in ("add", "sub", "neg") or (op.kind == "mul" and not all(degrees))
        return 1 if is_linear else None


def _hoistable(loop: Op) -> _Hoistable | None:
    body = loop.regions[0]
    if sum(1 for _ in walk(body)) > _LONGEST_BODY or not any(_guards(body)) or uses_simt(body):
        return None
    found, where = _Hoistable(loop), dict(control_paths(body))
    for access, guard in _guards(body):
        # A test of the indices is there because some are out of range, so the test of the whole range would fail.
        is_tested = any(condition and _tests_indices(condition) for condition, _ in where[access].conditions)
        value, extent = (found.degrees.get(arg, 0) for arg in guard.args)
        if value is not None and extent == 0 and not is_tested and guard not in found.guards:
            found.guards.append(guard)
    return found if found.guards else None


def _tests_indices(condition: Op) -> bool:
    if condition.kind in ("and", "or", "xor", "select"):
        return any(map(_tests_indices, condition.args))
    return condition.kind in ("lt", "le", "eq", "ne") and all(map(follows_indices, condition.args))


class _Versioner(Rewriter):
    def __init__(self, loops: dict[Op, _Hoistable]) -> None:
        super().__init__()
        self._loops = loops
        self._assumed: list[Op] = []
        #: The last choice between two versions.
        self.branch: Op | None = None

    def on_for(self, op: Op, args: tuple[Op, ...]) -> None:
        b = self.b
        tests = (
            {guard: self._test(self._loops[op], guard) for guard in self._loops[op].guards} if op in self._loops else {}
        )
        tests = {guard: test for guard, test in tests.items() if test is not b.false}
        if not tests:
            self.copy(op, args)
            return
        holds = all_of(b, list(tests.values()))
        if op.kind == "for":
            self._in_two_versions(holds, list(tests), lambda: self.copy(op, args))
            return
        with b.loop("parallel", args, op.loop) as indices:
            self.values.update({old: new.within(old.low, old.high) for old, new in zip(op.loop.indices, indices)})
            self._in_two_versions(holds, list(tests), lambda: self.rewrite(op.regions[0]))

    on_parallel = on_for

    def _in_two_versions(self, holds: Op, guards: list[Op], build: Callable[[], object]) -> None:
        regions, self.branch = self.b.branch(holds), self.b.region[-1]
        for assumed, region in zip((guards, []), regions):
            self._assumed = assumed
            with self.b.inside(region):
                build()

    def value(self, op: Op) -> Op:
        return self.b.true if op in self._assumed else super().value(op)

    def on_store(self, op: Op, args: tuple[Op, ...]) -> None:
        if args[1] is not self.b.false:
            self.copy(op, args)

    def _at(self, found: _Hoistable, value: Op, point: dict[Op, Op]) -> Op:
        """A value of the loop's body, made before the loop for the given indices."""
        if value not in found.inside:
            return point.get(value) or self.value(value)
        return self.b.pure(
            value.kind, value.dtype, tuple(self._at(found, arg, point) for arg in value.args), value.attr
        )

    def _slope(self, found: _Hoistable, value: Op, index: Op) -> Op:
        b = self.b
        if not found.degrees.get(value) or value.kind == "index":
            return b.const(value.dtype, value is index)
        slopes = [self._slope(found, arg, index) for arg in value.args]
        if value.kind == "mul":
            moving = int(not found.degrees.get(value.args[0]))
            return b.mul(slopes[moving], self._at(found, value.args[1 - moving], {}))
        return b.cast(slopes[0], value.dtype) if value.kind == "cast" else b.op(value.kind, *slopes)

    def _test(self, found: _Hoistable, guard: Op) -> Op:
        """Whether the guard holds in all iterations. It needs no wider type: the span is kept from wrapping."""
        b, loop, (value, extent) = self.b, found.loop, guard.args
        unsigned, indices = value.dtype, loop.loop.indices
        lowest, span, tests = {}, b.const(unsigned, 0), []
        for index, begin, end in zip(indices, map(self.value, loop.args[::2]), map(self.value, loop.args[1::2])):
            slope, last = self._slope(found, value, index), b.add(end, -1)
            falls = slope.kind == "const" and slope.integer > unsigned.high // 2
            lowest[index], slope = (last, b.op("neg", slope)) if falls else (begin, slope)
            if slope.kind != "const" or slope.number:
                steps = b.cast(b.cast(b.op("sub", last, begin), UNSIGNED[index.dtype.bits]), unsigned)
                room = b.const(unsigned, unsigned.high // len(indices))
                tests.append(b.op("le", steps, b.op("quot", room, b.op("max", slope, 1))))
                span = b.add(span, b.mul(slope, steps))
        first, extent = self._at(found, value, lowest), self._at(found, extent, {})
        if first.kind == "const" and first.integer > unsigned.high // 2:  # as with `x[i - 1]` from 0
            return b.false
        return all_of(b, [*tests, b.op("lt", first, extent), b.op("lt", span, b.op("sub", extent, first))])
