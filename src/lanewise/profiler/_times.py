"""The times of launches and of compilations, since `ti.init` or since they were cleared."""

from dataclasses import dataclass
from typing import Literal

from .._runtime.context import current
from .._runtime.lock import LOCK
from .._runtime.profile import KernelRecord
from .._runtime.timings import Tally
from ._loops import loops_of, print_loops
from ._recorded import settled_profile
from ._table import milliseconds, print_table


@dataclass(frozen=True)
class KernelTimes:
    """The number of a kernel's launches, and the shortest, longest and mean time of one, in milliseconds."""

    counter: int
    min: float
    max: float
    avg: float


def query_kernel_profiler_info(name: str) -> KernelTimes:
    """The launches of all kernels of this name. A kernel that has not run has zeros.

    It needs `ti.init(kernel_profiler=True)`, and waits for the launches so far.
    """
    with LOCK:
        profile = settled_profile()
        tally = profile.launches.get(name) if profile else None
        if tally is None:
            return KernelTimes(0, 0.0, 0.0, 0.0)
        return KernelTimes(tally.count, 1e3 * tally.least, 1e3 * tally.most, 1e3 * tally.total / tally.count)


def get_kernel_profiler_total_time() -> float:
    """The time of all launches, in seconds. It needs `ti.init(kernel_profiler=True)`, and waits for them."""
    with LOCK:
        profile = settled_profile()
        return sum((tally.total for tally in profile.launches.values()), 0.0) if profile else 0.0


def clear_kernel_profiler_info() -> None:
    """Forget the launches and transfers so far, such as those that warmed the program up. It waits for them."""
    with LOCK:
        if profile := current().profile:
            profile.clear()


def print_kernel_profiler_info(mode: Literal["count", "trace"] = "count") -> None:
    """Print where the time went. It needs `ti.init(kernel_profiler=True)`, and waits for the launches so far.

    "count" gives a row for each kernel, for each loop and for each kind of transfer, with notes on the slow loops.
    "trace" gives a row for each of the latest launches.
    """
    if mode not in ("count", "trace"):
        raise ValueError(f"mode is 'count' or 'trace', not {mode!r}.")
    with LOCK:
        if (profile := settled_profile()) is None:
            return
        total = sum(tally.total for tally in profile.launches.values())
        title = f"Kernels on {current().device.name}: {1e3 * total:,.3f} ms in all"
        if mode == "trace":
            launches = [(one.seconds, one.subject) for one in profile.events]
            rows = [[*milliseconds(seconds), what.name] for seconds, what in launches if isinstance(what, KernelRecord)]
            print_table(title, ["ms", "kernel"], rows)
            return
        headings = ["total ms", "min", "avg", "max"]
        print_table(title, ["share", "launches", *headings, "kernel"], _rows(profile.launches))
        if loops := loops_of(profile):
            print()
            print_loops(loops)
        if profile.transfers:
            print_table("\nTransfers", ["share", "commands", *headings, "kind"], _rows(profile.transfers))


def _rows(tallies: dict[str, Tally]) -> list[list[str]]:
    total = sum(one.total for one in tallies.values())
    return [
        [f"{one.total / (total or 1):.1%}", f"{one.count:,}"]
        + milliseconds(one.total, one.least, one.total / one.count, one.most)
        + [name]
        for name, one in sorted(tallies.items(), key=lambda item: -item[1].total)
    ]


def print_scoped_profiler_info() -> None:
    """Print the time spent tracing each kernel, and getting its code from the compiler or a cache.

    This is always measured, so it does not need `kernel_profiler=True`.
    """
    with LOCK:
        found = list(current().timings.compilations.items())
    found.sort(key=lambda item: -item[1].tracing.total - item[1].loading.total)
    rows = [
        [str(one.loading.count), str(one.compilations), *milliseconds(one.tracing.total, one.loading.total), name]
        for name, one in found
    ]
    print_table("Compilation", ["traces", "compilations", "ms to trace", "ms to code", "kernel"], rows)


def clear_scoped_profiler_info() -> None:
    """Forget the times of the compilations so far."""
    with LOCK:
        current().timings.compilations.clear()
