"""Times ti.spatial beside NVIDIA Warp, if that is installed, and checks that their results agree.

Each time is the least of a few turns, and covers a build and its queries on data that is on the device already. With
--scaling it times lanewise alone at a tenth of the size and at the whole. A mesh and its queries both grow. It fails if
a time grows 20 times, or the memory 12 times.
"""

import argparse
import functools
import gc
import importlib.util
import time

import numpy as np

import lanewise as ti
from lanewise.spatial import HashGrid, TriangleMesh, marching_cubes

QUERIES = ("closest point", "signed distance", "ray")


def cloud(count):
    """Points in a cube, and a radius that gives each about 30 neighbours."""
    return np.random.default_rng(0).random((count, 3), np.float32), float(np.cbrt(30 / (4.19 * count)))


def bumpy_torus(triangles, missing=0.0):
    n = round((triangles / 4) ** 0.5)
    i, j = np.indices((2 * n, n))
    u, v = np.pi * i / n, 2 * np.pi * j / n
    tube = 0.35 + 0.06 * np.sin(9 * u) * np.sin(5 * v)
    ring = 1 + tube * np.cos(v)
    vertices = np.stack([ring * np.cos(u), ring * np.sin(u), tube * np.sin(v)], axis=-1)
    a, b, c, d = ((i + di) % (2 * n) * n + (j + dj) % n for di, dj in [(0, 0), (1, 0), (1, 1), (0, 1)])
    corners = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    is_kept = np.random.default_rng(2).random(len(corners)) >= missing
    return np.float32(vertices.reshape(-1, 3)), np.int32(corners[is_kept])


def rays(count):
    """In no order, from all over the mesh's box."""
    rng = np.random.default_rng(1)
    directions = rng.normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.float32(rng.uniform(-1, 1, (count, 3)) * [1.5, 1.5, 0.5]), np.float32(directions)


def gyroid(cells):
    n = round(cells ** (1 / 3))
    x, y, z = np.ix_(*[np.linspace(0.1, 12, n, dtype=np.float32)] * 3)
    return np.sin(x) * np.cos(y) + np.sin(y) * np.cos(z) + np.sin(z) * np.cos(x)


def uploaded(array):
    result = ti.Vector.ndarray(3, ti.i32 if array.dtype == np.int32 else ti.f32, len(array))
    result.from_numpy(array)
    return result


class Lanewise:
    sync = staticmethod(ti.sync)

    def neighbours(self, points, radius):
        grid, x, out = HashGrid(radius), uploaded(points), ti.ndarray(ti.f32, len(points))

        @ti.kernel
        def density(x: ti.types.ndarray(), out: ti.types.ndarray()):
            for k in x:
                i = grid.ordered(k)
                position, total = x[i], 0.0
                for j in grid.near(position, radius):
                    total += 1 - (x[j] - position).norm_sqr() / radius**2
                out[i] = total

        return lambda: (grid.build(x), density(x, out)), out.to_numpy

    def mesh(self, query, vertices, triangles, origins, directions):
        vertices, triangles, origins, directions = map(uploaded, (vertices, triangles, origins, directions))
        mesh, out = TriangleMesh(vertices, triangles), ti.ndarray(ti.f32, origins.shape)

        @ti.kernel
        def ask(origins: ti.types.ndarray(), directions: ti.types.ndarray(), out: ti.types.ndarray()):
            for i in origins:
                if ti.static(query == "closest point"):
                    out[i] = mesh.closest_point(origins[i], 10).distance
                elif ti.static(query == "signed distance"):
                    out[i] = mesh.signed_distance(origins[i], 10)
                else:
                    out[i] = mesh.ray_hit(origins[i], directions[i], 10).distance

        return lambda: (mesh.build(vertices, triangles), ask(origins, directions, out)), out.to_numpy

    def surface(self, values):
        field = ti.ndarray(ti.f32, values.shape)
        field.from_numpy(values)
        step = functools.partial(marching_cubes, field, 0.2, on_device=True)
        return step, lambda: np.array(step()[0].shape)


class Warp:
    def __init__(self, device):
        import warp as wp

        wp.config.enable_backward = False
        wp.config.log_level = wp.LOG_WARNING
        wp.set_device(device)
        self.wp, self.sync = wp, wp.synchronize

    def neighbours(self, points, radius):
        wp, side = self.wp, int(1 / radius) + 2
        grid, x, out = wp.HashGrid(side, side, side), wp.array(points, wp.vec3), wp.zeros(len(points), float)

        @wp.kernel(module="unique")
        def density(grid: wp.uint64, x: wp.array(dtype=wp.vec3), radius: float, out: wp.array(dtype=float)):
            i = wp.hash_grid_point_id(grid, wp.tid())
            position = x[i]
            total = float(0.0)  # noqa: UP018  # a literal would be a constant
            for j in wp.hash_grid_query(grid, position, radius):
                squared = wp.length_sq(x[j] - position)
                if squared <= radius * radius:
                    total += 1.0 - squared / (radius * radius)
            out[i] = total

        return lambda: (grid.build(x, radius), wp.launch(density, len(x), [grid.id, x, radius, out])), out.numpy

    def mesh(self, query, vertices, triangles, origins, directions):
        wp, kind = self.wp, QUERIES.index(query)
        vertices, origins, directions = (wp.array(one, wp.vec3) for one in (vertices, origins, directions))
        indices, out, vectors = wp.array(triangles.ravel(), int), wp.zeros(len(origins), float), wp.array(dtype=wp.vec3)

        @wp.kernel(module="unique")
        def ask(mesh: wp.uint64, origins: vectors, directions: vectors, out: wp.array(dtype=float)):
            i = wp.tid()
            if wp.static(kind == 0):
                near = wp.mesh_query_point_no_sign(mesh, origins[i], 10.0)
                out[i] = wp.length(wp.mesh_eval_position(mesh, near.face, near.u, near.v) - origins[i])
            elif wp.static(kind == 1):
                near = wp.mesh_query_point_sign_winding_number(mesh, origins[i], 10.0)
                out[i] = near.sign * wp.length(wp.mesh_eval_position(mesh, near.face, near.u, near.v) - origins[i])
            else:
                hit = wp.mesh_query_ray(mesh, origins[i], directions[i], 10.0)
                out[i] = wp.where(hit.result, hit.t, 10.0)

        def step():
            mesh = wp.Mesh(vertices, indices, support_winding_number=kind == 1)
            wp.launch(ask, len(origins), [mesh.id, origins, directions, out])
            wp.synchronize()  # before the mesh is freed

        return step, out.numpy

    def surface(self, values):
        from warp.geometry import IsoSurfaceMarchingCubes

        step = functools.partial(IsoSurfaceMarchingCubes.extract, self.wp.array(values, float), 0.2)
        return step, lambda: np.array(step()[0].shape)


def workloads(scale):
    """Each one's name, the method that sets it up, and what makes that method's arguments."""
    yield "hash grid", "neighbours", lambda: cloud(int(200_000 * scale))
    for query in QUERIES:
        yield query, "mesh", lambda: (query, *bumpy_torus(50_000 * scale), *rays(int(100_000 * scale)))
    yield (
        "sign with holes",
        "mesh",
        lambda: (QUERIES[1], *bumpy_torus(50_000 * scale, 0.01), *rays(int(100_000 * scale))),
    )
    yield "marching cubes", "surface", lambda: (gyroid(128**3 * scale),)


def timed(step, sync, turns):
    """The least wall time, and the least processor time."""
    times = []
    for _ in range(turns + 1):  # the first compiles
        start = np.array([time.perf_counter(), time.process_time()])
        step()
        sync()
        times.append([time.perf_counter(), time.process_time()] - start)
    return np.min(times[1:], axis=0)


def measure(library, method, arguments, turns):
    step, result = getattr(library, method)(*arguments)
    return *timed(step, library.sync, turns), result()


def compare(options, scale):
    has_warp = importlib.util.find_spec("warp") and options.peer == "warp"
    peer = Warp("cpu" if options.arch == "cpu" else "cuda") if has_warp else None
    print(f"{'':16}{'lanewise':>12}{'Warp':>12}{'ratio':>8}{'in processor time':>19}")
    for name, method, arguments in workloads(scale):
        if options.only in name:
            data = arguments()
            wall, processor, result = measure(Lanewise(), method, data, options.turns)
            line = f"{name:16}{wall * 1e3:9.2f} ms"
            if peer:
                other_wall, other_processor, other = measure(peer, method, data, options.turns)
                line += f"{other_wall * 1e3:9.2f} ms{other_wall / wall:7.2f}x{other_processor / processor:18.2f}x"
                # A ray that grazes the mesh may go either way, and so may a sign within a hole.
                if (differing := np.mean(abs(result - other) > 1e-3)) > 1e-4:
                    line += f"  {differing:.2%} of the results differ"
            print(line, flush=True)


def held_bytes():
    gc.collect()
    arrays = [one for one in gc.get_objects() if type(one) in (ti.ScalarNdarray, ti.VectorNdarray) and one._held]
    return sum(one._held.size for one in arrays)


def check_scaling(options, scale):
    too_steep = []
    for pair in zip(workloads(scale / 10), workloads(scale)):
        costs = []
        for _, method, arguments in pair:
            ti.init(arch=getattr(ti, options.arch), enable_fallback=False)
            setup = getattr(Lanewise(), method)(*arguments())
            costs.append([timed(setup[0], ti.sync, options.turns)[int(options.arch == "cpu")], held_bytes()])
        growth = np.divide(*costs[::-1])
        print(f"{pair[0][0]:16}{growth[0]:5.1f}x the time{growth[1]:6.1f}x the memory", flush=True)
        too_steep += [pair[0][0]] * bool((growth > [20, 12]).any())
    if too_steep:
        raise SystemExit(f"Out of step with the input: {', '.join(too_steep)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the names of the workloads to compare")
    parser.add_argument("--arch", choices=["cpu", "cuda", "vulkan"], default="cpu")
    parser.add_argument("--peer", choices=["warp", "none"], default="warp", help="beside Vulkan, Warp uses CUDA")
    parser.add_argument("--scale", type=float, help="of all sizes: by default 1 on the CPU, and 8 on a GPU")
    parser.add_argument("--turns", type=int, default=5, help="with 30 or more, lanewise has tuned its loops")
    parser.add_argument("--scaling", action="store_true", help="compare two sizes, and not two libraries")
    options = parser.parse_args()
    ti.init(arch=getattr(ti, options.arch), enable_fallback=False)
    scale = options.scale or (10 if options.scaling else 1 if options.arch == "cpu" else 8)
    (check_scaling if options.scaling else compare)(options, scale)


if __name__ == "__main__":
    main()
