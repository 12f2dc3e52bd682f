"""Builds IR, with constant folding and common subexpression elimination on the way."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .bounds import linear_terms, range_of
from .dtypes import DType, Number, u1, void
from .nodes import Access, Address, Location, Loop, Op, Place, Region, Variable
from .operations import OPERATIONS
from .peephole import simplified

Operand = Op | Number


class Builder:
    def __init__(self) -> None:
        self.region: Region = []
        self.where: Location | None = None
        self._constants: dict[tuple[DType, Hashable], Op] = {}
        self._known: dict[Hashable, Any] = {}
        self._learnt: list[Hashable] = []
        self.true, self.false = self.const(u1, 1), self.const(u1, 0)

    # Values

    def const(self, dtype: DType, value: Number) -> Op:
        value = dtype.convert(value)
        key = dtype, value.hex() if isinstance(value, float) else value  # -0.0 is not 0.0, and a NaN is itself
        op = self._constants.get(key)
        if op is None:
            op = self._constants[key] = Op("const", dtype, attr=value)
            if isinstance(value, int):
                op.low = op.high = value
        return op

    def emit(
        self, kind: str, dtype: DType = void, args: Sequence[Op] = (), attr: object = None, *regions: Region
    ) -> Op:
        """Append an operation as it is."""
        op = Op(kind, dtype, tuple(args), attr, regions, self.where)
        self.region.append(op)
        return op

    def pure(self, kind: str, dtype: DType, args: tuple[Op, ...] = (), attr: object = None) -> Op:
        key = kind, dtype, args, attr
        op = self._known.get(key)
        if op is None:
            op = simplified(self, kind, dtype, args) if args else None
            if op is None:
                op = self._new(kind, dtype, args, attr)
            self._known[key] = op
            self._learnt.append(key)
        return op

    def _new(self, kind: str, dtype: DType, args: tuple[Op, ...], attr: object) -> Op:
        exact = range_of(kind, args) if dtype.is_int and args else None
        if exact is None or exact[0] < dtype.low or exact[1] > dtype.high:
            return self.emit(kind, dtype, args, attr)
        if exact[0] == exact[1]:
            return self.const(dtype, exact[0])
        op = self.emit(kind, dtype, args, attr)
        op.low, op.high = exact
        return op

    def assume(self, value: Op, low: int, high: int) -> Op:
        """Records a range that may hold only here, unless the value was made earlier, and so is used elsewhere too."""
        is_new = bool(self.region) and self.region[-1] is value
        return value.within(low, high) if is_new and value.dtype.is_int else value

    def op(self, kind: str, first: Op, *rest: Operand, attr: object = None) -> Op:
        """Arithmetic or a comparison. Numbers take the type of the first operand."""
        dtype = first.dtype
        args = (first, *[arg if isinstance(arg, Op) else self.const(dtype, arg) for arg in rest])
        return self.pure(kind, u1 if OPERATIONS[kind].rule == "compare" else dtype, args, attr)

    def add(self, a: Op, b: Operand) -> Op:
        return self.op("add", a, b)

    def mul(self, a: Op, b: Operand) -> Op:
        return self.op("mul", a, b)

    def both(self, a: Op, b: Op) -> Op:
        return self.op("and", a, b)

    def negate(self, condition: Op) -> Op:
        return self.op("xor", condition, 1)

    def select(self, condition: Op, a: Op, b: Operand) -> Op:
        return self.pure("select", a.dtype, (condition, a, b if isinstance(b, Op) else self.const(a.dtype, b)))

    def cast(self, value: Op, dtype: DType) -> Op:
        if value.dtype is dtype:
            return value
        return self.op("ne", value, 0) if dtype is u1 else self.pure("cast", dtype, (value,))

    def bitcast(self, value: Op, dtype: DType) -> Op:
        if value.dtype.is_float == dtype.is_float:
            return self.cast(value, dtype)
        return self.pure("bitcast", dtype, (value,))

    def in_range(self, value: Op, end: Operand) -> Op:
        """0 <= value < end"""
        return self.both(self.op("le", self.const(value.dtype, 0), value), self.op("lt", value, end))

    # Integer division. A zero divisor gives 0, and the lowest value divided by -1 wraps.

    def truncated_division(self, a: Op, b: Op) -> tuple[Op, Op]:
        by_zero, may_wrap = self.op("eq", b, 0), a.dtype.is_signed and b.low < 0
        # The safe divisor does not depend on the dividend, so that lanes and iterations can share its reciprocal.
        unsafe = self.op("or", by_zero, self.op("eq", b, -1)) if may_wrap else by_zero
        divisor = self.select(self.negate(unsafe), b, 1)
        quotient, remainder = self.op("quot", a, divisor), self.op("rem", a, divisor)
        if may_wrap:
            quotient = self.select(self.op("eq", b, -1), self.op("neg", a), quotient)
        return self.select(self.negate(by_zero), quotient, 0), remainder

    def divmod(self, a: Op, b: Operand) -> tuple[Op, Op]:
        """The quotient and remainder as in Python."""
        b = b if isinstance(b, Op) else self.const(a.dtype, b)
        if b.kind == "const" and b.integer > 0:
            return self._divmod_by_constant(a, b.integer)
        return self._floored(a, b)

    def _floored(self, a: Op, b: Op) -> tuple[Op, Op]:
        quotient, remainder = self.truncated_division(a, b)
        if a.low >= 0 and b.low >= 0:
            return quotient, remainder
        if b.low > 0:
            adjust = self.op("lt", remainder, 0)
        else:
            adjust = self.both(self.op("ne", remainder, 0), self.op("lt", self.op("xor", remainder, b), 0))
        remainder = self.select(adjust, self.add(remainder, b), remainder)
        if b.low > 0:
            remainder.within(0, b.high - 1)
        return self.op("sub", quotient, self.cast(adjust, a.dtype)), remainder

    def _divmod_by_constant(self, a: Op, divisor: int) -> tuple[Op, Op]:
        # Coordinates are built as block * size + cell, and taking them apart again should cost nothing.
        whole = rest = self.const(a.dtype, 0)
        terms = linear_terms(a)
        fits = sum(max(-term.low, term.high) * abs(factor) for term, factor in terms) <= a.dtype.high
        if fits and a.dtype.is_signed and any(factor % divisor == 0 for _, factor in terms):
            for term, factor in terms:
                if factor % divisor == 0:
                    whole = self.add(whole, self.mul(term, factor // divisor))
                else:
                    rest = self.add(rest, self.mul(term, factor))
        else:
            rest = a
        if rest.low >= 0 and rest.high < divisor:
            return whole, rest
        if divisor & divisor - 1 == 0:
            quotient, remainder = self.op("shr", rest, divisor.bit_length() - 1), self.op("and", rest, divisor - 1)
        else:
            quotient, remainder = self._floored(rest, self.const(a.dtype, divisor))
            quotient.within(rest.low // divisor, rest.high // divisor)
        return self.add(whole, quotient), remainder

    # Variables and memory

    def variable(self, name: str, value: Op) -> Variable:
        variable = Variable(name, value.dtype)
        self.set(variable, value)
        return variable

    def get(self, variable: Variable) -> Op:
        return self.emit("get", variable.dtype, (), variable)

    def set(self, variable: Variable, value: Op) -> None:
        self.emit("set", void, (value,), variable)

    def read(self, place: Place, *coordinates: Op) -> Op:
        return self.emit("read", place.dtype, coordinates, Access(place))

    def write(self, place: Place, *coordinates_and_value: Op) -> None:
        self.emit("write", void, coordinates_and_value, Access(place))

    def update(self, operator: str, place: Place, *coordinates_and_operands: Op) -> Op:
        return self.emit("update", place.dtype, coordinates_and_operands, Access(place, operator))

    def load(self, address: Address, index: Op, guard: Op | None = None) -> Op:
        return self.emit("load", address.dtype, (index, guard or self.true), address)

    def store(self, address: Address, index: Op, guard: Op, value: Op) -> None:
        if guard is not self.false:
            self.emit("store", void, (index, guard, value), address)

    def atomic(self, operator: str, address: Address, index: Op, guard: Op, *operands: Op) -> Op:
        return self.emit("atomic", address.dtype, (index, guard, *operands), address._replace(operator=operator))

    # Regions

    def recall(self, key: Hashable) -> Any:
        """What `remember` stored in this region or one around it."""
        return self._known.get(key)

    def remember(self, key: Hashable, value: Any) -> None:
        if key not in self._known:
            self._known[key] = value
            self._learnt.append(key)

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Build at the end of a nested region."""
        outer, learnt = self.region, self._learnt
        self.region, self._learnt = region, []
        try:
            yield region
        finally:
            for key in self._learnt:
                self._known.pop(key, None)
            self.region, self._learnt = outer, learnt

    def branch(self, condition: Op) -> tuple[Region, ...]:
        """An `if`. Fill its two regions before building anything after it."""
        return self.emit("if", void, (condition,), None, [], []).regions

    @contextmanager
    def when(self, condition: Op) -> Iterator[None]:
        with self.inside(self.branch(condition)[0]):
            yield

    @contextmanager
    def loop(self, kind: str, bounds: Sequence[Op], like: Loop | None = None) -> Iterator[tuple[Op, ...]]:
        """A `for` or `parallel` loop over pairs of bounds. Gives its indices."""
        indices = tuple(
            Op("index", begin.dtype).within(begin.low, max(begin.low, end.high - 1))
            for begin, end in zip(bounds[::2], bounds[1::2])
        )
        loop = dataclasses.replace(like, indices=indices, node=None) if like else Loop(indices)
        with self.inside(self.emit(kind, void, bounds, loop, []).regions[0]):
            yield indices

    @contextmanager
    def count(self, end: Op) -> Iterator[Op]:
        """A serial loop from 0."""
        with self.loop("for", (self.const(end.dtype, 0), end)) as (index,):
            yield index

    @property
    def ended(self) -> bool:
        """Whether anything built now would be unreachable."""
        return bool(self.region) and self.region[-1].kind in ("break", "continue")
