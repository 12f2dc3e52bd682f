"""Structs: values with named members, and perhaps methods."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from .._errors import TaichiTypeError
from .matrix import Matrix
from .values import Compound, Operand, Ref, describe, leaves, load
from .variables import assign


def _member(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return Matrix(value)
    return Struct(value) if isinstance(value, dict) else load(value)


class Struct(Compound, Operand):
    """`ti.Struct(mass=1.0, at=ti.Vector([0, 0]))`, or the same from a dict."""

    __slots__ = ("_members", "_type")
    _members: MutableMapping[str, Any]
    _type: Any

    def __init__(self, members: dict[str, Any] | None = None, /, **named: Any) -> None:
        self._members = {name: _member(value) for name, value in (named if members is None else members).items()}
        self._type = None

    @staticmethod
    def _of(members: MutableMapping[str, Any], struct_type: Any) -> Struct:
        result = Struct()
        result._members, result._type = members, struct_type
        return result

    def __reduce__(self) -> tuple:
        return Struct._of, (load(self)._members, self._type)

    def _parts(self) -> Sequence[Any]:
        return list(self._members.values())

    def _like(self, parts: list[Any]) -> Struct:
        return Struct._of(dict(zip(self._members, parts)), self._type)

    def _matched(self, other: Any) -> Sequence[Any]:
        members = other._members if isinstance(other, Struct) else other
        if not isinstance(members, Mapping | Compound | list | tuple):
            return [other] * len(self._members)
        if not isinstance(members, Mapping) or members.keys() != self._members.keys():
            raise TaichiTypeError(f"The members do not match: {describe(self)} and {describe(other)}.")
        return [members[name] for name in self._members]

    def _description(self) -> str:
        return f"a struct of {', '.join(self._members)}"

    @property
    def keys(self) -> list[str]:
        return list(self._members)

    @property
    def entries(self) -> MutableMapping[str, Any]:
        return self._members

    @property
    def methods(self) -> dict[str, Any]:
        return self._type.methods if self._type else {}

    @property
    def items(self) -> Any:
        return self._members.items()

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Any:
        return iter(self._members.values())

    def __getitem__(self, name: str) -> Any:
        if name not in self._members:
            raise KeyError(f"{describe(self).capitalize()} has no member {name!r}.")
        return self._members[name]

    def __setitem__(self, name: str, value: Any) -> None:
        old = self[name]
        if isinstance(next(leaves(old), None), Ref):
            assign(old, value)
        elif isinstance(old, Matrix):
            old.fill(value)
        elif isinstance(old, Struct):
            for inner, part in zip(old.keys, old._matched(value)):
                old[inner] = part
        else:
            self._members[name] = self._type._convert_member(name, value) if self._type else value

    def __getattribute__(self, name: str) -> Any:
        # A member may be called `keys` or `items`.
        if name not in Struct.__slots__ and name in (members := object.__getattribute__(self, "_members")):
            return members[name]
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name not in Struct.__slots__ and self._type and name in self._type.methods:
            method = self._type.methods[name]
            return method.__get__(self, Struct) if hasattr(method, "__get__") else method
        raise AttributeError(f"This struct has no member {name!r}. It has: {', '.join(self._members)}.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Struct.__slots__:
            object.__setattr__(self, name, value)
        elif name in self._members:
            self[name] = value
        else:
            raise AttributeError(f"This struct has no member {name!r}. It has: {', '.join(self._members)}.")

    def fill(self, val: Any) -> None:
        for name in self._members:
            self[name] = val

    def to_dict(self, include_methods: bool = False, include_ndim: bool = False) -> dict[str, Any]:
        """The members alone. The options ask Taichi for its internals, and do nothing."""
        return {
            name: value.to_dict()
            if isinstance(value, Struct)
            else value.to_list()
            if isinstance(value, Matrix)
            else value
            for name, value in self._members.items()
        }

    def __repr__(self) -> str:
        return str(self.to_dict())
