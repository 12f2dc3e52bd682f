"""Operations across a block. They wait for, and combine, those of its threads that have not left their iteration."""

from __future__ import annotations

import functools

from .._frontend import scalars
from .._frontend.tracer import tracer
from .._frontend.values import Expr, leaves, load, mapped
from .._frontend.variables import assign, declare, update
from .._ir.dtypes import i32, u1, u32
from . import _lanes, subgroup
from ._lanes import Value, cast
from ._places import block_dim, block_idx, global_thread_idx, thread_idx
from ._shared_array import SharedArray

__all__ = [  # noqa: RUF022
    "SharedArray", "thread_idx", "block_idx", "block_dim", "global_thread_idx",
    "sync", "mem_sync", "sync_all_nonzero", "sync_any_nonzero", "sync_count_nonzero",
    "reduce_add", "reduce_mul", "reduce_min", "reduce_max", "reduce_and", "reduce_or", "reduce_xor",
    "inclusive_add", "inclusive_mul", "inclusive_min", "inclusive_max",
    "inclusive_and", "inclusive_or", "inclusive_xor",
    "exclusive_add", "exclusive_mul", "exclusive_min", "exclusive_max",
    "exclusive_and", "exclusive_or", "exclusive_xor",
]  # fmt: skip

#: No device has smaller subgroups.
_FEWEST_LANES = 4


def sync() -> None:
    """Wait for the block's threads. Afterwards each sees what the others have written."""
    _lanes.parallel_loop("A block's barrier")
    _lanes.effect("barrier")


def mem_sync() -> None:
    """The same as `sync`."""
    sync()


def sync_count_nonzero(predicate: Value) -> Value:
    """A barrier that gives the number of threads whose predicate is not zero."""
    counts, count = cast(predicate, u1), SharedArray(1, i32)[0]
    update("and", count, 0)
    sync()
    with tracer().b.when(counts.op):
        update("add", count, 1)
    sync()
    result = load(count)
    sync()
    return result


def sync_any_nonzero(predicate: Value) -> Value:
    return cast(sync_count_nonzero(predicate) != 0, i32)


def sync_all_nonzero(predicate: Value) -> Value:
    return cast(sync_count_nonzero(~cast(predicate, u1)) == 0, i32)


def _across_subgroups(operator: str, value: Value, earlier_only: bool) -> Value:
    """Combines the totals of the block's subgroups, in their order."""
    active = tracer()
    b, capabilities = active.b, active.capabilities
    most_threads = _lanes.parallel_loop("A block-wide operation").block_dim or capabilities.max_block_dim
    most_subgroups = -(-most_threads // (capabilities.subgroup_size or _FEWEST_LANES))
    own, totals = _lanes.query("thread_id") // _lanes.size(), list(leaves(_lanes.reduce(operator, value)))
    slots = [SharedArray(most_subgroups, total.dtype) for total in totals]
    # Whole subgroups may be missing, the first among them, so each that is here clears the record and then signs it.
    present, is_leader = SharedArray(-(-most_subgroups // 32), u32), subgroup.elect().op
    with b.when(is_leader):
        for word in range(present.shape[0]):
            update("and", present[word], 0)
        assign([slot[own] for slot in slots], totals)
    sync()
    with b.when(is_leader):
        update("or", present[own >> 5], cast(1, u32) << own)
    sync()
    result = declare("total", mapped(lambda x: _lanes.neutral(operator, x.dtype), value))
    count = (_lanes.query("block_size") + _lanes.size() - 1) // _lanes.size()
    with b.count(count.op) as number:
        other: Value = Expr(number)
        counts = (present[other >> 5] >> other & 1 != 0) & (other < own if earlier_only else True)
        for total, slot in zip(leaves(result), slots):
            assign(total, scalars.select(counts, _apply(operator, total, slot[other]), total))
    sync()
    return load(result)


def _apply(operator: str, a: Value, b: Value) -> Value:
    return cast(scalars.binary(operator, a, b), a.dtype)


def _scan(within_subgroup: Value, operator: str, value: Value) -> Value:
    earlier = leaves(_across_subgroups(operator, value, earlier_only=True))
    return mapped(lambda own: _apply(operator, next(earlier), own), within_subgroup(operator, value))


reduce_add, reduce_mul, reduce_min, reduce_max, reduce_and, reduce_or, reduce_xor = _lanes.family(
    "reduce", functools.partial(_across_subgroups, earlier_only=False), "block's threads"
)
inclusive_add, inclusive_mul, inclusive_min, inclusive_max, inclusive_and, inclusive_or, inclusive_xor = _lanes.family(
    "inclusive", functools.partial(_scan, _lanes.inclusive), "block's threads"
)
exclusive_add, exclusive_mul, exclusive_min, exclusive_max, exclusive_and, exclusive_or, exclusive_xor = _lanes.family(
    "exclusive", functools.partial(_scan, _lanes.exclusive), "block's threads"
)
