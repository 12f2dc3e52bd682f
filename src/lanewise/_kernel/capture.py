"""`ti.capture`: records the launches of a Python function once, and replays them without it."""

from __future__ import annotations

import contextlib
import enum
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError, TaichiSyntaxError
from .._frontend.protocols import ArrayBundle, FieldLike
from .._frontend.tracer import state
from .._runtime.context import current
from .._runtime.lock import LOCK
from .._runtime.recording import recording
from .parameters import template_key
from .placeholders import CapturedNumber
from .protocols import OwnArray
from .recordings import Recording, each_leaf

#: The sets of arguments, other than numbers, whose recordings a function keeps.
_MOST_RECORDINGS = 256
_NUMBERS = (int, float, np.integer, np.floating)
#: There is one for each position, so that a key can name it by its id.
_captured_number = functools.cache(CapturedNumber)


class Captured:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._recordings: dict[Hashable, Recording] = {}

    def __get__(self, instance: Any, owner: Any = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Captured, (self._function,)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if state.tracer:
            raise TaichiSyntaxError("A kernel cannot call a captured function.")
        if recording.recorder or recording.capturer:  # a tape, or an outer capture, has to see each call
            return self._function(*args, **named)
        numbers: list[Any] = []
        objects: list[object] = []

        def hidden(leaf: Any) -> Any:
            if not isinstance(leaf, _NUMBERS) or isinstance(leaf, bool | enum.Enum):
                return leaf
            numbers.append(leaf)
            return _captured_number(len(numbers) - 1)

        args, named = each_leaf(hidden, (args, named)) if args or named else ((), {})
        key, recordings = template_key((args, named), objects) if args or named else (), self._recordings
        with LOCK:
            if (known := recordings.get(key)) and known.is_valid:
                return known.replay(numbers)
            recordings.pop(key, None)
            new = Recording(current(), numbers, objects, lambda: recordings.pop(key, None))
        before = dict(_bindings((args, named, _named_by(self._function))))
        result = new.record(functools.partial(self._function, *args, **named))
        if any(
            before.get(path, thing) is not thing for path, thing in _bindings((args, named, _named_by(self._function)))
        ):
            raise TaichiRuntimeError(
                "This captured function leaves fields or ndarrays swapped, which its replays would not do. Swap them "
                "an even number of times, or outside it."
            )
        if len(recordings) >= _MOST_RECORDINGS:
            recordings.pop(next(iter(recordings)), None)
        recordings[key] = new
        return result


def _named_by(function: Any) -> dict[str, Any]:
    if isinstance(function, types.MethodType):
        return {**_named_by(function.__func__), "self": function.__self__}
    if not isinstance(function, types.FunctionType):
        return {}
    found = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def _bindings(thing: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The fields and ndarrays that are a few steps away, with the names on the way to each."""
    if isinstance(thing, FieldLike | OwnArray | ArrayBundle):
        yield path, thing
    elif len(path) < 5 and not callable(thing) and not isinstance(thing, types.ModuleType):
        parts = dict(enumerate(thing[:64])) if isinstance(thing, list | tuple) else getattr(thing, "__dict__", thing)
        for name, part in list(parts.items())[:256] if isinstance(parts, dict) else ():
            yield from _bindings(part, (*path, name))


_Function = TypeVar("_Function", bound=Callable[..., Any])


def capture(fn: _Function) -> _Function:
    """Its first call runs `fn` and records the launches. Later calls replay those, and run none of its Python.

    Numbers among the arguments may differ from call to call. With other fields or arrays, it records again.
    """
    if not callable(fn):
        raise TaichiRuntimeTypeError(f"ti.capture takes a function, not {type(fn).__name__}.")
    return cast(_Function, Captured(fn))
