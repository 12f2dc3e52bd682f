#!/usr/bin/env python3
"""Time workloads under two Taichi-compatible modules, side by side, and check that they agree.

Each measurement gets a fresh process. Times are in milliseconds:

    step   the median of the steps after the third and after a further second of them
    first  the first step with the disk cache off, compilation included
    warm   the first step when an earlier process has filled the disk cache
"""

import argparse
import ast
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
SUITES = ["workloads", "applications", "idioms", "irregular", "frames", "more_frames", "transfers", "quantised"]
NUMBA_SUITE = "numba_workloads"
START_UP_RUNS = 5


class Table:
    """Prints each row as it arrives, as aligned text or as Markdown."""

    def __init__(self, headings: list[str], markdown: bool) -> None:
        self.markdown = markdown
        self.widths = [max(len(heading), 9) for heading in headings[1:]]
        self.row(headings)
        if markdown:
            self.row(["---"] + ["---:"] * len(self.widths))

    def row(self, cells: list[str]) -> None:
        if self.markdown:
            line = "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        else:
            line = "  ".join([cells[0].ljust(18), *(cell.rjust(width) for cell, width in zip(cells[1:], self.widths))])
        print(line, flush=True)


def workload_names(suite: str) -> list[str]:
    """Read from the source, because importing a suite imports the module under test."""
    for statement in ast.parse((HERE / f"{suite}.py").read_text(encoding="utf-8")).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "WORKLOADS":
            return [element.id for element in statement.value.elts]
    raise SystemExit(f"{suite}.py has no WORKLOADS list")


def in_fresh_process(module: str, arch: str, *arguments: str) -> dict:
    command = [sys.executable, str(HERE / "measure.py"), *arguments, "--arch", arch]
    env = {**os.environ, "TI_MODULE": module, "TI_SKIP_VERSION_CHECK": "ON"}
    if "--cache" not in arguments:  # NVRTC and NVIDIA's drivers have caches of their own
        env |= {"CUDA_CACHE_DISABLE": "1", "__GL_SHADER_DISK_CACHE": "0"}
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=180)
    except subprocess.TimeoutExpired:
        return {"error": "timed out"}
    for line in done.stdout.splitlines():
        if line.startswith('{"'):
            return json.loads(line)
    return {"error": (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:90]}


def run_workload(module: str, suite: str, name: str, args: argparse.Namespace) -> dict:
    run = in_fresh_process(module, args.arch, "steps", suite, name)
    if args.warm and "error" not in run:
        with tempfile.TemporaryDirectory() as cache:
            for _ in range(2):
                again = in_fresh_process(module, args.arch, "first", suite, name, "--cache", cache)
        run["warm"] = again.get("first")
    return run


def in_turns(measurements: list[Callable[[], dict]], rounds: int) -> list[dict]:
    """The median times of each measurement. Taking turns spreads a busy spell of the machine over all of them."""
    results = []
    for runs in zip(*([measure() for measure in measurements] for _ in range(rounds))):
        failed = [run for run in runs if "error" in run]
        times = [key for key in ("step", "first", "warm", "ms", "MB") if all(run.get(key) for run in runs)]
        medians = {key: statistics.median(run[key] for run in runs) for key in times}
        results.append(failed[0] if failed else runs[0] | medians)
    return results


def agree(ours: list[float], theirs: list[float]) -> bool:
    scale = np.abs(theirs).mean()
    return len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=2e-3, atol=1e-3 * scale)


def judge(ours: dict, theirs: dict, second_opinion: Callable[[], dict] = dict) -> tuple[float | None, str, bool]:
    """The speed-up if there is one, its text, and whether the module under test is at fault."""
    if "error" in ours:
        return None, f"FAILED: {ours['error']}", True
    if "error" in theirs:
        return None, f"no peer: {theirs['error']}", False
    speedup = theirs["step"] / ours["step"]
    if agree(ours["values"], theirs["values"]):
        return speedup, f"{speedup:.2f}x", False
    if (values := second_opinion().get("values")) and agree(ours["values"], values):
        return speedup, f"{speedup:.2f}x, but the peer is wrong: on the CPU it agrees with us", False
    return None, "RESULTS DIFFER", True


def cell(run: dict, key: str) -> str:
    if run.get(key) is None:
        return "-"
    return f"{run[key]:.3f}" if key == "step" else f"{run[key]:.0f}"


def compare_suite(suite: str, names: list[str], args: argparse.Namespace) -> bool:
    """Print one suite's table. Returns whether the suite passed."""
    keys = ["step", "first", "warm"] if args.warm else ["step", "first"]
    modules = (args.module, args.peer)
    table = Table([suite, *(f"{module} {key}" for key in keys for module in modules), "speed-up"], args.markdown)
    speedups, faults = [], 0
    for name in names:
        ours, theirs = in_turns([partial(run_workload, module, suite, name, args) for module in modules], args.rounds)
        peer_on_the_cpu = partial(in_fresh_process, args.peer, "cpu", "steps", suite, name, "--big")
        speedup, verdict, fault = judge(ours, theirs, peer_on_the_cpu if args.arch != "cpu" else dict)
        faults += fault
        if speedup:
            speedups.append(speedup)
        table.row([name, *(cell(run, key) for key in keys for run in (ours, theirs)), verdict])
    mean = statistics.geometric_mean(speedups) if speedups else 0.0
    print(f"\n{mean:.2f}x {args.peer} (geometric mean), slowest {min(speedups, default=0):.2f}x, {faults} failed\n")
    return faults == 0 and mean >= args.at_least


def compare_with_numba(args: argparse.Namespace) -> bool:
    names = [name for name in workload_names(NUMBA_SUITE) if {name, "workloads"} & {*args.names}]
    if not names or args.arch != "cpu" or importlib.util.find_spec("numba") is None:
        return True
    table = Table(["against Numba", f"{args.module} step", "numba step", "speed-up"], args.markdown)
    faults = 0
    jobs = (args.module, "steps", "workloads"), ("numba", "numba", NUMBA_SUITE)
    for name in names:
        measurements = [partial(in_fresh_process, module, args.arch, *job, name) for module, *job in jobs]
        ours, theirs = in_turns(measurements, args.rounds)
        _, verdict, fault = judge(ours, theirs)
        faults += fault
        table.row([name, cell(ours, "step"), cell(theirs, "step"), verdict])
    print()
    return faults == 0


def compare_start_up(args: argparse.Namespace) -> None:
    table = Table(["import and init", "ms", "peak MB"], args.markdown)
    modules = (args.module, args.peer)
    measurements = [partial(in_fresh_process, module, args.arch, "start-up") for module in modules]
    for module, run in zip(modules, in_turns(measurements, START_UP_RUNS * args.rounds)):
        table.row([module, cell(run, "ms"), cell(run, "MB")])


def parse_arguments(known: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a workload, a suite or start-up (default: all)")
    parser.add_argument("--arch", default="cpu")
    parser.add_argument("--module", default="lanewise")
    parser.add_argument("--peer", default="taichi")
    parser.add_argument("--warm", action="store_true", help="also time the first step with a warm disk cache")
    parser.add_argument("--rounds", type=int, default=1, help="measure this often in turns, and take the medians")
    parser.add_argument("--markdown", action="store_true", help="print the tables as Markdown")
    parser.add_argument("--at-least", type=float, default=0.0, help="fail under this mean speed-up in a suite")
    args = parser.parse_args()
    for name in args.names:
        if name not in known:
            parser.error(f"unknown name {name!r}; choose from {', '.join(known)}")
    args.names = args.names or known
    return args


def main() -> int:
    suites = {suite: workload_names(suite) for suite in SUITES}
    args = parse_arguments([*suites, *(name for names in suites.values() for name in names), "start-up"])
    passed = True
    for suite, names in suites.items():
        chosen = [name for name in names if name in args.names or suite in args.names]
        if chosen:
            passed &= compare_suite(suite, chosen, args)
    passed &= compare_with_numba(args)
    if "start-up" in args.names:
        compare_start_up(args)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
