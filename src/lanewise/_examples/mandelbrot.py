"""A dive into the Mandelbrot set.

Each pixel leaves its loop after its own number of steps. On a CPU the pixels still run side by side, in vector lanes.
"""

import itertools

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._shading import vec2, vec3

TARGET = (-0.743644, 0.131826)
STEPS = 600
# The zoom turns back after this many frames, before f32 runs out of digits.
DEEPEST_FRAME = 100


@ti.func
def shade(c):
    z = vec2(0)
    steps = 0
    while steps < STEPS and z.norm_sqr() < 256:
        z = vec2(z.x**2 - z.y**2, 2 * z.x * z.y) + c
        steps += 1
    color = vec3(0.02, 0.02, 0.05)
    if steps < STEPS:
        # How far the last step overshot gives a fraction of a step, which removes the bands.
        smooth = steps + 4 - ti.log(ti.log(z.norm_sqr())) / ti.log(2.0)
        color = 0.5 + 0.5 * ti.cos(0.55 * ti.sqrt(smooth) + vec3(2.2, 2.8, 3.3))
    return color


@ti.kernel
def draw(image: ti.Template, width: ti.f32):
    for i, j in image:
        total = vec3(0)
        for sample in range(4):
            position = (vec2(i, j) + 0.5 * vec2(sample % 2, sample // 2)) / image.shape[0] - 0.5
            total += shade(vec2(TARGET) + width * position)
        image[i, j] = total / 4


def frames(size):
    image = ti.Vector.field(3, ti.f32, (size, size))
    for depth in itertools.cycle([*range(DEEPEST_FRAME), *range(DEEPEST_FRAME, 0, -1)]):
        draw(image, 3.2 * 0.91**depth)
        yield image


def main(argv=None):
    options = _animation.start(_animation.make_parser("mandelbrot", __doc__, frames=DEEPEST_FRAME, size=400), argv)
    _animation.record(frames(options.size), options)


if __name__ == "__main__":
    main()
