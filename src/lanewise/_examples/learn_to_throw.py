"""Finds the throw that bounces a block of jelly onto a target, by gradient descent through the simulation.

The left half shows each attempt, and the right half the loss: the square of the distance by which it missed.
"""

import numpy as np

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._particles import CELLS, Picture, neighbour, within_walls

SIDE = 20
PARTICLES = SIDE * SIDE
CORNER, WIDTH = (0.1, 0.2), 0.14
TARGET = (0.75, 0.3)
STIFFNESS = 30.0
GRAVITY = 9.8
TIME_STEP = 6e-4
STEPS = 640
LEARNING_RATE = 4.0
FIRST_THROW = (0.0, -1.0)
FASTEST_THROW = 3.0


@ti.data_oriented
class Throw:
    """Every step has fields of its own, so the tape saves nothing, and the whole path can be drawn."""

    def __init__(self):
        self.position, self.velocity = (
            ti.Vector.field(2, ti.f32, (STEPS + 1, PARTICLES), needs_grad=True) for _ in "xv"
        )
        self.velocity_gradient = ti.Matrix.field(2, 2, ti.f32, (STEPS + 1, PARTICLES), needs_grad=True)
        self.deformation = ti.Matrix.field(2, 2, ti.f32, (STEPS + 1, PARTICLES), needs_grad=True)
        self.momentum_and_mass = ti.Vector.field(3, ti.f32, (STEPS, CELLS, CELLS), needs_grad=True)
        self.flow = ti.Vector.field(2, ti.f32, (STEPS, CELLS, CELLS), needs_grad=True)
        self.initial_velocity = ti.Vector.field(2, ti.f32, (), needs_grad=True)
        self.loss = ti.field(ti.f32, (), needs_grad=True)
        self.initial_velocity[None] = FIRST_THROW

    @ti.kernel
    def release(self):
        for p in range(PARTICLES):
            self.position[0, p] = ti.Vector(CORNER) + WIDTH / SIDE * ti.Vector([p // SIDE, p % SIDE])
            self.velocity[0, p] = self.initial_velocity[None]
            self.deformation[0, p] = ti.Matrix.identity(ti.f32, 2)

    @ti.kernel
    def step(self, t: ti.i32):
        for p in range(PARTICLES):
            F = self.deformation[t, p] + TIME_STEP * self.velocity_gradient[t, p] @ self.deformation[t, p]
            self.deformation[t + 1, p] = F
            rotation, _ = ti.polar_decompose(F)
            area = F.determinant()
            stress = STIFFNESS * (
                2 * (F - rotation) @ F.transpose() + area * (area - 1) * ti.Matrix.identity(ti.f32, 2)
            )
            affine = self.velocity_gradient[t, p] - 4 * CELLS**2 * TIME_STEP * stress
            for i, j in ti.static(ti.ndrange(3, 3)):
                cell, weight, offset = neighbour(self.position[t, p], i, j)
                velocity = self.velocity[t, p] + affine @ offset
                self.momentum_and_mass[t, cell] += weight * ti.Vector([velocity.x, velocity.y, 1.0])
        for cell in ti.grouped(ti.ndrange(CELLS, CELLS)):
            held = self.momentum_and_mass[t, cell]
            velocity = held.xy / (held.z + 1e-6) - ti.Vector([0.0, GRAVITY * TIME_STEP])
            self.flow[t, cell] = within_walls(cell, velocity)
        for p in range(PARTICLES):
            velocity, gradient = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                cell, weight, offset = neighbour(self.position[t, p], i, j)
                velocity += weight * self.flow[t, cell]
                gradient += 4 * CELLS**2 * weight * self.flow[t, cell].outer_product(offset)
            self.velocity[t + 1, p], self.velocity_gradient[t + 1, p] = velocity, gradient
            self.position[t + 1, p] = self.position[t, p] + TIME_STEP * velocity

    @ti.kernel
    def measure_miss(self):
        centre = ti.Vector.zero(ti.f32, 2)
        for p in range(PARTICLES):
            centre += self.position[STEPS, p] / PARTICLES
        self.loss[None] = (centre - ti.Vector(TARGET)).norm_sqr()

    def attempt(self):
        """Throw once, and improve the throw. Gives the loss."""
        self.momentum_and_mass.fill(0)
        with ti.ad.Tape(self.loss):
            self.release()
            for t in range(STEPS):
                self.step(t)
            self.measure_miss()
        better = self.initial_velocity.to_numpy() - LEARNING_RATE * self.initial_velocity.grad.to_numpy()
        self.initial_velocity.from_numpy(better.clip(-FASTEST_THROW, FASTEST_THROW))
        return self.loss[None]


def draw(picture, path, losses, attempts):
    left_half = np.array([0.5, 1.0])
    picture.clear()
    for positions, color in zip(path[:: STEPS // 4], (0x3A3038, 0x57403A, 0x7D523B, 0xAF673C, 0xF2803C)):
        picture.dots(positions * left_half, color)
    picture.dots(path[::8].mean(axis=1) * left_half, 0x8090A8)
    picture.circle(TARGET * left_half, 0x46B4E6, picture.res[1] / 60)

    decades = 6
    for decade in range(decades + 1):
        height = 0.9 - 0.8 * decade / decades
        picture.line((0.58, height), (0.97, height), 1, 0x303848)
        picture.text(f"1e-{decade}" if decade else "1", (0.52, height + 0.02), picture.res[1] / 28, 0x8090A8)
    heights = 0.9 + 0.8 * np.log10(np.clip(losses, 10.0**-decades, 1)) / decades
    curve = np.stack([0.58 + 0.39 * np.arange(len(losses)) / attempts, heights], axis=1)
    picture.lines(curve[:-1], curve[1:], 1, 0xF2803C)
    picture.dots(curve, 0xFFFFFF)
    picture.text(f"attempt {len(losses)}, loss {losses[-1]:.1e}", (0.58, 0.98), picture.res[1] / 24)


def frames(width, attempts):
    throw, picture, losses = Throw(), Picture(width, max(width // 2, 1)), []
    while True:
        losses.append(throw.attempt())
        draw(picture, throw.position.to_numpy(), losses, attempts)
        yield picture.field()


def main(argv=None):
    options = _animation.start(_animation.make_parser("learn_to_throw", __doc__, frames=40, size=720), argv)
    _animation.record(frames(options.size, options.frames), options)


if __name__ == "__main__":
    main()
