#!/usr/bin/env python3
"""The least time that this machine's memory or arithmetic allows for each workload of workloads.py.

A memory floor is the time that NumPy takes, on all cores, to stream the same bytes through a trivial operation. An
arithmetic floor is the workload's operations at the rate of NumPy's matrix product, which fuses every multiply and add.
With --gpu, they are the bytes and operations of a GPU's sizes, at the rates given.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
REPEATS = 20
#: Operations in a sine or a cosine, as a polynomial after range reduction.
SINE = 20


def median_milliseconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        begin = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - begin))
    return statistics.median(times)


def streaming(operation: Callable[[np.ndarray, np.ndarray], object], count: int) -> float:
    """Each core has its part of two arrays of `count` 4-byte elements."""
    parts = [[np.ones(count // CORES, np.int32) for _ in range(2)] for _ in range(CORES)]

    def stream(arrays: list[np.ndarray]) -> None:
        for _ in range(REPEATS):
            operation(*arrays)

    with ThreadPoolExecutor(CORES) as pool:
        return median_milliseconds(lambda: list(pool.map(stream, parts))) / REPEATS


def mandelbrot_trips(n: int = 768) -> int:
    axis = np.arange(n) / n * 2.6
    c = ((axis - 2.0)[:, None] + 1j * (axis - 1.3)).ravel()
    z, trips = np.zeros_like(c), 0
    for _ in range(256):
        z, trips = z * z + c, trips + len(z)
        z, c = z[abs(z) < 2], c[abs(z) < 2]
    return trips


def raymarch_trips(n: int = 384) -> int:
    rays = np.vstack([np.indices((n, n)).reshape(2, -1) / n - 0.5, -np.ones(n * n)])
    rays, t, trips = rays / np.linalg.norm(rays, axis=0), np.zeros(n * n), 0
    for _ in range(64):
        x, y, z = p = t * rays + [[0], [0], [3]]
        distance = np.linalg.norm(p, axis=0) - 1 + 0.05 * np.sin(7 * x) * np.sin(7 * y) * np.cos(7 * z)
        goes_on, trips = (distance >= 1e-4) & (t <= 6), trips + len(t)
        rays, t = rays[:, goes_on], (t + 0.7 * distance)[goes_on]
    return trips


def cells_in_active_blocks(n: int, rank: int, radius: int, thickness: int) -> int:
    squares = sum(np.square(axis - n // 2) for axis in np.indices((n,) * rank, sparse=True))
    is_active = (radius**2 < squares) & (squares < (radius + thickness) ** 2)
    return 8**rank * int(is_active.reshape((n // 8, 8) * rank).any(axis=tuple(range(1, 2 * rank, 2))).sum())


def on_a_gpu(terabytes: float, teraflops: float) -> None:
    """Counts that would take long are scaled up from a coarser grid."""
    shell, ring = 4 * cells_in_active_blocks(512, 3, 192, 8), cells_in_active_blocks(8192, 2, 2056, 256)
    particles = 2**22 * (16 + 4 + 16)  # read by the scatter, and read and written by the gather
    words = {
        "saxpy": 3 * 2**28,
        "reduce_sum": 2**28,
        "runtime_range": 2**26,
        "stencil": 4 * 16384**2,
        "histogram": 2**27,
        "sparse_stencil, bitmasked_stencil": 4 * shell,
        "sparse_churn": 5 * ring,
        "mpm": particles + 2 * 4 * 256**3,
        "sparse_mpm": particles,
        "scan": 3 * 2**27,
    }
    operations = {
        "mandelbrot": 8 * 64 * mandelbrot_trips(1024),
        "nbody": 18 * (2**17) ** 2,
        "raymarch": (22 + 3) * 16 * raymarch_trips(1024),
    }
    for name, count in words.items():
        print(f"{name:34} {4 * count / terabytes / 1e9:7.3f} ms, memory")
    for name, count in operations.items():
        print(f"{name:34} {count / teraflops / 1e9:7.3f} ms, arithmetic")


def on_this_cpu() -> None:
    def read(x: np.ndarray, _: np.ndarray) -> object:
        return x.max()

    def write(x: np.ndarray, _: np.ndarray) -> object:
        return x.fill(3)

    def update(x: np.ndarray, _: np.ndarray) -> object:
        return np.invert(x, out=x)

    shell, ring = cells_in_active_blocks(256, 3, 96, 8), cells_in_active_blocks(1024, 2, 264, 32)
    memory = {
        "saxpy": streaming(lambda x, y: np.add(x, y, out=y), 2**24),
        "reduce_sum": streaming(read, 2**24),
        "runtime_range": streaming(write, 2**22),
        "stencil": 2 * streaming(np.invert, 2048**2),
        "histogram": streaming(read, 2**22),
        "sparse_stencil, bitmasked_stencil": streaming(update, 2 * shell),
        "sparse_churn": 3 * streaming(update, ring),
        "scan": streaming(write, 2**24) + streaming(update, 2**24),
    }
    operations = {
        "mandelbrot": 8 * mandelbrot_trips(),
        "nbody": 18 * 4096**2,
        "raymarch": (22 + 3 * SINE) * raymarch_trips(),
        "mpm, sparse_mpm": 60 * 27 * 2**16,
    }
    square = np.ones((2048, 2048), np.float32)
    rate = 2 * len(square) ** 3 / median_milliseconds(lambda: square @ square)
    for name, milliseconds in memory.items():
        print(f"{name:34} {milliseconds:7.3f} ms, memory")
    for name, count in operations.items():
        print(f"{name:34} {count / rate:7.3f} ms, arithmetic at {rate / 1e6:.0f} GFLOP/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", nargs=2, type=float, metavar=("TB_PER_S", "TFLOP_PER_S"))
    rates = parser.parse_args().gpu
    if rates:
        on_a_gpu(*rates)
    else:
        on_this_cpu()
