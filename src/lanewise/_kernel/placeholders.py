"""What a captured function gets in place of a number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from .._errors import TaichiRuntimeTypeError


class CapturedNumber:
    """It can only be passed to kernels, since Python's own work on it would not be replayed."""

    __slots__ = ("position",)

    def __init__(self, position: int) -> None:
        #: Among the numbers of the call.
        self.position = position

    def __repr__(self) -> str:
        return "<a number of a captured function>"


class Hole(NamedTuple):
    """Stands among a launch's values where a placeholder was passed."""

    position: int
    convert: Callable[[Any], Any]


def refuse_use(*_: object, **__: object) -> NoReturn:
    raise TaichiRuntimeTypeError(
        "A captured function can only pass its numbers on to kernels, by themselves or in lists, and to `fill`. "
        "Compute with them before the call, or in a kernel. A number that stays the same can be a global."
    )


_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_OTHERS = "neg pos abs invert bool int float index round lt le gt ge eq ne hash array".split()
for _name in (*_OPERATORS, *(f"r{name}" for name in _OPERATORS), *_OTHERS):
    setattr(CapturedNumber, f"__{_name}__", refuse_use)
