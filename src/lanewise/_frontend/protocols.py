"""What the front end asks of the objects that a kernel names. A class says that it can answer by deriving from these.

A struct's member hides any attribute of the same name, so call these methods through the value's class.
"""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .._ir.dtypes import DType
    from .._layout.tree import Leaf, Node, Tree


class Described:
    __slots__ = ()

    def _description(self) -> str:
        """What an error calls it, such as "a field"."""
        raise NotImplementedError


class Named:
    """A field or an ndarray, which a message calls by the program's name for it."""

    __slots__ = ()

    def _declared_name(self) -> str | None:
        return None

    def _named_parts(self) -> list[tuple[str, Any]]:
        """Each with what follows this one's name, such as ".grad"."""
        return [(f".{kind}", getattr(self, kind, None)) for kind in ("grad", "dual")]


class Plain:
    """A value, which another with the same contents can stand for."""

    __slots__ = ()

    def _plain(self) -> Any:
        """Its contents as a list, a tuple or a dict. None if they lie in a device's memory."""
        raise NotImplementedError


class HasElementType:
    __slots__ = ()

    def _element_type(self) -> DType:
        raise NotImplementedError


class CastTarget:
    """A type, other than a scalar's, that `ti.cast` takes."""

    __slots__ = ()

    def _cast(self, value: Any) -> Any:
        raise NotImplementedError


class InTree:
    """A node or a field."""

    __slots__ = ()
    shape: tuple[int, ...]

    def _use(self) -> Node:
        """The node that it is or is placed in. A kernel that is being traced learns that it needs the tree."""
        raise NotImplementedError

    def _as_field(self) -> FieldLike | None:
        return None

    def _first_index(self) -> tuple[int, ...]:
        """A field's offset. A node has none."""
        return ()


class FieldLike(InTree, Named):
    __slots__ = ()

    def _as_field(self) -> FieldLike:
        return self

    def _leaves(self) -> list[Leaf]:
        """For each of its scalars."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError


class ArrayBundle:
    """Several ndarrays that a kernel sees as one thing: a texture, or an ndarray of structs."""

    #: What kernels are specialised on, besides the arrays.
    _kind: Hashable
    #: Ndarrays, or further bundles.
    _arrays: dict[str, Any]

    def _traced(self, arrays: dict[str, Any]) -> Any:
        """What a kernel sees, from what it sees of each array."""
        raise NotImplementedError


class HoldsArrays:
    """A library object whose ndarrays a kernel may use even where it names the object as a global."""

    __slots__ = ()


class MemberFinder:
    """Turns the ndarrays among the attributes of templates into arguments."""

    def member(self, owner: Any, name: str, value: Any) -> Any:
        """What the kernel sees of an attribute that has this value."""
        raise NotImplementedError

    def captured(self, source: Any, name: str, value: Any) -> None:
        """The function with this source has read a global or a closure's variable."""
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError


class InlinedIterable:
    """What a `for` runs over without being a loop of its own: a generator."""

    __slots__ = ()

    def _inline(self, owner: Any, node: Any) -> None:
        """Traces the `for` statement `node`, which is among the statements `owner`."""
        raise NotImplementedError


class TakesReferences:
    """A function of which some arguments are not read before the call, so that it may assign them."""

    __slots__ = ()

    def _takes_reference(self, position: int) -> bool:
        raise NotImplementedError


#: The language's own functions that take all of their arguments so.
_BY_REFERENCE: set[Callable[..., Any]] = set()


_Function = TypeVar("_Function", bound=Callable[..., Any])


def by_reference(function: _Function) -> _Function:
    _BY_REFERENCE.add(function)
    return function


def takes_reference(function: object, position: int | None = None) -> bool:
    """Without a position, whether it may take any."""
    if isinstance(function, types.MethodType):
        return takes_reference(function.__func__, None if position is None else position + 1)
    if isinstance(function, TakesReferences):
        return position is None or function._takes_reference(position)
    return isinstance(function, types.FunctionType) and function in _BY_REFERENCE


_tree_numbers = itertools.count(1)


class TreeOwner:
    """Holds a tree and its memory, for as long as any of its fields or nodes lives."""

    tree: Tree
    #: The fields that are placed in it and still alive.
    fields: Mapping[Leaf, Any]

    @functools.cached_property
    def address(self) -> int:
        """Where `ti.get_addr` has it begin. No memory is there, but no other tree is near."""
        return next(_tree_numbers) % (1 << 18) << 45
