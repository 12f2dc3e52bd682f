"""Quantised types, and where a field of one lies within a word."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from .._ir.dtypes import DType

if TYPE_CHECKING:
    from .tree import Leaf


@dataclass(frozen=True)
class QuantType:
    """A number that is stored in a few bits, and is computed with as `compute`."""

    kind: Literal["int", "fixed", "float"]
    #: Those of its digits and its sign. A float has `exponent_bits` beside them.
    bits: int
    is_signed: bool
    compute: DType
    #: What a fixed-point number counts.
    scale: float = 1.0
    exponent_bits: int = 0

    def __repr__(self) -> str:
        sizes = {"int": "{1}", "fixed": "{1}, scale={2!r}", "float": "{0}, {1}"}[self.kind]
        return f"quant.{self.kind}({sizes.format(self.exponent_bits, self.bits, self.scale)}, signed={self.is_signed})"


class Member(NamedTuple):
    type: QuantType
    #: The lowest bit of its digits, and of a float's exponent.
    offset: int
    exponent_offset: int = 0


class Packing(NamedTuple):
    """A packed leaf's node is that of its words, or a child of it. That child's cells lie side by side in a word."""

    words: Leaf
    member: Member
    #: With a shared exponent: all that share it, this one included.
    sharers: tuple[Member, ...] = ()
    #: In a `quant_array`: the bits from one cell to the next.
    stride: int = 0
