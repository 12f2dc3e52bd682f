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
    """True in the lowest lane that is here."""
    return _lanes.lanes_below(_lanes.ballot(True)) == 0


def barrier() -> None:
    """Wait for the lanes that are here. Afterwards each sees what the others have written."""
    _lanes.effect("subgroup_barrier")


def memory_barrier() -> None:
    """The same as `barrier`."""
    barrier()


def all_true(cond: Value) -> Value:
    return _lanes.ballot(~_lanes.cast(cond, u1)) == 0


def any_true(cond: Value) -> Value:
    return _lanes.ballot(cond) != 0


def all_equal(value: Value) -> Value:
    value, equal = load(value), True
    for mine, theirs in zip(leaves(value), leaves(_lanes.first(value))):
        equal = equal & (mine == theirs)
    return all_true(equal)


def ballot(predicate: Value) -> Value:
    """A u64 with a bit for each lane that is here and whose predicate is true."""
    return _lanes.cast(_lanes.ballot(predicate), u64)


def shuffle(value: Value, index: Value) -> Value:
    """The value of lane `index`, or this lane's own if that one is not here."""
    return _lanes.shuffle_among(_lanes.ballot(True), value, _lanes.integer(index))


def broadcast(value: Value, index: Value) -> Value:
    """As `shuffle`, for an index that is the same in all lanes."""
    return shuffle(value, index)


def broadcast_first(value: Value) -> Value:
    """The value of the lowest lane that is here."""
    return _lanes.first(value)


def shuffle_up(value: Value, offset: Value) -> Value:
    return shuffle(value, _lanes.lane() - _lanes.integer(offset))


def shuffle_down(value: Value, offset: Value) -> Value:
    return shuffle(value, _lanes.lane() + _lanes.integer(offset))


def shuffle_xor(value: Value, mask: Value) -> Value:
    return shuffle(value, _lanes.lane() ^ _lanes.integer(mask))


reduce_add, reduce_mul, reduce_min, reduce_max, reduce_and, reduce_or, reduce_xor = _lanes.family(
    "reduce", _lanes.reduce, "lanes"
)
inclusive_add, inclusive_mul, inclusive_min, inclusive_max, inclusive_and, inclusive_or, inclusive_xor = _lanes.family(
    "inclusive", _lanes.inclusive, "lanes"
)
exclusive_add, exclusive_mul, exclusive_min, exclusive_max, exclusive_and, exclusive_or, exclusive_xor = _lanes.family(
    "exclusive", _lanes.exclusive, "lanes"
)
