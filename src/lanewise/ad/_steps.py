"""The plain steps of a tape: a launch, and a write from Python."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from .._devices.interface import Values
from .._errors import TaichiRuntimeError
from .._passes.autodiff.logs import MOST_WORDS
from .._runtime.arrays import ArrayView
from .._runtime.commands import BoundArtifact, Command, ReadScalars, Write
from .._runtime.staging import launch_with_arrays
from .._runtime.stream import Stream
from ._foreign import ForeignArray, Piece
from ._journal import Journal, Kept, Step, Sweep
from ._places import Place
from ._variants import Areas, Variants

_FIRST_LOG = 1 << 16


class LaunchStep(Step):
    __slots__ = ("_random", "arrays", "has_foreign", "values", "variants", "views")

    def __init__(self, variants: Variants, values: Values, views: Sequence[ArrayView], arrays: Sequence[Any]) -> None:
        """`arrays` has a `Place` or a `ForeignArray` for each view."""
        self.variants, self.values, self.views, self.arrays = variants, values, views, arrays
        self.has_foreign = bool(arrays) and ForeignArray in map(type, arrays)
        self._random: tuple[int, int] | None = None

    def accesses(self) -> tuple[Areas, ...]:
        """What it reads, and what it writes."""
        return self.variants.accesses(self.arrays, *self.values)

    def inputs(self) -> Areas:
        return self.variants.inputs(self.arrays, *self.values)[0]

    def forward(self, journal: Journal) -> Any:
        variants = self.variants
        if self.has_foreign:
            journal.before_foreign(self, (piece for areas in self.accesses() for piece in pieces_of(areas)))
        before, writes, after = variants.areas(self.arrays, *self.values)
        if self.has_foreign:
            journal.need_foreign(pieces_of(before))
            foreign = list(pieces_of(writes)), list(pieces_of(after))
            before, writes, after = map(own_areas, (before, writes, after))
        journal.need(before)
        journal.overwrite(writes)
        is_repeated = journal.may_repeat or journal.sweep
        bound = variants.bound("ordered") if variants.footprint.shows_order and is_repeated else variants.forward
        if journal.sweep and bound.prints:
            journal.stream.report()
            with contextlib.redirect_stdout(io.StringIO()):
                result = self._launch(journal.stream, bound)
                journal.stream.report()
        else:
            result = self._launch(journal.stream, bound)
        journal.need(after)
        if self.has_foreign:
            journal.after_foreign(foreign[0])
            journal.need_foreign(foreign[1])
        return result

    def _launch(self, stream: Stream, bound: BoundArtifact, *extra: Any) -> Any:
        if bound.artifact.is_seeded:
            self._random = self._random or (stream.random.seed, stream.random.launches)
            stream.random.seed, stream.random.launches = self._random
        if extra or self.has_foreign or not bound.may_wait:
            return launch_with_arrays(stream, bound, (*self.values, *extra), self.views, None)
        serials = [view.serial for view in self.views]
        if None in serials:
            return launch_with_arrays(stream, bound, self.values, self.views, None)
        return stream.launch(bound, self.values, self.views, (bound.serial, *serials) if serials else bound.serial)

    def backward(self, kept: Kept, sweep: Sweep) -> None:
        variants, saves = self.variants, kept.saves
        if variants.gradient and not (saves or kept.snapshots or variants.footprint.has_log):
            self._launch(sweep.stream, variants.gradient)
        elif variants.gradient:
            at_entry = [variants.place(part, self.arrays) for part in variants.footprint.at_entry]
            units = {getattr(place, "branch", None) or place for place in at_entry}
            log = self._fill_log(kept, sweep) if variants.footprint.has_log else ()
            sweep.show([one for one in kept.snapshots if not log or one.piece.whole in units])
            sweep.restore([saved for saved in saves if saved.place in units])
            self._launch(sweep.stream, variants.gradient, *log)
            saves = [saved for saved in saves if saved.place not in units]
        if saves:
            sweep.restore(saves)

    def _fill_log(self, kept: Kept, sweep: Sweep) -> tuple[Any, int]:
        stream, words = sweep.stream, _FIRST_LOG
        while True:
            if sweep.log is None or sweep.log.size < 4 * words:
                if words > min(MOST_WORDS, stream.device.target.capabilities.max_buffer_size // 4):
                    raise TaichiRuntimeError(
                        f"The gradient of {self.variants.forward.artifact.name} needs more of the values that it "
                        "overwrites than one buffer holds. Split it into kernels that do less each."
                    )
                sweep.log = None
                sweep.log = stream.device.allocate(4 * words)
            sweep.show(kept.snapshots)
            sweep.restore(kept.saves)
            writes = self.accesses()[1]
            for piece in pieces_of(writes):
                sweep.protect_foreign(piece)
            adjoints = [place.save(box, sweep.store) for place, box in own_areas(writes) if place.is_adjoint]
            sweep.protect([area for area in own_areas(writes) if not area[0].is_adjoint])
            log = sweep.log.handle, min(sweep.log.size // 4, MOST_WORDS)
            self._launch(stream, self.variants.bound("recording"), *log)
            for saved in adjoints:
                saved.restore(stream)
            (wanted,) = stream.submit(ReadScalars(sweep.log, 0, struct.Struct("i")))
            if wanted <= log[1]:
                return log
            words = max(
                wanted, min(wanted * 5 // 4, stream.device.target.capabilities.max_buffer_size // 4, MOST_WORDS)
            )


def own_areas(areas: Areas) -> Areas:
    return [area for area in areas if isinstance(area[0], Place)]


def pieces_of(areas: Areas) -> Iterator[Piece]:
    pieces = (array.piece(box) for array, box in areas if type(array) is ForeignArray and not array.is_constant)
    return (piece for piece in pieces if piece.array.size)


class WriteStep(Step):
    """What Python writes is a constant, so no gradient passes on to what the cells held before."""

    def __init__(self, writes: list[Command], areas: Areas, cuts: Sequence[Command]) -> None:
        self._writes, self._areas, self.cuts = writes, areas, cuts

    def accesses(self) -> tuple[Areas, ...]:
        return (), self._areas

    def inputs(self) -> Areas:
        return ()

    def forward(self, journal: Journal) -> None:
        journal.overwrite(self._areas)
        for write in self._writes:
            journal.stream.submit(write)
        if not journal.sweep:  # the program may go on to change its array
            writes = self._writes if journal.may_repeat else []
            self._writes = [Write(one.target, one.data.copy()) if isinstance(one, Write) else one for one in writes]

    def backward(self, kept: Kept, sweep: Sweep) -> None:
        for cut in self.cuts:
            sweep.stream.submit(cut)
        sweep.restore(kept.saves)
