"""One call of a `torch_function`, in which kernels and PyTorch's operations may take turns on the same tensors.

Each tensor that a kernel takes has a gradient for the kernels to use. Two kinds of step join those to autograd: one
hands such a gradient on to the operations that computed the tensor, and one takes up what reaches a tensor that a
kernel has written.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import TaichiRuntimeError
from .._kernel.recordings import each_leaf
from .._kernel.specialisation import Specialisation
from .._runtime.arrays import ArrayView
from .._runtime.commands import Launch
from .._runtime.context import current
from .._runtime.foreign import is_tensor, view_of_foreign
from .._runtime.recording import recording
from ._journal import Journal, Kept, Step, Sweep
from ._layer import Layer


class _HandOn(Step):
    def __init__(self, tensor: Any, gradient: Any) -> None:
        # The copy keeps the tensor's history as it is now.
        self._history, self._gradient = tensor.clone(), gradient

    def forward(self, journal: Journal) -> None:
        pass

    def backward(self, kept: Kept, sweep: Sweep) -> None:
        sweep.stream.synchronize()
        self._history.backward(self._gradient.clone(), retain_graph=True)


class _TakeUp(Step):
    def __init__(self, gradient: Any) -> None:
        self._gradient, self.arrived = gradient, list[Any]()

    def forward(self, journal: Journal) -> None:
        pass

    def backward(self, kept: Kept, sweep: Sweep) -> None:
        while self.arrived:
            self._gradient += self.arrived.pop()


@functools.cache
def _written_by_kernel() -> Any:
    import torch

    class WrittenByKernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, tensor: Any, hook: Any, step: _TakeUp) -> Any:
            ctx.arrived = step.arrived
            ctx.mark_dirty(tensor)
            return tensor

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            ctx.arrived.append(gradient)
            return None, None, None

    def mark(tensor: Any, step: _TakeUp) -> None:
        with torch.enable_grad():
            WrittenByKernel.apply(tensor, torch.empty(0, requires_grad=True), step)

    return mark


def _zeros_for(tensor: Any) -> Any:
    """With the tensor's own strides, so that a view of the one has a like view of the other."""
    if 0 in tensor.stride():
        return tensor.new_zeros(tensor.shape)
    return tensor.detach().new_empty_strided(tensor.shape, tensor.stride()).zero_()


class TorchLayer(Layer):
    follows_tensors = True

    def __init__(self, name: str, memory_budget: float | None, is_differentiated: bool) -> None:
        super().__init__(memory_budget, is_differentiated)
        self._name = name
        #: By their ids: the tensors that have a gradient for this call alone, with that and with their histories.
        self._tensors: dict[int, tuple[Any, Any, Any]] = {}
        self._own_gradients: list[Any] = []
        #: The leaves that kernels have written, which are no leaves until the call's end.
        self._former_leaves: list[Any] = []
        #: The arguments that are no outputs, and those that are.
        self._arguments: tuple[list[tuple[str, ArrayView]], ...] = [], []

    def call(self, function: Callable[[], Any]) -> Any:
        import torch

        # PyTorch refuses a tensor that it has saved once that becomes a leaf again, so it saves an alias.
        with torch.autograd.graph.saved_tensors_hooks(lambda one: (one.detach(), one._version), self._unchanged):
            return super().call(function)

    def _unchanged(self, saved: tuple[Any, int]) -> Any:
        if saved[0]._version != saved[1]:
            raise TaichiRuntimeError(
                f"{self._name} changes a tensor in place that the gradient of an earlier PyTorch operation needs. "
                "Give that operation a clone."
            )
        return saved[0]

    def argument(self, name: str, tensor: Any, is_output: bool, has_gradient: bool) -> tuple[Any, Any]:
        """The tensor that the function gets, and its gradient."""
        tensor = tensor.detach()
        view = view_of_foreign(tensor, current().device, False)
        assert view is not None
        self._arguments[is_output].append((name, view))
        return tensor, self._give_gradient(tensor.requires_grad_()) if has_gradient else None

    def _give_gradient(self, tensor: Any) -> Any:
        tensor.grad = gradient = _zeros_for(tensor)
        self._tensors[id(tensor)] = tensor, gradient, tensor.grad_fn
        self._own_gradients.append(gradient)
        return gradient

    def _argument_at(self, view: ArrayView) -> str | None:
        inputs, outputs = ([name for name, own in found if own.overlaps(view)] for found in self._arguments)
        return inputs[0] if inputs and not outputs else None

    def _is_constant(self, view: ArrayView) -> bool:
        return self._argument_at(view) is not None

    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        launch = super().stand_in(kernel)

        def with_gradients(*args: Any) -> Any:
            each_leaf(self.gradient_of, args)
            return kernel._launch(args, None)

        return with_gradients if launch else None

    def gradient_of(self, tensor: Any) -> Any:
        """The one that kernels use for it as it is now, which also becomes its `grad`."""
        if not (is_tensor(tensor) and tensor.requires_grad):
            return None
        base = _base_of(tensor)
        if base is not tensor and (whole := self.gradient_of(base)).stride() == base.stride():
            offset = tensor.storage_offset() - base.storage_offset() + whole.storage_offset()
            tensor.grad = whole.as_strided(tensor.shape, tensor.stride(), offset)
        elif id(tensor) in self._tensors and self._tensors[id(tensor)][2] is tensor.grad_fn:
            pass
        elif not tensor.is_leaf:
            gradient = self._give_gradient(tensor)
            if not recording.is_paused:
                self._journal.add(_HandOn(tensor, gradient))
        elif tensor.grad is None:  # a parameter, whose gradient goes on growing
            tensor.grad = _zeros_for(tensor)
        return tensor.grad

    def _launch(self, found: Specialisation, command: Launch, views: Sequence[ArrayView]) -> Any:
        written = [view for view, is_written in zip(views, found.bound.writes) if is_written and view.serial is None]
        for view in written:
            if name := self._argument_at(view):  # no gradient would pass through it
                raise TaichiRuntimeError(f"{self._name} writes to the tensor {name}, so outputs must name it.")
        result = super()._launch(found, command, views)
        if self._wanted.order and not recording.is_paused:
            for base in {id(base): base for base in [_base_of(view.tensor) for view in written if view.grad]}.values():
                self._note_write(base)
        return result

    def _note_write(self, tensor: Any) -> None:
        gradient = tensor.grad
        if id(tensor) not in self._tensors:
            self._own_gradients.append(gradient)
        if tensor.is_leaf:
            self._former_leaves.append(tensor.requires_grad_(False))
        self._journal.add(step := _TakeUp(gradient))
        _written_by_kernel()(tensor, step)
        tensor.grad = gradient
        self._tensors[id(tensor)] = tensor, gradient, tensor.grad_fn
        self._check_version(tensor, True)

    def _end(self, is_complete: bool) -> None:
        for tensor in self._former_leaves:  # what reaches it now belongs to its value before the kernels
            tensor.detach_().requires_grad_().grad = _zeros_for(tensor)
            self._own_gradients.append(tensor.grad)
        self._tensors, self._former_leaves = {}, []
        super()._end(is_complete)

    def clear_gradients(self) -> None:
        for gradient in self._own_gradients:
            gradient.zero_()


def _base_of(tensor: Any) -> Any:
    base = tensor._base
    is_plain_view = base is not None and base.requires_grad and base.dtype is tensor.dtype and 0 not in tensor.stride()
    return base if is_plain_view else tensor
