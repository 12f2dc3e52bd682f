"""The decorators of functions that kernels call, and of struct types."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from .._errors import TaichiSyntaxError
from .annotations import StructType
from .functions import Func, RealFunc, checked, is_array_type
from .source import defining_scope
from .type_hints import StructBase, language_type

#: To a type checker, a decorated function keeps its signature and its docstring.
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Struct = TypeVar("_Struct", bound=StructBase)


def func(fn: _Function, is_real_function: bool = False) -> _Function:
    """A function that kernels call. It is inlined."""
    return cast(_Function, checked(RealFunc(fn) if is_real_function else Func(fn)))


def pyfunc(fn: _Function) -> _Function:
    """A `ti.func` that Python can call too."""
    return cast(_Function, Func(fn, runs_in_python=True))


def real_func(fn: _Function) -> _Function:
    """A function that kernels call without inlining it, so that it may recurse. Its arguments need types."""
    return cast(_Function, checked(RealFunc(fn)))


@overload
def dataclass(cls: type[_Struct]) -> type[_Struct]: ...
@overload
def dataclass(cls: type) -> Any: ...
def dataclass(cls: type) -> Any:
    """A struct type with the class's annotated members and its methods, after those of the dataclasses that it extends.

    With an array among its members it becomes one of Python's dataclasses, which a kernel takes as an argument.
    """
    global_names, local_names = defining_scope()
    members = inspect.get_annotations(cls, globals=global_names, locals=local_names, eval_str=True)
    members = {name: language_type(one) for name, one in members.items()}
    if dataclasses.is_dataclass(cls) or any(map(is_array_type, members.values())):
        cls.__annotations__ = _inherited_members(cls) | members
        return dataclasses.dataclass(cls)
    if with_default := [name for name in members if name in vars(cls)]:
        raise TaichiSyntaxError(f"A member of a ti.dataclass starts at 0, so {with_default[0]} cannot have a default.")
    methods = {
        name: value
        for base in reversed(cls.__mro__[:-1])
        for name, value in vars(base).items()
        if not name.startswith("__")
    }
    members = _inherited_members(cls) | members
    cls.__members__ = members  # type: ignore[attr-defined]
    result = StructType(members, methods)
    vars(result).update(__module__=cls.__module__, __qualname__=cls.__qualname__, _classes=cls.__mro__[:-1])
    return result


def _inherited_members(cls: type) -> dict[str, Any]:
    return {name: one for base in cls.__mro__[:0:-1] for name, one in vars(base).get("__members__", {}).items()}
