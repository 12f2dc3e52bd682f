"""The shapes on which real Taichi programs gained least. They follow the protocol of workloads.py."""

import numpy as np
from workloads import ti, uniform


def long_chunks(big):
    """A few particles in a list that was declared for a great many."""
    speed, fastest = ti.field(ti.f32), ti.field(ti.f32, ())
    ti.root.dynamic(ti.i, 2**26, 2**23).place(speed)

    @ti.kernel
    def seed():
        for i in range(6000):
            speed[i] = i % 97

    @ti.kernel
    def step():
        for i in speed:
            ti.atomic_max(fastest[None], speed[i])

    seed()
    return step, lambda: [fastest[None]]


def fading_tails(big):
    """Diffusion from scattered drops, whose tails fall through the subnormal range."""
    n = 8192 if big else 1024
    old, new = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def drop():
        for i, j in old:
            old[i, j] = 1.0 if i % 64 == 32 and j % 64 == 32 else 0.0

    @ti.kernel
    def spread(u: ti.template(), out: ti.template()):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            out[i, j] = 0.98 * u[i, j] + 0.005 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])

    def step():
        drop()
        for _ in range(20):
            spread(old, new)
            spread(new, old)

    return step, lambda: old.to_numpy()[28:36, 28:36]


def unsorted_neighbours(big):
    """SPH densities in 3D from a list for each cell, with the particles in no order."""
    side, count = (96, 3_000_000) if big else (32, 100_000)
    x, density = ti.Vector.field(3, ti.f32, count), ti.field(ti.f32, count)
    x.from_numpy(1 + (side - 2.01) * uniform(count, 3))
    members = ti.field(ti.i32)
    ti.root.dense(ti.ijk, side).dynamic(ti.l, 32, chunk_size=32).place(members)

    @ti.kernel
    def bin_particles():
        ti.loop_config(serialize=not big)
        for p in range(count):
            members[int(x[p].x), int(x[p].y), int(x[p].z)].append(p)

    @ti.kernel
    def step():
        for p in x:
            total = 0.0
            for offset in ti.grouped(ti.ndrange((-1, 2), (-1, 2), (-1, 2))):
                i, j, k = int(x[p]) + offset
                for slot in range(members[i, j, k].length()):
                    r = (x[members[i, j, k, slot]] - x[p]).norm()
                    if r < 1.0:
                        total += (1.0 - r) ** 3
            density[p] = total

    bin_particles()
    return step, lambda: density.to_numpy()[::1009]


def scattered_rays(big):
    """Rays in all directions, each walking a tree of boxes with a stack of its own."""
    leaves, rays = 4096, (2**22 if big else 2**16)
    centres = uniform(leaves, 3)
    for level in range(12):
        rows = centres.reshape(2**level, -1, 3)
        centres = np.take_along_axis(rows, rows[:, :, level % 3].argsort()[:, :, None], axis=1).reshape(-1, 3)
    lows, highs = (np.vstack([centres, centres + side]) for side in (np.float32(-0.01), np.float32(0.01)))
    for node in range(leaves - 1, 0, -1):
        lows[node], highs[node] = lows[2 * node : 2 * node + 2].min(0), highs[2 * node : 2 * node + 2].max(0)
    boxes = ti.Struct.field({"low": ti.math.vec3, "high": ti.math.vec3}, shape=2 * leaves)
    boxes.from_numpy({"low": lows, "high": highs})
    starts, reach = ti.Vector.field(6, ti.f32, rays), ti.field(ti.f32, rays)
    starts.from_numpy(uniform(rays, 6))

    @ti.kernel
    def step():
        for r in starts:
            origin, inverse = starts[r][:3], 1.0 / (starts[r][3:] - 0.5)
            stack, depth, nearest = ti.Vector([1] * 16), 1, 9.0
            while depth > 0:
                depth -= 1
                node = stack[depth]
                a, b = (boxes[node].low - origin) * inverse, (boxes[node].high - origin) * inverse
                enter = ti.max(ti.min(a, b).max(), 0.0)
                if enter <= ti.min(ti.max(a, b).min(), nearest):
                    if node >= leaves:
                        nearest = enter
                    else:
                        stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                        depth += 2
            reach[r] = nearest

    return step, lambda: [reach.to_numpy().mean(dtype=np.float64)]


def wide_records(big):
    """A gather from grid to particles in f64, through structs and a list of nodes for each particle."""
    side, count = (128, 2**21) if big else (40, 2**16)
    vec, mat = ti.types.vector(3, ti.f64), ti.types.matrix(3, 3, ti.f64)
    nodes = ti.Struct.field({"mass": ti.f64, "momentum": vec, "force": vec, "contact": vec}, shape=side**3)
    particles = ti.Struct.field({"x": vec, "v": vec, "stress": mat, "strain": mat, "alive": ti.u8}, shape=count)
    touched, links, weights = ti.field(ti.i32, count), ti.field(ti.i32, 27 * count), ti.field(ti.f64, 27 * count)

    @ti.kernel
    def link():
        for n in nodes:
            nodes[n].momentum, nodes[n].force = vec(n % 5, n % 3, 1), vec(0, -1, n % 2)
        for p in particles:
            particles[p].alive, touched[p] = p % 16 != 0, 8 + p * 7 % 20
            for k in range(27):
                links[27 * p + k] = (p // 4 + k % 3 + k // 3 % 3 * side + k // 9 * side * side) % side**3
                weights[27 * p + k] = 1 / (2 + k)

    @ti.kernel
    def step():
        for p in particles:
            if particles[p].alive:
                v, a = vec(0), vec(0)
                for k in range(27 * p, 27 * p + touched[p]):
                    v += weights[k] * nodes[links[k]].momentum
                    a += weights[k] * nodes[links[k]].force
                particles[p].v = 0.1 * v + 0.9 * (particles[p].v + 1e-3 * a)
                particles[p].x += 1e-3 * v

    link()
    return step, lambda: particles.x.to_numpy()[::1013]


def edit_distance(big):
    """One serial table, each cell from its three neighbours."""
    n = 300 if big else 3000
    a, b, table = ti.field(ti.i32, n), ti.field(ti.i32, n), ti.field(ti.i32, (n + 1, n + 1))
    for text, letters in zip((a, b), uniform(2, n)):
        text.from_numpy((4 * letters).astype(np.int32))

    @ti.kernel
    def step():
        ti.loop_config(serialize=True)
        for i in range(n + 1):
            for j in range(n + 1):
                cost = i + j
                if i > 0 and j > 0:
                    cost = ti.min(
                        table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
                    )
                table[i, j] = cost

    return step, lambda: [table[n, n]]


WORKLOADS = [long_chunks, fading_tails, unsorted_neighbours, scattered_rays, wide_records, edit_distance]
