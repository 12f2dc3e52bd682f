"""Joins products and sums into `muladd`, under `fast_math`.

An external compiler would choose otherwise after each change to a loop, so fusion and tuning would change last bits.
"""

from __future__ import annotations

from collections import Counter

from ..._ir.analysis import walk
from ..._ir.dtypes import f32, f64
from ..._ir.nodes import Op, Region


def contract(region: Region, repeats_products: bool) -> Region:
    """In place. With `repeats_products`, a product is joined with several sums, if nothing else uses it.

    `a * b` and `b * a` count as one product, so that differences such as those of `v.cross(v)` are exactly zero.
    """
    products: dict[Op, int] = {}
    numbers: dict[frozenset[Op], int] = {}
    for op in walk(region):
        if op.dtype in (f32, f64) and op.kind == "mul":
            products[op] = numbers.setdefault(frozenset(op.args), len(numbers))
    uses, must_round = Counter[int](), set[int]()
    for op in walk(region):
        used = [products[arg] for arg in op.args if arg in products]
        uses.update(used)
        if op.kind not in ("add", "sub") or len(set(used)) < len(used):
            must_round.update(used)
    for ops in [region, *(inner for op in walk(region) for inner in op.regions)]:
        joinable, result = set[Op](), []
        for op in ops:
            if op in products and products[op] not in must_round and (repeats_products or uses[products[op]] == 1):
                joinable.add(op)
            elif op.kind in ("add", "sub") and not joinable.isdisjoint(op.args):
                first = min(joinable.intersection(op.args), key=lambda arg: (uses[products[arg]] > 1, products[arg]))
                result += _join(op, op.args.index(first))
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
