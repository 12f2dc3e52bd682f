"""Finds what the program calls a field or an ndarray, for a message.

The name is looked up when the message is made and is kept nowhere, so it is no part of any kernel's key.
"""

from __future__ import annotations

import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .frozen import is_library
from .member_names import unhidden
from .protocols import Named
from .tracer import state

#: Of an object's attributes or a container's items.
_MOST_PARTS = 256


def _variables(frame: types.FrameType | None) -> Iterator[tuple[str, Any]]:
    """From the innermost frame outwards."""
    seen = set()
    while frame:
        if not is_library(frame.f_globals.get("__name__", "lanewise")):
            yield from list(frame.f_locals.items())
            if id(frame.f_globals) not in seen:
                seen.add(id(frame.f_globals))
                yield from list(frame.f_globals.items())
        frame = frame.f_back


def _parts(name: str, thing: Any) -> Iterator[tuple[str, Any]]:
    """It runs none of the program's code."""
    kind = type(thing)
    if issubclass(kind, Named):
        yield from ((name + suffix, part) for suffix, part in kind._named_parts(unhidden(thing)))
    elif kind in (list, tuple, dict):
        items = thing.items() if kind is dict else enumerate(thing)
        for key, part in list(itertools.islice(items, _MOST_PARTS)):
            if type(key) in (int, str):
                yield f"{name}[{key!r}]", part
    elif getattr(kind, "_data_oriented", False) is True or name == "self":
        attributes = list(getattr(thing, "__dict__", {}).items())[:_MOST_PARTS]
        yield from ((f"{name}.{key}", part) for key, part in attributes)


def find_name(matches: Callable[[Any], bool], frame: types.FrameType | None = None) -> str | None:
    """The shortest way from a variable to a field or an ndarray that `matches`, such as `x` or `self.grid.mass`."""
    level = [(name, thing) for name, thing in _variables(frame or sys._getframe()) if not str(name).startswith("_")]
    for _ in range(4):
        for name, thing in level:
            if issubclass(type(thing), Named) and matches(unhidden(thing)):
                return name
        level = list(itertools.islice((part for one in level for part in _parts(*one)), 64 * _MOST_PARTS))
    return None


def name_of(thing: Named) -> str | None:
    """The one that it was declared with, or else the kernel's for it, or else that of a variable or an attribute."""
    thing = unhidden(thing)
    declared = thing._declared_name()
    found = (state.tracer and state.tracer.frozen.name_of(thing)) or find_name(lambda other: other is thing)
    return found if found and (not declared or found.endswith(f".{declared}")) else declared  # as a member's does


def called(thing: Named, kind: str = "field") -> str:
    """For the start of a sentence: "The field x", or "This field"."""
    return f"The {kind} {name}" if (name := name_of(thing)) else f"This {kind}"
