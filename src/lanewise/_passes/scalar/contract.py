"""Joins products and sums into `muladd`, under `fast_math`.

An external compiler would choose otherwise after each change to a loop, so fusion and tuning would change last bits.
"""

from __future__ import annotations

from collections import Counter

from ..._ir.analysis import walk
from ..._ir.dtypes import f32, f64
from ..._ir.nodes import Op, Region


def contract(region: Region, repeats_products: bool) -> Region:
    """In place. With `repeats_products`, a product that has other uses is joined too."""
    uses = Counter(arg for op in walk(region) for arg in op.args)
    for ops in [region, *(inner for op in walk(region) for inner in op.regions)]:
        products, result = set[Op](), []
        for op in ops:
            if op.dtype in (f32, f64) and op.kind == "mul":
                products.add(op)
            elif op.kind in ("add", "sub") and not products.isdisjoint(op.args):
                side = min((side for side in (0, 1) if op.args[side] in products), key=lambda n: uses[op.args[n]] > 1)
                if repeats_products or uses[op.args[side]] == 1:
                    result += _join(op, side)
            result.append(op)
        ops[:] = result
    return region


def _join(op: Op, side: int) -> list[Op]:
    """Gives what has to come before it."""
    args, negated = [*op.args[side].args, op.args[1 - side]], []
    if op.kind == "sub":
        position = 1 if side else 2
        negated = [Op("neg", op.dtype, (args[position],), where=op.where)]
        args[position] = negated[0]
    op.kind, op.args = "muladd", tuple(args)
    return negated
