"""The kinds of kernel parameter: what each takes, what it is specialised on, and what a launch passes for it."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._devices.interface import Device
from .._errors import ArrayArgumentError, TaichiRuntimeTypeError, TaichiSyntaxError
from .._frontend.annotations import MatrixType, StructType, built, dtypes_of, is_template, is_value_type
from .._frontend.argpacks import ArgPack, ArgPackType
from .._frontend.arrays import NdarrayType, TracedArray
from .._frontend.matrix import Matrix
from .._frontend.protocols import FieldLike
from .._frontend.struct import Struct, members_of, type_of
from .._frontend.tracer import tracer
from .._frontend.triplets import BUILDER_ARRAYS, HoldsTriplets, SparseMatrixBuilderType, TracedBuilder
from .._frontend.values import Expr, leaves, scalar_type
from .._ir.dtypes import DType, f16, f32, i32, i64, u32
from .._ir.nodes import Array, Buffer, Op, Program
from .._runtime.arrays import ArrayView, export_at, exports, form_of, short_axes, view_of_numpy
from .._runtime.commands import BoundArtifact
from .._runtime.foreign import view_of_foreign
from .._runtime.sequences import Token
from .placeholders import CapturedNumber, Hole
from .protocols import OwnArray, TemplateIdentity

#: Usual template values, such as a multigrid level, of which Python keeps one object each.
_LASTING = {id(value): value for value in (*range(-5, 257), False, True, None)}


@dataclass
class Call:
    """What is gathered from the arguments of one call while they are prepared."""

    device: Device
    #: Each array with its parameter's name, in the order of their buffers.
    arrays: list[tuple[str, ArrayView]] = field(default_factory=list)
    #: The objects that the key names by their id.
    objects: list[object] = field(default_factory=list)
    #: Whether the entry may cache this call's specialisation for later calls with the same key.
    is_repeatable: bool = True

    @property
    def overlaps(self) -> tuple[tuple[int, int, bool], ...]:
        """The numbers of each two arrays that may share bytes, and whether they are the very same array."""
        views = [view for _, view in self.arrays]
        pairs = itertools.combinations(range(len(views)), 2)
        return tuple([(j, k, views[j].is_same(views[k])) for j, k in pairs if views[j].overlaps(views[k])])

    def in_fields(self) -> tuple[tuple[int, Buffer], ...]:
        """The number of each array that is a view of a field, with that field's buffer."""
        found = []
        for number, (_, view) in enumerate(self.arrays if exports else ()):
            if view.span and (export := export_at(view.span[0])) and export.buffer:
                found.append((number, export.buffer))
                self.objects.append(export.memory())
        return tuple(found)

    def token(self, bound: BoundArtifact) -> Token:
        """What the queue knows the launch by. None if it may not wait, as when others can reach one of its arrays."""
        serials = [view.serial for _, view in self.arrays]
        if not bound.may_wait or None in serials:
            return None
        return (bound.serial, *serials) if serials else bound.serial

    def mark_overlaps(self, program: Program) -> None:
        buffers = [param for param in program.params if isinstance(param, Buffer)]
        for first, second, is_same in self.overlaps:
            buffers[second].overlaps |= {buffers[first]}
            buffers[second].same_as = buffers[second].same_as or (buffers[first] if is_same else None)
        for number, field_buffer in self.in_fields():
            if any(field_buffer in tree.buffers for tree in program.trees):
                buffers[number].overlaps |= {field_buffer}


class Parameter:
    #: Whether `prepare` gives the argument itself, and adds nothing to the call.
    is_by_value = False
    default: Any = inspect.Parameter.empty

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
    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        scalars: list[Expr] = []
        for dtype in dtypes_of(self.annotation):
            passed = dtype if dtype.bits >= 32 else f32 if dtype is f16 else i32 if dtype.is_signed else u32
            params.append(param := Op("param", passed, attr=f"{self.name}{len(scalars) or ''}"))
            scalars.append(Expr(tracer().b.cast(param, dtype)))
        return built(self.annotation, iter(scalars))

    def values(self, value: Any) -> list[Any]:
        return list(self._flattened(self.annotation, value))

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
        if isinstance(value, CapturedNumber):
            return Hole(value.position, functools.partial(self.scalar, dtype))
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
        key = template_key(value, call.objects)
        # The entry goes by the id, which is safe if the object lasts, or while the specialisation watches it.
        call.is_repeatable &= id(value) in _LASTING or key == (object, id(value))
        return key, value

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        return value


class ArrayParameter(Parameter):
    annotation: NdarrayType

    def _view(self, value: Any, device: Device) -> ArrayView:
        if isinstance(value, np.ndarray):
            return view_of_numpy(value, device)
        if isinstance(value, OwnArray):
            return value._view()
        # A field speaks DLPack too, but as in Taichi it is passed as a template.
        view = None if isinstance(value, FieldLike) else view_of_foreign(value, device, self.annotation.needs_grad)
        if view is None:
            raise self.refusal("a ti.ndarray, or an array of NumPy, PyTorch, CuPy or JAX", value)
        return view

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        view, wanted = self._view(value, call.device), self.annotation
        if wanted.element_shape and view.element_rank != len(wanted.element_shape):
            view.element_rank = len(wanted.element_shape)
            call.is_repeatable &= not isinstance(value, OwnArray)
        if wanted.needs_grad is False and view.grad:
            view.grad, call.is_repeatable = None, False
        call.arrays.append((self.name, view))
        if view.grad:
            view.grad.element_rank = view.element_rank
            call.arrays.append((f"{self.name}.grad", view.grad))
        if view.dual:
            view.dual.element_rank = view.element_rank
            call.arrays.append((f"{self.name}.dual", view.dual))
        return (form_of(view), view.grad and form_of(view.grad), view.dual and form_of(view.dual)), view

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
        dual = self._traced(f"{self.name}.dual", value.dual, params) if value.dual else None
        for kind, derivative in (("grad", array._grad), ("dual", dual)):
            if derivative:
                tracer().array_derivatives[kind, array._place] = derivative._place
        return array

    def _traced(self, name: str, view: ArrayView, params: list[Op | Buffer]) -> TracedArray:
        dtype, rank = i64 if view.is_large else i32, len(view.shape) - view.element_rank
        buffer = Buffer(name, 0, "argument")
        extents = [Op("param", dtype, attr=f"{name}.shape{axis}").within(0, dtype.high) for axis in range(rank)]
        strides = [Op("param", dtype, attr=f"{name}.stride{axis}") for axis in range(len(view.strides or ()))]
        params += [buffer, *extents, *strides]
        varying = rank - len(short_axes(view))
        extents[varying:] = [tracer().b.const(dtype, extent) for extent in view.shape[varying:]]
        clamps = self.annotation.boundary == "clamp"
        place = Array(name, view.dtype, buffer, tuple(extents), tuple(strides) or None, dtype, clamps)
        return TracedArray(place, view.shape[rank:], None)

    def values(self, value: ArrayView) -> list[Any]:
        return value.values


class PackParameter(Parameter):
    def __init__(self, name: str, annotation: ArgPackType) -> None:
        super().__init__(name, annotation)
        self.members = {key: parameter(f"{name}.{key}", member) for key, member in annotation.members.items()}

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        if not isinstance(value, ArgPack) or vars(value).keys() != self.members.keys():
            raise self.refusal(f"an argpack of {', '.join(self.members)}", value)
        prepared = [member.prepare(value[key], call) for key, member in self.members.items()]
        return tuple([key for key, _ in prepared]), [one for _, one in prepared]

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        return ArgPack(**{key: member.declare(one, params) for (key, member), one in zip(self.members.items(), value)})

    def values(self, value: Any) -> list[Any]:
        return [item for member, one in zip(self.members.values(), value) for item in member.values(one)]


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
