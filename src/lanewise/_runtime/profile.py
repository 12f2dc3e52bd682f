"""What `kernel_profiler=True` records of the commands that pass through the stream."""

from __future__ import annotations

import itertools
import threading
import time
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from .._devices.interface import Device
from .._devices.timeline import Span, on_host_clock
from .._passes.profiling.meter import WORDS
from .commands import Assignment, BoundArtifact, Command, Launch, Read, ReadScalars, Resources, WriteScalars
from .timings import Tally

#: The commands that are remembered one by one, so that a long run stays in flat memory.
MOST_TRACED = 100_000


class KernelRecord:
    """Of one specialisation. It outlives the kernel, and keeps none of its fields alive."""

    def __init__(self, bound: BoundArtifact, number: int) -> None:
        artifact = bound.artifact
        assert artifact.meter is not None
        self.name, self.descriptions, self.meter = artifact.name, artifact.descriptions, bound.memories[artifact.meter]
        #: Its place among those of the same name, from 1, and what it was specialised for.
        self.number, self.arguments = number, owner.arguments if (owner := bound.owner()) else ""
        self.tasks = [Tally() for _ in artifact.tasks]

    def counts(self) -> list[list[int]]:
        """The words of the meter, for each task."""
        self.meter.read(0, data := np.empty(self.meter.size, np.uint8))
        return data.view(np.uint64).reshape(-1, WORDS).tolist()

    def clear(self) -> None:
        self.tasks = [Tally() for _ in self.tasks]
        self.meter.write(0, np.zeros(self.meter.size, np.uint8))


@dataclass(slots=True)
class Event:
    """One command."""

    #: The kernel, or the kind of transfer.
    subject: KernelRecord | str
    thread: threading.Thread
    #: On the host's clock.
    called: float
    returned: float = 0.0
    #: Whether its spans are on that clock too.
    is_on_host_clock: bool = False
    #: The numbers of its spans, one after another, which take far less memory than tuples.
    numbers: array[float] | None = None

    @property
    def spans(self) -> Iterator[Span]:
        numbers = iter(self.numbers or ())
        return ((int(task), begin, end) for task, begin, end in zip(numbers, numbers, numbers))

    @property
    def seconds(self) -> float:
        return sum((end - begin for _, begin, end in self.spans), 0.0)


class Profile:
    """Its callers hold the lock. What it has is complete only after `settle`."""

    def __init__(self, device: Device) -> None:
        self._device, self._timeline = device, device.open_timeline()
        self._known: WeakKeyDictionary[BoundArtifact, KernelRecord] = WeakKeyDictionary()
        self._namesakes: Counter[str] = Counter()
        #: Whether the program has asked for a report, a query or a trace.
        self.was_read = False
        #: When it was started or cleared.
        self.since = time.perf_counter()
        #: Those that have been launched since then.
        self.kernels: dict[KernelRecord, None] = {}
        #: By the kernel's name, and by the kind of command.
        self.launches: dict[str, Tally] = defaultdict(Tally)
        self.transfers: dict[str, Tally] = defaultdict(Tally)
        self.events: deque[Event] = deque(maxlen=MOST_TRACED)

    def execute(self, command: Command, stream: Resources) -> None:
        run, timeline = partial(command.execute, stream), self._timeline
        command = command.write if isinstance(command, Assignment) else command
        event = Event(self._subject_of(command), threading.current_thread(), time.perf_counter())
        report = partial(self._add, event)
        if isinstance(event.subject, KernelRecord):
            timeline.launch(run, event.subject.meter.host, report)
        elif isinstance(command, Read | ReadScalars | WriteScalars):
            if not isinstance(command, WriteScalars):  # a read waits anyway, and that is the kernels' time
                self._device.synchronize()
            event.is_on_host_clock = True
            on_host_clock(run, report)
        else:
            timeline.transfer(run, report)
        event.returned = time.perf_counter()
        self.events.append(event)

    def _subject_of(self, command: Command) -> KernelRecord | str:
        if not isinstance(command, Launch):
            return type(command).__name__.removesuffix("Scalars").lower()
        bound = command.bound
        if (record := self._known.get(bound)) is None:
            self._namesakes[bound.artifact.name] += 1
            record = self._known[bound] = KernelRecord(bound, self._namesakes[bound.artifact.name])
        self.kernels[record] = None
        return record

    def _add(self, event: Event, spans: list[Span]) -> None:
        event.numbers, subject = array("d", itertools.chain(*spans)), event.subject
        if isinstance(subject, str):
            self.transfers[subject].add(spans[0][2] - spans[0][1])
            return
        total = 0.0
        for task, begin, end in spans:
            subject.tasks[task].add(end - begin)
            total += end - begin
        self.launches[subject.name].add(total)

    def settle(self) -> None:
        """Waits for the device."""
        self._device.synchronize()
        self._timeline.settle()

    def clear(self) -> None:
        self.settle()
        for record in self.kernels:
            record.clear()
        for one in (self.kernels, self.launches, self.transfers, self.events):
            one.clear()
        self.since = time.perf_counter()
