"""Comets cross a sparse grid, whose blocks are drawn as they are activated and freed.

The grid has two levels of pointers. Large squares are active regions, and small ones are active blocks of 8x8 cells.
A write activates a block, a struct-for visits only active ones, and a block whose glow has faded is deactivated.
"""

import itertools

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._shading import gradient, mix, saturate, vec2, vec3

GRID = 512
REGION = 64
BLOCK = 8
COMETS = 5
COMET_RADIUS = 9
STEPS_A_FRAME = 8
FAINTEST = 0.04
FIRE = ((0.1, 0.2, 0.35), (0.6, 0.15, 0.55), (1.0, 0.45, 0.15), (1.0, 0.85, 0.4), (1.0, 1.0, 0.95))


@ti.data_oriented
class Sky:
    def __init__(self, size):
        self.size = size
        self.image = ti.Vector.field(3, ti.f32, (size, size))
        self.glow = ti.field(ti.f32)
        self.regions = ti.root.pointer(ti.ij, GRID // REGION)
        self.blocks = self.regions.pointer(ti.ij, REGION // BLOCK)
        self.blocks.dense(ti.ij, BLOCK).place(self.glow)

    @ti.kernel
    def fly(self, frame: ti.i32):
        reach = (-COMET_RADIUS, COMET_RADIUS + 1)
        for comet, step, i, j in ti.ndrange(COMETS, STEPS_A_FRAME, reach, reach):
            time = 0.02 * (frame + step / STEPS_A_FRAME)
            phase = vec2(1.0 + 0.3 * comet, 2.1 - 0.25 * comet) * time + vec2(1.3, 2.9) * comet
            centre = GRID * (0.5 + 0.44 * ti.sin(phase))
            cell = ti.cast(centre, ti.i32) + ti.Vector([i, j])
            brightness = 1 - (cell - centre).norm_sqr() / COMET_RADIUS**2
            if brightness > 0:
                ti.atomic_max(self.glow[cell], brightness)

    @ti.kernel
    def fade(self):
        for cell in ti.grouped(self.glow):
            self.glow[cell] = ti.max(0.95 * self.glow[cell] - 0.01, 0.0)

        for block in ti.grouped(self.blocks):
            brightest = 0.0
            for offset in ti.grouped(ti.ndrange(BLOCK, BLOCK)):
                brightest = ti.max(brightest, self.glow[BLOCK * block + offset])
            if brightest < FAINTEST:
                ti.deactivate(self.blocks, block)

        # A region stays active when its last block goes, so it needs a sweep of its own.
        for region in ti.grouped(self.regions):
            active = 0
            for offset in ti.grouped(ti.ndrange(REGION // BLOCK, REGION // BLOCK)):
                active += ti.is_active(self.blocks, REGION // BLOCK * region + offset)
            if active == 0:
                ti.deactivate(self.regions, region)

    @ti.kernel
    def draw(self):
        for pixel in ti.grouped(self.image):
            cell = pixel * GRID // self.size
            color = vec3(0.03, 0.04, 0.07)
            if ti.is_active(self.regions, cell // REGION) and (cell % REGION).min() > 0:
                color = vec3(0.07, 0.1, 0.17)
            if ti.is_active(self.blocks, cell // BLOCK):
                glow = self.glow[cell]
                color = gradient(FIRE, glow)
                if (cell % BLOCK).min() == 0:
                    color = mix(vec3(0.2, 0.5, 0.7), color, saturate(1.3 * glow))
            self.image[pixel] = color


def frames(size):
    sky = Sky(size)
    for frame in itertools.count():
        sky.fade()
        sky.fly(frame)
        sky.draw()
        yield sky.image


def main(argv=None):
    options = _animation.start(_animation.make_parser("active_blocks", __doc__, frames=200, size=GRID), argv)
    _animation.record(frames(options.size), options)


if __name__ == "__main__":
    main()
