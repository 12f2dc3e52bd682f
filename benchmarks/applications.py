"""Whole small programs of other kinds than those in workloads.py, written as users write them.

They follow the same protocol: each takes `big` and returns `(step, result)`.
"""

import numpy as np
from workloads import filled, ti, uniform


def elastic_mpm(big):
    """A 2D block of snow: fixed corotated elasticity and plasticity, with an SVD for each particle."""
    n, count = (1024, 2**21) if big else (128, 2**15)
    dx, dt = 1.0 / n, 1e-2 / n
    volume = (dx / 2) ** 2
    shear, bulk = 2000.0, 1400.0
    pos, vel = ti.Vector.field(2, ti.f32, count), ti.Vector.field(2, ti.f32, count)
    affine, strain = ti.Matrix.field(2, 2, ti.f32, count), ti.Matrix.field(2, 2, ti.f32, count)
    momentum, mass = ti.Vector.field(2, ti.f32, (n, n)), ti.field(ti.f32, (n, n))
    pos.from_numpy(0.15 + 0.7 * uniform(count, 2))
    strain.from_numpy(np.eye(2, dtype=np.float32) + 0.02 * (uniform(count, 2, 2) - 0.5))

    @ti.func
    def stencil(p):
        base = int(pos[p] * n - 0.5)
        f = pos[p] * n - base
        return base, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1.0) ** 2, 0.5 * (f - 0.5) ** 2])

    @ti.func
    def yielded_stress(p):
        unit = ti.Matrix.identity(ti.f32, 2)
        u, stretch, v = ti.svd((unit + dt * affine[p]) @ strain[p])
        for d in ti.static(range(2)):
            stretch[d, d] = ti.min(ti.max(stretch[d, d], 0.975), 1.0075)
        f = u @ stretch @ v.transpose()
        strain[p] = f
        ratio = stretch[0, 0] * stretch[1, 1]
        return 2.0 * shear * (f - u @ v.transpose()) @ f.transpose() + bulk * ratio * (ratio - 1.0) * unit

    @ti.kernel
    def step():
        for i, j in mass:
            momentum[i, j] = [0.0, 0.0]
            mass[i, j] = 0.0
        for p in pos:
            base, f, w = stencil(p)
            q = -4.0 * dt * volume * n * n * yielded_stress(p) + volume * affine[p]
            for i, j in ti.static(ti.ndrange(3, 3)):
                o = ti.Vector([i, j])
                momentum[base + o] += w[i, 0] * w[j, 1] * (volume * vel[p] + q @ ((o - f) * dx))
                mass[base + o] += w[i, 0] * w[j, 1] * volume
        for i, j in mass:
            if mass[i, j] > 0.0:
                v = momentum[i, j] / mass[i, j] + ti.Vector([0.0, -9.8 * dt])
                momentum[i, j] = v if 3 < i < n - 3 and 3 < j < n - 3 else 0.0 * v
        for p in pos:
            base, f, w = stencil(p)
            v, c = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                o = ti.Vector([i, j])
                v += w[i, 0] * w[j, 1] * momentum[base + o]
                c += 4.0 * n * w[i, 0] * w[j, 1] * momentum[base + o].outer_product(o - f)
            vel[p], affine[p] = v, c
            pos[p] += dt * v

    return step, lambda: np.abs(vel.to_numpy()).mean(axis=0, dtype=np.float64)


def life(big):
    """Conway's game on a torus, one byte a cell."""
    n = 8192 if big else 1024
    a, b = filled(ti.u8, (uniform(n, n) < 0.3).astype(np.uint8)), ti.field(ti.u8, shape=(n, n))

    @ti.kernel
    def generation(old: ti.template(), new: ti.template()):
        for i, j in old:
            alive = 0
            for di, dj in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                alive += old[(i + di) % n, (j + dj) % n]
            new[i, j] = ti.u8(alive == 3 or (alive == 4 and old[i, j] == 1))

    def step():
        generation(a, b)
        generation(b, a)

    return step, lambda: a.to_numpy().sum(axis=0, dtype=np.int64)


def path_tracer(big):
    """Diffuse and mirror spheres under a sky, with random bounces."""
    n, samples, count = (2048, 4, 12) if big else (256, 4, 12)
    vec3 = ti.types.vector(3, ti.f32)

    @ti.dataclass
    class Sphere:
        centre: vec3
        radius: ti.f32
        colour: vec3
        mirror: ti.i32

    spheres, image = Sphere.field(shape=count), ti.Vector.field(3, ti.f32, shape=(n, n))
    spheres[0] = Sphere(vec3(0, -100.5, -3), 100.0, vec3(0.6, 0.6, 0.5), 0)
    for k, (r, g, b) in enumerate(uniform(count - 1, 3).tolist(), start=1):
        spheres[k] = Sphere(vec3(0.4 * k - 2.4, -0.2, -2.5 - k % 3), 0.3, vec3(r, g, b), k % 2)

    @ti.func
    def nearest(origin, ray):
        hit, reach = -1, 1e9
        for k in range(count):
            to_centre = spheres[k].centre - origin
            along = to_centre.dot(ray)
            inside = along * along - to_centre.norm_sqr() + spheres[k].radius ** 2
            if inside > 0.0:
                t = along - ti.sqrt(inside)
                if 1e-3 < t < reach:
                    hit, reach = k, t
        return hit, reach

    @ti.func
    def random_direction():
        z, angle = 2.0 * ti.random() - 1.0, 2.0 * np.pi * ti.random()
        radius = ti.sqrt(1.0 - z * z)
        return vec3(radius * ti.cos(angle), radius * ti.sin(angle), z)

    @ti.func
    def radiance(ray):
        origin, carried, light = vec3(0.0), vec3(1.0), vec3(0.0)
        for _ in range(8):
            hit, reach = nearest(origin, ray)
            if hit < 0:
                light = carried * vec3(0.7 - 0.2 * ray.y, 0.8, 1.0)
                break
            sphere = spheres[hit]
            origin += reach * ray
            normal = (origin - sphere.centre).normalized()
            carried *= sphere.colour
            if sphere.mirror:
                ray -= 2.0 * ray.dot(normal) * normal
            else:
                ray = (normal + 0.999 * random_direction()).normalized()
        return light

    @ti.kernel
    def step():
        for i, j in image:
            for _ in range(samples):
                ray = vec3((i + ti.random()) / n - 0.5, (j + ti.random()) / n - 0.5, -0.7)
                image[i, j] += radiance(ray.normalized())

    return step, lambda: image.to_numpy().mean(axis=(0, 1), dtype=np.float64)


def cloth(big):
    """A sheet of masses, each on springs to its eight neighbours, that falls on a ball."""
    n = 2048 if big else 256
    spacing, dt = 1.0 / n, 2e-2 / n
    pos, vel = ti.Vector.field(3, ti.f32, (n, n)), ti.Vector.field(3, ti.f32, (n, n))
    springs = [ti.Vector([i, j]) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]

    @ti.kernel
    def lay_out():
        for i, j in pos:
            pos[i, j] = [i * spacing - 0.5, 0.32 + 0.02 * ti.sin(20.0 * spacing * (i + j)), j * spacing - 0.5]

    @ti.kernel
    def substep():
        for p in ti.grouped(pos):
            force = ti.Vector([0.0, -9.8, 0.0])
            for spring in ti.static(springs):
                q = p + spring
                if 0 <= q[0] < n and 0 <= q[1] < n:
                    gap = pos[p] - pos[q]
                    force -= 3e3 * gap.normalized() * (gap.norm() / (spacing * spring.norm()) - 1.0)
            vel[p] += dt * force
        for p in ti.grouped(pos):
            vel[p] *= ti.exp(-dt)
            if pos[p].norm() < 0.3:
                normal = pos[p].normalized()
                vel[p] -= ti.min(vel[p].dot(normal), 0.0) * normal
            pos[p] += dt * vel[p]

    def step():
        for _ in range(4):
            substep()

    lay_out()
    return step, lambda: np.abs(vel.to_numpy()).mean(axis=(0, 1), dtype=np.float64)


def smoke(big):
    """An incompressible flow: bilinear advection, twenty Jacobi sweeps for the pressure, and a projection."""
    n = 4096 if big else 512
    vel, moved = ti.Vector.field(2, ti.f32, (n, n)), ti.Vector.field(2, ti.f32, (n, n))
    divergence, pressure, relaxed = (ti.field(ti.f32, (n, n)) for _ in range(3))

    @ti.func
    def at(field, i, j):
        return field[ti.max(0, ti.min(n - 1, i)), ti.max(0, ti.min(n - 1, j))]

    @ti.func
    def bilinear(field, p):
        corner = ti.floor(p, ti.i32)
        s, t = p - corner
        i, j = corner
        low = (1.0 - s) * at(field, i, j) + s * at(field, i + 1, j)
        high = (1.0 - s) * at(field, i, j + 1) + s * at(field, i + 1, j + 1)
        return (1.0 - t) * low + t * high

    @ti.kernel
    def stir():
        for i, j in vel:
            vel[i, j] = [3.0 * ti.sin(9.0 * j / n) + ti.cos(5.0 * i / n), 3.0 * ti.cos(7.0 * i / n)]

    @ti.kernel
    def advect():
        for i, j in vel:
            moved[i, j] = bilinear(vel, ti.Vector([i, j]) - vel[i, j])
        for i, j in moved:
            across = at(moved, i + 1, j).x - at(moved, i - 1, j).x
            divergence[i, j] = 0.5 * (across + at(moved, i, j + 1).y - at(moved, i, j - 1).y)

    @ti.kernel
    def jacobi(old: ti.template(), new: ti.template()):
        for i, j in old:
            around = at(old, i - 1, j) + at(old, i + 1, j) + at(old, i, j - 1) + at(old, i, j + 1)
            new[i, j] = 0.25 * (around - divergence[i, j])

    @ti.kernel
    def project():
        for i, j in vel:
            slope_x = at(pressure, i + 1, j) - at(pressure, i - 1, j)
            slope_y = at(pressure, i, j + 1) - at(pressure, i, j - 1)
            vel[i, j] = moved[i, j] - 0.5 * ti.Vector([slope_x, slope_y])

    def step():
        advect()
        for _ in range(10):
            jacobi(pressure, relaxed)
            jacobi(relaxed, pressure)
        project()

    stir()
    return step, lambda: vel.to_numpy()[::37, ::41]


def sph(big):
    """Particles are binned into cells, and each sums a density over the 27 cells around it."""
    n, count = (80, 2**21) if big else (20, 2**15)
    capacity, radius = 32, 1.0 / n
    pos, density = ti.Vector.field(3, ti.f32, count), ti.field(ti.f32, count)
    population, members = ti.field(ti.i32, (n, n, n)), ti.field(ti.i32, (n, n, n, capacity))
    pos.from_numpy(0.999 * uniform(count, 3))

    @ti.kernel
    def step():
        population.fill(0)
        for p in pos:
            cell = int(pos[p] * n)
            slot = ti.atomic_add(population[cell], 1)
            if slot < capacity:
                members[cell, slot] = p
        for p in pos:
            total = 0.0
            for offset in ti.grouped(ti.ndrange((-1, 2), (-1, 2), (-1, 2))):
                cell = int(pos[p] * n) + offset
                if cell.min() >= 0 and cell.max() < n:
                    for slot in range(ti.min(population[cell], capacity)):
                        q = (pos[members[cell, slot]] - pos[p]).norm_sqr() / radius**2
                        if q < 1.0:
                            total += (1.0 - q) ** 3
            density[p] = total

    return step, lambda: density.to_numpy()[::53]


def differentiable_mpm(big):
    """Four steps of a 2D elastic solid under a tape, and the gradient of a loss by the initial velocities."""
    n, count, steps = (1024, 2**21, 4) if big else (128, 2**15, 4)
    dt, stiffness = 1e-2 / n, 1000.0
    pos, vel = (ti.Vector.field(2, ti.f32, (steps + 1, count), needs_grad=True) for _ in range(2))
    affine, strain = (ti.Matrix.field(2, 2, ti.f32, (steps + 1, count), needs_grad=True) for _ in range(2))
    momentum, flow = (ti.Vector.field(2, ti.f32, (steps, n, n), needs_grad=True) for _ in range(2))
    mass, loss = ti.field(ti.f32, (steps, n, n), needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    pos.from_numpy(0.15 + 0.7 * uniform(steps + 1, count, 2))
    strain.from_numpy(np.eye(2, dtype=np.float32) + 0.02 * (uniform(steps + 1, count, 2, 2) - 0.5))

    @ti.func
    def weights(t, p):
        base = int(pos[t, p] * n - 0.5)
        f = pos[t, p] * n - base
        return base, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1.0) ** 2, 0.5 * (f - 0.5) ** 2])

    @ti.kernel
    def scatter(t: ti.i32):
        for p in range(count):
            base, f, w = weights(t, p)
            unit = ti.Matrix.identity(ti.f32, 2)
            deformed = (unit + dt * affine[t, p]) @ strain[t, p]
            strain[t + 1, p] = deformed
            rotation, _ = ti.polar_decompose(deformed)
            ratio = deformed.determinant()
            stress = stiffness * (2.0 * (deformed - rotation) @ deformed.transpose() + ratio * (ratio - 1.0) * unit)
            q = affine[t, p] - 4.0 * dt * n * n * stress
            for i, j in ti.static(ti.ndrange(3, 3)):
                o = ti.Vector([i, j])
                momentum[t, base + o] += w[i, 0] * w[j, 1] * (vel[t, p] + q @ ((o - f) / n))
                mass[t, base + o] += w[i, 0] * w[j, 1]

    @ti.kernel
    def accelerate(t: ti.i32):
        for i, j in ti.ndrange(n, n):
            v = momentum[t, i, j] / (mass[t, i, j] + 1e-3) + ti.Vector([0.0, -9.8 * dt])
            if j < 3 and v[1] < 0.0:
                v[1] = 0.0
            flow[t, i, j] = v

    @ti.kernel
    def gather(t: ti.i32):
        for p in range(count):
            base, f, w = weights(t, p)
            v, c = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                o = ti.Vector([i, j])
                v += w[i, 0] * w[j, 1] * flow[t, base + o]
                c += 4.0 * n * w[i, 0] * w[j, 1] * flow[t, base + o].outer_product(o - f)
            vel[t + 1, p], affine[t + 1, p], pos[t + 1, p] = v, c, pos[t, p] + dt * v

    @ti.kernel
    def measure():
        for p in range(count):
            loss[None] += vel[steps, p].norm_sqr() + (pos[steps, p] - 0.5).norm_sqr()

    def step():
        momentum.fill(0)
        mass.fill(0)
        with ti.ad.Tape(loss):
            for t in range(steps):
                scatter(t)
                accelerate(t)
                gather(t)
            measure()

    return step, lambda: [np.abs(each.grad.to_numpy()[0]).mean(dtype=np.float64) for each in (vel, pos, strain)]


WORKLOADS = [elastic_mpm, life, path_tracer, cloth, smoke, sph, differentiable_mpm]
