"""Forward mode over many kernels."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.fields import StructField
from .._data.ndarrays import Ndarray
from .._errors import TaichiRuntimeError
from .._kernel.footprints import box_of
from .._runtime.commands import Assignment
from .._runtime.recording import recording
from ._places import array_slice, zeroing
from ._recorder import RecorderBase, clear_fields, derivative_of


class FwdMode(RecorderBase):
    """Within the `with` statement, each `dual` follows the derivative of its field as `param` moves along `seed`.

    `loss` is one field or several. `seed` has a number for each scalar of `param`, and may be left out if that is one.
    """

    def __init__(self, loss: Any, param: Any, seed: Any = None, clear_gradients: bool = True) -> None:
        self._results = [
            derivative_of(one, "dual", "loss") for one in (loss if isinstance(loss, list | tuple) else [loss])
        ]
        self._dual = derivative_of(param, "dual", "param")
        if isinstance(param, StructField):
            raise TaichiRuntimeError("The param must be one member of the struct field.")
        self.loss, self.param, self.clear_gradients = loss, param, clear_gradients
        model, given = self._dual.to_numpy(), np.asarray(1.0 if seed is None else seed, float)
        if given.size != model.size:
            has = "there is none" if seed is None else f"it has {given.size}"
            raise TaichiRuntimeError(f"The seed needs {model.size} numbers, one for each in param, and {has}.")
        self.seed = given.reshape(model.shape)

    def _begin(self) -> None:
        if self.clear_gradients:
            clear_fields("dual")
            for result in self._results:
                result.fill(0)
        self._dual.from_numpy(self.seed)

    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        return super().stand_in(kernel) if recording.is_paused else kernel._with_duals

    def _assign(self, command: Assignment) -> None:
        """What Python writes is a constant."""
        stream, target, cell = self._context.stream, command.target, command.cell
        stream.submit(command.write)
        if isinstance(target, Ndarray):
            if target.dual:
                stream.submit(zeroing(array_slice(target.dual._own_view(), box_of(cell))))
            return
        for dual in filter(None, (scalar._derivative("dual") for scalar in target)):
            if cell:
                dual[tuple(map(operator.add, cell, dual._offset))] = 0
            else:
                dual.fill(0)

    def _end(self, is_complete: bool) -> None:
        self._dual.fill(0)
