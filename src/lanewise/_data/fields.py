"""Fields: in a kernel an index gives references, and from Python it gives values."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._compat import unsupported as _unsupported
from .._devices.transfers import Slice
from .._errors import OutOfRangeError, TaichiIndexError, TaichiRuntimeError, TaichiSyntaxError, TaichiTypeError
from .._frontend.annotations import MatrixType, StructType, converted
from .._frontend.intrinsics import sparse as sparse_ops
from .._frontend.matrix import Matrix, flat_indices, in_memory
from .._frontend.member_names import MemberNames, unhidden
from .._frontend.names import find_name, name_of
from .._frontend.protocols import Described
from .._frontend.ranges import IterationDomain, Space
from .._frontend.struct import Struct
from .._frontend.tracer import outside_kernels, state, tracer
from .._frontend.values import PYTHON_NUMBERS, Expr, leaves, load, scalar_type
from .._frontend.variables import PlaceRef, as_written, assign, check_index, index_from, not_indexed
from .._ir.dtypes import DType, i32
from .._ir.nodes import Op
from .._kernel.placeholders import CapturedNumber
from .._kernel.protocols import Borrowed
from .._layout.offsets import byte_offset, flat_strides, split_strides
from .._layout.packing import QuantType
from .._layout.tree import Leaf, Node, leaves_of
from .._runtime.allocation import Allocation
from .._runtime.commands import Assignment, Command, Fill, Read, ReadScalars, Write, WriteScalars
from .._runtime.recording import recording
from .._system import host_arrays
from . import kernels
from .display import field_summary
from .exchange import FieldExchange
from .host_access import (
    EvenElements,
    StoredMembers,
    as_array,
    as_scalars,
    checked_index,
    layout_of,
    scalars_of,
    stored_matrix,
)
from .ndarrays import Ndarray, ScalarNdarray
from .snodes import Placeable, Placement, SNode, use


class Field(FieldExchange, Placeable, Described, IterationDomain):
    """A grid of scalars, vectors, matrices or structs."""

    #: The type of an element, and the fields of its scalars in order.
    _type: Any
    _scalars: Sequence[ScalarField]
    grad: Any = None
    """The field of its derivatives in reverse mode. It has memory with `needs_grad=True`."""
    dual: Any = None
    """The field of its derivatives in forward mode. It has memory with `needs_dual=True`."""
    to_paddle, from_paddle = _unsupported.to_paddle, _unsupported.from_paddle
    #: How often it was filled with one number, up to the count from which a kernel does that.
    _fills = 0

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """The size along each axis, without those of an element."""
        return self._scalars[0]._placed().node.shape

    @property
    def snode(self) -> SNode:
        """The field itself as the last level of its tree."""
        first = self._scalars[0]
        return Placement(first._placed().node, first._allocation, self)

    def parent(self, n: int = 1) -> SNode | Any:
        """The node `n` levels up. The first is the one that the field was placed in."""
        return self.snode.parent(n)

    def _use(self) -> Node:
        for scalar in self._scalars:
            leaf = scalar._placed()
            if scalar._allocation.tree.ended:
                scalar._allocation.check_alive(self._title())
            use(scalar._allocation)
            if state.tracer:
                state.tracer.fields[leaf] = scalar
        return self._scalars[0]._placed().node

    def _leaves(self) -> list[Leaf]:
        return [scalar._placed() for scalar in self._scalars]

    def _space(self) -> Space:
        return sparse_ops.Cells(self._use(), self._first_index())

    def _first_index(self) -> tuple[int, ...]:
        return self._scalars[0]._offset

    def _description(self) -> str:
        return f"the field {name}" if (name := name_of(self)) else "a field"

    def _declared_name(self) -> str | None:
        name = self._scalars[0]._name
        return None if self._members is not None or name.partition(".")[0] == "field" else name

    def _named_parts(self) -> list[tuple[str, Any]]:
        members = [(f".{name}", member) for name, member in (self._members or {}).items()]
        return members + super()._named_parts()

    def _is_part_of(self, other: object) -> bool:
        return isinstance(other, Field) and other._members is None and any(one is self for one in other._scalars)

    def _title(self) -> str:
        """How a message starts. One scalar of a vector goes by the vector's name."""
        name = name_of(self) or find_name(self._is_part_of)
        return f"The field {name}" if name else "This field"

    def _place(self, node: SNode, offset: tuple[int, ...]) -> None:
        """The scalars of one type go side by side, where a run-time index can choose between them."""
        first = self._scalars[0]
        if any(scalar._leaf for scalar in self._scalars):
            raise TaichiRuntimeError(f"{self._title()} has been placed already.")
        if first._quant:
            raise TaichiRuntimeError(
                f"A field of {first._quant} takes no shape. Place it in ti.BitpackedFields or in a quant_array."
            )
        leaf = Leaf(first._name, first.dtype, len(self._scalars), node._node)
        for component, scalar in enumerate(self._scalars):
            scalar._leaf, scalar._component, scalar._offset = leaf, component, offset
            scalar._allocation = node._allocation
        node._allocation.fields[leaf], leaf.origin = self, offset

    def _is_placed(self) -> bool:
        return all(scalar._leaf for scalar in self._scalars)

    def _is_whole_leaf(self) -> bool:
        leaf = self._scalars[0]._placed()
        return leaf.components == len(self._scalars) and self._scalars[-1]._leaf is leaf

    def _is_packed_together(self) -> bool:
        """Then one loop writes all of its scalars, so that a shared exponent is chosen for all at once."""
        first, *others = self._leaves()
        return self._members is None and bool(first.packing) and all(_is_beside(leaf, first) for leaf in others)

    def _rounds(self) -> range:
        """For setting its scalars one after another. An old neighbour's exponent can wipe one out in the first."""
        return range(1 + any(leaf.packing and leaf.packing.sharers for leaf in self._leaves()))

    def _pieces(self) -> Iterator[tuple[ScalarField, slice]]:
        """Each stretch of scalars that lie side by side: its first, and its place among the field's."""
        if self._is_whole_leaf() or self._is_packed_together():
            yield self._scalars[0], slice(0, len(self._scalars))
        else:
            yield from ((scalar, slice(k, k + 1)) for k, scalar in enumerate(self._scalars))

    # Elements

    def __getitem__(self, index: Any) -> Any:
        if state.tracer is None:
            try:
                return self._read(index)
            except OutOfRangeError as error:
                raise type(error)(f"{self._title()}: {error}") from None
        node, indices = self._use(), flat_indices(index)
        if node.kind == "dynamic" and len(indices) == len(node.shape) - 1:
            return _List(self, node, indices)
        return self._references(indices)

    def __setitem__(self, index: Any, value: Any) -> None:
        if state.tracer is None:
            try:
                self._write(index, value)
            except OutOfRangeError as error:
                raise type(error)(f"{self._title()}: {error}") from None
        else:
            assign(self[index], value)

    def _references(self, indices: list[Any]) -> Any:
        raise NotImplementedError

    def _read(self, index: Any) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def _even_elements(self) -> EvenElements | None:
        first = self._scalars[0]
        leaf = first._placed()
        if not leaf.is_plain or not (len(self._scalars) == 1 or self._is_whole_leaf()):
            return None
        first._allocation.ensure()
        if (found := flat_strides(leaf)) is None:
            return None
        axes = zip(first._offset, leaf.node.shape, found[1])
        return EvenElements(leaf.dtype, len(self._scalars), found[0] + first._component * leaf.dtype.size, axes)

    def _fixed(self, index: Any) -> Any:
        """A checked copy of an index, for a view to keep."""
        if (elements := self._even_elements) and elements.offset(index) is not None:
            self._scalars[0]._allocation.check_alive()
            return index
        shape, offset = self._use().shape, self._scalars[0]._offset
        return tuple([item + start for item, start in zip(checked_index(index, shape, offset), offset)])

    def _read_scalars(self, index: Any) -> list[Any]:
        if recording.recorder:
            recording.recorder.note_read(self, checked_index(index, self.shape, self._scalars[0]._offset))
        if (elements := self._even_elements) and (offset := elements.offset(index)) is not None:
            allocation = self._scalars[0]._allocation
            memories = allocation.memories or allocation.ensure()
            return allocation.context.stream.submit(ReadScalars(memories[0], offset, elements.layout))
        values: list[Any] = []
        for first, part in self._pieces():
            leaf, count, allocation = first._placed(), part.stop - part.start, first._allocation
            position = checked_index(index, leaf.node.shape, first._offset)
            if not leaf.is_plain:
                data = np.zeros(count, leaf.dtype.numpy)
                kernels.read(self, part.start, np.array(position, leaf.node.coordinate_type.numpy), data)
                values += (data.view(np.uint8) if leaf.dtype.bits == 1 else data).tolist()
            else:
                place = allocation.ensure()[0], byte_offset(leaf, first._component, position)
                values += allocation.context.stream.submit(ReadScalars(*place, layout_of(leaf.dtype, count)))
        return values

    def _write(self, index: Any, value: Any) -> None:
        if (
            type(value) is CapturedNumber
            and index is None
            and not (self.shape or self._is_sparse())
            and self._filled_by_kernel(value)
        ):
            return
        values = scalars_of(self._type, value)
        elements = None if recording.recorder else self._even_elements
        if elements and (offset := elements.offset(index)) is not None:
            allocation, scalars = self._scalars[0]._allocation, list(map(elements.dtype.convert, values))
            memories = allocation.memories or allocation.ensure()
            if index is None and memories[0].host is None and self._filled_by_kernel(value):
                return
            allocation.context.stream.submit(WriteScalars(memories[0], offset, elements.layout, scalars))
            return
        for first, part in self._pieces():
            leaf, allocation = first._placed(), first._allocation
            position = checked_index(index, leaf.node.shape, first._offset)
            scalars = list(map(leaf.dtype.convert, values[part]))
            if not leaf.is_plain:
                cell = np.array(position, leaf.node.coordinate_type.numpy)
                kernels.write(self, part.start, cell, np.array(scalars, leaf.dtype.numpy))
            else:
                place = allocation.ensure()[0], byte_offset(leaf, first._component, position)
                self._assign(WriteScalars(*place, layout_of(leaf.dtype, len(scalars)), scalars), part, position)

    def _assign(self, write: Command, part: slice, cell: tuple[int, ...] = ()) -> None:
        scalars = self._scalars[part]
        scalars[0]._stream.submit(Assignment(write, scalars, cell) if recording.recorder else write)

    def __iter__(self) -> Iterator[Any]:
        if state.tracer:
            raise TaichiTypeError("A field cannot be unrolled or unpacked. Use a run-time `for` over it, or index it.")
        raise NotImplementedError("A loop over a field works only in a kernel. From Python, use to_numpy().")

    def __iadd__(self, other: Any) -> NoReturn:
        raise not_indexed(self)

    __isub__ = __imul__ = __itruediv__ = __iadd__

    # A field of one dimension under a dynamic node is a list

    def _list(self) -> _List:
        node = self._use()
        if node.kind != "dynamic" or len(node.shape) != 1:
            raise TaichiTypeError("A list is a field under a dynamic node, with all of its indices but the last.")
        return _List(self, node, [])

    def append(self, val: Any) -> Any:
        """Add to the list, and give its old length."""
        return self._list().append(val)

    def length(self) -> Any:
        """In a kernel, the length of the list that a field under a dynamic node is."""
        return self._list().length()

    def deactivate(self) -> None:
        """Empty the list."""
        self._list().deactivate()

    # Whole fields

    def fill(self, val: Any) -> None:
        """Set every active element."""
        if state.tracer:
            kernels.fill_in_kernel(self, load(val))
            return
        if self._filled_by_kernel(val):
            return
        values = list(leaves(converted(self._type, val)))
        for first, part in self._pieces():
            leaf = first._placed()
            data = as_scalars(values[part], leaf.dtype)
            if not leaf.is_plain:
                kernels.fill(self, part.start, part.stop, data)
            else:
                self._assign(Fill(first._slice(len(data)), data), part)

    def _filled_by_kernel(self, value: Any) -> bool:
        if isinstance(value, CapturedNumber) and self._members is None:
            kernels.filling(self.dtype)[0](self, value)
            return True
        if type(value) not in PYTHON_NUMBERS or self._members is not None:
            return False
        if self._fills < kernels.FILLS_BEFORE_KERNEL:
            self._fills += self._stream.device.target.options.replay
            return False
        kernels.filling(self.dtype)[0](self, self.dtype.convert(value))
        return True

    def _is_sparse(self) -> bool:
        self._use()
        return any(leaf.is_sparse for leaf in self._leaves())

    def _needs_kernels(self) -> bool:
        """To be read and written from Python."""
        self._use()
        return not all(leaf.is_plain for leaf in self._leaves())

    def _gather(self) -> np.ndarray:
        """With the scalars along the last axis."""
        outside_kernels("to_numpy")
        if recording.recorder:
            recording.recorder.note_read(self, ())
        shape, dtype, stream = (*self.shape, len(self._scalars)), self._scalars[0].dtype, self._scalars[0]._stream
        if not self._needs_kernels():
            result = host_arrays.empty(shape, np.dtype(dtype.numpy))
            for first, part in self._pieces():
                source = first._slice(part.stop - part.start)
                stream.submit(Read(source, result.reshape(*source.shape[:-1], shape[-1])[..., part]))
            return result
        if stream.device.is_host:
            kernels.to_array(self, result := np.zeros(shape, dtype.numpy))
            return result
        kernels.to_array(self, on_device := ScalarNdarray(dtype, shape))  # so that the zeros need not be sent
        return on_device.to_numpy()

    def _scatter(self, values: np.ndarray) -> None:
        outside_kernels("from_numpy")
        if self._needs_kernels():
            kernels.from_array(self, np.ascontiguousarray(values))
            return
        for first, part in self._pieces():
            target = first._slice(part.stop - part.start)
            self._assign(Write(target, values[..., part].reshape(target.shape)), part)

    def copy_from(self, other: Field | Ndarray | Borrowed) -> None:
        """Take the values of an ndarray or another field. Cells that are active in that field become active here."""
        outside_kernels("copy_from")
        if isinstance(other, Ndarray | Borrowed) and self._members is None:
            if other._array_shape() != self._array_shape():
                raise ValueError(f"The shapes differ: {self._array_shape()} and {other._array_shape()}.")
            kernels.from_scalars(self, other._as_scalars())
            return
        if not isinstance(other, Field):
            raise TypeError(f"A field can be copied only from a field or an ndarray, not from {type(other).__name__}.")
        other = unhidden(other)
        if (self.shape, len(self._scalars)) != (other.shape, len(other._scalars)):
            raise ValueError(
                f"The shapes or the elements differ: {self.shape} of {self._type}, {other.shape} of {other._type}."
            )
        for _ in self._rounds() if other is not self else ():
            kernels.copy(self, other)

    def to_numpy(self, dtype: Any = None) -> Any:
        """A copy as a NumPy array, with 0 for inactive cells."""
        raise NotImplementedError

    def __copy__(self) -> Field:
        """As with NumPy's arrays, a shallow copy has numbers of its own too."""
        return copy.deepcopy(self)

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        attributes = {name: value for name, value in vars(self).items() if name not in ("_even_elements", "_fills")}
        if leaf := attributes.get("_leaf"):
            attributes["_leaf"] = leaves_of(leaf.node.tree).index(leaf)
        return attributes, any(one._leaf and one._allocation.fields.get(one._leaf) is self for one in self._scalars[:1])

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        attributes, is_known_to_its_tree = state
        vars(self).update(attributes)
        if attributes.get("_leaf") is not None:
            vars(self)["_leaf"] = leaves_of(attributes["_allocation"].tree)[attributes["_leaf"]]
        if is_known_to_its_tree:
            first = self._scalars[0]
            first._allocation.fields[first._placed()] = self

    def __str__(self) -> str:
        return repr(self) if state.tracer or self._scalars[0]._leaf is None else str(self.to_numpy())

    def __repr__(self) -> str:
        return f"<field of {self._type}{f', shape {self.shape}' if self._is_placed() else ''}>"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """For IPython and Jupyter."""
        printer.text(field_summary(unhidden(self)))


def _is_beside(leaf: Leaf, other: Leaf) -> bool:
    return bool(leaf.packing) and (leaf.packing.words.node, leaf.node.shape) == (
        other.packing.words.node,
        other.node.shape,
    )


def _as_dtype(array: np.ndarray, dtype: Any) -> np.ndarray:
    return array if dtype is None else array.astype(dtype.numpy if isinstance(dtype, DType) else dtype, copy=False)


class ScalarField(Field):
    """A field of numbers. `ti.field` makes one."""

    _allocation: Allocation

    def __init__(self, dtype: Any, name: str) -> None:
        self.dtype = self._type = scalar_type(dtype)
        self._quant: QuantType | None = dtype if isinstance(dtype, QuantType) else None
        self._name = str(name or "field")
        self._leaf: Leaf | None = None
        self._component = 0
        self._offset: tuple[int, ...] = ()
        #: "grad" or "dual", if this is that of another field.
        self._derivative_kind: str | None = None
        #: Whether that field's declaration asked for it, so that it must be placed.
        self._is_needed = False

    @property
    def _scalars(self) -> tuple[ScalarField]:  # type: ignore[override]
        return (self,)

    def _placed(self) -> Leaf:
        if self._leaf is None:
            raise TaichiRuntimeError(
                f"{self._title()} has not been placed. Give it a shape, or place it under ti.root."
            )
        return self._leaf

    def _derivative(self, kind: str) -> ScalarField | None:
        """The `grad` or `dual`, which the compiler addresses with this field's own coordinates."""
        derivative = getattr(self, kind)
        if derivative is None or (derivative._leaf is None and not derivative._is_needed):
            return None
        if derivative._leaf is None:
            raise TaichiRuntimeError(
                f"{self._title()} has needs_{kind}=True, so place its .{kind} too, or call lazy_{kind}()."
            )
        ours, theirs = ((one._placed().node.shape, one._offset, one._placed().components) for one in (self, derivative))
        if ours != theirs:
            raise TaichiRuntimeError(
                f"A field and its .{kind} must have the same shape and offset, and both be placed whole or both by "
                f"components. These have {ours[0]} at {ours[1]} and {theirs[0]} at {theirs[1]}."
            )
        derivative._allocation.check_usable()
        return derivative

    def _coordinates(self, indices: list[Any]) -> list[Op]:
        leaf = self._placed()
        shape = leaf.node.shape
        if any(isinstance(index, slice) for index in indices):
            raise TaichiSyntaxError(f"{self._title()} cannot be sliced. Loop over the indices.")
        if len(indices) != len(shape):
            raise TaichiIndexError(
                f"{self._title()} has {len(shape)} dimensions, and was given {len(indices)} indices."
            )
        given = [index_from(start, index) for index, start in zip(indices, self._offset)]
        if shape:
            ends = [start + size for start, size in zip(self._offset, shape)]
            check_index(given, self._offset, ends, lambda: as_written("field"))
        return sparse_ops.without_offset(leaf.node, given, self._offset)

    def _references(self, indices: list[Any]) -> PlaceRef:
        return PlaceRef(self._placed(), [*self._coordinates(indices), tracer().b.const(i32, self._component)])

    def _read(self, index: Any) -> Any:
        return self._read_scalars(index)[0]

    def _slice(self, count: int) -> Slice:
        """Of a dense field: this scalar and those after it in its leaf, which are the last axis."""
        leaf, memory, size = self._placed(), self._allocation.ensure()[0], self.dtype.size
        offset, shape, strides = split_strides(leaf)
        return Slice(memory, offset + self._component * size, self.dtype.numpy, (*shape, count), (*strides, size))

    def to_numpy(self, dtype: Any = None) -> np.ndarray:
        """A copy, with 0 for inactive cells."""
        return _as_dtype(self._gather().reshape(self.shape), dtype)

    def from_numpy(self, arr: Any) -> None:
        """Set every active element."""
        self._scatter(as_array(arr, self.shape, self.dtype)[..., None])


class MatrixField(Field):
    """A field of vectors or matrices. `ti.Vector.field` and `ti.Matrix.field` make one."""

    def __init__(self, matrix_type: MatrixType, scalars: Sequence[ScalarField]) -> None:
        self._type, self._scalars = matrix_type, scalars
        self.n, self.m, self.ndim, self.dtype = matrix_type.n, matrix_type.m, matrix_type.ndim, scalars[0].dtype

    def get_scalar_field(self, *indices: int) -> ScalarField:
        """One component of every element."""
        row, column = (*indices, 0)[:2]
        return self._scalars[range(self.n)[row] * self.m + range(self.m)[column]]

    def _references(self, indices: list[Any]) -> Matrix:
        shape, first = self._type.get_shape(), self._scalars[0]
        if not self._is_whole_leaf():
            return Matrix._of(shape, [scalar._references(indices) for scalar in self._scalars])
        leaf, coordinates = first._placed(), first._coordinates(indices)
        return in_memory(shape, lambda position: PlaceRef(leaf, [*coordinates, position]))

    def _read(self, index: Any) -> Matrix:
        fixed = self._fixed(index)
        return stored_matrix(
            self._type.get_shape(),
            lambda: self._read_scalars(fixed),
            lambda position, value: self._scalars[position]._write(fixed, value),
        )

    def to_numpy(self, keep_dims: bool = False, dtype: Any = None) -> np.ndarray:  # type: ignore[override]
        """A copy. A column loses its last axis, unless `keep_dims` is set."""
        element = (self.n,) if self.m == 1 and not keep_dims else (self.n, self.m)
        return _as_dtype(self._gather().reshape(*self.shape, *element), dtype)

    def from_numpy(self, arr: Any) -> None:
        """Set every active element, from an array whose last axes are those of an element."""
        is_flat = self.m == 1 and np.ndim(arr) != len(self.shape) + 2
        values = as_array(arr, (*self.shape, self.n) if is_flat else (*self.shape, self.n, self.m), self.dtype)
        self._scatter(values.reshape(*self.shape, self.n * self.m))


class StructField(Field):
    """A field of structs. Each member is a field too, and an attribute of this one."""

    # What a program holds is the `MembersFirst` in front of it.
    _members: dict[str, Field]

    def __init__(self, struct_type: StructType, members: dict[str, Field]) -> None:
        self._type, self.field_dict = struct_type, members
        self._members = {name: unhidden(member) for name, member in members.items()}
        self._scalars = [scalar for member in self._members.values() for scalar in member._scalars]

    if TYPE_CHECKING:

        def __getattr__(self, member: str) -> Any: ...

    @property
    def keys(self) -> list[str]:
        """The names of the members."""
        return list(self.field_dict)

    def get_member_field(self, key: str) -> Field:
        """The field of one member, whatever its name."""
        return self.field_dict[key]

    def _place(self, node: SNode, offset: tuple[int, ...]) -> None:
        for member in self._members.values():
            member._place(node, offset)

    def _references(self, indices: list[Any]) -> Struct:
        return Struct._of({name: member._references(indices) for name, member in self._members.items()}, self._type)

    def _read(self, index: Any) -> Struct:
        return Struct._of(StoredMembers(self._members, self._fixed(index)), self._type)

    def _write(self, index: Any, value: Any) -> None:
        for _, (member, part) in product(self._rounds(), zip(self._members.values(), converted(self._type, value))):
            member._write(index, part)

    def fill(self, val: Any) -> None:
        for _, (member, part) in product(self._rounds(), zip(self._members.values(), converted(self._type, load(val)))):
            member.fill(part)

    def to_numpy(self) -> dict[str, Any]:  # type: ignore[override]
        """A copy of each member as a NumPy array, by name."""
        return {name: member.to_numpy() for name, member in self._members.items()}

    def from_numpy(self, array_dict: dict[str, Any]) -> None:
        """Set every active element, from an array for each member."""
        if missing := [name for name in self.field_dict if name not in array_dict]:
            raise ValueError(f"There is no array for {', '.join(missing)}.")
        for _, (name, member) in product(self._rounds(), self._members.items()):
            member.from_numpy(array_dict[name])


class MembersFirst(MemberNames, StructField):
    """A field of structs, on which a member hides the attribute of the same name."""

    _repr_pretty_ = Field._repr_pretty_  # IPython would stop at the `__repr__` of the first base


class _List(Described):
    """A field under a dynamic node, with all indices but the last."""

    def __init__(self, field: Field, node: Node, indices: list[Any]) -> None:
        self._field, self._node = field, node
        starts = [start for axis, start in zip(node.extents, field._scalars[0]._offset) if axis not in node.sizes]
        self._indices = [index - start if start else index for index, start in zip(indices, starts)]
        self.length = functools.partial(sparse_ops.length, node, self._indices)
        self.deactivate = functools.partial(sparse_ops.deactivate, node, self._indices)

    def _description(self) -> str:
        return "a dynamic node's list, which needs one more index"

    def append(self, val: Any) -> Expr:
        scalars = self._field._scalars
        if any(scalar._placed().node is not self._node for scalar in scalars):
            raise TaichiTypeError("To append to a field, all of it must be placed in one dynamic node.")
        places = [(scalar._leaf, scalar._component) for scalar in scalars]
        return sparse_ops.append_to(self._node, self._indices, places, list(leaves(converted(self._field._type, val))))


def has_derivative(thing: object, kind: str) -> bool:
    """Whether a field or an array has a `grad` or `dual` with memory behind it."""
    derivative = unhidden(getattr(unhidden(thing), kind)) if isinstance(thing, Field | Ndarray) else None
    return derivative._is_placed() if isinstance(derivative, Field) else derivative is not None
