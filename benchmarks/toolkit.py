"""Solves Poisson's equation on the active cells of a 4096^3 tree, meshes the solution and exports both.

It fails if a million cells need 1 GiB or more, or if the results are not what mathematics gives. Each shape runs in a
process of its own, and the peak is that of the whole process, with the compiler. It needs Linux, for that peak.
"""

import argparse
import math
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scaling import resident_bytes

import lanewise as ti

MIDDLE, RING_RADIUS = 2048, 1500
MOST_BYTES_A_CELL = 2**30 / 10**6


@ti.kernel
def load_shape(b: ti.template(), ring: ti.f32, radius: ti.f32) -> ti.i32:
    """The cells within `radius` of a circle. Where that is a point, they are a ball."""
    count, reach, height = 0, int(ring + radius) + 1, int(radius) + 1
    for i, j in ti.ndrange((-reach, reach), (-reach, reach)):
        across = ti.Vector([i, j]).cast(ti.f32).norm() - ring
        if ti.abs(across) < radius:
            for k in range(-height, height):
                if across**2 + k**2 < radius**2:
                    b[MIDDLE + i, MIDDLE + j, MIDDLE + k] = 1
                    count += 1
    return count


@ti.kernel
def minus_laplacian(u: ti.template(), out: ti.template()):
    for i, j, k in u:
        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1]
        out[i, j, k] = 6 * u[i, j, k] - around


def run(shape, cells, options):
    ti.init(getattr(ti, options.arch), enable_fallback=False, offline_cache=False)
    dtype, rtol = (ti.f64, 1e-8) if options.f64 else (ti.f32, 1e-3)
    b, x = ti.field(dtype), ti.field(dtype)
    ti.root.pointer(ti.ijk, 32).pointer(ti.ijk, 16).bitmasked(ti.ijk, 8).place(b, x)
    if shape == "ball":
        ring, radius = 0, (cells * 3 / 4 / math.pi) ** (1 / 3)
    else:
        ring, radius = RING_RADIUS, (cells / 2 / RING_RADIUS) ** 0.5 / math.pi
    # The solution falls as the square of the distance, to 0 about a third of a cell beyond the shape.
    top = (radius + 0.35) ** 2 / (4 if ring else 6)
    count = load_shape(b, ring, radius)
    print(f"\nA {shape} of {count:,} cells   first, s   again, s   peak so far, MiB")

    def timed(name, action):
        seconds = []
        for _ in range(2):
            begin, result = time.perf_counter(), action()
            ti.sync()
            seconds.append(time.perf_counter() - begin)
        print(f"{name:24} {seconds[0]:10.2f} {seconds[1]:10.2f} {resident_bytes('VmHWM') >> 20:10}", flush=True)
        return result

    def solve(preconditioner):
        x.fill(0)
        return ti.linalg.MatrixFreeCG(minus_laplacian, b, x, rtol=rtol, preconditioner=preconditioner)

    plain = timed("solve", lambda: solve(None))
    result = timed("solve with multigrid", lambda: solve(ti.linalg.PoissonMultigrid()))
    vertices, triangles = timed("marching_cubes", lambda: ti.spatial.marching_cubes(x, 0.6 * top))
    with tempfile.TemporaryDirectory() as folder:
        name = Path(folder, shape)
        volume = timed("write_vdb", lambda: ti.tools.write_vdb(x, name))
        timed("write_vtk", lambda: ti.tools.write_vtk(x, name))
        timed("write_vtk_mesh", lambda: ti.tools.write_vtk_mesh(vertices, triangles, name))
        values = timed("read_vdb", lambda: ti.tools.read_vdb(volume)["density"].to_coo()[1])
        sizes = ", ".join(f"{file.suffix} {file.stat().st_size >> 20} MiB" for file in sorted(Path(folder).iterdir()))
    peak = resident_bytes("VmHWM")
    print(f"{plain.iterations} iterations, and {result.iterations} with multigrid, to {result.relative_residual:.1e}")
    print(f"{len(triangles):,} triangles; {sizes}")
    assert plain and result and len(values) == count
    np.testing.assert_allclose(values.max(), top, rtol=0.05)
    assert len(vertices) - len(triangles) / 2 == (0 if ring else 2), "Euler's number is not that of the closed shape"
    return peak < MOST_BYTES_A_CELL * max(cells, 10**6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", nargs="?", choices=("ball", "ring"), help="the default is both")
    parser.add_argument("--cells", type=int, default=1_000_000, help="about so many are active")
    parser.add_argument("--arch", default="cpu")
    parser.add_argument("--f64", action="store_true", help="to a relative residual of 1e-8, and not 1e-3 in f32")
    options = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        shapes = [options.shape] if options.shape else ["ball", "ring"]
        verdicts = [pool.submit(run, shape, options.cells, options).result() for shape in shapes]
    return 0 if all(verdicts) else "It needed 1 GiB or more for each million cells."


if __name__ == "__main__":
    sys.exit(main())
