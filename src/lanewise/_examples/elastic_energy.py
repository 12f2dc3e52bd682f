"""Two rubber rings collide. The program states only their energy; the forces are its gradient.

Each ring is a mesh of triangles whose corners are particles. The particles exchange momentum through a grid (the
material point method), which is all that the collisions need.
"""

import numpy as np

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._particles import CELLS, Picture, neighbour, within_walls

AROUND, ACROSS = 160, 7
INNER_RADIUS, OUTER_RADIUS = 0.11, 0.15
# The centre and the velocity of each ring. Its density is 1.
RINGS = (((0.25, 0.55), (1.6, 0.6)), ((0.75, 0.65), (-1.6, 0.0)))
SHEAR_MODULUS, LAME_MODULUS = 60.0, 60.0
GRAVITY = 3.0
TIME_STEP = 1e-4
STEPS_A_FRAME = 80


def ring_meshes():
    """The position and velocity of each particle, and the corners of each triangle."""
    angle, radius = np.meshgrid(
        np.arange(AROUND) * 2 * np.pi / AROUND, np.linspace(INNER_RADIUS, OUTER_RADIUS, ACROSS), indexing="ij"
    )
    ring = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1).reshape(-1, 2)
    centres, velocities = np.array(RINGS, np.float32).transpose(1, 0, 2)
    number = np.arange(len(RINGS) * len(ring), dtype=np.int32).reshape(-1, AROUND, ACROSS)
    following = np.roll(number, -1, axis=1)
    a, b, c, d = number[..., :-1], number[..., 1:], following[..., 1:], following[..., :-1]
    corners = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    return (centres[:, None] + ring).reshape(-1, 2).astype(np.float32), velocities.repeat(len(ring), axis=0), corners


@ti.data_oriented
class Rings:
    def __init__(self):
        positions, velocities, corners = ring_meshes()
        self.position = ti.Vector.field(2, ti.f32, len(positions), needs_grad=True)
        self.velocity = ti.Vector.field(2, ti.f32, len(positions))
        self.velocity_gradient = ti.Matrix.field(2, 2, ti.f32, len(positions))
        self.mass = ti.field(ti.f32, len(positions))
        self.corners = ti.Vector.field(3, ti.i32, len(corners))
        self.rest_edges = ti.Matrix.field(2, 2, ti.f32, len(corners))
        self.energy = ti.field(ti.f32, (), needs_grad=True)
        # A cell holds momentum, which becomes velocity, and then mass.
        self.grid = ti.Vector.field(3, ti.f32, (CELLS, CELLS))
        self.position.from_numpy(positions)
        self.velocity.from_numpy(velocities)
        self.corners.from_numpy(corners)
        self.measure_rest_shape()

    @ti.func
    def edges(self, triangle):
        a, b, c = self.corners[triangle]
        return ti.Matrix.cols([self.position[b] - self.position[a], self.position[c] - self.position[a]])

    @ti.kernel
    def measure_rest_shape(self):
        for triangle in self.corners:
            self.rest_edges[triangle] = self.edges(triangle)
            for k in ti.static(range(3)):
                self.mass[self.corners[triangle][k]] += self.edges(triangle).determinant() / 6

    @ti.kernel
    def sum_energy(self):
        """The fixed corotated model: stretching costs energy, and so does a change of area."""
        for triangle in self.corners:
            deformation = self.edges(triangle) @ self.rest_edges[triangle].inverse()
            turn = ti.Vector([deformation.trace(), deformation[1, 0] - deformation[0, 1]])
            stretch = deformation.norm_sqr() - 2 * turn.norm() + 2
            density = SHEAR_MODULUS * stretch + LAME_MODULUS / 2 * (deformation.determinant() - 1) ** 2
            self.energy[None] += density * self.rest_edges[triangle].determinant() / 2

    @ti.kernel
    def move(self):
        for i, j in self.grid:
            self.grid[i, j] = [0.0, 0.0, 0.0]
        for p in self.position:
            impulse = -TIME_STEP * self.position.grad[p]
            for i, j in ti.static(ti.ndrange(3, 3)):
                cell, weight, offset = neighbour(self.position[p], i, j)
                momentum = self.mass[p] * (self.velocity[p] + self.velocity_gradient[p] @ offset) + impulse
                self.grid[cell] += weight * ti.Vector([momentum.x, momentum.y, self.mass[p]])
        for cell in ti.grouped(self.grid):
            if self.grid[cell].z > 0:
                velocity = self.grid[cell].xy / self.grid[cell].z - ti.Vector([0.0, GRAVITY * TIME_STEP])
                self.grid[cell].xy = within_walls(cell, velocity)
        for p in self.position:
            velocity, gradient = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                cell, weight, offset = neighbour(self.position[p], i, j)
                velocity += weight * self.grid[cell].xy
                gradient += 4 * CELLS**2 * weight * self.grid[cell].xy.outer_product(offset)
            self.velocity[p], self.velocity_gradient[p] = velocity, gradient
            self.position[p] += TIME_STEP * velocity

    def step(self):
        with ti.ad.Tape(self.energy):
            self.sum_energy()
        self.move()


def frames(size):
    rings, picture = Rings(), Picture(size)
    while True:
        for _ in range(STEPS_A_FRAME):
            rings.step()
        picture.clear()
        for points, color in zip(np.split(rings.position.to_numpy(), len(RINGS)), (0xF2803C, 0x46B4E6)):
            picture.dots(points, color)
        yield picture.field()


def main(argv=None):
    options = _animation.start(_animation.make_parser("elastic_energy", __doc__, frames=150, size=400), argv)
    _animation.record(frames(options.size), options)


if __name__ == "__main__":
    main()
