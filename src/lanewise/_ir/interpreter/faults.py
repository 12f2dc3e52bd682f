"""What can go wrong while IR is interpreted."""

from typing import Any


class InterpreterError(AssertionError):
    """The IR broke a claim of its own, or did something that has no meaning."""


class CheckFailedError(Exception):
    """The program failed a `check`, which ends the run."""


class _Undefined:
    def __repr__(self) -> str:
        return "undefined"


#: Stands for any value. It spreads through arithmetic, and is an error once it decides a branch or reaches memory.
UNDEFINED: Any = _Undefined()
