"""The kinds of kernel parameter: what each takes, what it is specialised on, and what a launch passes for it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import types
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._devices.interface import Device
from .._errors import ArrayArgumentError, TaichiRuntimeTypeError, TaichiSyntaxError
from .._frontend.annotations import MatrixType, StructType, built, dtypes_of, is_template, is_value_type
from .._frontend.argpacks import ArgPack, ArgPackType
from .._frontend.arrays import NdarrayType, TracedArray
from .._frontend.matrix import Matrix, as_lists
from .._frontend.protocols import ArrayBundle, FieldLike
from .._frontend.struct import Struct, members_of, type_of
from .._frontend.texture_formats import Format
from .._frontend.textures import RWTextureType, TextureType
from .._frontend.tracer import tracer
from .._frontend.triplets import BUILDER_ARRAYS, HoldsTriplets, SparseMatrixBuilderType, TracedBuilder
from .._frontend.type_hints import language_type
from .._frontend.values import Expr, describe, leaves, mapped, scalar_type
from .._ir.dtypes import DType, f16, f32, i32, i64, u32
from .._ir.nodes import Array, Buffer, Op, Program
from .._runtime.arrays import ArrayView, export_at, exports, form_of, short_axes, size_class, view_of_numpy
from .._runtime.commands import BoundArtifact
from .._runtime.foreign import view_of_foreign
from .._runtime.sequences import Token
from .members import Followed, MemberTrace, Path, Paths, Root, identity, name_of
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

    def snapshot(self, value: Any) -> Any:
        """An argument for a later call, which has the arrays that this one has now."""
        return value

    def refusal(self, wanted: object, value: Any) -> TaichiRuntimeTypeError:
        found = describe(value) if isinstance(value, FieldLike) else type(value).__name__
        return TaichiRuntimeTypeError(f"The argument {self.name} must be {wanted}, not {found}.")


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
            dtype = annotation.dtype
            yield from [self.scalar(dtype, entry) for entry in self._entries(annotation, value)]
        else:
            yield self.scalar(scalar_type(annotation), value)

    def _entries(self, annotation: MatrixType, value: Any) -> list[Any]:
        rows = value.to_list() if isinstance(value, Matrix) else as_lists(value)
        entries, n, m = list(leaves(rows)), annotation.n, annotation.m
        if not isinstance(rows, list | tuple):
            raise self.refusal(annotation, value)
        if m == 1 and len(rows) == len(entries) > n:
            return annotation._first_of(entries)
        is_flat_list = isinstance(value, list | tuple) and len(rows) == len(entries)
        if len(entries) != n * m or not (len(rows) == n or is_flat_list):
            raise ArrayArgumentError(
                f"The argument {self.name} must be {annotation}, not {len(entries)} numbers in {len(rows)} rows."
            )
        return entries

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
    def __init__(self, name: str, annotation: Any) -> None:
        super().__init__(name, annotation)
        #: To the ndarrays that the kernel reaches through it.
        self.paths = Paths()

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        if isinstance(value, OwnArray | ArrayBundle):
            raise TaichiRuntimeTypeError(
                f"The argument {self.name} is an ndarray or a texture. Annotate it with ti.types.ndarray(), "
                "ti.types.texture() or ti.types.rw_texture()."
            )
        followed = self.paths.follow(value) if self.paths.all or type(value) is Followed else None
        key = template_key(followed.found[()] if followed else value, call.objects)
        # The entry goes by the id, which is safe if the object lasts, or while the specialisation watches it.
        call.is_repeatable &= id(value) in _LASTING or key == (object, id(value))
        if followed is None:
            return key, value
        return (key, *[self._member_key(path, followed, call) for path in self.paths.all]), followed

    def _member_key(self, path: Path, followed: Followed, call: Call) -> Hashable:
        found = followed.found.get(path)
        if path in self.paths.to_arrays and isinstance(found, OwnArray):
            key, followed.views[path] = self._member(path).prepare(found, call)
            return key, path in self.paths.to_shapes and followed.views[path].shape
        if (key := identity(found)) == id(found):
            call.objects.append(found)
        return key

    def _member(self, path: Path) -> ArrayParameter:
        return ArrayParameter(self.name + name_of(path), NdarrayType())

    def _root(self, value: Any, params: list[Op | Buffer]) -> Root:
        followed, active = value if type(value) is Followed else Followed({(): value}), tracer()
        declared = {path: self._member(path).declare(view, params) for path, view in followed.views.items()}
        active.members = active.members or MemberTrace()
        return Root(self.paths, followed, declared, lambda path, one: self._member(path).declare(one._view(), []))

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        root, members = self._root(value, params), tracer().members
        assert isinstance(members, MemberTrace)
        return members.adopt(root, (), root.followed.found[()])

    def values(self, value: Any) -> list[Any]:
        return [one for view in value.views.values() for one in view.values] if type(value) is Followed else []

    def snapshot(self, value: Any) -> Any:
        return self.paths.follow(value) if self.paths.all else value


class _Bundled(NamedTuple):
    """A prepared `ArrayBundle`."""

    bundle: ArrayBundle
    parts: dict[str, tuple[ArrayParameter, Any]]

    @classmethod
    def prepare(cls, name: str, bundle: ArrayBundle, call: Call, boundary: str = "unsafe") -> tuple[Hashable, _Bundled]:
        keys, parts = [], {}
        for member, array in bundle._arrays.items():
            one = ArrayParameter(f"{name}.{member}", NdarrayType(boundary=boundary))
            key, prepared = one.prepare(array, call)
            keys.append(key)
            parts[member] = one, prepared
        return (bundle._kind, *keys), cls(bundle, parts)

    def declare(self, params: list[Op | Buffer]) -> Any:
        return self.bundle._traced({name: one.declare(part, params) for name, (one, part) in self.parts.items()})

    @property
    def values(self) -> list[Any]:
        return [value for _, part in self.parts.values() for value in part.values]


class ArrayParameter(Parameter):
    annotation: NdarrayType

    def _view(self, value: Any, device: Device) -> ArrayView:
        if isinstance(value, np.ndarray):
            return view_of_numpy(value, device)
        if isinstance(value, OwnArray):
            return value._view()
        if isinstance(value, FieldLike):  # it speaks DLPack too, but as in Taichi it is passed as a template
            raise TaichiRuntimeTypeError(
                f"The argument {self.name} must be a ti.ndarray or another array, not {describe(value)}. To pass a "
                f"field, annotate {self.name} with ti.template()."
            )
        view = view_of_foreign(value, device, self.annotation.needs_grad)
        if view is None:
            raise self.refusal("a ti.ndarray, or an array of NumPy, PyTorch, CuPy or JAX", value)
        return view

    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        if isinstance(value, ArrayBundle) and isinstance(value._kind, StructType):
            return _Bundled.prepare(self.name, value, call, self.annotation.boundary)
        view, wanted = self._view(value, call.device), self.annotation
        if isinstance(value, OwnArray) and wanted.element_shape and view.element_rank:
            self._check_own_elements(view)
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

    def _check_own_elements(self, view: ArrayView) -> None:
        """Vectors of ours are not taken for matrices, nor integers for floats."""
        wanted, found = self.annotation, MatrixType(view.shape[-view.element_rank :], view.dtype)
        scalar = wanted.dtype.dtype if isinstance(wanted.dtype, MatrixType) else None
        if not wanted.takes(found) or (scalar and scalar.is_float != view.dtype.is_float):
            raise self._mismatch(f"elements of {wanted.dtype}", f"elements of {found}")

    def _check(self, view: ArrayView) -> None:
        wanted, rank = self.annotation, len(view.shape) - view.element_rank
        if isinstance(wanted.dtype, StructType):
            raise self._mismatch(f"elements of {wanted.dtype}", f"numbers of {view.dtype}")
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

    def declare(self, value: ArrayView | _Bundled, params: list[Op | Buffer]) -> Any:
        if isinstance(value, _Bundled):
            structs = value.declare(params)
            if problem := self.annotation.mismatch(structs):
                raise ArrayArgumentError(f"The array {self.name} must {problem}.")
            if self.annotation.ndim not in (None, rank := len(structs._extents)):
                raise self._mismatch(f"{self.annotation.ndim} dimensions", str(rank))
            if self.annotation.needs_grad and not structs.get_type().needs_grad:
                raise self._mismatch("a gradient", "none")
            return structs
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
        place = Array(name, view.dtype, buffer, tuple(extents), tuple(strides) or None, dtype, clamps, size_class(view))
        return TracedArray(place, view.shape[rank:], None)

    def values(self, value: ArrayView | _Bundled) -> list[Any]:
        return value.values


class TextureParameter(Parameter):
    def prepare(self, value: Any, call: Call) -> tuple[Hashable, Any]:
        if not (isinstance(value, ArrayBundle) and isinstance(value._kind, Format)):
            raise self.refusal("a ti.Texture", value)
        return _Bundled.prepare(self.name, value, call)

    def declare(self, value: _Bundled, params: list[Op | Buffer]) -> Any:
        texture = value.declare(params)
        if problem := self.annotation.mismatch(texture):
            raise TaichiRuntimeTypeError(f"The texture {self.name} must {problem}.")
        texture._is_writable = isinstance(self.annotation, RWTextureType)
        return texture

    def values(self, value: _Bundled) -> list[Any]:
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

    def snapshot(self, value: Any) -> Any:
        if not isinstance(value, ArgPack):
            return value
        return ArgPack(**{key: member.snapshot(value[key]) for key, member in self.members.items()})


class DataclassParameter(PackParameter):
    """One of Python's dataclasses. Each member is passed as its annotation says."""

    def __init__(self, name: str, cls: type) -> None:
        hints: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            hints |= inspect.get_annotations(base, eval_str=True)
        members = {one.name: language_type(hints[one.name]) for one in dataclasses.fields(cls)}
        super().__init__(
            name, ArgPackType({key: NdarrayType() if _is_array_class(one) else one for key, one in members.items()})
        )
        self.annotation = cls

    def _pack(self, value: Any) -> ArgPack:
        return ArgPack(**{key: getattr(value, key) for key in self.members})

    def _instance(self, cls: type, members: ArgPack) -> Any:
        """Without its `__init__`, and even if it is frozen."""
        result: Any = object.__new__(cls)
        for key, member in vars(members).items():
            object.__setattr__(result, key, member)
        return result

    def prepare(self, value: Any, call: Call) -> tuple[Any, Any]:
        if not isinstance(value, self.annotation):
            raise self.refusal(f"a {self.annotation.__name__}", value)
        key, prepared = super().prepare(self._pack(value), call)
        return (type(value), key), (type(value), prepared)

    def declare(self, value: Any, params: list[Op | Buffer]) -> Any:
        return self._instance(value[0], super().declare(value[1], params))

    def values(self, value: Any) -> list[Any]:
        return super().values(value[1])

    def snapshot(self, value: Any) -> Any:
        members = vars(super().snapshot(self._pack(value)))
        return self._instance(type(value), ArgPack(**mapped(lambda leaf: leaf, dict(members))))


def _is_array_class(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, OwnArray | np.ndarray)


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
    if isinstance(annotation, TextureType):
        return TextureParameter(name, annotation)
    if isinstance(annotation, ArgPackType):
        return PackParameter(name, annotation)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return DataclassParameter(name, annotation)
    if isinstance(annotation, SparseMatrixBuilderType):
        return BuilderParameter(name)
    problem = "has no annotation" if annotation is inspect.Parameter.empty else f"is annotated with {annotation!r}"
    raise TaichiSyntaxError(
        f"The kernel argument {name} {problem}. It needs a type such as ti.f32, or ti.template() or ti.types.ndarray()."
    )
