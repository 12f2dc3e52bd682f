"""Affine forms of indices, and in which loop indices an access is injective."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._ir.bounds import cannot_wrap
from .._ir.nodes import Op

#: With a larger factor, an index of unknown range might wrap around to a cell that another one addresses.
_LARGEST_FACTOR = 64


class Linear(NamedTuple):
    """A sum of values times factors, and a constant."""

    terms: Mapping[Op, int]
    constant: int = 0

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        terms = dict(self.terms)
        for term, own in other.terms.items():
            terms[term] = terms.get(term, 0) + own * factor
        return Linear({term: own for term, own in terms.items() if own}, self.constant + other.constant * factor)

    @property
    def low(self) -> int:
        return self.constant + sum(min(term.low * factor, term.high * factor) for term, factor in self.terms.items())

    @property
    def high(self) -> int:
        return self.constant + sum(max(term.low * factor, term.high * factor) for term, factor in self.terms.items())


ZERO = Linear({})


def linear_form(op: Op, may_wrap: bool = False, depth: int = 10) -> Linear:
    """The exact value, or with `may_wrap` one that equals it modulo 2^32."""
    kind = op.kind
    if kind == "const":
        return Linear({}, op.integer)
    is_linear = kind in ("add", "sub", "neg") or (kind == "mul" and op.args[1].kind == "const")
    if kind == "cast" and op.args[0].dtype.is_int:
        is_linear = op.dtype.bits >= op.args[0].dtype.bits or cannot_wrap(op)
    may_wrap = may_wrap and min(op.dtype.bits, *(arg.dtype.bits for arg in op.args), 32) == 32
    if not (depth and is_linear and (may_wrap or cannot_wrap(op))):
        return Linear({op: 1})
    first = linear_form(op.args[0], may_wrap, depth - 1)
    if kind in ("add", "sub"):
        return first.plus(linear_form(op.args[1], may_wrap, depth - 1), 1 if kind == "add" else -1)
    return ZERO.plus(first, op.args[1].integer if kind == "mul" else -1 if kind == "neg" else 1)


class Recovery:
    """Finds the values that a cell determines: if two accesses touch the same cell, these values are equal in both."""

    def __init__(self, indices: Collection[Op], varying: Collection[Op], bounds: Mapping[Op, Sequence[Op]]) -> None:
        """`indices` are the parallel loop's, and `bounds` has the begin and end of those and of the inner loops'."""
        self._indices, self._varying, self._bounds = indices, varying, bounds

    def of(self, cells: Collection[Sequence[Op]]) -> set[Op]:
        """`cells` has the coordinates of each access."""
        known: set[Op] = set()
        for column in zip(*cells):
            known |= self._from_coordinate(set(column))
        for part in list(known):
            if _is_quotient(part) and any(_is_remainder(other, part) for other in known):
                known |= self._from_coordinate({part.args[0]})
        return known

    def _from_coordinate(self, values: set[Op]) -> set[Op]:
        known = set(values) if len(values) == 1 else set()
        forms = [linear_form(value, may_wrap=True) for value in values]
        fixed = [{term: factor for term, factor in form.terms.items() if term not in self._varying} for form in forms]
        if any(other != fixed[0] for other in fixed):
            return known
        forms = [form.plus(Linear(fixed[0]), -1) for form in forms]
        if len(forms) == 1 and (rows := self._from_rows(forms[0])):
            return known | rows
        # As in a mixed-radix number: from the largest down, each factor must exceed the range of the remaining terms.
        is_exact = [linear_form(value) for value in values] == [linear_form(value, may_wrap=True) for value in values]
        digits = [term for term in forms[0].terms if term in self._indices]
        for index in sorted(digits, key=lambda index: -abs(forms[0].terms[index])):
            factor = forms[0].terms[index]
            if any(form.terms.get(index) != factor for form in forms):
                break
            forms = [form.plus(Linear({index: factor}), -1) for form in forms]
            rest = max(form.high for form in forms) - min(form.low for form in forms)
            may_wrap = abs(factor) > _LARGEST_FACTOR and abs(factor) * (index.high - index.low + 1) > 1 << 32
            if rest >= abs(factor) or (may_wrap and not is_exact):
                break
            known.add(index)
        return known

    def _from_rows(self, form: Linear) -> set[Op]:
        """`row * width + column`, where the column runs up to a width that is known only at run time."""
        if len(form.terms) == 2 and set(form.terms.values()) == {1}:
            for product, column in (form.terms, reversed(list(form.terms))):
                begin, width = self._bounds.get(column, (None, None))
                if product.kind == "mul" and begin and begin.low >= 0 and width not in self._varying:
                    for row, factor in (product.args, product.args[::-1]):
                        if factor is width:
                            return {column, *self._from_coordinate({row})}
        return set()


def _is_quotient(op: Op) -> bool:
    return op.kind in ("quot", "shr") and op.args[1].kind == "const"


def _is_remainder(op: Op, quotient: Op) -> bool:
    dividend, divisor = quotient.args[0], quotient.args[1].integer
    wanted = ("rem", dividend, divisor) if quotient.kind == "quot" else ("and", dividend, 2**divisor - 1)
    return len(op.args) == 2 and op.args[1].kind == "const" and (op.kind, op.args[0], op.args[1].integer) == wanted
