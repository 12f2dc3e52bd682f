"""What saving and loading agree on: how fields divide into arrays, and how the header describes each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import TaichiRuntimeTypeError, TaichiSyntaxError
from .._frontend.tracer import state
from .._lang import Field, Ndarray, SNode, StructField
from .._lang.member_names import unhidden
from .._library import coo

FORMAT, VERSION = "lanewise checkpoint", 1
#: No field has such a name, since theirs are identifiers.
HEADER, CELLS = "@header", "@cells{}"


@dataclass
class Part:
    """An ndarray, or as much of a field as has one type and is active together."""

    name: str
    holder: Any
    #: The sparse nodes above it, from the top down.
    nodes: list[SNode]

    def description(self) -> dict[str, Any]:
        holder = self.holder
        is_field = isinstance(holder, Field)
        axes = list(holder._scalars[0]._placed().node.extents) if is_field else []
        return {
            "dtype": holder.dtype.name,
            "shape": list(holder.shape),
            "element": list(holder._array_shape()[len(holder.shape) :]),
            "offset": list(holder._scalars[0]._offset) if is_field else [0] * len(holder.shape),
            "nodes": [
                {"kind": node._node.kind, "axes": [axes.index(a) for a in node._node.extents], "shape": [*node.shape]}
                for node in self.nodes
            ],
        }


def parts_of(fields: Mapping[str, Any], function: str) -> list[Part]:
    if state.tracer:
        raise TaichiSyntaxError(f"ti.{function} cannot be called in a kernel.")
    if not fields:
        raise TaichiRuntimeTypeError(f"Name at least one field, as in ti.{function}(path, x=x).")
    for name, holder in fields.items():
        if not name.isidentifier():
            raise TaichiRuntimeTypeError(f"A field's name in a checkpoint must be an identifier, not {name!r}.")
        if not isinstance(holder, Field | Ndarray):
            raise TaichiRuntimeTypeError(
                f"{name} must be a field or a ti.ndarray, not {type(holder).__name__}. "
                "Keep a number in a field of the shape ()."
            )
    return [part for name, holder in fields.items() for part in _divided(name, holder)]


def _divided(name: str, holder: Any) -> Iterator[Part]:
    if isinstance(holder, Ndarray):
        holder._placement()  # which raises if its memory is gone
        yield Part(name, holder, [])
    elif isinstance(holder, StructField):
        for key, member in unhidden(holder).field_dict.items():
            yield from _divided(f"{name}.{key}", member)
    elif coo.is_uniform(holder):
        holder._use()
        yield Part(name, holder, coo.sparse_nodes(holder._scalars[0]))
    else:
        for number, scalar in enumerate(holder._scalars):
            yield from _divided(f"{name}.{number}", scalar)
