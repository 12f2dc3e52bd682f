"""Three plumes of smoke rise and curl, on a dense 2D grid.

Each step carries the smoke and the velocity along the flow, then finds the pressure that keeps the air's volume.
"""

import itertools

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._shading import interpolate, mix, saturate, vec2, vec3

COLORS = ((1.0, 0.3, 0.1), (0.9, 0.8, 0.3), (0.1, 0.5, 1.0))
PRESSURE_SWEEPS = 30
STEPS_A_FRAME = 3
# Lengths are in cells, and times in steps.
BUOYANCY = 1e-4  # For each cell of the grid's width.
CURLING = 0.08


@ti.data_oriented
class Smoke:
    def __init__(self, size):
        self.size = size
        self.inside = (1, max(size - 1, 1))
        self.velocity, self.moved_velocity = (ti.Vector.field(2, ti.f32, (size, size)) for _ in range(2))
        self.smoke, self.moved_smoke = (ti.Vector.field(3, ti.f32, (size, size)) for _ in range(2))
        self.curl, self.divergence = (ti.field(ti.f32, (size, size)) for _ in range(2))
        self.pressure, self.next_pressure = (ti.field(ti.f32, (size, size)) for _ in range(2))

    @ti.kernel
    def advect(self, time: ti.f32):
        for i, j in ti.ndrange(self.inside, self.inside):
            origin = ti.min(ti.max(vec2(i, j) - self.velocity[i, j], 0.0), self.size - 1.001)
            smoke = 0.999 * interpolate(self.smoke, origin)
            for plume in ti.static(range(len(COLORS))):
                source = vec2(0.28 + 0.22 * plume + 0.02 * ti.sin(0.03 * time + 2 * plume), 0.1)
                smoke = mix(smoke, vec3(COLORS[plume]), saturate(3 - 100 * (vec2(i, j) / self.size - source).norm()))
            self.moved_smoke[i, j] = smoke
            lift = vec2(0, BUOYANCY * self.size * smoke.max())
            self.moved_velocity[i, j] = 0.998 * interpolate(self.velocity, origin) + lift

        v = ti.static(self.moved_velocity)
        for i, j in ti.ndrange(self.inside, self.inside):
            self.smoke[i, j] = self.moved_smoke[i, j]
            self.curl[i, j] = (v[i + 1, j].y - v[i - 1, j].y - v[i, j + 1].x + v[i, j - 1].x) / 2
            self.divergence[i, j] = (v[i + 1, j].x - v[i - 1, j].x + v[i, j + 1].y - v[i, j - 1].y) / 2

    @ti.kernel
    def relax(self, old: ti.Template, new: ti.Template):
        for i, j in ti.ndrange(self.inside, self.inside):
            new[i, j] = (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1] - self.divergence[i, j]) / 4

    @ti.kernel
    def push(self):
        p, w = ti.static(self.pressure, self.curl)
        for i, j in ti.ndrange(self.inside, self.inside):
            slope = vec2(p[i + 1, j] - p[i - 1, j], p[i, j + 1] - p[i, j - 1]) / 2
            # Interpolation smears small eddies out, and a push around each one gives their spin back.
            around = vec2(abs(w[i, j + 1]) - abs(w[i, j - 1]), abs(w[i - 1, j]) - abs(w[i + 1, j]))
            self.velocity[i, j] = self.moved_velocity[i, j] - slope + CURLING * w[i, j] * around.normalized(1e-6)

    def step(self, time):
        self.advect(time)
        for _ in range(PRESSURE_SWEEPS // 2):
            self.relax(self.pressure, self.next_pressure)
            self.relax(self.next_pressure, self.pressure)
        self.push()


def frames(size):
    air = Smoke(size)
    for time in itertools.count(1):
        air.step(time)
        if time % STEPS_A_FRAME == 0:
            yield air.smoke


def main(argv=None):
    options = _animation.start(_animation.make_parser("smoke", __doc__, frames=200, size=400), argv)
    _animation.record(frames(options.size), options)


if __name__ == "__main__":
    main()
