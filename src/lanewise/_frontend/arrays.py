"""An array argument's annotation, and the array as a kernel sees it."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._errors import TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import DType, i32
from .._ir.nodes import Array
from .annotations import MatrixType, ShapePattern
from .matrix import flat_indices, in_memory
from .protocols import Described
from .ranges import IterationDomain, NdRange, Space
from .tracer import tracer
from .values import Expr, scalar_type
from .variables import PlaceRef, assign, check_index, index_op


class NdarrayType:
    """`ti.types.ndarray(dtype, ndim)`. What is left out is taken from each argument."""

    def __init__(
        self,
        dtype: Any = None,
        ndim: int | None = None,
        element_dim: int | None = None,
        needs_grad: bool | None = None,
        boundary: str = "unsafe",
    ) -> None:
        if boundary not in ("unsafe", "clamp"):
            raise ValueError(f"boundary is 'unsafe' or 'clamp', not {boundary!r}.")
        if element_dim not in (None, 0, 1, 2):
            raise ValueError(f"element_dim is 0, 1 or 2, not {element_dim!r}.")
        if element_dim and not isinstance(dtype, MatrixType):
            dtype = ShapePattern((None,) * element_dim)
        #: For vector or matrix elements, their sizes. None stands for any size.
        self.element_shape = dtype.get_shape() if isinstance(dtype, MatrixType | ShapePattern) else ()
        if dtype is not None and not self.element_shape:
            scalar_type(dtype)
        self.dtype, self.ndim, self.needs_grad, self.boundary = dtype, ndim, needs_grad, boundary


class ArrayDescription(NamedTuple):
    """What `get_type` gives. In a kernel the shape is None, since it is not known at compile time."""

    element_type: DType | MatrixType
    shape: tuple[int, ...] | None
    needs_grad: bool


class _ElementShape(tuple):
    """Taichi has an attribute for this in Python, and a method in a kernel. This is both."""

    def __call__(self) -> tuple[int, ...]:
        return tuple(self)


class TracedArray(Described, IterationDomain):
    """An array argument, inside a kernel."""

    def __init__(self, place: Array, element_shape: tuple[int, ...], grad: TracedArray | None) -> None:
        self._place, self.dtype, self._grad = place, place.dtype, grad
        self.element_shape = _ElementShape(element_shape)
        self._extents = place.extents[: place.rank - len(element_shape)]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(map(Expr, self._extents))

    @property
    def grad(self) -> TracedArray:
        if self._grad is None:
            raise TaichiTypeError("This array has no gradient. Make it with needs_grad=True.")
        return self._grad

    def get_type(self) -> ArrayDescription:
        element = MatrixType(self.element_shape, self.dtype) if self.element_shape else self.dtype
        return ArrayDescription(element, None, self._grad is not None)

    def _description(self) -> str:
        return "an array"

    def _space(self) -> Space:
        space = NdRange(*self.shape)
        space.least_type = i32
        return space

    def __getitem__(self, index: Any) -> Any:
        b, indices, shape = tracer().b, flat_indices(index), self.element_shape()
        if any(isinstance(item, slice) for item in indices):
            raise TaichiSyntaxError("An array cannot be sliced in a kernel. Loop over the indices.")
        if len(indices) != len(self._extents):
            raise TaichiIndexError(
                f"The array has {len(self._extents)} dimensions, and was given {len(indices)} indices."
            )
        given = [index_op(item) for item in indices]
        if given and not self._place.clamp:
            check_index(given, [0] * len(given), self._extents, "the array")
        if not shape:
            return PlaceRef(self._place, given)
        return in_memory(
            shape, lambda k: PlaceRef(self._place, [*given, *(b.divmod(k, shape[1]) if shape[1:] else (k,))])
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self[index], value)

    def __iter__(self) -> Any:
        raise TaichiTypeError("A loop over an array cannot be static, since its shape is known only at run time.")
