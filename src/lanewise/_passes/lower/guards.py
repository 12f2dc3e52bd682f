"""Keeps accesses within their fields and arrays while they are lowered. `guard_removal` then takes most guards away.

A write is dropped unless each of its coordinates is in range, and its line is reported. A read only has to stay
within memory that exists.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ..._ir.bounds import split_constant
from ..._ir.builder import Builder
from ..._ir.nodes import SLACK, Address, Op
from ..._ir.operations import EFFECT
from ..._ir.target import Capabilities


def all_of(b: Builder, conditions: Sequence[Op]) -> Op:
    return reduce(b.both, dict.fromkeys(conditions), b.true)


def margin_of(address: Address, capabilities: Capabilities) -> int:
    """How many elements before and after a field's buffer can be read without harm. It is a power of two."""
    size = SLACK // 2 + min(address.buffer.size // 2, capabilities.most_slack)
    return (1 << size.bit_length() - 1) // address.dtype.size


def is_readable(address: Address, index: Op, margin: int) -> bool:
    return -margin <= index.low and index.high < address.buffer.size // address.dtype.size + margin


def clamped(b: Builder, address: Address, index: Op, margin: int) -> Op:
    """An index that can be read, and is the same if it was in range. Nearby reads share one clamp, and stay nearby."""
    step = min(margin, 1 << 20) // 2
    near = (split_constant(index)[1] + step) % (2 * step) - step
    if near < 64 - step:  # the upper bound leaves 64 elements for rounding, and would cut valid indices off
        near += step
    end = -(-(address.buffer.size // address.dtype.size) // 64) * 64
    return b.add(b.op("min", b.op("max", b.add(index, -near), -step), end + step - 64), near)


def clamped_if_fixed(b: Builder, coordinate: Op, extent: int) -> Op:
    """A coordinate that comes from the arguments alone, such as a time step, is clamped once for the whole loop."""
    return b.op("min", b.op("max", coordinate, 0), extent - 1) if _is_fixed(coordinate) else coordinate


def _is_fixed(value: Op, depth: int = 4) -> bool:
    if EFFECT[value.kind] == "pure" and value.args and value.kind != "pick":
        return depth > 0 and all(_is_fixed(arg, depth - 1) for arg in value.args)
    return value.kind in ("const", "param")


def follows_indices(value: Op, depth: int = 8) -> bool:
    """Whether it is a polynomial in loop indices. A guard on one can be hoisted, and a clamp would hide its pattern."""
    if value.kind == "load":
        return value.args[0].kind == "const"
    if value.kind in ("add", "sub", "mul", "neg", "cast"):
        return depth > 0 and value.dtype.is_int and all(follows_indices(arg, depth - 1) for arg in value.args)
    return value.kind == "index" or _is_fixed(value)
