"""Functions whose gradient is the user's own, or none."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

from .._errors import TaichiRuntimeError
from .._runtime.recording import paused, recording
from ._reverse import Reverse

#: What `grad_replaced` has made. They stay plain functions, so that they can be methods.
_REPLACED: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def grad_replaced(func: Callable[..., Any]) -> Callable[..., Any]:
    """A tape records a call of this function as one step, whose gradient `grad_for` gives."""

    @functools.wraps(func, updated=())
    def replaced(*args: Any, **named: Any) -> Any:
        tape = recording.recorder
        if not isinstance(tape, Reverse) or recording.is_paused:
            return func(*args, **named)
        if marked.grad is None:
            raise TaichiRuntimeError(f"{func.__name__} has no gradient. Give it one with @ti.ad.grad_for.")
        tape.calls.append((replaced, args))
        with tape.one_step(functools.partial(marked.grad, *args, **named)):
            return func(*args, **named)

    marked: Any = replaced
    marked.grad = None
    _REPLACED.add(replaced)
    return replaced


def _is_replaced(thing: object) -> bool:
    return isinstance(thing, types.FunctionType) and thing in _REPLACED


def grad_for(primal: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a function the gradient of `primal`. It is called with the same arguments."""
    if not _is_replaced(primal):
        raise TaichiRuntimeError("ti.ad.grad_for takes a function that is decorated with @ti.ad.grad_replaced.")

    def register(gradient: Callable[..., Any]) -> Callable[..., Any]:
        if primal.grad is not None:
            raise TaichiRuntimeError(f"{primal.__name__} has a gradient already.")
        primal.grad = gradient
        return gradient

    return register


def no_grad(func: Callable[..., Any]) -> Callable[..., Any]:
    """No derivative passes through the kernels that this function calls."""

    @functools.wraps(func, updated=())
    def hidden(*args: Any, **named: Any) -> Any:
        with paused():
            return func(*args, **named)

    hidden.grad = lambda *args, **named: None  # type: ignore[attr-defined]
    return hidden
