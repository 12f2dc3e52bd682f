"""Operations across a subgroup. Each combines exactly the lanes that control flow has brought to it."""

from __future__ import annotations

from .._frontend.values import leaves, load
from .._ir.dtypes import u1, u64
from . import _lanes
from ._lanes import Value

__all__ = [  # noqa: RUF022
    "group_size", "invocation_id", "elect", "barrier", "memory_barrier",
    "all_true", "any_true", "all_equal", "ballot",
    "broadcast", "broadcast_first", "shuffle", "shuffle_up", "shuffle_down", "shuffle_xor",
    "reduce_add", "reduce_mul", "reduce_min", "reduce_max", "reduce_and", "reduce_or", "reduce_xor",
    "inclusive_add", "inclusive_mul", "inclusive_min", "inclusive_max",
    "inclusive_and", "inclusive_or", "inclusive_xor",
    "exclusive_add", "exclusive_mul", "exclusive_min", "exclusive_max",
    "exclusive_and", "exclusive_or", "exclusive_xor",
]  # fmt: skip


def group_size() -> Value:
    """The number of lanes in a whole subgroup."""
    return _lanes.size()


def invocation_id() -> Value:
    """This thread's lane."""
    return _lanes.lane()


def elect() -> Value:
    """True in the lowest active lane."""
    return _lanes.lanes_below(_lanes.ballot(True)) == 0


def barrier() -> None:
    """Wait for the active lanes. Afterwards each sees what the others have written."""
    _lanes.effect("subgroup_barrier")


def memory_barrier() -> None:
    """The same as `barrier`."""
    barrier()


def all_true(cond: Value) -> Value:
    """Whether the condition holds in every active lane."""
    return _lanes.ballot(~_lanes.cast(cond, u1)) == 0


def any_true(cond: Value) -> Value:
    """Whether the condition holds in some active lane."""
    return _lanes.ballot(cond) != 0


def all_equal(value: Value) -> Value:
    """Whether the active lanes have equal values."""
    value, equal = load(value), True
    for mine, theirs in zip(leaves(value), leaves(_lanes.first(value))):
        equal = equal & (mine == theirs)
    return all_true(equal)


def ballot(predicate: Value) -> Value:
    """A u64 with a bit for each active lane whose predicate is true."""
    return _lanes.cast(_lanes.ballot(predicate), u64)


def shuffle(value: Value, index: Value) -> Value:
    """The value of lane `index`, or this lane's own if that one is inactive."""
    return _lanes.shuffle_among(_lanes.ballot(True), value, _lanes.integer(index))


def broadcast(value: Value, index: Value) -> Value:
    """As `shuffle`, for an index that is the same in all lanes."""
    return shuffle(value, index)


def broadcast_first(value: Value) -> Value:
    """The value of the lowest active lane."""
    return _lanes.first(value)


def shuffle_up(value: Value, offset: Value) -> Value:
    """The value of the lane `offset` below, or this lane's own if that one is inactive."""
    return shuffle(value, _lanes.lane() - _lanes.integer(offset))


def shuffle_down(value: Value, offset: Value) -> Value:
    """The value of the lane `offset` above, or this lane's own if that one is inactive."""
    return shuffle(value, _lanes.lane() + _lanes.integer(offset))


def shuffle_xor(value: Value, mask: Value) -> Value:
    """The value of the lane whose number is this one's xor `mask`, or its own if that one is inactive."""
    return shuffle(value, _lanes.lane() ^ _lanes.integer(mask))


def _combined(kind: str, operator: str, value: Value) -> Value:
    return _lanes.COMBINATIONS[kind](operator, _lanes.operand(operator, value, f"{kind}_{operator}"))


def reduce_add(value: Value) -> Value:
    """The sum over the active lanes. Each of them gets it."""
    return _combined("reduce", "add", value)


def reduce_mul(value: Value) -> Value:
    """The product over the active lanes. Each of them gets it."""
    return _combined("reduce", "mul", value)


def reduce_min(value: Value) -> Value:
    """The minimum over the active lanes. Each of them gets it."""
    return _combined("reduce", "min", value)


def reduce_max(value: Value) -> Value:
    """The maximum over the active lanes. Each of them gets it."""
    return _combined("reduce", "max", value)


def reduce_and(value: Value) -> Value:
    """The bitwise and over the active lanes. Each of them gets it."""
    return _combined("reduce", "and", value)


def reduce_or(value: Value) -> Value:
    """The bitwise or over the active lanes. Each of them gets it."""
    return _combined("reduce", "or", value)


def reduce_xor(value: Value) -> Value:
    """The bitwise xor over the active lanes. Each of them gets it."""
    return _combined("reduce", "xor", value)


def inclusive_add(value: Value) -> Value:
    """The sum over the active lanes, up to and including this one."""
    return _combined("inclusive", "add", value)


def inclusive_mul(value: Value) -> Value:
    """The product over the active lanes, up to and including this one."""
    return _combined("inclusive", "mul", value)


def inclusive_min(value: Value) -> Value:
    """The minimum over the active lanes, up to and including this one."""
    return _combined("inclusive", "min", value)


def inclusive_max(value: Value) -> Value:
    """The maximum over the active lanes, up to and including this one."""
    return _combined("inclusive", "max", value)


def inclusive_and(value: Value) -> Value:
    """The bitwise and over the active lanes, up to and including this one."""
    return _combined("inclusive", "and", value)


def inclusive_or(value: Value) -> Value:
    """The bitwise or over the active lanes, up to and including this one."""
    return _combined("inclusive", "or", value)


def inclusive_xor(value: Value) -> Value:
    """The bitwise xor over the active lanes, up to and including this one."""
    return _combined("inclusive", "xor", value)


def exclusive_add(value: Value) -> Value:
    """The sum over the active lanes, before this one. The first gets the identity."""
    return _combined("exclusive", "add", value)


def exclusive_mul(value: Value) -> Value:
    """The product over the active lanes, before this one. The first gets the identity."""
    return _combined("exclusive", "mul", value)


def exclusive_min(value: Value) -> Value:
    """The minimum over the active lanes, before this one. The first gets the identity."""
    return _combined("exclusive", "min", value)


def exclusive_max(value: Value) -> Value:
    """The maximum over the active lanes, before this one. The first gets the identity."""
    return _combined("exclusive", "max", value)


def exclusive_and(value: Value) -> Value:
    """The bitwise and over the active lanes, before this one. The first gets the identity."""
    return _combined("exclusive", "and", value)


def exclusive_or(value: Value) -> Value:
    """The bitwise or over the active lanes, before this one. The first gets the identity."""
    return _combined("exclusive", "or", value)


def exclusive_xor(value: Value) -> Value:
    """The bitwise xor over the active lanes, before this one. The first gets the identity."""
    return _combined("exclusive", "xor", value)
