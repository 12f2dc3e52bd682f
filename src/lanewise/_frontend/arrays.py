"""An array argument's annotation, and the array as a kernel sees it."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from .._errors import TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import DType, i32
from .._ir.nodes import Array
from .annotations import MatrixType, ShapePattern, StructType
from .matrix import flat_indices, in_memory
from .protocols import Described
from .ranges import IterationDomain, NdRange, Space
from .struct import Struct
from .tracer import tracer
from .values import Expr, describe, scalar_type
from .variables import PlaceRef, as_written, assign, check_index, index_op


class NdarrayType:
    """`ti.types.ndarray(dtype, ndim)`. What is left out is taken from each argument."""

    def __init__(
        self,
        dtype: Any = None,
        ndim: int | None = None,
        element_dim: int | None = None,
        element_shape: tuple[int, ...] | None = None,
        field_dim: None = None,
        needs_grad: bool | None = None,
        boundary: str = "unsafe",
    ) -> None:
        if field_dim is not None:
            raise ValueError("field_dim has become ndim.")
        if ndim is not None and operator.index(ndim) < 0:
            raise ValueError(f"ndim cannot be {ndim}.")
        if element_shape and not isinstance(dtype, MatrixType):
            dtype = ShapePattern(tuple(element_shape)) if dtype is None else MatrixType(element_shape, dtype)
        if boundary not in ("unsafe", "clamp"):
            raise ValueError(f"boundary is 'unsafe' or 'clamp', not {boundary!r}.")
        if element_dim not in (None, 0, 1, 2):
            raise ValueError(f"element_dim is 0, 1 or 2, not {element_dim!r}.")
        if element_dim and not isinstance(dtype, MatrixType) and not element_shape:
            dtype = ShapePattern((None,) * element_dim)
        #: For vector or matrix elements, their sizes. None stands for any size.
        self.element_shape = dtype.get_shape() if isinstance(dtype, MatrixType | ShapePattern) else ()
        if dtype is not None and not self.element_shape and not isinstance(dtype, StructType):
            scalar_type(dtype)
        self.dtype, self.ndim, self.needs_grad, self.boundary = dtype, ndim, needs_grad, boundary

    def mismatch(self, value: Any) -> str | None:
        """What an argument must be, and is not. As in Taichi, a ti.func takes any number of dimensions."""
        if not isinstance(value, TracedArray | TracedStructArray):
            return None if isinstance(value, IterationDomain) else f"be an array, not {describe(value)}"
        found = value.get_type().element_type
        return None if self.takes(found) else f"have elements of {self.dtype}, not of {found}"

    def takes(self, element: Any) -> bool:
        """Whether it is for such elements. The scalar type of a vector or a matrix may be another."""
        if self.dtype is None:
            return True
        if isinstance(self.dtype, StructType) or isinstance(element, StructType):
            return _layout(self.dtype) == _layout(element)
        if not self.element_shape:
            return element is scalar_type(self.dtype)
        shape = element.get_shape() if isinstance(element, MatrixType) else ()
        sizes = zip(self.element_shape, shape)
        return len(shape) == len(self.element_shape) and all(wanted in (None, own) for wanted, own in sizes)


def _layout(element: Any) -> Any:
    if isinstance(element, StructType):
        return {name: _layout(member) for name, member in element.members.items()}
    return element if isinstance(element, MatrixType | ShapePattern) else scalar_type(element)


class ArrayDescription(NamedTuple):
    """What `get_type` gives. In a kernel the shape is None, since it is not known at compile time."""

    element_type: DType | MatrixType | StructType
    shape: tuple[int, ...] | None
    needs_grad: bool


class _ElementShape(tuple):
    """Taichi has a tuple for this in Python, and in a kernel a method that gives a list. This passes for each."""

    def __call__(self) -> tuple[int, ...]:
        return self

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list | tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class TracedArray(Described, IterationDomain):
    """An array argument, inside a kernel."""

    def __init__(self, place: Array, element_shape: tuple[int, ...], grad: TracedArray | None) -> None:
        self._place, self.dtype, self._grad = place, place.dtype, grad
        self.element_shape = _ElementShape(element_shape)
        self._extents = place.extents[: place.rank - len(element_shape)]
        if element_shape:
            self.n, self.m = (*element_shape, 1)[:2]

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(Expr, self._extents))

    @property
    def grad(self) -> TracedArray:
        if self._grad is None:
            raise TaichiTypeError(f"The array {self._place.name} has no gradient. Make it with needs_grad=True.")
        return self._grad

    @property
    def element_type(self) -> DType | MatrixType:
        return MatrixType(self.element_shape, self.dtype) if self.element_shape else self.dtype

    def get_type(self) -> ArrayDescription:
        return ArrayDescription(self.element_type, None, self._grad is not None)

    def _description(self) -> str:
        return "an array"

    def _space(self) -> Space:
        space = NdRange(*map(Expr, self._extents))
        space.least_type = i32
        return space

    def __getitem__(self, index: Any) -> Any:
        b, indices, shape = tracer().b, flat_indices(index), tuple(self.element_shape)
        if any(isinstance(item, slice) for item in indices):
            raise TaichiSyntaxError("An array cannot be sliced in a kernel. Loop over the indices.")
        if len(indices) != len(self._extents):
            name, rank = self._place.name, len(self._extents)
            raise TaichiIndexError(f"The array {name} has {rank} dimensions, and was given {len(indices)} indices.")
        given = [index_op(item) for item in indices]
        if given and not self._place.clamp:
            check_index(given, [0] * len(given), self._extents, lambda: as_written("array"))
        if not shape:
            return PlaceRef(self._place, given)
        return in_memory(
            shape,
            lambda k: PlaceRef(self._place, [*given, *(b.divmod(k, shape[1]) if shape[1:] else (k,))]),
            self._place.clamp,
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self[index], value)

    def __iter__(self) -> Any:
        raise TaichiTypeError("A loop over an array cannot be static, since its shape is known only at run time.")


class TracedStructArray(Described, IterationDomain):
    """An array of structs, inside a kernel. It has an array for each member."""

    def __init__(self, struct_type: StructType, members: dict[str, Any]) -> None:
        self.element_type, self._members, self._first = struct_type, members, next(iter(members.values()))
        self._extents = self._first._extents

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._first.shape

    @property
    def grad(self) -> TracedStructArray:
        members = {name: one.grad for name, one in self._members.items() if one.get_type().needs_grad}
        members = members or self._first.grad  # which raises
        return TracedStructArray(StructType({name: one.element_type for name, one in members.items()}), members)

    def get_type(self) -> ArrayDescription:
        needs_grad = any(one.get_type().needs_grad for one in self._members.values())
        return ArrayDescription(self.element_type, None, needs_grad)

    def get_member_field(self, key: str) -> Any:
        return self._members[key]

    def __getattr__(self, name: str) -> Any:
        if name not in self._members:
            raise AttributeError(f"This array has no member {name!r}. It has: {', '.join(self._members)}.")
        return self._members[name]

    def _description(self) -> str:
        return "an array of structs"

    def _space(self) -> Space:
        return self._first._space()

    def __getitem__(self, index: Any) -> Struct:
        return Struct._of({name: member[index] for name, member in self._members.items()}, self.element_type)

    __setitem__, __iter__ = TracedArray.__setitem__, TracedArray.__iter__
