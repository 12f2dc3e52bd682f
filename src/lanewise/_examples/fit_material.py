"""Finds the stiffness of a jelly from how it landed, by gradient descent through a sparse simulation.

The simulation is written the natural way: it keeps one state, and clears its grid at every step. Blue is the jelly that
was observed, at three moments, and orange is the present guess.
"""

import math

import numpy as np

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._particles import CELLS, Picture, neighbour, within_walls

SIDE = 28
PARTICLES = SIDE * SIDE
CENTRE, WIDTH, TILT, FIRST_VELOCITY = (0.5, 0.28), 0.24, 0.3, (0.0, -2.0)
TRUE_STIFFNESS, FIRST_GUESS = 40.0, 6.0
GRAVITY = 9.8
TIME_STEP = 5e-4
MOMENTS, STEPS_BETWEEN = 3, 90
#: The most that one attempt changes the logarithm of the stiffness by.
LONGEST_STRIDE = 0.25


@ti.data_oriented
class Jelly:
    def __init__(self):
        self.position, self.velocity = (ti.Vector.field(2, ti.f32, PARTICLES, needs_grad=True) for _ in "xv")
        self.velocity_gradient, self.deformation = (
            ti.Matrix.field(2, 2, ti.f32, PARTICLES, needs_grad=True) for _ in "CF"
        )
        self.flow, self.mass = ti.Vector.field(2, ti.f32, needs_grad=True), ti.field(ti.f32, needs_grad=True)
        self.blocks = ti.root.pointer(ti.ij, CELLS // 4)
        self.blocks.dense(ti.ij, 4).place(self.flow, self.mass, self.flow.grad, self.mass.grad)
        self.log_stiffness, self.loss = (ti.field(ti.f32, (), needs_grad=True) for _ in range(2))
        self.observed = ti.Vector.field(2, ti.f32, (MOMENTS, PARTICLES))

        self.log_stiffness[None] = math.log(TRUE_STIFFNESS)
        self.observed.from_numpy(self.drop())
        self.log_stiffness[None] = math.log(FIRST_GUESS)

    @ti.kernel
    def release(self):
        for p in self.position:
            offset = WIDTH * (ti.Vector([p // SIDE, p % SIDE]) / SIDE - 0.5)
            self.position[p] = ti.Vector(CENTRE) + ti.math.rotation2d(TILT) @ offset
            self.velocity[p] = FIRST_VELOCITY
            self.velocity_gradient[p] = ti.Matrix.zero(ti.f32, 2, 2)
            self.deformation[p] = ti.Matrix.identity(ti.f32, 2)

    @ti.kernel
    def step(self):
        for p in self.position:
            F = self.deformation[p] + TIME_STEP * self.velocity_gradient[p] @ self.deformation[p]
            self.deformation[p] = F
            rotation, _ = ti.polar_decompose(F)
            area = F.determinant()
            strain = 2 * (F - rotation) @ F.transpose() + area * (area - 1) * ti.Matrix.identity(ti.f32, 2)
            affine = self.velocity_gradient[p] - 4 * CELLS**2 * TIME_STEP * ti.exp(self.log_stiffness[None]) * strain
            for i, j in ti.static(ti.ndrange(3, 3)):
                cell, weight, offset = neighbour(self.position[p], i, j)
                self.flow[cell] += weight * (self.velocity[p] + affine @ offset)
                self.mass[cell] += weight
        for cell in ti.grouped(self.mass):
            self.flow[cell] /= self.mass[cell] + 1e-6
            self.flow[cell].y -= GRAVITY * TIME_STEP
            self.flow[cell] = within_walls(cell, self.flow[cell])
        for p in self.position:
            velocity, gradient = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                cell, weight, offset = neighbour(self.position[p], i, j)
                velocity += weight * self.flow[cell]
                gradient += 4 * CELLS**2 * weight * self.flow[cell].outer_product(offset)
            self.velocity[p], self.velocity_gradient[p] = velocity, gradient
            self.position[p] += TIME_STEP * velocity

    @ti.kernel
    def compare(self, moment: ti.i32):
        for p in self.position:
            self.loss[None] += (self.position[p] - self.observed[moment, p]).norm_sqr() / PARTICLES

    def drop(self):
        """Gives the positions at each moment."""
        self.release()
        seen = []
        for moment in range(MOMENTS):
            for _ in range(STEPS_BETWEEN):
                self.blocks.deactivate_all()
                self.step()
            self.compare(moment)
            seen.append(self.position.to_numpy())
        return np.array(seen)

    def attempt(self):
        """Drop it once, and improve the stiffness. Gives what `drop` does."""
        with ti.ad.Tape(self.loss):
            seen = self.drop()
        if slope := self.log_stiffness.grad[None]:
            # This is half the way to the bottom of a parabola that ends at zero.
            self.log_stiffness[None] -= np.clip(self.loss[None] / slope, -LONGEST_STRIDE, LONGEST_STRIDE)
        return seen


def frames(width):
    jelly, picture = Jelly(), Picture(width, max(width // 2, 1))
    observed = jelly.observed.to_numpy()
    while True:
        stiffness, guessed = math.exp(jelly.log_stiffness[None]), jelly.attempt()
        picture.clear()
        for moment in range(MOMENTS):
            for positions, color in ((observed, 0x46B4E6), (guessed, 0xF2803C)):
                picture.dots((positions[moment] - (0.5, 0)) * (0.75, 1.5) + ((moment + 0.5) / MOMENTS, 0), color)
        text = f"stiffness {stiffness:.1f}, truly {TRUE_STIFFNESS:g}, loss {jelly.loss[None]:.1e}"
        picture.text(text, (0.03, 0.95), picture.res[1] / 20)
        yield picture.field()


def main(argv=None):
    options = _animation.start(_animation.make_parser("fit_material", __doc__, frames=20, size=720), argv)
    _animation.record(frames(options.size), options)


if __name__ == "__main__":
    main()
