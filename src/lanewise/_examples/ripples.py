"""Ripples on a sparse grid that is split over the ranks of an MPI job.

Start it with `mpiexec -n 2 lanewise example ripples`. Each rank moves its own cells and gets its neighbours' edges
before every step. Blocks are activated as the waves reach them, across the ranks' borders too.
"""

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._shading import vec2, vec3

BLOCK = 8
STEPS_A_FRAME = 6
#: The square of the cells that a wave travels in a step. Above 0.5 the scheme is unstable.
STIFFNESS = 0.25
#: A cell that is stiller than this does not wake the block next to it.
CALM = 1e-4
#: Where drops fall, as fractions of the pond's width.
DROPS = ((0.3, 0.35), (0.62, 0.7), (0.8, 0.22))
NEIGHBOURS = ((1, 0), (-1, 0), (0, 1), (0, -1))


@ti.data_oriented
class Pond:
    """Its edges wrap around, so its width is a whole number of blocks."""

    def __init__(self, size, comm=None):
        self.size = -(-size // BLOCK) * BLOCK
        self.grid = ti.mpi.Grid((self.size, self.size), periodic=True, block=BLOCK, comm=comm)
        self.height, self.speed = ti.field(ti.f32), ti.field(ti.f32)
        blocks = ti.root.pointer(ti.ij, [extent // BLOCK for extent in self.grid.shape])
        blocks.dense(ti.ij, BLOCK).place(self.height, self.speed, offset=self.grid.offset)
        for x, y in DROPS:
            self.drop(int(x * self.size), int(y * self.size))

    @ti.kernel
    def drop(self, x: ti.i32, y: ti.i32):
        for I in ti.grouped(ti.ndrange((x - 12, x + 13), (y - 12, y + 13))):
            if self.grid.owns(I):
                self.height[I] += ti.exp(-(I - vec2(x, y)).norm_sqr() / 16)

    @ti.kernel
    def wake(self):
        for I in ti.grouped(self.height):
            if ti.abs(self.height[I]) > CALM:
                for offset in ti.static(NEIGHBOURS):
                    J = I + ti.Vector(offset)
                    if self.grid.owns(J):
                        self.speed[J] += 0

    @ti.kernel
    def move(self):
        for I in ti.grouped(self.height):
            if self.grid.owns(I):
                around = 0.0
                for offset in ti.static(NEIGHBOURS):
                    around += self.height[I + ti.Vector(offset)]
                self.speed[I] += STIFFNESS * (around - 4 * self.height[I])
        for I in ti.grouped(self.height):
            if self.grid.owns(I):
                self.height[I] += self.speed[I]

    def step(self):
        self.grid.exchange(self.height)
        self.wake()
        self.move()


@ti.kernel
def shade(height: ti.types.NDArray, image: ti.Template):
    for i, j in image:
        water = vec3(0.02, 0.05, 0.1) if height[i, j] == 0 else vec3(0.05, 0.25, 0.4)
        image[i, j] = water + height[i, j] * vec3(4, 4.5, 4)


def next_heights(pond):
    """The whole pond on rank 0, and None on the others."""
    for _ in range(STEPS_A_FRAME):
        pond.step()
    return pond.grid.gather(pond.height)


def main(argv=None):
    parser = _animation.make_parser("ripples", __doc__, frames=80, size=400)
    parser.add_argument("--gpus", type=_animation.positive, default=1, help="the GPUs in each machine")
    options = _animation.start_rank(parser, argv)
    pond = Pond(options.size)
    image, comm = ti.Vector.field(3, ti.f32, (options.size, options.size)), pond.grid.comm

    def frames():
        while comm.bcast(True):  # the others go on for as long as rank 0 wants pictures
            if (height := next_heights(pond)) is not None:
                shade(height, image)
                yield image

    if pond.grid.rank:
        list(frames())
        return
    try:
        _animation.record(frames(), options)
    finally:
        comm.bcast(False)


if __name__ == "__main__":
    main()
