"""Two galaxies collide. Every star pulls on every other."""

import math

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._shading import vec2, vec3

# Stars 0 and 1 are the galaxies' cores. Each has the mass 1, and so has the constant of gravity.
DISC_MASS = 0.15
SOFTENING = 0.08
TIME_STEP = 0.02
STEPS_A_FRAME = 4
VIEW = 9.0


@ti.data_oriented
class Galaxies:
    def __init__(self, count, size):
        self.count, self.size = count, size
        self.position = ti.Vector.field(2, ti.f32, count)
        self.velocity = ti.Vector.field(2, ti.f32, count)
        self.mass = ti.field(ti.f32, count)
        self.light = ti.Vector.field(3, ti.f32, (size, size))
        self.image = ti.Vector.field(3, ti.f32, (size, size))

    @ti.kernel
    def create(self):
        for star in self.position:
            side = 1 - 2 * (star % 2)
            self.position[star] = side * vec2(2.0, -1.2)
            self.velocity[star] = side * vec2(-0.1, 0.31)
            self.mass[star] = 1.0
            if star >= 2:
                inner_share, angle = ti.random(), 2 * math.pi * ti.random()
                radius = 0.12 + 0.9 * inner_share
                speed = radius * ti.sqrt((1 + DISC_MASS * inner_share) / (radius**2 + SOFTENING**2) ** 1.5)
                self.position[star] += radius * vec2(ti.cos(angle), ti.sin(angle))
                self.velocity[star] += speed * vec2(-ti.sin(angle), ti.cos(angle))
                self.mass[star] = 2 * DISC_MASS / self.count

    @ti.kernel
    def step(self):
        for star in self.position:
            here = self.position[star]
            pull = vec2(0)
            for other in range(self.count):
                offset = self.position[other] - here
                pull += self.mass[other] * ti.rsqrt(offset.norm_sqr() + SOFTENING**2) ** 3 * offset
            self.velocity[star] += TIME_STEP * pull
        for star in self.position:
            self.position[star] += TIME_STEP * self.velocity[star]

    @ti.kernel
    def draw(self):
        for pixel in ti.grouped(self.light):
            self.light[pixel] *= 0.5
        for star in self.position:
            spot = (self.position[star] / VIEW + 0.5) * self.size
            color = vec3(1.0, 0.5, 0.2) if star % 2 else vec3(0.25, 0.55, 1.0)
            if spot.min() > 2 and spot.max() < self.size - 3:
                for offset in ti.grouped(ti.ndrange((-1, 3), (-1, 3))):
                    pixel = ti.cast(spot, ti.i32) + offset
                    self.light[pixel] += ti.exp(-0.8 * (pixel - spot).norm_sqr()) * color
        for pixel in ti.grouped(self.image):
            exposure = 0.012 * self.size**2 / self.count
            self.image[pixel] = (1 - ti.exp(-exposure * self.light[pixel] - vec3(0.004, 0.005, 0.012))) ** 0.7


def frames(stars, size):
    galaxies = Galaxies(stars, size)
    galaxies.create()
    while True:
        for _ in range(STEPS_A_FRAME):
            galaxies.step()
        galaxies.draw()
        yield galaxies.image


def main(argv=None):
    parser = _animation.make_parser("galaxies", __doc__, frames=200, size=512)
    parser.add_argument("--stars", type=_animation.positive, default=6000, help="the time grows with its square")
    options = _animation.start(parser, argv)
    _animation.record(frames(options.stars, options.size), options)


if __name__ == "__main__":
    main()
