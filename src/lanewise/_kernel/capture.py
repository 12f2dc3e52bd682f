"""`ti.capture`: records the launches of a Python function once, and replays them without it."""

from __future__ import annotations

import enum
import functools
import pickle
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from .._devices.interface import Values
from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError, TaichiSyntaxError
from .._frontend.argpacks import ArgPack
from .._frontend.tracer import state
from .._frontend.values import mapped
from .._runtime.commands import BoundArtifact, Command, Launch, Queued, Read, ReadScalars, Write
from .._runtime.context import Context, current
from .._runtime.lock import LOCK
from .._runtime.recording import recording
from .._runtime.sequences import LONGEST_BATCH, Token
from .._runtime.stream import Stream
from .parameters import template_key
from .placeholders import Hole, Placeholder, refuse_use

#: The sets of arguments, other than numbers, whose recordings a function keeps.
_MOST_RECORDINGS = 16
#: The most launches in one batch on a GPU. On the CPU, Ctrl-C would have to wait for them all.
_LONGEST_GPU_BATCH = 512
_NUMBERS = (int, float, np.integer, np.floating)


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """As `mapped`, and through argpacks too."""

    def leaf(part: Any) -> Any:
        return ArgPack(**_each(function, dict(vars(part)))) if isinstance(part, ArgPack) else function(part)

    return mapped(leaf, value)


def _filled(arguments: Sequence[Any], numbers: Sequence[Any]) -> tuple[Any, ...]:
    return _each(lambda leaf: numbers[leaf.position] if isinstance(leaf, Placeholder) else leaf, tuple(arguments))


class _Launches:
    """Consecutive launches, which the device gets as one batch."""

    def __init__(self) -> None:
        self.queued: list[Queued] = []
        #: By the position of each launch that has holes or a seed: its values without the seed.
        self._open: dict[int, Values] = {}
        self._is_seeded, self._numbers = False, b""

    def add(self, bound: BoundArtifact, values: Values, arguments: Sequence[Any], token: Token) -> None:
        if bound.artifact.is_seeded or Hole in map(type, values):
            self._open[len(self.queued)] = values
            self._is_seeded |= bound.artifact.is_seeded
        self.queued.append((bound, values, arguments, token))

    def __call__(self, stream: Stream, numbers: Sequence[Any]) -> None:
        if self._open and ((bits := pickle.dumps(numbers)) != self._numbers or self._is_seeded):
            self._numbers = b""
            for position, template in self._open.items():
                bound, _, arguments, token = self.queued[position]
                values = [one.convert(numbers[one.position]) if type(one) is Hole else one for one in template]
                if bound.artifact.is_seeded:
                    values.append(stream.random.next())
                self.queued[position] = bound, tuple(values), arguments, token
            self._numbers = bits
        stream.queue.run_now(self.queued)


class _Recording:
    """While it is made, it is the stream's `Capturer`, and also runs what it records."""

    def __init__(self, context: Context, numbers: Sequence[Any]) -> None:
        self._stream, self._numbers = context.stream, numbers
        self._steps: list[Callable[[Stream, Sequence[Any]], Any]] = []
        self._bounds: set[BoundArtifact] = set()
        self._is_released = False
        #: The objects that its key names by their ids, and what the function gave.
        self.kept: Any = None
        self.result: Any = None
        context.dependents.add(self)

    def release(self, reason: str) -> None:
        self._steps, self._bounds, self._is_released, self.kept = [], set(), True, None

    @property
    def is_valid(self) -> bool:
        return not self._is_released and not any(bound.is_released for bound in self._bounds)

    def replay(self, numbers: Sequence[Any]) -> Any:
        for step in self._steps:
            step(self._stream, numbers)
        return self.result

    @contextmanager
    def capturing(self, capturer: _Recording | None) -> Iterator[None]:
        earlier, self._stream.capturer = self._stream.capturer, capturer
        try:
            yield
        finally:
            self._stream.capturer = earlier

    def refuse(self, what: str) -> NoReturn:
        raise TaichiRuntimeError(
            f"A captured function cannot {what}, since its Python does not run again. Do that outside it."
        )

    def submit(self, command: Command) -> Any:
        if isinstance(command, Launch):
            return self.launch(command.bound.kernel(), command.arguments)
        if isinstance(command, Read | ReadScalars):
            self.refuse("read a field or an ndarray")
        if isinstance(command, Write):
            self.refuse("copy an array from the host")
        self._steps.append(lambda stream, _: stream.submit(command))
        with self.capturing(None):
            return self._stream.submit(command)

    def launch(self, kernel: Any, arguments: Sequence[Any]) -> None:
        arguments, actual = _each(lambda leaf: leaf, tuple(arguments)), _filled(arguments, self._numbers)
        with self.capturing(None):
            key, prepared, call = kernel._prepare(arguments)
            if key != kernel._prepare(actual)[0]:  # a placeholder was passed as a template
                refuse_use()
            bound = kernel._find(actual)[0].bound
            if bound.result:
                self.refuse(f"take the result of the kernel {kernel.__name__}")
            kernel._launch(actual, None)
        self._bounds.add(bound)
        if (token := call.token(bound)) is None:
            self._steps.append(lambda _, numbers: kernel._launch(_filled(arguments, numbers), None))
            return
        last, longest = self._steps and self._steps[-1], _LONGEST_GPU_BATCH
        if not isinstance(last, _Launches) or len(last.queued) >= (LONGEST_BATCH if call.device.is_host else longest):
            self._steps.append(last := _Launches())
        values = [value for one, argument in zip(kernel._parameters, prepared) for value in one.values(argument)]
        last.add(bound, tuple(values), arguments, token)


class Captured:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._name = function, ""
        self._recordings: dict[Hashable, _Recording] = {}

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: Any = None) -> Captured:
        """Each instance gets recordings of its own, which go when it does."""
        if instance is None:
            return self
        return vars(instance).setdefault(self._name, Captured(types.MethodType(self._function, instance)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Captured, (self._function,)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if state.tracer:
            raise TaichiSyntaxError("A kernel cannot call a captured function.")
        numbers: list[Any] = []

        def hidden(leaf: Any) -> Any:
            if not isinstance(leaf, _NUMBERS) or isinstance(leaf, bool | enum.Enum):
                return leaf
            numbers.append(leaf)
            return _placeholder(len(numbers) - 1)

        with LOCK:
            context = current()
            if recording.recorder or context.stream.capturer:  # a tape, or an outer capture, has to see each call
                return self._function(*args, **named)
            objects: list[object] = []
            args, named = _each(hidden, (args, named)) if args or named else ((), {})
            key = template_key((args, named), objects) if args or named else ()
            if (known := self._recordings.get(key)) and known.is_valid:
                return known.replay(numbers)
            self._recordings.pop(key, None)
            new = _Recording(context, numbers)
            with new.capturing(new):
                new.result, new.kept = self._function(*args, **named), objects
            if len(self._recordings) >= _MOST_RECORDINGS:
                del self._recordings[next(iter(self._recordings))]
            self._recordings[key] = new
            return new.result


#: There is one for each position, so that a key can name it by its id.
_placeholder = functools.cache(Placeholder)


def capture(fn: Callable[..., Any]) -> Captured:
    """Its first call runs `fn` and records the launches. Later calls replay those, and run none of its Python.

    Numbers among the arguments may differ from call to call. With other fields or arrays, it records again.
    """
    if not callable(fn):
        raise TaichiRuntimeTypeError(f"ti.capture takes a function, not {type(fn).__name__}.")
    return Captured(fn)
