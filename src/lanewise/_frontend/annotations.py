"""The types that annotate arguments, results and variables."""

from __future__ import annotations

import functools
import math
import operator
import pickle
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import DType
from . import scalars
from .matrix import MOST_ELEMENTS, Matrix
from .operators import elementwise
from .protocols import CastTarget
from .struct import Struct, type_of
from .values import Compound, describe, leaves, scalar_type


class Template:
    """Annotates an argument that is passed by reference and known at compile time."""


@dataclass(frozen=True)
class Reference:
    """Annotates an argument of a real_func that it may assign."""

    type: Any


@dataclass(frozen=True, repr=False)
class ShapePattern:
    """Annotates vectors or matrices of which a size is left open."""

    shape: tuple[int | None, ...]

    def get_shape(self) -> tuple[int | None, ...]:
        return self.shape

    def __repr__(self) -> str:
        return f"the shape {self.shape}".replace("None", "any")


class CompoundType(CastTarget):
    def _cast(self, value: Any) -> Any:
        raise NotImplementedError

    def _dtypes(self) -> list[DType]:
        raise NotImplementedError

    def _build(self, scalars: Iterator[Any]) -> Any:
        raise NotImplementedError

    def cast(self, value: Any) -> Any:
        return self._cast(value)

    filled_with_scalar = cast

    def __deepcopy__(self, memo: dict[int, Any]) -> CompoundType:
        return self  # as with a class, the copy of a value has the same type


class MatrixType(CompoundType):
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
        """`int` and `float` follow the options in force."""
        return None if self._dtype is None else scalar_type(self._dtype)

    def get_shape(self) -> tuple[int, ...]:
        return self._shape

    def __repr__(self) -> str:
        return f"{'vector' if self.ndim == 1 else 'matrix'}({', '.join(map(str, (*self._shape, self.dtype)))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MatrixType) and (self._shape, self.dtype) == (other._shape, other.dtype)

    def __hash__(self) -> int:
        return hash(self._shape)

    def __call__(self, *args: Any) -> Matrix:
        count = self.n * self.m
        entries = list(leaves([arg.tolist() if isinstance(arg, np.ndarray) else arg for arg in args]))
        if len(args) == 1 and not isinstance(args[0], Compound | list | tuple | np.ndarray):
            entries *= count
        if len(entries) != count:
            raise TaichiSyntaxError(f"{self} takes {count} numbers, or one for all, and was given {len(entries)}.")
        return self._build(iter([scalars.cast(entry, self.dtype) if self.dtype else entry for entry in entries]))

    def _cast(self, value: Any) -> Matrix:
        if isinstance(value, Compound) and (not isinstance(value, Matrix) or (value.n, value.m) != (self.n, self.m)):
            raise TaichiTypeError(f"{self} is needed here, not {describe(value)}.")
        return self(value)

    def _dtypes(self) -> list[DType]:
        return [scalar_type(self._dtype)] * (self.n * self.m)

    def _build(self, scalars: Iterator[Any]) -> Matrix:
        return Matrix._of(self._shape, [next(scalars) for _ in range(self.n * self.m)])


class StructType(CompoundType):
    def __init__(self, members: dict[str, Any], methods: dict[str, Any] | None = None) -> None:
        self.members, self.methods = members, methods or {}
        for name, member in members.items():
            if not isinstance(name, str):
                raise TaichiTypeError(f"The name of a struct's member is a string, not {name!r}.")
            dtypes_of(member)
        for name in self.methods.keys() & {"cast", "field", "filled_with_scalar"}:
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
        return isinstance(value, Struct) and type_of(value) is self

    def __call__(self, /, *args: Any, **named: Any) -> Struct:
        given = dict(zip(self.members, args))
        if len(args) > len(given) or named.keys() & given.keys() or named.keys() - self.members.keys():
            raise TaichiSyntaxError(f"These arguments do not match the members of {self}.")
        given |= named
        return Struct._of({name: self._convert_member(name, given.get(name, 0)) for name in self.members}, self)

    def _convert_member(self, name: str, value: Any) -> Any:
        return converted(self.members[name], value)

    def _cast(self, value: Any) -> Struct:
        model = Struct._of(dict.fromkeys(self.members), self)
        return self(*Struct._matched(model, value))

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
    return annotation._cast(value) if isinstance(value, list | tuple) else value


def dtypes_of(annotation: Any) -> list[DType]:
    return annotation._dtypes() if isinstance(annotation, CompoundType) else [scalar_type(annotation)]


def built(annotation: Any, scalars: Iterator[Any]) -> Any:
    """A value of the type, from its scalars in order."""
    return annotation._build(scalars) if isinstance(annotation, CompoundType) else next(scalars)


def result_types(annotation: Any) -> list[Any] | None:
    """The members of an annotation of several results. None for any other."""
    if isinstance(annotation, tuple | list):
        return list(annotation)
    return list(typing.get_args(annotation)) if typing.get_origin(annotation) in (tuple, list) else None


def converted_result(annotation: Any, value: Any, convert: Callable[[Any, Any], Any] = converted) -> Any:
    several = result_types(annotation)
    if several is None:
        return convert(annotation, value)
    if not isinstance(value, tuple | list) or len(value) != len(several):
        raise TaichiTypeError(f"The annotation promises {len(several)} results, and this returns {describe(value)}.")
    return tuple(map(convert, several, value))
