"""A compiled kernel as plain data, which can be stored, and loaded for any fields of the same layout.

It refers to no live object. A tree is a number, which counts the trees of the traced program, and so is a node
within its tree.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from .._ir.dtypes import DType
from .._ir.nodes import OUTPUT, SCRATCH, STATUS, Buffer, Message, Program
from .._passes.autodiff.footprint import Footprint
from .._passes.profiling.descriptions import TaskDescription
from .._passes.stages import CompileWarning, Offer

#: What the source of a `BufferSlot` counts, if it is a number.
RUNTIME_BUFFERS = (SCRATCH, STATUS, OUTPUT)
Code = TypeVar("Code")


class TreePart(NamedTuple):
    """A buffer or a node."""

    tree: int
    number: int


class OwnBuffer(NamedTuple):
    """One that a stage has added, such as for partial sums. Each binding of the artifact gets its own."""

    size: int
    is_pool: bool


@dataclass(frozen=True)
class ParameterSlot:
    """What a launch supplies."""

    name: str
    #: None for a buffer.
    dtype: DType | None
    is_written: bool = False


@dataclass(frozen=True)
class BufferSlot:
    """What is bound once, before any launch."""

    name: str
    source: TreePart | OwnBuffer | int
    is_written: bool


@dataclass(frozen=True)
class Dispatch:
    """A task, as far as every device needs to know it."""

    kind: str
    #: A Python expression, in which `a0` is the first parameter. It only sizes a grid, so it need not be exact.
    iterations: str
    most_iterations: int
    is_bounded_on_device: bool
    #: As in `Task`. Both name nodes.
    refreshes: TreePart | None
    dirties: tuple[TreePart, ...]


@dataclass(frozen=True)
class Artifact(Generic[Code]):
    name: str
    parameters: tuple[ParameterSlot, ...]
    buffers: tuple[BufferSlot, ...]
    tasks: tuple[Dispatch, ...]
    code: Code
    #: Whether the last parameter is a u32 random seed.
    is_seeded: bool
    messages: tuple[Message, ...]
    #: The most words that one launch prints, on a GPU.
    most_printed: float
    warnings: tuple[CompileWarning, ...]
    offers: tuple[Offer, ...]
    #: Those that were printed, as a measure of its compilation's time.
    operations: int
    #: Of the kernel that it is the gradient of.
    footprint: Footprint | None
    #: For the profiler only: the position of the meter among the buffers, and a description of each task.
    meter: int | None = None
    descriptions: tuple[TaskDescription, ...] = ()

    def writes(self, buffer: Buffer) -> bool:
        """For one of `RUNTIME_BUFFERS`."""
        return any(slot.is_written and slot.source == RUNTIME_BUFFERS.index(buffer) for slot in self.buffers)


def parameter_names(program: Program) -> dict[object, str]:
    return {param: f"a{position}" for position, param in enumerate(program.params)}


def evaluator(expression: str, artifact: Artifact, **scope: object) -> Callable[..., int]:
    """Of an expression such as `Dispatch.iterations`. It takes a launch's values."""
    names = ", ".join(f"a{position}" for position in range(len(artifact.parameters)))
    return eval(f"lambda {names}: {expression}", scope)
