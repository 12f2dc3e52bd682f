"""What saving and loading agree on: how fields divide into arrays, and how the header describes each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._errors import TaichiRuntimeTypeError, TaichiSyntaxError
from ..._frontend.member_names import unhidden
from ..._frontend.tracer import state
from .. import coo
from ..fields import Field, ScalarField, StructField
from ..ndarrays import Ndarray
from ..quantised import stored_bits
from ..snodes import SNode
from ..struct_ndarrays import StructNdarray
from ..textures import Texture

FORMAT, VERSION = "lanewise checkpoint", 2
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
        quant = holder._scalars[0]._quant if is_field else None
        return {
            "dtype": repr(quant) if quant else holder.dtype.name,
            "shape": list(holder.shape),
            "element": list(holder._array_shape()[len(holder.shape) :]),
            "offset": list(holder._scalars[0]._offset) if is_field else [0] * len(holder.shape),
            "nodes": [
                {"kind": node._node.kind, "axes": [axes.index(a) for a in node._node.extents], "shape": [*node.shape]}
                for node in self.nodes
            ],
        }


#: Python's own values, each before any that it is a subclass of.
PYTHON_TYPES = {kind.__name__: kind for kind in (bool, int, float, complex, str)}


def kind_of(value: Any) -> str | None:
    """The header's word for a value that lives on the host. None for any other."""
    if isinstance(value, np.ndarray | np.generic):
        is_storable = not (value.dtype.hasobject or isinstance(value, np.ma.MaskedArray))
        return None if not is_storable else "array" if isinstance(value, np.ndarray) else "scalar"
    return next((name for name, kind in PYTHON_TYPES.items() if isinstance(value, kind)), None)


def parts_and_values(named: Mapping[str, Any], function: str) -> tuple[list[Part], dict[str, Any]]:
    if state.tracer:
        raise TaichiSyntaxError(f"ti.{function} cannot be called in a kernel.")
    parts: list[Part] = []
    values = {}
    for name, thing in named.items():
        if not name.isidentifier():
            raise TaichiRuntimeTypeError(f"A name in a checkpoint must be an identifier, not {name!r}.")
        if isinstance(thing, Field | Ndarray | StructNdarray | Texture):
            parts += _divided(name, thing)
        elif kind_of(thing):
            values[name] = thing
        else:
            raise TaichiRuntimeTypeError(
                f"{name} must be a field, a ti.ndarray, a number, a string, or a NumPy array without objects or a "
                f"mask. This {type(thing).__name__} is none of them."
            )
    if repeated := [name for name, count in Counter(part.name for part in parts).items() if count > 1]:
        raise TaichiRuntimeTypeError(f"Two members would both be called {repeated[0]}. Name each member's field apart.")
    return parts, values


def _divided(name: str, holder: Any) -> Iterator[Part]:
    if isinstance(holder, Ndarray):
        holder._placement()  # which raises if its memory is gone
        yield Part(name, holder, [])
    elif isinstance(holder, Texture):
        yield from _divided(name, holder._texels)
    elif isinstance(holder, StructNdarray):
        for key, member in holder._arrays.items():
            yield from _divided(f"{name}.{key}", member)
    elif isinstance(holder, StructField):
        for key, member in unhidden(holder).field_dict.items():
            yield from _divided(f"{name}.{key}", member)
    elif isinstance(holder, ScalarField) and holder._quant:
        holder._use()
        yield from [Part(name + suffix, bits, coo.sparse_nodes(holder)) for suffix, bits in stored_bits(holder).items()]
    elif coo.is_uniform(holder) and not holder._scalars[0]._quant:
        holder._use()
        yield Part(name, holder, coo.sparse_nodes(holder._scalars[0]))
    else:
        for number, scalar in enumerate(holder._scalars):
            yield from _divided(f"{name}.{number}", scalar)
