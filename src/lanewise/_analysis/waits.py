"""Finds the `while` loops that only another iteration can end, such as a spin lock's."""

from __future__ import annotations

from collections.abc import Container
from itertools import dropwhile

from .._ir.analysis import exits, operator_of, touched, walk, walk_calls
from .._ir.nodes import Op
from .._ir.operations import EFFECT
from .accesses import Accesses, changed_in, is_atomic, is_plain_read, is_write, may_change
from .dependences import contended, may_meet
from .witness import control_paths

#: Repeating one of these with the same operands changes nothing more.
_IDEMPOTENT = frozenset({"and", "or", "exchange", "cas", "load"})
#: A variable that is updated only with these is a flag, and not a counter that ends the loop by itself.
_LOGIC = frozenset({"select", "and", "or", "eq", "ne", "lt", "le", "cast", "get"})


def find_waits(accesses: Accesses, shared: Container[object]) -> dict[Op, list[Op]]:
    """Each spin-wait in a parallel loop, with the accesses by which it polls the other iterations."""
    if accesses.loop is None or "loop" not in accesses.kinds:
        return {}
    places = {found.place for found in contended(accesses, shared)}
    loops = [op for op in walk_calls(accesses.loop.regions[0]) if op.kind == "loop"] if places else []
    found = {loop: _Loop(loop, places) for loop in loops}
    return {loop: polls for loop, one in found.items() if (polls := one.polls() or _acquisitions(loop, one, accesses))}


def _acquisitions(loop: Op, found: _Loop, accesses: Accesses) -> list[Op]:
    """The atomics by which a loop takes a lock: its exit depends on them, and the iteration later writes the place."""
    assert accesses.loop is not None
    later = list(dropwhile(lambda op: op is not loop, walk_calls(accesses.loop.regions[0])))[1:]
    after = set(later if loop in accesses.in_loop else accesses.in_loop.union(later)).difference(walk_calls([loop]))
    releases = [op for op in after if is_write(op) and op not in accesses.used]
    tries = [op for op in walk_calls(found.deciding()) if is_atomic(op) and op in accesses.used]
    return [op for op in tries if any(touched(op) is touched(other) and may_meet(op, other) for other in releases)]


class _Loop:
    def __init__(self, loop: Op, contended_places: Container[object]) -> None:
        self._body, self._places = loop.regions[0], contended_places
        self._changes = changed_in(self._body)
        self._paths = dict(control_paths(self._body))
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
        operator = operator_of(op)
        if operator in ("min", "max"):  # with a variable operand, a retry may just see the thread's own value
            return op.args[-1].kind == "const"
        return operator in _IDEMPOTENT or (operator == "add" and op.args[-1].number == 0)

    def _conditions(self, op: Op) -> list[Op]:
        return [condition for condition, _ in self._paths[op].conditions if condition]

    def _counts(self, value: Op, in_arithmetic: bool = False, depth: int = 8) -> bool:
        """Whether the value is arithmetic on a variable that the loop changes."""
        if value not in self._moving or self._is_poll(value):
            return False
        if value.kind == "get" or not depth:
            return in_arithmetic
        return any(self._counts(arg, in_arithmetic or value.kind not in _LOGIC, depth - 1) for arg in value.args)

    def _assignments(self, read: Op) -> list[Op]:
        return [op for op in self._paths if op.kind == "set" and op.variable is read.variable]

    def deciding(self) -> list[Op]:
        """The loop-variant values that the loop's exits depend on."""
        pending = [condition for leaving in exits(self._body) for condition in self._conditions(leaving)]
        found: dict[Op, None] = {}
        while pending:
            op = pending.pop()
            if op not in found and op in self._moving:
                found[op] = None
                pending += op.args
                for assignment in self._assignments(op) if op.kind == "get" and not self._is_poll(op) else ():
                    pending += [assignment.args[0], *self._conditions(assignment)]
        return list(found)

    def _moves_on(self, op: Op) -> bool:
        if op.kind == "get":
            return any(self._counts(assignment.args[0]) for assignment in self._assignments(op))
        return EFFECT[op.kind] != "pure"

    def polls(self) -> list[Op]:
        """The reads that the loop spins on. None if its exit also depends on a counter or on a side effect."""
        deciding = self.deciding()
        polls = list(filter(self._is_poll, deciding))
        if any(self._moves_on(op) for op in deciding if op not in polls):
            return []
        locks = {touched(op) for op in polls if is_atomic(op)}
        changes_own = any(touched(op) not in locks and touched(op) in self._changes for op in polls)
        return [] if changes_own else polls
