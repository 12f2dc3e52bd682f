"""One call of a `torch_function`: it gives gradients to its kernels' tensors, and links those to PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._data import kernels
from .._errors import TaichiRuntimeError
from .._kernel.protocols import Borrowed
from .._kernel.recordings import each_leaf
from .._kernel.specialisation import Specialisation
from .._runtime.arrays import ArrayView
from .._runtime.commands import Launch
from .._runtime.context import current
from .._runtime.foreign import is_tensor, view_of_foreign
from .._runtime.recording import recording
from ._journal import Journal, Kept, Step, Sweep
from ._layer import Layer


class _TorchStep(Step):
    """Hands the gradient of a tensor that PyTorch has computed back to PyTorch."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self._gradient = tensor, tensor.grad

    def forward(self, journal: Journal) -> None:
        pass

    def backward(self, kept: Kept, sweep: Sweep) -> None:
        sweep.stream.synchronize()
        self._tensor.backward(self._gradient.clone(), retain_graph=True)


def _give_gradient(tensor: Any) -> Any:
    """With the tensor's own strides, so that a view of the one has a like view of the other."""
    tensor.grad = gradient = tensor.new_empty_strided(tensor.shape, tensor.stride()).zero_()
    return gradient


class TorchLayer(Layer):
    follows_tensors = True

    def __init__(self, name: str, memory_budget: float | None, is_differentiated: bool) -> None:
        super().__init__(memory_budget, is_differentiated)
        self._name = name
        #: By their ids: the tensors whose gradients serve this call alone.
        self._tensors: dict[int, tuple[Any, Any]] = {}
        #: The spans of the arguments that are no outputs, and of those that are.
        self._spans: tuple[dict[str, ArrayView], dict[str, ArrayView]] = {}, {}

    def argument(self, name: str, tensor: Any, is_output: bool, has_gradient: bool) -> Any:
        """The tensor that the function gets."""
        tensor = tensor.detach()
        if has_gradient and 0 in tensor.stride() and not is_output:
            tensor = tensor.contiguous()
        view = view_of_foreign(tensor, current().device, False)
        assert view is not None
        self._spans[is_output][name] = view
        if has_gradient:
            self._tensors[id(tensor)] = tensor, _give_gradient(tensor.requires_grad_())
        return tensor

    def _argument_at(self, view: ArrayView) -> str | None:
        inputs, outputs = ([name for name, own in spans.items() if own.overlaps(view)] for spans in self._spans)
        return inputs[0] if inputs and not outputs else None

    def _is_constant(self, view: ArrayView) -> bool:
        return self._argument_at(view) is not None

    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        launch = super().stand_in(kernel)

        def with_gradients(*args: Any) -> Any:
            each_leaf(self._follow, args)
            return kernel._launch(args, None)

        return with_gradients if launch else None

    def _follow(self, tensor: Any) -> None:
        if not (is_tensor(tensor) and tensor.requires_grad) or id(tensor) in self._tensors:
            return
        base = tensor._base
        if base is not None and base.requires_grad and base.dtype is tensor.dtype and 0 not in tensor.stride():
            self._follow(base)
            if (
                whole := self._tensors[id(base)][1] if id(base) in self._tensors else base.grad
            ).stride() == base.stride():
                offset = tensor.storage_offset() - base.storage_offset() + whole.storage_offset()
                tensor.grad = whole.as_strided(tensor.shape, tensor.stride(), offset)
                return
        if tensor.is_leaf:
            if tensor.grad is None:
                _give_gradient(tensor)
            return
        tensor.grad = tensor.new_zeros(tensor.shape)
        self._tensors[id(tensor)] = tensor, tensor.grad
        if not recording.is_paused:
            self._journal.add(_TorchStep(tensor))

    def _launch(self, found: Specialisation, command: Launch, views: Sequence[ArrayView]) -> Any:
        for view, is_written in zip(views, found.bound.writes):
            if is_written and view.serial is None:
                if name := self._argument_at(view):  # no gradient would pass through it
                    raise TaichiRuntimeError(f"{self._name} writes to the tensor {name}, so outputs must name it.")
                if view.grad:
                    self._written.append(view.grad)
        return super()._launch(found, command, views)

    def _begin(self, first_part: float | None = None) -> None:
        super()._begin()
        #: The gradients of the tensors that its kernels write.
        self._written: list[ArrayView] = []

    def clear_gradients(self) -> None:
        for _, gradient in self._tensors.values():
            gradient.zero_()
        for view in {view.span: view for view in self._written}.values():
            kernels.filling(view.dtype)[1](Borrowed(replace(view, element_rank=0, is_writable=True)), 0)
