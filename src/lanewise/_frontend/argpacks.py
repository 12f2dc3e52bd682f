"""Several kernel arguments under one name."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .._errors import TaichiSyntaxError, TaichiTypeError
from .annotations import converted, is_value_type
from .struct import Struct
from .type_hints import language_type
from .values import Compound, describe


class ArgPack(SimpleNamespace, Compound):
    """Several arguments of a kernel under one name. A type from `ti.types.argpack` makes it."""

    def __getattribute__(self, name: str) -> Any:
        # Python would put a property such as `keys` before a member of that name.
        members = super().__getattribute__("__dict__")
        return members[name] if name in members else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def _parts(self) -> list[Any]:
        return list(vars(self).values())

    def _like(self, parts: list[Any]) -> ArgPack:
        return ArgPack(**dict(zip(vars(self), parts)))

    def _matched(self, other: Any) -> list[Any]:
        if not isinstance(other, ArgPack) or vars(other).keys() != vars(self).keys():
            raise TaichiTypeError(f"The members do not match: {describe(self)} and {describe(other)}.")
        return [other[name] for name in vars(self)]

    def _description(self) -> str:
        return f"an argpack of {', '.join(vars(self))}"

    def __len__(self) -> int:
        return len(vars(self))

    @property
    def keys(self) -> list[str]:
        """The names of the members."""
        return list(vars(self))

    @property
    def items(self) -> Any:
        """Each member's name with its value."""
        return vars(self).items()

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def to_dict(self) -> dict[str, Any]:
        """The members by name. Inner packs and structs become dicts too."""
        return {name: _plain(value) for name, value in vars(self).items()}


def _plain(value: Any) -> Any:
    """`to_dict` is called through the class, since a member of that name would hide it."""
    if isinstance(value, Struct):
        return Struct.to_dict(value)
    return ArgPack.to_dict(value) if isinstance(value, ArgPack) else value


class ArgPackType:
    def __init__(self, members: dict[str, Any]) -> None:
        self.members = {name: language_type(one) for name, one in members.items()}

    def __repr__(self) -> str:
        return f"argpack({', '.join(self.members)})"

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, ArgPack) and vars(value).keys() == self.members.keys()

    def __call__(self, /, *args: Any, **named: Any) -> ArgPack:
        given = dict(zip(self.members, args))
        if len(args) > len(given) or named.keys() & given.keys() or named.keys() - self.members.keys():
            raise TaichiSyntaxError(f"These arguments do not match the members {', '.join(self.members)}.")
        given |= named
        return ArgPack(**{name: _member(annotation, given.get(name, 0)) for name, annotation in self.members.items()})


def _member(annotation: Any, value: Any) -> Any:
    if isinstance(annotation, ArgPackType) and isinstance(value, dict):
        return annotation(**value)
    return converted(annotation, value) if is_value_type(annotation) else value
