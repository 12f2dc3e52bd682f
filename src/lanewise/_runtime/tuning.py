"""Times a kernel's offers on its real launches, once it has run long enough to pay for compiling them.

Every variant gives the same result, so a trial runs each launch once, by one variant or the other.
"""

from __future__ import annotations

import contextlib
import functools
import math
import pickle
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._compiler.artifact import Artifact, evaluator
from .._compiler.build import compiling
from .._devices.interface import Device, Executable, Launcher, Memory, Values
from .._errors import TaichiCompilationError, TaichiRuntimeError
from .._frontend.tracer import state
from .._ir.nodes import Choice
from .._passes.stages import UNLIKELY, Offer
from .commands import BoundArtifact
from .fusions import Binder, compile_seconds
from .sequences import Token

#: The first trial comes when the kernel has run for this part of a compilation's time. Each later one waits longer.
PAYING_SHARE = 0.25
#: An unlikely offer waits so many times as long.
_LONG_ODDS = 8
#: In seconds. A shorter launch cannot be timed well, and has little to gain.
SHORTEST_LAUNCH = 1e-4
#: What a variant has to gain. Sorting costs a little that a trial does not see.
_GAIN, _GAIN_OF_SORTING = 0.93, 0.85
#: The order in which the current code (0) and the trial (1) run, which evens out a steady trend.
_TURNS = 1, 0, 0, 1, 1, 0, 0, 1

Choices = tuple[tuple[int, Choice], ...]


class _Variant(NamedTuple):
    choices: Choices
    artifact: Artifact
    memories: Sequence[Memory]
    launcher: Launcher


class Tuner:
    """It holds no `BoundArtifact`, which holds it."""

    def __init__(
        self, device: Device, bind: Binder, changed: Callable[[BoundArtifact], None], untuned: Executable
    ) -> None:
        first, self._untuned_key = untuned.artifact, untuned.key
        self._device, self._bind, self._changed, self._offers = device, bind, changed, sorted(first.offers)
        #: The launches to let pass. The first also loads code and touches memory.
        self.rest = 1
        #: The number of trials so far, the launches in the last rest, and the seconds run since the last trial.
        self._trials, self._rested, self._credit = 0, 0, 0.0
        self._patience, self._has_recalled = 1, False
        #: The variant on trial, what the launches that are compared have in common, and the seconds of each side's.
        self._trial: _Variant | None = None
        self._likeness: object = None
        self._seconds: tuple[list[float], list[float]] = [], []
        self._turn = 0
        self._sizes = evaluator(f"[{', '.join(task.iterations for task in first.tasks)}]", first)

    def run(self, bound: BoundArtifact, values: Values, token: Token) -> None:
        """Makes one launch, when `rest` has run out."""
        if state.tracer:  # no compilation can begin within another
            bound.run(values)
        elif self._trial is None:
            self._sample(bound, values, token)
        elif (token, self._sizes(*values)) == self._likeness:
            self._compare(bound, values, self._trial)
        else:
            bound.run(values)
            self._rested += 1
            if self._rested > 64:  # those arrays or sizes are not coming back
                self._end_trial(bound, None)

    def _timed(self, launcher: Launcher, values: Values) -> float:
        return max(self._device.timed(functools.partial(launcher.run, values)), 1e-9)

    def _sample(self, bound: BoundArtifact, values: Values, token: Token) -> None:
        seconds = self._timed(bound.launcher, values)
        if seconds < SHORTEST_LAUNCH:
            self.rest = self._rested = min(4 * self._rested + 16, 1 << 14)
            return
        self._credit += seconds * (self._rested + 1)
        if not self._has_recalled:
            self._has_recalled = True
            if choices := self._recall():
                self._trials -= 1  # the same data may not come again, so it has to win once more
                return self._begin_trial(bound, values, token, choices, seconds)
        if self._trials >= len(self._offers):
            bound.tuner = None
            return
        odds = _LONG_ODDS if self._offers[self._trials].rank >= UNLIKELY else 1
        price = PAYING_SHARE * self._patience * odds * compile_seconds(bound)
        if self._credit < price:
            self.rest = self._rested = min(math.ceil((price - self._credit) / seconds) - 1, 1 << 10)
        else:
            choices = self._with_offer(bound.choices, self._offers[self._trials], bound, values)
            self._begin_trial(bound, values, token, choices, seconds)

    def _with_offer(self, earlier: Choices, offer: Offer, bound: BoundArtifact, values: Values) -> Choices:
        choices = dict(earlier)
        value: Any = evaluator(offer.value, bound.artifact)(*values)
        choices[offer.task] = choices.get(offer.task, Choice())._replace(**{offer.name: value})
        return tuple(sorted(choices.items()))

    def _begin_trial(self, bound: BoundArtifact, values: Values, token: Token, choices: Choices, usual: float) -> None:
        self._likeness = token, self._sizes(*values)
        self._seconds, self._turn, self._rested = ([usual], []), -1, 0
        self._trial = self.compiled(bound, choices, values)
        if self._trial is None:
            self._end_trial(bound, None)

    def compiled(self, bound: BoundArtifact, choices: Choices, values: Values) -> _Variant | None:
        assert bound.trace is not None
        try:
            with compiling():
                executable = self._device.executable_for(replace(bound.trace, choices=choices))
            memories, launcher = self._bind(executable, bound.trace.trees)
            launcher.prepare(values)
        except (TaichiCompilationError, TaichiRuntimeError):  # it needs more than the device has
            return None
        return _Variant(choices, executable.artifact, memories, launcher)

    def _compare(self, bound: BoundArtifact, values: Values, trial: _Variant) -> None:
        turn, (usual, tried) = self._turn, self._seconds
        self._turn += 1
        if turn < 0:  # its first launch loads and sorts, so only a hopeless one counts
            if self._timed(trial.launcher, values) > 4 * usual[0] + 0.02:
                self._end_trial(bound, None)
            return
        self._seconds[_TURNS[turn]].append(self._timed(trial.launcher if _TURNS[turn] else bound.launcher, values))
        ratio = max(typical(tried) / typical(usual) for typical in (min, statistics.median, max))
        sorts = any(new.sorted > dict(bound.choices).get(task, Choice()).sorted for task, new in trial.choices)
        # A clear win takes two launches of each, since the device's data may make long and short ones alternate.
        is_hopeless = turn >= 1 and min(tried) > 1.15 * min(usual)
        if turn == len(_TURNS) - 1 or is_hopeless or (turn >= 3 and ratio < 0.65):
            self._end_trial(bound, trial if ratio < (_GAIN_OF_SORTING if sorts else _GAIN) else None)

    def _end_trial(self, bound: BoundArtifact, winner: _Variant | None) -> None:
        self._trial, self._trials, self._credit, self._rested = None, self._trials + 1, 0.0, 0
        self._patience *= 8 if winner else 2
        if winner:
            self.adopt(bound, winner)
        self._device.cache(self._key(self._trials), lambda: pickle.dumps(bound.choices))
        if self._trials >= len(self._offers):
            bound.tuner = None

    def adopt(self, bound: BoundArtifact, variant: _Variant) -> None:
        assert bound.trace is not None
        bound.trace, bound.memories = replace(bound.trace, choices=variant.choices), variant.memories
        bound.artifact, bound.launcher, bound.run = variant.artifact, variant.launcher, variant.launcher.run
        self._changed(bound)

    # The cache holds the best choices after each trial, since an entry is never changed.

    def _key(self, trials: int) -> str:
        return f"choices after {trials} on {self._device.name}: {self._untuned_key}"

    def _recall(self) -> Choices:
        def missing() -> bytes:
            raise KeyError

        choices = ()
        with contextlib.suppress(KeyError):
            while self._trials < len(self._offers):
                choices = pickle.loads(self._device.cache(self._key(self._trials + 1), missing))
                self._trials += 1
                self._patience *= 2
        return choices
