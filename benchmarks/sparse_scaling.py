"""Checks that a sparse step's time and memory follow the active cells, and not the background. It needs Linux.

A step deactivates everything, writes cubes of 32^3 cells at scattered places, and runs a stencil over them.
"""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from scaling import resident_bytes

import lanewise as ti

CUBE = 32
#: Cells along each axis, and cubes. The second has ten times the background, and the third ten times the cubes.
CASES = [(2048, 100), (4480, 100), (2048, 1000)]


def measure(extent, cubes):
    ti.init(ti.cpu, offline_cache=False)
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    top = ti.root.pointer(ti.ijk, extent // 128)
    top.pointer(ti.ijk, 16).dense(ti.ijk, 8).place(u, v)

    @ti.kernel
    def advance(count: ti.i32) -> ti.i32:
        for n, i, j, k in ti.ndrange(count, CUBE, CUBE, CUBE):
            place = n * 10_007 % 2**16
            u[ti.Vector([place // 4096, place // 64 % 64, place % 64]) * CUBE + [i, j, k]] = 1.0
        active = 0
        for i, j, k in u:
            v[i, j, k] = u[i, j, k] + u[ti.max(i - 1, 0), j, k] + u[i, ti.max(j - 1, 0), k]
            active += 1
        return active

    def step(count):
        begin = time.perf_counter()
        top.deactivate_all()
        assert advance(count) == count * CUBE**3
        return 1e3 * (time.perf_counter() - begin)

    step(0)
    before = resident_bytes("VmRSS")
    milliseconds = statistics.median(step(cubes) for _ in range(15))
    return milliseconds, (resident_bytes("VmRSS") - before) / (8 * cubes * CUBE**3)


if __name__ == "__main__":
    print("background  active cells   step, ms   memory, with tables, against the active blocks")
    for extent, cubes in CASES:
        with ProcessPoolExecutor(1) as fresh:
            milliseconds, memory = fresh.submit(measure, extent, cubes).result()
        print(f"{extent:8}^3  {cubes * CUBE**3:12,}  {milliseconds:9.1f}   {memory:.2f}x")
