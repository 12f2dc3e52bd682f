"""Reverse mode over many kernels: records their launches, and runs their gradients from the last to the first."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, Literal

from .._data.fields import Field, has_derivative
from .._data.ndarrays import Ndarray
from .._devices.interface import Memory, Values
from .._errors import TaichiRuntimeError
from .._kernel.footprints import Box, box_of
from .._kernel.protocols import OwnArray
from .._kernel.specialisation import Specialisation
from .._runtime.arrays import ArrayView
from .._runtime.commands import Assignment, Launch
from .._runtime.context import current
from .._runtime.foreign import view_of_foreign
from .._runtime.lock import LOCK
from .._runtime.recording import paused, recorded_by, recording
from ._calls import CallStep, ReadStep
from ._cuts import Cuts, program_frame, warn_once
from ._foreign import ForeignArray
from ._journal import Checkpoint, Journal, Sweep
from ._places import Place, Store, array_slice, components_slice, place_in_tree, place_of_array, zeroing
from ._recorder import RecorderBase
from ._steps import LaunchStep, WriteStep
from ._twins import Twin, needs_twin, twin_of
from ._variants import NO_GRADIENT, Variants, Wanted, variants_of

#: The seconds after which a way back shows its progress.
_PATIENCE = 3


class Reverse(RecorderBase):
    """What a tape and a layer share."""

    _wanted = Wanted(1)

    def __init__(self, memory_budget: float | None = None) -> None:
        if memory_budget is not None and not (isinstance(memory_budget, Real) and memory_budget >= 0):
            raise TaichiRuntimeError(f"memory_budget is a number of bytes, not {memory_budget!r}.")
        self.memory_budget = memory_budget
        #: The most bytes that it has kept for the way back.
        self.saved_bytes = 0
        #: Each kernel or function that it has recorded, with the arguments.
        self.calls: list[tuple[Any, Sequence[Any]]] = []

    def _begin(self, first_part: float | None = None) -> None:
        self._journal, self._cuts = Journal(Store(self._context.stream), self.memory_budget, first_part), Cuts()
        self._call: CallStep | None = None
        self._twins: dict[Twin, None] = {}
        self._arrays: dict[Memory, Place] = {}
        #: Each kernel with its arrays, once.
        self._launched: dict[tuple[Variants, tuple[Any, ...]], None] = {}
        self._assigned: set[Place] = set()
        self._rewritten: Counter[tuple[Place, Box]] = Counter()
        #: By the storage of each gradient: the version that a kernel has left its tensor in.
        self._versions: dict[int, int] = {}
        self.calls = []

    def _let_go(self) -> None:
        del self._journal, self._cuts, self._twins, self._arrays, self._launched, self._assigned

    # The way there

    def _run(self, step: LaunchStep | WriteStep) -> Any:
        return self._call.run_part(step, self._journal) if self._call else self._journal.add(step)

    def _launch(self, found: Specialisation, command: Launch, views: Sequence[ArrayView]) -> Any:
        wanted = NO_GRADIENT if recording.is_paused else self._wanted
        variants = found.variants.get(wanted) or variants_of(found, wanted)
        if recording.is_paused and variants.assigned and not self._call and self._wanted.order:
            variants = variants_of(found, Wanted(self._wanted.order, variants.assigned))  # it assigns constants
        if not recording.is_paused:
            self.calls.append((found.kernel(), command.arguments[: len(command.arguments) - len(views)]))
        values, arrays = command.values, ()
        if views:
            values, views = self._with_hidden_arrays(variants, values, views)
            names = [slot.name for slot in variants.forward.artifact.parameters if slot.dtype is None]
            arrays = tuple(map(self._array, views, names))
        if (variants, arrays) not in self._launched:
            self._launched[variants, arrays] = None
            self._twins |= dict.fromkeys(variants.twins)
        if not recording.is_paused or self._call:
            self._cuts.follow(variants, arrays, recording.is_paused)
        step = LaunchStep(variants, values, views, arrays)
        if not step.has_foreign:
            return self._run(step)
        tensors = [
            (view.tensor, writes)
            for view, writes in zip(views, found.bound.writes)
            if view.tensor is not None and view.grad
        ]
        for tensor, is_written in tensors:
            self._check_version(tensor, is_written)
        return self._run(step)

    def _check_version(self, tensor: Any, is_written: bool) -> None:
        """A launch has added one to the version of what it writes."""
        key = tensor.grad.untyped_storage().data_ptr()
        if tensor._version > self._versions.get(key, math.inf) + is_written:
            raise TaichiRuntimeError(
                "PyTorch has changed a tensor that a kernel wrote earlier, where no derivative can follow. Change it "
                "in a kernel, or use a field or an ndarray."
            )
        if is_written or key in self._versions:
            self._versions[key] = tensor._version

    def stand_in(self, kernel: Any) -> Callable[..., Any] | None:
        if kernel._mode and not recording.is_paused:
            text = f"No derivative passes through {kernel._name}, called under a tape. If that is meant, use no_grad."
            warn_once(self._context, program_frame(), text)
        return super().stand_in(kernel)

    def note_read(self, target: Any, cell: tuple[int, ...]) -> None:
        if self._call:
            parts = [target] if isinstance(target, Ndarray) else target._scalars
            areas = [(place, box_of(cell)) for place in dict.fromkeys(map(self._place_of, parts))]
            self._call.run_part(ReadStep(areas), self._journal)

    def _with_hidden_arrays(
        self, variants: Variants, values: Values, views: Sequence[ArrayView]
    ) -> tuple[Values, Sequence[ArrayView]]:
        return values, views

    def _array(self, view: ArrayView, name: str = "") -> Any:
        if view.serial is None:
            return ForeignArray(view, name, self._context.device.is_host, self._is_constant(view))
        if view.grad and view.grad.owner not in self._arrays:
            self._array(view.grad).is_adjoint = True
            self._meet_gradient(view.grad)
        if view.grad or view.owner not in self._arrays:
            self._arrays[view.owner] = place_of_array(view)
        return self._arrays[view.owner]

    def _place_of(self, thing: Any) -> Any:
        """Of an ndarray, a tensor, or a field's first scalar."""
        if isinstance(thing, Field):
            leaf = thing._scalars[0]._placed()
            return place_in_tree(leaf.packing.words if leaf.packing else leaf, thing._scalars[0]._allocation)
        view = thing._view() if isinstance(thing, OwnArray) else view_of_foreign(thing, self._context.device, False)
        assert view is not None
        return self._array(view)

    def note_flow(self, target: Any, source: Any) -> None:
        """For a step whose gradient the library gives."""
        self._cuts.note(self._place_of(target), [self._place_of(source)], None)

    def has_lost_derivative(self, thing: Any) -> bool:
        """Whether a derivative on its way to this field or array was stopped by one without a gradient."""
        return self._place_of(thing) in self._cuts.reached

    def _is_constant(self, view: ArrayView) -> bool:
        return False

    def _meet_gradient(self, view: ArrayView) -> None:
        """That of an ndarray, at its first use."""

    def _assign(self, command: Assignment) -> None:
        target, box = command.target, box_of(command.cell)
        place = self._place_of(target if isinstance(target, Ndarray) else target[0])
        self._assigned.add(place)
        self._run(self._write_step(command, [(place, box)]))

    def _write_step(self, command: Assignment, areas: list[tuple[Place, Box]]) -> WriteStep:
        target, box, cuts = command.target, box_of(command.cell), []
        if isinstance(target, Ndarray):
            cuts += [array_slice(target.grad._own_view(), box)] if target.grad else []
        elif has_derivative(target[0], "grad") and (grad := target[0]._derivative("grad")):
            leaf, allocation = grad._placed(), grad._allocation
            if needs_twin(grad):
                self._twins[twin := twin_of(target[0]._placed(), target[0]._allocation, "grad")] = None
                leaf, allocation = twin.leaves[target[0]._placed()], twin.allocation
            cuts.append(components_slice(target, leaf, allocation, box))
        return WriteStep([command.write], areas, [] if self._call else list(map(zeroing, cuts)))

    @contextmanager
    def one_step(self, gradient: Callable[[], Any], is_ours: bool = False) -> Iterator[CallStep]:
        """What is launched meanwhile has this gradient."""
        with LOCK:
            self._journal.begin()
        call = self._call = CallStep(gradient, self._rewritten, is_ours)
        try:
            with paused():
                yield call
        finally:
            self._call = None
            call.finish(self._journal)
            self._journal.end(call)

    # The way back

    def _places(self, kind: Literal["reads", "writes", "inputs"]) -> set[Place]:
        found = (
            variants.place(area.part, arrays)
            for variants, arrays in self._launched
            for area in getattr(variants.footprint, kind)
        )
        return {place for place in found if isinstance(place, Place)} | (self._assigned if kind == "writes" else set())

    def _check_context(self) -> None:
        if current() is not self._context:
            raise TaichiRuntimeError("The fields of this gradient were made before the last ti.init or ti.reset.")

    @contextmanager
    def _sweep(self) -> Iterator[Sweep]:
        progress = None
        if self._journal.may_repeat:
            from tqdm import tqdm  # its import takes as long as a small gradient

            steps = len(self._journal)
            progress = tqdm(desc="Gradient", total=steps, unit="step", delay=_PATIENCE, leave=False, disable=None)
        with LOCK, recorded_by(None), contextlib.nullcontext() if progress is None else progress:
            sweep = Sweep(self._journal.store, self._twins, progress.update if progress is not None else lambda: None)
            try:
                yield sweep
            finally:
                sweep.close()
                self.saved_bytes = max(self.saved_bytes, sweep.peak)

    def _go_back(self, sealed: Checkpoint | None = None) -> None:
        """From the gradients as they are. `sealed` is the state at the end, if the program has run on since."""
        self._check_context()
        self._refuse_changing_inputs()
        for twin in self._twins:
            twin.take_gradients()
        try:
            with self._sweep() as sweep:
                sweep.restore(sealed.saves.values() if sealed else ())
                self._journal.undo(sweep, sealed.size if sealed else 0)
        finally:
            for twin in self._twins:
                twin.give_gradients()

    def _refuse_changing_inputs(self) -> None:
        needed = self._journal.needed_adjoints
        if self._journal.may_repeat:
            needed = needed | {place for place in self._places("inputs") if place.is_adjoint}
        if needed:
            changing = {one for variants, _ in self._launched for one in variants.gradient_leaves}
            changing |= {place.key for place in self._arrays.values() if place.is_adjoint}
            if any(place.key in changing for place in needed):
                raise TaichiRuntimeError(
                    "A kernel under this tape computes with a grad that the tape itself changes. Copy it to another "
                    "field before the tape."
                )
