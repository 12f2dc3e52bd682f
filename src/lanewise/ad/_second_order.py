"""Hessian-vector products. The tape records the kernels with their duals, and takes the gradient of the loss's dual."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._data.fields import Field, ScalarField, has_derivative
from .._data.host_access import as_array
from .._data.ndarrays import Ndarray, ScalarNdarray
from .._data.trees import vector_field_of
from .._devices.interface import Memory, Values
from .._errors import TaichiRuntimeError
from .._frontend.member_names import unhidden
from .._kernel.footprints import Box, box_of
from .._runtime.arrays import ArrayView
from .._runtime.commands import Assignment
from . import _kernels
from ._places import Place, array_slice, components_slice, place_in_tree, zeroing
from ._recorder import derivative_of
from ._steps import LaunchStep, WriteStep
from ._tape import Tape
from ._twins import Twin, twin_of
from ._variants import Variants, Wanted


class _SecondOrder(Tape):
    _wanted = Wanted(2)

    def __init__(self, loss: Any, memory_budget: float | None) -> None:
        super().__init__(loss, memory_budget=memory_budget)
        #: The dual and the second adjoint of each ndarray, by its memory.
        self.hidden: dict[Memory, list[Ndarray]] = {}
        self.spares: dict[Twin, None] = {}

    def hidden_for(self, view: ArrayView) -> list[Ndarray]:
        if view.serial is None:
            raise TaichiRuntimeError("Second derivatives pass through fields and ndarrays, and not through tensors.")
        if view.owner not in self.hidden:
            self.hidden[view.owner] = [ScalarNdarray(view.dtype, view.shape) for _ in range(2)]
        return self.hidden[view.owner]

    def twins_for(self, scalar: ScalarField) -> list[Twin]:
        twins = [twin_of(scalar._placed(), scalar._allocation, role) for role in ("dual", "second")]
        self.spares |= dict.fromkeys(twins)
        return twins

    def _with_hidden_arrays(
        self, variants: Variants, values: Values, views: Sequence[ArrayView]
    ) -> tuple[Values, Sequence[ArrayView]]:
        hidden = [array._view() for number in variants.differentiated for array in self.hidden_for(views[number])]
        for view in hidden:
            self._array(view).has_gradient = True
        return (*values, *[view.handle for view in hidden]), [*views, *hidden]

    def _run(self, step: LaunchStep | WriteStep) -> Any:
        if isinstance(step, LaunchStep):
            self.spares |= dict.fromkeys(step.variants.spares)
        return super()._run(step)

    def _write_step(self, command: Assignment, areas: list[tuple[Place, Box]]) -> WriteStep:
        step, target, box = super()._write_step(command, areas), command.target, box_of(command.cell)
        if not has_derivative(target if isinstance(target, Ndarray) else target[0], "grad"):
            return step
        if isinstance(target, Ndarray):
            views = [array._view() for array in self.hidden_for(target._view())]
            place, (dual, second) = self._array(views[0]), (array_slice(view, box) for view in views)
        else:
            twins, leaf = self.twins_for(target[0]), target[0]._placed()
            place = place_in_tree(twins[0].leaves[leaf], twins[0].allocation)
            dual, second = (components_slice(target, twin.leaves[leaf], twin.allocation, box) for twin in twins)
        return WriteStep([command.write, zeroing(dual)], [*areas, (place, box)], [*step.cuts, zeroing(second)])

    def one_step(self, gradient: Callable[[], Any], is_ours: bool = False) -> Any:
        raise TaichiRuntimeError("A linear solve, or a function with a gradient of its own, has no second derivative.")


def hessian_vector_product(
    function: Callable[[], Any], loss: Any, param: Any, vector: Any, *, memory_budget: float | None = None
) -> np.ndarray:
    """Calls `function` as under `Tape(loss)`, and gives the loss's Hessian by `param`, times `vector`.

    `param` is a field or an ndarray. The vector and the result have the shape of its `to_numpy()`.
    """
    derivative_of(param, "grad", "param")
    param, tape = unhidden(param), _SecondOrder(loss, memory_budget)
    if param._members is not None:
        raise TaichiRuntimeError("The param must be one member of the struct field.")
    direction = as_array(vector, param._array_shape(), param.dtype)
    try:
        if not isinstance(param, Ndarray):
            return _product_by_field(function, tape, param, direction)
        dual, second = tape.hidden_for(param._view())
        dual.from_numpy(direction)
        with tape:
            function()
        return second.to_numpy()
    finally:
        for twin in tape.spares:
            twin.clear()


def _product_by_field(
    function: Callable[[], Any], tape: _SecondOrder, param: Field, direction: np.ndarray
) -> np.ndarray:
    pieces: list[Any] = [(first, part, *tape.twins_for(first)) for first, part in param._pieces()]
    direction = direction.reshape(*param.shape, -1)
    for first, part, duals, _ in pieces:
        leaf = first._placed()
        values: Any = np.zeros((*param.shape, leaf.components), direction.dtype)
        values[..., first._component :][..., : part.stop - part.start] = direction[..., part]
        _kernels.add_where_active(duals.fields[leaf], vector_field_of(leaf, first._allocation), values)
    with tape:
        function()
    products = [
        seconds.fields[first._placed()].to_numpy()[..., first._component :][..., : part.stop - part.start]
        for first, part, _, seconds in pieces
    ]
    return np.concatenate(products, axis=-1).reshape(param._array_shape())
