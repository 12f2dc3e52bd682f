#!/usr/bin/env python3
"""What `deterministic=True` costs on the MPM workloads, and whether runs of the example `sparse_mpm` agree."""

import argparse
import hashlib
import os

import measure

os.environ["TI_MODULE"] = "lanewise"

import applications
import workloads

import lanewise as ti
from lanewise._examples.sparse_mpm import Fountain


def step_ms(workload, arch: str, deterministic: bool) -> float:
    ti.init(arch, enable_fallback=False, deterministic=deterministic)
    return measure.time_steps(*workload(arch != "cpu"), ti.sync)["step"]


def checksum(arch: str, frames: int, **options) -> str:
    ti.init(arch, enable_fallback=False, **options)
    fountain = Fountain(66_000)
    for _ in range(frames):
        fountain.advance()
    return hashlib.sha256(b"".join(field.to_numpy().tobytes() for field in fountain.state)).hexdigest()[:12]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="cpu")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--frames", type=int, default=12)
    args = parser.parse_args()
    for workload in workloads.mpm, workloads.sparse_mpm, applications.elastic_mpm:
        usual, exact = (step_ms(workload, args.arch, deterministic) for deterministic in (False, True))
        print(f"{workload.__name__}: {usual:.3g} ms, and {exact:.3g} ms when deterministic: {exact / usual:.1f}x")
    for deterministic, runs in (True, args.runs), (False, min(args.runs, 3)):
        threads = [1 + run % 7 for run in range(runs)]
        sums = {checksum(args.arch, args.frames, deterministic=deterministic, cpu_num_threads=one) for one in threads}
        print(f"deterministic={deterministic}: {runs} runs gave {len(sums)} different checksums, such as {min(sums)}")


if __name__ == "__main__":
    main()
