"""Visits the iterations of a serial loop from the last to the first, with the state that each began in.

A loop that is known to be short saves its state at every iteration. Any other saves it in levels, like the digits of a
counter: with a base of 32, the latest 32 iterations, the latest 32 multiples of 32, and so on. An iteration that is no
longer held is recomputed from the checkpoint before it. So n iterations cost n log32(n) replays, in a space that is
fixed at compile time, and no loop is too long. An inner loop starts afresh in each iteration of the outer one.

Everything is saved here. Dead code elimination then drops the stacks that the gradient never reads, and their replays.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._ir.analysis import walk
from ..._ir.dtypes import i32, u1
from ..._ir.nodes import Buffer, Op, Variable, Window
from .exchanges import EXCHANGES
from .replay import Replay, State

DEFAULT_BASE = 32
# Stacks live in each thread's own memory, of which there is little.
LARGEST_BASE = 256
# A loop of up to this many times the base is saved whole, in less room than its levels might take.
_SHORT = 4


class Checkpoints:
    def __init__(self, replay: Replay, loop: Op, stack_size: int) -> None:
        self._replay, self._loop = replay, loop
        b = self._b = replay.b
        self._digit_bits = min(max(stack_size or DEFAULT_BASE, 2), LARGEST_BASE).bit_length() - 1
        if loop.kind == "for":
            self._begin, end = replay.args(loop)
            most = min(max(end.high - self._begin.low, 1), end.dtype.high)
            self._trip_count = replay.trip_counts.get(loop) or b.op("sub", b.op("max", end, self._begin), self._begin)
        else:
            most, self._trip_count = i32.high, replay.trip_counts[loop]
        self._most = most
        self._is_short = most <= _SHORT << self._digit_bits
        levels = -(-most.bit_length() // self._digit_bits)
        length = most if self._is_short else levels << self._digit_bits
        self._stacks = {variable: _stack(variable, length) for variable in replay.carried(loop)}

    @contextmanager
    def backwards(self) -> Iterator[State]:
        """Build the body of the reversed loop. Gives the state at the start of the iteration."""
        b, trip_count = self._b, self._trip_count
        zero, last = b.const(trip_count.dtype, 0), b.op("sub", trip_count, 1)
        before = self._replay.before[self._loop]
        self._save(zero, before)
        if self._is_short:
            self._advance(zero, last, before)
        with self._countdown() as undone:
            iteration = b.assume(b.op("sub", last, undone), 0, self._most - 1)
            state = self._restore(iteration) if self._is_short else self._recover(iteration, b.op("eq", undone, 0))
            self._enter(iteration)
            yield before | state

    @contextmanager
    def _countdown(self) -> Iterator[Op]:
        """Gives how many iterations have been undone. Lanes that exchange values undo each iteration together."""
        b, own, kinds = self._b, self._trip_count, {op.kind for op in walk([self._loop])}
        if "barrier" in kinds or kinds.isdisjoint(EXCHANGES):
            with b.count(own) as undone:
                yield undone
            return
        longest = b.emit("subgroup_reduce", own.dtype, (own,), "max")
        with b.count(longest) as step, b.when(b.op("le", wait := b.op("sub", longest, own), step)):
            yield b.op("sub", step, wait)

    def _recover(self, iteration: Op, is_first: Op) -> State:
        # Where the next iteration's number ends in k zero digits, the k lowest levels are stale.
        b = self._b
        following = b.add(iteration, 1)
        stale = b.op("shl", b.const(iteration.dtype, 1), self._trailing_bits(following))
        start = b.select(is_first, b.const(iteration.dtype, 0), b.op("sub", following, stale))
        return self._advance(start, iteration, self._restore(start))

    def _advance(self, start: Op, end: Op, state: State) -> State:
        """Replay the iterations from start to end, and save the state after each."""
        if not self._stacks:
            return {}
        replay = self._replay
        holders = replay.hold({variable: state[variable] for variable in self._stacks})
        with self._b.loop("for", (start, end)) as (iteration,):
            self._enter(iteration)
            self._save(self._b.add(iteration, 1), replay.run_iteration(self._loop, holders))
        return replay.fetch(holders)

    def _enter(self, iteration: Op) -> None:
        if self._loop.kind == "for":
            (index,) = self._loop.loop.indices
            self._replay.values[index] = self._b.assume(self._b.add(self._begin, iteration), index.low, index.high)

    def _trailing_bits(self, number: Op) -> Op:
        """How many bits the zero digits at the end of a positive number take."""
        b = self._b
        zeros = b.op("popcnt", b.op("sub", b.op("and", number, b.op("neg", number)), 1)).within(0, number.dtype.bits)
        return b.mul(b.op("quot", zeros, self._digit_bits), self._digit_bits)

    def _slot(self, iteration: Op) -> Op:
        b = self._b
        if self._is_short or iteration.kind == "const":
            return iteration
        shift = self._trailing_bits(b.op("max", iteration, 1))
        digit = b.op("and", b.op("shr", iteration, shift), (1 << self._digit_bits) - 1)
        return b.add(b.mul(b.op("quot", shift, self._digit_bits), 1 << self._digit_bits), digit)

    def _save(self, iteration: Op, state: State) -> None:
        for variable, stack in self._stacks.items():
            self._b.write(stack, self._slot(iteration), self._b.cast(state[variable], stack.dtype))

    def _restore(self, iteration: Op) -> State:
        b = self._b
        return {each: b.cast(b.read(stack, self._slot(iteration)), each.dtype) for each, stack in self._stacks.items()}


def _stack(variable: Variable, length: int) -> Window:
    dtype = i32 if variable.dtype is u1 else variable.dtype
    name = f"saved_{variable.name}"
    return Window(name, dtype, Buffer(name, length * dtype.size, "local", dtype), 0, length)
