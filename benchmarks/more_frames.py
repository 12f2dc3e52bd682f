"""More frames of many short launches, which were written after replay and fusion had been tuned. See frames.py."""

import numpy as np
from workloads import ti, uniform


def multigrid(big):
    """Two V-cycles of six levels, with red and black sweeps."""
    n, levels = 512, 6
    u = [ti.field(ti.f32, (n >> level,) * 2) for level in range(levels)]
    f = [ti.field(ti.f32, (n >> level,) * 2) for level in range(levels)]
    f[0].from_numpy(np.pad(uniform(n - 2, n - 2) - 0.5, 1))

    @ti.func
    def around(x: ti.template(), i, j):
        return x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]

    @ti.kernel
    def smooth(level: ti.template(), colour: ti.template()):
        last = ti.static((n >> level) - 1)
        for i, j in ti.ndrange((1, last), (1, last)):
            if (i + j) & 1 == colour:
                u[level][i, j] = 0.25 * (around(u[level], i, j) + f[level][i, j])

    @ti.kernel
    def restrict(level: ti.template()):
        last = ti.static((n >> level + 1) - 1)
        for i, j in ti.ndrange((1, last), (1, last)):
            total = 0.0
            for a, b in ti.static(ti.ndrange(2, 2)):
                p, q = 2 * i + a, 2 * j + b
                total += f[level][p, q] + around(u[level], p, q) - 4.0 * u[level][p, q]
            f[level + 1][i, j] = 0.5 * total

    @ti.kernel
    def prolong(level: ti.template()):
        for i, j in u[level]:
            u[level][i, j] += u[level + 1][i // 2, j // 2]

    def sweeps(level, count):
        for _ in range(count):
            smooth(level, 0)
            smooth(level, 1)

    def step():
        for _ in range(2):
            for level in range(levels - 1):
                sweeps(level, 2)
                restrict(level)
                u[level + 1].fill(0)
            sweeps(levels - 1, 10)
            for level in reversed(range(levels - 1)):
                prolong(level)
                sweeps(level, 2)

    return step, lambda: u[0].to_numpy()[::31, ::37]


def constraints(big):
    """Ten substeps of position-based ropes, each with eight rounds over two colours of links."""
    count, rest = 2**15, 0.01
    pos, old, vel = (ti.Vector.field(3, ti.f32, count) for _ in range(3))
    start = 1e-3 * uniform(count, 3)
    start[:, 0] += rest * (np.arange(count) % 64)
    pos.from_numpy(start)

    @ti.kernel
    def predict(dt: ti.f32):
        for i in pos:
            old[i] = pos[i]
            if i % 64:
                pos[i] += dt * (vel[i] + dt * ti.Vector([0.0, -9.8, 0.0]))

    @ti.kernel
    def project(colour: ti.i32):
        for link in range(count // 2):
            i = 2 * link + colour
            if i % 64 < 63:
                d = pos[i + 1] - pos[i]
                change = 0.5 * (d.norm() - rest) * d.normalized()
                pos[i + 1] -= change
                if i % 64:
                    pos[i] += change

    @ti.kernel
    def collide():
        for i in pos:
            pos[i].y = ti.max(pos[i].y, -0.3)

    @ti.kernel
    def finish(dt: ti.f32):
        for i in pos:
            vel[i] = 0.99 * (pos[i] - old[i]) / dt

    def step():
        for _ in range(10):
            predict(2e-3)
            for _ in range(8):
                project(0)
                project(1)
            collide()
            finish(2e-3)

    return step, lambda: pos.to_numpy()[::499]


def runge_kutta(big):
    """Ten classical steps of advection and diffusion on ndarrays, with a time that changes."""
    n, dt = 2**18 if big else 2**16, 0.05
    y, trial, k1, k2, k3, k4 = (ti.ndarray(ti.f32, n) for _ in range(6))
    y.from_numpy(uniform(n))
    array, clock = ti.types.ndarray(dtype=ti.f32, ndim=1), [0.0]

    @ti.kernel
    def slope(out: array, u: array, t: ti.f32):
        for i in out:
            left, right = u[ti.max(i - 1, 0)], u[ti.min(i + 1, n - 1)]
            out[i] = left + right - 2.0 * u[i] + 0.1 * t * (left - right)

    @ti.kernel
    def advance(out: array, u: array, k: array, h: ti.f32):
        for i in out:
            out[i] = u[i] + h * k[i]

    @ti.kernel
    def combine(u: array, a: array, b: array, c: array, d: array):
        for i in u:
            u[i] += dt / 6.0 * (a[i] + 2.0 * b[i] + 2.0 * c[i] + d[i])

    def step():
        for _ in range(10):
            t = clock[0] % 3.0
            slope(k1, y, t)
            advance(trial, y, k1, dt / 2)
            slope(k2, trial, t + dt / 2)
            advance(trial, y, k2, dt / 2)
            slope(k3, trial, t + dt / 2)
            advance(trial, y, k3, dt)
            slope(k4, trial, t + dt)
            combine(y, k1, k2, k3, k4)
            clock[0] += dt

    return step, lambda: y.to_numpy()[::1009]


def binned_particles(big):
    """Ten substeps of soft discs, which are sorted into the cells of a grid in each."""
    count, n, room = 2**14, 128, 12
    pos, vel = (ti.Vector.field(2, ti.f32, count) for _ in range(2))
    filled, members = ti.field(ti.i32, (n, n)), ti.field(ti.i32, (n, n, room))
    pos.from_numpy(0.05 + 0.9 * uniform(count, 2))

    @ti.kernel
    def sort():
        for p in pos:
            cell = int(pos[p] * n)
            slot = ti.atomic_add(filled[cell], 1)
            if slot < room:
                members[cell, slot] = p

    @ti.kernel
    def push(dt: ti.f32):
        for p in pos:
            cell, force = int(pos[p] * n), ti.Vector([0.0, 0.0])
            for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                near = cell + ti.Vector([a, b])
                for slot in range(ti.min(filled[near], room)):
                    d = (pos[p] - pos[members[near, slot]]) * n
                    force += d * ti.max(1.0 - d.norm_sqr(), 0.0)
            vel[p] = 0.99 * vel[p] + dt * force

    @ti.kernel
    def move(dt: ti.f32):
        for p in pos:
            pos[p] = ti.min(ti.max(pos[p] + dt * vel[p], 0.02), 0.98)

    def step():
        for _ in range(10):
            filled.fill(0)
            sort()
            push(1e-3)
            move(1e-3)

    return step, lambda: pos.to_numpy()[::97]


WORKLOADS = [multigrid, constraints, runge_kutta, binned_particles]
