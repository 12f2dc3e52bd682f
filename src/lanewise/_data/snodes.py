"""Declaring trees: `ti.root`, `ti.FieldsBuilder` and their nodes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._errors import TaichiRuntimeError, TaichiSyntaxError
from .._frontend.intrinsics.sparse import Cells
from .._frontend.member_names import unhidden
from .._frontend.protocols import FieldLike, InTree
from .._frontend.ranges import IterationDomain, Space
from .._frontend.tracer import outside_kernels, state
from .._kernel.protocols import TemplateIdentity
from .._layout.tree import AXIS_NAMES, MAX_AXES, Kind, Node, nodes_of
from .._runtime.allocation import Allocation
from .._runtime.context import current
from . import kernels
from .quantised import BitpackedFields, checked_word_bits, place_in_array

#: Coordinates are i32, and a few more than the shape must fit. One dense level may be larger.
_MOST_CELLS_ALONG_AN_AXIS = 2**31 - 1


@dataclass(frozen=True)
class Axis:
    number: int


def axes(*numbers: int) -> list[Axis]:
    """`ti.axes(0, 1)` is `ti.ij`."""
    if not all(0 <= number < MAX_AXES for number in numbers):
        raise TaichiRuntimeError(f"A field has at most {MAX_AXES} dimensions, numbered from 0.")
    return [Axis(operator.index(number)) for number in numbers]


def use(allocation: Allocation) -> None:
    """In Python, allocates the tree. In a kernel, only tells the tracer."""
    if state.tracer:
        allocation.check_usable()
        state.tracer.trees[allocation] = None
    else:
        allocation.ensure()


def _sizes(given: Any, dimensions: Any) -> dict[int, int]:
    given = [given] if isinstance(given, Axis) else given
    if not isinstance(given, list | tuple) or not all(isinstance(axis, Axis) for axis in given):
        raise TaichiRuntimeError(f"Axes are ti.i, ti.ij, ti.axes(...) and the like, not {given!r}.")
    extents = list(dimensions) if hasattr(dimensions, "__len__") else [dimensions]
    extents *= len(given) if len(extents) == 1 else 1
    if len(extents) != len(given) or len(set(given)) != len(given):
        raise TaichiRuntimeError(
            f"A node needs distinct axes and one size for each, not {len(given)} and {dimensions}."
        )
    if not all(hasattr(extent, "__index__") and extent > 0 for extent in extents):
        raise TaichiRuntimeError(f"Every size must be a positive integer, and these are {dimensions}.")
    return {axis.number: operator.index(extent) for axis, extent in zip(given, extents)}


class Placeable(FieldLike):
    __slots__ = ()

    def _place(self, node: SNode, offset: tuple[int, ...]) -> None:
        raise NotImplementedError


class SNode(InTree, IterationDomain, TemplateIdentity):
    """A level of a tree."""

    def __init__(self, node: Node, allocation: Allocation) -> None:
        self._node, self._allocation = node, allocation

    def _growing(self) -> SNode:
        """The node that a child or a field is added to."""
        if state.tracer:
            raise TaichiSyntaxError("Fields and nodes are declared in Python, not in a kernel.")
        self._allocation.check_alive()
        if self._allocation.is_open is False:
            raise TaichiRuntimeError("This tree cannot grow after finalize().")
        if self._node.tree.buffers:
            raise TaichiRuntimeError("This tree is in use already, and cannot grow. Start a new one from ti.root.")
        return self

    def _child(self, kind: Kind, given: Any, dimensions: Any) -> SNode:
        sizes, owner = _sizes(given, dimensions), self._growing()
        parent = owner._node
        if parent.kind == "dynamic" or parent.word_bits:
            raise TaichiRuntimeError(f"A {'quant_array' if parent.word_bits else 'dynamic'} node holds only fields.")
        if kind == "dynamic" and (len(sizes) != 1 or sizes.keys() & parent.extents.keys()):
            raise TaichiRuntimeError("A dynamic node has one axis, which no node above it may have.")
        if kind == "hash" and parent.kind != "root":
            raise TaichiRuntimeError("A hash node must be at the top of a tree.")
        for axis, size in sizes.items():
            extent = size * parent.extents.get(axis, 1)
            if extent > _MOST_CELLS_ALONG_AN_AXIS and (kind != "dense" or parent.is_sparse):
                raise TaichiRuntimeError(
                    f"The axis {AXIS_NAMES[axis]} would have {extent:,} cells, and a sparse tree may have "
                    f"{_MOST_CELLS_ALONG_AN_AXIS:,} along each."
                )
        return SNode(Node(kind, parent, sizes, parent.tree), owner._allocation)

    def dense(self, axes: Any, dimensions: Any) -> SNode:
        """Cells that are all there whenever their parent is."""
        return self._child("dense", axes, dimensions)

    def bitmasked(self, axes: Any, dimensions: Any) -> SNode:
        """Dense cells, with a bit each that says whether it is active."""
        return self._child("bitmasked", axes, dimensions)

    def pointer(self, axes: Any, dimensions: Any) -> SNode:
        """Cells that take memory only while they are active."""
        return self._child("pointer", axes, dimensions)

    def hash(self, axes: Any, dimensions: Any, capacity: int | None = None) -> SNode:
        """Like `pointer`, but with a table that is sized for `capacity` active cells, whatever the shape."""
        cells = math.prod(_sizes(axes, dimensions).values())
        capacity = min(cells, 1 << 16) if capacity is None else capacity
        if not hasattr(capacity, "__index__") or not 0 < capacity <= 1 << 26:
            raise TaichiRuntimeError(f"A hash node's capacity is an integer from 1 to 2^26, not {capacity!r}.")
        child = self._child("hash", axes, dimensions)
        child._node.capacity = min(cells, operator.index(capacity))
        return child

    def dynamic(self, axis: Any, dimension: int, chunk_size: int | None = None) -> SNode:
        """A list of up to `dimension` cells, which takes memory a chunk at a time."""
        if chunk_size is not None and not (hasattr(chunk_size, "__index__") and chunk_size > 0):
            raise TaichiRuntimeError(f"chunk_size must be a positive integer, not {chunk_size!r}.")
        child = self._child("dynamic", axis, dimension)
        # Each list has a table of its chunks, which must not outweigh them.
        cells = child._node.cells
        child._node.chunk = 1 << (min(max(int(chunk_size or 0), math.isqrt(cells), 16), cells) - 1).bit_length()
        return child

    def quant_array(self, axes: Any, dimensions: Any, max_num_bits: int) -> SNode:
        """Cells of a quantised type that lie side by side in one word."""
        bits, owner = checked_word_bits(max_num_bits), self._growing()
        # A word has a coordinate along each of its cells' axes, so that no cell out of range can reach it.
        if new := [Axis(axis) for axis in _sizes(axes, dimensions) if axis not in owner._node.extents]:
            owner = owner._child("dense", new, 1)
        child = owner._child("dense", axes, dimensions)
        child._node.word_bits = bits
        return child

    def place(self, *args: Any, offset: Any = None) -> SNode:
        """Put one element of each field in each cell. `offset` is the index of the first cell."""
        owner = self._growing()
        rank = len(owner._node.shape)
        start = (0,) * rank if offset is None else tuple(offset) if hasattr(offset, "__len__") else (offset,)
        if len(start) != rank:
            raise TaichiRuntimeError(f"The offset {offset} does not match the shape {owner._node.shape}.")
        for arg in map(unhidden, args):
            if isinstance(arg, list | tuple):
                owner.place(*arg, offset=offset)
            elif owner._node.word_bits:
                place_in_array(arg, owner, tuple(map(operator.index, start)))
            elif isinstance(arg, Placeable | BitpackedFields):
                arg._place(owner, tuple(map(operator.index, start)))
            else:
                raise TaichiRuntimeError(f"Only fields can be placed, not {arg!r}.")
        return self

    def lazy_grad(self) -> None:
        """Place the `grad` of every float field in or beneath this node, unless it has been placed."""
        self._place_derivatives("grad")

    def lazy_dual(self) -> None:
        """Place the `dual` of every float field in or beneath this node, unless it has been placed."""
        self._place_derivatives("dual")

    def _place_derivatives(self, kind: str) -> None:
        for node in list(self._node.subtree()):
            fields = [self._allocation.fields.get(leaf) for leaf in node.leaves]
            derivatives = [
                (getattr(one, kind), one._scalars[0]._offset) for one in fields if one and getattr(one, kind)
            ]
            for derivative, offset in derivatives:
                if not derivative._is_placed():
                    self._home_of_derivative(node).place(derivative, offset=offset)

    def _home_of_derivative(self, node: Node) -> SNode:
        """A sparse field's derivative shares its cells. A dense one's lies apart, so that both stay contiguous."""
        if node.is_sparse:
            return SNode(node, self._allocation)
        home = SNode(node.tree.root, self._allocation)
        for step in node.path:
            home = home.dense(axes(*step.sizes), tuple(step.sizes.values()))
        return home

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """The number of its cells along each axis, over the whole tree."""
        return self._node.shape

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[Any]:
            """In a kernel, the indices of the active cells."""

    def parent(self, n: int = 1) -> SNode | Any:
        """The node `n` levels up, or None above the root."""
        depth = len(self._node.path) - n
        return None if depth < 0 else SNode(self._node.path[depth - 1], self._allocation) if depth else root

    def deactivate_all(self) -> None:
        """Deactivate and zero every sparse cell in or beneath this node."""
        outside_kernels("deactivate_all")
        self._allocation.ensure()
        for child in [self._node] if self._node.kind not in ("dense", "root") else self._node.children:
            node = SNode(child, self._allocation)
            if child.kind == "dense":
                node.deactivate_all()
            else:
                kernels.deactivate_all(node, SNode(child.parent or child, self._allocation))

    def _use(self) -> Node:
        use(self._allocation)
        return self._node

    def _space(self) -> Space:
        return Cells(self._use())

    def _template_key(self) -> tuple[object, object]:
        return (type(self), self._node), self._allocation

    def __reduce__(self) -> str | tuple:
        others = {name: value for name, value in vars(self).items() if name not in ("_node", "_allocation")}
        return _node_at, (type(self), self._allocation, nodes_of(self._node.tree).index(self._node)), others

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, SNode)
            and type(other) is type(self)
            and vars(other).get("_node") is vars(self).get("_node")
        )

    def __hash__(self) -> int:
        return id(vars(self).get("_node"))

    def __repr__(self) -> str:
        return f"ti.{self._node.name}"


def _node_at(kind: type[SNode], allocation: Allocation, number: int) -> SNode:
    found = object.__new__(kind)
    SNode.__init__(found, nodes_of(allocation.tree)[number], allocation)
    return found


class Placement(SNode):
    """`field.snode`: the field itself as the last level of its tree."""

    def __init__(self, node: Node, allocation: Allocation, field: Any) -> None:
        super().__init__(node, allocation)
        self._field = field

    def _as_field(self) -> FieldLike:
        return self._field

    def parent(self, n: int = 1) -> SNode | None:
        return super().parent(n - 1) if n else self

    def _growing(self) -> SNode:
        raise TaichiRuntimeError("Nothing can be placed beneath a field. Use its parent().")


class _Root(SNode):
    """Each child of `ti.root` is a tree of its own, so it can be added at any time and is freed on its own."""

    shape = ()

    def __init__(self) -> None:
        pass

    def _growing(self) -> SNode:
        allocation = Allocation()
        return SNode(allocation.tree.root, allocation)._growing()

    def _trees(self) -> list[Allocation]:
        found = [one for one in list(current().dependents) if isinstance(one, Allocation)]
        return [one for one in found if not (one.is_open or one.tree.ended)]

    def _fields(self) -> list[Any]:
        return [field for allocation in self._trees() for field in allocation.fields.values()]

    def _place_derivatives(self, kind: str) -> None:
        for allocation in self._trees():
            if not allocation.tree.buffers:  # as in Taichi, fields that are in use already are left alone
                SNode(allocation.tree.root, allocation)._place_derivatives(kind)

    def parent(self, n: int = 1) -> SNode | None:
        return None if n else self

    def deactivate_all(self) -> None:
        for allocation in self._trees():
            if allocation.memories:
                SNode(allocation.tree.root, allocation).deactivate_all()

    def _use(self) -> Node:
        raise TaichiSyntaxError("ti.root has no cells of its own. Use one of its children.")

    def _template_key(self) -> tuple[object, object]:
        return _Root, self

    def __reduce__(self) -> str | tuple:
        return "root" if self is root else (type(self), (), vars(self))

    def __repr__(self) -> str:
        return "ti.root"


root = _Root()
"""The top of every tree, as in `ti.root.pointer(ti.ij, 64).dense(ti.ij, 8).place(x)`."""


def deactivate_all_snodes() -> None:
    """Deactivate and zero every sparse cell of every tree."""
    root.deactivate_all()


class SNodeTree:
    """The trees of a `FieldsBuilder`, once it is finalized."""

    _numbers = itertools.count()

    def __init__(self, allocations: list[Allocation]) -> None:
        self._allocations, self.destroyed, self.id = allocations, False, next(self._numbers)

    def destroy(self) -> None:
        """Free the tree's memory. Its fields cannot be used afterwards."""
        if self.destroyed:
            raise TaichiRuntimeError("This tree has been destroyed already.")
        self.destroyed = True
        for allocation in self._allocations:
            allocation.release("belongs to a tree that was destroyed")


class FieldsBuilder(_Root):
    """A root whose trees are used only after `finalize`, and can be destroyed."""

    def __init__(self) -> None:
        self._allocations: list[Allocation] = []
        self.finalized = False

    def _growing(self) -> SNode:
        if self.finalized:
            raise TaichiRuntimeError("A FieldsBuilder cannot grow after finalize().")
        node = super()._growing()
        node._allocation.is_open = True
        self._allocations.append(node._allocation)
        return node

    def _trees(self) -> list[Allocation]:
        return self._allocations

    @property
    def root(self) -> FieldsBuilder:
        """The node that its trees grow from, which is the builder itself."""
        return self

    @property
    def empty(self) -> bool:
        """Whether no node has been added."""
        return not self._allocations

    # Taichi's builder has other names for these arguments than its nodes have.

    def dense(self, indices: Any, dimensions: Any) -> SNode:
        """Cells that are always there."""
        return super().dense(indices, dimensions)

    def bitmasked(self, indices: Any, dimensions: Any) -> SNode:
        """Dense cells, with a bit each that says whether it is active."""
        return super().bitmasked(indices, dimensions)

    def pointer(self, indices: Any, dimensions: Any) -> SNode:
        """Cells that take memory only while they are active."""
        return super().pointer(indices, dimensions)

    def dynamic(self, index: Any, dimension: int, chunk_size: int | None = None) -> SNode:
        """A list of up to `dimension` cells, which takes memory a chunk at a time."""
        return super().dynamic(index, dimension, chunk_size)

    def quant_array(self, indices: Any, dimensions: Any, max_num_bits: int) -> SNode:
        """Cells of one quantised field, side by side in a word."""
        return super().quant_array(indices, dimensions, max_num_bits)

    def finalize(self, raise_warning: bool = True) -> SNodeTree:
        """Allocate the fields, which can then be used. Gives the tree, whose `destroy` frees them."""
        if self.finalized:
            raise TaichiRuntimeError("finalize() has been called on this FieldsBuilder already.")
        self.finalized = True
        for allocation in self._allocations:
            allocation.is_open = False
            allocation.ensure()
        return SNodeTree(self._allocations)
