"""A thread that starts work which has waited for some milliseconds, because Python is busy with something else."""

from __future__ import annotations

import os
import threading
import time
import weakref
from typing import Protocol

from .lock import LOCK

#: In seconds. Work starts after one to two of these. A shorter one would take the GIL from the program more often.
TICK = 0.005
#: The thread ends after this many ticks with nothing to start.
_IDLE_TICKS = 100


class HoldsWork(Protocol):
    def held_work(self) -> object: ...

    def start_held_work(self) -> None: ...


class Starter:
    def __init__(self, holder: HoldsWork) -> None:
        self._holder, self.is_awake, self._thread = weakref.ref(holder), False, None
        _starters.add(self)

    def wake(self) -> bool:
        """Whether it could. The caller holds the lock."""
        if _is_exiting:
            return False
        thread = threading.Thread(target=self._watch, name="lanewise starter", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the system allows no more threads
            return False
        self.is_awake = True
        return True

    def _watch(self) -> None:
        seen, idle = 0, 0
        while not _is_exiting:
            time.sleep(TICK)
            earlier, seen = seen, self._held()
            idle = 0 if seen else idle + 1
            if ((seen and seen == earlier) or idle > _IDLE_TICKS) and LOCK.acquire(blocking=False):
                try:
                    if not self._act(seen):
                        return
                finally:
                    LOCK.release()

    def _held(self) -> int:
        """A number, since the work itself would keep memory alive."""
        holder = self._holder()
        return id(work) if holder and (work := holder.held_work()) else 0

    def _act(self, seen: int) -> bool:
        """Whether to go on."""
        holder, held = self._holder(), self._held()
        if _is_exiting or holder is None or not (held or seen):
            self.is_awake = False
        elif held == seen:
            holder.start_held_work()
        return self.is_awake


_starters: weakref.WeakSet[Starter] = weakref.WeakSet()
_is_exiting = False


def stop_starters() -> None:
    """At exit, where Python would end a thread that holds the lock. From now on no launch waits."""
    global _is_exiting
    _is_exiting = True
    _fall_asleep()


def _fall_asleep() -> None:
    for starter in _starters:
        starter.is_awake = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_fall_asleep)
