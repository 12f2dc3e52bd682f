"""Turns a batch of launches that keeps coming back into one command of the device."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._devices.interface import Batch, Device
from .._frontend.tracer import state
from .commands import BoundArtifact, Queued
from .fusions import Fusion, Fusions
from .messages import Reports
from .sequences import Token

#: A batch runs launch by launch until it has come this often.
REPEATS = 3
_MOST_REPLAYS = 256


class Replays:
    def __init__(self, device: Device, reports: Reports, fusions: Fusions) -> None:
        self._device, self._reports, self.fusions = device, reports, fusions
        self._known: dict[tuple[Token, ...], Replay] = {}

    def prepared(self, launches: Sequence[Queued], may_compile: bool) -> Callable[[Sequence[Queued]], None]:
        """A function that runs them. All that may take long or fail is done before."""
        key = tuple([launch[3] for launch in launches])
        replay = self._known.get(key) or self._meet(key, launches)
        if replay.may_fail:
            self._reports.may_have_failed = True
        replay.count += 1
        if replay.count < REPEATS:
            return _one_by_one
        if replay.count == replay.fuses_at or replay.version != self.fusions.version:
            self._build(replay, launches, may_compile and not state.tracer)
        return replay.run

    def _meet(self, key: tuple[Token, ...], launches: Sequence[Queued]) -> Replay:
        known = self._known
        if len(known) >= _MOST_REPLAYS:  # what came only once goes first
            for old in [old for old, replay in known.copy().items() if replay.count < REPEATS] or list(known):
                known.pop(old, None)
        bounds = {launch[0] for launch in launches}
        replay = known[key] = Replay(any(bound.may_fail for bound in bounds))
        # A batch keeps its kernels' memory alive, so it must not outlive them.
        replay.watchers = [weakref.ref(bound, lambda _: known.pop(key, None)) for bound in bounds]
        return replay

    def _build(self, replay: Replay, launches: Sequence[Queued], may_compile: bool) -> None:
        fusions = self.fusions
        if not replay.fuses_at:
            replay.fuses_at = max(REPEATS, fusions.repeats_that_pay(launches))
        is_due = replay.count == replay.fuses_at
        replay.fuses_at += is_due and not may_compile
        groups = fusions.grouped(launches, is_due and may_compile)
        if groups != replay.groups:
            launchers = [fusion.launcher if fusion else launches[start][0].launcher for start, fusion in groups]
            replay.batch, replay.groups = self._device.batch(launchers), groups
            replay.has_fusions = any(fusion for _, fusion in groups)
        replay.version = fusions.version

    def forget(self, bound: BoundArtifact) -> None:
        """Its code has changed."""
        self._known.clear()
        self.fusions.forget(bound)

    def close(self) -> None:
        self._known.clear()
        self.fusions.close()


def _one_by_one(launches: Sequence[Queued]) -> None:
    for bound, values, _, _ in launches:
        bound.run(values)


class Replay:
    batch: Batch

    def __init__(self, may_fail: bool) -> None:
        self.may_fail, self.has_fusions = may_fail, False
        #: How often it has come, and the count at which fusing it will have paid.
        self.count = self.fuses_at = 0
        #: That of the fusions when it was built.
        self.version = -1
        #: The position of each launch, or of the first of those that are fused.
        self.groups: list[tuple[int, Fusion | None]] = []
        self.watchers: list[weakref.ref[Any]] = []

    def run(self, launches: Sequence[Queued]) -> None:
        values: list[Any] = [launch[1] for launch in launches]
        if self.has_fusions:
            values = [fusion.values(values, start) if fusion else values[start] for start, fusion in self.groups]
            if None in values:
                _one_by_one(launches)
                return
        self.batch(values)
