"""The Python values that a trace has compiled in, so that a later launch can tell whether they have changed.

Each is kept as a way to read it again and a fingerprint. Neither keeps a field or a template argument alive.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
import types
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._ir.dtypes import DType
from .protocols import HoldsArrays, InTree, Plain

#: Of a list, a dict or an array. A change beyond them goes unnoticed.
_MOST_ITEMS = 64
_CONTAINERS = (list, tuple, dict)
_BY_VALUE = (int, str, bytes, type(None), DType, enum.Enum, range)
_GONE = (AttributeError, LookupError, TypeError, ValueError)
#: Nobody assigns to their attributes.
_SETTLED_PACKAGES = ("lanewise", "numpy", "math")


def is_library(module: object) -> bool:
    """Whether a module of this name is part of lanewise. The examples count as programs."""
    return f"{module}.".startswith("lanewise.") and not str(module).startswith("lanewise._examples")


class Watcher(Protocol):
    def _look_again(self) -> None:
        """Compare the frozen values at the next launch."""


class _Definitions:
    """Counts the functions that programs have defined for kernels to call."""

    def __init__(self) -> None:
        self.count = 0
        self.watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()

    def add(self) -> int:
        self.count += 1
        self.alert()
        return self.count

    def alert(self) -> None:
        while self.watchers:
            self.watchers.pop()._look_again()


definitions = _Definitions()


class Defined:
    """A function that kernels call."""

    #: Its place among the `definitions`, or 0 for one of the library.
    _definition_number = 0


class _Function(NamedTuple):
    number: int
    name: str


def _fingerprint(value: Any, depth: int = 0) -> Hashable:
    if isinstance(value, float | np.number | np.bool_):
        return value.item() if isinstance(value, np.integer | np.bool_) else repr(complex(value))  # NaN equals itself
    if isinstance(value, _BY_VALUE):
        return value
    if isinstance(value, types.MethodType):
        return _fingerprint(value.__func__)
    if isinstance(value, Defined):
        return _Function(value._definition_number, getattr(value, "__qualname__", ""))
    if isinstance(value, np.ndarray):
        return value.shape, value.flat[:_MOST_ITEMS].tobytes()
    parts = type(value)._plain(value) if isinstance(value, Plain) else value
    if isinstance(parts, _CONTAINERS) and depth < 3:
        items = itertools.islice(parts.values() if isinstance(parts, dict) else parts, _MOST_ITEMS)
        return len(parts), *[_fingerprint(item, depth + 1) for item in items]
    return None if isinstance(value, Plain) else ("object", id(value))


def _functions(fingerprint: Any) -> list[_Function]:
    if isinstance(fingerprint, _Function):
        return [fingerprint]
    return [one for part in fingerprint for one in _functions(part)] if type(fingerprint) is tuple else []


@dataclass(eq=False)
class Binding:
    #: As the kernel spells it, such as `self.dt`.
    name: str
    read: Callable[[], Any]
    is_field: bool = False
    is_function: bool = False
    fingerprint: Hashable = None

    def present(self) -> Hashable:
        """The old fingerprint if the name is gone, since the program then cannot mean another value."""
        try:
            return _fingerprint(self.read())
        except _GONE:
            return self.fingerprint


def _step(step: Callable[[Any, Any], Any], read: Callable[[], Any], key: Any) -> Any:
    return step(read(), key)


def _is_stored(owner: Any, name: str) -> bool:
    """A property is not, and reading it again would run the program's code."""
    found = next((vars(base)[name] for base in type(owner).__mro__ if name in vars(base)), None)
    if hasattr(type(found), "__get__") and not isinstance(found, Defined | types.MemberDescriptorType | staticmethod):
        return False
    return found is not None or name in getattr(owner, "__dict__", ())


def _has_settings(owner: Any) -> bool:
    if isinstance(owner, types.ModuleType):
        return owner.__name__.partition(".")[0] not in _SETTLED_PACKAGES or "._examples" in owner.__name__
    module = owner.__module__ if isinstance(owner, type) else type(owner).__module__
    return not (is_library(module) or module in ("builtins", "numpy"))


class Frozen:
    """It takes notes during a trace, and answers questions after `finish`."""

    def __init__(self) -> None:
        self._bindings: list[Binding] = []
        self._noted: dict[Hashable, Binding] = {}
        #: By its id: each object, which is kept so that the id stays its own, and the last way to it.
        self._ways: dict[int, tuple[Any, Binding]] = {}
        #: Those of which only parts are read. Another object with the same parts would do as well.
        self._holders: set[int] = set()
        self._values: dict[Binding, int] = {}
        self._definitions, self._is_outdated = definitions.count, False

    def _note(self, key: Hashable, name: str, read: Callable[[], Any], value: Any) -> None:
        if (binding := self._noted.get(key)) is None:
            binding = self._noted[key] = Binding(name, read, isinstance(value, InTree), isinstance(value, Defined))
            self._values[binding] = id(value)
        self._ways[id(value)] = value, binding
        if isinstance(value, HoldsArrays):  # each call follows its name
            self._holders.add(id(value))

    def variable(self, name: str, home: dict[str, Any] | types.CellType, value: Any) -> None:
        """A global, or a variable of an enclosing function."""
        if isinstance(home, dict):
            self._note((id(home), name), name, functools.partial(operator.getitem, home, name), value)
        else:
            self._note(id(home), name, functools.partial(getattr, home, "cell_contents"), value)

    def attribute(self, owner: Any, spelling: Callable[[], str], name: str, value: Any) -> None:
        if type(owner) in _CONTAINERS:  # a method, which may well change it
            self._holders.add(id(owner))
        elif _has_settings(owner):
            self._holders.add(id(owner))
            if _is_stored(owner, name):
                self._part(owner, spelling, getattr, name, f".{name}", value)

    def item(self, owner: Any, index: Any, value: Any) -> None:
        if type(owner) in _CONTAINERS and type(index) in (int, str) and id(owner) in self._ways:
            self._holders.add(id(owner))
            self._part(owner, str, operator.getitem, index, f"[{index!r}]", value)

    def _part(self, owner: Any, spelling: Callable[[], str], step: Any, key: Any, suffix: str, value: Any) -> None:
        if id(owner) not in self._ways:  # a template argument
            if not type(owner).__weakrefoffset__:
                return
            self._ways[id(owner)] = owner, Binding(spelling(), weakref.ref(owner))
        way = self._ways[id(owner)][1]
        self._note((way, key), way.name + suffix, functools.partial(_step, step, way.read, key), value)

    def name_of(self, thing: object) -> str | None:
        """During the trace."""
        return self._ways[id(thing)][1].name if id(thing) in self._ways else None

    def finish(self) -> None:
        for binding, value in self._values.items():
            if value not in self._holders and not isinstance(self._ways[value][0], types.ModuleType):
                binding.fingerprint = binding.present()
                self._bindings.append(binding)
        self._noted, self._ways, self._holders, self._values = {}, {}, set(), {}

    def __len__(self) -> int:
        return len(self._bindings)

    def is_outdated(self) -> bool:
        """Whether a function that it calls has been defined again. That depends on no clock, unlike the warnings."""
        if self._definitions != definitions.count:
            before, self._definitions = self._definitions, definitions.count
            for binding in self._bindings:
                pairs = zip(_functions(binding.fingerprint), _functions(binding.present()))
                self._is_outdated |= any(new.number > before and new != old for old, new in pairs)
        return self._is_outdated

    def changed(self) -> list[Binding]:
        """Each is given once."""
        found = [one for one in self._bindings if one.present() != one.fingerprint]
        if found:
            self._bindings = [one for one in self._bindings if one not in found or _functions(one.fingerprint)]
        return found
