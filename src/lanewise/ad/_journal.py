"""Keeps what a tape's steps overwrite and their gradients need, within a budget, and undoes the steps.

At first each step saves the needed cells that it is about to overwrite. Past a share of the budget, the steps are
gathered in stretches. A stretch has only a checkpoint, of each cell as it was before its first write there. On the way
back it is run again from that, with a journal of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Reversible, Sequence
from typing import Any

from .._devices.interface import Memory
from .._kernel.footprints import WHOLE, Box
from .._system.interrupts import uninterrupted
from ._foreign import ForeignArray, Piece, Snapshot
from ._needs import Needs
from ._places import Place, Saved, Store
from ._twins import Twin
from ._variants import Areas

#: Without a budget from the program: the budget, and what is saved before the first stretch. Each is so many bytes,
#: or so many times the most that a step has saved.
_BUDGET, _FIRST_PART = (1 << 30, 64), (32 << 20, 8)
_SHORTEST_STRETCH = 16 << 20
#: With fewer, the time would grow with the square of the steps.
_FEWEST_CHECKPOINTS = 4


class Step:
    __slots__ = ()

    def forward(self, journal: Journal) -> Any:
        """Runs, for the first time or again."""
        raise NotImplementedError

    def backward(self, kept: Kept, sweep: Sweep) -> None:
        """Leaves memory as the step found it, as far as earlier steps need that."""
        raise NotImplementedError


class Kept:
    """For one step."""

    __slots__ = ("saves", "snapshots")

    def __init__(self) -> None:
        self.saves: list[Saved] = []
        self.snapshots: list[Snapshot] = []


class Checkpoint:
    """Each cell as it was when this was first told of it."""

    def __init__(self, store: Store) -> None:
        self._store, self.size = store, 0
        self.saves: dict[tuple[Place, Box], Saved] = {}

    def cover(self, place: Place, box: Box) -> None:
        key = (place.branch, WHOLE) if place.branch else (place, box)
        if key not in self.saves:
            self.saves[key] = saved = place.save(box, self._store)
            self.size += saved.size

    def absorb(self, later: Checkpoint) -> None:
        self.saves |= {key: saved for key, saved in later.saves.items() if key not in self.saves}
        self.size = sum(saved.size for saved in self.saves.values())


class _Stretch:
    def __init__(self, store: Store) -> None:
        self.steps, self.checkpoint = list[Step](), Checkpoint(store)
        #: The bytes that its steps would have saved.
        self.cost = 0
        #: What Python had put in other libraries' arrays before a launch.
        self.inputs: dict[Step, list[Snapshot]] = {}
        #: The gradients that its steps write, as a kernel that clears a grid may.
        self.adjoints: set[tuple[Place, Box]] = set()

    def absorb(self, later: _Stretch) -> None:
        self.steps += later.steps
        self.checkpoint.absorb(later.checkpoint)
        self.cost += later.cost
        self.inputs |= later.inputs
        self.adjoints |= later.adjoints


class Journal:
    def __init__(self, store: Store, budget: float | None, first_part: float | None = None) -> None:
        """`first_part` is the bytes that it saves before the first stretch. It follows from the budget by default."""
        self.store, self.stream, self._given, self._first_part = store, store.stream, budget, first_part
        self._steps: list[tuple[Step, Kept | None]] = []
        self._stretches: list[_Stretch] = []
        self._needs: dict[Place, Needs] = {}
        self._kept: Kept | None = None
        #: The bytes of the first part's saves, of the checkpoints, and of the most that one step has saved.
        self._saved = self._checkpoints = self._largest = self._before_step = 0
        self._merges, self._incompressible = 0, 0
        #: The latest snapshot of each piece, and what the stretch's steps have left in each array.
        self._latest: dict[Hashable, Snapshot] = {}
        self._left: dict[ForeignArray, dict[Hashable, Snapshot]] = {}
        #: While steps are run again.
        self.sweep: Sweep | None = None
        self._inputs: dict[Step, list[Snapshot]] = {}
        #: The gradients whose values steps have read for their own gradients.
        self.needed_adjoints: set[Place] = set()

    @property
    def size(self) -> int:
        return self._saved + self._checkpoints + (self._stretches[-1].checkpoint.size if self._stretches else 0)

    @property
    def may_repeat(self) -> bool:
        """Whether the step that is running may be run again."""
        return bool(self._stretches)

    @property
    def _budget(self) -> float:
        return max(_BUDGET[0], _BUDGET[1] * self._largest) if self._given is None else self._given

    # The way there

    def add(self, step: Step) -> Any:
        self.begin()
        result = step.forward(self)
        self.end(step)
        return result

    def begin(self) -> None:
        if self._stretches:
            # With stretches as large as all the checkpoints, memory grows with the square root of the steps.
            if (
                self._stretches[-1].cost
                > min(max(_SHORTEST_STRETCH, self._checkpoints), self._budget / 4) * 2**self._merges
            ):
                self._begin_stretch()
        elif self._saved or self._first_part is not None:
            limit = max(_FIRST_PART[0], _FIRST_PART[1] * self._largest) if self._given is None else self._given / 2
            if self._saved > (limit if self._first_part is None else self._first_part):
                self._begin_stretch()

    def end(self, step: Step) -> None:
        if self._stretches:
            self._stretches[-1].steps.append(step)
            return
        self._steps.append((step, self._kept))
        if self._kept:
            self._largest, self._before_step, self._kept = (
                max(self._largest, self._saved - self._before_step),
                self._saved,
                None,
            )

    def _begin_stretch(self) -> None:
        stretches = self._stretches
        self._checkpoints = sum(stretch.checkpoint.size for stretch in stretches)
        if len(stretches) >= _FEWEST_CHECKPOINTS and self._checkpoints > max(self._budget / 4, self._incompressible):
            for earlier, later in zip(stretches[::2], stretches[1::2]):
                earlier.absorb(later)
            del stretches[1::2]
            self._merges, self._checkpoints = self._merges + 1, sum(stretch.checkpoint.size for stretch in stretches)
            self._incompressible = self._checkpoints * 3 // 2  # as the rows of a time axis are
        stretches.append(_Stretch(self.store))
        self._needs, self._left = {}, {}

    def need(self, areas: Areas) -> None:
        """The way back needs what these cells hold now."""
        for place, box in areas:
            if (needs := self._needs.get(place)) is None:
                needs = self._needs[place] = Needs(place.time)
                if place.is_adjoint:
                    self.needed_adjoints.add(place)
            needs.add(box)

    def overwrite(self, areas: Areas) -> None:
        """These cells are about to change."""
        stretch = self._stretches[-1] if self._stretches else None
        for place, box in areas:
            if stretch and place.is_adjoint:
                stretch.adjoints.add((place, box))
            elif stretch:
                stretch.checkpoint.cover(place, box)
            if (needs := self._needs.get(place)) and (needed := needs.take(box)):
                if place.branch:
                    self._needs = {one: own for one, own in self._needs.items() if one.branch is not place.branch}
                if stretch:
                    stretch.cost += place.size_of(needed)
                else:
                    self._keep().saves.append(saved := place.save(needed, self.store))
                    self._saved += saved.size

    @property
    def saves(self) -> Sequence[Saved]:
        """Those of the step that is running."""
        return self._kept.saves if self._kept else ()

    def _keep(self) -> Kept:
        self._kept = self._kept or Kept()
        return self._kept

    # Other libraries' arrays

    def _snapshot(self, piece: Piece) -> tuple[Snapshot, int]:
        """With the bytes that it has added."""
        if (latest := self._latest.get(piece.key)) and latest.is_current:
            return latest, 0
        self._latest[piece.key] = latest = Snapshot(piece)
        return latest, piece.array.nbytes

    def need_foreign(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            snapshot, size = self._snapshot(piece)
            if self._stretches:
                self._stretches[-1].cost += size
            else:
                self._keep().snapshots.append(snapshot)
                self._saved += size

    def before_foreign(self, step: Step, pieces: Iterable[Piece]) -> None:
        """A launch is about to read or write these."""
        if self.sweep:
            self.sweep.show(self._inputs.get(step, ()))
        for piece in pieces if self._stretches else ():
            left = self._left.setdefault(piece.whole, {})
            if piece.key not in left or not left[piece.key].is_current:
                left[piece.key] = self._snapshot(piece)[0]
                self._stretches[-1].inputs.setdefault(step, []).append(left[piece.key])

    def after_foreign(self, written: Sequence[Piece]) -> None:
        if self._stretches:
            self._left |= {piece.whole: {} for piece in written}
            for piece in written:
                self._left[piece.whole][piece.key] = self._snapshot(piece)[0]

    # The way back

    def seal(self, places: Iterable[Place]) -> Checkpoint:
        """What the way back needs of the present state, if it is to start later. The steps have touched `places`."""
        checkpoint = Checkpoint(self.store)
        for place in places:
            needs = self._needs.get(place)
            if not place.is_adjoint and (box := WHOLE if self._stretches else needs and needs.take(WHOLE)):
                checkpoint.cover(place, box)
        return checkpoint

    def undo(self, sweep: Sweep, held: int = 0) -> None:
        """`held` is the bytes of the journals around it."""
        sweep.peak = max(sweep.peak, held + self.size)
        room = max(self._budget - self.size, self._budget / 4)
        for stretch in reversed(self._stretches):
            fits = stretch.cost <= room or len(stretch.steps) == 1
            inner = Journal(self.store, room, math.inf if fits else 0)
            sweep.restore(stretch.checkpoint.saves.values())
            inner._repeat(stretch, sweep)
            inner.undo(sweep, held + self.size)
            del inner
            sweep.restore(stretch.checkpoint.saves.values())
        nothing = Kept()
        for step, kept in reversed(self._steps):
            step.backward(kept or nothing, sweep)
            sweep.count_step()

    def _repeat(self, stretch: _Stretch, sweep: Sweep) -> None:
        self.sweep, self._inputs = sweep, stretch.inputs
        adjoints = [place.save(box, self.store) for place, box in stretch.adjoints]
        for step in stretch.steps:
            self.add(step)
        for saved in adjoints:
            saved.restore(self.stream)

    def rewind(self, sweep: Sweep) -> None:
        """To the start, for a journal that is all stretches."""
        for stretch in reversed(self._stretches):
            sweep.restore(stretch.checkpoint.saves.values())

    def run_again(self, sweep: Sweep) -> None:
        """From the start, for such a journal."""
        for stretch in self._stretches:
            Journal(self.store, math.inf, math.inf)._repeat(stretch, sweep)

    def __len__(self) -> int:
        return len(self._steps) + sum(len(stretch.steps) for stretch in self._stretches)


class Sweep:
    """One way back. At its end, all but the gradients is as it was at its start."""

    def __init__(self, store: Store, twins: Collection[Twin], count_step: Callable[[], object]) -> None:
        self.store, self.stream, self.twins, self.count_step = store, store.stream, twins, count_step
        self._end, self._foreign = Checkpoint(store), dict[Hashable, Snapshot]()
        self._random = self.stream.random.seed, self.stream.random.launches
        #: The most bytes that the journals have held.
        self.peak = 0
        self.log: Memory | None = None

    def protect(self, areas: Areas) -> None:
        for place, box in areas:
            self._end.cover(place, box)

    def protect_foreign(self, piece: Piece) -> None:
        if piece.key not in self._foreign:
            self._foreign[piece.key] = Snapshot(piece)

    def restore(self, saves: Reversible[Saved]) -> None:
        for saved in reversed(saves):
            self._end.cover(saved.place, saved.box)
            saved.restore(self.stream)

    def show(self, snapshots: Iterable[Snapshot]) -> None:
        for snapshot in snapshots:
            self.protect_foreign(snapshot.piece)
            snapshot.restore()

    @uninterrupted
    def close(self) -> None:
        for snapshot in reversed(self._foreign.values()):
            snapshot.restore()
        for saved in reversed(self._end.saves.values()):
            saved.restore(self.stream)
        self.stream.random.seed, self.stream.random.launches = self._random
