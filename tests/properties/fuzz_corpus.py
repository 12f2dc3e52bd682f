"""Valid kernels for the fuzzer to spoil. They use most of the language, and all take the same arguments."""

import math

import numpy as np

import lanewise as ti

vec2, vec3, mat2 = ti.types.vector(2, ti.f32), ti.types.vector(3, ti.f32), ti.types.matrix(2, 2, ti.f32)
array = ti.types.ndarray()


@ti.dataclass
class Ball:
    centre: vec2
    radius: ti.f32
    hits: ti.i32

    @ti.func
    def grow(self, by=1.0):
        self.radius += by
        return self.centre.y + self.radius


line, grid, total = ti.field(ti.f32, 20), ti.field(ti.i32, (5, 6), offset=(-1, 0)), ti.field(ti.f32, ())
octets, points, frames = ti.field(ti.u8, 20), ti.Vector.field(3, ti.f32, 20), ti.Matrix.field(2, 2, ti.f32, 20)
balls, cells, lists = Ball.field(shape=20), ti.field(ti.i32), ti.field(ti.i32)
blocks = ti.root.pointer(ti.ij, 3)
masked = blocks.bitmasked(ti.ij, 2)
masked.place(cells)
ti.root.dense(ti.i, 4).dynamic(ti.j, 16, chunk_size=4).place(lists)
far = ti.Vector.field(2, ti.f16)
buckets = ti.root.hash(ti.i, 2**20, capacity=64)
buckets.dense(ti.i, 4).place(far, offset=-8)
pack = ti.types.argpack(gain=ti.f32, shift=vec2)(2, [1, 0])
table, settings, gravity, weights = [1, 2, 3], {"scale": 0.5}, ti.Vector([0.0, -9.8]), np.array([0.25, 0.75])


@ti.data_oriented
class Tally:
    def __init__(self):
        self.counts = ti.field(ti.i32, 4)

    @ti.real_func
    def count(self, ball: ti.template(), k: ti.i32) -> ti.f16:
        self.counts[k % 4] += ball.hits
        return ball.radius


tally = Tally()


@ti.func
def wrap(index: ti.template(), options):
    options.gain += 1
    index[0] %= 4
    return {"gain": options.gain, "at": index + options.shift}


@ti.func
def blend(x, y: ti.f32, t=0.5) -> ti.f32:
    return x * (1 - t) + y * t


@ti.func
def first_divisor(n):
    for d in range(2, n):
        if n % d == 0:
            return d
    return n


@ti.func
def bump(target: ti.template(), amounts):
    for k in ti.static(range(len(amounts))):
        target += amounts[k]
    return target, amounts[0]


@ti.real_func
def factorial(n: ti.i32) -> ti.i32:
    if n < 2:
        return 1
    return n * factorial(n - 1)


@ti.real_func
def halve(v: vec2, count: ti.ref(ti.i32)) -> vec2:
    count += 1
    return v / 2


@ti.kernel
def arithmetic(n: ti.i32, real: ti.f32, a: array) -> ti.f32:
    byte, wide = ti.u8(n), ti.i64(2**40)
    precise: ti.f64 = 0.1
    bits = (n << 2 | byte) ^ ~n & ti.bit_shr(-n, 3)
    precise += wide // n % 7 + real**2 - ti.raw_mod(bits, 5)
    chosen = ti.select(n > 1 and not byte == 0, ti.floor(real, ti.i32), ti.bit_cast(real, ti.i32))
    return ti.sqrt(abs(precise)) + max(chosen, 1, real) * (math.pi if 0 < n <= 9 else ti.cast(n, ti.f16))


@ti.kernel
def loops(n: ti.i32, real: ti.f32, a: array):
    for i, j in grid:
        if (i + j) % 3 == 0:
            continue
        k = 0
        while k < j:
            k += 1
            if k * real > i:
                break
        grid[i, j] = k
    ti.loop_config(serialize=True)
    for i in range(n, 0, -1):
        line[i] = line[i + 1] + ti.random()
    for index in ti.grouped(ti.ndrange((1, n), 4)):
        grid[index] -= index.sum()


@ti.kernel
def reductions(n: ti.i32, real: ti.f32, a: array) -> (ti.i32, vec3):
    count, extent = 0, vec3(0)
    for i in points:
        total[None] += line[i] * real
        ti.atomic_max(extent, points[i])
        octets[ti.atomic_add(count, 1)] |= ti.u8(i)
        grid[i % 3, n] *= 2
    return count, extent


@ti.kernel
def matrices(n: ti.i32, real: ti.f32, a: array):
    for i in frames:
        m = ti.Matrix([[real, 1], [i, 2]]) @ mat2(1, 0, 0, n) + ti.Matrix.identity(float, 2)
        v = ti.Vector([k * real for k in range(3)])
        v.zx = m[:, 0] + gravity
        v[i % 3] += m.trace() + m.inverse()[0, i % 2]
        frames[i] = m.transpose() * v.xy.outer_product(m[1, :])
        points[i].y = v.cross(points[i]).normalized(1e-3).dot(vec3(v.xy, 1))


@ti.kernel
def structs(n: ti.i32, real: ti.f32, a: array) -> Ball:
    for i in balls:
        ball = Ball(vec2(i, real), hits=n)
        pair = ti.Struct(top=ball.grow(by=real), inner=ball)
        balls[i] = pair.inner
        balls[i].centre[i % 2] -= pair.top
    return balls[n]


@ti.kernel
def calls(n: ti.i32, real: ti.f32, a: array):
    for i in range(n):
        count = first_divisor(i + 7)
        first, second = bump(line[i], (real, count))
        points[i].xy = halve(vec2(first, second), count)
        line[i] = blend(count, factorial(i), t=real)


@ti.kernel
def statics(n: ti.i32, real: ti.f32, a: array):
    target, scale = ti.static(line, settings["scale"])
    ti.static_assert(len(target.shape) == 1, "one axis")
    for k, entry in ti.static(enumerate(table)):
        if ti.static(entry in (1, 3)):
            target[k] = entry * scale
    for i, j in ti.static(ti.ndrange(2, 2)):
        items = [n, weights[i] * real]
        if (double := items[j] * 2) > 1:
            target[i], target[j] = target[j], double


@ti.kernel
def sparse(n: ti.i32, real: ti.f32, a: array):
    for i in range(n):
        cells[i, 2 * i] += 1
        ti.activate(masked, [4, i])
    for index in ti.grouped(cells):
        lists[index.y % 4].append(cells[index + 1] + ti.is_active(blocks, ti.rescale_index(cells, blocks, index)))
    for i, j in blocks:
        if lists[i].length() > j:
            ti.deactivate(blocks, [i, j])
    lists[0].deactivate()


@ti.kernel
def mixed(n: ti.i32, real: ti.f32, a: array):
    for i in range(n):
        far[1000 * i - 5] += vec2(tally.count(balls[i], i), Ball(hits=i).grow())
    for index in ti.grouped(far):
        half = far[index]
        found = wrap(index, pack) if ti.static(index.n == 2) else {"gain": half.x, "at": half[::-1]}
        found["gain"] *= ti.is_active(buckets, [n])
        ti.atomic_max(total[None], found["gain"] + found["at"].y)
    for index in ti.grouped(grid):
        frames[index.y][1, :] += wrap(index, pack)["at"]


@ti.kernel
def arrays_and_text(n: ti.i32, real: ti.f32, a: array):
    line.fill(real)
    for i, j in a:
        a[i, j] += a.shape[0] * line[j]
        assert i < 99, f"row {i}"
    print("first", a[0, 0], points[n], f"{real:.2f} {n}", "{} {k}".format(n, k=1), sep=",")  # noqa: UP032
