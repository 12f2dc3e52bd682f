"""The operators as functions, which `ti.lang.ops` has. They work per element, and evaluate all operands."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._frontend import variables
from .._frontend.language import select
from .._frontend.operators import binary, unary
from .._frontend.protocols import by_reference
from .._frontend.values import is_runtime

add, sub, mul, truediv, floordiv, mod = (partial(binary, kind) for kind in "add sub mul div floordiv mod".split())
bit_and, bit_or, bit_xor, bit_shl, bit_sar = (partial(binary, kind) for kind in "and or xor shl shr".split())
cmp_eq, cmp_ne, cmp_lt, cmp_le, cmp_gt, cmp_ge = (partial(binary, kind) for kind in "eq ne lt le gt ge".split())
min_impl, max_impl = partial(binary, "min"), partial(binary, "max")
neg, bit_not, logical_not = (partial(unary, kind) for kind in ("neg", "invert", "not"))
ifte, is_taichi_expr = select, is_runtime


def logical_and(a: Any, b: Any) -> Any:
    return select(a, b, a)


def logical_or(a: Any, b: Any) -> Any:
    return select(a, a, b)


@by_reference
def assign(a: Any, b: Any) -> Any:
    variables.assign(a, b)
    return a
