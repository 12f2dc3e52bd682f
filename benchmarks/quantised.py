"""Programs whose state is packed into words: a Game of Life of one bit a cell, and an elastic solid."""

from workloads import ti, uniform


def life_in_bits(big):
    """With `bit_vectorize=True`, Taichi 1.7.4 clears the board, so neither side gets that hint."""
    n, bit = 16384 if big else 4096, ti.types.quant.int(1, False)
    a, b = ti.field(bit), ti.field(bit)
    blocks = ti.root.pointer(ti.ij, (n // 256, n // 256))
    for field in (a, b):
        blocks.dense(ti.ij, (256, 8)).quant_array(ti.j, 32, max_num_bits=32).place(field)

    @ti.kernel
    def sow():
        for i, j in ti.ndrange((256, n - 256), (256, n - 256)):
            a[i, j] = ti.u32((i * i + 7 * j + (i ^ j) * 13) % 11 < 4)

    @ti.kernel
    def generation(old: ti.template(), new: ti.template()):
        for i, j in old:
            around = ti.u32(0)
            for di, dj in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                if ti.static(di != 0 or dj != 0):
                    around += ti.cast(old[i + di, j + dj], ti.u32)
            new[i, j] = (around == 3) | ((around == 2) & (old[i, j] == 1))

    @ti.kernel
    def population() -> ti.i32:
        total = 0
        for i, j in ti.ndrange(n, n):
            total += ti.i32(a[i, j])
        return total

    def step():
        generation(a, b)
        generation(b, a)

    sow()
    return step, population


def packed_mpm(big):
    """A particle takes 16 bytes instead of 32, with fixed points and a shared exponent."""
    n, count = (2048, 2**23) if big else (256, 2**17)
    dx, dt, quant = 1.0 / n, 1e-2 / n, ti.types.quant
    pos, vel = ti.Vector.field(2, quant.fixed(19, False, 1.0)), ti.Vector.field(2, quant.float(6, 10))
    strain, particles = ti.Matrix.field(2, 2, quant.fixed(16, True, 2.0)), ti.root.dense(ti.i, count)
    motion, shape = ti.BitpackedFields(max_num_bits=64), ti.BitpackedFields(max_num_bits=64)
    motion.place(pos)
    motion.place(vel, shared_exponent=True)
    shape.place(strain)
    particles.place(motion, shape)
    momentum, mass = ti.Vector.field(2, ti.f32, (n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def start(noise: ti.types.ndarray()):
        for p in pos:
            side = int(count**0.5)
            pos[p] = 0.15 + 0.7 * (ti.Vector([p // side, p % side]) + noise[p]) / side
            vel[p], strain[p] = [pos[p].y - 0.5, 0.5 - pos[p].x], [[1.0, 0.0], [0.0, 1.0]]

    @ti.func
    def stencil(p):
        base = int(pos[p] * n - 0.5)
        f = pos[p] * n - base
        return base, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1.0) ** 2, 0.5 * (f - 0.5) ** 2])

    @ti.kernel
    def step():
        for i, j in mass:
            momentum[i, j], mass[i, j] = [0.0, 0.0], 0.0
        for p in pos:
            base, f, w = stencil(p)
            shape, v = strain[p], vel[p]
            q = -4.0 * dt * n * n * 1000.0 * (shape @ shape.transpose() - ti.Matrix.identity(ti.f32, 2))
            for i, j in ti.static(ti.ndrange(3, 3)):
                o = ti.Vector([i, j])
                momentum[base + o] += w[i, 0] * w[j, 1] * (v + q @ ((o - f) * dx))
                mass[base + o] += w[i, 0] * w[j, 1]
        for i, j in mass:
            if mass[i, j] > 0.0:
                v = momentum[i, j] / mass[i, j]
                momentum[i, j] = v if 3 < i < n - 3 and 3 < j < n - 3 else 0.0 * v
        for p in pos:
            base, f, w = stencil(p)
            v, c = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                o = ti.Vector([i, j])
                v += w[i, 0] * w[j, 1] * momentum[base + o]
                c += 4.0 * n * w[i, 0] * w[j, 1] * momentum[base + o].outer_product(o - f)
            vel[p], strain[p], pos[p] = v, strain[p] + dt * c @ strain[p], pos[p] + dt * v

    @ti.kernel
    def mean_speed() -> ti.f32:
        total = 0.0
        for p in range(count // 64):
            total += vel[64 * p].norm()
        return total / (count // 64)

    start(uniform(count))
    return step, mean_speed


WORKLOADS = [life_in_bits, packed_mpm]
