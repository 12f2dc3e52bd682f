"""Which places may be the same bytes. Two different ones never are, unless an array argument is among them."""

from __future__ import annotations

from .._ir.nodes import Array, Buffer, Op
from .._layout.tree import Leaf, Node


def buffer_of(place: object) -> Buffer | None:
    """For a field or an array."""
    return place.node.buffer if isinstance(place, Leaf) else place.buffer if isinstance(place, Array) else None


def buffers_overlap(first: Buffer, second: Buffer) -> bool:
    """For two different buffers."""
    return second in first.overlaps or first in second.overlaps


def may_alias(first: object, second: object) -> bool:
    if first is second:
        return True
    if not (isinstance(first, Array) or isinstance(second, Array)):
        return False
    one, other = buffer_of(first), buffer_of(second)
    return one is not None and other is not None and buffers_overlap(one, other)


def are_identical(first: object, second: object) -> bool:
    """Whether equal coordinates are the same cell in both, and unequal ones are not."""
    if not (isinstance(first, Array) and isinstance(second, Array)):
        return first is second
    return (first.buffer.same_as or first.buffer) is (second.buffer.same_as or second.buffer)


def is_clamped(place: object) -> bool:
    """Whether coordinates out of range go to the nearest edge, so that different ones may be the same cell."""
    return isinstance(place, Array) and place.clamp


def is_tree_walk(access: Op) -> bool:
    """Whether a lowered access is to a sparse node's own words: a slot, a bitmask or a length."""
    return isinstance(owner := access.address.owner, Node) and owner.is_sparse


def is_block_lookup(access: Op) -> bool:
    return isinstance(owner := access.address.owner, Node) and owner.is_pooled
