"""What a `for` can run over, and the run-time loop that each becomes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import TaichiSyntaxError, TaichiTypeError
from .._ir.builder import Builder
from .._ir.dtypes import UNSIGNED, DType, i32, i64, u32, u64, void
from .._ir.nodes import Loop, Op
from .matrix import Matrix, Vector
from .tracer import tracer
from .values import Compound, Expr, describe, dtype_of, load, to_op


def _index_type(bounds: Sequence[Any], least: DType) -> DType:
    for bound in bounds:
        if isinstance(bound, Compound):
            raise TaichiTypeError(f"A loop's bound is a scalar, not {describe(bound)}.")
    return i64 if any(dtype_of(bound).is_int and _is_wide(bound) for bound in bounds) else least


def _is_wide(bound: Any) -> bool:
    return bound.dtype.bits == 64 or bound.dtype is u32 if isinstance(bound, Expr) else abs(bound) > i32.high


def _span(first: Any, last: Any, dtype: DType) -> tuple[Op, Op, Op]:
    """An origin, and the begin and end from it. A u64 may be too large for an index, but its distances are not."""
    b, begin, end = tracer().b, to_op(first, dtype), to_op(last, dtype)
    types = dtype_of(first), dtype_of(last)
    if u64 not in types:
        return b.const(dtype, 0), begin, end
    is_negative = [b.op("lt", value, 0) if own.is_signed else b.false for value, own in zip((begin, end), types)]
    is_below = b.op("lt", b.cast(begin, u64), b.cast(end, u64))
    rises = b.select(b.op("eq", *is_negative), is_below, is_negative[0])
    distance = b.cast(b.op("sub", b.select(rises, end, begin), b.select(rises, begin, end)), u64)
    distance = b.cast(b.op("min", distance, i64.high), i64)
    return (
        b.cast(begin, u64) if types[0] is u64 else begin,
        b.const(i64, 0),
        b.select(rises, distance, b.op("neg", distance)),
    )


def _from(origin: Op, index: Op) -> Op:
    """The loop's variable, which has the origin's type."""
    return tracer().b.add(tracer().b.cast(index, origin.dtype), origin)


class Space:
    """`loop` emits a loop, and gives the values of its variables with the builder in its body."""

    rank = 1
    #: Whether only a loop at the kernel's top level can run over it.
    needs_parallel = False
    is_sparse = False

    @property
    def has_iterations(self) -> bool:
        """Whether that is sure at compile time."""
        return False

    def loop(self, parallel: Loop | None, may_break: bool) -> Any:
        """For the compiler: emits the loop, and gives the values of its variables."""
        raise NotImplementedError


class IterationDomain:
    """A field, a node or an array: what `for i in x` can run over."""

    __slots__ = ()

    def _space(self) -> Space:
        raise NotImplementedError


@dataclass
class Range(Space):
    begin: Any
    end: Any
    step: Any = 1
    is_reversed: bool = False

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.begin, self.end, self.step)[:: -1 if self.is_reversed else 1])

    @property
    def has_iterations(self) -> bool:
        bounds = self.begin, self.end, self.step
        return all(type(one) is int for one in bounds) and (self.end - self.begin) * self.step > 0

    @contextmanager
    def loop(self, parallel: Loop | None, may_break: bool) -> Iterator[list[Op]]:
        b, kind = tracer().b, "parallel" if parallel else "for"
        dtype = _index_type((self.begin, self.end, self.step), i32)
        (origin, begin, end), step = _span(self.begin, self.end, dtype), to_op(self.step, dtype)
        if step.kind == "const" and step.number == 1 and not self.is_reversed:
            with b.loop(kind, (begin, end), parallel) as (index,):
                yield [_from(origin, index)]
            return
        if step.kind == "const" and step.number == 0:
            raise TaichiSyntaxError("The step of a range cannot be 0.")
        count = _steps(b, begin, end, step)
        if self.is_reversed:
            begin, step = b.add(begin, b.mul(b.add(count, -1), step)), b.op("neg", step)
        with b.loop(kind, (b.const(dtype, 0), count), parallel) as (number,):
            yield [_from(origin, b.add(begin, b.mul(number, step)))]


def _steps(b: Builder, begin: Op, end: Op, step: Op) -> Op:
    """A step of 0 gives none. The distance is unsigned, as it may not fit the bounds' own type."""
    unsigned, rises = UNSIGNED[begin.dtype.bits], b.op("lt", b.const(step.dtype, 0), step)
    low, high = b.select(rises, begin, end), b.select(rises, end, begin)
    distance = b.cast(b.add(b.op("sub", high, low), -1), unsigned)
    count = b.cast(b.add(b.divmod(distance, b.cast(b.op("abs", step), unsigned))[0], 1), begin.dtype)
    return b.select(b.both(b.op("lt", low, high), b.op("ne", step, 0)), count, 0)


class NdRange(Space):
    """`ti.ndrange(n, (begin, end), ...)`: all combinations of indices, as one loop."""

    def __init__(self, *args: Any) -> None:
        self.bounds = []
        for arg in load(args):
            pair = tuple(arg) if isinstance(arg, Matrix | list | tuple | np.ndarray) else (0, arg)
            if len(pair) != 2:
                raise TaichiSyntaxError("Each argument of ti.ndrange is an end, or a pair of a begin and an end.")
            if any(isinstance(bound, Compound) or dtype_of(bound).is_float for bound in pair):
                raise TaichiTypeError("The bounds of ti.ndrange must be integers. Cast them with int().")
            self.bounds.append(pair)
        self.rank = len(args)
        self.least_type = dtype_of(0)

    def __iter__(self) -> Iterator[Any]:
        return itertools.product(*[range(*pair) for pair in self.bounds])

    def __length_hint__(self) -> int:
        return min(math.prod(len(range(*pair)) for pair in self.bounds), 1 << 62)

    @property
    def has_iterations(self) -> bool:
        """Whether that is sure at compile time."""
        return all(Range(*pair).has_iterations for pair in self.bounds)

    @property
    def dimensions(self) -> list[Any]:
        """The number of indices along each axis."""
        return [end - begin for begin, end in self.bounds]

    def grouped(self) -> Grouped:
        """The same loop, with its indices as one vector."""
        return Grouped(self)

    @contextmanager
    def loop(self, parallel: Loop | None, may_break: bool) -> Iterator[list[Op]]:
        """For the compiler: emits the loops, and gives the values of their variables."""
        spans = [_span(*pair, _index_type(pair, self.least_type)) for pair in self.bounds or [(0, 1)]]
        b, pairs = tracer().b, [[begin, end] for _, begin, end in spans]
        with ExitStack() as loops:
            if parallel:
                indices = list(loops.enter_context(b.loop("parallel", [*itertools.chain(*pairs)], parallel)))
            elif may_break and len(pairs) > 1:
                indices = loops.enter_context(_as_one_loop(b, pairs))
            else:
                indices = [loops.enter_context(b.loop("for", pair))[0] for pair in pairs]
            yield [_from(span[0], index) for index, span in zip(indices, spans)][: self.rank]


@contextmanager
def _as_one_loop(b: Builder, pairs: list[list[Op]]) -> Iterator[list[Op]]:
    """Counts like an odometer, so that a `break` leaves all dimensions and no total can overflow."""
    counters, done = [b.variable("index", begin) for begin, _ in pairs], b.false
    for begin, end in pairs:
        done = b.op("or", done, b.op("le", end, begin))
    finished = b.variable("finished", done)
    with b.inside(b.emit("loop", void, (), None, []).regions[0]):
        with b.when(b.get(finished)):
            b.emit("break")
        indices, carry = [b.get(counter) for counter in counters], b.true
        for counter, index, (begin, end) in reversed(list(zip(counters, indices, pairs))):
            following = b.add(index, b.cast(carry, index.dtype))
            carry = b.op("eq", following, end)
            b.set(counter, b.select(carry, begin, following))
        b.set(finished, carry)
        yield indices


@dataclass
class Grouped:
    """`ti.grouped(x)`: the same loop, with its indices as one vector."""

    source: Any

    def __iter__(self) -> Iterator[Vector]:
        return (Matrix._of((len(index),), list(index)) for index in self.source)

    def __length_hint__(self) -> int:
        return self.source.__length_hint__()


def space_of(source: Any) -> Space:
    if isinstance(source, range):
        return Range(source.start, source.stop, source.step)
    if isinstance(source, Space):
        return source
    if isinstance(source, IterationDomain):  # through the class, since a struct field's member may have any name
        return type(source)._space(source)
    raise TaichiTypeError(
        f"A loop runs over a range, ti.ndrange, a field, a node or an array, not over {describe(source)}. To unroll it "
        "over Python's values, wrap them in ti.static."
    )
