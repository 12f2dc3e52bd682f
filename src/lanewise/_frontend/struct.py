"""Structs: values with named members, and perhaps methods."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import TaichiSyntaxError, TaichiTypeError
from .declaring import Layout, declarer
from .matrix import Matrix
from .protocols import Plain
from .values import Compound, Operand, Ref, describe, leaves, load
from .variables import assign

if TYPE_CHECKING:
    from .._data.fields import StructField


def _member(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return Matrix(value)
    return Struct(value) if isinstance(value, dict) else load(value)


class Struct(Compound, Operand, Plain):
    """`ti.Struct(mass=1.0, at=ti.Vector([0, 0]))`, or the same from a dict.

    A member or a method of its type hides any attribute of this class that has the same name.
    """

    # Members hide these too, so `members_of` and `type_of` read them.
    __slots__ = ("_members", "_type")

    def __init__(self, members: dict[str, Any] | None = None, /, **named: Any) -> None:
        if not isinstance(members, Mapping | None):
            raise TaichiSyntaxError(f"A ti.Struct is made from a dict or from keywords, not from {describe(members)}.")
        _set_members(self, {name: _member(value) for name, value in {**(members or {}), **named}.items()})
        _set_type(self, None)

    @staticmethod
    def _of(members: MutableMapping[str, Any], struct_type: Any) -> Struct:
        result = object.__new__(Struct)
        _set_members(result, members)
        _set_type(result, struct_type)
        return result

    def __reduce__(self) -> tuple:
        return Struct._of, (members_of(load(self)), type_of(self))

    def _parts(self) -> Sequence[Any]:
        return list(members_of(self).values())

    def _plain(self) -> Mapping[str, Any] | None:
        return members_of(self) if type(members_of(self)) is dict else None

    def _like(self, parts: list[Any]) -> Struct:
        return Struct._of(dict(zip(members_of(self), parts)), type_of(self))

    def _matched(self, other: Any) -> Sequence[Any]:
        own, members = members_of(self), members_of(other) if isinstance(other, Struct) else other
        if not isinstance(members, Mapping | Compound | list | tuple):
            return [other] * len(own)
        if not isinstance(members, Mapping) or members.keys() != own.keys():
            raise TaichiTypeError(f"The members do not match: {describe(self)} and {describe(other)}.")
        return [members[name] for name in own]

    def _description(self) -> str:
        return f"a struct of {', '.join(members_of(self))}"

    @property
    def keys(self) -> list[str]:
        """The names of the members."""
        return list(members_of(self))

    @property
    def entries(self) -> MutableMapping[str, Any]:
        """The members by name."""
        return members_of(self)

    @property
    def methods(self) -> dict[str, Any]:
        """The methods of its type, by name."""
        return methods_of(self)

    @property
    def items(self) -> Any:
        """Each member's name with its value."""
        return members_of(self).items()

    def __len__(self) -> int:
        return len(members_of(self))

    def __iter__(self) -> Any:
        return iter(members_of(self).values())

    def __getitem__(self, name: str) -> Any:
        if name not in members_of(self):
            raise KeyError(f"{describe(self).capitalize()} has no member {name!r}.")
        return members_of(self)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        old, struct_type = self[name], type_of(self)
        if isinstance(next(leaves(old), None), Ref):
            assign(old, value)
        elif isinstance(old, Matrix):
            old.fill(value)
        elif isinstance(old, Struct):
            for inner, part in zip(members_of(old), Struct._matched(old, value)):
                old[inner] = part
        else:
            members_of(self)[name] = struct_type._convert_member(name, value) if struct_type else value

    def __getattribute__(self, name: str) -> Any:
        if name in (members := members_of(self)):
            return members[name]
        if name in (methods := methods_of(self)):
            return _bound(methods[name], self)
        if not hasattr(Struct, name):
            raise _no_member(self, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in members_of(self):
            raise _no_member(self, name)
        self[name] = value

    @staticmethod
    def field(
        members: dict[str, Any],
        methods: Any = None,
        shape: Any = None,
        name: str = "",
        offset: Any = None,
        needs_grad: bool = False,
        needs_dual: bool = False,
        layout: Layout = Layout.AOS,
        order: str | None = None,
    ) -> StructField:
        """A field of structs, from the type of each member. The other arguments are those of `ti.field`."""
        element = declarer.struct_type(members, methods)
        return declarer.field(element, shape, order, name, offset, needs_grad, needs_dual, layout)

    def is_tensor(self) -> bool:
        """False, for a struct."""
        return False

    def is_struct(self) -> bool:
        """True, for a struct."""
        return True

    def fill(self, val: Any) -> None:
        """Set every scalar of every member."""
        for name in members_of(self):
            self[name] = val

    def to_dict(self, include_methods: bool = False, include_ndim: bool = False) -> dict[str, Any]:
        """The members alone. The options ask Taichi for its internals, and do nothing."""
        return {
            name: Struct.to_dict(value)
            if isinstance(value, Struct)
            else value.to_list()
            if isinstance(value, Matrix)
            else value
            for name, value in members_of(self).items()
        }

    def __repr__(self) -> str:
        return str(Struct.to_dict(self))


members_of: Callable[[Struct], MutableMapping[str, Any]] = vars(Struct)["_members"].__get__
#: None for a struct that no type has made.
type_of: Callable[[Struct], Any] = vars(Struct)["_type"].__get__
_set_members, _set_type = vars(Struct)["_members"].__set__, vars(Struct)["_type"].__set__


def methods_of(struct: Struct) -> dict[str, Any]:
    return struct_type.methods if (struct_type := type_of(struct)) else {}


def inherited(owner: type, struct: Struct) -> Any:
    """`super()` in a method of a dataclass."""
    order = type_of(struct)._classes
    methods = {name: one for base in reversed(order[order.index(owner) + 1 :]) for name, one in vars(base).items()}
    return SimpleNamespace(**{name: _bound(one, struct) for name, one in methods.items() if callable(one)})


def _bound(method: Any, struct: Struct) -> Any:
    return method.__get__(struct, Struct) if hasattr(method, "__get__") else method


def _no_member(struct: Struct, name: str) -> AttributeError:
    return AttributeError(f"This struct has no member {name!r}. It has: {', '.join(members_of(struct))}.")
