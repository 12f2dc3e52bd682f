"""What tells a kernel's specialisations apart, in words for the profiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._ir.analysis import touched, walk
from .._ir.dtypes import DType
from .._ir.nodes import Array, Program
from .members import Followed
from .parameters import Parameter, TemplateParameter

_LONGEST = 40


def label_of(parameters: Sequence[Parameter], prepared: Sequence[Any], traced: Program) -> str:
    """The templates, and then the arrays that the kernel uses."""
    parts = [
        f"{one.name}={_in_words(value.found[()] if type(value) is Followed else value)}"
        for one, value in zip(parameters, prepared)
        if isinstance(one, TemplateParameter)
    ]
    arrays = dict.fromkeys(place for place in map(touched, walk(traced.ops)) if isinstance(place, Array))
    return ", ".join([*parts, *(f"{one.name}: {one.rank}D {one.dtype}" for one in arrays)])


def _in_words(value: Any) -> str:
    """It calls nothing of the user's, since a `repr` may be slow, fail, or read a field."""
    if type(value) in (bool, int, float, str, type(None), DType):
        text = str(value) if type(value) is DType else repr(value)
    elif type(value) in (tuple, list):
        text = f"({', '.join(map(_in_words, value[:_LONGEST]))})"
    else:
        own = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
        name = own.get("__name__")
        if type(value).__module__.startswith("lanewise._data"):  # a field of vectors is named as its scalars are
            name = vars(own["_scalars"][0]).get("_name") if own.get("_scalars") else own.get("_name")
        text = name if type(name) is str and name != "field" else type(value).__name__
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
