"""Making fields and ndarrays."""

from __future__ import annotations

import itertools
import math
from typing import Any, overload

from .._errors import TaichiRuntimeError, TaichiSyntaxError
from .._frontend.annotations import MatrixType, StructType, dtypes_of
from .._frontend.declaring import Layout, declarer
from .._frontend.matrix import MatrixValue
from .._frontend.member_names import unhidden
from .._frontend.tracer import state
from .._frontend.type_hints import StructBase
from .._frontend.values import leaves, scalar_type
from .._ir.dtypes import DType
from .._layout.packing import QuantType
from .._layout.tree import AXIS_NAMES
from .fields import Field, MatrixField, MembersFirst, ScalarField, StructField
from .ndarrays import Ndarray, new_ndarray
from .snodes import axes, root
from .struct_ndarrays import StructNdarray

# The types of elements, as type checkers see them.
_Scalar = DType | type[int] | type[float]
_Shaped = MatrixType | type[MatrixValue]
_Structured = StructType | type[StructBase]


def _unplaced(dtype: Any, name: str) -> Field:
    if isinstance(dtype, StructType):
        members = {key: _unplaced(member, f"{name}.{key}" if name else key) for key, member in dtype.members.items()}
        return MembersFirst(StructField(dtype, members))
    if isinstance(dtype, MatrixType):
        fixed = MatrixType(dtype.get_shape(), scalar_type(dtype.dtype))
        return MatrixField(fixed, [ScalarField(dtype._dtype, name) for _ in range(dtype.n * dtype.m)])
    return ScalarField(dtype, name)


def _add_derivative(primal: Field, kind: str) -> Field | None:
    """Give the real-valued parts of a field an unplaced `grad` or `dual`."""
    derivative: Field | None = None
    primal = unhidden(primal)
    if isinstance(primal, StructField):
        members = {key: found for key, member in primal.field_dict.items() if (found := _add_derivative(member, kind))}
        struct_type = StructType({key: unhidden(one)._type for key, one in members.items()})
        derivative = MembersFirst(StructField(struct_type, members)) if members else None
    elif primal._scalars[0].dtype.is_float and not primal._scalars[0]._quant:
        derivative = _unplaced(primal._type, f"{primal._scalars[0]._name}.{kind}")
        for scalar, other in zip(primal._scalars, derivative._scalars):
            setattr(scalar, kind, other)
            other._derivative_kind = kind
    setattr(primal, kind, derivative)
    return derivative


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if hasattr(value, "__len__") else (value,)


def _place(unplaced: Field, shape: tuple[int, ...], order: str | None, offset: Any, layout: Layout) -> None:
    unplaced = unhidden(unplaced)
    parts: Any = [unplaced]
    if layout is Layout.SOA:
        parts = unplaced.field_dict.values() if isinstance(unplaced, StructField) else unplaced._scalars
    for part in parts:
        if order is None or not shape:
            node = root.dense(axes(*range(len(shape))), shape) if shape else root
        else:
            node = root
            for axis in map(AXIS_NAMES.index, order):
                node = node.dense(axes(axis), shape[axis])
        node.place(part, offset=offset)
    # Each part is a tree of its own, and to ti.get_addr they follow one another.
    for earlier, later in itertools.pairwise([unhidden(part)._scalars for part in parts]):
        size = math.prod(shape) * len(earlier) * max(scalar.dtype.size for scalar in earlier)
        later[0]._allocation.address = earlier[0]._allocation.address + size


# fmt: off
@overload
def field(
    dtype: _Scalar, shape: Any = None, order: str | None = None, name: str = "", offset: Any = None,
    needs_grad: bool = False, needs_dual: bool = False, layout: Layout = Layout.AOS,
) -> ScalarField: ...
@overload
def field(
    dtype: _Shaped, shape: Any = None, order: str | None = None, name: str = "", offset: Any = None,
    needs_grad: bool = False, needs_dual: bool = False, layout: Layout = Layout.AOS,
) -> MatrixField: ...
@overload
def field(
    dtype: _Structured, shape: Any = None, order: str | None = None, name: str = "", offset: Any = None,
    needs_grad: bool = False, needs_dual: bool = False, layout: Layout = Layout.AOS,
) -> StructField: ...
@overload
def field(
    dtype: Any, shape: Any = None, order: str | None = None, name: str = "", offset: Any = None,
    needs_grad: bool = False, needs_dual: bool = False, layout: Layout = Layout.AOS,
) -> Any: ...
# fmt: on
def field(
    dtype: Any,
    shape: Any = None,
    order: str | None = None,
    name: str = "",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout = Layout.AOS,
) -> Any:
    """A dense field of zeros. Without a shape, one that has still to be placed in a tree.

    Args:
        dtype: The type of an element: a scalar, a vector, a matrix or a struct.
        shape: The size along each axis. With `()` there is one element, `x[None]`.
        order: The axes from the slowest to the fastest in memory, such as "ji".
        name: What messages call it, in place of its variable's name.
        offset: The index of the first element.
        needs_grad: Give it a `grad`, for reverse mode.
        needs_dual: Give it a `dual`, for forward mode.
        layout: Whether the scalars of an element lie together.
    """
    if state.tracer:
        raise TaichiSyntaxError("Fields are declared in Python, not in a kernel.")
    result = _unplaced(dtype, name)
    grad, dual = _add_derivative(result, "grad"), _add_derivative(result, "dual")
    derivatives = [derivative for derivative, is_wanted in ((grad, needs_grad), (dual, needs_dual)) if is_wanted]
    if None in derivatives:
        raise TaichiRuntimeError(f"A field of {dtype} cannot have derivatives. They need ti.f16, ti.f32 or ti.f64.")
    for scalar in [scalar for derivative in derivatives if derivative for scalar in unhidden(derivative)._scalars]:
        scalar._is_needed = True
    if shape is None:
        if offset is not None or order is not None:
            raise TaichiSyntaxError(
                "`offset` and `order` need a shape. Otherwise they belong where the field is placed."
            )
        return result
    shape = _as_tuple(shape)
    if offset is not None and len(_as_tuple(offset)) != len(shape):
        raise TaichiSyntaxError(f"The offset {offset} does not match the shape {shape}.")
    if order is not None and sorted(order) != list(AXIS_NAMES[: len(shape)]):
        raise TaichiSyntaxError(
            f"The order must have each of the letters {AXIS_NAMES[: len(shape)]!r} once, not {order!r}."
        )
    for part in (result, *derivatives):
        _place(part, shape, order, offset, layout)  # type: ignore[arg-type]
    return result


@overload
def ndarray(dtype: _Scalar | _Shaped, shape: Any, needs_grad: bool = False, needs_dual: bool = False) -> Ndarray: ...
@overload
def ndarray(dtype: _Structured, shape: Any, needs_grad: bool = False, needs_dual: bool = False) -> StructNdarray: ...
@overload
def ndarray(dtype: Any, shape: Any, needs_grad: bool = False, needs_dual: bool = False) -> Any: ...
def ndarray(dtype: Any, shape: Any, needs_grad: bool = False, needs_dual: bool = False) -> Any:
    """An array of zeros, for kernels to take as an argument."""
    if isinstance(dtype, StructType):
        return _struct_ndarray(dtype, shape, needs_grad, needs_dual)
    if isinstance(dtype._dtype if isinstance(dtype, MatrixType) else dtype, QuantType):
        raise TaichiRuntimeError("An ndarray cannot be of a quantised type. Use a field.")
    result = new_ndarray(dtype, shape)
    if (needs_grad or needs_dual) and not result.dtype.is_float:
        raise TaichiRuntimeError(f"An ndarray of {dtype} cannot have derivatives. They need a floating-point type.")
    result.grad, result.dual = (ndarray(dtype, shape) if wanted else None for wanted in (needs_grad, needs_dual))
    return result


def _struct_ndarray(struct_type: StructType, shape: Any, *needs: bool) -> StructNdarray:
    def has_floats(element: Any) -> bool:
        return any(dtype.is_float for dtype in dtypes_of(element))

    if not struct_type.members:
        raise TaichiRuntimeError("An ndarray cannot hold a struct that has no members.")
    if any(needs) and not has_floats(struct_type):
        raise TaichiRuntimeError(
            f"An ndarray of {struct_type} cannot have derivatives. They need a member with floats."
        )
    members = struct_type.members.items()
    return StructNdarray(
        struct_type, {name: ndarray(one, shape, *(needs if has_floats(one) else ())) for name, one in members}
    )


def _matrix_field(element_shape: tuple[int, ...], dtype: Any, *args: Any) -> MatrixField:
    """Quantised components may each have a type of their own, in a list or in a list for each row."""
    if not isinstance(dtype, list | tuple):
        return field(MatrixType(element_shape, dtype), *args)
    types, count = list(leaves(dtype)), math.prod(element_shape)
    if len(types) != count or len(set(map(scalar_type, types))) != 1 or len({type(one) for one in types}) != 1:
        raise TaichiRuntimeError(f"This takes {count} types, all of which are computed with the same one, not {dtype}.")
    result = field(MatrixType(element_shape, types[0]), *args)
    for scalar, own in zip(result._scalars, types):
        scalar._quant = own if isinstance(own, QuantType) else None
    return result


declarer.field, declarer.matrix_field, declarer.ndarray = field, _matrix_field, ndarray
declarer.matrix_type, declarer.struct_type = MatrixType, StructType
