"""The kinds of kernel parameter: what each takes, what it is specialised on, and what a launch passes for it."""

from __future__ import annotations

import inspect
import itertools
import math
import types
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import ArrayArgumentError, TaichiRuntimeTypeError, TaichiSyntaxError
from .._frontend.annotations import MatrixType, StructType, built, dtypes_of, is_template, is_value_type
from .._frontend.argpacks import ArgPack, ArgPackType
from .._frontend.arrays import NdarrayType, TracedArray
from .._frontend.matrix import Matrix
from .._frontend.protocols import FieldLike
from .._frontend.struct import Struct, members_of, type_of
from .._frontend.tracer import tracer
from .._frontend.triplets import BUILDER_ARRAYS, HoldsTriplets, SparseMatrixBuilderType, TracedBuilder
from .._frontend.values import PYTHON_NUMBERS, Expr, leaves, scalar_type
from .._ir.dtypes import DType, f16, f32, i32, i64, u32
from .._ir.nodes import Array, Buffer, Op
from .._runtime.arrays import ArrayView, view_of_numpy
from .._runtime.context import current
from .._runtime.foreign import view_of_foreign
from .protocols import OwnArray, TemplateIdentity


@dataclass
class Call:
    """What the arguments of one call bring with them."""

    #: Each array with its parameter's name, in the order of their buffers.
    arrays: list[tuple[str, ArrayView]] = field(default_factory=list)
    #: The objects that the key names by their id.
    objects: list[object] = field(default_factory=list)
    #: For each array that lies in a field which the kernel also names: its number, and that field's buffer.
    in_fields: tuple[tuple[int, Buffer], ...] = ()

    @property
    def overlaps(self) -> tuple[tuple[int, int, bool], ...]:
        """The numbers of each two arrays that may share bytes, and whether they are the very same array."""
        views = [view for _, view in self.arrays]
        pairs = itertools.combinations(range(len(views)), 2)
        return tuple([(j, k, views[j].is_same(views[k])) for j, k in pairs if views[j].overlaps(views[k])])

    def mark_overlaps(self, buffers: Sequence[Buffer]) -> None:
        """Takes a buffer for each array."""
        for first, second, is_same in self.overlaps:
            buffers[second].overlaps |= {buffers[first]}
            buffers[second].same_as = buffers[second].same_as or (buffers[first] if is_same else None)
        for number, field_buffer in self.in_fields:
            buffers[number].overlaps |= {field_buffer}


class Parameter:
    #: Whether one specialisation takes any argument.
    is_plain = False

    def __init__(self, name: str, annotation: Any) -> None:
        self.name, self.annotation = name, annotation

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        """The argument's part of the key, and the argument as the other two methods take it."""
        return None, value

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        """Add to the kernel's parameters, and give what its body sees."""
        raise NotImplementedError

    def values(self, value: Any) -> list[Any]:
        """For each of those parameters."""
        return []

    def refusal(self, wanted: object, value: Any) -> TaichiRuntimeTypeError:
        return TaichiRuntimeTypeError(f"The argument {self.name} must be {wanted}, not {type(value).__name__}.")


class ValueParameter(Parameter):
    is_plain = True

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        scalars: list[Expr] = []
        for dtype in dtypes_of(self.annotation):
            passed = dtype if dtype.bits >= 32 else f32 if dtype is f16 else i32 if dtype.is_signed else u32
            params.append(param := Op("param", passed, attr=f"{self.name}{len(scalars) or ''}"))
            scalars.append(Expr(tracer().b.cast(param, dtype)))
        return built(self.annotation, iter(scalars))

    def values(self, value: Any) -> list[Any]:
        annotation = self.annotation
        if type(annotation) is MatrixType and annotation.ndim == 1:  # the usual case, which is worth a short way
            entries = value._entries if isinstance(value, Matrix) and value.m == 1 else value
            if (
                type(entries) in (list, tuple)
                and len(entries) == annotation.n
                and PYTHON_NUMBERS.issuperset(map(type, entries))
            ):
                return [self.scalar(annotation.dtype, entry) for entry in entries]
        return list(self._flattened(annotation, value))

    def _flattened(self, annotation: Any, value: Any) -> Iterator[Any]:
        if isinstance(annotation, StructType):
            if not isinstance(value, Struct) or members_of(value).keys() != annotation.members.keys():
                raise self.refusal(annotation, value)
            for name, member in annotation.members.items():
                yield from self._flattened(member, value[name])
        elif isinstance(annotation, MatrixType):
            entries = value.ravel().tolist() if isinstance(value, np.ndarray) else list(leaves(value))
            is_turned = isinstance(value, Matrix) and value.n != annotation.n
            if len(entries) != annotation.n * annotation.m or is_turned:
                raise self.refusal(annotation, value)
            dtype = annotation.dtype
            yield from [self.scalar(dtype, entry) for entry in entries]
        else:
            yield self.scalar(scalar_type(annotation), value)

    def scalar(self, dtype: DType, value: Any) -> Any:
        if isinstance(value, (int, np.integer, np.bool_)) or (
            dtype.is_float and isinstance(value, (float, np.floating))
        ):
            return float(value) if dtype.is_float else dtype.convert(int(value))
        raise self.refusal(f"a number for {dtype}" if dtype.is_float else f"an integer for {dtype}", value)


def template_key(value: Any, objects: list[object]) -> Any:
    """Python's equality is too coarse for a key: it joins 1, 1.0 and True, and 0.0 and -0.0, and parts two NaNs."""
    if value is None or isinstance(value, DType | type):
        return value
    if isinstance(value, np.generic):
        return type(value), value.dtype.str, value.tobytes()
    if isinstance(value, int | str | bytes):
        return type(value), value
    if isinstance(value, float):
        return type(value), value.hex()
    if isinstance(value, complex | range):
        return type(value), repr(value)
    if isinstance(value, tuple | list | set | frozenset):
        return type(value), *[template_key(item, objects) for item in value]
    if isinstance(value, Matrix):
        return Matrix, repr(value.to_list())
    if isinstance(value, Struct):
        return Struct, type_of(value), template_key(list(members_of(value).items()), objects)
    if type(value) is dict or isinstance(value, ArgPack):
        return type(value), template_key(list((value if type(value) is dict else vars(value)).items()), objects)
    if isinstance(value, types.MethodType):
        return types.MethodType, template_key((value.__func__, value.__self__), objects)
    key, owner = value._template_key() if isinstance(value, TemplateIdentity) else ((object, id(value)), value)
    objects.append(owner)
    return key


class TemplateParameter(Parameter):
    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        if isinstance(value, OwnArray):
            raise TaichiRuntimeTypeError(
                f"The argument {self.name} is an ndarray. Annotate it with ti.types.ndarray()."
            )
        return template_key(value, call.objects), value

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        return value


def _short_axes(view: ArrayView) -> tuple[int, ...]:
    """The last extents of a large array where they look like components, as in (n, 3). They are compiled in."""
    shape = view.shape[: len(view.shape) - view.element_rank]
    if len(shape) < 2 or shape[-1] > 4 or math.prod(shape) < 4096:
        return ()
    return shape[-2:] if len(shape) > 2 and shape[-2] <= 4 else shape[-1:]


class ArrayParameter(Parameter):
    annotation: NdarrayType

    def _view(self, value: Any) -> ArrayView:
        if isinstance(value, np.ndarray):
            return view_of_numpy(value, current().device)
        if isinstance(value, OwnArray):
            return value._view()
        # A field speaks DLPack too, but as in Taichi it is passed as a template.
        view = (
            None
            if isinstance(value, FieldLike)
            else view_of_foreign(value, current().device, self.annotation.needs_grad)
        )
        if view is None:
            raise self.refusal("a ti.ndarray, or an array of NumPy, PyTorch, CuPy or JAX", value)
        return view

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        view, wanted = self._view(value), self.annotation
        if wanted.element_shape:
            view.element_rank = len(wanted.element_shape)
        if wanted.needs_grad is False:
            view.grad = None
        call.arrays.append((self.name, view))
        if view.grad:
            view.grad.element_rank = view.element_rank
            call.arrays.append((f"{self.name}.grad", view.grad))
        if view.dual:
            view.dual.element_rank = view.element_rank
            call.arrays.append((f"{self.name}.dual", view.dual))
        return (self._key(view), view.grad and self._key(view.grad), view.dual is None), view

    def _key(self, view: ArrayView) -> Hashable:
        element = view.shape[len(view.shape) - view.element_rank :] if view.element_rank else ()
        return view.dtype, len(view.shape), element, view.strides is None, view.is_large, _short_axes(view)

    def _check(self, view: ArrayView) -> None:
        wanted, rank = self.annotation, len(view.shape) - view.element_rank
        if wanted.element_shape:
            if rank < 0 or any(size not in (None, own) for size, own in zip(wanted.element_shape, view.shape[rank:])):
                raise self._mismatch(f"elements of {wanted.dtype}", f"the shape {view.shape}")
        elif wanted.dtype is not None and (view.element_rank or view.dtype is not scalar_type(wanted.dtype)):
            found = f"elements of the shape {view.shape[rank:]}" if view.element_rank else str(view.dtype)
            raise self._mismatch(f"scalars of {scalar_type(wanted.dtype)}", found)
        if wanted.ndim is not None and wanted.ndim != rank:
            raise self._mismatch(f"{wanted.ndim} dimensions", str(rank))
        if wanted.needs_grad and view.grad is None:
            raise self._mismatch("a gradient", "none")

    def _mismatch(self, wanted: str, found: str) -> ArrayArgumentError:
        return ArrayArgumentError(f"The array {self.name} must have {wanted}, and has {found}.")

    def declare(self, value: ArrayView, params: list[Op | Buffer]) -> TracedArray:
        self._check(value)
        array = self._traced(self.name, value, params)
        if value.grad:
            array._grad = self._traced(f"{self.name}.grad", value.grad, params)
            array._place.grad = array._grad._place
        if value.dual:
            array._place.dual = self._traced(f"{self.name}.dual", value.dual, params)._place
        return array

    def _traced(self, name: str, view: ArrayView, params: list[Op | Buffer]) -> TracedArray:
        dtype, rank = i64 if view.is_large else i32, len(view.shape) - view.element_rank
        buffer = Buffer(name, 0, "argument")
        extents = [Op("param", dtype, attr=f"{name}.shape{axis}").within(0, dtype.high) for axis in range(rank)]
        strides = [Op("param", dtype, attr=f"{name}.stride{axis}") for axis in range(len(view.strides or ()))]
        params += [buffer, *extents, *strides]
        varying = rank - len(_short_axes(view))
        extents[varying:] = [tracer().b.const(dtype, extent) for extent in view.shape[varying:]]
        clamps = self.annotation.boundary == "clamp"
        place = Array(name, view.dtype, buffer, tuple(extents), tuple(strides) or None, dtype, clamps)
        return TracedArray(place, view.shape[rank:], None)

    def values(self, value: ArrayView) -> list[Any]:
        own = [value.handle, *value.shape[: len(value.shape) - value.element_rank], *(value.strides or ())]
        for twin in (value.grad, value.dual):
            if twin:
                own += self.values(twin)
        return own


class PackParameter(Parameter):
    def __init__(self, name: str, annotation: ArgPackType) -> None:
        super().__init__(name, annotation)
        self._members = {key: parameter(f"{name}.{key}", member) for key, member in annotation.members.items()}

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        if not isinstance(value, ArgPack) or vars(value).keys() != self._members.keys():
            raise self.refusal(f"an argpack of {', '.join(self._members)}", value)
        prepared = [member.prepare(value[key], call) for key, member in self._members.items()]
        return tuple([key for key, _ in prepared]), [one for _, one in prepared]

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        return ArgPack(**{key: member.declare(one, params) for (key, member), one in zip(self._members.items(), value)})

    def values(self, value: Any) -> list[Any]:
        return [item for member, one in zip(self._members.values(), value) for item in member.values(one)]


class BuilderParameter(PackParameter):
    def __init__(self, name: str) -> None:
        super().__init__(name, ArgPackType(dict.fromkeys(BUILDER_ARRAYS, NdarrayType())))

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        if not isinstance(value, HoldsTriplets):
            raise self.refusal("a ti.linalg.SparseMatrixBuilder", value)
        return super().prepare(value._triplets, call)

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        return TracedBuilder(super().declare(value, params))


def parameter(name: str, annotation: Any) -> Parameter:
    if is_value_type(annotation):
        return ValueParameter(name, annotation)
    if is_template(annotation):
        return TemplateParameter(name, annotation)
    if isinstance(annotation, NdarrayType) or annotation is NdarrayType:
        return ArrayParameter(name, NdarrayType() if annotation is NdarrayType else annotation)
    if isinstance(annotation, ArgPackType):
        return PackParameter(name, annotation)
    if isinstance(annotation, SparseMatrixBuilderType):
        return BuilderParameter(name)
    problem = "has no annotation" if annotation is inspect.Parameter.empty else f"is annotated with {annotation!r}"
    raise TaichiSyntaxError(
        f"The kernel argument {name} {problem}. It needs a type such as ti.f32, or ti.template() or ti.types.ndarray()."
    )
