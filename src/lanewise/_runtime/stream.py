"""The one way to a device's memory. The tape and the profiler read what passes through."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from .._devices.interface import Device, Memory, Values
from .._devices.transfers import Mover
from .commands import Assignment, BoundArtifact, Command, Launch, RandomSeeds
from .fusions import Binder, Fusions
from .lock import LOCK
from .messages import Reports
from .profile import Profile
from .queue import LaunchQueue
from .recording import recording
from .replays import Replays
from .sequences import Token


class Stream:
    """Each command takes effect in the order in which it was submitted."""

    def __init__(self, device: Device, seed: int, profiler: Profile | None, bind: Binder) -> None:
        self.device, self._profiler = device, profiler
        self.mover, self.reports, self.random = Mover(device), Reports(device), RandomSeeds(seed)
        self.queue = LaunchQueue(device, self.reports, Replays(device, self.reports, Fusions(device, bind)))
        #: How many threads are capturing a function.
        self.captures = 0
        #: The fields and ndarrays that Python can write without our knowledge, for as long as each key lives.
        self.viewed: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()

    def submit(self, command: Command) -> Any:
        with LOCK:
            if self.captures and recording.capturer:
                return recording.capturer.submit(command)
            if (recorder := recording.recorder) and isinstance(command, Launch | Assignment):
                recording.recorder = None
                try:
                    return recorder.take(command)
                finally:
                    recording.recorder = recorder
            if self.queue.is_busy and command.token is None:
                self.queue.drain()
            if self._profiler is None:
                return command.run(self)
            command.prepare(self)
            self._profiler.execute(command, self)
            return command.finish(self)

    def launch(self, bound: BoundArtifact, values: Values, arguments: Sequence[Any], token: Token) -> Any:
        """Submits a `Launch`. If nothing records it, the object is not made, which saves a quarter of the time."""
        if not bound.is_bare or recording.recorder or self.captures:
            return self.submit(Launch(bound, values, arguments, token))
        with LOCK:
            queue = self.queue
            if bound.unwatched and not queue.is_busy and bound.unwatched_token == token:
                bound.unwatched -= 1
                if bound.may_fail:
                    self.reports.may_have_failed = True
                bound.run(values)
            else:
                queue.append(bound, values, arguments, token)
            if not bound.result:
                return None
            if queue.is_busy:
                queue.drain()
            return bound.result.run(self)

    def launch_at_once(self, bound: BoundArtifact, values: Values, arguments: Sequence[Any], _: Token) -> Any:
        """As `launch`, for one that may not wait."""
        if not bound.is_bare or recording.recorder or self.captures or self._profiler:
            return self.submit(Launch(bound, values, arguments))
        with LOCK:
            if self.queue.is_busy:
                self.queue.drain()
            self.queue.run_alone(bound, values)
            return bound.result and bound.result.run(self)

    def lend(self, memory: Memory, holder: object, viewed: object) -> None:
        """Another library gets a view of a field or an ndarray, which lasts as long as `holder`."""
        with LOCK:
            if recording.capturer:
                recording.capturer.refuse("make a view of a field or an ndarray")
            self.report()
            self.queue.lend(memory, holder)
            if viewed is not None:
                self.viewed[holder] = weakref.ref(viewed)
                if recording.recorder:
                    recording.recorder.watch(viewed)

    def report(self) -> None:
        """Print and raise what kernels have left."""
        if self.queue.is_busy or self.reports.may_have_failed or self.reports.may_have_printed:
            with LOCK:
                self.queue.drain()
                self.reports.report()

    def synchronize(self) -> None:
        with LOCK:
            self.queue.drain()
            self.device.synchronize()
            self.reports.report()

    def close(self) -> None:
        """Lets go of the memory that it keeps for itself."""
        self.queue.close()
        self.mover, self._profiler = Mover(self.device), None
        self.reports.close()
