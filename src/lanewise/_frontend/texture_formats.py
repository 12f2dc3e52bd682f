"""`ti.Format`, and how each format keeps a texel."""

from __future__ import annotations

import enum
import functools
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._ir.dtypes import SIGNED, UNSIGNED, DType, f16, f32, i32, u8, u32
from . import scalars

if TYPE_CHECKING:
    from collections.abc import Sequence


class Format(enum.Enum):
    """The channels of a texture's texel, and their type, such as `rgba8` or `r32f`."""

    unknown = 0
    r8 = 1
    rg8 = 2
    rgba8 = 3
    rgba8srgb = 4
    bgra8 = 5
    bgra8srgb = 6
    r8u = 7
    rg8u = 8
    rgba8u = 9
    r8i = 10
    rg8i = 11
    rgba8i = 12
    r16 = 13
    rg16 = 14
    rgb16 = 15
    rgba16 = 16
    r16u = 17
    rg16u = 18
    rgb16u = 19
    rgba16u = 20
    r16i = 21
    rg16i = 22
    rgb16i = 23
    rgba16i = 24
    r16f = 25
    rg16f = 26
    rgb16f = 27
    rgba16f = 28
    r32u = 29
    rg32u = 30
    rgb32u = 31
    rgba32u = 32
    r32i = 33
    rg32i = 34
    rgb32i = 35
    rgba32i = 36
    r32f = 37
    rg32f = 38
    rgb32f = 39
    rgba32f = 40
    depth16 = 41
    depth24stencil8 = 42
    depth32f = 43


def _real(value: Any) -> Any:
    return scalars.cast(value, f32)


class Encoding(NamedTuple):
    """The channels are kept in the order red, green, blue, alpha, whatever the format is called."""

    dtype: DType
    channels: int
    #: Whether the integers stand for floats from 0 to 1.
    is_normalised: bool
    is_srgb: bool
    #: Whether data that is copied in has blue first.
    is_bgra: bool

    @property
    def value_type(self) -> DType:
        """Of a channel in a kernel."""
        return f32 if self.is_normalised or self.dtype.is_float else i32 if self.dtype.is_signed else u32

    def decoded(self, stored: Sequence[Any]) -> list[Any]:
        values = [scalars.cast(value, self.value_type) for value in stored]
        if self.is_normalised:
            values = [value / _real(self.dtype.high) for value in values]
        return [_linear(value) if self.is_srgb and channel < 3 else value for channel, value in enumerate(values)]

    def encoded(self, value: Any, channel: int) -> Any:
        if self.is_normalised:  # the cast saturates
            value = _gamma(_real(value)) if self.is_srgb and channel < 3 else _real(value)
            value = value * _real(self.dtype.high) + _real(0.5)
        return scalars.cast(value, self.dtype)


def _linear(value: Any) -> Any:
    curved = ((value + _real(0.055)) / _real(1.055)) ** _real(2.4)
    return scalars.select(value <= _real(0.04045), value / _real(12.92), curved)


def _gamma(value: Any) -> Any:
    curved = _real(1.055) * value ** _real(1 / 2.4) - _real(0.055)
    return scalars.select(value <= _real(0.0031308), value * _real(12.92), curved)


def encoding_of(fmt: Any) -> Encoding:
    if not isinstance(fmt, Format):
        raise TaichiRuntimeTypeError(f"A texture's format is a ti.Format, such as ti.Format.rgba8, not {fmt!r}.")
    return _parsed(fmt.name)


@functools.cache
def _parsed(name: str) -> Encoding:
    found = re.fullmatch(r"([rgba]+)(\d+)(|u|i|f|srgb)", name.replace("depth", "r"))
    if found is None:
        raise TaichiRuntimeError(f"A texture cannot have the format {name}, since kernels have no type for its texels.")
    letters, bits, kind = found[1], int(found[2]), found[3]
    dtype = {"f": {16: f16, 32: f32}, "i": SIGNED, "srgb": {8: u8}}.get(kind, UNSIGNED)[bits]
    return Encoding(dtype, len(letters), kind in ("", "srgb"), kind == "srgb", letters == "bgra")
