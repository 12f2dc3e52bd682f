"""What is known about integer values: their ranges, their linear form and what they are multiples of."""

import math
from typing import NamedTuple

from .nodes import Op


def range_of(kind: str, args: tuple[Op, ...]) -> tuple[int, int] | None:
    """The range of an integer operation if it were computed without wrapping."""
    a, b = args[0], args[-1]
    match kind:
        case "add":
            return a.low + b.low, a.high + b.high
        case "sub":
            return a.low - b.high, a.high - b.low
        case "mul":
            corners = a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high
            return min(corners), max(corners)
        case "neg":
            return -a.high, -a.low
        case "abs":
            return 0, max(-a.low, a.high)
        case "min":
            return min(a.low, b.low), min(a.high, b.high)
        case "max":
            return max(a.low, b.low), max(a.high, b.high)
        case "select":
            return min(args[1].low, b.low), max(args[1].high, b.high)
        case "cast" if a.dtype.is_int:
            return a.low, a.high
        case "and" if a.low >= 0 or b.low >= 0:
            return 0, min(arg.high for arg in args if arg.low >= 0)
        case "shr" if b.kind == "const":
            return a.low >> b.integer, a.high >> b.integer
        case "quot" if a.low >= 0 and b.low > 0:
            return a.low // b.high, a.high // b.low
        case "rem" if a.low >= 0 and b.low > 0:
            return 0, min(a.high, b.high - 1)
    return None


def cannot_wrap(op: Op) -> bool:
    exact = range_of(op.kind, op.args) if op.args else None
    return exact is not None and op.dtype.low <= exact[0] and exact[1] <= op.dtype.high


def linear_terms(op: Op, depth: int = 8) -> list[tuple[Op, int]]:
    """The value as an exact sum of values times constants."""
    if depth and op.kind == "add" and cannot_wrap(op):
        return linear_terms(op.args[0], depth - 1) + linear_terms(op.args[1], depth - 1)
    if depth and op.kind == "mul" and op.args[1].kind == "const" and cannot_wrap(op):
        return [(term, factor * op.args[1].integer) for term, factor in linear_terms(op.args[0], depth - 1)]
    return [(op, 1)]


def split_constant(op: Op) -> tuple[Op | None, int]:
    """The value as base + constant. The builder keeps constants outermost, so one look is enough."""
    if op.kind == "const":
        return None, op.integer
    if op.kind == "add" and op.args[1].kind == "const":
        return op.args[0], op.args[1].integer
    return op, 0


class Clamp(NamedTuple):
    value: Op
    low: int
    high: int


def clamp_of(op: Op) -> Clamp | None:
    """The parts of an integer `min(max(value, low), high)`, with constant limits in that order."""
    if op.kind != "min" or op.args[0].kind != "max":
        return None
    (value, low), high = op.args[0].args, op.args[1]
    is_clamp = low.kind == high.kind == "const" and low.integer <= high.integer
    return Clamp(value, low.integer, high.integer) if is_clamp else None


def alignment(op: Op, depth: int = 12) -> int:
    """A power of two, at most 1024, that divides the value."""
    if op.kind == "const":
        return math.gcd(op.integer, 1024)
    if depth and op.kind in ("add", "sub", "min", "max"):
        return min(alignment(arg, depth - 1) for arg in op.args)
    if depth and op.kind == "mul":
        return min(1024, math.prod(alignment(arg, depth - 1) for arg in op.args))
    if op.kind == "cast" and op.args[0].dtype.is_int:
        return alignment(op.args[0], depth)
    return 1
