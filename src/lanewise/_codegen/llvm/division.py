"""No vector unit divides integers, and LLVM would do it lane by lane. These forms multiply, and are exact."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..._ir.dtypes import DType, f32, f64, u32, u64
from ..._ir.nodes import Op
from .arithmetic import cast, combine, select, spell
from .lanes import Lanes
from .text import Writer, constant, type_of

#: What a reciprocal is too large by. That outweighs two roundings, and cannot lift a quotient to the next integer if
#: the dividend has 32 bits, or for f32 is under `_SMALL`.
_EXCESS, _SMALL = {f32: 2**-22, f64: 2**-40}, 1 << 21


def divide(lanes: Lanes, op: Op, is_hot: bool) -> str:
    """A `quot` or `rem` that differs between lanes. A hot one is worth a second form, for small dividends."""
    w, width, dtype, divisor = lanes.w, lanes.width, op.dtype, op.args[1]
    operands = [lanes.vector(arg) for arg in op.args]
    if divisor in lanes.varying:  # it is known to be safe only in the lanes that are on
        operands[1] = lanes.blend(lanes.mask, type_of(dtype, width), operands[1], constant(dtype, 1, width))
    if dtype.is_signed and lanes.mask and divisor.low < 0:  # as is the dividend, which -1 could make overflow
        operands[0] = lanes.blend(lanes.mask, type_of(dtype, width), operands[0], "zeroinitializer")
    if dtype.bits <= 32 and divisor.kind != "const":
        own_width = lanes.width_of(divisor)
        args = lanes, dtype, operands[0], operands[1] if own_width else lanes.scalar(divisor), own_width
        if is_hot and dtype.bits == 32:
            quotient = _in_either(lanes, dtype, operands[0], partial(_by_reciprocal, *args))
        else:
            quotient = _by_reciprocal(*args, f64)
    elif dtype.bits == 64 and divisor.kind == "const" and abs(divisor.integer).bit_count() > 1:
        quotient = _by_constant(w, dtype, width, operands[0], divisor.integer)
    else:
        return spell(w, op, width, operands, False)
    if op.kind == "quot":
        return quotient
    return combine(w, "sub", dtype, width, operands[0], combine(w, "mul", dtype, width, quotient, operands[1]))


def _by_reciprocal(lanes: Lanes, dtype: DType, dividend: str, divisor: str, own_width: int, real: DType) -> str:
    w, width = lanes.w, lanes.width
    wide = cast(w, divisor, dtype, real, own_width)
    reciprocal = combine(w, "div", real, own_width, constant(real, 1 + _EXCESS[real], own_width), wide)
    reciprocal = reciprocal if own_width else w.broadcast(type_of(real), reciprocal, width)
    ratio = combine(w, "mul", real, width, cast(w, dividend, dtype, real, width), reciprocal)
    return w(f"{'fptosi' if dtype.is_signed else 'fptoui'} {type_of(real, width)} {ratio} to {type_of(dtype, width)}")


def _in_either(lanes: Lanes, dtype: DType, dividend: str, quotient_in: Callable[[DType], str]) -> str:
    """In f32, which takes half the work, if every dividend is small and not negative."""
    w, width, vector = lanes.w, lanes.width, type_of(dtype, lanes.width)
    is_large = combine(w, "le", u32, width, constant(u32, _SMALL, width), w(f"freeze {vector} {dividend}"))
    result, large, done = w.slot(vector), w.label("large"), w.label("divided")
    w.leave_unless(w(f"icmp eq i{width} {lanes.bits(is_large)}, 0"), large)
    w.do(f"store {vector} {quotient_in(f32)}, ptr {result}")
    w.do(f"br label %{done}")
    w.start(large)
    w.do(f"store {vector} {quotient_in(f64)}, ptr {result}")
    w.fall_into(done)
    return w(f"load {vector}, ptr {result}")


def _by_constant(w: Writer, dtype: DType, width: int, dividend: str, divisor: int) -> str:
    """Granlund and Montgomery's method, on the magnitudes."""

    def do(kind: str, *args: str | int) -> str:
        return combine(w, kind, u64, width, *(constant(u64, a, width) if isinstance(a, int) else a for a in args))

    size, bits, half = abs(divisor), abs(divisor).bit_length(), 2**32 - 1
    factor, magnitude = 2**64 * (2**bits - size) // size + 1, combine(w, "abs", dtype, width, dividend)
    low, high = do("and", magnitude, half), do("shr", magnitude, 32)
    first = do("add", do("mul", high, factor & half), do("shr", do("mul", low, factor & half), 32))
    second = do("add", do("mul", low, factor >> 32), do("and", first, half))
    top = do("add", do("mul", high, factor >> 32), do("add", do("shr", first, 32), do("shr", second, 32)))
    quotient = do("shr", do("add", top, do("shr", do("sub", magnitude, top), 1)), bits - 1)
    if not dtype.is_signed:
        return quotient
    sides = [do("sub", 0, quotient), quotient][:: 1 if divisor > 0 else -1]
    return select(w, combine(w, "lt", dtype, width, dividend, "zeroinitializer"), width, type_of(dtype, width), *sides)
