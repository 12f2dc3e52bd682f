"""Run-time values and references, and the base of the values that are made of several."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._errors import TaichiTypeError
from .._ir.dtypes import FROM_NUMPY, UNSIGNED, DType, u1
from .._ir.nodes import Op
from .._layout.packing import QuantType
from .protocols import Described, HasElementType
from .tracer import default_fp, default_ip, state, tracer

NUMBERS = (int, float, np.integer, np.floating, np.bool_)
PYTHON_NUMBERS = frozenset((int, float))


class Operand:
    """`operators` gives its subclasses Python's operators."""

    __slots__ = ()
    __array_ufunc__ = None  # makes a NumPy scalar on the left defer to us
    __hash__ = object.__hash__


class Expr(Operand):
    """A scalar that is known only at run time."""

    __slots__ = ("dtype", "op")

    def __init__(self, op: Op) -> None:
        self.op, self.dtype = op, op.dtype

    def __repr__(self) -> str:
        return f"<a run-time {self.dtype}>"

    def element_type(self) -> DType:
        return self.dtype

    def is_tensor(self) -> bool:
        return False

    is_struct = is_tensor

    def _constant(self) -> Any:
        if type(self) is Expr and self.op.kind == "const":
            return self.op.number
        raise TaichiTypeError(
            "This value is known only at run time, and a static one is needed here. Python's lists, NumPy and the math "
            "module work only on static values: use a vector, a field or the functions of ti."
        )

    def __bool__(self) -> bool:
        return bool(self._constant())

    def __index__(self) -> int:
        return self._constant().__index__()

    def __float__(self) -> float:
        return float(self._constant())


class Ref(Expr):
    """A scalar that can be assigned. Each use of `op` reads it."""

    __slots__ = ()

    @property
    def op(self) -> Op:  # type: ignore[override]
        return self.read()

    def read(self) -> Op:
        raise NotImplementedError

    def write(self, value: Op) -> None:
        raise NotImplementedError

    def update(self, operator: str, *operands: Op) -> Op:
        """Atomically, where another thread could see it. Gives the old value."""
        raise NotImplementedError

    def private_storage(self) -> set[object] | None:
        """The variables that it may stand for. None if another thread or a called function can reach it."""
        return None


class Compound(Described):
    """A vector, matrix or struct. Its parts are numbers, run-time values, references or compounds.

    A struct's member hides any attribute of the same name, so call these methods through the value's class.
    """

    __slots__ = ()

    def _parts(self) -> Sequence[Any]:
        raise NotImplementedError

    def _like(self, parts: list[Any]) -> Any:
        raise NotImplementedError

    def _matched(self, other: Any) -> Sequence[Any]:
        """The parts of a value that is assigned to this one."""
        raise NotImplementedError


def paired(model: Compound, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of a compound, with the part of the value that is assigned to it."""
    return zip(type(model)._parts(model), type(model)._matched(model, value))


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The same structure, with the function applied to whatever is not a compound, list, tuple or dict."""
    if isinstance(value, Compound):
        return type(value)._like(value, [mapped(function, part) for part in type(value)._parts(value)])
    if type(value) in (list, tuple):
        return type(value)([mapped(function, part) for part in value])
    if type(value) is dict:
        return {key: mapped(function, part) for key, part in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([mapped(function, part) for part in value])
    return function(value)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Compound | list | tuple):
        for part in type(value)._parts(value) if isinstance(value, Compound) else value:
            yield from leaves(part)
    elif type(value) is dict:
        yield from leaves(list(value.values()))
    else:
        yield value


def is_runtime(value: Any) -> bool:
    return any(isinstance(leaf, Expr) for leaf in leaves(value))


def _loaded(value: Any) -> Any:
    return Expr(value.read()) if isinstance(value, Ref) else value


def load(value: Any) -> Any:
    """The value as it is now, whatever is assigned later."""
    if isinstance(value, Compound) or (isinstance(value, list | tuple | dict) and is_runtime(value)):
        return mapped(_loaded, value)
    return _loaded(value)


def describe(value: Any) -> str:
    if isinstance(value, Described):
        return type(value)._description(value)
    if isinstance(value, Expr):
        return f"a scalar of {value.dtype}"
    return f"the number {value}" if isinstance(value, NUMBERS) else f"a value of type {type(value).__name__}"


class DefaultUnsigned:
    """Stands for the unsigned type of `default_ip`'s size, as `int` stands for that type itself."""


def scalar_type(annotation: Any) -> DType:
    if isinstance(annotation, DType):
        return annotation
    if isinstance(annotation, QuantType):
        return annotation.compute
    if annotation is DefaultUnsigned:
        return UNSIGNED[default_ip().bits]
    if annotation is float or annotation is int or annotation is bool:
        return default_fp() if annotation is float else default_ip() if annotation is int else u1
    is_numpy = isinstance(annotation, np.dtype) or (isinstance(annotation, type) and issubclass(annotation, np.generic))
    if is_numpy and np.dtype(annotation) in FROM_NUMPY:
        return FROM_NUMPY[np.dtype(annotation)]
    raise TaichiTypeError(f"{annotation!r} is not a scalar type. Use ti.i32, ti.f32, int, float or the like.")


def dtype_of(value: Any) -> DType:
    """The type of a scalar, or of a vector's or matrix's elements."""
    if isinstance(value, Expr):
        return value.dtype
    if isinstance(value, bool | np.bool_):
        return u1
    if isinstance(value, NUMBERS):
        if isinstance(value, int | np.integer):
            return default_ip()
        return default_fp()
    if isinstance(value, HasElementType):
        return value._element_type()
    hint = " Index it first." if hasattr(value, "shape") else ""
    raise TaichiTypeError(f"A scalar is needed here, not {describe(value)}.{hint}")


def to_op(value: Any, dtype: DType | None = None) -> Op:
    """A scalar in the IR, cast to the type if one is given."""
    b = (state.tracer or tracer()).b
    if isinstance(value, Expr):
        return b.cast(value.op, dtype) if dtype else value.op
    if isinstance(value, Compound):
        raise TaichiTypeError(f"A scalar is needed here, not {describe(value)}.")
    own = dtype_of(value)
    if own.is_float:
        return b.const(dtype or own, float(value))
    is_widened = dtype and (dtype.is_float or (dtype.bits > own.bits and dtype.low <= value <= dtype.high))
    if not (own.low <= value <= own.high or is_widened):
        wide = "i64" if -(2**63) <= value < 2**63 else "u64"
        raise TaichiTypeError(
            f"The integer {value} does not fit in {own}, the type of a literal. Write ti.u32({value}) or "
            f"ti.{wide}({value}), or call ti.init(default_ip=ti.i64)."
        )
    return b.const(dtype or own, int(value))
