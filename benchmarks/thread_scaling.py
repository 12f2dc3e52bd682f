"""Times workloads on the CPU with two threads and with more, and shows what share of a linear speed-up they get."""

import argparse
import importlib
import os

from compare import SUITES, workload_names
from measure import time_steps

import lanewise as ti

COMPUTE_BOUND = ["mandelbrot", "nbody", "raymarch", "path_tracer"]


def step_milliseconds(workload, threads):
    ti.init(ti.cpu, cpu_max_num_threads=threads)
    return time_steps(*workload(False), ti.sync)["step"]


def main():
    suites = {name: suite for suite in SUITES for name in workload_names(suite)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(COMPUTE_BOUND)}")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in suites]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(suites)}")
    print(f"| Workload | 2 threads | {args.threads} threads | Share of linear |\n|---|---:|---:|---:|")
    for name in args.names or COMPUTE_BOUND:
        workload = getattr(importlib.import_module(suites[name]), name)
        few, many = (step_milliseconds(workload, threads) for threads in (2, args.threads))
        print(f"| `{name}` | {few:.3g} | {many:.3g} | {few * 2 / (many * args.threads):.0%} |", flush=True)


if __name__ == "__main__":
    main()
