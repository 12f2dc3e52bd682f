"""A task as the stages of a GPU see it, and what tells one kind of GPU from another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..._analysis.runs import Run
from ..._ir.nodes import Address, Op, Region, Task
from ..._ir.target import Options
from ..stages import Compilation


@dataclass(eq=False)
class GpuTask(Task):
    block_size: int = 1
    #: Whether the threads of a block start each iteration together, because they share memory or barriers.
    in_step: bool = False
    #: Whether threads with no iteration go through the loop's body with the rest of their block.
    has_idle_threads: bool = False
    #: Whether any thread may take any iteration, so that the loop may be rewritten.
    may_remap: bool = False
    #: The arrays of which each block gets a copy in shared memory.
    private_copies: Sequence[Address] = ()
    #: How many cells of the original loop make an iteration, and the region that runs them in lockstep.
    cells: int = 1
    lockstep: Region | None = None
    #: The accesses that are made together, as one vector.
    wide: Mapping[Op, Run] = field(default_factory=dict)

    @property
    def launch_shape(self) -> str:
        if self.loop is None:
            return "one thread"
        cells = f", {self.cells} cells a thread" if self.cells > 1 else ""
        return f"grid-stride loop on {self._grid} of {self.block_size} threads{cells}"

    @property
    def _grid(self) -> str:
        return "blocks"


class VectorFinder(Protocol):
    """The accesses of a region that a GPU can make as one, for one task."""

    def anywhere(self, region: Region) -> dict[Op, Run]: ...

    def in_whole_iteration(self, region: Region) -> dict[Op, Run]:
        """Where the region is all that an iteration runs, has no call, and has aligned argument buffers."""


class GpuModel(ABC):
    are_arguments_aligned: bool
    has_subgroups: bool
    #: Whether each 32 consecutive threads are sure to be a subgroup.
    fills_warps_in_order = False
    #: The bytes of shared memory that a block's private copies may take.
    room_for_copies: int

    @abstractmethod
    def block_size(self, task: GpuTask, loop: Op, options: Options) -> int: ...

    @abstractmethod
    def vectors(self, body: Region) -> VectorFinder: ...

    @abstractmethod
    def vectorise(self, task: GpuTask, compilation: Compilation) -> GpuTask:
        """Chooses `wide`."""

    @abstractmethod
    def schedule(self, task: GpuTask, compilation: Compilation) -> GpuTask:
        """Settles the size of the grid, and all else that the printer needs to be told."""
