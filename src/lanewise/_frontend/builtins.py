"""What Python's built-in functions mean in a kernel. The others run as they are, at compile time."""

from __future__ import annotations

import builtins
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from .._errors import TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import u1
from . import operators, scalars
from .matrix import Matrix
from .names import name_of
from .protocols import Named, by_reference
from .ranges import IterationDomain, Range
from .strings import kernel_print
from .values import NUMBERS, Compound, Expr, describe, is_runtime, scalar_type


@by_reference
def static(value: Any, *more: Any) -> Any:
    """Evaluate at compile time: unroll a loop, decide a branch, or give a value a second name."""
    for item in (value, *more):
        if isinstance(item, Range) or (isinstance(item, Expr) and (type(item) is not Expr or item.op.kind != "const")):
            raise TaichiTypeError(
                "ti.static needs a value that is known at compile time, and this one is known only at run time. "
                "An argument is static if it is annotated with ti.template()."
            )
    return [value, *more] if more else value


def extreme(kind: str, *values: Any) -> Any:
    if not values:
        raise TaichiSyntaxError(f"{kind} needs at least one value.")
    return functools.reduce(functools.partial(operators.binary, kind), values)


def _extreme(kind: str) -> Callable[..., Any]:
    def choose(*values: Any, **options: Any) -> Any:
        values = tuple(values[0]) if len(values) == 1 and hasattr(values[0], "__iter__") else values
        is_numeric = not options and all(isinstance(value, NUMBERS) for value in values)
        if is_numeric or any(isinstance(value, Expr | Matrix) for value in values):
            return extreme(kind, *values, **options)
        return getattr(builtins, kind)(values, **options)

    return choose


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(value: Any = 0) -> Any:
        if not isinstance(value, Expr | Compound):
            return kind(value)
        dtype = scalar_type(kind)
        return operators.elementwise(lambda x: scalars.cast(x, dtype) if isinstance(x, Expr) else kind(x), value)

    return convert


def _quantifier(name: str) -> Callable[[Any], Any]:
    def quantify(values: Any) -> Any:
        if isinstance(values, Expr):
            return scalars.cast(values, u1)
        values = values if isinstance(values, Matrix) else list(values)
        return (
            getattr(Matrix(values), name)()
            if isinstance(values, Matrix) or is_runtime(values)
            else getattr(builtins, name)(values)
        )

    return quantify


def _range(*args: Any) -> range | Range:
    if not 1 <= len(args) <= 3:
        raise TaichiSyntaxError(f"range takes 1 to 3 arguments, not {len(args)}.")
    if all(not isinstance(arg, Expr | Compound) for arg in args):
        return range(*[int(arg) if isinstance(arg, float) else arg for arg in args])
    return Range(*args) if len(args) > 1 else Range(0, args[0])


def _reversed(values: Any) -> Any:
    if isinstance(values, Range):
        return dataclasses.replace(values, is_reversed=not values.is_reversed)
    return values[::-1] if isinstance(values, range) else reversed(values)


def _round(value: Any, *digits: Any) -> Any:
    return operators.unary("round", value, *digits) if isinstance(value, Expr | Matrix) else round(value, *digits)


def _length(value: Any) -> int:
    if not hasattr(value, "__len__") and isinstance(value, IterationDomain):
        name = name_of(value) if isinstance(value, Named) else None
        size = f"{name}.shape[0]" if name else "its shape[0]"
        raise TaichiTypeError(f"len does not take {describe(value)}. Use {size}, or .length() for a dynamic list.")
    return len(value)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    print: kernel_print,
    len: _length,
    range: _range,
    reversed: _reversed,
    round: _round,
    min: _extreme("min"),
    max: _extreme("max"),
    any: _quantifier("any"),
    all: _quantifier("all"),
    **{kind: _conversion(kind) for kind in (int, float, bool)},
}
