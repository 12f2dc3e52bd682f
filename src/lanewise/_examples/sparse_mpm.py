"""Three jets of coloured liquid collide above a basin, on a sparse 512^3 grid.

The liquid is particles, which exchange momentum through the grid (the material point method). Only the blocks of the
grid that hold liquid exist: a small part of its 134 million cells. To split it over processes:

    mpiexec -n 4 lanewise example sparse_mpm --mpi
"""

import copy
import math

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples import _fountain as scene
from lanewise._examples._liquid_renderer import LiquidRenderer
from lanewise._examples._shading import mix, vec3, vec4
from lanewise._examples._shared_fountain import Shares

# Lengths are in cells, and times in substeps. Liquid at rest has the density 1.
GRAVITY = 1.234e-3
STIFFNESS = 0.3  # The square of the speed of sound, which has to stay under a cell a substep.
COHESION = 9e-4  # The most tension that the liquid bears before it tears.
PARTICLE_VOLUME = 0.75
JET_SPEED = 0.494
JET_ELEVATION = math.radians(57)
POURING_SUBSTEPS = 960
SUBSTEPS_A_FRAME = 16


@ti.func
def stencil(position):
    """The first of the 3x3x3 cells around a particle, the particle's offset from it, and the weights on each axis."""
    base = ti.cast(position - 0.5, ti.i32)
    offset = position - base
    weights = ti.Matrix.rows([0.5 * (1.5 - offset) ** 2, 0.75 - (offset - 1) ** 2, 0.5 * (offset - 0.5) ** 2])
    return base, offset, weights


@ti.func
def collide(position, velocity):
    """The velocity of a cell, less what would carry it into the table or the basin's wall."""
    inward = vec3(scene.SPHERE_CENTRE) - position
    depth_in_wall = inward.norm() - scene.SPHERE_RADIUS
    depth_in_table = scene.TABLE_HEIGHT - position.y
    if depth_in_wall > 0 and depth_in_table > 0:
        normal, slip = inward.normalized(), 0.9975
        if depth_in_table < depth_in_wall:
            normal, slip = vec3(0, 1, 0), 0.96
        velocity = slip * (velocity - ti.min(velocity.dot(normal), 0.0) * normal)
    return velocity


@ti.data_oriented
class Fountain:
    def __init__(self, capacity):
        self.capacity = capacity
        self.count = self.poured = 0
        self.substeps = 0
        jet_area = capacity * PARTICLE_VOLUME / (scene.NOZZLE_COUNT * POURING_SUBSTEPS * JET_SPEED)
        self.jet_radius = math.sqrt(jet_area / math.pi)

        self.position = ti.Vector.field(3, ti.f32, capacity)
        self.velocity = ti.Vector.field(3, ti.f32, capacity)
        self.velocity_gradient = ti.Matrix.field(3, 3, ti.f32, capacity)
        self.density = ti.field(ti.f32, capacity)
        self.dye = ti.field(ti.f32, capacity)
        self.state = self.position, self.velocity, self.velocity_gradient, self.density, self.dye
        self.spare = tuple(map(copy.copy, self.state))
        self.next_slot = ti.field(ti.i32, (scene.GRID // 8,) * 3)

        # A cell holds momentum, which `update_grid` turns into velocity, and then mass.
        self.grid = ti.Vector.field(4, ti.f32)
        self.blocks = ti.root.pointer(ti.ijk, scene.GRID // 8)
        self.blocks.dense(ti.ijk, 8).place(self.grid)
        self.shares: Shares | None = None  # with --mpi

    @ti.kernel
    def pour(self, first: ti.i32, last: ti.i32, time: ti.f32, count: ti.i32):
        for p in range(first, last):
            slot = count + p - first
            nozzle = p % scene.NOZZLE_COUNT
            angle = scene.NOZZLE_ANGLES[0] + 2 * math.pi * nozzle / scene.NOZZLE_COUNT
            origin = vec3(scene.MIDDLE, scene.NOZZLE_HEIGHT, scene.MIDDLE)
            origin += scene.NOZZLE_RING * vec3(ti.cos(angle), 0, ti.sin(angle))
            # The jets meet head on at first. Then they turn aside, and set the pool spinning.
            heading = angle + math.pi + 0.45 * (time / POURING_SUBSTEPS) ** 4
            level = vec3(ti.cos(heading), 0, ti.sin(heading))
            forward = math.cos(JET_ELEVATION) * level + vec3(0, math.sin(JET_ELEVATION), 0)
            side = vec3(-level.z, 0, level.x)
            # Multiples of two irrational numbers fill the jet more evenly than random points do.
            spot = ti.cast(p // scene.NOZZLE_COUNT % 4096, ti.f32) * ti.Vector([0.7548777, 0.5698403]) % 1
            radius, turn = self.jet_radius * ti.sqrt(spot.x), 2 * math.pi * spot.y
            across = radius * (ti.cos(turn) * side + ti.sin(turn) * forward.cross(side))
            self.position[slot] = origin + across + (2 + JET_SPEED * ti.random()) * forward
            self.velocity[slot] = JET_SPEED * forward
            self.velocity_gradient[slot] = ti.Matrix.zero(ti.f32, 3, 3)
            self.density[slot] = 1.0
            self.dye[slot] = nozzle / (scene.NOZZLE_COUNT - 1)

    @ti.kernel
    def particles_to_grid(self, count: ti.i32):
        for p in range(count):
            base, offset, weights = stencil(self.position[p])
            pressure = ti.max(STIFFNESS * (ti.min(self.density[p], 1.5) - 1), -COHESION)
            affine = self.velocity_gradient[p] + 4 * pressure * ti.Matrix.identity(ti.f32, 3)
            velocity = self.velocity[p] - affine @ offset
            for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
                mass = PARTICLE_VOLUME * weights[i, 0] * weights[j, 1] * weights[k, 2]
                self.grid[base + ti.Vector([i, j, k])] += mass * vec4(velocity + affine @ vec3(i, j, k), 1)

    @ti.kernel
    def update_grid(self):
        for cell in ti.grouped(self.grid):
            mass = self.grid[cell].w
            if mass > 0:
                velocity = self.grid[cell].xyz / mass - vec3(0, GRAVITY, 0)
                self.grid[cell] = vec4(collide(ti.cast(cell, ti.f32), velocity), mass)

    @ti.kernel
    def grid_to_particles(self, count: ti.i32):
        for p in range(count):
            base, offset, weights = stencil(self.position[p])
            mean = vec4(0)
            moment = ti.Matrix.zero(ti.f32, 3, 3)
            for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
                share = weights[i, 0] * weights[j, 1] * weights[k, 2] * self.grid[base + ti.Vector([i, j, k])]
                mean += share
                moment += share.xyz.outer_product(vec3(i, j, k))
            gradient = 4 * (moment - mean.xyz.outer_product(offset))
            self.velocity[p] = mean.xyz
            self.velocity_gradient[p] = gradient
            self.position[p] = ti.min(ti.max(self.position[p] + mean.xyz, 8.0), scene.GRID - 8.0)
            # The flow's divergence changes the density smoothly, and the grid's own keeps it from drifting.
            self.density[p] = mix(self.density[p] * (1 - gradient.trace()), mean.w, 0.01)

    @ti.kernel
    def sort(self, count: ti.i32):
        """Put the particles of each block together, so that they find its cells in the cache."""
        for block in ti.grouped(self.next_slot):
            self.next_slot[block] = 0
        for p in range(count):
            self.next_slot[ti.cast(self.position[p], ti.i32) // 8] += 1
        taken = 0
        for block in ti.grouped(self.next_slot):
            if self.next_slot[block] > 0:
                self.next_slot[block] = ti.atomic_add(taken, self.next_slot[block])
        for p in range(count):
            slot = ti.atomic_add(self.next_slot[ti.cast(self.position[p], ti.i32) // 8], 1)
            for field, spare in ti.static(zip(self.state, self.spare)):
                spare[slot] = field[p]
        for p in range(count):
            for field, spare in ti.static(zip(self.state, self.spare)):
                field[p] = spare[p]

    def substep(self):
        self.substeps += 1
        poured = min(self.capacity * self.substeps // POURING_SUBSTEPS, self.capacity)
        if poured > self.poured and (not self.shares or self.shares.pours):
            self.pour(self.poured, poured, self.substeps, self.count)
            self.count += poured - self.poured
        self.poured = poured
        if self.shares:
            self.shares.migrate()
        self.blocks.deactivate_all()
        self.particles_to_grid(self.count)
        if self.shares:
            self.shares.add_halos()
        self.update_grid()
        self.grid_to_particles(self.count)

    def advance(self):
        for _ in range(SUBSTEPS_A_FRAME):
            self.substep()
        self.sort(self.count)


def frames(particles, width):
    fountain = Fountain(particles)
    renderer = LiquidRenderer(width, PARTICLE_VOLUME)
    while True:
        fountain.advance()
        yield renderer.render(fountain.position, fountain.dye, fountain.count)


def run_on_ranks(options):
    """Rank 0 draws, and the others go on for as long as it wants pictures."""
    fountain = Fountain(options.particles)
    shares = fountain.shares = Shares(fountain)
    position, dye, comm = copy.copy(fountain.position), copy.copy(fountain.dye), shares.grid.comm

    def counts():
        while comm.bcast(True):
            fountain.advance()
            yield shares.gather(position, dye)

    if comm.rank:
        list(counts())
        return
    renderer = LiquidRenderer(options.size, PARTICLE_VOLUME)
    _animation.record((renderer.render(position, dye, count) for count in counts()), options)
    comm.bcast(False)


def main(argv=None):
    parser = _animation.make_parser("sparse_mpm", __doc__, frames=90, size=640)
    parser.add_argument("--particles", type=_animation.positive, default=66_000, help="how much liquid is poured")
    parser.add_argument("--mpi", action="store_true", help="split it over the ranks of mpiexec")
    parser.add_argument("--gpus", type=_animation.positive, default=1, help="with --mpi, the GPUs in each machine")
    if parser.parse_args(argv).mpi:
        run_on_ranks(_animation.start_rank(parser, argv))
    else:
        options = _animation.start(parser, argv)
        _animation.record(frames(options.particles, options.size), options)


if __name__ == "__main__":
    main()
