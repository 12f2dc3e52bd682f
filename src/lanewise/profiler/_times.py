"""The times of launches and of compilations, since `ti.init` or since they were cleared."""

from dataclasses import dataclass

from .._frontend.tracer import warn
from .._runtime.config import cfg
from .._runtime.context import current
from .._runtime.lock import LOCK
from .._runtime.timings import Tally, Timings
from ._table import print_table


@dataclass(frozen=True)
class KernelTimes:
    """The number of launches, and their times in milliseconds."""

    counter: int
    min: float
    max: float
    avg: float


def _timings() -> Timings:
    if not cfg.kernel_profiler:
        warn("No kernel has been timed. Start with ti.init(kernel_profiler=True).")
    return current().timings


def _milliseconds(*seconds: float) -> list[str]:
    return [f"{1e3 * value:,.3f}" for value in seconds]


def query_kernel_profiler_info(name: str) -> KernelTimes:
    """For all kernels of this name. A kernel that has not run has zeros."""
    with LOCK:
        tally = _timings().launches.get(name)
        if tally is None:
            return KernelTimes(0, 0.0, 0.0, 0.0)
        return KernelTimes(tally.count, 1e3 * tally.least, 1e3 * tally.most, 1e3 * tally.total / tally.count)


def get_kernel_profiler_total_time() -> float:
    """In seconds."""
    with LOCK:
        return sum((tally.total for tally in _timings().launches.values()), 0.0)


def clear_kernel_profiler_info() -> None:
    with LOCK:
        current().timings.launches.clear()
        current().timings.trace.clear()
        current().timings.transfers.clear()


def print_kernel_profiler_info(mode: str = "count") -> None:
    """`count` gives a row for each kernel, and `trace` one for each of the latest launches."""
    if mode not in ("count", "trace"):
        raise ValueError(f"mode is 'count' or 'trace', not {mode!r}.")
    with LOCK:
        timings, total = _timings(), get_kernel_profiler_total_time()
        title = f"Kernels on {current().device.name}: {1e3 * total:,.3f} ms in all"
        if mode == "trace":
            print_table(title, ["ms", "kernel"], [[*_milliseconds(seconds), name] for name, seconds in timings.trace])
            return
        headings = ["total ms", "min", "avg", "max"]
        print_table(title, ["share", "launches", *headings, "kernel"], _rows(timings.launches))
        if timings.transfers:
            print_table("Transfers", ["share", "commands", *headings, "kind"], _rows(timings.transfers))


def _rows(tallies: dict[str, Tally]) -> list[list[str]]:
    total = sum(one.total for one in tallies.values())
    return [
        [f"{one.total / (total or 1):.1%}", f"{one.count:,}"]
        + _milliseconds(one.total, one.least, one.total / one.count, one.most)
        + [name]
        for name, one in sorted(tallies.items(), key=lambda item: -item[1].total)
    ]


def print_scoped_profiler_info() -> None:
    """The time spent tracing each kernel, and getting its code from the compiler or a cache. It is always measured."""
    with LOCK:
        found = list(current().timings.compilations.items())
    found.sort(key=lambda item: -item[1].tracing.total - item[1].loading.total)
    rows = [
        [str(one.loading.count), str(one.compilations), *_milliseconds(one.tracing.total, one.loading.total), name]
        for name, one in found
    ]
    print_table("Compilation", ["traces", "compilations", "ms to trace", "ms to code", "kernel"], rows)


def clear_scoped_profiler_info() -> None:
    with LOCK:
        current().timings.compilations.clear()
