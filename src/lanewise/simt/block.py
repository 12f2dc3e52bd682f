"""Operations across a block. They wait for, and combine, those of its threads that have not left their iteration."""

from __future__ import annotations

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
    """A barrier that gives 1 if the predicate is not zero in some thread, and otherwise 0."""
    return cast(sync_count_nonzero(predicate) != 0, i32)


def sync_all_nonzero(predicate: Value) -> Value:
    """A barrier that gives 1 if the predicate is zero in no thread, and otherwise 0."""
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


def _combined(kind: str, operator: str, value: Value) -> Value:
    value = _lanes.operand(operator, value, f"{kind}_{operator}")
    if kind == "reduce":
        return _across_subgroups(operator, value, earlier_only=False)
    earlier = leaves(_across_subgroups(operator, value, earlier_only=True))
    return mapped(lambda own: _apply(operator, next(earlier), own), _lanes.COMBINATIONS[kind](operator, value))


def reduce_add(value: Value) -> Value:
    """The sum over the block's active threads. Each of them gets it."""
    return _combined("reduce", "add", value)


def reduce_mul(value: Value) -> Value:
    """The product over the block's active threads. Each of them gets it."""
    return _combined("reduce", "mul", value)


def reduce_min(value: Value) -> Value:
    """The minimum over the block's active threads. Each of them gets it."""
    return _combined("reduce", "min", value)


def reduce_max(value: Value) -> Value:
    """The maximum over the block's active threads. Each of them gets it."""
    return _combined("reduce", "max", value)


def reduce_and(value: Value) -> Value:
    """The bitwise and over the block's active threads. Each of them gets it."""
    return _combined("reduce", "and", value)


def reduce_or(value: Value) -> Value:
    """The bitwise or over the block's active threads. Each of them gets it."""
    return _combined("reduce", "or", value)


def reduce_xor(value: Value) -> Value:
    """The bitwise xor over the block's active threads. Each of them gets it."""
    return _combined("reduce", "xor", value)


def inclusive_add(value: Value) -> Value:
    """The sum over the block's active threads, up to and including this one."""
    return _combined("inclusive", "add", value)


def inclusive_mul(value: Value) -> Value:
    """The product over the block's active threads, up to and including this one."""
    return _combined("inclusive", "mul", value)


def inclusive_min(value: Value) -> Value:
    """The minimum over the block's active threads, up to and including this one."""
    return _combined("inclusive", "min", value)


def inclusive_max(value: Value) -> Value:
    """The maximum over the block's active threads, up to and including this one."""
    return _combined("inclusive", "max", value)


def inclusive_and(value: Value) -> Value:
    """The bitwise and over the block's active threads, up to and including this one."""
    return _combined("inclusive", "and", value)


def inclusive_or(value: Value) -> Value:
    """The bitwise or over the block's active threads, up to and including this one."""
    return _combined("inclusive", "or", value)


def inclusive_xor(value: Value) -> Value:
    """The bitwise xor over the block's active threads, up to and including this one."""
    return _combined("inclusive", "xor", value)


def exclusive_add(value: Value) -> Value:
    """The sum over the block's active threads, before this one. The first gets the identity."""
    return _combined("exclusive", "add", value)


def exclusive_mul(value: Value) -> Value:
    """The product over the block's active threads, before this one. The first gets the identity."""
    return _combined("exclusive", "mul", value)


def exclusive_min(value: Value) -> Value:
    """The minimum over the block's active threads, before this one. The first gets the identity."""
    return _combined("exclusive", "min", value)


def exclusive_max(value: Value) -> Value:
    """The maximum over the block's active threads, before this one. The first gets the identity."""
    return _combined("exclusive", "max", value)


def exclusive_and(value: Value) -> Value:
    """The bitwise and over the block's active threads, before this one. The first gets the identity."""
    return _combined("exclusive", "and", value)


def exclusive_or(value: Value) -> Value:
    """The bitwise or over the block's active threads, before this one. The first gets the identity."""
    return _combined("exclusive", "or", value)


def exclusive_xor(value: Value) -> Value:
    """The bitwise xor over the block's active threads, before this one. The first gets the identity."""
    return _combined("exclusive", "xor", value)
