"""Trees of the same shape as a program's, for derivatives that must not lie in the program's own.

A sparse tree is brought back to earlier states on the way back, and its gradients must stay out of that. Nor may they
activate its cells meanwhile. Second derivatives need more room than a field's `grad` too.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence

from .._data.fields import Field, ScalarField, has_derivative
from .._data.snodes import SNode
from .._data.trees import vector_field_of
from .._layout.tree import Leaf, Node, sparse_branch
from .._runtime.allocation import Allocation
from . import _kernels
from ._places import Place, place_in_tree


class Twin:
    def __init__(self, leaves: Sequence[Leaf], original: Allocation) -> None:
        self.allocation, self._original = Allocation(), weakref.ref(original)
        self.allocation.context.dependents.discard(self.allocation)  # `ti.root` must not find it
        nodes = {original.tree.root: self.allocation.tree.root}
        for node in dict.fromkeys(step for leaf in leaves for step in leaf.node.path):
            assert node.parent is not None
            nodes[node] = Node(node.kind, nodes[node.parent], node.sizes, self.allocation.tree)
            # A gradient may be wanted in cells that are inactive, such as a stencil's outer ones.
            nodes[node].chunk, nodes[node].capacity = node.chunk, min(2 * node.capacity, node.cells)
        pools = [node.pool.buffer.size for node in nodes if node.pool]
        self.allocation.pool_budget = min(self.allocation.pool_budget, 4 * sum(pools) + (1 << 20))
        self.leaves = {leaf: Leaf(leaf.name, leaf.dtype, leaf.components, nodes[leaf.node]) for leaf in leaves}
        self.fields = {leaf: vector_field_of(own, self.allocation) for leaf, own in self.leaves.items()}
        self._gradients: dict[Leaf, Field] = {}

    def _pairs(self) -> Iterator[tuple[Field, Field]]:
        """Each of its fields, with the `grad` that it stands for."""
        for leaf, own in self.fields.items():
            if (original := self._original()) and (grad := gradient_of(leaf, original)):
                if leaf not in self._gradients:
                    self._gradients[leaf] = vector_field_of(grad._placed(), grad._allocation)
                yield own, self._gradients[leaf]

    def gradient_places(self) -> list[Place]:
        return [place_in_tree(grad._leaves()[0], grad._scalars[0]._allocation) for _, grad in self._pairs()]

    def take_gradients(self) -> None:
        for own, grad in self._pairs():
            _kernels.move(own, grad)

    def give_gradients(self, replaces: bool = False) -> None:
        for own, grad in self._pairs():
            if replaces:
                grad.fill(0)
            _kernels.move(grad, own)
        SNode(self.allocation.tree.root, self.allocation).deactivate_all()

    def clear(self) -> None:
        SNode(self.allocation.tree.root, self.allocation).deactivate_all()
        for field in self.fields.values():
            if not field._is_sparse():
                field.fill(0)


def gradient_of(leaf: Leaf, allocation: Allocation) -> ScalarField | None:
    field = allocation.fields.get(leaf)
    return field._scalars[0].grad if field and has_derivative(field._scalars[0], "grad") else None


def needs_twin(grad: ScalarField | None) -> bool:
    return grad is not None and sparse_branch(grad._placed().node) is not None


def twin_of(leaf: Leaf, allocation: Allocation, role: str) -> Twin:
    """The role is "grad", or any other name for a further value beside each that has a gradient."""
    top = sparse_branch(leaf.node)
    twin = allocation.twins.get((top or leaf, role))
    if twin is None or leaf not in twin.leaves:
        allocation.ensure()
        grads = {one: gradient_of(one, allocation) for node in top.subtree() for one in node.leaves} if top else {}
        leaves = [one for one, grad in grads.items() if (needs_twin(grad) if role == "grad" else grad)]
        twin = allocation.twins[top or leaf, role] = Twin(list(dict.fromkeys([*leaves, leaf])), allocation)
    return twin
