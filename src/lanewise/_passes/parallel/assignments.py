"""Rewrites the assignments to shared cells that need no order between iterations.

A reduction that is spelt as an assignment becomes an atomic update. A cell that each iteration sets before it reads it
is a temporary, and each iteration gets its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Container
from functools import partial, reduce
from typing import NamedTuple

from ..._analysis.accesses import MEMORY, Accesses, PlaceAccesses, changed_in, coordinates, is_plain_read, is_write
from ..._analysis.aliasing import are_identical
from ..._analysis.dependences import derived_from, may_meet, tested_extreme
from ..._analysis.witness import ControlPath, control_paths
from ..._ir.analysis import touched, walk
from ..._ir.dtypes import UNSIGNED, DType, u1, void
from ..._ir.expansions import updated_value
from ..._ir.nodes import Op, Region, Variable
from ..._ir.operations import COMBINING, EFFECT, PARALLEL_LOOPS, identity
from ..._ir.rewriter import Rewriter

_LOGICAL = ("and", "or", "xor")

#: Builds a value in the new IR. None stands for the operator's identity.
Term = Callable[[Rewriter], Op | None]
#: Builds what takes an operation's place.
Replacement = Callable[[Rewriter], object]


class Rules(NamedTuple):
    fast_math: bool
    differentiates: bool
    missing_atomics: Container[tuple[str, DType]]


class Assignments:
    """What can be done in one parallel loop, which `simplify` has made with `keep_accesses`."""

    def __init__(self, accesses: Accesses, contended: Collection[PlaceAccesses], rules: Rules, waits: bool) -> None:
        assert accesses.loop is not None
        self.loop, self.accesses, self.rules = accesses.loop, accesses, rules
        self.replacements: dict[Op, Replacement] = {}
        #: The places that have an assignment among the replacements.
        self.reduced: set[object] = set()
        #: The cell of each access to a temporary.
        self.temporaries: dict[Op, tuple] = {}
        #: For each branch and a comparison in its condition: the updates that would stand for that and a write.
        self.extremes: dict[tuple[Op, Op], dict[Op, Replacement]] = defaultdict(dict)
        self._paths = dict(control_paths(self.loop.regions[0]))
        for found in contended:
            # Across a barrier or a wait, an iteration means to see what the others have stored.
            if not (found.aliases or accesses.synchronises or waits) and accesses.in_loop.issuperset(found.ops):
                self._find_temporaries(found)
            if not found.is_owned:
                _Reductions(self, found, self._paths).visit(self.loop.regions[0], set())
        for (branch, comparison), updates in self.extremes.items():
            self._drop_comparison(branch, comparison, updates)

    def replace(self, write: Op, replacement: Replacement) -> None:
        self.replacements[write] = replacement
        is_retry = isinstance(replacement, partial) and replacement.func is _retry
        if not is_retry:  # that one is as safe as any compare-and-swap loop
            self.reduced.add(touched(write))

    def _drop_comparison(self, branch: Op, comparison: Op, updates: dict[Op, Replacement]) -> None:
        """Only if the branch does nothing else, such as keep the index of the best value."""
        then, otherwise = branch.regions
        if otherwise or any(
            EFFECT[op.kind] != "pure" and op.kind not in ("if", "check") and op not in updates for op in walk(then)
        ):
            return
        # The comparison must stay if an update that changes nothing would still activate a cell, or a check fail.
        if any(touched(write).is_sparse for write in updates) or any(op.kind == "check" for op in walk(then)):
            self.replacements |= updates
            return
        for write, update in updates.items():
            self.replace(write, update)
        others = [part for part in _conjuncts(branch.args[0]) if part is not comparison]
        self.replacements[branch] = partial(_only_if, others, lambda rewriter: rewriter.rewrite(then))

    def _find_temporaries(self, found: PlaceAccesses) -> None:
        if any(value.kind != "const" for op in found.ops for value in coordinates(op)):
            return
        cells = {op: (found.place, *(value.number for value in coordinates(op))) for op in found.ops}
        exposed: set[tuple] = set()

        def visit(region: Region, assigned: set[tuple]) -> set[tuple]:
            for op in region:
                if op.kind in ("set", "write") and op in cells:
                    assigned = assigned | {cells[op]}
                elif op in cells and cells[op] not in assigned:
                    exposed.add(cells[op])
                elif op.kind in ("break", "continue"):
                    return set(cells.values())
                after = [visit(inner, assigned) for inner in op.regions]
                assigned = after[0] & after[1] if op.kind == "if" else assigned
            return assigned

        visit(self.loop.regions[0], set())
        self.temporaries |= {op: cell for op, cell in cells.items() if cell not in exposed}


class _Reductions:
    """Matches the writes to one place against the reads that still hold their cell's value."""

    def __init__(self, result: Assignments, found: PlaceAccesses, where: dict[Op, ControlPath]) -> None:
        self._result, self._found, self._paths = result, found, where
        self._ops, self._dtype = set(found.all_ops), found.place.dtype
        writes = found.writes
        changing = [op for op in found.reads if any(may_meet(op, write) for write in writes)]
        self._dependent = derived_from(changing, result.loop)
        self._branches: list[Op] = []
        # The write that is being matched, and the reads that are fresh there.
        self._write, self._fresh = found.ops[0], set[Op]()

    def visit(self, region: Region, fresh: set[Op]) -> set[Op]:
        for op in region:
            if op.kind == "if":
                self._branches.append(op)
                fresh = fresh & self.visit(op.regions[0], fresh) & self.visit(op.regions[1], fresh)
                self._branches.pop()
            elif op.regions:
                changes = changed_in(op.regions[0])
                fresh = set() if {MEMORY, *map(touched, self._ops)} & changes else fresh
                self.visit(op.regions[0], fresh)
            elif op.kind == "call":
                fresh = set()
            elif self._is_assignment(op):
                self._write, self._fresh = op, fresh
                if replacement := self._assignment(op.args[-1]):
                    self._result.replace(op, replacement)
                else:
                    self._match_branch(op)
            if op in self._ops and is_plain_read(op):
                fresh = fresh | {op}
            elif op in self._ops and is_write(op):
                fresh = {read for read in fresh if not may_meet(read, op)}
        return fresh

    def _is_assignment(self, op: Op) -> bool:
        return op.kind in ("set", "write") and touched(op) is self._found.place and op not in self._result.temporaries

    def _is_old(self, value: Op) -> bool:
        """Whether it is what the cell holds, perhaps in a wider type."""
        if value.kind == "cast" and (
            _holds(value.dtype, value.args[0].dtype) or value.dtype.is_float > self._dtype.is_float
        ):
            value = value.args[0]
        while value.kind == "select" and (outcome := self._outcome(value.args[0])) is not None:
            value = value.args[1 if outcome else 2]
        is_same_place = value in self._fresh and touched(value) in (touched(self._write), *self._same_places)
        return is_same_place and coordinates(value) == coordinates(self._write)

    @property
    def _same_places(self) -> list[object]:
        return [one.place for one in self._found.aliases if are_identical(one.place, self._found.place)]

    def _is_free(self, *values: Op) -> bool:
        return self._dependent.isdisjoint(values)

    def _match_branch(self, write: Op) -> None:
        """`if e < m: m = e`, perhaps with other conditions."""
        value = write.args[-1]
        for branch in reversed(self._branches):
            if comparisons := [part for part in _conjuncts(branch.args[0]) if not self._is_free(part)]:
                if len(comparisons) == 1 and (operator := self._extreme(comparisons[0], value)) and self._has(operator):
                    update = partial(_update, write, operator, lambda rewriter: rewriter.value(value))
                    self._result.extremes[branch, comparisons[0]][write] = update
                return

    def _extreme(self, comparison: Op, value: Op) -> str | None:
        """The operator, if the comparison says that the value lies beyond the old one."""
        if not (tested := tested_extreme(comparison, value)) or not self._is_free(value):
            return None
        operator, old = tested
        return operator if old.dtype is value.dtype and self._is_old(old) else None

    @property
    def _is_one_cell(self) -> bool:
        """Whether all iterations write one cell. If not, the loop may be free of races, and must round as written."""
        return self._result.accesses.varying.isdisjoint(coordinates(self._write))

    def _has(self, operator: str) -> bool:
        rules = self._result.rules
        has_gradient = not (rules.differentiates and self._dtype.is_float) or operator == "add" or self._is_one_cell
        return has_gradient and (operator, self._dtype) not in rules.missing_atomics

    def _assignment(self, value: Op) -> Replacement | None:
        write, inner = self._write, value.args[0] if value.kind == "cast" else value
        if self._is_old(value) and not touched(write).is_sparse:
            return lambda _: None
        for operator in sorted(COMBINING if self._dtype is not u1 else _LOGICAL):
            if term := self._term(inner, operator):
                if self._is_same_as_atomic(inner, operator):
                    return partial(_update, write, operator, term) if self._has(operator) else None
                if self._has("cas") and not (self._is_one_cell or self._result.rules.differentiates):
                    return partial(_retry, write, self._dependent)
                return None
        if value.kind != "select" or touched(write).is_sparse:  # storing the old value activates the cell
            return None
        condition, then, otherwise = value.args
        if self._is_old(otherwise) and self._is_free(condition, then):  # `flag = 1 if c else flag`
            return partial(_only_if, [condition], partial(_assign, write, then))
        is_set = condition.kind == "ne" and self._is_old(condition.args[0]) and condition.args[1].number == 0
        if is_set and self._is_old(then) and self._is_free(otherwise) and _is_boolean(otherwise):  # `flag = flag or c`
            return partial(_raise_flag, write, otherwise)
        return None

    def _is_same_as_atomic(self, value: Op, operator: str) -> bool:
        """Whether the terms may be combined and cast to the cell's type first, and then meet the old value."""
        if value.dtype is not self._dtype and not _holds(value.dtype, self._dtype):
            return False
        if self._dtype.is_int or operator in ("min", "max") or self._is_one_cell:
            return True
        is_one_step = value.kind != "select" and any(map(self._is_old, (value, *value.args)))
        return value.dtype is self._dtype and (is_one_step or self._result.rules.fast_math)

    def _term(self, value: Op, operator: str, depth: int = 64) -> Term | None:
        """The term t for which this value is `operator(old, t)`, if there is one."""
        if self._is_old(value):
            return lambda _: None
        if not depth or self._is_free(value):
            return None
        if value.kind == "select":
            return self._selected_term(value, operator, depth - 1)
        if operator != ("add" if value.kind == "sub" else value.kind):
            return None
        for own, other in (value.args, value.args[::-1])[: 1 if value.kind == "sub" else 2]:
            if self._is_free(other) and (operator not in ("min", "max") or _fits(other, self._dtype)):
                if term := self._term(own, operator, depth - 1):
                    return partial(_combined, value.kind, term, other)
        return None

    def _selected_term(self, value: Op, operator: str, depth: int) -> Term | None:
        condition, then, otherwise = value.args
        if self._is_free(condition):
            first, second = self._term(then, operator, depth), self._term(otherwise, operator, depth)
            neutral = identity(operator, self._dtype)
            return first and second and partial(_selected, value, neutral, first, second)
        for new, old, opposite in ((then, otherwise, False), (otherwise, then, True)):
            if self._is_old(old) and self._is_free(new) and _fits(new, self._dtype):
                found = self._extreme(condition, new)
                if value.dtype is u1 and self._is_old(condition):  # Python's `and` and `or`
                    found = "or" if opposite else "and"
                elif found and opposite:
                    found = "min" if found == "max" else "max"
                if found == operator:
                    return partial(_combined, operator, lambda _: None, new)
        return None

    def _outcome(self, condition: Op) -> bool | None:
        """The value of `index == k` where the write stands, if known. A run-time index into a vector makes these."""
        if condition.kind == "eq" and condition.args[1].kind == "const":
            for value, other in self._paths[self._write].equalities():
                if value is condition.args[0] and other.kind == "const":
                    return other.number == condition.args[1].number
        return None


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether arithmetic in the first type, cast to the second, is that type's own up to rounding."""
    return wide.is_float == narrow.is_float and wide.bits >= narrow.bits > 1


def _fits(value: Op, dtype: DType) -> bool:
    """Whether it compares with a cell's value as it would in the cell's type."""
    holds_cell = value.dtype.low <= dtype.low and dtype.high <= value.dtype.high
    return dtype.is_float or (holds_cell and dtype.low <= value.low and value.high <= dtype.high)


def _is_boolean(value: Op) -> bool:
    return value.dtype.is_int and value.low >= 0 and value.high <= 1


def _conjuncts(condition: Op) -> list[Op]:
    return [part for arg in condition.args for part in _conjuncts(arg)] if condition.kind == "and" else [condition]


def _combined(kind: str, term: Term, other: Op, rewriter: Rewriter) -> Op:
    b, earlier, own = rewriter.b, term(rewriter), rewriter.value(other)
    if earlier is None:
        return b.op("neg", own) if kind == "sub" else own
    return b.op(kind, earlier, own)


def _selected(select: Op, neutral: float, first: Term, second: Term, rewriter: Rewriter) -> Op:
    then, otherwise = (term(rewriter) or rewriter.b.const(select.dtype, neutral) for term in (first, second))
    return rewriter.b.select(rewriter.value(select.args[0]), then, otherwise)


def _update(write: Op, operator: str, term: Term, rewriter: Rewriter) -> None:
    b, place = rewriter.b, touched(write)
    b.where = write.where
    operand = term(rewriter) or b.const(place.dtype, identity(operator, place.dtype))
    b.update(operator, place, *map(rewriter.value, coordinates(write)), b.cast(operand, place.dtype))


def _retry(write: Op, dependent: Container[Op], rewriter: Rewriter) -> None:
    """The assignment as it was written, in a compare-and-swap loop."""
    b, place, cell = rewriter.b, touched(write), [*map(rewriter.value, coordinates(write))]

    def computed(value: Op, old: Op) -> Op:
        if value not in dependent:
            return rewriter.value(value)
        if is_plain_read(value):
            return old
        return b.pure(value.kind, value.dtype, tuple(computed(arg, old) for arg in value.args), value.attr)

    seen = b.variable("seen", b.read(place, *cell))
    with b.inside(b.emit("loop", void, (), None, []).regions[0]):
        old = b.get(seen)
        b.set(seen, found := b.update("cas", place, *cell, old, computed(write.args[-1], old)))
        with b.when(b.op("eq", *(b.bitcast(value, UNSIGNED[place.dtype.bits]) for value in (found, old)))):
            b.emit("break")


def _assign(write: Op, value: Op, rewriter: Rewriter) -> None:
    rewriter.b.emit(write.kind, write.dtype, [*map(rewriter.value, (*coordinates(write), value))], write.attr)


def _raise_flag(write: Op, value: Op, rewriter: Rewriter) -> None:
    b, dtype = rewriter.b, value.dtype
    with b.when(b.cast(rewriter.value(value), u1)):
        b.update("cas", touched(write), *map(rewriter.value, coordinates(write)), b.const(dtype, 0), b.const(dtype, 1))


def _only_if(conditions: list[Op], replacement: Replacement, rewriter: Rewriter) -> None:
    b = rewriter.b
    with b.when(reduce(b.both, map(rewriter.value, conditions), b.true)):
        replacement(rewriter)


class AssignmentRewriter(Rewriter):
    """Its result is to be simplified."""

    def __init__(self, found: Collection[Assignments]) -> None:
        super().__init__()
        self._found = {one.loop: one for one in found}
        self._replacements = {op: new for one in found for op, new in one.replacements.items()}
        self._temporaries = {op: cell for one in found for op, cell in one.temporaries.items()}
        self._copies: dict[tuple, Variable] = {}

    def rewrite_body(self, op: Op, region: Region) -> None:
        if op.kind in PARALLEL_LOOPS and op in self._found:
            for cell in dict.fromkeys(self._found[op].temporaries.values()):
                self._copies[cell] = self.b.variable(cell[0].name, self.b.const(cell[0].dtype, 0))
        self.rewrite(region)

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op in self._replacements:
            self._replacements[op](self)
            return None
        if op not in self._temporaries:
            return super().copy(op, args)
        b, place, own = self.b, touched(op), self._copies[self._temporaries[op]]
        old = b.get(own)
        if is_write(op):  # the shared cell is left with the last value of one of the iterations
            new = updated_value(b, op.access.operator, old, args[place.rank :]) if op.kind == "update" else args[-1]
            b.set(own, new)
            if isinstance(place, Variable):
                b.set(place, new)
            else:
                b.write(place, *args[: place.rank], new)
        return old if op.dtype is place.dtype else None
