"""CUDA's warp operations, with explicit u32 masks. A warp is a subgroup, or 32 lanes of a larger one.

An operation combines the lanes that are in its mask and that control flow has brought to it. Lanes that pass different
masks form separate groups.
"""

from __future__ import annotations

from collections.abc import Callable

from .._errors import TaichiRuntimeError, TaichiSyntaxError, TaichiTypeError
from .._frontend import scalars
from .._frontend.strings import Text
from .._frontend.tracer import tracer
from .._frontend.values import Expr, describe, dtype_of, load, mapped
from .._frontend.variables import assign, declare
from .._ir.dtypes import f32, i32, u1, u32, void
from . import _lanes
from ._lanes import Value, cast

__all__ = [  # noqa: RUF022
    "active_mask", "sync", "all_nonzero", "any_nonzero", "unique", "ballot", "match_any", "match_all",
    "shfl_sync", "shfl_up", "shfl_down", "shfl_xor",
    "shfl_sync_i32", "shfl_sync_f32", "shfl_up_i32", "shfl_up_f32", "shfl_down_i32", "shfl_down_f32", "shfl_xor_i32",
    "reduce_add", "reduce_min", "reduce_max", "reduce_and", "reduce_or", "reduce_xor",
]  # fmt: skip

_FEWEST_LANES_ON_A_GPU = 32


def _require_whole_warps() -> None:
    """Code for 32 lanes would give wrong values on fewer. A CPU has fewer only where `cpu_lanes` asks for that."""
    b, capabilities = tracer().b, tracer().capabilities
    if not capabilities.is_gpu or b.recall("whole warps"):
        return
    b.remember("whole warps", True)
    cause = f"ti.simt.warp needs subgroups of 32 lanes, and this {capabilities.name} device"
    advice = "Use ti.simt.subgroup, which works at any size."
    if capabilities.subgroup_size is None:
        is_whole = _lanes.size() >= _FEWEST_LANES_ON_A_GPU
        Text().add(f"{cause} gave the kernel fewer. {advice}").emit("check", is_whole.op, error=TaichiRuntimeError)
    elif capabilities.subgroup_size < _FEWEST_LANES_ON_A_GPU:
        raise TaichiSyntaxError(f"{cause} has {capabilities.subgroup_size}. {advice}")


def _first_lane() -> Value:
    """Where this thread's warp starts in its subgroup."""
    _require_whole_warps()
    return 0 if _lanes.mask_type() is u32 else _lanes.lane() & 32


def _lane() -> Value:
    return _lanes.lane() & 31


def _mask(mask: Value) -> Value:
    _require_whole_warps()
    mask = load(mask)
    if dtype_of(mask).is_float:
        raise TaichiTypeError(f"A mask is an integer with a bit for each lane, not {describe(mask)}.")
    return cast(mask, u32) if isinstance(mask, Expr) else Expr(tracer().b.const(u32, mask))


def _in_subgroup(mask: Value) -> Value:
    return cast(_mask(mask), _lanes.mask_type()) << _first_lane()


def _by_group(key: Value, compute: Callable[[], Value], start: Value) -> Value:
    """Runs `compute` once for each distinct key, with the lanes that have that key. `start` has the result's form."""
    b, result = tracer().b, declare("result", start)
    with b.inside(b.emit("loop", void, (), None, []).regions[0]), b.when(_lanes.same_bits(key, _lanes.first(key)).op):
        assign(result, compute())
        b.emit("break")
    return load(result)


def ballot(predicate: Value) -> Value:
    """A u32 with a bit for each active lane whose predicate is not zero."""
    return cast(_lanes.ballot(predicate) >> _first_lane(), u32)


def active_mask() -> Value:
    """The active lanes."""
    return ballot(True)


def sync(mask: Value) -> None:
    """Wait for the lanes. Afterwards each sees what the others have written."""
    _mask(mask)
    _lanes.effect("subgroup_barrier")


def all_nonzero(mask: Value, predicate: Value) -> Value:
    """1 if the predicate is zero in none of the mask's lanes, and otherwise 0."""
    return cast(ballot(~cast(predicate, u1)) & _mask(mask) == 0, i32)


def any_nonzero(mask: Value, predicate: Value) -> Value:
    """1 if the predicate is not zero in one of the mask's lanes, and otherwise 0."""
    return cast(ballot(predicate) & _mask(mask) != 0, i32)


def unique(mask: Value, predicate: Value) -> Value:
    """1 if the predicate is zero in all of the lanes, or in none."""
    return all_nonzero(mask, predicate) | (1 - any_nonzero(mask, predicate))


def match_any(mask: Value, value: Value) -> Value:
    """The lanes whose value has the same bits as this lane's."""
    return _by_group(load(value), active_mask, cast(0, u32)) & _mask(mask)


def match_all(mask: Value, val: Value) -> Value:
    """The lanes if all of their values have the same bits, and otherwise 0."""
    lanes, val = active_mask() & _mask(mask), load(val)
    differing = ballot(~_lanes.same_bits(val, shfl_sync(lanes, val, _lanes.lowest(lanes))))
    return scalars.select(differing & lanes == 0, lanes, 0)


def _shuffle(mask: Value, value: Value, source: Value) -> Value:
    return _lanes.shuffle_among(_in_subgroup(mask) & _lanes.ballot(True), value, source + _first_lane())


def shfl_sync(mask: Value, value: Value, n: Value) -> Value:
    """The value of lane `n`. As in CUDA, `n` counts modulo 32. A lane whose source is missing keeps its own value."""
    return _shuffle(mask, value, _lanes.integer(n) & 31)


def shfl_up(mask: Value, value: Value, n: Value) -> Value:
    """The value of the lane `n` below. A lane whose source is missing keeps its own value."""
    return _shuffle(mask, value, _lane() - (_lanes.integer(n) & 31))


def shfl_down(mask: Value, value: Value, n: Value) -> Value:
    """The value of the lane `n` above. A lane whose source is missing keeps its own value."""
    return _shuffle(mask, value, _lane() + (_lanes.integer(n) & 31))


def shfl_xor(mask: Value, value: Value, n: Value) -> Value:
    """The value of the lane whose number is this one's xor `n`. A lane whose source is missing keeps its own."""
    return _shuffle(mask, value, _lane() ^ (_lanes.integer(n) & 31))


def shfl_sync_i32(mask: Value, val: Value, offset: Value) -> Value:
    """`shfl_sync` of the value as an i32."""
    return shfl_sync(mask, cast(val, i32), offset)


def shfl_sync_f32(mask: Value, val: Value, offset: Value) -> Value:
    """`shfl_sync` of the value as an f32."""
    return shfl_sync(mask, cast(val, f32), offset)


def shfl_up_i32(mask: Value, val: Value, offset: Value) -> Value:
    """`shfl_up` of the value as an i32."""
    return shfl_up(mask, cast(val, i32), offset)


def shfl_up_f32(mask: Value, val: Value, offset: Value) -> Value:
    """`shfl_up` of the value as an f32."""
    return shfl_up(mask, cast(val, f32), offset)


def shfl_down_i32(mask: Value, val: Value, offset: Value) -> Value:
    """`shfl_down` of the value as an i32."""
    return shfl_down(mask, cast(val, i32), offset)


def shfl_down_f32(mask: Value, val: Value, offset: Value) -> Value:
    """`shfl_down` of the value as an f32."""
    return shfl_down(mask, cast(val, f32), offset)


def shfl_xor_i32(mask: Value, val: Value, offset: Value) -> Value:
    """`shfl_xor` of the value as an i32."""
    return shfl_xor(mask, cast(val, i32), offset)


def _reduce(operator: str, mask: Value, value: Value) -> Value:
    lanes, value = _in_subgroup(mask), _lanes.operand(operator, value, f"reduce_{operator}")
    takes_part = lanes & _lanes.bit_of(_lanes.lane()) != 0
    value = mapped(lambda x: scalars.select(takes_part, x, _lanes.neutral(operator, x.dtype)), value)
    if lanes.op.kind == "const":
        return _lanes.reduce(operator, value)
    return _by_group(lanes, lambda: _lanes.reduce(operator, value), value)


def reduce_add(mask: Value, value: Value) -> Value:
    """The sum over the mask's lanes. Each of them gets it."""
    return _reduce("add", mask, value)


def reduce_min(mask: Value, value: Value) -> Value:
    """The minimum over the mask's lanes. Each of them gets it."""
    return _reduce("min", mask, value)


def reduce_max(mask: Value, value: Value) -> Value:
    """The maximum over the mask's lanes. Each of them gets it."""
    return _reduce("max", mask, value)


def reduce_and(mask: Value, value: Value) -> Value:
    """The bitwise and over the mask's lanes. Each of them gets it."""
    return _reduce("and", mask, value)


def reduce_or(mask: Value, value: Value) -> Value:
    """The bitwise or over the mask's lanes. Each of them gets it."""
    return _reduce("or", mask, value)


def reduce_xor(mask: Value, value: Value) -> Value:
    """The bitwise xor over the mask's lanes. Each of them gets it."""
    return _reduce("xor", mask, value)
