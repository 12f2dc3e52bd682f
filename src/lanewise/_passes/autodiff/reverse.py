"""Reverse mode. A region is replayed to get its primal values, and then undone.

To undo a region is to propagate adjoints through it, from its last operation to its first.

Memory is read as it is, and never written, apart from the adjoints: `taped` sees to it that it holds what is needed.
A branch or a loop's body is replayed once more where it is undone, so only loop-carried variables are saved.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..._analysis.accesses import Accesses
from ..._ir.analysis import touched, walk
from ..._ir.dtypes import i32, void
from ..._ir.nodes import Op, Place, Region, Variable, Window
from ..._layout.tree import Leaf
from .activity import Derivatives, companion, find_varying
from .checkpoints import Checkpoints
from .deactivation import clear_twins, leaves_beneath, zero_beneath
from .derivatives import RULES, chain, total
from .exchanges import EXCHANGES, exchanged_back
from .prepare import Structured
from .refusals import no_derivative, refusal, refused
from .replay import Replay, State

#: The adjoints of values and variables. One that is missing is zero.
Adjoints = dict[Op | Variable, Op]

# A value that is computed again may round differently, under fast_math, from the one that won an atomic min or max.
# A tape logs such values instead.
_WINNER_ULPS = 8
_NEEDS_A_TAPE = "has a derivative only within a ti.ad.Tape, and outside loops with SIMT operations"


def is_repeated_exactly(value: Op) -> bool:
    if value.kind in ("neg", "abs", "cast", "detach"):
        return is_repeated_exactly(value.args[0])
    return value.kind in ("read", "const", "param", "index", "substitute")


def reverse_body(
    source: Structured, gradients: Derivatives, stack_size: int, has_twins: bool
) -> tuple[Region, dict[Op, Op]]:
    """With the `Replay.origins`. `has_twins` says that each sparse gradient lies in a tree that holds no other data."""
    reversal = _Reversal(source, gradients, stack_size, has_twins)
    reversal.region(source.body, {}, {})
    origins = reversal.replay.origins
    return reversal.b.region, {op: source.sources[origin] for op, origin in origins.items() if origin in source.sources}


class _Reversal:
    def __init__(self, source: Structured, gradients: Derivatives, stack_size: int, has_twins: bool) -> None:
        self.replay = Replay(source)
        self.b = self.replay.b
        self._gradients, self._varying = gradients, find_varying(source.body, gradients)
        self._stack_size, self._has_twins = stack_size, has_twins
        self._adjoints: Adjoints = {}
        # These describe the parallel loop that is being undone: the places where no two iterations change the same
        # cell, and the adjoints and final values of the variables and arrays that they share.
        self._owned: set[Place] | None = None
        self._shared_adjoints: dict[Place, Place] = {}
        self._shared_results: State = {}

    def region(self, region: Region, state: State, adjoints: Adjoints) -> Adjoints:
        """From the adjoints of variables at the region's end, those of all that it takes from outside."""
        self.replay.run(region, state, for_its_end=False)
        outer, self._adjoints = self._adjoints, dict(adjoints)
        for op in reversed(region):
            self.b.where = op.where or self.b.where
            if op.regions:
                self._control(op)
            elif (place := touched(op)) is None:
                self._operation(op)
            elif isinstance(place, Variable) and place not in self.replay.shared:
                self._variable(op, place)
            elif place.dtype.is_float:
                self._access(op, place)
        adjoints, self._adjoints = self._adjoints, outer
        return adjoints

    def _varies(self, thing: Op | Variable) -> bool:
        return thing in self._varying and thing.dtype.is_float

    def _add(self, thing: Op | Variable, amount: Op) -> None:
        if self._varies(thing):
            self._adjoints[thing] = total(self.b, self._adjoints.get(thing), amount)

    def _operation(self, op: Op) -> None:
        b, seed = self.b, self._adjoints.pop(op, None)
        if op.kind in ("barrier", "subgroup_barrier", "fence"):
            b.emit(op.kind, void, (), op.attr)
        elif op.kind == "deactivate":
            for leaf in leaves_beneath(op.node, self._gradients):
                if isinstance(gradient := self._gradients.get(leaf), Leaf):
                    zero_beneath(b, op.node, self.replay.args(op), leaf, gradient)
        elif op.kind == "call" and op in self._varying:
            raise refused(op, no_derivative(op))
        elif seed is None:
            pass
        elif op.kind == "substitute":
            self._add(op.args[0], seed)
        elif op.kind in RULES:
            args = self.replay.args(op)
            for position, arg in enumerate(op.args):
                if self._varies(arg):
                    self._add(arg, b.cast(chain(b, op.kind, position, seed, self.replay.values[op], args), arg.dtype))
        elif op.kind in EXCHANGES and (adjoint := exchanged_back(b, op, seed, self.replay.args(op))):
            self._add(op.args[0], adjoint)
        else:
            raise refused(op, no_derivative(op))

    def _variable(self, op: Op, variable: Variable) -> None:
        if op.kind == "get":
            if (seed := self._adjoints.pop(op, None)) is not None:
                self._add(variable, seed)
        elif (seed := self._adjoints.pop(variable, None)) is not None:
            self._add(op.args[0], seed)

    # Memory, and the variables that a parallel loop's iterations share

    def _access(self, op: Op, place: Place) -> None:
        b, seed = self.b, self._adjoints.pop(op, None)
        adjoint = self._shared_adjoints.get(place) or self._gradients.get(place)
        if adjoint is None:
            return
        at = self.replay.args(op)[: place.rank]
        if op.kind in ("read", "get"):
            if seed is not None:
                b.update("add", adjoint, *at, seed)
        elif op.kind in ("write", "set"):
            self._add(op.args[-1], self._take(op, adjoint, at))
        elif seed is not None:
            raise refused(op, f"the old value that an atomic on {place.name} returns {_NEEDS_A_TAPE}")
        else:
            self._update(op, adjoint, at)

    def _update(self, op: Op, adjoint: Place, at: tuple[Op, ...]) -> None:
        b, (place, operator), operand = self.b, op.access, op.args[-1]
        value = self.replay.value(operand)
        if operator == "add":
            if self._varies(operand):
                self._add(operand, self._read(adjoint, at))
        elif operator == "mul":
            if self._varies(operand):
                reason = f"`*=` overwrites the value of {place.name} that its gradient needs, so it {_NEEDS_A_TAPE}"
                self._add(operand, refusal(b, operand.dtype, reason))
            b.update("mul", adjoint, *at, value)
        elif operator in ("min", "max"):
            # The first contender that matches the result takes the whole adjoint. If none does, the old value won.
            result = self._shared_results[place] if isinstance(place, Variable) else b.read(place, *at)
            self.replay.origins.setdefault(result, op)
            wins = b.op("eq", value, result)
            if not is_repeated_exactly(operand):
                error = b.mul(b.op("abs", result), min(_WINNER_ULPS * float(np.finfo(place.dtype.numpy).eps), 2**-9))
                wins = b.op("le", b.op("abs", b.op("sub", value, result)), error)
            share = b.variable("share", b.const(place.dtype, 0))
            with b.when(wins):
                b.set(share, self._take(op, adjoint, at))
            self._add(operand, b.get(share))
        else:
            raise refused(op, no_derivative(op))

    def _read(self, adjoint: Place, at: tuple[Op, ...]) -> Op:
        return self.b.get(adjoint) if isinstance(adjoint, Variable) else self.b.read(adjoint, *at)

    def _take(self, op: Op, adjoint: Place, at: tuple[Op, ...]) -> Op:
        """The adjoint of a cell that is overwritten. Of several iterations that write it, only one may have it."""
        zero = self.b.const(adjoint.dtype, 0)
        contested = self._owned is not None and touched(op) not in self._owned
        if isinstance(adjoint, Variable) or (contested and self._varies(op.args[-1])):
            return self.b.update("exchange", adjoint, *at, zero)
        taken = self.b.read(adjoint, *at)
        self.b.write(adjoint, *at, zero)
        return taken

    # Control

    def _control(self, op: Op) -> None:
        b, replay = self.b, self.replay
        if self._has_twins and clear_twins(b, op, self._gradients):
            return
        changing = [variable for variable in replay.carried(op) if self._varies(variable)]
        incoming = {variable: self._adjoints.pop(variable) for variable in changing if variable in self._adjoints}
        holders = replay.hold({variable: incoming.get(variable) or b.const(variable.dtype, 0) for variable in changing})
        with self._sums() as sums:
            if op.kind == "if":
                for region, target in zip(op.regions, b.branch(replay.value(op.args[0]))):
                    with b.inside(target):
                        self._undo(region, replay.before[op], holders, incoming, sums)
            elif op.kind in ("for", "loop"):
                with Checkpoints(replay, op, self._stack_size).backwards() as state:
                    self._undo(op.regions[0], state, holders, replay.fetch(holders), sums)
            else:
                self._parallel_loop(op, holders, sums)
        for variable, adjoint in replay.fetch(holders).items():
            self._add(variable, adjoint)

    @contextmanager
    def _sums(self) -> Iterator[dict[Op | Variable, Variable]]:
        """Accumulators for what a control operation only reads. Which are needed is known once it is built."""
        b, sums = self.b, dict[Op | Variable, Variable]()
        region, position = b.region, len(b.region)
        yield sums
        region[position:position] = [Op("set", void, (b.const(each.dtype, 0),), each) for each in sums.values()]
        for thing, accumulator in sums.items():
            self._add(thing, b.get(accumulator))

    def _undo(
        self,
        region: Region,
        state: State,
        holders: dict[Variable, Variable],
        incoming: State,
        sums: dict[Op | Variable, Variable],
    ) -> None:
        outgoing = self.region(region, state, {**incoming})  # type: ignore[dict-item]
        self.replay.store(holders, {each: outgoing.pop(each) for each in holders if each in outgoing}, incoming)
        for thing, amount in outgoing.items():
            accumulator = sums.setdefault(thing, Variable("adjoint", thing.dtype))
            self.b.set(accumulator, self.b.add(self.b.get(accumulator), amount))

    def _parallel_loop(self, op: Op, holders: dict[Variable, Variable], sums: dict[Op | Variable, Variable]) -> None:
        replay = self.replay
        self._owned = Accesses([op]).owned
        self._shared_adjoints, self._shared_results = {**holders}, replay.after.get(op, {})  # type: ignore[dict-item]
        with replay.parallel_loop(op, dict.fromkeys(replay.assigned[op])):
            self._add_shared_arrays(op)
            for thing, amount in self.region(op.regions[0], replay.before[op], {}).items():
                self.b.update("add", sums.setdefault(thing, Variable("adjoint", thing.dtype)), amount)
        self._owned, self._shared_adjoints = None, {}

    def _add_shared_arrays(self, loop: Op) -> None:
        b, places = self.b, dict.fromkeys(map(touched, walk([loop])))
        arrays = [one for one in places if isinstance(one, Window) and one in self._varying and one.dtype.is_float]
        if not arrays:
            return
        b.emit("barrier")
        with b.when(b.op("eq", b.pure("thread_id", i32), 0)):
            for array in arrays:
                adjoint = self._shared_adjoints[array] = companion(array, f"adjoint_{array.name}")
                with b.count(b.const(i32, array.length)) as position:
                    b.write(adjoint, position, b.const(array.dtype, 0))
        b.emit("barrier")
