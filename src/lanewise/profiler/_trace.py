"""The profile as a timeline, in Chrome's JSON trace format, which Perfetto reads."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._errors import TaichiRuntimeError
from .._runtime.context import Context, current
from .._runtime.lock import LOCK
from .._runtime.profile import Event, Profile
from ._loops import LoopTimes, place_of, rows_of

#: The numbers of the tracks. Python's threads follow.
_DEVICE, _COMPILER, _FIRST_THREAD = 1, 2, 3

_Json = dict[str, Any]


def export_trace(path: str | os.PathLike[str]) -> None:
    """Write the latest launches, loops, transfers and compilations to a JSON file, for Perfetto or chrome://tracing.

    It needs `ti.init(kernel_profiler=True)`, and waits for the launches so far. A file of that name is replaced.
    """
    path = os.fspath(path)
    with LOCK:
        context = current()
        if context.profile is None:
            raise TaichiRuntimeError("There is no trace to export. Start with ti.init(kernel_profiler=True).")
        context.profile.was_read = True
        context.profile.settle()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="ascii") as file:
            # An event at a time, since a long trace would take several times its size as Python's objects.
            file.write('{"displayTimeUnit": "ns", "traceEvents": [')
            for position, event in enumerate(_Trace(context, context.profile).events()):
                file.write(f"{',' if position else ''}\n{json.dumps(event)}")
            file.write("\n]}\n")


class _Trace:
    def __init__(self, context: Context, profile: Profile) -> None:
        self._context, self._profile, self._process = context, profile, os.getpid()
        self._rows = {record: rows_of(record) for record in profile.kernels}
        # A GPU has a clock of its own. This is the least shift with which no work starts before it was asked for.
        events = [event for event in profile.events if event.numbers and not event.is_on_host_clock]
        self._shift = 0.0 if context.device.is_host else max((e.called - next(e.spans)[1] for e in events), default=0.0)
        #: In nanoseconds: the end of the last slice on the device's track.
        self._device_end = 0

    def events(self) -> Iterator[_Json]:
        threads = dict.fromkeys(event.thread for event in self._profile.events)
        tracks = {thread: number for number, thread in enumerate(threads, _FIRST_THREAD)}
        names = {_DEVICE: self._context.device.name, _COMPILER: "Compiler"}
        names |= {number: f"Python: {thread.name}" for thread, number in tracks.items()}
        yield {"ph": "M", "name": "process_name", "pid": self._process, "args": {"name": "lanewise"}}
        for track, name in names.items():
            yield {"ph": "M", "name": "thread_name", "pid": self._process, "tid": track, "args": {"name": name}}
        yield from self._compilations()
        described: set[int] = set()
        for event in self._profile.events:
            name = event.subject if isinstance(event.subject, str) else event.subject.name
            yield self._slice(name, "call", tracks[event.thread], self._at(event.called), self._at(event.returned))
            yield from self._on_device(event, name, tracks[event.thread], described)

    def _at(self, seconds: float) -> int:
        """Whole nanoseconds, so that rounding cannot make neighbours overlap."""
        return round(1e9 * (seconds - self._profile.since))

    def _slice(self, name: str, category: str, track: int, begin: int, end: int, **args: object) -> _Json:
        timing = {"ts": begin / 1e3, "dur": (end - begin) / 1e3}
        return {"ph": "X", "name": name, "cat": category, "pid": self._process, "tid": track, **timing, "args": args}

    def _compilations(self) -> Iterator[_Json]:
        for name, times in self._context.timings.compilations.items():
            for verb, phase in (("trace", times.tracing), ("compile", times.loading)):
                for begin, end in phase.spans:
                    if begin >= self._profile.since:
                        yield self._slice(f"{verb} {name}", "compilation", _COMPILER, self._at(begin), self._at(end))

    def _on_device(self, event: Event, name: str, thread: int, described: set[int]) -> Iterator[_Json]:
        subject = event.subject
        if event.is_on_host_clock:  # within its call, where the rest is a wait for the device
            yield from (self._slice(name, "transfer", thread, *map(self._at, span[1:])) for span in event.spans)
            return
        spans = []
        for task, *times in event.spans:  # a GPU may start one task before the last has quite ended
            begin, end = (max(self._at(seconds + self._shift), self._device_end) for seconds in times)
            self._device_end = end
            spans.append((task, begin, end))
        if isinstance(subject, str):
            yield from (self._slice(name, "transfer", _DEVICE, begin, end) for _, begin, end in spans)
        elif spans:
            about = {"specialisation": subject.number, "arguments": subject.arguments}
            yield self._slice(name, "kernel", _DEVICE, spans[0][1], spans[-1][2], **about)
            for task, begin, end in spans:
                row = self._rows[subject][task]
                about = _details(row, with_texts=id(row) not in described)
                described.add(id(row))
                yield self._slice(f"{row.kind} {place_of(row.lines)}".strip(), "loop", _DEVICE, begin, end, **about)


def _details(row: LoopTimes, with_texts: bool) -> _Json:
    """The explanations would be most of the file, so only a loop's first slice has them."""
    details: _Json = {"kernel": row.kernel, "notes": [note.kind for note in row.notes]}
    if row.lines:
        details |= {"file": row.lines[0].file, "line": row.lines[0].line, "source": row.lines[0].text}
    means = {"lanes": row.lanes, "mean lane use": row.lane_use, "mean bytes a second": row.bytes_per_second}
    details |= {key: value for key, value in means.items() if value is not None}
    if with_texts and row.notes:
        details["explanations"] = [f"{note.kind} at {place_of(note.lines)}: {note.text}" for note in row.notes]
    return details
