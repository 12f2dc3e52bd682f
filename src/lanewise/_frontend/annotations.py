"""The types that annotate arguments, results and variables."""

from __future__ import annotations

import functools
import math
import operator
import pickle
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._errors import TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import DType
from . import scalars
from .declaring import Layout, declarer
from .matrix import MOST_ELEMENTS, Matrix, Vector, as_lists
from .operators import elementwise
from .protocols import CastTarget, Plain
from .struct import Struct, type_of
from .tracer import state, warn
from .type_hints import Template, language_type
from .values import NUMBERS, Compound, Expr, describe, leaves, scalar_type

if TYPE_CHECKING:
    from .._data.fields import MatrixField, StructField  # noqa: F401

_Field = TypeVar("_Field")


@dataclass(frozen=True)
class Reference:
    """`ti.ref(ti.f32)` annotates an argument of a `ti.real_func` that it may assign."""

    type: Any


@dataclass(frozen=True, repr=False)
class ShapePattern:
    """Annotates vectors or matrices of which a size is left open."""

    shape: tuple[int | None, ...]

    def get_shape(self) -> tuple[int | None, ...]:
        return self.shape

    def __repr__(self) -> str:
        return f"the shape {self.shape}".replace("None", "any")


class CompoundType(CastTarget, Plain, Generic[_Field]):
    def _plain(self) -> list[str]:
        return [repr(self)]

    def _cast(self, value: Any) -> Any:
        raise NotImplementedError

    def _dtypes(self) -> list[DType]:
        raise NotImplementedError

    def _build(self, scalars: Iterator[Any]) -> Any:
        raise NotImplementedError

    def cast(self, value: Any) -> Any:
        """The value as one of this type. A single number sets all of its scalars."""
        return self._cast(value)

    filled_with_scalar = cast

    def field(
        self,
        shape: Any = None,
        order: str | None = None,
        name: str = "",
        offset: Any = None,
        needs_grad: bool = False,
        needs_dual: bool = False,
        layout: Layout = Layout.AOS,
    ) -> _Field:
        """A field with elements of this type. The arguments are those of `ti.field`."""
        return declarer.field(self, shape, order, name, offset, needs_grad, needs_dual, layout)

    def ndarray(self, shape: Any, needs_grad: bool = False, needs_dual: bool = False) -> Any:
        """An ndarray of zeros with elements of this type."""
        return declarer.ndarray(self, shape, needs_grad, needs_dual)

    def __deepcopy__(self, memo: dict[int, Any]) -> CompoundType:
        return self  # as with a class, the copy of a value has the same type


class MatrixType(CompoundType["MatrixField"]):
    """The type of a vector or a matrix. Call it to make one."""

    def __new__(cls, shape: Any = (), dtype: Any = None) -> MatrixType:
        return super().__new__(VectorType if cls is MatrixType and len(shape) == 1 else cls)

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._shape, self._dtype = tuple(map(operator.index, shape)), dtype
        if min(self._shape) < 1 or math.prod(self._shape) > MOST_ELEMENTS:
            raise TaichiTypeError(
                f"A vector or matrix has 1 to {MOST_ELEMENTS:,} elements, so its shape cannot be {shape}."
            )
        self.n, self.m, self.ndim = self._shape[0], [*self._shape, 1][1], len(shape)
        if dtype is not None:
            scalar_type(dtype)

    @property
    def dtype(self) -> Any:
        """The type of its scalars. `int` and `float` follow the options in force."""
        return None if self._dtype is None else scalar_type(self._dtype)

    def get_shape(self) -> tuple[int, ...]:
        """`(n,)` for a vector, and `(n, m)` for a matrix."""
        return self._shape

    # Taichi has a second class for the type of an ndarray's elements. This one serves as both.

    @property
    def tensor_type(self) -> MatrixType:
        """This type itself."""
        return self

    def element_type(self) -> Any:
        """The same as `dtype`."""
        return self.dtype

    def shape(self) -> list[int]:
        """`get_shape` as a list."""
        return list(self._shape)

    def to_string(self) -> str:
        """The type's name, as Taichi writes it."""
        return f"{'Vector' if self.ndim == 1 else 'Matrix'}Type[{','.join(map(str, self._shape))}, {self.dtype}]"

    def __repr__(self) -> str:
        return f"{'vector' if self.ndim == 1 else 'matrix'}({', '.join(map(str, (*self._shape, self.dtype)))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MatrixType) and (self._shape, self.dtype) == (other._shape, other.dtype)

    def __hash__(self) -> int:
        return hash(self._shape)

    def __call__(self, *args: Any) -> Matrix:
        """A value of these numbers, vectors and lists, row by row. A single number fills it."""
        count, dtype, given = self.n * self.m, self.dtype, list(map(as_lists, args))
        entries = list(leaves(given))
        if len(given) == 1 and not isinstance(given[0], Compound | list | tuple):
            entries *= count
        if len(entries) > count and not state.tracer:
            entries = self._first_of(entries)
        if len(entries) != count:
            raise TaichiSyntaxError(f"{self} takes {count} numbers, or one for all, and was given {len(entries)}.")
        result = self._build(iter([scalars.cast(entry, dtype) if dtype else entry for entry in entries]))
        result._dtype = dtype
        return result

    def _first_of(self, entries: list[Any]) -> list[Any]:
        warn(f"{self} takes {self.n * self.m} numbers, and was given {len(entries)}. The last are dropped.")
        return entries[: self.n * self.m]

    def _cast(self, value: Any) -> Matrix:
        if isinstance(value, Matrix) and value.m == self.m == 1 and value.n > self.n and not state.tracer:
            return self(value)
        if isinstance(value, Compound) and (not isinstance(value, Matrix) or (value.n, value.m) != (self.n, self.m)):
            raise TaichiTypeError(f"{self} is needed here, not {describe(value)}.")
        return self(value)

    def _dtypes(self) -> list[DType]:
        return [scalar_type(self._dtype)] * (self.n * self.m)

    def _build(self, scalars: Iterator[Any]) -> Matrix:
        return Matrix._of(self._shape, [next(scalars) for _ in range(self.n * self.m)])


class VectorType(MatrixType):
    """Each `MatrixType` of one dimension is one."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        super().__init__(tuple(shape) if hasattr(shape, "__len__") else (shape,), dtype)

    if TYPE_CHECKING:

        def __new__(cls, shape: Any = (), dtype: Any = None) -> VectorType: ...

        def __call__(self, *args: Any) -> Vector:
            """A vector of these numbers, vectors and lists, one after another. A single number fills it."""


class StructType(CompoundType["StructField"]):
    """The type of a struct. Call it to make one."""

    #: For a dataclass: the class that declared it, and that one's bases.
    _classes: tuple[type, ...] = ()

    def __init__(self, members: dict[str, Any], methods: dict[str, Any] | None = None) -> None:
        self.members, self.methods = {name: language_type(one) for name, one in members.items()}, methods or {}
        for name, member in self.members.items():
            if not isinstance(name, str):
                raise TaichiTypeError(f"The name of a struct's member is a string, not {name!r}.")
            dtypes_of(member)
        for name in self.methods.keys() & {"cast", "field", "filled_with_scalar", "ndarray"}:
            if isinstance(self.methods[name], staticmethod | classmethod):  # which have no other way to be called
                vars(self)[name] = self.__getattr__(name)

    def __repr__(self) -> str:
        return f"struct({', '.join(f'{name}={member}' for name, member in self.members.items())})"

    def __getattr__(self, name: str) -> Any:
        methods = vars(self).get("methods", {})
        if name not in methods:
            raise AttributeError(f"This struct type has no attribute {name!r}.")
        return methods[name].__get__(None, self) if hasattr(methods[name], "__get__") else methods[name]

    def __reduce__(self) -> str | tuple:
        """A dataclass is pickled by its name, like any class."""
        name = vars(self).get("__qualname__")
        if name and "<locals>" not in name:
            return name
        if name and self.methods:
            raise pickle.PicklingError(
                f"{name} has methods and is defined in a function, so it cannot be pickled. Define it at the top of a "
                "module, or keep its fields with ti.save."
            )
        return StructType, (self.members, self.methods)

    def __instancecheck__(self, value: Any) -> bool:
        own = type_of(value) if isinstance(value, Struct) else None
        return own is self or bool(own and self._classes and self._classes[0] in own._classes)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        """Lets a class name it as a base."""
        return self._classes[:1] or (type("Members", (), {"__members__": self.members}),)

    def __call__(self, /, *args: Any, **named: Any) -> Struct:
        """A struct with these members. Those that are left out are 0."""
        given = dict(zip(self.members, args))
        if len(args) > len(given):
            warn(f"{self} has {len(given)} members, and was given {len(args)} values. The last are dropped.")
        if unused := [name for name in named if name in given or name not in self.members]:
            warn(f"{self} has no member left for {', '.join(unused)}, which is dropped.")
        given = named | given
        for name, member in self.members.items():
            if isinstance(member, StructType) and isinstance(given.get(name), (Expr, *NUMBERS)):
                given[name] = member(given[name])  # which sets only its first member
        return self._holding([given.get(name, 0) for name in self.members])

    def _holding(self, values: Sequence[Any]) -> Struct:
        return Struct._of({name: self._convert_member(name, one) for name, one in zip(self.members, values)}, self)

    def _convert_member(self, name: str, value: Any) -> Any:
        return converted(self.members[name], value)

    def _cast(self, value: Any) -> Struct:
        model = Struct._of(dict.fromkeys(self.members), self)
        return self._holding(Struct._matched(model, value))

    def _dtypes(self) -> list[DType]:
        return [dtype for member in self.members.values() for dtype in dtypes_of(member)]

    def _build(self, scalars: Iterator[Any]) -> Struct:
        return Struct._of({name: built(member, scalars) for name, member in self.members.items()}, self)


def is_value_type(annotation: Any) -> bool:
    return isinstance(annotation, DType | CompoundType) or any(annotation is kind for kind in (int, float, bool))


def is_template(annotation: Any) -> bool:
    return isinstance(annotation, Template) or annotation is Template


def converted(annotation: Any, value: Any) -> Any:
    if isinstance(annotation, CompoundType):
        return annotation._cast(value)
    if isinstance(value, Compound | list | tuple):
        raise TaichiTypeError(f"A scalar of {scalar_type(annotation)} is needed here, not {describe(value)}.")
    return scalars.cast(value, scalar_type(annotation))


def adapted(annotation: Any, value: Any) -> Any:
    """For an argument or a result of a ti.func. A scalar type casts each element, and any other casts nothing."""
    if not isinstance(annotation, CompoundType):
        return elementwise(functools.partial(converted, annotation), value)
    if isinstance(annotation, MatrixType) and isinstance(value, list | tuple):  # unless it is several results
        is_whole = len(list(leaves(value))) == annotation.n * annotation.m
        return annotation._cast(value) if is_whole and not any(isinstance(one, Compound) for one in value) else value
    return value


def dtypes_of(annotation: Any) -> list[DType]:
    return annotation._dtypes() if isinstance(annotation, CompoundType) else [scalar_type(annotation)]


def built(annotation: Any, scalars: Iterator[Any]) -> Any:
    """A value of the type, from its scalars in order."""
    return annotation._build(scalars) if isinstance(annotation, CompoundType) else next(scalars)


def result_types(annotation: Any) -> list[Any] | None:
    """The members of an annotation of several results. None for any other."""
    if isinstance(annotation, tuple | list):
        return list(map(language_type, annotation))
    is_several = typing.get_origin(annotation) in (tuple, list)
    return list(map(language_type, typing.get_args(annotation))) if is_several else None


def converted_result(annotation: Any, value: Any, convert: Callable[[Any, Any], Any] = converted) -> Any:
    several = result_types(annotation)
    if several is None:
        return convert(annotation, value)
    if not isinstance(value, tuple | list) or len(value) != len(several):
        raise TaichiTypeError(f"The annotation promises {len(several)} results, and this returns {describe(value)}.")
    return tuple(map(convert, several, value))
