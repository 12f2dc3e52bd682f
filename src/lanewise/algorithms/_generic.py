"""Kernels that take a field or an array in the same argument, with a count of whichever width it needs."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

from .._data.fields import Field
from .._frontend.annotations import MatrixType
from .._frontend.arrays import NdarrayType
from .._frontend.matrix import Matrix
from .._frontend.protocols import by_reference
from .._frontend.values import Expr, Ref, dtype_of
from .._frontend.variables import assign
from .._ir.dtypes import INDEX_MARGIN, DType, index_type
from .._ir.nodes import Buffer, Op
from .._kernel.kernels import Kernel
from .._kernel.parameters import ArrayParameter, Call, Parameter, parameter, template_key


def count_type(count: int) -> DType:
    """Leaves room to round the count up to whole tiles."""
    return index_type(count + INDEX_MARGIN)


class Elements(ArrayParameter):
    """Annotates a field or an array with one axis."""

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        return (template_key(value, call.objects), value) if isinstance(value, Field) else super().prepare(value, call)

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        return value if isinstance(value, Field) else super().declare(value, params)

    def values(self, value: Any) -> list[Any]:
        return [] if isinstance(value, Field) else super().values(value)


class Count(Parameter):
    """Annotates a number of elements."""

    is_by_value = True

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        return count_type(value), value

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        dtype = count_type(value)
        params.append(param := Op("param", dtype, attr=self.name).within(1, dtype.high - INDEX_MARGIN))
        return Expr(param)

    def values(self, value: Any) -> list[Any]:
        return [value]


class generic_kernel(Kernel):
    _is_trusted = True

    @functools.cached_property
    def _parameters(self) -> list[Parameter]:
        return [
            kind(name, NdarrayType(needs_grad=False)) if kind in (Elements, Count) else parameter(name, kind)
            for name, kind in self._annotations.items()
        ]


# For use inside kernels.


def element(x: Any, position: Any) -> Any:
    """Counts from the first element, whatever a field's offset."""
    return x[position + x._scalars[0]._offset[0] if isinstance(x, Field) else position]


def put(x: Any, position: Any, value: Any) -> None:
    assign(element(x, position), value)


def type_of(value: Any) -> Any:
    return MatrixType(value._shape, dtype_of(value)) if isinstance(value, Matrix) else dtype_of(value)


@by_reference
def atomic_load(target: Ref) -> Expr:
    return Expr(target.update("load"))
