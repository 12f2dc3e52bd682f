"""The code that a tape runs for one specialisation of a kernel, and the places that it touches."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._analysis.aliasing import are_identical
from .._compiler.build import compiling
from .._errors import TaichiCompilationError, located
from .._ir.nodes import Array, Buffer, Mode
from .._kernel.binding import bound_artifact
from .._kernel.derivatives import array_derivatives, field_derivatives, in_mode, with_trees
from .._kernel.footprints import Box, box_function, place_of
from .._kernel.specialisation import Specialisation, warn_of
from .._kernel.tracing import Trace
from .._layout.tree import Leaf, Tree
from .._passes.autodiff import footprint_without_gradient
from .._passes.autodiff.footprint import Part
from .._runtime.allocation import Allocation
from .._runtime.commands import BoundArtifact
from .._runtime.lock import LOCK
from ._places import Place, place_in_tree
from ._twins import Twin, gradient_of, needs_twin, twin_of

Areas = Sequence[tuple[Any, Box]]


class Wanted(NamedTuple):
    """Which derivatives a tape takes."""

    #: 0 for none, as under `no_grad`.
    order: int
    #: If given, all but these leaves and the arrays with these numbers count as constants.
    only: frozenset[Leaf | int] | None = None


NO_GRADIENT = Wanted(0)


class Variants:
    def __init__(self, found: Specialisation, wanted: Wanted) -> None:
        self._context, self.owner = found.context, weakref.ref(found)
        #: The twins that hold gradients, and those for second derivatives.
        self.twins, self.spares = list[Twin](), list[Twin]()
        #: The numbers of the arrays that have a gradient. For second derivatives, a launch adds two arrays for each.
        self.differentiated: list[int] = []
        self._traced, self._bounds = self._with_derivatives(found.source, wanted), dict[Mode, BoundArtifact]()
        program, self.gradient = self._traced.program, None
        self.gradient_leaves = set(program.derivatives.values())
        if program.derivatives:
            gradient = self.bound("taped")
            warn_of([one for one in gradient.artifact.warnings if one not in found.bound.artifact.warnings])
            assert gradient.artifact.footprint is not None
            self.footprint = footprint = gradient.artifact.footprint
            self.gradient = gradient if gradient.artifact.tasks else None
        else:
            self.footprint = footprint = footprint_without_gradient(program)
        self.forward = (
            self.bound("ordered") if footprint.needs_order else self.bound("forward") if program.duals else found.bound
        )
        self.places: dict[Part, Place] = {}
        groups = footprint.needs_before, footprint.writes, footprint.needs_after
        self.areas = box_function(groups, footprint, program, self._context, self._place)
        self.accesses = box_function(
            (footprint.reads, footprint.writes), footprint, program, self._context, self._place
        )
        self.inputs = box_function((footprint.inputs,), footprint, program, self._context, self._place)
        #: What it assigns without looking, of that which has a gradient, as for `Wanted.only`.
        self.assigned = frozenset(self._assigned(found.source))
        for part, box in (*footprint.writes, *footprint.reads):
            times = [position for position in range(0, len(box), 2) if not box[position].lstrip("-").isdigit()]
            if part in self.places and times:
                self.places[part].time = times[0]
        for allocation in self._traced.allocations:
            allocation.users.add(found)

    def _assigned(self, traced: Trace) -> Iterator[Leaf | int]:
        buffers = [param for param in traced.program.params if isinstance(param, Buffer)]
        arrays = {
            buffers.index(array.buffer) for array in array_derivatives(traced, "grad") if isinstance(array, Array)
        }
        for part in {area.part for area in self.footprint.writes} - {area.part for area in self.footprint.reads}:
            if part.number in arrays if part.kind == "array" else self.places[part].has_gradient:
                yield part.number if part.kind == "array" else self.places[part].key

    def bound(self, mode: Mode) -> BoundArtifact:
        if mode not in self._bounds:
            traced, device = in_mode(self._traced, mode), self._context.device
            times, before = self._context.timings.compilations[traced.program.name], device.compilations
            with LOCK, compiling(), times.loading.timing():
                self._bounds[mode] = bound_artifact(self._context, traced, self.owner)
            times.compilations += device.compilations - before
        return self._bounds[mode]

    def _place(self, part: Part) -> Place:
        if part not in self.places:
            traced = self._traced
            place = self.places[part] = place_in_tree(
                place_of(part, traced.program.trees), traced.allocations[part.tree]
            )
            place.has_gradient |= place.key in traced.program.derivatives
        return self.places[part]

    def place(self, part: Part, arrays: Sequence[Any]) -> Any:
        return arrays[part.number] if part.kind == "array" else self._place(part)

    def _with_derivatives(self, traced: Trace, wanted: Wanted) -> Trace:
        owners = {allocation.tree: allocation for allocation in traced.allocations}
        for leaf in traced.fields:
            if needs_twin(gradient_of(leaf, owners[leaf.node.tree])):
                self.twins.append(twin_of(leaf, owners[leaf.node.tree], "grad"))
        if not wanted.order:
            return traced
        derivatives: dict[Any, Any] = array_derivatives(traced, "grad")
        if wanted.only is not None:
            buffers = [param for param in traced.program.params if isinstance(param, Buffer)]
            derivatives = {one: grad for one, grad in derivatives.items() if buffers.index(one.buffer) in wanted.only}
        allocations = [twin.allocation for twin in self.twins]
        for leaf, grad in field_derivatives(traced, "grad").items():
            if wanted.only is None or leaf in wanted.only:
                derivatives[leaf] = (
                    twin_of(leaf, owners[leaf.node.tree], "grad").leaves[leaf] if needs_twin(grad) else grad._leaf
                )
                allocations.append(grad._allocation)
        traced = with_trees(traced, allocations, derivatives=derivatives)
        return self._with_duals(traced, owners) if wanted.order == 2 and derivatives else traced

    def _with_duals(self, traced: Trace, owners: dict[Tree, Allocation]) -> Trace:
        """The adjoint of a dual is the gradient, and that of the value itself is then the Hessian's product."""
        if traced.asker:
            text = "ti.svd, ti.sym_eig, a 3x3 ti.polar_decompose and queries of a mesh have no second derivative."
            raise located(TaichiCompilationError(text), traced.asker)
        duals, derivatives, params = dict[Any, Any](), dict[Any, Any](), list(traced.program.params)
        buffers = [param for param in params if isinstance(param, Buffer)]
        for place, gradient in traced.program.derivatives.items():
            if isinstance(place, Leaf):
                twins = [twin_of(place, owners[place.node.tree], role) for role in ("dual", "second")]
                self.spares += twins
                dual, second = (twin.leaves[place] for twin in twins)
            else:
                assert isinstance(place, Array)
                self.differentiated.append(buffers.index(place.buffer))
                dual, second = (replace(place, buffer=Buffer(place.name, 0, "argument")) for _ in range(2))  # type: ignore[assignment]
                for earlier in [one for one in duals if are_identical(one, place)]:
                    for own, other in ((dual, duals[earlier]), (second, derivatives[earlier])):
                        own.buffer.overlaps |= {other.buffer}  # type: ignore[attr-defined]
                        own.buffer.same_as = other.buffer.same_as or other.buffer  # type: ignore[attr-defined]
                params += [dual.buffer, second.buffer]  # type: ignore[attr-defined]
            duals[place], derivatives[place], derivatives[dual] = dual, second, gradient
        allocations = [twin.allocation for twin in self.spares]
        return with_trees(traced, allocations, duals=duals, derivatives=derivatives, params=params)


def variants_of(found: Specialisation, wanted: Wanted) -> Variants:
    if wanted not in found.variants:
        try:
            with LOCK, compiling():
                found.variants[wanted] = Variants(found, wanted)
        except TaichiCompilationError as error:
            raise error.with_traceback(None) from None
    return found.variants[wanted]
