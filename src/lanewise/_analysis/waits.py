"""Finds the `while` loops that only another iteration can end, such as a spin lock's."""

from __future__ import annotations

from collections.abc import Container

from .._ir.analysis import exits, touched, walk, walk_calls
from .._ir.nodes import Op
from .._ir.operations import EFFECT
from .accesses import Accesses, changed_in, is_atomic, is_plain_read, may_change
from .dependences import contended
from .witness import contexts

#: Repeating one of these with the same operands changes nothing more.
_IDEMPOTENT = frozenset({"and", "or", "min", "max", "exchange", "cas", "load"})
#: With these alone, a variable cannot count its way out of a loop.
_LOGIC = frozenset({"select", "and", "or", "eq", "ne", "lt", "le", "cast", "get"})


def find_waits(accesses: Accesses, shared: Container[object]) -> dict[Op, list[Op]]:
    """Each such loop in a parallel one, with the accesses by which it watches the other iterations."""
    if accesses.loop is None or "loop" not in accesses.kinds:
        return {}
    places = {found.place for found in contended(accesses, shared)}
    loops = [op for op in walk_calls(accesses.loop.regions[0]) if op.kind == "loop"] if places else []
    return {loop: polls for loop in loops if (polls := _Loop(loop, places).polls())}


class _Loop:
    def __init__(self, loop: Op, contended_places: Container[object]) -> None:
        self._body, self._places = loop.regions[0], contended_places
        self._changes = changed_in(self._body)
        self._contexts = dict(contexts(self._body))
        #: The values that may differ from one iteration of this loop to the next.
        self._moving: set[Op] = set()
        for op in walk(self._body):
            if is_plain_read(op):
                moves = touched(op) in self._places or may_change(self._changes, touched(op))
            else:
                moves = EFFECT[op.kind] != "pure"
            if moves or not self._moving.isdisjoint(op.args):
                self._moving.add(op)

    def _is_poll(self, op: Op) -> bool:
        if touched(op) not in self._places or not self._moving.isdisjoint(op.args):
            return False
        if not is_atomic(op):
            return is_plain_read(op)
        return op.attr.operator in _IDEMPOTENT or (op.attr.operator == "add" and op.args[-1].attr == 0)

    def _conditions(self, op: Op) -> list[Op]:
        return [condition for condition, _ in self._contexts[op].conditions if condition]

    def _counts(self, value: Op, in_arithmetic: bool = False, depth: int = 8) -> bool:
        """Whether the value is arithmetic on a variable that the loop changes."""
        if value not in self._moving or self._is_poll(value):
            return False
        if value.kind == "get" or not depth:
            return in_arithmetic
        return any(self._counts(arg, in_arithmetic or value.kind not in _LOGIC, depth - 1) for arg in value.args)

    def polls(self) -> list[Op]:
        """None at all, if the loop's end also depends on something that moves on by itself."""
        pending = [condition for leaving in exits(self._body) for condition in self._conditions(leaving)]
        seen, polls = set(), []
        while pending:
            op = pending.pop()
            if op in seen or op not in self._moving:
                continue
            seen.add(op)
            if self._is_poll(op):
                polls.append(op)
            elif op.kind == "get":
                for assignment in (one for one in self._contexts if one.kind == "set" and one.attr is op.attr):
                    if self._counts(assignment.args[0]):
                        return []
                    pending += [assignment.args[0], *self._conditions(assignment)]
            elif EFFECT[op.kind] == "pure":
                pending += op.args
            else:
                return []
        locks = {touched(op) for op in polls if is_atomic(op)}
        changes_own = any(touched(op) not in locks and touched(op) in self._changes for op in polls)
        return [] if changes_own else polls
