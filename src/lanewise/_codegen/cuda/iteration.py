"""The C++ that takes a thread through a parallel loop: iteration n, then n plus the grid's size, and so on."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._analysis.extents import axes, is_constant, longest
from ..._ir.nodes import Op

#: No grid is larger, so a 32-bit counter of up to 2**31 iterations can run two steps past its end.
MOST_THREADS = 1 << 29


class Iteration(NamedTuple):
    #: Statements before the loop.
    setup: list[str]
    #: Whether the thread has work in this iteration of the grid-stride loop.
    is_live: str
    #: Each index's distance from the start of its range.
    offsets: list[str]
    step: list[str]


def _counter_type(most: int) -> str:
    return "u32" if most <= 1 << 31 else "u64"


def iterate(loop: Op, block_size: int, name: Callable[[Op], str]) -> Iteration:
    """No iteration divides by a value that is known only at run time."""
    bounds = axes(loop)
    setup = [f"const u32 thread = blockIdx.x * {block_size}u + threadIdx.x, threads = gridDim.x * {block_size}u;"]
    types = [_counter_type(longest(*axis)) for axis in bounds]
    for axis, (begin, end) in enumerate(bounds):
        extent = f"{name(begin)} < {name(end)} ? (u64){name(end)} - (u64){name(begin)} : 0"
        setup.append(
            f"const {types[axis]} extent{axis} = {longest(begin, end) if is_constant(begin, end) else extent};"
        )
    inner = [longest(*axis) for axis in bounds[1:]]
    most = longest(*bounds[0]) * math.prod(inner)
    divides_cheaply = most <= 1 << 31 or (most < 1 << 63 and all(extent & extent - 1 == 0 for extent in inner))
    if not inner or (divides_cheaply and all(inner) and all(is_constant(*axis) for axis in bounds[1:])):
        return _flat(setup, _counter_type(most), inner)
    return _carried(setup, types)


def _flat(setup: list[str], counter: str, inner: list[int]) -> Iteration:
    """One counter, taken apart with constant divisors."""
    setup += [f"const {counter} count = ({counter})extent0 * {math.prod(inner)}u;", f"{counter} n = thread;"]
    offsets = []
    for axis in range(len(inner) + 1):
        cells = math.prod(inner[axis:])
        offsets.append("n" + (f" / {cells}u" if cells > 1 else "") + (f" % {inner[axis - 1]}u" if axis else ""))
    return Iteration(setup, "n < count", offsets, ["n += threads;"])


def _carried(setup: list[str], types: list[str]) -> Iteration:
    """A counter for each axis. They are digits, and the grid's size is added to them with carries."""
    inner = range(len(types) - 1, 0, -1)
    setup.append(f"{types[0]} at0 = thread, step0 = threads;")
    step = ["bool carry = false;"]
    for axis in inner:
        setup += [
            f"const {types[axis]} base{axis} = extent{axis} ? extent{axis} : 1, step{axis} = step0 % base{axis};",
            f"{types[axis]} at{axis} = at0 % base{axis};",
            f"at0 /= base{axis}, step0 /= base{axis};",
        ]
        step += [
            f"at{axis} += step{axis} + carry;",
            f"carry = at{axis} >= base{axis};",
            f"if (carry) at{axis} -= base{axis};",
        ]
    setup.append(f"const {types[0]} count = {' && '.join(f'extent{axis}' for axis in inner)} ? extent0 : 0;")
    return Iteration(
        setup, "at0 < count", [f"at{axis}" for axis in range(len(types))], [*step, "at0 += step0 + carry;"]
    )
