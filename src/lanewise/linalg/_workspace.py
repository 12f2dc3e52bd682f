"""The working vectors of a solve. They have the unknown's type, layout and active cells."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._data import coo, declarations
from .._data import kernels as data_kernels
from .._data.fields import Field
from .._data.ndarrays import Ndarray
from .._data.snodes import SNode, axes, root
from .._layout.tree import Node
from .._runtime.context import current
from .._runtime.recording import recorded_by
from ._vector_space import PLACES, activate_like, kernels

Vector = Field | Ndarray
#: Sets its second argument from its first.
Product = Callable[[Any, Any], None]
_Kept = TypeVar("_Kept")

#: On a GPU a pool takes all its memory at once. So it is sized for this many times the present blocks.
_HEADROOM = 4
_LEAST_ROOM = 1 << 20
#: An operator may also write to the blocks around the active ones.
_OUTPUT_FACTOR = 8
#: In a bitmasked block with more cells, too many may be inactive to visit them all.
_LARGEST_SOLID = 4096


def sparse_nodes(vector: Vector) -> list[SNode]:
    return coo.sparse_nodes(vector._scalars[0]) if isinstance(vector, Field) else []


class _Store:
    """Kernels are compiled for each field that they are given, so an unknown keeps its vectors for the next solve."""

    def __init__(self, room: float) -> None:
        #: The bytes for the pools of one vector.
        self.room = room
        self.kept: dict[object, Any] = {}


_stores: weakref.WeakKeyDictionary[Vector, _Store] = weakref.WeakKeyDictionary()


class Workspace:
    """For one solve, during which the unknown's active cells do not change."""

    def __init__(self, unknown: Any) -> None:
        self.unknown = unknown
        self.kernels = kernels(unknown.dtype, isinstance(unknown, Ndarray))
        needed = _pool_bytes(unknown)
        if (store := _stores.get(unknown)) is None or store.room < needed:
            is_host = current().device.is_host
            store = _stores[unknown] = _Store(math.inf if is_host else max(_HEADROOM * needed, _LEAST_ROOM))
        self._store = store
        self.state = self.kept("state", lambda: declarations.ndarray(unknown.dtype, len(PLACES)))

    def kept(self, role: object, make: Callable[[], _Kept]) -> _Kept:
        """What `make` gives must not refer to the unknown, or that would never be freed."""
        if role not in self._store.kept:
            self._store.kept[role] = make()
        return self._store.kept[role]

    def zeros(self, role: str, is_output: bool = False, derivative: str | None = None) -> Any:
        """Each has a tree of its own, so cells that an operator activates in its output reach no other vector."""
        vector = self.kept((role, derivative), lambda: self._new_vector(is_output, derivative))
        self.clear(vector)
        return vector

    def clear(self, vector: Vector) -> None:
        """Gives it zeros, and the unknown's active cells."""
        if not (nodes := sparse_nodes(vector)):
            vector.fill(0)
            return
        nodes[0].deactivate_all()
        # Level by level and with one thread for each block, no two threads race for one and strand another.
        for own, model in zip(nodes, sparse_nodes(self.unknown)):
            activate_like(own, model)

    def length(self, vector: Vector) -> float:
        scale, square = self.kernels.length(vector)
        return scale * math.sqrt(square)

    def _new_vector(self, is_output: bool, derivative: str | None) -> Vector:
        model = self.unknown
        needs: dict[str, Any] = {f"needs_{derivative}": True} if derivative else {}
        if isinstance(model, Ndarray):
            return declarations.ndarray(model._type, model.shape, **needs)
        vector = declarations.field(model._type, **needs)
        fields = [vector, getattr(vector, derivative)] if derivative else [vector]
        self.place(fields, model._scalars[0]._offset, _OUTPUT_FACTOR if is_output else 1)
        return vector

    def place(
        self, fields: Sequence[Field], offset: tuple[int, ...] | None = None, factor: int = 1, is_solid: bool = False
    ) -> None:
        """In a new tree of the unknown's layout. They share its sparse nodes, and each has dense blocks of its own.

        Under a bitmasked leaf the fields' values would lie interleaved. `is_solid` makes small such blocks dense.
        """
        model = self.unknown
        if isinstance(model, Ndarray):
            for field in fields:
                root.dense(axes(*range(len(model.shape))), model.shape).place(field)
            return
        path, nodes = model._scalars[0]._placed().node.path, sparse_nodes(model)
        if is_solid and len(nodes) > 1 and path[-1].kind == "bitmasked" and path[-1].cells <= _LARGEST_SOLID:
            nodes = nodes[:-1]
        shared = len(nodes[-1]._node.path) if nodes else 0
        top = _declared(root, path[:shared])
        if nodes:
            allocation = top._allocation
            allocation.pool_budget = int(min(allocation.pool_budget, self._store.room * factor * len(fields)))
            if (hashed := top._node.path[0]).kind == "hash":
                hashed.capacity = min(hashed.capacity * factor, hashed.cells, 1 << 26)
        for field in fields:
            _declared(top, path[shared:], is_dense=True).place(field, offset=offset)


def _declared(parent: SNode, steps: Sequence[Node], is_dense: bool = False) -> SNode:
    for step in steps:
        parent = parent._child("dense" if is_dense else step.kind, axes(*step.sizes), tuple(step.sizes.values()))
        parent._node.chunk, parent._node.capacity = step.chunk, step.capacity
    return parent


def _pool_bytes(unknown: Vector) -> int:
    """What a tree needs to hold the unknown's active blocks. Its pools may get equal shares."""
    if current().device.is_host:  # where a pool costs only what it uses
        return 0
    with recorded_by(None):
        sizes = [
            (data_kernels.count_active(node) + 64) * (pool.block_size + 64)
            for node in sparse_nodes(unknown)
            if (pool := node._node.pool)
        ]
    return len(sizes) * max(sizes, default=0)
