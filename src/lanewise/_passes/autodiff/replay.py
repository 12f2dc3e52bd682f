"""Recomputes a kernel's primal values for reverse mode, with none of its effects on memory.

Variables are followed at compile time, so the reverse sweep knows the value that each had at any point.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ..._analysis.accesses import changed
from ..._ir.analysis import touched, walk_calls
from ..._ir.builder import Builder
from ..._ir.dtypes import i32, void
from ..._ir.nodes import Op, Region, Variable
from ..._ir.operations import EFFECT
from .activity import is_temporary
from .prepare import Structured
from .refusals import refusal

State = dict[Variable, Op]

_UNREPEATABLE = {"random": "random number", "read": "element of a shared array", "append": "position from an append"}
_STORE_IT = "A ti.ad.Tape keeps it, unless it comes from an atomic in a loop with SIMT operations"


class Replay:
    """An operation may be replayed many times. The tables hold the latest results, which the reverse sweep is at."""

    def __init__(self, source: Structured) -> None:
        self.b = Builder()
        self.values: dict[Op, Op] = {}
        self.state: State = {}
        #: For each control operation, the variables from outside it: all that it uses, and those that it changes.
        self.used: dict[Op, list[Variable]] = {}
        self.assigned: dict[Op, list[Variable]] = {}
        #: The state before each control operation, and after it.
        self.before: dict[Op, State] = {}
        self.after: dict[Op, State] = {}
        self.trip_counts: dict[Op, Op] = {}
        #: Within a parallel loop, the variables that its iterations change together, and where the changes go.
        self.shared: dict[Variable, Variable | None] = {}
        #: The operation that each repeated read, each loop over cells and each refusal stands for.
        self.origins: dict[Op, Op] = {}
        self._last_iterations = source.last_iterations
        counts: dict[Op, Counter[Variable]] = {}
        totals, _ = self._survey(source.body, counts)
        for op, inside in counts.items():
            self.used[op] = [variable for variable, count in inside.items() if count < totals[variable]]
            self.assigned[op] = [variable for variable in self.assigned[op] if inside[variable] < totals[variable]]

    def _survey(
        self, region: Region, counts: dict[Op, Counter[Variable]]
    ) -> tuple[Counter[Variable], dict[Variable, None]]:
        uses: Counter[Variable] = Counter()
        assigned: dict[Variable, None] = {}
        for op in region:
            if op.regions:
                counts[op], inner = self._survey([each for branch in op.regions for each in branch], counts)
                self.assigned[op] = list(inner)
                uses.update(counts[op])
                assigned.update(inner)
            elif isinstance(variable := touched(op), Variable):
                uses[variable] += 1
                if changed(op) is not None:
                    assigned[variable] = None
        return uses, assigned

    def value(self, op: Op) -> Op:
        return self.b.const(op.dtype, op.number) if op.kind == "const" else self.values.get(op, op)

    def args(self, op: Op) -> tuple[Op, ...]:
        return tuple([self.value(arg) for arg in op.args])

    def current(self, variable: Variable) -> Op:
        return self.state.get(variable) or self.b.const(variable.dtype, 0)

    def carried(self, op: Op) -> list[Variable]:
        """The variables that a serial control operation changes for its own thread."""
        return [variable for variable in self.assigned[op] if variable not in self.shared]

    def run(self, region: Region, state: State, for_its_end: bool = True) -> State:
        """Replay a region from this state. Gives the state at its end, if the caller wants that."""
        outer, self.state = self.state, dict(state)
        for op in region:
            self.b.where = op.where or self.b.where
            if op.regions:
                self._control(op, for_its_end or op is not region[-1] or op.kind != "if")
            elif (value := self._operation(op, self.args(op))) is not None:
                self.values[op] = value
                if EFFECT[op.kind] != "pure" and (op.kind not in ("get", "set") or value.kind == "refusal"):
                    self.origins.setdefault(value, op)
        state, self.state = self.state, outer
        return state

    def _operation(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        b, effect = self.b, EFFECT[op.kind]
        if op.kind in ("detach", "substitute"):
            return args[-1]
        if effect == "pure":
            value = b.pure(op.kind, op.dtype, args, op.attr)
            return b.assume(value, op.low, op.high) if value.kind == op.kind else value
        place = touched(op)
        if isinstance(place, Variable):
            return self._shared_variable(op, place, args) if place in self.shared else self._variable(op, place, args)
        if op.kind == "call":
            if any(EFFECT[each.kind] == "writes" and _has_lasting_effect(each) for each in walk_calls([op])):
                return refusal(b, i32, "the gradient needs the result of a recursive function that has side effects")
            return b.emit("call", void, args, op.attr)
        if op.dtype is void:
            return None
        if effect == "collective" or (effect == "reads" and not is_temporary(place)):
            return b.emit(op.kind, op.dtype, args, op.attr).within(op.low, op.high)
        what = _UNREPEATABLE.get(op.kind, "result of an atomic")
        return refusal(b, op.dtype, f"the gradient needs this {what}, which cannot be computed again. {_STORE_IT}")

    def _variable(self, op: Op, variable: Variable, args: tuple[Op, ...]) -> Op:
        if op.kind == "set":
            self.state[variable] = args[0]
        return self.current(variable)

    def _shared_variable(self, op: Op, variable: Variable, args: tuple[Op, ...]) -> Op | None:
        target = self.shared[variable]
        if target is not None and op.kind == "set":
            self.b.set(target, *args)
        elif target is not None and op.kind == "update":
            self.b.update(op.access.operator, target, *args)
        if op.dtype is void:
            return None
        reason = f"the gradient needs the value of {variable.name} here, while other iterations are changing it"
        return refusal(self.b, op.dtype, reason)

    # Control

    def _control(self, op: Op, needed: bool) -> None:
        state = self.before[op] = {variable: self.current(variable) for variable in self.used[op]}
        if not needed or not (self.assigned[op] or op in self._last_iterations):
            return
        holders = self.hold({variable: state[variable] for variable in self.carried(op)})
        if op.kind == "if":
            for region, target in zip(op.regions, self.b.branch(self.value(op.args[0]))):
                with self.b.inside(target):
                    self.store(holders, self.run(region, state), state)
        elif op.kind in ("for", "loop"):
            self._serial_loop(op, holders)
        else:
            with self.parallel_loop(op, dict(holders)):
                self.run(op.regions[0], state)
        self.after[op] = self.fetch(holders)
        self.state.update(self.after[op])

    def _serial_loop(self, op: Op, holders: dict[Variable, Variable]) -> None:
        b = self.b
        is_last = self._last_iterations.get(op)
        counter = b.variable("trips", b.const(op.args[0].dtype if op.args else i32, 0))
        with b.loop("for", self.args(op)) if op.args else b.inside(b.emit("loop", void, (), None, []).regions[0]) as at:
            if op.args:
                self.values[op.loop.indices[0]] = at[0]
            end = self.run_iteration(op, holders)
            if is_last is not None:
                b.set(counter, b.add(b.get(counter), 1))
                with b.when(end[is_last]):
                    b.emit("break")
        if is_last is not None:
            self.trip_counts[op] = b.get(counter)

    def run_iteration(self, loop: Op, holders: dict[Variable, Variable]) -> State:
        """One iteration of a serial loop, from the state in the holders and back into them."""
        start = self.before[loop] | self.fetch(holders)
        end = self.run(loop.regions[0], start)
        self.store(holders, end, start)
        return end

    @contextmanager
    def parallel_loop(self, op: Op, shared: dict[Variable, Variable | None]) -> Iterator[None]:
        indices = tuple(Op("index", index.dtype).within(index.low, index.high) for index in op.loop.indices)
        self.values.update(zip(op.loop.indices, indices))
        loop = self.b.emit(op.kind, void, self.args(op), dataclasses.replace(op.loop, indices=indices), [])
        self.shared, self.origins[loop] = shared, op
        with self.b.inside(loop.regions[0]):
            yield
        self.shared = {}

    # Values enter and leave a region through temporary variables, the holders. Each use has new ones, so that dead
    # code elimination can drop them one by one.

    def hold(self, state: State) -> dict[Variable, Variable]:
        return {variable: self.b.variable(variable.name, value) for variable, value in state.items()}

    def fetch(self, holders: dict[Variable, Variable]) -> State:
        return {variable: self.b.get(holder) for variable, holder in holders.items()}

    def store(self, holders: dict[Variable, Variable], state: State, held: State) -> None:
        for variable, holder in holders.items():
            value = state.get(variable) or self.b.const(variable.dtype, 0)
            if value is not held.get(variable):
                self.b.set(holder, value)


def _has_lasting_effect(op: Op) -> bool:
    return op.kind not in ("call", "check") and not is_temporary(touched(op))
