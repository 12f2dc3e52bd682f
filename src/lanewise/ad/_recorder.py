"""What `Tape` and `FwdMode` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from .._data.fields import Field, has_derivative
from .._data.ndarrays import Ndarray
from .._data.snodes import root
from .._errors import TaichiRuntimeError
from .._frontend.member_names import unhidden
from .._kernel.specialisation import Specialisation
from .._runtime.arrays import ArrayView
from .._runtime.commands import Assignment, Launch
from .._runtime.context import current
from .._runtime.recording import is_differentiated, recorded_by, recording
from .._runtime.staging import launch_with_arrays
from . import _kernels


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

    follows_tensors = False

    def __enter__(self) -> Self:
        if is_differentiated():
            raise TaichiRuntimeError(
                "A Tape or FwdMode is open already, and they cannot be nested. For second derivatives, use "
                "ti.ad.hessian_vector_product."
            )
        if recording.recorder:
            raise TaichiRuntimeError("A Tape or FwdMode cannot be opened within another, even under no_grad.")
        if recording.capturer:
            recording.capturer.refuse("open a Tape or FwdMode")
        self._context = current()
        #: Each field and ndarray that has a view, with what it held when we last looked.
        self._watched: dict[Any, np.ndarray] = {}
        self._begin()
        for reference in list(self._context.stream.viewed.values()):
            if (viewed := reference()) is not None:
                self.watch(viewed)
        self._was_paused, recording.recorder, recording.is_paused = recording.is_paused, self, False
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        recording.recorder, recording.is_paused = None, self._was_paused
        try:
            for viewed in list(self._watched) if error_type is None else ():
                self._catch_up(viewed)
        finally:
            self._watched = {}
            self._end(error_type is None)

    def _begin(self) -> None:
        raise NotImplementedError

    def _end(self, is_complete: bool) -> None:
        raise NotImplementedError

    def _launch(self, found: Specialisation, command: Launch, views: Sequence[ArrayView]) -> Any:
        """Of one of the program's kernels."""
        return launch_with_arrays(self._context.stream, found.bound, command.values, views, command.token)

    def _assign(self, command: Assignment) -> None:
        raise NotImplementedError

    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        """A kernel's fast path makes no views of NumPy's arrays."""
        return (lambda *args: kernel._launch(args, None)) if kernel._takes_arrays else None

    def take(self, command: Launch | Assignment) -> Any:
        """For the runtime: runs a command, and records it."""
        watched = self._watched and [one for one in self._watched if _touches(command, one)]
        for viewed in watched:
            self._catch_up(viewed)
        try:
            if isinstance(command, Assignment):
                return self._assign(command)
            found = command.bound.owner()
            if found is None or not (kernel := found.kernel()) or not kernel._is_step:
                return (found.context if found else self._context).stream.submit(command)
            if found.context is not self._context:
                raise TaichiRuntimeError("ti.init and ti.reset cannot be called within a Tape or FwdMode.")
            return self._launch(found, command, command.arguments[len(kernel._parameters) :])
        finally:
            for viewed in watched:
                self._watched[viewed] = viewed.to_numpy()

    def note_read(self, target: Any, cell: tuple[int, ...]) -> None:
        """For fields and ndarrays: Python is about to read this cell, or all of them."""
        pass

    # Writes through views

    def watch(self, viewed: Any) -> None:
        """For the runtime: Python may now write to this field or ndarray through a view."""
        if viewed not in self._watched:
            self._watched[viewed] = viewed.to_numpy()

    def _catch_up(self, viewed: Any) -> None:
        """Takes back what was written through a view, and writes it again where it can be seen."""
        earlier, now = self._watched[viewed], viewed.to_numpy()
        is_new = np.asarray(now.view(bits := f"u{now.itemsize}") != earlier.view(bits))
        if is_new.any():
            viewed.from_numpy(earlier)
            with recorded_by(self):
                if isinstance(viewed, Ndarray):
                    _kernels.assign_in_array(viewed._as_scalars(), is_new.view(np.uint8), now)
                else:
                    _kernels.assign_in_field(viewed, is_new.view(np.uint8), now)


def _touches(command: Launch | Assignment, viewed: Any) -> bool:
    is_array = isinstance(viewed, Ndarray)
    if isinstance(command, Assignment):
        if is_array or isinstance(command.target, Ndarray):
            return viewed is command.target
        return command.target[0]._leaf in viewed._leaves()
    if is_array:
        return any(isinstance(one, ArrayView) and one.owner is viewed._held for one in command.arguments)
    found = command.bound.owner()
    return bool(found) and any(leaf in found.source.fields for leaf in viewed._leaves())
