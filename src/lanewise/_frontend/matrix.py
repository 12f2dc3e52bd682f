"""Vectors and matrices as containers. One class serves kernels and Python; `matrix_algebra` has the mathematics."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._errors import TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import DType, i32, promote
from .._ir.nodes import Buffer, Op, Window
from . import scalars
from .declaring import Layout, declarer
from .matrix_algebra import Algebra
from .protocols import HasElementType, Plain
from .tracer import state, tracer
from .values import NUMBERS, Compound, Expr, Operand, Ref, describe, dtype_of, load, scalar_type, to_op
from .variables import ChosenRef, LocalArrayRef, Position, assign, check_index, chosen, index_op

if TYPE_CHECKING:
    from .._data.fields import MatrixField
    from .._data.ndarrays import Ndarray
    from .swizzles import Swizzle

SWIZZLES = ("xyzw", "rgba", "stpq")


def as_lists(value: Any) -> Any:
    """For an array of any library, or a range. Whatever else stays as it is."""
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


def _rows_of(value: Any) -> Any:
    return value.to_list() if isinstance(value, Matrix) else as_lists(value)


def _unified(entries: list[Any]) -> list[Any]:
    """Elements share one type."""
    if any(isinstance(entry, Expr) for entry in entries):
        dtype = functools.reduce(promote, map(dtype_of, entries))
        return [
            entry if type(entry) is Expr and entry.dtype is dtype else Expr(to_op(entry, dtype)) for entry in entries
        ]
    for entry in entries:
        if not isinstance(entry, NUMBERS):
            raise TaichiTypeError(f"The elements of a vector or matrix are numbers, not {describe(entry)}.")
    entries = [entry.item() if isinstance(entry, np.generic) else entry for entry in entries]
    return [float(entry) for entry in entries] if any(isinstance(entry, float) for entry in entries) else entries


class MatrixValue(Algebra, Compound, Operand, HasElementType, Plain):
    """A vector or a matrix. Each is a `Matrix`, which adds the constructors."""

    __slots__ = ("_dtype", "_entries", "_locate", "_shape", "_verdict")
    #: Row by row. For an element of a field, from Python, something like a list that goes to memory.
    _entries: list[Any]
    _shape: tuple[int, ...]
    #: The type that it was made with, if any. In Python, the numbers themselves keep their full precision.
    _dtype: DType | None
    #: For elements that lie in memory: the one at a run-time position.
    _locate: Callable[[Op], Ref] | None
    #: For the result of a comparison: `all` or `any`, which gives its truth in Python.
    _verdict: Callable[[Any], bool]

    def _fill_in(self, shape: tuple[int, ...], entries: list[Any]) -> None:
        put = object.__setattr__
        put(self, "_shape", shape)
        put(self, "_entries", entries)
        put(self, "_dtype", None)
        put(self, "_locate", None)
        put(self, "_verdict", bool)

    @staticmethod
    def _of(shape: tuple[int, ...], entries: list[Any]) -> Any:
        result = object.__new__(Vector if len(shape) == 1 else Matrix)
        result._fill_in(shape, entries)
        return result

    def __reduce__(self) -> tuple:
        return Matrix._of, (self._shape, list(self._entries)), (None, {"_dtype": self._dtype})

    def _parts(self) -> Sequence[Any]:
        return list(self._entries)

    def _plain(self) -> list[Any] | None:
        return self._entries if type(self._entries) is list else None

    def _like(self, parts: list[Any]) -> Matrix:
        return Matrix._of(self._shape, parts)

    def _matched(self, other: Any) -> Sequence[Any]:
        if isinstance(other, list | tuple | np.ndarray):
            other = Matrix(other)
        if not isinstance(other, Compound):
            return [other] * len(self._entries)
        # A column and a vector are the same thing written in two ways.
        if not isinstance(other, Matrix) or (other.n, other.m) != (self.n, self.m):
            raise TaichiTypeError(f"The shapes do not match: {describe(self)} and {describe(other)}.")
        return list(other._entries)

    def _description(self) -> str:
        return f"a vector of {self.n}" if self.ndim == 1 else f"a {self.n}x{self.m} matrix"

    def _element_type(self) -> DType:
        return functools.reduce(promote, map(dtype_of, self._entries))

    def element_type(self) -> DType:
        """The type of its scalars."""
        return self._dtype if self._dtype and not state.tracer else self._element_type()

    def is_tensor(self) -> bool:
        """True, for a vector or a matrix."""
        return True

    def is_struct(self) -> bool:
        """False, for a vector or a matrix."""
        return False

    @property
    def n(self) -> int:
        """The number of rows, which is a vector's length."""
        return self._shape[0]

    @property
    def m(self) -> int:
        """The number of columns, which is 1 for a vector."""
        return self._shape[1] if len(self._shape) == 2 else 1

    @property
    def ndim(self) -> int:
        """1 for a vector, and 2 for a matrix."""
        return len(self._shape)

    @property
    def entries(self) -> Any:
        """The elements: `to_list()` in a kernel, and `to_numpy()` in Python."""
        return self.to_list() if state.tracer else self.to_numpy()

    def get_shape(self) -> tuple[int, ...]:
        """`(n,)` for a vector, and `(n, m)` for a matrix."""
        return self._shape

    def __len__(self) -> int:
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_list())

    def to_list(self) -> list[Any]:
        """A list of a vector's elements, or of a matrix's rows."""
        entries, m = list(self._entries), self.m
        return entries if self.ndim == 1 else [entries[row * m : row * m + m] for row in range(self.n)]

    def to_numpy(self) -> np.ndarray:
        """A copy as a NumPy array."""
        entries = [float(entry) if isinstance(entry, Expr) else entry for entry in self._entries]
        return np.array(entries, self._dtype.numpy if self._dtype else None).reshape(self._shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.to_numpy(), dtype)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        """Beside a NumPy scalar, or in a kernel, it stays a matrix. Otherwise it is an array like any other."""
        names = {"multiply": "mul", "subtract": "sub", "divide": "truediv", "add": "add", "matmul": "matmul"}
        if method == "__call__" and function.__name__ in names and inputs[-1] is self and not options:
            if state.tracer or isinstance(inputs[0], np.generic):
                return getattr(self, f"__r{names[function.__name__]}__")(inputs[0])
        return getattr(function, method)(*[x.to_numpy() if isinstance(x, Matrix) else x for x in inputs], **options)

    def __repr__(self) -> str:
        return f"<{self._description()}>" if any(isinstance(e, Expr) for e in self._entries) else str(self.to_numpy())

    def __bool__(self) -> bool:
        """A comparison of whole values holds or not. Any other vector is true, as in `if self.gravity:`."""
        if state.tracer:
            raise TaichiTypeError(f"A condition is a scalar, not {describe(self)}. Use .any() or .all().")
        return self._verdict(self._entries)

    # Indexing

    def _selection(self, index: Any) -> tuple[tuple[int, ...], list[Any]]:
        """The shape that an index selects, and the position of each element: an int, or a `Position`."""
        given = [part for item in (index if isinstance(index, tuple) else (index,)) for part in _flat_index(item)]
        extents = self._shape
        if len(given) == 1 and extents[1:] == (1,):  # a column and a vector stand for each other
            given.append(0)
        if len(given) != len(extents):
            hint = " Write m[i, :] for a row." if len(given) == 1 else ""
            raise TaichiIndexError(f"{len(given)} indices were given for {describe(self)}.{hint}")
        axes: list[list[Any]] = []
        shape = []
        for item, extent in zip(given, extents):
            if isinstance(item, slice):
                axes.append(list(range(extent)[item]))
                shape.append(len(axes[-1]))
            else:
                axes.append([self._axis_index(item, extent)])
        return tuple(shape), [_position(indices, extents) for indices in itertools.product(*axes)]

    def _axis_index(self, item: Any, extent: int) -> int | Op:
        return _axis_index(item, extent)

    def _at(self, position: int | Position) -> Any:
        if isinstance(position, int):
            return self._entries[position]
        if self._locate:
            return position.guarding(self._locate(position.op))
        if all(isinstance(entry, Ref) for entry in self._entries):
            return position.guarding(ChosenRef(self._entries, position.wanted))
        return Expr(chosen(self._entries, position.wanted, self._element_type()))

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and len(self._shape) == 1 and 0 <= index < self._shape[0]:
            return self._entries[index]
        shape, positions = self._selection(index)
        return Matrix._of(shape, [self._at(position) for position in positions]) if shape else self._at(positions[0])

    def _store(self, shape: tuple[int, ...], positions: list[Any], value: Any) -> None:
        if state.tracer and isinstance(self._entries[0], Ref):
            assign(Matrix._of(shape or (1,), [self._at(position) for position in positions]), value)
            return
        is_held = isinstance(self._entries, list)
        for position, scalar in zip(positions, Matrix._of(shape or (1,), positions)._matched(value)):
            # As in a NumPy array, the elements keep their kind.
            is_number = is_held and isinstance(scalar, NUMBERS) and not isinstance(self._entries[position], Expr)
            self._entries[position] = type(self._entries[position])(scalar) if is_number else load(scalar)
            if is_number and self._dtype and self._dtype.is_int:
                self._entries[position] = self._dtype.convert(scalar)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._store(*self._selection(index), value)

    def fill(self, val: Any) -> None:
        """Set every element."""
        if state.tracer:
            assign(self, val)
        else:
            self._store(self._shape, list(range(len(self._entries))), val)

    def _swizzle(self, name: str) -> tuple[tuple[int, ...], list[int]]:
        letters = next((group for group in SWIZZLES if set(name) <= set(group)), None)
        if letters is None or len(name) > 4:
            raise AttributeError(f"{describe(self).capitalize()} has no attribute {name!r}.")
        positions = [letters.index(letter) for letter in name]
        if max(positions) >= self.n or self.m != 1:
            raise TaichiSyntaxError(f"{describe(self).capitalize()} has no component {letters[max(positions)]!r}.")
        return (len(name),) if len(name) > 1 else (), positions

    if TYPE_CHECKING:
        x: Any
        y: Any
        z: Any
        w: Any

        def __getattr__(self, name: Swizzle) -> Any: ...  # type: ignore[misc]

        # What `ti.math.vec3` and its kin have as types.

        def __init__(self, *entries: Any) -> None:
            """These numbers, vectors and lists, row by row. A single number fills it."""

        @staticmethod
        def field(shape: Any = None, **options: Any) -> MatrixField:
            """A field with elements of this type. The options are those of `ti.field`."""

        @staticmethod
        def ndarray(shape: Any, needs_grad: bool = False, needs_dual: bool = False) -> Ndarray:
            """An ndarray of zeros with elements of this type."""

    else:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            shape, positions = self._swizzle(name)
            entries = list(self._entries)
            return Matrix._of(shape, [entries[k] for k in positions]) if shape else entries[positions[0]]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            self._store(*self._swizzle(name), value)


class Matrix(MatrixValue):
    """`ti.Matrix([[1, 2], [3, 4]])`, or a vector from a flat list. `dt` gives the elements' type."""

    __slots__ = ()

    def __init__(self, arr: Any, dt: Any = None) -> None:
        rows = _rows_of(arr)
        if not isinstance(rows, list | tuple):
            raise TaichiTypeError(f"A vector or matrix is made from a list or a tuple, not from {describe(arr)}.")
        rows, shape = [_rows_of(row) for row in rows], (len(rows),)
        if any(isinstance(row, list | tuple) for row in rows):
            if not all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows):
                raise TaichiTypeError("The rows of a matrix must all have the same length.")
            rows, shape = [entry for row in rows for entry in row], (len(rows), len(rows[0]))  # type: ignore[assignment]
        entries = _unified(rows) if dt is None else [scalars.cast(entry, scalar_type(dt)) for entry in rows]
        self._fill_in(shape, entries)
        self._dtype = None if dt is None else scalar_type(dt)

    @staticmethod
    def field(  # type: ignore[override]
        n: int,
        m: int,
        dtype: Any,
        shape: Any = None,
        order: str | None = None,
        name: str = "",
        offset: Any = None,
        needs_grad: bool = False,
        needs_dual: bool = False,
        layout: Layout = Layout.AOS,
        ndim: int = 2,
    ) -> MatrixField:
        """A field of matrices with `n` rows and `m` columns. The other arguments are those of `ti.field`."""
        element_shape = (n,) if (m, ndim) == (1, 1) else (n, m)
        return declarer.matrix_field(element_shape, dtype, shape, order, name, offset, needs_grad, needs_dual, layout)

    @staticmethod
    def ndarray(  # type: ignore[override]
        n: int, m: int, dtype: Any, shape: Any, needs_grad: bool = False, needs_dual: bool = False
    ) -> Ndarray:
        """An ndarray of zero matrices with `n` rows and `m` columns."""
        return declarer.ndarray(declarer.matrix_type((n, m), dtype), shape, needs_grad, needs_dual)

    @classmethod
    def zero(cls, dt: Any, n: int, m: int | None = None) -> Self:
        """Zeros of the type `dt`: a vector of `n`, or a matrix of `n` rows and `m` columns."""
        return _filled(dt, (n,) if m is None else (n, m), lambda position: 0)

    @classmethod
    def one(cls, dt: Any, n: int, m: int | None = None) -> Self:
        """Ones of the type `dt`: a vector of `n`, or a matrix of `n` rows and `m` columns."""
        return _filled(dt, (n,) if m is None else (n, m), lambda position: 1)

    @classmethod
    def identity(cls, dt: Any, n: int) -> Self:
        """The identity matrix of `n` rows, of the type `dt`."""
        return _filled(dt, (n, n), lambda position: int(position % (n + 1) == 0))

    @classmethod
    def unit(cls, n: int, i: Any, dt: Any = None) -> Self:
        """A vector of `n` elements, which is 1 at the index `i` and 0 elsewhere. The default type is `int`."""
        if not isinstance(i, Expr):
            _axis_index(i, n)
        return _filled(int if dt is None else dt, (n,), lambda position: i == position)

    @classmethod
    def diag(cls, dim: int, val: Any) -> Self:
        """A square matrix of `dim` rows, with `val` on its diagonal and 0 elsewhere."""
        return _filled(dtype_of(val), (dim, dim), lambda position: val if position % (dim + 1) == 0 else 0)

    @staticmethod
    def rows(rows: Sequence[Any]) -> Matrix:
        """The matrix that has these vectors or lists as its rows."""
        return Matrix([list(row._entries) if isinstance(row, Matrix) else row for row in rows])

    @staticmethod
    def cols(cols: Sequence[Any]) -> Matrix:
        """The matrix that has these vectors or lists as its columns."""
        return Matrix.rows(cols).transpose()


class Vector(Matrix):
    """`ti.Vector([1, 2, 3])`. `dt` gives the elements' type. Components have names too, as in `v.x` and `v.zy`."""

    __slots__ = ()

    @staticmethod
    def field(  # type: ignore[override]
        n: int,
        dtype: Any,
        shape: Any = None,
        order: str | None = None,
        name: str = "",
        offset: Any = None,
        needs_grad: bool = False,
        needs_dual: bool = False,
        layout: Layout = Layout.AOS,
    ) -> MatrixField:
        """A field of vectors of `n` scalars. The other arguments are those of `ti.field`."""
        return declarer.matrix_field((n,), dtype, shape, order, name, offset, needs_grad, needs_dual, layout)

    @staticmethod
    def ndarray(  # type: ignore[override]
        n: int, dtype: Any, shape: Any, needs_grad: bool = False, needs_dual: bool = False
    ) -> Ndarray:
        """An ndarray of zero vectors of `n` scalars."""
        return declarer.ndarray(declarer.matrix_type((n,), dtype), shape, needs_grad, needs_dual)


class _Clamped(Matrix):
    """An element of an array with `boundary="clamp"`, whose own indices are clamped too."""

    __slots__ = ()

    def _axis_index(self, item: Any, extent: int) -> int | Op:
        b = tracer().b
        return _axis_index(Expr(b.op("min", b.op("max", index_op(item), 0), extent - 1)), extent)


def _filled(dt: Any, shape: tuple[int, ...], element: Callable[[int], Any]) -> Any:
    dtype, shape = scalar_type(dt), tuple(map(operator.index, shape))
    if min(shape) < 1 or np.prod(shape, dtype=float) > MOST_ELEMENTS:
        raise TaichiTypeError(
            f"A vector or matrix has 1 to {MOST_ELEMENTS:,} elements, so its shape cannot be {shape}."
        )
    return Matrix._of(shape, [scalars.cast(element(position), dtype) for position in range(int(np.prod(shape)))])


MOST_ELEMENTS = 1 << 16


def _flat_index(item: Any) -> list[Any]:
    return list(item._entries) if isinstance(item, Matrix) else item if isinstance(item, list) else [item]


def flat_indices(index: Any) -> list[Any]:
    """The scalars in the index of a field or an array."""
    items = () if index is None else index if isinstance(index, tuple | list) else (index,)
    return [part for item in items for part in (flat_indices(item) if isinstance(item, tuple) else _flat_index(item))]


def _axis_index(item: Any, extent: int) -> int | Op:
    if state.tracer is None:
        return range(extent)[item]
    active, op = state.tracer, index_op(item)
    if op.kind == "const" and 0 <= op.integer < extent:
        return op.integer
    if op.kind == "const" and not (isinstance(item, Expr) and active.depth):  # as in a loop with no iterations
        problem = f"The index {op.integer} is out of range: it must be from 0 to {extent - 1}."
        if not active.conditions:
            raise TaichiSyntaxError(f"{problem} It does not wrap.") if op.integer < 0 else TaichiIndexError(problem)
        active.warn(problem)  # the branch may never be taken
    check_index([op], [0], [extent], lambda: "this vector or matrix")
    return op


def _position(indices: Sequence[Any], extents: Sequence[int]) -> int | Position:
    if all(isinstance(index, int) for index in indices):
        return indices[0] * extents[1] + indices[1] if len(indices) == 2 else indices[0]
    return Position.of([index if isinstance(index, Op) else index_op(index) for index in indices], extents)


def in_memory(shape: tuple[int, ...], locate: Callable[[Op], Ref], clamps: bool = False) -> Matrix:
    b = tracer().b
    result = Matrix._of(shape, [locate(b.const(i32, position)) for position in range(shape[0] * [*shape, 1][1])])
    result._locate = locate
    if clamps:
        result.__class__ = _Clamped
    return result


def local_array(name: str, value: Matrix) -> Matrix:
    """A variable in memory, where a run-time index does not cost a selection for each element."""
    result = in_memory(value._shape, local_memory(name, value._element_type(), len(value._entries)))
    assign(result, value)
    return result


def local_memory(name: str, dtype: DType, count: int) -> Callable[[Op], Ref]:
    """Gives the element at a position. Each must be written before it is read."""
    active = tracer()
    buffer, home = Buffer(name, (count + 1) * dtype.size, "local", dtype), active.parallel
    window = Window(name, dtype, buffer, 0, count + 1)

    def locate(position: Op) -> Ref:
        # A wild index must not reach the rest of the thread's stack.
        return LocalArrayRef(window, active.b.op("min", active.b.op("max", position, 0), count - 1), home)

    return locate
