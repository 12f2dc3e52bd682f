"""A position-based fluid in a tank with a paddle. A scan sorts the particles into bins, to find their neighbours."""

import math

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._shading import gradient, saturate, vec2, vec3

# The unit of length is the reach of a particle, which is also the width of a bin. The unit of time is a step.
SPACING = 0.42
GRAVITY = 0.0012
SOFTNESS = 1.5
VISCOSITY = 0.04
FASTEST = 0.45
ITERATIONS = 3
STEPS_A_FRAME = 5
COLORS = ((0.05, 0.25, 0.7), (0.15, 0.65, 0.95), (1.0, 1.0, 1.0))

_LATTICE = [SPACING * math.hypot(i, j) for i in range(-3, 4) for j in range(-3, 4)]
REST_DENSITY = sum((1 - distance) ** 3 for distance in _LATTICE if distance < 1)


@ti.data_oriented
class Tank:
    def __init__(self, count, size):
        self.count = count
        self.columns = math.ceil(math.sqrt(count))
        self.width = math.ceil(3 * SPACING * self.columns) + 4
        self.height = self.width // 2 + 2
        self.position, self.velocity = (ti.Vector.field(2, ti.f32, count) for _ in range(2))
        # These hold the particles bin by bin, so that neighbours lie side by side in memory.
        self.previous, self.guess, self.change = (ti.Vector.field(2, ti.f32, count) for _ in range(3))
        self.pressure = ti.field(ti.f32, count)
        self.place_in_bin = ti.field(ti.i32, count)
        self.bin_start = ti.field(ti.i32, self.width * self.height + 1)
        self.light = ti.Vector.field(4, ti.f32, (size, size // 2 + 1))
        self.image = ti.Vector.field(3, ti.f32, self.light.shape)

    @ti.kernel
    def create(self):
        for p in self.position:
            jitter = 0.1 * vec2(ti.random(), ti.random())
            self.position[p] = 1.2 + SPACING * (vec2(p % self.columns, p // self.columns) + jitter)

    @ti.func
    def bin_of(self, position):
        """No particle's bin is at the edge, so each has eight neighbours."""
        cell = ti.min(ti.max(ti.cast(position, ti.i32), 1), ti.Vector([self.width, self.height]) - 2)
        return cell.x * self.height + cell.y

    @ti.kernel
    def count_bins(self):
        for cell in self.bin_start:
            self.bin_start[cell] = 0
        for p in self.position:
            velocity = self.velocity[p] - vec2(0, GRAVITY)
            self.velocity[p] = velocity * (FASTEST / ti.max(velocity.norm(), FASTEST))
            self.place_in_bin[p] = ti.atomic_add(self.bin_start[self.bin_of(self.position[p])], 1)

    @ti.kernel
    def fill_bins(self):
        for p in self.position:
            place = self.bin_start[self.bin_of(self.position[p])] + self.place_in_bin[p]
            self.previous[place] = self.position[p]
            self.guess[place] = self.position[p] + self.velocity[p]

    @ti.func
    def sum_over_neighbours(self, p, term: ti.Template, zero):
        total = zero
        for column in range(-1, 2):
            middle = self.bin_of(self.previous[p]) + column * self.height
            for other in range(self.bin_start[middle - 1], self.bin_start[middle + 2]):
                offset = self.guess[p] - self.guess[other]
                distance = ti.sqrt(offset.norm_sqr() + 1e-12)
                if distance < 1:
                    weight = (1 - distance) ** 3 / REST_DENSITY
                    total += term(p, other, weight, 3 * (1 - distance) ** 2 / (REST_DENSITY * distance) * offset)
        return total

    @ti.func
    def crowding(self, p, other, weight, away):
        return ti.Vector([weight, away.norm_sqr(), away.x, away.y])

    @ti.func
    def push(self, p, other, weight, away):
        return (self.pressure[p] + self.pressure[other]) * away

    @ti.func
    def drag(self, p, other, weight, away):
        return weight * (self.guess[other] - self.previous[other] - self.guess[p] + self.previous[p])

    @ti.kernel
    def relax(self, paddle: ti.f32):
        """Move the particles towards where none is denser than at rest."""
        for p in self.guess:
            density, steepness, x, y = self.sum_over_neighbours(p, self.crowding, ti.Vector.zero(ti.f32, 4))
            self.pressure[p] = ti.max(density - 1, 0) / (steepness + x * x + y * y + SOFTNESS)
        for p in self.guess:
            self.change[p] = self.sum_over_neighbours(p, self.push, vec2(0))
        for p in self.guess:
            margin = 1 + 0.01 * ti.random()  # or particles would stack up exactly on a wall
            self.guess[p] = ti.min(ti.max(self.guess[p] + self.change[p], margin), vec2(paddle, self.height) - margin)

    @ti.kernel
    def finish_step(self):
        for p in self.guess:
            drag = self.sum_over_neighbours(p, self.drag, vec2(0))
            self.velocity[p] = self.guess[p] - self.previous[p] + VISCOSITY * drag
            self.position[p] = self.guess[p]

    def step(self, time):
        self.count_bins()
        ti.algorithms.exclusive_scan(self.bin_start)
        self.fill_bins()
        phase = time * math.sqrt(GRAVITY / self.width) * 3
        for _ in range(ITERATIONS):
            self.relax(self.width * (0.9 + 0.1 * math.cos(phase)))
        self.finish_step()

    @ti.kernel
    def draw(self):
        scale = ti.static(self.light.shape[0] / (self.width - 2))
        radius = ti.static(max(1.0, 1.3 * SPACING * scale))
        reach = ti.static(math.ceil(radius))
        for pixel in ti.grouped(self.light):
            self.light[pixel] = ti.Vector.zero(ti.f32, 4)
        for p in self.position:
            spot = (self.position[p] - 1) * scale
            color = gradient(COLORS, self.velocity[p].norm() / FASTEST)
            for offset in ti.grouped(ti.ndrange((-reach, reach + 1), (-reach, reach + 1))):
                pixel = ti.cast(spot, ti.i32) + offset
                weight = 1 - (pixel + 0.5 - spot).norm() / radius
                if weight > 0 and 0 <= pixel.x < self.light.shape[0] and 0 <= pixel.y < self.light.shape[1]:
                    self.light[pixel] += weight * ti.Vector([color.x, color.y, color.z, 1.0])
        for pixel in ti.grouped(self.image):
            light = self.light[pixel]
            cover = saturate(3 * light.w)
            self.image[pixel] = (1 - cover) * vec3(0.04, 0.05, 0.08) + cover * light.xyz / (light.w + 1e-6)


def frames(particles, size):
    tank = Tank(particles, size)
    tank.create()
    time = 0
    while True:
        for _ in range(STEPS_A_FRAME):
            tank.step(time)
            time += 1
        tank.draw()
        yield tank.image


def main(argv=None):
    parser = _animation.make_parser("wave_tank", __doc__, frames=250, size=640)
    parser.add_argument("--particles", type=_animation.positive, default=8000, help="the tank grows with them")
    options = _animation.start(parser, argv)
    _animation.record(frames(options.particles, options.size), options)


if __name__ == "__main__":
    main()
