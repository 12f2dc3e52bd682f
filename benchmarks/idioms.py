"""Loops as people commonly write them, chosen because they do not suit one iteration per lane. See workloads.py."""

import numpy as np
from workloads import filled, ti, uniform


def integers(high, *shape):
    return np.random.default_rng(1).integers(0, high, shape, dtype=np.int32)


def matrix_vector(big):
    """Each iteration walks along a row of its own."""
    n = 16384 if big else 2048
    a, x, y = filled(ti.f32, uniform(n, n)), filled(ti.f32, uniform(n)), ti.field(ti.f32, n)

    @ti.kernel
    def step():
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += a[i, j] * x[j]
            y[i] = total

    return step, y.to_numpy


def row_by_row(big):
    """A grid walked by two nested loops, of which only the outer one is parallel."""
    n = 8192 if big else 2048
    a, b = filled(ti.f32, uniform(n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def step():
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                b[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])

    return step, lambda: b.to_numpy()[::61, ::67]


def matrix_product(big):
    n = 4096 if big else 384
    a, b, c = filled(ti.f32, uniform(n, n)), filled(ti.f32, uniform(n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def step():
        for i, j in c:
            c[i, j] = 0.0
            for k in range(n):
                c[i, j] += a[i, k] * b[k, j]

    return step, lambda: c.to_numpy()[::13, ::17]


def transpose(big):
    n = 16384 if big else 2048
    a, b = filled(ti.f32, uniform(n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def step():
        for i, j in a:
            b[j, i] = a[i, j]

    return step, lambda: b.to_numpy()[::61, ::67]


def lattice_boltzmann(big):
    """Nine populations in one vector field, on a periodic grid whose size is no power of two."""
    n = 4000 if big else 500
    old, new = ti.Vector.field(9, ti.f32, (n, n)), ti.Vector.field(9, ti.f32, (n, n))
    old.from_numpy(0.1 + 0.01 * uniform(n, n, 9))
    moves = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    weights = [4 / 9 / 4 ** (abs(x) + abs(y)) for x, y in moves]

    @ti.kernel
    def collide(src: ti.template(), dst: ti.template()):
        for i, j in src:
            f = ti.Vector([src[(i - moves[k][0]) % n, (j - moves[k][1]) % n][k] for k in ti.static(range(9))])
            density, u = f.sum(), ti.Vector([0.0, 0.0])
            for k in ti.static(range(9)):
                u += f[k] * ti.Vector(moves[k]) / density
            for k in ti.static(range(9)):
                along = u.dot(ti.Vector(moves[k]))
                rest = weights[k] * density * (1.0 + 3.0 * along + 4.5 * along**2 - 1.5 * u.norm_sqr())
                dst[i, j][k] = f[k] + 1.2 * (rest - f[k])

    def step():
        collide(old, new)
        collide(new, old)

    return step, lambda: old.to_numpy()[::61, ::67]


def blur(big):
    """An 8-bit colour image in a NumPy array, with clamped edges."""
    height, width = (4320, 7680) if big else (540, 960)
    image = integers(256, height, width, 3).astype(np.uint8)
    out = np.zeros_like(image)

    @ti.kernel
    def smooth(
        src: ti.types.ndarray(ti.types.vector(3, ti.u8), 2), dst: ti.types.ndarray(ti.types.vector(3, ti.u8), 2)
    ):
        for i, j in src:
            total = ti.Vector([0, 0, 0])
            for di in range(-2, 3):
                for dj in range(-2, 3):
                    row = ti.min(ti.max(i + di, 0), src.shape[0] - 1)
                    column = ti.min(ti.max(j + dj, 0), src.shape[1] - 1)
                    total += ti.cast(src[row, column], ti.i32)
            dst[i, j] = ti.cast(total // 25, ti.u8)

    return lambda: smooth(image, out), lambda: out[::61, ::67]


def clamped_jacobi(big):
    n = 8192 if big else 1024
    p, q, source = filled(ti.f32, uniform(n, n)), ti.field(ti.f32, (n, n)), filled(ti.f32, uniform(n, n))

    @ti.func
    def at(field, i, j):
        return field[ti.max(0, ti.min(n - 1, i)), ti.max(0, ti.min(n - 1, j))]

    @ti.kernel
    def relax(src: ti.template(), dst: ti.template()):
        for i, j in src:
            around = at(src, i - 1, j) + at(src, i + 1, j) + at(src, i, j - 1) + at(src, i, j + 1)
            dst[i, j] = 0.25 * (around - source[i, j])

    def step():
        relax(p, q)
        relax(q, p)

    return step, lambda: p.to_numpy()[::61, ::67]


def sparse_matrix_vector(big):
    """Compressed rows of uneven length, in f64."""
    n = 2**22 if big else 2**17
    starts = np.concatenate([[0], np.cumsum(1 + integers(24, n))]).astype(np.int32)
    rows = np.repeat(np.arange(n, dtype=np.int32), np.diff(starts))
    first, columns = filled(ti.i32, starts), filled(ti.i32, (rows + integers(512, len(rows))) % n)
    values, x = (filled(ti.f64, uniform(size).astype(np.float64)) for size in (len(rows), n))
    y = ti.field(ti.f64, n)

    @ti.kernel
    def step():
        for i in y:
            total = ti.f64(0.0)
            for k in range(first[i], first[i + 1]):
                total += values[k] * x[columns[k]]
            y[i] = total

    return step, lambda: y.to_numpy()[::97]


def springs(big):
    """Forces along the edges of a mesh, added to both ends."""
    n = 2**22 if big else 2**17
    pos, force = ti.Vector.field(3, ti.f32, n), ti.Vector.field(3, ti.f32, n)
    edges = ti.Vector.field(2, ti.i32, 4 * n)
    pos.from_numpy(uniform(n, 3))
    near = np.arange(4 * n, dtype=np.int32) // 4
    edges.from_numpy(np.stack([near, (near + 1 + integers(300, 4 * n)) % n], axis=1))

    @ti.kernel
    def step():
        for i in force:
            force[i] = ti.Vector([0.0, -1.0, 0.0])
        for e in edges:
            a, b = edges[e]
            d = pos[b] - pos[a]
            pull = (d.norm() - 0.1) * d.normalized()
            force[a] += pull
            force[b] -= pull

    return step, lambda: force.to_numpy()[::97]


def cell_lists(big):
    """Particles appended to the dynamic list of their cell, and read back."""
    n, count = (1024, 2**23) if big else (128, 2**18)
    pos, members, totals = ti.Vector.field(2, ti.f32, count), ti.field(ti.i32), ti.field(ti.i32, (n, n))
    lists = ti.root.dense(ti.ij, n).dynamic(ti.k, 256, chunk_size=16)
    lists.place(members)
    pos.from_numpy(0.999 * uniform(count, 2))

    @ti.kernel
    def step():
        for i, j in totals:
            members[i, j].deactivate()
        for p in pos:
            cell = int(pos[p] * n)
            members[cell.x, cell.y].append(p)
        for i, j in totals:
            total = 0
            for k in range(members[i, j].length()):
                total += members[i, j, k] % 100
            totals[i, j] = total

    return step, lambda: totals.to_numpy()[::7, ::11]


def monte_carlo(big):
    """Random walks, with normal steps."""
    n = 2**22 if big else 2**15
    mean = ti.field(ti.f32, ())

    @ti.kernel
    def step():
        mean[None] = 0.0
        for _ in range(n):
            price = 1.0
            for _day in range(32):
                price *= ti.exp(0.002 * ti.randn())
            mean[None] += price / n

    return step, lambda: [mean[None]]


def recurrence(big):
    """One serial loop, in which each step needs the one before."""
    n = 2**20
    x, y = filled(ti.f32, uniform(n)), ti.field(ti.f32, n)

    @ti.kernel
    def step():
        ti.loop_config(serialize=True)
        for i in range(1, n):
            y[i] = 0.9 * y[i - 1] + x[i]

    return step, lambda: y.to_numpy()[::4099]


def particle_structs(big):
    """Updates of a few members of a wide record."""
    n = 2**24 if big else 2**18
    particle = ti.types.struct(x=ti.math.vec3, v=ti.math.vec3, mass=ti.f32, alive=ti.i32, colour=ti.math.vec4)
    particles = particle.field(shape=n)
    particles.x.from_numpy(uniform(n, 3))
    particles.alive.fill(1)

    @ti.kernel
    def step():
        for i in particles:
            if particles[i].alive:
                particles[i].v += ti.math.vec3(0.0, -0.1, 0.0)
                particles[i].x += 0.01 * particles[i].v
                if particles[i].x.y < 0.0:
                    particles[i].v.y *= -1.0

    return step, lambda: particles.x.to_numpy()[::97]


def numpy_image(big):
    """NumPy arguments whose last axis is the colour."""
    n = 4096 if big else 1024
    image, grey = uniform(n, n, 3), np.zeros((n, n), np.float32)

    @ti.kernel
    def to_grey(image: ti.types.ndarray(), grey: ti.types.ndarray()):
        for i, j in grey:
            total = 0.0
            for c in range(image.shape[2]):
                total += image[i, j, c] * (c + 1)
            grey[i, j] = total

    return lambda: to_grey(image, grey), lambda: grey[::61, ::67]


def row_totals(big):
    """Neighbouring iterations update the same element."""
    n = 8192 if big else 2048
    x, sums, peaks = filled(ti.f32, uniform(n, n)), ti.field(ti.f32, n), ti.field(ti.f32, n)

    @ti.kernel
    def step():
        for i, j in x:
            sums[i] += x[i, j]
            ti.atomic_max(peaks[j], x[i, j])

    return step, lambda: sums.to_numpy() * peaks.to_numpy()


def depth_buffer(big):
    n = 2**24 if big else 2**20
    points, depth = ti.Vector.field(3, ti.f32, n), ti.field(ti.f32, (512, 512))
    points.from_numpy(uniform(n, 3))

    @ti.kernel
    def step():
        for i, j in depth:
            depth[i, j] = 1.0
        for i in points:
            ti.atomic_min(depth[int(points[i].xy * 511.0)], points[i].z)

    return step, lambda: depth.to_numpy()[::7, ::11]


def primes(big):
    """Nearly every iteration leaves its loop at once, and a few stay long."""
    count = ti.field(ti.i32, ())

    @ti.kernel
    def step(end: ti.i32):
        count[None] = 0
        for n in range(2, end):
            is_prime = True
            for divisor in range(2, int(ti.sqrt(n)) + 1):
                if n % divisor == 0:
                    is_prime = False
                    break
            if is_prime:
                count[None] += 1

    return lambda: step(2**23 if big else 2**18), lambda: [count[None]]


def tree_search(big):
    """Each iteration has a stack, and neighbours take unrelated ways through the tree."""
    leaves, n = 2**14, 2**20 if big else 2**15
    keys, found = filled(ti.f32, uniform(2 * leaves)), ti.field(ti.f32, n)

    @ti.kernel
    def step():
        for i in found:
            stack, size, wanted, total = ti.Vector([1] * 24), 1, (i * 719 % 1024) / 1024, 0.0
            while size > 0:
                size -= 1
                node = stack[size]
                if node >= leaves:
                    total += keys[node]
                elif node < 8 or abs(keys[node] - wanted) < 0.33:
                    stack[size], stack[size + 1] = 2 * node, 2 * node + 1
                    size += 2
            found[i] = total

    return step, lambda: found.to_numpy()[::97]


def box_tree(big):
    """Rays through a hierarchy of boxes: stacks again, but neighbours mostly go the same way."""
    levels, n = 12, 2048 if big else 256
    leaves, centres = 2**levels, uniform(2**levels, 3)
    for level in range(levels):
        groups = centres.reshape(2**level, -1, 3)
        centres = np.take_along_axis(groups, groups[..., level % 3].argsort(1)[..., None], 1).reshape(-1, 3)
    nodes = [centres.reshape(2**level, -1, 3) for level in (0, *range(levels + 1))]  # node 0 is not used
    low, high = ti.Vector.field(3, ti.f32, 2 * leaves), ti.Vector.field(3, ti.f32, 2 * leaves)
    low.from_numpy(np.concatenate([groups.min(1) - 0.01 for groups in nodes]))
    high.from_numpy(np.concatenate([groups.max(1) + 0.01 for groups in nodes]))
    depth = ti.field(ti.f32, (n, n))

    @ti.kernel
    def step():
        for i, j in depth:
            eye, ray = ti.Vector([0.5, 0.5, -1.0]), ti.Vector([(i + 0.5) / n - 0.5, (j + 0.5) / n - 0.5, 1.0])
            stack, size, nearest, inverse = ti.Vector([1] * 24), 1, 10.0, 1 / ray
            while size > 0:
                size -= 1
                node = stack[size]
                a, b = (low[node] - eye) * inverse, (high[node] - eye) * inverse
                enter, leave = ti.min(a, b).max(), ti.max(a, b).min()
                if enter <= leave and enter < nearest:
                    if node >= leaves:
                        nearest = enter
                    else:
                        stack[size], stack[size + 1] = 2 * node + 1, 2 * node
                        size += 2
            depth[i, j] = nearest

    return step, lambda: depth.to_numpy()[::7, ::7]


def nearest_centres(big):
    """A step of k-means, with plain loops over the coordinates."""
    n, centre_count, rank = 2**24 if big else 200_000, 16, 8
    points, centres = filled(ti.f32, uniform(n, rank)), filled(ti.f32, uniform(centre_count, rank))
    sums = ti.field(ti.f32, (centre_count, rank))

    @ti.kernel
    def step():
        for i in range(n):
            nearest, least = 0, 1e9
            for j in range(centre_count):
                distance = 0.0
                for k in range(rank):
                    distance += (points[i, k] - centres[j, k]) ** 2
                if distance < least:
                    nearest, least = j, distance
            for k in range(rank):
                sums[nearest, k] += points[i, k]

    return step, sums.to_numpy


WORKLOADS = [
    matrix_vector, row_by_row, matrix_product, transpose, lattice_boltzmann, blur, clamped_jacobi,
    sparse_matrix_vector, springs, cell_lists, monte_carlo, recurrence, particle_structs, numpy_image, row_totals,
    depth_buffer, primes, tree_search, box_tree, nearest_centres,
]  # fmt: skip
