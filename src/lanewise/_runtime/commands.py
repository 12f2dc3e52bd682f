"""All that is done to a device's memory, as data. `Stream.submit` runs a command, and shows it to the stream's readers.

A command runs in three steps, so that the profiler can time the one that is the device's work.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from .._compiler.artifact import Artifact
from .._devices.interface import Device, Launcher, Memory, Values, serials
from .._devices.transfers import Mover, Slice
from .._ir.dtypes import Number
from .._ir.nodes import OUTPUT, STATUS, Choice, Program
from .messages import Reports
from .sequences import Token

#: A launch that waits: its kernel, its values, what keeps its arrays alive, and its token.
Queued = tuple["BoundArtifact", Values, Sequence[Any], Token]


class Queue(Protocol):
    def append(self, bound: BoundArtifact, values: Values, arguments: Sequence[Any], token: Token) -> None: ...

    def run_alone(self, bound: BoundArtifact, values: Values) -> None: ...

    def drain(self) -> None: ...


class Tunes(Protocol):
    #: The launches that it lets pass before it takes one.
    rest: int

    def run(self, bound: BoundArtifact, values: Values, token: Token) -> None: ...


class Resources(Protocol):
    """What a command may use of its stream."""

    device: Device
    mover: Mover
    reports: Reports
    random: RandomSeeds

    @property
    def queue(self) -> Queue: ...


class RandomSeeds:
    """All that `ti.random` keeps between launches. A checkpoint carries it."""

    def __init__(self, seed: int) -> None:
        self.seed, self.launches = seed, 0
        #: Whether the program gave that seed, which a checkpoint then leaves as it is.
        self.is_chosen = False

    def next(self) -> int:
        self.launches += 1
        return (self.seed * 0x632BE5AB + self.launches * 0x9E3779B9) & 0xFFFFFFFF


class Command:
    __slots__ = ()
    #: Only a launch that may wait in the queue has one.
    token: Token = None

    def prepare(self, stream: Resources) -> None:
        pass

    def execute(self, stream: Resources) -> None:
        raise NotImplementedError

    def finish(self, stream: Resources) -> Any:
        """Gives the command's result, if it has one."""

    def run(self, stream: Resources) -> Any:
        self.prepare(stream)
        self.execute(stream)
        return self.finish(stream)


@dataclass(eq=False, slots=True, weakref_slot=True)
class BoundArtifact:
    """An artifact, with the memory of each of its buffer slots."""

    artifact: Artifact
    memories: Sequence[Memory]
    launcher: Launcher
    #: Gives its `Specialisation`, for a tape or a capture.
    owner: Callable[[], Any]
    #: Reads the kernel's result.
    result: ReadScalars | None
    #: Whether errors are raised as soon as it has run.
    is_checked: bool
    #: Whether its launches may wait in the queue, as far as the options and the kernel go.
    may_wait: bool
    #: What it was compiled from, if it may be fused or tuned.
    trace: Program | None
    may_fuse: bool
    #: Until all of its offers have been timed.
    tuner: Tunes | None
    run: Callable[[Values], None] = field(init=False)
    #: A number that is its alone, and those of its memories.
    serial: int = field(init=False)
    serials: frozenset[int] = field(init=False)
    #: For each of a launch's arrays, whether it is written.
    writes: list[bool] = field(init=False)
    prints: bool = field(init=False)
    may_fail: bool = field(init=False)
    #: Whether a launch needs nothing around `run` but its result.
    is_bare: bool = field(init=False)
    #: How many more launches with this token are too brief to go through the queue.
    unwatched: int = 0
    unwatched_token: Token = None
    #: Whether its specialisation has been dropped.
    is_released: bool = False

    def __post_init__(self) -> None:
        self.run, self.serial = self.launcher.run, next(serials)
        self.serials = frozenset([memory.serial for memory in self.memories])
        self.writes = [slot.is_written for slot in self.artifact.parameters if slot.dtype is None]
        self.prints, self.may_fail = self.artifact.writes(OUTPUT), self.artifact.writes(STATUS)
        self.may_wait &= self.launcher.may_wait and not (self.prints or self.is_checked)
        self.is_bare = not (self.prints or self.artifact.is_seeded or self.is_checked)

    @property
    def choices(self) -> tuple[tuple[int, Choice], ...]:
        return self.trace.choices if self.trace else ()


class Launch(Command):
    __slots__ = ("arguments", "bound", "token", "values")

    def __init__(self, bound: BoundArtifact, values: Values, arguments: Sequence[Any], token: Token = None) -> None:
        """`values` has one for each of the artifact's parameters but the seed.

        `arguments` are the call's own, and then views that keep the memory of its arrays alive until it has run.
        """
        self.bound, self.values, self.arguments, self.token = bound, values, arguments, token

    def prepare(self, stream: Resources) -> None:
        # The flag comes first, so that an interrupt cannot leave a message unread.
        bound = self.bound
        if bound.prints:
            stream.reports.expect_output(bound.artifact.most_printed)
        if bound.artifact.is_seeded:
            self.values += (stream.random.next(),)

    def execute(self, stream: Resources) -> None:
        if self.token is None:
            stream.queue.run_alone(self.bound, self.values)
        else:
            stream.queue.append(self.bound, self.values, self.arguments, self.token)

    def finish(self, stream: Resources) -> Any:
        bound = self.bound
        if bound.result:
            stream.queue.drain()
            return bound.result.run(stream)
        if bound.is_checked:
            stream.reports.report()
        elif bound.prints and stream.reports.is_on_host:
            stream.reports.flush()
        return None


@dataclass(eq=False, slots=True)
class Copy(Command):
    target: Slice
    source: Slice

    def execute(self, stream: Resources) -> None:
        stream.mover.copy(self.target, self.source)


@dataclass(eq=False, slots=True)
class Fill(Command):
    target: Slice
    #: The values along the slice's last axis.
    element: np.ndarray

    def execute(self, stream: Resources) -> None:
        stream.mover.fill(self.target, self.element)


@dataclass(eq=False, slots=True)
class Write(Command):
    target: Slice
    data: np.ndarray

    def execute(self, stream: Resources) -> None:
        stream.mover.write(self.target, self.data)


@dataclass(eq=False, slots=True)
class Read(Command):
    source: Slice
    into: np.ndarray
    #: Whether what kernels have printed or raised comes first.
    reports: bool = True

    def prepare(self, stream: Resources) -> None:
        if self.reports:
            stream.reports.report()

    def execute(self, stream: Resources) -> None:
        stream.mover.read(self.source, self.into)


@dataclass(eq=False, slots=True)
class WriteScalars(Command):
    """Of one element. A loop in Python may visit many, so this and the next take no NumPy array on the host."""

    memory: Memory
    offset: int
    layout: struct.Struct
    values: Sequence[Number]

    def execute(self, stream: Resources) -> None:
        if self.memory.host is None:
            self.memory.write(self.offset, np.frombuffer(self.layout.pack(*self.values), np.uint8))
        else:
            self.layout.pack_into(self.memory.host, self.offset, *self.values)  # type: ignore[arg-type]

    run = execute


@dataclass(eq=False, slots=True)
class Assignment(Command):
    """A write from Python to a dense field or an ndarray, with what a tape or forward mode has to know of it."""

    write: Command
    #: The ndarray, or the scalar fields that lie side by side.
    target: Any
    #: Its coordinates, counted from 0. Along the axes that it leaves out, all are written.
    cell: tuple[int, ...]

    def execute(self, stream: Resources) -> None:
        self.write.execute(stream)


@dataclass(eq=False, slots=True)
class ReadScalars(Command):
    memory: Memory
    offset: int
    layout: struct.Struct
    #: Makes the result of the tuple of scalars.
    convert: Callable[[tuple[Any, ...]], Any] = list
    _result: Any = None

    def execute(self, stream: Resources) -> None:
        self._result = self.run(stream)

    def finish(self, stream: Resources) -> Any:
        return self._result

    def run(self, stream: Resources) -> Any:
        reports, memory = stream.reports, self.memory
        if memory.host is not None:
            if reports.may_have_failed or reports.may_have_printed:
                reports.report()
            return self.convert(self.layout.unpack_from(memory.host, self.offset))  # type: ignore[arg-type]
        data, is_clear = stream.device.peek(memory, self.offset, self.layout.size, reports.status_in_doubt)
        if is_clear:
            reports.may_have_failed = False
        reports.report()
        return self.convert(self.layout.unpack(data))
