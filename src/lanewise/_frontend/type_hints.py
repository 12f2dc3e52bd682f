"""The spellings of annotations that type checkers accept, and the types of the language that they stand for."""

from __future__ import annotations

import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from .frozen import is_library
from .protocols import InTree

if TYPE_CHECKING:
    from .._data.fields import StructField
    from .._data.struct_ndarrays import StructNdarray

_Parameters = ParamSpec("_Parameters")
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result", covariant=True)
_Owner = TypeVar("_Owner")


class Template:
    """Annotates an argument that is passed by reference and known at compile time: a field, a node or any object.

    Each new value compiles the kernel again. Type checkers accept it as `ti.Template`.
    """


def _is_ours(thing: Any) -> bool:
    return is_library((thing if isinstance(thing, type) else type(thing)).__module__)


def language_type(annotation: Any) -> Any:
    """`Annotated[ti.Vector, vec3]` is `vec3`, and the class of a field or a node is a template."""
    if typing.get_origin(annotation) is Annotated:
        first, *notes = typing.get_args(annotation)
        return language_type(next(filter(_is_ours, notes), first))
    return Template if isinstance(annotation, type) and issubclass(annotation, InTree) else annotation


class KernelFunction(Protocol[_Parameters, _Result]):
    """A kernel, as a type checker sees it."""

    __name__: str

    def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result: ...

    @property
    def grad(self) -> Callable[_Parameters, None]:
        """Called with the same arguments, it carries the `grad` of what the kernel wrote back to what it read."""
        ...

    @overload
    def __get__(self, instance: None, owner: Any = None, /) -> Self: ...
    @overload
    def __get__(
        self: KernelFunction[Concatenate[_Owner, _Rest], _Result], instance: _Owner, owner: Any = None, /
    ) -> KernelFunction[_Rest, _Result]: ...
    @overload
    def __get__(self, instance: object, owner: Any = None, /) -> Self: ...


class StructBase:
    """A base for a `ti.dataclass`. It tells type checkers of the constructor and of `field`, and changes nothing."""

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **members: Any) -> None:
            """Members that are left out are 0."""

        @classmethod
        def field(cls, shape: Any = None, **options: Any) -> StructField:
            """A field of these structs. The options are those of `ti.field`."""

        @classmethod
        def ndarray(cls, shape: Any, needs_grad: bool = False, needs_dual: bool = False) -> StructNdarray:
            """An ndarray of these structs."""
