"""One measurement in one fresh process, started by compare.py. The last line printed is the result, in JSON."""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from types import ModuleType

CHECKED_AFTER_STEPS = 3
TIMED_SECONDS = 0.4
TIMED_BATCHES = 7
#: lanewise fuses and tunes what has run for a while, and an idle GPU takes some tenths of a second to reach its speed.
WARM_UP_MS = 1000


def start(arch: str, cache: str | None) -> ModuleType:
    ti = importlib.import_module(os.environ["TI_MODULE"])
    options = {"device_memory_GB": 12} if arch == "cuda" else {}
    if cache:
        options["offline_cache_file_path"] = cache
    ti.init(arch=getattr(ti, arch), offline_cache=bool(cache), enable_fallback=False, **options)
    return ti


def milliseconds(step: Callable, sync: Callable, repeats: int = 1) -> float:
    sync()
    begin = time.perf_counter()
    for _ in range(repeats):
        step()
    sync()
    return (time.perf_counter() - begin) * 1e3 / repeats


def time_steps(step: Callable, result: Callable, sync: Callable) -> dict:
    import numpy as np  # not at the top: start-up times must include it

    first, *later = [milliseconds(step, sync) for _ in range(CHECKED_AFTER_STEPS)]
    values = np.asarray(result(), dtype=np.float64).ravel().tolist()
    repeats = max(1, min(50, int(TIMED_SECONDS * 1e3 / TIMED_BATCHES / min(later))))
    warm_up_ms = WARM_UP_MS
    while warm_up_ms > 0:
        warm_up_ms -= repeats * milliseconds(step, sync, repeats)
    batches = [milliseconds(step, sync, repeats) for _ in range(TIMED_BATCHES)]
    return {"first": first, "step": statistics.median(batches), "values": values}


def time_start_up(arch: str) -> dict:
    import resource  # Unix only

    begin = time.perf_counter()
    start(arch, None)
    elapsed = time.perf_counter() - begin
    unit = 1 if sys.platform == "darwin" else 1024
    return {"ms": elapsed * 1e3, "MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6}


def measure(args: argparse.Namespace) -> dict:
    if args.what == "start-up":
        return time_start_up(args.arch)
    workload = getattr(importlib.import_module(args.suite), args.name)
    if args.what == "numba":
        return time_steps(*workload(), sync=lambda: None)
    ti = start(args.arch, args.cache)
    step, result = workload(args.big or args.arch != "cpu")
    if args.what == "first":
        return {"first": milliseconds(step, ti.sync)}
    return time_steps(step, result, ti.sync)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["steps", "first", "numba", "start-up"])
    parser.add_argument("suite", nargs="?")
    parser.add_argument("name", nargs="?")
    parser.add_argument("--arch", default="cpu")
    parser.add_argument("--big", action="store_true", help="take a GPU's sizes on the CPU too")
    parser.add_argument("--cache", help="folder of the disk cache, which is off without it")
    print("\n" + json.dumps(measure(parser.parse_args())))
