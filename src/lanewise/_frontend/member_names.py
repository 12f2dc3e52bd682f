"""Lets a struct field's members have any names, such as `shape`, `fill` or `_type`.

A program holds a proxy on which a member hides the attribute of the same name. The methods run on the field behind
it, and whatever takes a field as an argument gets that one from `unhidden`.
"""

from __future__ import annotations

from typing import Any


class MemberNames:
    """Python looks special methods up on the class, so each one is passed on by name."""

    __slots__ = ("_whole",)

    def __init__(self, whole: Any) -> None:
        _WHOLE.__set__(self, whole)

    def __getattribute__(self, name: str) -> Any:
        whole = _WHOLE.__get__(self)
        if name in whole.field_dict:
            return whole.field_dict[name]
        if name in ("__class__", "__reduce_ex__", "__reduce__"):
            return object.__getattribute__(self, name)
        if not (hasattr(type(whole), name) or name in vars(whole)):
            raise AttributeError(f"This field has no member {name!r}. It has: {', '.join(whole.field_dict)}.")
        return getattr(whole, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in unhidden(self).field_dict:
            raise AttributeError(f"The member {name} is a field, and cannot be replaced. Use its fill or copy_from.")
        setattr(unhidden(self), name, value)

    def __reduce__(self) -> tuple:
        return type(self), (unhidden(self),)

    def __getitem__(self, index: Any) -> Any:
        return _WHOLE.__get__(self)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        _WHOLE.__get__(self)[index] = value

    def __str__(self) -> str:
        return str(unhidden(self))

    def __repr__(self) -> str:
        return repr(unhidden(self))

    def _space(self) -> Any:
        return unhidden(self)._space()


_WHOLE = vars(MemberNames)["_whole"]


def unhidden(thing: Any) -> Any:
    """For a struct field, the one on which no member hides an attribute. Anything else is given back as it is."""
    return _WHOLE.__get__(thing) if isinstance(thing, MemberNames) else thing
