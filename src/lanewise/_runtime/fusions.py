"""Compiles neighbouring launches into one kernel, once they have repeated enough to pay for that."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._compiler.artifact import evaluator
from .._compiler.build import after_stages, compiling
from .._devices.interface import Device, Executable, Launcher, Memory, Values
from .._errors import TaichiCompilationError, TaichiRuntimeError
from .._ir.analysis import walk
from .._ir.nodes import Program
from .._layout.tree import Tree
from .._passes.fusion.join import Joined, Part, join
from .._passes.fusion.schedule import MOST_OPERATIONS, fuse
from .._passes.stages import Compilation
from .commands import BoundArtifact, Queued
from .sequences import Token

Binder = Callable[[Executable, Sequence[Tree]], tuple[list[Memory], Launcher]]

_LONGEST_GROUP, _MOST_FUSIONS = 8, 1024
#: The bet: launches that have run for this part of a compilation's time will go on until it has paid.
PAYING_SHARE = 0.2
#: Rough figures in seconds, which only decide when to compile. For joining a launch whose code is there already.
_JOINING = 0.02
#: For a task, for an operation in one thread, and for one in each iteration: on the CPU and on a GPU.
_RUNNING = {False: (1e-6, 0.0, 3e-11), True: (2e-6, 5e-9, 2e-13)}
#: Assumed where only the device knows.
_ITERATIONS = 1 << 14


def compile_seconds(bound: BoundArtifact) -> float:
    return 0.025 + 1.5e-4 * bound.artifact.operations


def is_fusable(traced: Program) -> bool:
    if traced.is_trusted or traced.no_activate:
        return False
    kinds = [op.kind for op in itertools.islice(walk(traced.ops), 8 * MOST_OPERATIONS)]
    # A called function may name its kernel's parameters, which a join renames.
    return len(kinds) < 8 * MOST_OPERATIONS and "call" not in kinds


class Fusion:
    def __init__(self, joined: Joined, length: int, launcher: Launcher, give_up: Callable[[], None]) -> None:
        self.length, self.launcher, self._give_up = length, launcher, give_up
        self.name = joined.program.name
        self._sources, self._equal = joined.sources, joined.equal

    def values(self, values: Sequence[Values], start: int) -> Values | None:
        """From those of its launches. None if two sizes that it takes for one have come to differ."""
        flat = sum(values[start : start + self.length], ())
        for one, other in self._equal:
            if flat[one] != flat[other]:
                self._give_up()
                return None
        return tuple([flat[source] for source in self._sources])


class Fusions:
    def __init__(self, device: Device, bind: Binder) -> None:
        self._device, self.bind = device, bind
        #: By the tokens of its launches, and with what drops it when one of their kernels goes.
        self._known: dict[tuple[Token, ...], tuple[Fusion, list[Any]]] = {}
        #: The pairs of launches that gain nothing from each other.
        self._apart: set[tuple[Token, Token]] = set()
        #: Changes with `_known`.
        self.version = 0

    def repeats_that_pay(self, launches: Sequence[Queued]) -> int:
        positions = {
            position + step
            for position, (one, other) in enumerate(itertools.pairwise(launches))
            if self._may_follow(one, other)
            for step in (0, 1)
        }
        if not positions:
            return 0
        bounds = {launches[position][0] for position in positions}
        seconds = sum(self._seconds(*launches[position][:2]) for position in positions)
        # Other arrays share the code, but each set of them is joined and bound by itself.
        further = len({launches[position][3] for position in positions}) - len(bounds)
        return math.ceil(PAYING_SHARE * (sum(map(compile_seconds, bounds)) + _JOINING * further) / seconds)

    def _seconds(self, bound: BoundArtifact, values: Values) -> float:
        start, latency, rate = _RUNNING[not self._device.is_host]
        tasks, size = bound.artifact.tasks, bound.artifact.operations
        iterations = sum(
            _ITERATIONS if task.is_bounded_on_device else max(0, evaluator(task.iterations, bound.artifact)(*values))
            for task in tasks
        )
        return start * max(1, len(tasks)) + size * (latency + rate * iterations / max(1, len(tasks)))

    def _may_follow(self, one: Queued, other: Queued) -> bool:
        return one[0].may_fuse and other[0].may_fuse and one[3] != other[3] and (one[3], other[3]) not in self._apart

    def grouped(self, launches: Sequence[Queued], may_compile: bool) -> list[tuple[int, Fusion | None]]:
        """The position of each launch that stays as it is, and of the first of each fusion."""
        groups: list[tuple[int, Fusion | None]] = []
        tokens, start = tuple([launch[3] for launch in launches]), 0
        while start < len(launches):
            keys = (tokens[start:end] for end in range(min(start + _LONGEST_GROUP, len(tokens)), start + 1, -1))
            fusion = next((found[0] for key in keys if (found := self._known.get(key))), None)
            if fusion is None and may_compile:
                with compiling():
                    fusion = self._compile(launches[start : start + _LONGEST_GROUP])
            groups.append((start, fusion))
            start += fusion.length if fusion else 1
        return groups

    def _compile(self, launches: Sequence[Queued]) -> Fusion | None:
        """Takes launches from the first on, for as long as each saves a task."""
        target, parts, best, tokens = self._device.target, list[Part](), None, [launch[3] for launch in launches]

        def part(launch: Queued) -> Part:
            assert launch[0].trace
            return Part(after_stages(launch[0].trace, target, "choices")[0], launch[1])

        for length in range(2, len(launches) + 1):
            before, launch = launches[length - 2 : length]
            # A launch that comes again starts another round, and rounds are kept apart to keep the code small.
            if not self._may_follow(before, launch) or launch[3] in tokens[: length - 1] or before[0].result:
                break
            parts += [part(launch)] if parts else [part(before), part(launch)]
            if joined := join(parts):
                program = fuse(joined.program, Compilation(joined.program, target.capabilities, target.options))
                joined = joined._replace(program=program)
            apart = len((best or parts[0]).program.tasks) + len(parts[-1].program.tasks)
            if not joined or len(joined.program.tasks) >= apart:
                if best is None:
                    self._keep_apart(*tokens[:2])
                parts.pop()
                break
            best = joined
        return best and self._load(best, launches[: len(parts)])

    def _load(self, joined: Joined, launches: Sequence[Queued]) -> Fusion | None:
        key, known = tuple([launch[3] for launch in launches]), self._known

        def give_up() -> None:
            self._keep_apart(*key[:2])
            known.pop(key, None)
            self.version += 1

        try:
            executable = self._device.executable_for(joined.program)
            fusion = Fusion(joined, len(key), self.bind(executable, joined.program.trees)[1], give_up)
            values = fusion.values([launch[1] for launch in launches], 0)
            assert values is not None and len(values) == len(executable.artifact.parameters)
            fusion.launcher.prepare(values)
        except (TaichiCompilationError, TaichiRuntimeError):  # a limit of the device, which the parts are within
            self._keep_apart(*key[:2])
            return None
        if len(known) >= _MOST_FUSIONS:
            known.clear()
        known[key] = fusion, [weakref.ref(launch[0], lambda _: known.pop(key, None)) for launch in launches]
        self.version += 1
        return fusion

    def _keep_apart(self, one: Token, other: Token) -> None:
        if len(self._apart) >= 16 * _MOST_FUSIONS:
            self._apart.clear()
        self._apart.add((one, other))

    def forget(self, bound: BoundArtifact) -> None:
        for key, (_, watchers) in self._known.copy().items():
            if any(watcher() is bound for watcher in watchers):
                self._known.pop(key, None)

    def close(self) -> None:
        self._known.clear()
        del self.bind  # it leads back to the context, which could then only be freed by the garbage collector
