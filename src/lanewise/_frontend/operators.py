"""Spreads scalar operations over vectors and matrices, and gives values Python's operators."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import TaichiTypeError
from . import scalars
from .matrix import Matrix
from .tracer import state
from .values import NUMBERS, Compound, Expr, Operand, describe, load


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """Scalars go with every element."""
    model = None
    for operand in operands:
        if isinstance(operand, Compound):
            if not isinstance(operand, Matrix):
                raise TaichiTypeError(f"This takes scalars, vectors or matrices, not {describe(operand)}.")
            model = operand if model is None else model
    if model is None:
        lists = [operand for operand in operands if isinstance(operand, list | tuple | np.ndarray)]
        if not lists:
            return function(*operands)
        if state.tracer is None and isinstance(lists[0], np.ndarray):
            return np.vectorize(function)(*operands)
        model = Matrix(lists[0])
    columns = [model._matched(operand if isinstance(operand, Matrix) else load(operand)) for operand in operands]
    return model._like(list(map(function, *columns)))


def binary(kind: str, x: Any, y: Any) -> Any:
    if (isinstance(x, Expr) or type(x) in (int, float)) and (isinstance(y, Expr) or type(y) in (int, float)):
        return scalars.binary(kind, x, y)
    return elementwise(functools.partial(scalars.binary, kind), x, y)


def unary(kind: str, x: Any) -> Any:
    return elementwise(functools.partial(scalars.unary, kind), x)


#: How the elements of each comparison decide its truth in Python.
_VERDICTS = {"ne": any, **dict.fromkeys(("eq", "lt", "le", "gt", "ge"), all)}


def _method(kind: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if kind in ("eq", "ne") and not isinstance(other, (Operand, list, tuple, np.ndarray, *NUMBERS)):
            return NotImplemented
        result = binary(kind, other, self) if is_reflected else binary(kind, self, other)
        if kind in _VERDICTS and isinstance(result, Matrix):
            result._verdict = _VERDICTS[kind]
        return result

    return method


_ARITHMETIC = {"truediv": "div", "lshift": "shl", "rshift": "shr"}
_ARITHMETIC |= {name: name for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor")}
for _class in (Expr, Matrix):
    for _name, _kind in _ARITHMETIC.items():
        setattr(_class, f"__{_name}__", _method(_kind, False))
        setattr(_class, f"__r{_name}__", _method(_kind, True))
    for _kind in _VERDICTS:
        setattr(_class, f"__{_kind}__", _method(_kind, False))
    for _kind in ("neg", "abs", "invert"):
        setattr(_class, f"__{_kind}__", functools.partialmethod(lambda self, kind: unary(kind, self), _kind))
    setattr(_class, "__pos__", load)  # noqa: B010
