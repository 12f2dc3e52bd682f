"""Holds launches back while more of a known sequence are expected, and then runs them together."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from typing import Any

from .._devices.interface import Device, Memory, Values
from .._system.interrupts import uninterrupted
from .commands import BoundArtifact, Queued
from .messages import Reports
from .replays import Replays
from .sequences import Sequences, Step, Token
from .starter import Starter

#: Seconds in Python between two launches, from which they are not one sequence. A GPU could have worked meanwhile.
LONGEST_GAP = {"host": 1e-3, "gpu": 1e-4}
#: A launch that takes longer on the CPU never waits, so that Ctrl-C does not have to wait for many.
SLOW_LAUNCH = 0.1
#: The queue would be a large part of a shorter launch on the CPU. After a row of such launches, each of their kernels
#: goes past the queue for a number of calls.
BRIEF_LAUNCH, _BRIEF_ROW, _UNWATCHED = 1.5e-5, 8, 256


class LaunchQueue:
    """Its callers hold the lock."""

    def __init__(self, device: Device, reports: Reports, replays: Replays) -> None:
        self._device, self._reports, self.replays = device, reports, replays
        self._sequences = Sequences(unrolls=not device.is_host)
        self._waiting: list[Queued] = []
        #: Whether `drain` has anything to do.
        self.is_busy = False
        #: The memories that another library can reach, by their serial numbers, for as long as each key lives.
        self._lent: dict[weakref.ref[Any], int] = {}
        self._starter, self._last_end, self._brief_row = Starter(self), 0.0, 0
        self._longest_gap = LONGEST_GAP["host" if device.is_host else "gpu"]
        #: What went wrong in the starter's thread.
        self._failure: Exception | None = None

    def append(self, bound: BoundArtifact, values: Values, arguments: Sequence[Any], token: Token) -> None:
        if bound.tuner and self._is_tuned(bound, values, token):
            return
        if self._lent and self._touches_lent(bound, token):
            self.drain()
            self._run(bound, values)
            return
        self.is_busy, sequences = True, self._sequences
        step = sequences.step.next.get(token) or self._turn(token)
        if step is None:
            begin = time.perf_counter()
            self._run(bound, values)
            self._note_time([(bound, values, arguments, token)], begin)
            return
        sequences.step = step
        step.visits += 1
        self._waiting.append((bound, values, arguments, token))
        if step.runs:
            try:
                self._run_waiting()
            except KeyboardInterrupt:  # in a wait or a compilation: this call has not returned, so it is not made
                del self._waiting[-1:]
                raise
            if step.ends:
                sequences.complete()
        elif not self._starter.is_awake and not self._starter.wake():
            self._run_waiting()

    def _turn(self, token: Token) -> Step | None:
        if self._waiting:
            self._run_waiting()
        elif self._sequences.stretch and time.perf_counter() - self._last_end > self._longest_gap:
            self._sequences.interrupt()
        return self._sequences.turn(token)

    def run_alone(self, bound: BoundArtifact, values: Values) -> None:
        """For a launch that may not wait, once the queue is drained."""
        if not (bound.tuner and self._is_tuned(bound, values, None)):
            self._run(bound, values)

    def _is_tuned(self, bound: BoundArtifact, values: Values, token: Token) -> bool:
        """Whether the tuner has made this launch."""
        tuner = bound.tuner
        assert tuner is not None
        if tuner.rest:
            tuner.rest -= 1
            return False
        self.drain()
        self._reports.may_have_failed |= bound.may_fail
        tuner.run(bound, values, token)
        return True

    def _run(self, bound: BoundArtifact, values: Values) -> None:
        if bound.may_fail:
            self._reports.may_have_failed = True
        bound.run(values)
        if self._device.holds_work_back and not self._starter.is_awake:
            self._starter.wake()

    def _run_waiting(self, may_compile: bool = True) -> None:
        launches, device = self._waiting, self._device
        run = self.replays.prepared(launches, may_compile)
        if device.holds_work_back:
            self._expect_held_work()
        begin = time.perf_counter()
        if len(launches) == 1 and device.is_host and self._sequences.step.runs:
            self._waiting = []  # its own call is still under way, so Ctrl-C may drop it
            run(launches)
        else:
            self._hand_over(launches, run)
        self._note_time(launches, begin)

    @uninterrupted
    def _hand_over(self, launches: list[Queued], run: Any) -> None:
        """Their calls have returned, so Ctrl-C must not lose them."""
        if launches is self._waiting:  # a signal handler or a finaliser may have run them meanwhile
            self._waiting = []
            run(launches)

    def _expect_held_work(self) -> None:
        self._device.keep_pace()
        if not self._starter.is_awake:
            self._starter.wake()

    def _note_time(self, launches: Sequence[Queued], begin: float) -> None:
        self._last_end = time.perf_counter()
        if not self._device.is_host:
            return
        seconds = (self._last_end - begin) / len(launches)
        self._brief_row = self._brief_row + len(launches) if seconds < BRIEF_LAUNCH else 0
        if seconds > SLOW_LAUNCH:
            self._sequences.forget()
        elif self._brief_row >= _BRIEF_ROW and not self._failure:
            for bound, _, _, token in launches:
                bound.unwatched, bound.unwatched_token = _UNWATCHED, token
            self._sequences.interrupt()
            self.is_busy = False

    def drain(self) -> None:
        """Runs all that waits, because the host is about to do something else."""
        if self._waiting:
            self._run_waiting()
        self._sequences.interrupt()
        self.is_busy = False
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure

    def run_now(self, launches: Sequence[Queued]) -> None:
        """For launches that the caller knows to be a sequence."""
        if self.is_busy:
            self.drain()
        if self._is_tuner_due(launches):
            self._run_singly(launches)
            return
        run = self.replays.prepared(launches, may_compile=True)
        if self._device.holds_work_back:
            self._expect_held_work()
        uninterrupted(run)(launches)

    def _is_tuner_due(self, launches: Sequence[Queued]) -> bool:
        """If none is, each has let these launches pass."""
        tuners = [launch[0].tuner for launch in launches if launch[0].tuner]
        if any(tuner.rest < len(tuners) for tuner in tuners):
            return True
        for tuner in tuners:
            tuner.rest -= 1
        return False

    @uninterrupted
    def _run_singly(self, launches: Sequence[Queued]) -> None:
        for bound, values, _, token in launches:
            if not (bound.tuner and self._is_tuned(bound, values, token)):
                self._run(bound, values)

    def close(self) -> None:
        self._waiting = []
        self._sequences.forget()
        self.replays.close()

    # Memory that others can reach

    def lend(self, memory: Memory, holder: object) -> None:
        """While `holder` lives, the memory may be read or written at any time, so no launch that uses it waits."""
        self.drain()
        self._lent[weakref.ref(holder, self._lent.pop)] = memory.serial

    def _touches_lent(self, bound: BoundArtifact, token: Token) -> bool:
        lent = set(self._lent.copy().values())
        return not lent.isdisjoint(bound.serials) or (type(token) is tuple and not lent.isdisjoint(token))

    # For the starter

    def held_work(self) -> object:
        """None if all work has started. It stays the same object until the oldest has."""
        return self._waiting or self._device.held_work()

    def start_held_work(self) -> None:
        try:
            if self._waiting:
                self._sequences.note_stop()
                self._run_waiting(may_compile=False)
            self._device.start_held_work()
        except Exception as error:
            self._failure, self.is_busy = error, True
