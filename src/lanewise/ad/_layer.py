"""One call of a function that another library differentiates. Its way back starts later, and may be gone often."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._errors import TaichiRuntimeError
from .._kernel.footprints import WHOLE
from .._layout.tree import Leaf
from .._runtime.arrays import ArrayView
from .._runtime.lock import LOCK
from .._runtime.recording import recorded_by, recording
from . import _kernels
from ._cuts import name_of, program_frame, warn_once
from ._journal import Checkpoint
from ._places import Place, array_slice, zeroing
from ._reverse import Reverse
from ._variants import Wanted

#: The leaves that some call has written.
_written: weakref.WeakSet[Leaf] = weakref.WeakSet()


class Layer(Reverse):
    def __init__(self, memory_budget: float | None, is_differentiated: bool = True) -> None:
        super().__init__(memory_budget)
        self._wanted = Wanted(int(is_differentiated))
        #: The gradient of each ndarray that it has met.
        self._gradients: dict[Place, ArrayView] = {}
        self._sealed: Checkpoint | None = None

    def call(self, function: Callable[[], Any]) -> Any:
        is_nested = recording.recorder is not None
        with recorded_by(None), self:
            result = function()
        if is_nested and self._places("writes"):
            raise TaichiRuntimeError(
                "A layer that writes fields or ndarrays cannot be called within a tape or a layer."
            )
        return result

    def _array(self, view: ArrayView, name: str = "") -> Any:
        place = super()._array(view, name)
        if view.grad and isinstance(place, Place):
            self._gradients[place] = view.grad
        return place

    def _end(self, is_complete: bool) -> None:
        self.calls = []
        if not (is_complete and self._wanted.order):
            return
        reads, writes = self._places("reads"), self._places("writes")
        with LOCK:
            self._sealed = self._journal.seal(reads | writes)
        fields = {place for place in reads | writes if place.field() and place.has_gradient}
        self._inherited = [place for place in fields if place.key in _written]
        self._changed = [place for place in writes if place in fields or place in self._gradients]
        _written.update(place.key for place in fields & writes)

    def warn_of_cuts(self, results: Iterable[Any]) -> None:
        """Whatever is in another library's array may go on to a result there."""
        foreign = [place for place in self._cuts.reached if not isinstance(place, Place)]
        self._cuts.warn([*map(self._place_of, results), *foreign], self._context, program_frame())

    def backward(self, seed: Callable[[], None]) -> None:
        """The gradients of the fields and ndarrays that it only reads are added to."""
        self._check_context()
        with recorded_by(None):
            for place in {*self._changed, *self._inherited}:
                if field := place.field():
                    field.grad.fill(0)
                elif place in self._gradients:
                    self._context.stream.submit(zeroing(array_slice(self._gradients[place], WHOLE)))
            seed()
            self._go_back(self._sealed)
            self._warn_of_inheritance()

    def _warn_of_inheritance(self) -> None:
        for place in self._inherited:
            if (field := place.field()) and any(map(_kernels.has_any, field.grad._scalars)):
                frame = program_frame()
                warn_once(
                    self._context,
                    frame,
                    f"This layer's result depends on what {name_of(place, frame)} held before the call, and an earlier "
                    "call has written that field. No derivative passes from call to call through a field. Pass the "
                    "state on as a tensor, or set the whole field at the start of the function.",
                )
