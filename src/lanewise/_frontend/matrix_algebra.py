"""The mathematics of vectors and matrices, written with operators, so that it serves kernels and Python alike."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from .._errors import TaichiTypeError
from . import scalars
from .tracer import state
from .values import describe, load, scalar_type

_MOST_PRODUCTS = 64**3
_add, _sub, _mul = (functools.partial(scalars.binary, kind) for kind in ("add", "sub", "mul"))


def _total(terms: Iterable[Any]) -> Any:
    return functools.reduce(_add, terms)


def _minor(rows: list[list[Any]], row: int, column: int) -> list[list[Any]]:
    return [line[:column] + line[column + 1 :] for number, line in enumerate(rows) if number != row]


def _determinant(rows: list[list[Any]]) -> Any:
    if len(rows) <= 1:
        return rows[0][0] if rows else 1
    result = _mul(rows[0][0], _determinant(_minor(rows, 0, 0)))
    for column in range(1, len(rows)):
        result = (_sub if column % 2 else _add)(result, _mul(rows[0][column], _determinant(_minor(rows, 0, column))))
    return result


class Algebra:
    __slots__ = ()

    def _values(self: Any) -> list[Any]:
        return [load(entry) for entry in self._entries]

    def _rows(self: Any) -> list[list[Any]]:
        values, m = self._values(), self.m
        return [values[row * m : row * m + m] for row in range(self.n)]

    def _vectors(self: Any, other: Any, name: str) -> tuple[list[Any], list[Any]]:
        other = type(self)(other) if isinstance(other, list | tuple) else other
        if not isinstance(other, Algebra) or self.m != 1 or other.m != 1:  # type: ignore[attr-defined]
            raise TaichiTypeError(f"{name} takes two vectors, not {describe(self)} and {describe(other)}.")
        a, b = self._values(), other._values()
        if name != "outer_product" and len(a) != len(b):
            raise TaichiTypeError(f"{name} takes vectors of one length, not {len(a)} and {len(b)}.")
        return a, b

    def _square(self: Any, name: str, largest: int | None = None) -> list[list[Any]]:
        if self.n != self.m or self.n > (largest or self.n):
            limit = f" of at most {largest}x{largest}" if largest else ""
            raise TaichiTypeError(f"{name} takes a square matrix{limit}, not {describe(self)}.")
        return self._rows()

    def __matmul__(self: Any, other: Any) -> Any:
        if not isinstance(other, Algebra):
            if not hasattr(other, "__len__"):
                return NotImplemented
            other = type(self)(other)
        left, right = [self._values()] if self.ndim == 1 else self._rows(), other._rows()
        if len(left[0]) != len(right):
            raise TaichiTypeError(f"@ cannot multiply {describe(self)} by {describe(other)}.")
        if state.tracer and len(left) * len(right) * len(right[0]) > _MOST_PRODUCTS:
            raise TaichiTypeError(f"@ is unrolled, and may have {_MOST_PRODUCTS:,} products. Use fields and loops.")
        entries = [_total(map(_mul, row, column)) for row in left for column in zip(*right)]
        if self.ndim == other.ndim == 1:
            return entries[0]
        return self._of((self.n, other.m) if self.ndim == other.ndim else (len(entries),), entries)

    def __rmatmul__(self: Any, other: Any) -> Any:
        return type(self)(other) @ self

    def cast(self: Any, dtype: Any) -> Any:
        return self._like([scalars.cast(entry, scalar_type(dtype)) for entry in self._entries])

    def transpose(self: Any) -> Any:
        if self.ndim == 1:
            raise TaichiTypeError("A vector cannot be transposed. Use dot or outer_product.")
        return self._of((self.m, self.n), [entry for column in zip(*self._rows()) for entry in column])

    def trace(self: Any) -> Any:
        return _total(row[k] for k, row in enumerate(self._square("trace")))

    def determinant(self: Any) -> Any:
        return _determinant(self._square("determinant", 4))

    def inverse(self: Any) -> Any:
        rows = self._square("inverse", 4)
        scale, entries = scalars.binary("div", 1.0, _determinant(rows)), []
        for row in range(self.n):
            for column in range(self.n):
                entry = _mul(_determinant(_minor(rows, column, row)), scale)
                entries.append(scalars.unary("neg", entry) if (row + column) % 2 else entry)
        return self._like(entries)

    def sum(self: Any) -> Any:
        return _total(self._values())

    def min(self: Any) -> Any:
        return functools.reduce(functools.partial(scalars.binary, "min"), self._values())

    def max(self: Any) -> Any:
        return functools.reduce(functools.partial(scalars.binary, "max"), self._values())

    def any(self: Any) -> Any:
        return functools.reduce(functools.partial(scalars.binary, "or"), (self != 0)._entries)

    def all(self: Any) -> Any:
        return functools.reduce(functools.partial(scalars.binary, "and"), (self != 0)._entries)

    def norm_sqr(self: Any) -> Any:
        return _total(_mul(value, value) for value in self._values())

    def _padded_norm_sqr(self: Any, eps: Any) -> Any:
        return self.norm_sqr() if isinstance(eps, int) and eps == 0 else _add(self.norm_sqr(), eps)

    def norm(self: Any, eps: Any = 0) -> Any:
        """`eps` is added under the root."""
        return scalars.unary("sqrt", self._padded_norm_sqr(eps))

    def norm_inv(self: Any, eps: Any = 0) -> Any:
        return scalars.unary("rsqrt", self._padded_norm_sqr(eps))

    def normalized(self: Any, eps: Any = 0) -> Any:
        """`eps` is added to the norm."""
        return self * scalars.binary("div", 1, _add(self.norm(), eps))

    def dot(self: Any, other: Any) -> Any:
        return _total(map(_mul, *self._vectors(other, "dot")))

    def cross(self: Any, other: Any) -> Any:
        a, b = self._vectors(other, "cross")
        if len(a) not in (2, 3):
            raise TaichiTypeError(f"cross takes vectors of 2 or 3, not of {len(a)}.")
        planes = [(0, 1)] if len(a) == 2 else [(1, 2), (2, 0), (0, 1)]
        entries = [_sub(_mul(a[i], b[j]), _mul(a[j], b[i])) for i, j in planes]
        return entries[0] if len(a) == 2 else self._of((3,), entries)

    def outer_product(self: Any, other: Any) -> Any:
        a, b = self._vectors(other, "outer_product")
        return self._of((len(a), len(b)), [_mul(x, y) for x in a for y in b])
