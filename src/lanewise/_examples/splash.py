"""A ball of liquid falls on a triangle mesh, and each frame is also saved as an OpenVDB volume.

The mesh becomes a level set, which the particles sample to keep out of it. They find each other in a hash grid. Their
density goes into a sparse field, whose surface is found by marching cubes and drawn by casting rays at its triangles.
"""

import itertools
import math
from pathlib import Path

import numpy as np

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._mesh_renderer import MeshRenderer
from lanewise._examples._shading import vec3
from lanewise.spatial import HashGrid, TriangleMesh, marching_cubes, read_mesh, sample, sample_gradient

# Lengths are in cells, and times in steps. Liquid at rest has about one particle a cell.
REACH = 2.0  # Particles within this distance act on each other.
REST_DENSITY = 3.4
STIFFNESS = 0.05
NEAR_STIFFNESS = 0.04  # Of a second pressure, which only repels, and so keeps particles from clumping.
VISCOSITY = 0.08
CLEARANCE = 0.7  # Between a particle and a solid.
BAND = 3.0
SURFACE_DENSITY = 0.3
BLOCK = 8


def knot(rings=300, sides=24):
    """A tube along a trefoil."""
    angle = np.linspace(0, 2 * np.pi, rings, endpoint=False)
    distance = 2 + 1.1 * np.cos(3 * angle)
    path = np.stack([distance * np.cos(2 * angle), 1.1 * np.sin(3 * angle), distance * np.sin(2 * angle)], axis=1)
    forward = np.roll(path, -1, axis=0) - np.roll(path, 1, axis=0)
    side = np.cross(forward, [0, 1, 0])
    side, up = (one / np.linalg.norm(one, axis=1, keepdims=True) for one in (side, np.cross(forward, side)))
    i, j = np.indices((rings, sides))
    turn = 2 * np.pi * j[..., None] / sides
    vertices = path[i] + 0.5 * (np.cos(turn) * side[i] + np.sin(turn) * up[i])
    a, b, c, d = ((i + di) % rings * sides + (j + dj) % sides for di, dj in [(0, 0), (0, 1), (1, 1), (1, 0)])
    return vertices.reshape(-1, 3), np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


def on_the_floor(vertices, size):
    """Scaled to fit this width and half that height, and standing in the middle of the floor, at y = 0."""
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    foot = [(low[0] + high[0]) / 2, low[1], (low[2] + high[2]) / 2]
    return (vertices - foot) * size / (((high - low) * [1, 2, 1]).max() or 1)


def ball(count):
    """The points of a slightly shaken lattice that are nearest to the origin."""
    side = math.ceil(1.3 * count ** (1 / 3)) + 2
    points = np.indices((side,) * 3).reshape(3, -1).T - side / 2
    points += np.random.default_rng(0).uniform(-0.1, 0.1, points.shape)
    return points[np.sort(np.argsort(np.linalg.norm(points, axis=1))[:count])]


def sparse_field(half_width):
    field, blocks = ti.field(ti.f32), math.ceil(half_width / BLOCK) + 1
    ti.root.pointer(ti.ijk, 2 * blocks).dense(ti.ijk, BLOCK).place(field, offset=(-blocks * BLOCK,) * 3)
    return field


@ti.data_oriented
class Splash:
    def __init__(self, count, vertices, triangles):
        self.radius = radius = max((3 * count / (4 * math.pi)) ** (1 / 3), 4.0)
        self.gravity, self.dish_radius, self.ceiling = 0.045 / radius, 2.6 * radius, 6 * radius
        vertices = on_the_floor(vertices, 3.2 * radius)
        self.obstacle, self.distance = TriangleMesh(vertices, triangles), sparse_field(self.ceiling)
        self.obstacle.to_level_set(self.distance, half_width=BAND)

        self.position, self.velocity, self.push = (ti.Vector.field(3, ti.f32, count) for _ in range(3))
        self.position.from_numpy(np.float32(ball(count) + [0, vertices[:, 1].max() + 1.2 * radius, 0]))
        self.pressures = ti.Vector.field(2, ti.f32, count)
        self.grid = HashGrid(REACH)
        self.grid.build(self.position)
        self.density = sparse_field(self.ceiling)

    @ti.func
    def neighbours(self, position):
        """Each particle within reach, the direction to it, and a weight that falls from 1 to 0 with its distance."""
        for j in self.grid.near(position, REACH):
            offset = self.position[j] - position
            yield j, offset.normalized(1e-6), 1 - offset.norm() / REACH

    @ti.func
    def outside_solids(self, position):
        distance = sample(self.distance, position, background=BAND)
        if distance < CLEARANCE:
            normal = sample_gradient(self.distance, position, background=BAND).normalized(1e-6)
            position += (CLEARANCE - distance) * normal
        position.xz *= ti.min(1, self.dish_radius / position.xz.norm(1e-6))
        position.y = ti.min(ti.max(position.y, CLEARANCE), self.ceiling)
        return position

    @ti.kernel
    def move(self):
        for k in self.position:
            i = self.grid.ordered(k)
            density, near_density = -1.0, -1.0  # the particle finds itself too
            for _, _, weight in self.neighbours(self.position[i]):
                density += weight**2
                near_density += weight**3
            self.pressures[i] = [STIFFNESS * (density - REST_DENSITY), NEAR_STIFFNESS * near_density]
        for k in self.position:
            i = self.grid.ordered(k)
            push, pressures, velocity = vec3(0, -self.gravity, 0), self.pressures[i], self.velocity[i]
            for j, direction, weight in self.neighbours(self.position[i]):
                pressure, near_pressure = (pressures + self.pressures[j]) / 2
                closing = (velocity - self.velocity[j]).dot(direction)
                push -= (pressure + near_pressure * weight + VISCOSITY * closing) * weight * direction
            self.push[i] = push
        for i in self.position:
            moved = self.outside_solids(self.position[i] + self.velocity[i] + self.push[i])
            self.velocity[i], self.position[i] = moved - self.position[i], moved

    def step(self):
        self.move()
        self.grid.build(self.position)

    @ti.kernel
    def measure_density(self):
        """The active blocks reach a cell further than the particles do, so the surface is closed."""
        for i in self.position:
            for corner in ti.static(ti.grouped(ti.ndrange(2, 2, 2))):
                self.density[ti.floor(self.position[i] + (2 * corner - 1) * (REACH + 1), ti.i32)] = 0
        for cell in ti.grouped(self.density):
            total = 0.0
            for _, _, weight in self.neighbours(cell):
                total += weight**2 * (3 - 2 * weight)
            self.density[cell] = total / 6.7  # the weight's integral

    def surface(self):
        self.density.snode.parent(2).deactivate_all()
        self.measure_density()
        return marching_cubes(self.density, SURFACE_DENSITY)


def frames(splash, width, folder):
    ti.tools.write_vdb({"obstacle": splash.distance}, folder / "obstacle.vdb", grid_class="level set")
    renderer = MeshRenderer(width, splash.radius, splash.obstacle, splash.density)
    for number in itertools.count(1):
        surface = splash.surface()
        ti.tools.write_vdb(splash.density, folder / f"liquid_{number:04}.vdb", grid_class="fog volume")
        yield renderer.render(*surface)
        for _ in range(round(splash.radius / 2)):
            splash.step()


def main(argv=None):
    parser = _animation.make_parser("splash", __doc__, frames=60, size=480)
    parser.add_argument("--particles", type=_animation.positive, default=20_000, help="how much liquid falls")
    parser.add_argument("--mesh", type=Path, help="an OBJ, STL or PLY file with y upward, in place of the knot")
    parser.add_argument("--volumes", type=Path, help="the folder for the volumes, if not one named after the animation")
    options = _animation.start(parser, argv)
    try:
        mesh = read_mesh(options.mesh) if options.mesh else knot()
    except (OSError, ValueError, ti.TaichiRuntimeError) as error:
        parser.error(str(error))
    folder = options.volumes or options.output.with_name(f"{options.output.stem}_volumes")
    _animation.record(frames(Splash(options.particles, *mesh), options.size, folder), options)
    print(f"Wrote their volumes to {folder.resolve()}")


if __name__ == "__main__":
    main()
