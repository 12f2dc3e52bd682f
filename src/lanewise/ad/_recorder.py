"""What `Tape` and `FwdMode` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from .._data.fields import Field, has_derivative
from .._data.ndarrays import Ndarray
from .._data.snodes import root
from .._errors import TaichiRuntimeError
from .._frontend.member_names import unhidden
from .._runtime.commands import Command
from .._runtime.recording import recording


def derivative_of(thing: Any, kind: str, role: str) -> Any:
    """The `grad` or `dual` of a field or an ndarray, which must have one."""
    if not isinstance(thing, Field | Ndarray):
        raise TaichiRuntimeError(f"The {role} must be a field or an ndarray, not {type(thing).__name__}.")
    if not has_derivative(thing, kind):
        raise TaichiRuntimeError(f"The {role} has no {kind}. Declare it with needs_{kind}=True, or call lazy_{kind}().")
    return unhidden(getattr(unhidden(thing), kind))


def clear_fields(kind: str) -> None:
    for field in root._fields():
        if field._scalars[0]._derivative_kind == kind:
            field.fill(0)


class RecorderBase:
    """A context manager. Within its `with` statement, it is this thread's `Recorder`."""

    def __enter__(self) -> Self:
        if recording.recorder is not None:
            raise TaichiRuntimeError("A Tape or FwdMode is open already, and they cannot be nested.")
        if recording.capturer:
            recording.capturer.refuse("open a Tape or FwdMode")
        self._begin()
        recording.recorder = self
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        recording.recorder = None
        self._end(error_type is None)

    def _begin(self) -> None:
        raise NotImplementedError

    def _end(self, is_complete: bool) -> None:
        raise NotImplementedError

    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        raise NotImplementedError

    def read(self, command: Command) -> None:
        pass
