"""The one way to a device's memory. The tape and the profiler read what passes through."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any

from .._devices.interface import Device
from .._devices.transfers import Mover
from .commands import BoundArtifact, Command, Launch, RandomSeeds
from .messages import Reports
from .recording import recording
from .timings import Timings

#: Held around every compilation, launch and transfer.
LOCK = threading.RLock()


class Stream:
    """Each command takes effect in the order in which it was submitted."""

    def __init__(self, device: Device, seed: int, profiler: Timings | None) -> None:
        self.device, self._profiler = device, profiler
        self.mover, self.reports, self.random = Mover(device), Reports(device), RandomSeeds(seed)

    def submit(self, command: Command) -> Any:
        with LOCK:
            if recording.recorder:
                recording.recorder.read(command)
            if self._profiler is None:
                return command.run(self)
            command.prepare(self)
            self._profiler.add(command, self.device.timed(functools.partial(command.execute, self)))
            return command.finish(self)

    def launch(self, bound: BoundArtifact, values: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        """Submits a `Launch`. If nothing records it, the object is not made, which saves a quarter of the time."""
        if not bound.is_plain or recording.recorder or self._profiler:
            return self.submit(Launch(bound, values, arguments))
        with LOCK:
            if bound.may_fail:
                self.reports.may_have_failed = True
            return bound.run(values)

    def report(self) -> None:
        """Print and raise what kernels have left."""
        if self.reports.may_have_failed or self.reports.may_have_printed:
            with LOCK:
                self.reports.report()

    def synchronize(self) -> None:
        with LOCK:
            self.device.synchronize()
            self.reports.report()

    def close(self) -> None:
        """Lets go of the memory that it keeps for itself."""
        self.mover, self.reports = Mover(self.device), Reports(self.device)
