"""Makes the trace of a kernel's derivative from the kernel's own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .._ir.nodes import Mode, Place
from .._layout.tree import Leaf
from .._runtime.allocation import Allocation
from .tracing import Trace, holding


def may_have_derivatives(traced: Trace) -> bool:
    scalars = [scalar for reference in traced.fields.values() if (scalar := reference())]
    derivatives = [one for scalar in scalars for one in (scalar.grad, scalar.dual) if one is not None]
    return bool(traced.array_derivatives) or any(one._leaf or one._is_needed for one in derivatives)


def field_derivatives(traced: Trace, kind: str) -> dict[Leaf, Any]:
    """The `grad` or `dual` of each leaf that has one, as a scalar field."""
    scalars = {leaf: scalar for leaf, reference in traced.fields.items() if (scalar := reference())}
    return {leaf: found for leaf, scalar in scalars.items() if (found := scalar._derivative(kind))}


def array_derivatives(traced: Trace, kind: str) -> dict[Place, Place]:
    return {place: derivative for (own, place), derivative in traced.array_derivatives.items() if own == kind}


def with_trees(traced: Trace, allocations: Iterable[Allocation], **changes: Any) -> Trace:
    """The `changes` are to its program."""
    added = [one for one in dict.fromkeys(allocations) if one.tree not in traced.program.trees]
    program = replace(traced.program, trees=(*traced.program.trees, *(one.tree for one in added)), **changes)
    return traced._replace(program=program, owners=[*traced.owners, *map(holding, added)])


def in_mode(traced: Trace, mode: Mode) -> Trace:
    name, has_result = traced.program.name, mode in ("forward", "ordered")
    program = replace(traced.program, mode=mode, name=f"{name}.grad" if mode in ("reverse", "taped") else name)
    return traced._replace(program=program, result=traced.result if has_result else None)


def derived(traced: Trace, mode: Mode) -> Trace:
    """With the fields' own `grad` or `dual`."""
    kind, role = ("dual", "duals") if mode == "forward" else ("grad", "derivatives")
    fields = field_derivatives(traced, kind)
    places = {leaf: field._leaf for leaf, field in fields.items()} | array_derivatives(traced, kind)
    return in_mode(with_trees(traced, [field._allocation for field in fields.values()], **{role: places}), mode)
