"""The mathematics of vectors and matrices, written with operators, so that it serves kernels and Python alike."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from .._errors import TaichiTypeError
from . import scalars
from .tracer import state
from .values import describe, load, scalar_type

if TYPE_CHECKING:
    from .matrix import Matrix, Vector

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

    if TYPE_CHECKING:  # `operators` adds them

        def __add__(self, other: Any) -> Self: ...
        def __radd__(self, other: Any) -> Self: ...
        def __sub__(self, other: Any) -> Self: ...
        def __rsub__(self, other: Any) -> Self: ...
        def __mul__(self, other: Any) -> Self: ...
        def __rmul__(self, other: Any) -> Self: ...
        def __truediv__(self, other: Any) -> Self: ...
        def __rtruediv__(self, other: Any) -> Self: ...
        def __floordiv__(self, other: Any) -> Self: ...
        def __rfloordiv__(self, other: Any) -> Self: ...
        def __mod__(self, other: Any) -> Self: ...
        def __rmod__(self, other: Any) -> Self: ...
        def __pow__(self, other: Any) -> Self: ...
        def __rpow__(self, other: Any) -> Self: ...
        def __lshift__(self, other: Any) -> Self: ...
        def __rlshift__(self, other: Any) -> Self: ...
        def __rshift__(self, other: Any) -> Self: ...
        def __rrshift__(self, other: Any) -> Self: ...
        def __and__(self, other: Any) -> Self: ...
        def __rand__(self, other: Any) -> Self: ...
        def __or__(self, other: Any) -> Self: ...
        def __ror__(self, other: Any) -> Self: ...
        def __xor__(self, other: Any) -> Self: ...
        def __rxor__(self, other: Any) -> Self: ...
        def __lt__(self, other: Any) -> Self: ...
        def __le__(self, other: Any) -> Self: ...
        def __gt__(self, other: Any) -> Self: ...
        def __ge__(self, other: Any) -> Self: ...
        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def __neg__(self) -> Self: ...
        def __pos__(self) -> Self: ...
        def __abs__(self) -> Self: ...
        def __invert__(self) -> Self: ...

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
        """A copy with each element converted to a scalar type."""
        return self._like([scalars.cast(entry, scalar_type(dtype)) for entry in self._entries])

    def transpose(self: Any) -> Matrix:
        """The matrix with its rows as columns."""
        if self.ndim == 1:
            raise TaichiTypeError("A vector cannot be transposed. Use dot or outer_product.")
        return self._of((self.m, self.n), [entry for column in zip(*self._rows()) for entry in column])

    def trace(self: Any) -> Any:
        """The sum of a square matrix's diagonal."""
        return _total(row[k] for k, row in enumerate(self._square("trace")))

    def determinant(self: Any) -> Any:
        """The determinant of a square matrix of up to 4 rows."""
        return _determinant(self._square("determinant", 4))

    def inverse(self: Any) -> Matrix:
        """The inverse of a square matrix of up to 4 rows."""
        rows = self._square("inverse", 4)
        scale, entries = scalars.binary("div", 1.0, _determinant(rows)), []
        for row in range(self.n):
            for column in range(self.n):
                entry = _mul(_determinant(_minor(rows, column, row)), scale)
                entries.append(scalars.unary("neg", entry) if (row + column) % 2 else entry)
        return self._like(entries)

    def sum(self: Any) -> Any:
        """The sum of the elements."""
        return _total(self._values())

    def min(self: Any) -> Any:
        """The least element."""
        return functools.reduce(functools.partial(scalars.binary, "min"), self._values())

    def max(self: Any) -> Any:
        """The greatest element."""
        return functools.reduce(functools.partial(scalars.binary, "max"), self._values())

    def any(self: Any) -> Any:
        """Whether any element is not zero."""
        return functools.reduce(functools.partial(scalars.binary, "or"), (self != 0)._entries)

    def all(self: Any) -> Any:
        """Whether no element is zero."""
        return functools.reduce(functools.partial(scalars.binary, "and"), (self != 0)._entries)

    def norm_sqr(self: Any) -> Any:
        """The sum of the squares of the elements."""
        return _total(_mul(value, value) for value in self._values())

    def _padded_norm_sqr(self: Any, eps: Any) -> Any:
        return self.norm_sqr() if isinstance(eps, int) and eps == 0 else _add(self.norm_sqr(), eps)

    def norm(self: Any, eps: Any = 0) -> Any:
        """The Euclidean length, or a matrix's Frobenius norm. `eps` is added under the root."""
        return scalars.unary("sqrt", self._padded_norm_sqr(eps))

    def norm_inv(self: Any, eps: Any = 0) -> Any:
        """`1 / norm(eps)`."""
        return scalars.unary("rsqrt", self._padded_norm_sqr(eps))

    def normalized(self: Any, eps: Any = 0) -> Vector:
        """The vector divided by its length. `eps` is added to the length."""
        return self * scalars.binary("div", 1, _add(self.norm(), eps))

    def dot(self: Any, other: Any) -> Any:
        """The dot product of two vectors."""
        return _total(map(_mul, *self._vectors(other, "dot")))

    def cross(self: Any, other: Any) -> Any:
        """The cross product: a vector for two 3D vectors, and a scalar for two 2D ones."""
        a, b = self._vectors(other, "cross")
        if len(a) not in (2, 3):
            raise TaichiTypeError(f"cross takes vectors of 2 or 3, not of {len(a)}.")
        planes = [(0, 1)] if len(a) == 2 else [(1, 2), (2, 0), (0, 1)]
        entries = [_sub(_mul(a[i], b[j]), _mul(a[j], b[i])) for i, j in planes]
        return entries[0] if len(a) == 2 else self._of((3,), entries)

    def outer_product(self: Any, other: Any) -> Matrix:
        """The matrix whose element `[i, j]` is `self[i] * other[j]`."""
        a, b = self._vectors(other, "outer_product")
        return self._of((len(a), len(b)), [_mul(x, y) for x in a for y in b])
