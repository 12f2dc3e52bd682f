"""What derivatives add to the language."""

from __future__ import annotations

from typing import Any

from ..._errors import TaichiTypeError
from ..arrays import TracedArray
from ..member_names import unhidden
from ..protocols import FieldLike
from ..tracer import tracer
from ..values import Expr, describe, load, mapped


def stop_grad(x: Any) -> None:
    """From here to the end of the enclosing loop or branch, what is read from this field or array is a constant."""
    if not isinstance(x, FieldLike | TracedArray):
        raise TaichiTypeError(f"ti.stop_grad takes a field or an array, not {describe(x)}.")
    for place in unhidden(x)._leaves() if isinstance(x, FieldLike) else [x._place]:
        tracer().b.remember(("stop_grad", place), place.dtype.is_float)


def detach(x: Any) -> Any:
    """The same floats, with no derivative."""
    return mapped(lambda leaf: Expr(tracer().b.op("detach", leaf.op)) if isinstance(leaf, Expr) else leaf, load(x))


def is_differentiating() -> bool:
    """Whether the kernel is being compiled for its derivatives, so that library code can state them directly."""
    tracer().askers.append(tracer().b.where)
    return tracer().is_differentiating
