"""How `copy` and `pickle` treat a tree: it is declared again, and given the same contents.

Fields and nodes name their place in the tree by number. Both modules copy an object only once, so those that share
a tree share its copy.
"""

from __future__ import annotations

import copyreg
from typing import Any

from .._frontend.tracer import outside_kernels
from .._layout.packing import Packing
from .._layout.tree import Leaf, Node
from .._runtime.allocation import Allocation
from . import trees


def _declaration(node: Node) -> dict[str, Any]:
    return {
        "kind": node.kind,
        "sizes": node.sizes,
        "chunk": node.chunk,
        "capacity": node.capacity,
        "leaves": [(leaf.name, leaf.dtype, leaf.components) for leaf in node.leaves],
        "word_bits": node.word_bits,
        "packed": [(leaf.name, leaf.dtype, *_word_of(leaf), leaf.packing[1:]) for leaf in node.packed],
        "children": [_declaration(child) for child in node.children],
    }


def _word_of(leaf: Leaf) -> tuple[bool, int]:
    words = leaf.packing.words
    return words.node is leaf.node, words.node.leaves.index(words)


def _declare(node: Node, declaration: dict[str, Any]) -> None:
    node.chunk, node.capacity = declaration["chunk"], declaration["capacity"]
    for name, dtype, components in declaration["leaves"]:
        Leaf(name, dtype, components, node)
    node.word_bits = declaration.get("word_bits", 0)
    for name, dtype, is_own, number, rest in declaration.get("packed", ()):
        words = (node if is_own else node.parent or node).leaves[number]
        node.packed.append(Leaf(name, dtype, 1, node, Packing(words, *rest)))
    for child in declaration["children"]:
        _declare(Node(child["kind"], node, child["sizes"], node.tree), child)


def _new_tree(declaration: dict[str, Any], is_open: bool | None, contents: Any) -> Allocation:
    allocation = Allocation()
    allocation.is_open = is_open
    _declare(allocation.tree.root, declaration)
    if contents is not None:
        trees.fill_new(allocation, contents)
    return allocation


def _reduce(allocation: Allocation) -> tuple:
    """A tree that has not been used has no contents, and both it and its copy can still grow."""
    outside_kernels("copy.deepcopy")
    allocation.check_alive()
    contents = trees.contents_of(allocation) if allocation.memories else None
    return _new_tree, (_declaration(allocation.tree.root), allocation.is_open, contents)


copyreg.pickle(Allocation, _reduce)
