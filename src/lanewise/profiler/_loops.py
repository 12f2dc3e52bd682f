"""A row for each loop of each specialisation."""

import itertools
import os
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .._passes.profiling.meter import BYTES, ISSUED, USEFUL
from .._passes.profiling.notes import DIVERGENCE, Note, SourceLine
from .._runtime.lock import LOCK
from .._runtime.profile import KernelRecord, Profile
from ._recorded import settled_profile
from ._table import milliseconds, print_table, printable

#: With more of its lanes in use, a loop that could diverge hardly does.
_WELL_USED = 0.85
#: The notes of a loop with a smaller share of the time are not printed.
_WORTH_NOTES = 0.01


@dataclass(frozen=True)
class LoopTimes:
    """One loop of one specialisation of a kernel, or other code that runs between its loops. Times are in ms."""

    #: The kernel's name.
    kernel: str
    #: Which of the kernel's specialisations this is, from 1, in the order of their first launches.
    specialisation: int
    #: The templates and the kinds of array that it was compiled for, in words.
    arguments: str
    #: "parallel loop", "serial loop", "serial code", "list generation" or "garbage collection".
    kind: str
    #: Where it is in the source. There are several if loops were fused, or if serial loops follow each other.
    lines: tuple[SourceLine, ...]
    #: How often it has run.
    counter: int
    #: The time of all those runs.
    total: float
    #: The bytes of fields and arrays that all its runs have read and written. None if they were not counted.
    bytes: int | None
    #: The iterations that run together, in a vector or a subgroup. None if that is not known.
    lanes: int | None
    #: The share of those lanes that had work, from 0 to 1. None if there is only one, or if they were not counted.
    lane_use: float | None
    #: What the compiler knows of why it may be slow.
    notes: tuple[Note, ...]

    @property
    def avg(self) -> float:
        """The mean time of a run, in milliseconds."""
        return self.total / self.counter

    @property
    def bytes_per_second(self) -> float | None:
        """`bytes` over the total time, or None if there is no count or no time."""
        return 1e3 * self.bytes / self.total if self.bytes is not None and self.total else None


def query_loop_profiler_info(name: str | None = None) -> list[LoopTimes]:
    """The loops that have run, the slowest first: those of the kernels of this name, or of all kernels.

    It needs `ti.init(kernel_profiler=True)`, and waits for the launches so far.
    """
    if not isinstance(name, str | None):
        raise TypeError(f"name is a kernel's name as a string, such as kernel.__name__, not {type(name).__name__}.")
    with LOCK:
        profile = settled_profile()
        return loops_of(profile, name) if profile else []


def loops_of(profile: Profile, name: str | None = None) -> list[LoopTimes]:
    rows = [row for record in profile.kernels if name in (None, record.name) for row in rows_of(record).values()]
    return sorted({id(row): row for row in rows}.values(), key=lambda row: -row.total)


def rows_of(record: KernelRecord) -> dict[int, LoopTimes]:
    """For each task that has run. The sparse runtime's tasks share a row, where they serve the same end."""
    descriptions, counts, rows = record.descriptions, record.counts(), dict[int, LoopTimes]()

    def purpose(task: int) -> object:
        return descriptions[task][:2] if descriptions[task].is_library else task

    for _, group in itertools.groupby(range(len(descriptions)), purpose):
        tasks = list(group)
        one, words, tallies = descriptions[tasks[0]], counts[tasks[0]], [record.tasks[task] for task in tasks]
        if runs := max(tally.count for tally in tallies):
            use = min(words[USEFUL] / words[ISSUED], 1.0) if words[ISSUED] else None
            row = LoopTimes(
                record.name,
                record.number,
                record.arguments,
                one.kind,
                one.lines,
                counter=runs,
                total=1e3 * sum(tally.total for tally in tallies),
                bytes=words[BYTES] if one.is_counted else None,
                lanes=one.lanes,
                lane_use=use,
                notes=tuple(note for note in one.notes if note.kind not in DIVERGENCE or (use or 0) < _WELL_USED),
            )
            rows |= dict.fromkeys(tasks, row)
    return rows


def place_of(lines: Iterable[SourceLine]) -> str:
    """As in "fluid.py:12,20"."""
    files = itertools.groupby(lines, lambda one: one.file)
    return " ".join(f"{os.path.basename(file)}:{','.join(str(one.line) for one in same)}" for file, same in files)


def print_loops(rows: Sequence[LoopTimes]) -> None:
    total = sum(row.total for row in rows) or 1
    several = {row.kernel for row in rows if row.specialisation > 1}
    names = [f"{row.kernel}#{row.specialisation}" if row.kernel in several else row.kernel for row in rows]
    cells = [[f"{row.total / total:.1%}", *_cells(row), name, *_source(row)] for row, name in zip(rows, names)]
    headings = ["share", "runs", "total ms", "avg", "GB/s", "lanes", "in use", "kernel", "line", "source"]
    print_table("Loops", headings, cells, names=3)
    for name, arguments in sorted({name: row.arguments for row, name in zip(rows, names)}.items()):
        if arguments and name.rpartition("#")[0] in several:
            print(printable(f"{name} is for {arguments}"))
    alike: dict[tuple[str, tuple[Note, ...]], dict[str, None]] = {}
    for row, name in zip(rows, names):
        if row.notes and row.total >= _WORTH_NOTES * total:
            alike.setdefault((place_of(row.lines), row.notes), {})[name] = None
    if alike:
        print("\nNotes")
    for (place, notes), kernels in alike.items():
        print(printable(f"{place} in {', '.join(kernels)}"))
        for note in notes:
            text = printable(f"{note.kind} at {place_of(note.lines)}: {note.text}")
            print(textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="      ", break_on_hyphens=False))


def _cells(row: LoopTimes) -> list[str]:
    return [
        f"{row.counter:,}",
        *milliseconds(row.total / 1e3, row.avg / 1e3),
        "-" if row.bytes_per_second is None else f"{row.bytes_per_second / 1e9:,.2f}",
        str(row.lanes or "-"),
        "-" if row.lane_use is None else f"{row.lane_use:.0%}",
    ]


def _source(row: LoopTimes) -> list[str]:
    text = row.lines[0].text if row.lines else ""
    text = text if len(text) <= 48 else f"{text[:45]}..."
    return [place_of(row.lines) or "-", text if row.kind.endswith("loop") and text else f"({row.kind})"]
