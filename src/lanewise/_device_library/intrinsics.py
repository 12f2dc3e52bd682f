"""Python functions that the library calls while it is traced, for what the language itself cannot say."""

from __future__ import annotations

from typing import Any

from .._errors import TaichiRuntimeError
from .._frontend.strings import Text
from .._frontend.tracer import tracer
from .._frontend.values import Expr
from .._frontend.variables import PlaceRef, index_op
from .._ir.nodes import Window
from .._layout.tree import Node


def at(window: Window, position: Any = 0) -> PlaceRef:
    return PlaceRef(window, [index_op(position)])


def reloaded(ref: PlaceRef) -> Expr:
    """An atomic load, which sees what other threads have stored."""
    return Expr(ref.update("load"))


def emit(kind: str, attr: object = None) -> None:
    tracer().b.emit(kind, attr=attr)


def has_exact_fma() -> bool:
    return tracer().capabilities.has_exact_fma


def report_exhaustion(node: Node) -> None:
    assert node.pool is not None
    if node.kind == "hash" and node.pool.capacity == node.capacity:
        advice = "Declare the node with a larger capacity, or deactivate cells that are no longer needed."
    else:
        advice = "Raise device_memory_GB in ti.init, or deactivate cells that are no longer needed."
    text = f"Writes were dropped, because all {node.pool.capacity:,} blocks of {node.name} are in use. {advice}"
    Text().add(text).emit("check", tracer().b.false, error=TaichiRuntimeError)


def coordinates_of(node: Node, block: Any) -> list[PlaceRef]:
    """Those of the first cell in a block of the node's pool."""
    assert node.pool is not None
    rank = len(node.shape)
    return [at(node.pool.coordinates, block * rank + axis) for axis in range(rank)]
