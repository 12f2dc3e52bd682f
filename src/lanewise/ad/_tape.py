"""Reverse mode over many kernels: record their calls, then run their gradients from the last to the first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.fields import MatrixField, StructField
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError
from .._frontend.annotations import is_value_type
from .._frontend.argpacks import ArgPack, ArgPackType
from .._frontend.member_names import unhidden
from .._frontend.values import mapped
from .._kernel.validation import MarkStore, check_tallies
from .._runtime.commands import Command, Launch
from .._runtime.foreign import is_tensor
from .._runtime.lifecycle import sync
from .._runtime.recording import paused
from ._finite_differences import GradientCheck
from ._recorder import RecorderBase, clear_fields, derivative_of


def clear_all_gradients() -> None:
    """Zero the `grad` of every field. Those of ndarrays are left as they are."""
    with paused():
        clear_fields("grad")


class _Step(NamedTuple):
    forward: Callable[..., Any]
    backward: Callable[..., Any] | None
    args: Sequence[Any]
    named: dict[str, Any]


class Tape(RecorderBase):
    """After the `with` statement, each `grad` holds the derivative of the loss, which is zeroed at its start.

    `validation` raises where a kernel overwrites a value that the gradient needs, or where the cells that a loop
    visited have changed. `grad_check` takes fields whose gradients are then compared with finite differences.
    """

    def __init__(
        self, loss: Any = None, clear_gradients: bool = True, validation: bool = False, grad_check: Any = None
    ) -> None:
        loss = unhidden(loss)
        if not is_tensor(loss):
            derivative_of(loss, "grad", "loss")
        elif not (loss.requires_grad and loss.is_leaf):
            raise TaichiRuntimeError("A tensor that is the loss must be a leaf, made with requires_grad=True.")
        elif grad_check:
            raise TaichiRuntimeError("grad_check takes no tensors. Use torch_function and torch.autograd.gradcheck.")
        if math.prod(loss.shape) != 1 or _has_parts(loss):
            raise TaichiRuntimeError(f"The loss must hold one number, and this is {loss!r} of the shape {loss.shape}.")
        self.loss, self.clear_gradients, self.validation = loss, clear_gradients, validation
        self._check = GradientCheck(loss, grad_check) if grad_check else None
        self._steps: list[_Step] = []
        self._marks: MarkStore = {}
        #: The kernel that each validating one stands for.
        self._validated: dict[Any, Any] = {}

    def _begin(self) -> None:
        if self.clear_gradients:
            clear_all_gradients()
        _fill(self.loss, 0)
        if self._check:
            self._check.begin()

    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        if kernel._mode or not self.validation:
            return None
        self._validated[kernel._validating] = kernel
        return lambda *args: kernel._validating(*args, self._marks)

    def read(self, command: Command) -> None:
        if not isinstance(command, Launch):
            return
        kernel, marks = command.bound.kernel(), self._marks
        if kernel in self._validated:
            kernel = self._validated[kernel]
            backward = lambda *args: kernel._validating_grad(*args, marks)  # noqa: E731
        elif kernel._is_recorded and not kernel._mode:  # a gradient that the user calls is no step
            backward = kernel.grad
        else:
            return
        with paused():
            kept = [_kept(one.annotation, arg) for one, arg in zip(kernel._parameters, command.arguments)]
            self.record(kernel, backward, kept, {})

    def record(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any] | None,
        args: Sequence[Any],
        named: dict[str, Any],
    ) -> None:
        """Called before `forward` runs."""
        self._steps.append(_Step(forward, backward, args, named))
        if self._check:
            self._check.remember([*args, *named.values()])

    def _end(self, is_complete: bool) -> None:
        steps, marks = self._steps, self._marks
        self._steps, self._marks, self._validated = [], {}, {}
        if not is_complete:
            return
        if self.validation:
            sync()
        if is_tensor(self.loss) and self.loss.grad is None:
            self.loss.grad = self.loss.new_empty(self.loss.shape)
        _fill(self.loss.grad, 1)
        for step in reversed(steps):
            if step.backward:
                step.backward(*step.args, **step.named)
        check_tallies(marks)
        if self._check:
            self._check.compare(lambda: [step.forward(*step.args, **step.named) for step in steps])


def _has_parts(loss: Any) -> bool:
    return isinstance(loss, MatrixField | StructField) or (isinstance(loss, Ndarray) and bool(loss.element_shape))


def _fill(thing: Any, value: float) -> None:
    if is_tensor(thing):
        thing.detach().fill_(value)
    else:
        thing.fill(value)


def _kept(annotation: Any, value: Any) -> Any:
    """An argument as it is now, since the caller may go on to change a vector, a list or an argpack."""
    if isinstance(annotation, ArgPackType) and isinstance(value, ArgPack):
        return ArgPack(**{name: _kept(annotation.members.get(name), part) for name, part in vars(value).items()})
    if isinstance(value, np.ndarray) and is_value_type(annotation):
        return value.copy()
    return mapped(lambda leaf: leaf, value)
