"""Ndarrays that a kernel reaches through a template, as in `self.positions`.

Only tracing shows which they are. A trace notes the path to each, and is then done again with them as further array
arguments. Every call follows the paths anew, so a member may be replaced between calls.
"""

from __future__ import annotations

import contextlib
import operator
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from .._errors import TaichiSyntaxError
from .._frontend.arrays import TracedArray
from .._frontend.protocols import ArrayBundle, HoldsArrays, InTree, MemberFinder
from .._frontend.source import Source
from .._frontend.values import NUMBERS, Compound
from .._ir.dtypes import DType
from .protocols import OwnArray

#: From the template: each step is a function, and the name or the index that it takes.
Path = tuple[tuple[Callable[[Any, Any], Any], Hashable], ...]
#: What a step raises for an object that is not like the one in which the path was found.
DEAD_ENDS = (AttributeError, LookupError, NameError, TypeError)
#: A longer global list is taken for a table of numbers, and not searched.
_MOST_CAPTURED_ITEMS = 256
_HOLD_NO_ARRAYS = (*NUMBERS, str, types.NoneType, DType, Compound, InTree, type, types.ModuleType, types.MethodType)


class MembersFound(Exception):
    """The trace has found new paths, and has to be done again."""


def part_of(bundle: ArrayBundle, name: str) -> Any:
    return bundle._arrays[name]


def _looked_up(_: object, variable: Any) -> Any:
    source, name = variable
    return source.lookup(name)


def _is_container(value: Any) -> bool:
    return type(value) in (list, tuple, dict) or (isinstance(value, tuple) and hasattr(value, "_make"))


def identity(holder: Any) -> Any:
    """Of what a path leads through. An object's other attributes are compiled in, so another needs its own code."""
    if isinstance(holder, ArrayBundle):
        return type(holder), holder._kind
    if _is_container(holder):
        return type(holder), tuple(holder) if type(holder) is dict else len(holder)
    return id(holder)


def name_of(path: Path) -> str:
    return "".join(_step_name(*step) for step in path)


def _step_name(step: Callable[[Any, Any], Any], key: Any) -> str:
    return key[1] if step is _looked_up else f"[{key!r}]" if step is operator.getitem else f".{key}"


@dataclass
class Paths:
    """Those that the traces of one template parameter have found."""

    #: Each comes after the shorter ones that it goes on from.
    all: dict[Path, None] = field(default_factory=dict)
    to_arrays: set[Path] = field(default_factory=set)
    #: The arrays whose shape the kernel names. As with a field, that is compiled in.
    to_shapes: set[Path] = field(default_factory=set)
    #: Changes whenever they do.
    version: int = 0

    def add(self, path: Path, *kinds: set[Path]) -> bool:
        """Whether it is new."""
        if (path in self.all or not path) and all(path in kind for kind in kinds):
            return False
        for kind in kinds:
            kind.add(path)
        self.all = self.all | dict.fromkeys(path[:end] for end in range(1, len(path) + 1))
        self.version += 1
        return True

    def clear(self) -> None:
        if self.all:
            self.all, self.to_arrays, self.to_shapes = {}, set(), set()
            self.version += 1

    def follow(self, template: Any) -> Followed:
        """What an earlier `Followed` has found stays as it was."""
        version = self.version
        found: dict[Path, Any] = dict(template.found) if isinstance(template, Followed) else {(): template}
        for path in self.all:
            if path not in found:
                with contextlib.suppress(*DEAD_ENDS):
                    step, key = path[-1]
                    found[path] = step(found[path[:-1]], key)
        return Followed(found, version)


@dataclass
class Followed:
    """A template, with where its paths led at one moment. A kernel takes it in place of the template."""

    found: dict[Path, Any]
    #: That of the paths.
    version: int = 0
    #: For those that led to arrays, once a call has prepared them.
    views: dict[Path, Any] = field(default_factory=dict)

    @property
    def _data_oriented(self) -> bool:
        return bool(getattr(self.found[()], "_data_oriented", False))


class MemberArray(TracedArray):
    def __init__(self, array: TracedArray, shape: Callable[[], tuple[int, ...]]) -> None:
        super().__init__(array._place, array.element_shape, array._grad and MemberArray(array._grad, shape))
        self._shape = shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape()


@dataclass(eq=False)
class Root:
    """One template argument during a trace."""

    paths: Paths
    followed: Followed
    declared: dict[Path, TracedArray]
    #: Gives a stand-in for an array that is not an argument yet.
    declare: Callable[[Path, OwnArray], TracedArray]


class MemberTrace(MemberFinder):
    def __init__(self) -> None:
        #: By each object's id, all the ways by which it has been reached.
        self._ways: dict[int, list[tuple[Root, Path]]] = {}
        #: What each path has led to, and what the kernel sees in its place.
        self._seen: dict[tuple[Root, Path], tuple[Any, Any]] = {}
        self._arrays: list[tuple[Root, Path]] = []
        self._has_news = False
        #: That of globals and closures' variables.
        self.captured_root: Root | None = None

    def captured(self, source: Source, name: str, value: Any) -> None:
        if self.captured_root:
            self.adopt(self.captured_root, ((_looked_up, (source, name)),), value, takes_arrays=False)

    def member(self, owner: Any, name: str, value: Any) -> Any:
        if id(owner) not in self._ways:
            return value
        root, path = min(self._ways[id(owner)], key=lambda way: way[0] is self.captured_root)
        takes_arrays = root is not self.captured_root or isinstance(owner, HoldsArrays)
        return self.adopt(root, (*path, (getattr, name)), value, takes_arrays=takes_arrays)

    def adopt(
        self, root: Root, path: Path, value: Any, enclosing: tuple[int, ...] = (), takes_arrays: bool = True
    ) -> Any:
        """What the kernel sees of the value at a path."""
        if isinstance(value := root.followed.found.get(path, value), _HOLD_NO_ARRAYS) or id(value) in enclosing:
            return value
        if not takes_arrays and (
            isinstance(value, OwnArray | ArrayBundle) or (_is_container(value) and len(value) > _MOST_CAPTURED_ITEMS)
        ):
            return value
        if (root, path) in self._seen:
            first, seen = self._seen[root, path]
            return value if seen is first else seen
        seen = value
        if isinstance(value, OwnArray):
            seen = self._array(root, path, value)
        elif isinstance(value, ArrayBundle):
            parts = value._arrays.items()
            seen = value._traced({name: self.adopt(root, (*path, (part_of, name)), one) for name, one in parts})
        elif _is_container(value):
            items, enclosing = value if type(value) is dict else dict(enumerate(value)), (*enclosing, id(value))
            new = {
                key: self.adopt(root, (*path, (operator.getitem, key)), one, enclosing, takes_arrays)
                for key, one in items.items()
            }
            if any(new[key] is not one for key, one in items.items()):
                seen = new if type(value) is dict else getattr(value, "_make", type(value))(new.values())
        else:
            self._ways.setdefault(id(value), []).append((root, path))
        self._seen[root, path] = value, seen
        return seen

    def _array(self, root: Root, path: Path, array: Any) -> MemberArray:
        paths = root.paths
        self._arrays.append((root, path))
        paths.add(path, paths.to_arrays)
        self._has_news |= paths.version != root.followed.version  # another thread may have found it, too
        if path not in root.declared and not self._has_news:
            raise TaichiSyntaxError(f"{name_of(path)} is an ndarray only some of the time. Pass it as an argument.")

        def shape() -> tuple[int, ...]:
            self._has_news |= paths.add(path, paths.to_shapes)
            return array.shape

        return MemberArray(root.declared.get(path) or root.declare(path, array), shape)

    def finish(self) -> None:
        # An object with two names is one only for now, so the key must have both.
        pending = list(self._arrays)
        done = set(pending)
        while pending:
            root, path = pending.pop()
            self._has_news |= root.paths.add(path)
            others = {(root, path[:-1]), *self._ways.get(id(self._seen[root, path][0]), ())} - done
            pending += sorted(others, key=lambda way: name_of(way[1]))
            done |= others
        self._seen.clear()  # or a cycle would keep the arrays until Python's garbage collector runs
        if self._has_news:
            raise MembersFound
