"""What one call of a captured function did to the device."""

from __future__ import annotations

import pickle
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from .._devices.interface import Values
from .._errors import TaichiRuntimeError
from .._frontend.argpacks import ArgPack
from .._frontend.frozen import Frozen, definitions
from .._frontend.values import mapped
from .._runtime.arrays import Copied
from .._runtime.commands import BoundArtifact, Command, Launch, Queued, Read, ReadScalars, Write
from .._runtime.context import Context
from .._runtime.lock import LOCK
from .._runtime.queue import SLOW_LAUNCH
from .._runtime.recording import recording
from .._runtime.sequences import Token
from .._runtime.stream import Stream
from .members import Followed
from .placeholders import CapturedNumber, Hole, refuse_use
from .protocols import OwnArray

_LONGEST_BATCH = 512


def each_leaf(function: Callable[[Any], Any], value: Any) -> Any:
    """As `mapped`, and through argpacks and what templates lead to."""

    def leaf(part: Any) -> Any:
        if type(part) is Followed:
            return Followed({path: function(found) for path, found in part.found.items()})
        return ArgPack(**each_leaf(function, dict(vars(part)))) if isinstance(part, ArgPack) else function(part)

    return mapped(leaf, value)


class _Argument(weakref.ref):
    """Stands for an argument of the captured function, which a recording must not keep alive."""


def _filled(value: Any, numbers: Sequence[Any]) -> Any:
    def actual(leaf: Any) -> Any:
        return numbers[leaf.position] if type(leaf) is CapturedNumber else leaf() if type(leaf) is _Argument else leaf

    return each_leaf(actual, value)


class _Launches:
    """Consecutive launches, which the device gets as one batch."""

    def __init__(self) -> None:
        self.queued: list[Queued] = []
        #: What they took when they were recorded, if the device is the host.
        self.seconds = 0.0
        #: By the position of each launch that has holes or a seed: its values without the seed.
        self._open: dict[int, Values] = {}
        self._is_seeded, self._numbers = False, b""

    def add(self, bound: BoundArtifact, values: Values, kept: Sequence[Any], token: Token) -> None:
        if bound.artifact.is_seeded or Hole in map(type, values):
            self._open[len(self.queued)] = values
            self._is_seeded |= bound.artifact.is_seeded
        self.queued.append((bound, values, kept, token))

    def __call__(self, stream: Stream, numbers: Sequence[Any]) -> None:
        if self._open and ((bits := pickle.dumps(numbers)) != self._numbers or self._is_seeded):
            self._numbers = b""
            for position, template in self._open.items():
                bound, _, kept, token = self.queued[position]
                values = [one.convert(numbers[one.position]) if type(one) is Hole else one for one in template]
                if bound.artifact.is_seeded:
                    values.append(stream.random.next())
                self.queued[position] = bound, tuple(values), kept, token
            self._numbers = bits
        stream.queue.run_now(self.queued)


class Recording:
    """While it is made, it is the thread's `Capturer`, and also runs what it records."""

    def __init__(
        self, context: Context, numbers: Sequence[Any], objects: Sequence[Any], drop: Callable[[], Any]
    ) -> None:
        """`objects` are the arguments that its key names by their ids. It calls `drop` once it is of no use."""
        self._stream, self._numbers, self._drop = context.stream, numbers, drop
        self._steps: list[Callable[[Stream, Sequence[Any]], Any]] = []
        self._bounds: set[BoundArtifact] = set()
        self._frozen: set[Frozen] = set()
        self._definitions = definitions.count
        #: Each ndarray with its summary, which changes when its gradient is replaced.
        self._arrays: dict[int, tuple[Any, Any]] = {}
        self._arguments = {
            id(one): _Argument(one, lambda _: drop()) if type(one).__weakrefoffset__ else one for one in objects
        }
        self._result, self._is_released = None, False
        context.recordings.add(self)

    def release(self, reason: str) -> None:
        self._is_released = True
        self._drop()

    @property
    def is_valid(self) -> bool:
        if self._is_released or any(bound.is_released for bound in self._bounds):
            return False
        if self._definitions != definitions.count:
            if any(frozen.is_outdated() for frozen in self._frozen):
                return False
            self._definitions = definitions.count
        return all(_filled(one, ())._summary is was for one, was in self._arrays.values())

    def record(self, function: Callable[[], Any]) -> Any:
        with LOCK:
            self._stream.captures += 1
        try:
            with self._capturing(self):
                self._result = self._stored(function())
        finally:
            with LOCK:
                self._stream.captures -= 1
        return _filled(self._result, self._numbers)

    def replay(self, numbers: Sequence[Any]) -> Any:
        for step in self._steps:
            step(self._stream, numbers)
        return None if self._result is None else _filled(self._result, numbers)

    def _stored(self, value: Any) -> Any:
        """A copy, since the function may go on to change a list or a vector."""
        return each_leaf(lambda leaf: self._arguments.get(id(leaf), leaf), value)

    @contextmanager
    def _capturing(self, capturer: Recording | None) -> Iterator[None]:
        earlier, recording.capturer = recording.capturer, capturer
        try:
            yield
        finally:
            recording.capturer = earlier

    def refuse(self, what: str) -> NoReturn:
        raise TaichiRuntimeError(
            f"A captured function cannot {what}, since its Python does not run again. Do that outside it."
        )

    def submit(self, command: Command) -> Any:
        if isinstance(command, Launch):
            kernel = command.bound.owner().kernel()
            return self.launch(kernel, command.arguments[: len(kernel._parameters)])
        if isinstance(command, Read | ReadScalars):
            self.refuse("read a field or an ndarray")
        if isinstance(command, Write):
            self.refuse("copy an array from the host")
        self._steps.append(lambda stream, _: stream.submit(command))
        with self._capturing(None):
            return self._stream.submit(command)

    def launch(self, kernel: Any, arguments: Sequence[Any]) -> None:
        leaves: list[Any] = []
        each_leaf(leaves.append, tuple(arguments))
        actual = _filled(tuple(arguments), self._numbers)
        with self._capturing(None):
            if kernel._prepare(arguments)[0] != kernel._prepare(actual)[0]:  # a number was passed as a template
                refuse_use()
            found = kernel._find(actual)[0]
            _, prepared, call = kernel._prepare(arguments)  # with the member arrays that a trace may have found
            stored = self._stored(tuple([one.snapshot(arg) for one, arg in zip(kernel._parameters, arguments)]))
            self._refuse_results(kernel, found, [view.owner for _, view in call.arrays])
            begin = time.perf_counter()
            kernel._launch(actual, None)
            if call.device.is_host:
                self._stream.report()
        self._bounds.add(bound := found.bound)
        self._frozen.add(found.watch.frozen)
        members = [found for one in prepared if type(one) is Followed for found in one.found.values()]
        arrays = [one for one in (*leaves, *members) if isinstance(one, OwnArray)]
        self._arrays |= {id(one): (self._stored(one), one._summary) for one in arrays}
        # A NumPy array that stands for a vector is read again at each replay.
        if (token := call.token(bound)) is None or any(isinstance(leaf, np.ndarray) for leaf in leaves):
            self._steps.append(lambda _, numbers: kernel._launch(_filled(stored, numbers), None))
            return
        last = self._steps and self._steps[-1]
        if not isinstance(last, _Launches) or len(last.queued) >= _LONGEST_BATCH or last.seconds > SLOW_LAUNCH:
            self._steps.append(last := _Launches())  # Ctrl-C has to wait for a whole batch
        values = [value for one, argument in zip(kernel._all_parameters, prepared) for value in one.values(argument)]
        last.add(bound, tuple(values), (stored, call.arrays), token)
        last.seconds += time.perf_counter() - begin if call.device.is_host else 0

    def _refuse_results(self, kernel: Any, found: Any, owners: Sequence[Any]) -> None:
        if found.bound.result:
            self.refuse(f"take the result of the kernel {kernel.__name__}")
        for owner, is_written in zip(owners, found.bound.writes):
            array = owner.array if type(owner) is Copied else owner
            if is_written and type(array) is np.ndarray and id(array) not in self._arguments:
                self.refuse("read a field, or let a kernel write a NumPy array that is not among its own arguments")
