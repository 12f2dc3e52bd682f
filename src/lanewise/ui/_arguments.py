"""Checks the small arguments of drawing calls, so that a mistake is named where it is made."""

import math
from typing import Any

import numpy as np

from .._gui.pixels import as_array


def number(value: Any, name: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is a number, not {value!r}.") from None


def numbers(value: Any, name: str, *lengths: int) -> tuple[float, ...]:
    """Of a tuple, a list, a vector or an array."""
    try:
        array = as_array(value).astype(np.float64)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.size not in lengths:
        raise ValueError(f"{name} is {' or '.join(map(str, lengths))} numbers, not {value!r}.")
    return tuple(array.ravel().tolist())


def rgba(value: Any, name: str = "color") -> tuple[float, ...]:
    return (*numbers(value, name, 3, 4), 1.0)[:4]


def whole(value: Any, name: str, least: int = 0) -> int:
    found = number(value, name)
    if not least <= found < math.inf:
        raise ValueError(f"{name} is a whole number of at least {least}, not {value!r}.")
    return int(found)


def part(total: int, offset: Any, count: Any, name: str) -> range:
    """What the arguments `<name>_offset` and `<name>_count` choose. It ends with the data, if not before."""
    first = whole(offset, f"{name}_offset")
    return range(total)[first : None if count is None else first + whole(count, f"{name}_count")]
