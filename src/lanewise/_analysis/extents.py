"""What is known about the size of a parallel loop: when it is compiled, and on the host when it is launched."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from .._ir.bounds import alignment
from .._ir.nodes import Op

_IN_PYTHON = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({} * {})",
    "quot": "({} // ({} or 1))",
    "shr": "({} >> ({} & 63))",
    "and": "({} & {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "ne": "({} != {})",
    "cast": "{}",
}


def axes(loop: Op) -> list[tuple[Op, Op]]:
    return list(zip(loop.args[::2], loop.args[1::2]))


def longest(begin: Op, end: Op) -> int:
    return max(0, end.high - begin.low)


def is_constant(begin: Op, end: Op) -> bool:
    return begin.kind == end.kind == "const"


def most_iterations(loop: Op) -> int:
    return math.prod(longest(*axis) for axis in axes(loop))


def fills_groups(loop: Op, size: int) -> bool:
    """Whether the number of iterations is sure to be a multiple of `size`."""
    return math.prod(_divisor_of_extent(*axis) for axis in axes(loop)) % size == 0


def _divisor_of_extent(begin: Op, end: Op) -> int:
    return longest(begin, end) if is_constant(begin, end) else min(alignment(begin), alignment(end))


def is_bounded_on_device(loop: Op, params: Iterable[object]) -> bool:
    """Whether the host cannot work out the number of iterations from the launch's parameters."""
    names: dict[object, str] = dict.fromkeys(params, "param")
    return any(_in_python(bound, names) is None for bound in loop.args)


def iterations_in_python(loop: Op, names: Mapping[object, str]) -> str:
    """An expression in the launch's parameters. It only sizes the grid, so it need not be exact."""
    known, factors = 1, []
    for begin, end in axes(loop):
        first, last = _in_python(begin, names), _in_python(end, names)
        if is_constant(begin, end) or first is None or last is None:
            known *= longest(begin, end)
        else:
            factors.append(last if first == "0" else f"({last} - {first})")
    return " * ".join(factors if factors and known == 1 else [str(known), *factors])


def extents_in_python(loop: Op, names: Mapping[object, str]) -> list[str]:
    """For each axis. Where only the device knows, it is the most that the bounds allow."""
    extents = []
    for begin, end in axes(loop):
        first, last = _in_python(begin, names), _in_python(end, names)
        extents.append(f"max({last} - {first}, 0)" if first and last else str(longest(begin, end)))
    return extents


def _in_python(op: Op, names: Mapping[object, str], depth: int = 8) -> str | None:
    if not op.dtype.is_int or depth == 0:
        return None
    if op.kind == "const":
        return str(op.integer)
    if op.kind not in _IN_PYTHON:
        return names.get(op)
    args = [_in_python(arg, names, depth - 1) for arg in op.args]
    return None if None in args else _IN_PYTHON[op.kind].format(*args)
