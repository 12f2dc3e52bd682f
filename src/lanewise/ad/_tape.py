"""The gradient of a loss, through all that a `with` statement launches and writes."""

from __future__ import annotations

import math
from typing import Any

from .._data.fields import MatrixField, StructField
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError
from .._frontend.member_names import unhidden
from .._kernel.footprints import WHOLE
from .._runtime.arrays import ArrayView
from .._runtime.foreign import is_tensor
from .._runtime.recording import recorded_by
from ._cuts import program_frame
from ._finite_differences import GradientCheck
from ._places import array_slice, zeroing
from ._recorder import clear_fields, derivative_of
from ._reverse import Reverse


def clear_all_gradients() -> None:
    """Zero the `grad` of every field. Those of ndarrays are left as they are."""
    with recorded_by(None):
        clear_fields("grad")


class Tape(Reverse):
    """After the `with` statement, each `grad` holds the derivative of the loss, which is zeroed at its start.

    The tape keeps what its steps overwrite, within about `memory_budget` bytes, so `validation` has nothing to find.
    `grad_check` takes fields whose gradients are then compared with finite differences.
    """

    def __init__(
        self,
        loss: Any = None,
        clear_gradients: bool = True,
        validation: bool = False,
        grad_check: Any = None,
        *,
        memory_budget: float | None = None,
    ) -> None:
        super().__init__(memory_budget)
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

    def _begin(self, first_part: float | None = None) -> None:
        super()._begin(-1 if self._check else None)
        if self.clear_gradients:
            clear_all_gradients()
        _fill(self.loss, 0)

    def _meet_gradient(self, view: ArrayView) -> None:
        if self.clear_gradients:
            self._context.stream.submit(zeroing(array_slice(view, WHOLE)))

    def _end(self, is_complete: bool) -> None:
        try:
            if is_complete:
                self._seed()
                self._go_back()
                if self._check:
                    with self._sweep() as sweep:
                        self._check.compare(self._journal, sweep)
                self._cuts.warn([self._place_of(self.loss)], self._context, program_frame())
        finally:
            self._let_go()

    def _seed(self) -> None:
        if is_tensor(self.loss) and self.loss.grad is None:
            self.loss.grad = self.loss.new_empty(self.loss.shape)
        self._place_of(self.loss)  # an ndarray's gradient is cleared at its first use
        _fill(self.loss.grad, 1)


def _has_parts(loss: Any) -> bool:
    return isinstance(loss, MatrixField | StructField) or (isinstance(loss, Ndarray) and bool(loss.element_shape))


def _fill(thing: Any, value: float) -> None:
    if is_tensor(thing):
        thing.detach().fill_(value)
    else:
        thing.fill(value)
