"""Several launches in one native call, during which the workers stay awake."""

from __future__ import annotations

import struct
import time
from collections.abc import Sequence

from ..._passes.cpu.schedule import SCALE_UNIT
from ..interface import Values
from .executable import CpuExecutable, CpuLauncher
from .tuning import Limits, search


class CpuBatch:
    def __init__(self, launchers: Sequence[CpuLauncher]) -> None:
        executables = list(dict.fromkeys(launcher.executable for launcher in launchers))
        pool, stack_use = executables[0].pool, max(one.artifact.code.stack_use for one in executables)
        self._run_all = pool.caller(pool.run_all, stack_use)
        self._stop_flag = pool.watcher.flag
        self._arenas = [(arena, one.artifact.name) for one in executables for arena in one.arenas]
        self._records = records = _Records(launchers, executables)
        self._search = search(records.limits, len(launchers), records.update)
        #: The runs until the search wants the time of one.
        self._rest = next(self._search) if records.loops else -1

    def __call__(self, values: Sequence[Values]) -> None:
        records = [pack(before, *own, after) for (pack, before, after), own in zip(self._records.parts, values)]
        table = b"".join([*records, bytes(8)])
        self._stop_flag.value = 0  # Ctrl-C may have stopped an earlier launch
        if self._rest:
            self._rest -= 1
            self._run_all(table)
        else:
            begin = time.perf_counter()
            self._run_all(table)
            self._records.latest = values
            self._rest = self._search.send(time.perf_counter() - begin)
        for arena, name in self._arenas:
            if arena.refused:
                arena.report_refusal(name)


class _Records:
    """Of the table that `lanewise_run_all` takes: a function, the record's size, and the function's arguments."""

    def __init__(self, launchers: Sequence[CpuLauncher], executables: Sequence[CpuExecutable]) -> None:
        self._launchers = launchers
        #: The tasks that could take more or fewer threads.
        self.loops = [
            (one, task)
            for one in executables
            for task, entry in enumerate(one.artifact.code.entries)
            if one.threads > 1 and entry.most_threads != 1 and not entry.has_own_threads
        ]
        #: The values of the last run that was timed.
        self.latest: Sequence[Values] = ()
        self.update([])

    def limits(self) -> list[Limits]:
        usual = dict.fromkeys(self.loops, 1)
        for launcher, values in zip(self._launchers, self.latest):
            for task, launch in enumerate(launcher.executable.launches(values)):
                if (loop := (launcher.executable, task)) in usual:
                    usual[loop] = max(usual[loop], launch.blocks)
        # More threads would change the order of a loop's additions, where one thread keeps it fixed.
        return [
            (count, 1 if count == 1 and one.artifact.code.entries[task].has_atomics else one.threads)
            for (one, task), count in usual.items()
        ]

    def update(self, of_loops: Sequence[int]) -> None:
        scales, parts = dict(zip(self.loops, of_loops)), {}
        for launcher in set(self._launchers):
            one = launcher.executable
            after = launcher.after([scales.get((one, task), SCALE_UNIT) for task in range(len(one.artifact.tasks))])
            layout = struct.Struct(f"={16 + len(launcher.before)}s{launcher.formats}{len(after)}s")
            parts[launcher] = layout.pack, struct.pack("2Q", one.address, layout.size) + launcher.before, after
        self.parts = [parts[launcher] for launcher in self._launchers]
