"""What the examples of gradients share: a 2D grid in the unit square, and a picture of particles."""

import numpy as np

import lanewise as ti

CELLS = 64
WALL_CELLS = 3


@ti.func
def neighbour(position, i: ti.Template, j: ti.Template):
    """One of the 3x3 cells around a particle, its weight, and its offset from the particle."""
    base = ti.cast(position * CELLS - 0.5, ti.i32)
    inside = position * CELLS - base
    weights = ti.Matrix.rows([0.5 * (1.5 - inside) ** 2, 0.75 - (inside - 1) ** 2, 0.5 * (inside - 0.5) ** 2])
    return base + ti.Vector([i, j]), weights[i, 0] * weights[j, 1], (ti.Vector([i, j]) - inside) / CELLS


@ti.func
def within_walls(cell, velocity):
    """The velocity, less what would carry it out of the square."""
    leaving = ((cell < WALL_CELLS) & (velocity < 0)) | ((cell > CELLS - WALL_CELLS) & (velocity > 0))
    return ti.select(leaving, 0.0, velocity)


class Picture(ti.GUI):
    """Drawn with no window, and handed on as a field."""

    def __init__(self, width, height=None):
        super().__init__(res=(width, height or width), background_color=0x10141C, show_gui=False)
        self._field = ti.Vector.field(3, ti.f32, self.res)

    def dots(self, points, color):
        self.circles(points, radius=self.res[1] / 250, color=color)

    def field(self):
        self._field.from_numpy(np.ascontiguousarray(self.get_image()[..., :3]))
        return self._field
