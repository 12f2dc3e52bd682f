"""Scalar types, and the arithmetic of their values as Python numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

Number = int | float


class DType:
    """A scalar type. There is one object for each, so they compare by identity."""

    def __init__(self, kind: str, bits: int) -> None:
        self.name = f"{kind}{bits}" if bits else "void"
        self.bits = bits
        self.size = (bits + 7) // 8
        self.is_float = kind == "f"
        self.is_int = kind in ("i", "u")
        self.is_signed = kind in ("i", "f")
        self.low = -(1 << bits - 1) if kind == "i" else 0
        self.high = self.low + (1 << bits) - 1 if self.is_int else 0
        self.numpy: np.dtype = np.dtype(f"{kind}{self.size}" if bits > 1 else "?")
        #: For the `struct` module, in standard sizes.
        self.struct_code = {"f": "xefd", "i": "bhiq"}.get(kind, "BHIQ")[self.size.bit_length() - 1]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name

    def __call__(self, value: Any) -> Number:
        """Outside a kernel, a type converts a number as a cast would."""
        return self.convert(value)

    def to_string(self) -> str:
        return self.name

    def element_type(self) -> DType:
        return self

    def shape(self) -> list[int]:
        return []

    def convert(self, value: Number) -> Number:
        """The value after a cast: integers wrap, and floats round or saturate."""
        if self.is_float:
            if self.bits == 64:
                return float(value)
            if abs(value) < (3e38 if self.bits == 32 else 6e4):
                return float(self.numpy.type(value))
            with np.errstate(over="ignore"):
                return float(self.numpy.type(value))
        if self.bits == 1:
            return int(value != 0)
        if isinstance(value, float | np.floating):
            return 0 if math.isnan(value) else int(min(max(float(value), self.low), self.high))
        return (int(value) - self.low) % (1 << self.bits) + self.low


void = DType("v", 0)
u1 = DType("u", 1)
i8, i16, i32, i64 = (DType("i", bits) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType("u", bits) for bits in (8, 16, 32, 64))
f16, f32, f64 = (DType("f", bits) for bits in (16, 32, 64))

ALL = (u1, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64)
FROM_NUMPY = {dtype.numpy: dtype for dtype in ALL}
UNSIGNED = {1: u1, 8: u8, 16: u16, 32: u32, 64: u64}
SIGNED = {8: i8, 16: i16, 32: i32, 64: i64}


def promote(a: DType, b: DType) -> DType:
    """Any float beats any integer, then the wider type wins, then the unsigned one."""
    if a is b:
        return a
    return max(a, b, key=lambda dtype: (dtype.is_float, dtype.bits, not dtype.is_signed))


def index_type(count: int) -> DType:
    """The narrowest type that can count this many things."""
    return i32 if count <= i32.high else i64


#: A 32-bit index into memory stays this far from wrapping, so that a back end may split a constant off it.
INDEX_MARGIN = 1 << 24
