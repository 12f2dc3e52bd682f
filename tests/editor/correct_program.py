"""Each spelling that type checkers accept. `scripts/check_editor.py` checks it, and a test runs it."""

from typing import Annotated, assert_type

import numpy as np

import lanewise as ti
import lanewise.math as tm

Wide = Annotated[ti.Vector, ti.types.vector(2, ti.i32)]
Floats = Annotated[ti.Ndarray, ti.types.ndarray(ti.f32, ndim=1)]
Counter = Annotated[int, ti.ref(ti.i32)]


@ti.dataclass
class Ball(ti.types.StructBase):
    centre: tm.vec3
    cell: Wide
    radius: ti.f32

    @ti.func
    def top(self) -> ti.f32:
        return self.centre.y + self.radius


@ti.real_func
def count(total: Counter, amount: ti.i32):
    total += amount


@ti.func
def mirrored(v: tm.vec3) -> tm.vec3:
    return tm.reflect(v, tm.vec3(0, 1, 0)).zyx


@ti.kernel
def scale(target: ti.Field, source: Floats, factors: ti.types.NDArray, offset: ti.Template) -> ti.f32:
    total = 0.0
    for i in target:
        target[i] = source[i] * factors[i] + offset
        total += target[i]
    return total


@ti.data_oriented
class Box:
    def __init__(self) -> None:
        self.balls = Ball.field(shape=2)
        self.speed = ti.Vector.field(3, ti.f32)
        self.blocks = ti.root.pointer(ti.i, 4)
        self.blocks.dense(ti.i, 2).place(self.speed)

    @ti.kernel
    def step(self, push: tm.vec3, at: Wide) -> tuple[ti.f32, Wide]:
        self.speed[at.x] = mirrored(push) * 2
        self.balls[0] = Ball(centre=push, radius=0.5)
        ball: Ball = self.balls[0]
        cell: Wide = ti.Vector([0.9, 7.9]) + at
        active = 0
        count(active, ti.is_active(self.blocks, at.x // 2))
        return ball.top() + active, cell


def main() -> None:
    x, values = ti.field(ti.f32, shape=3), ti.ndarray(ti.f32, 3)
    assert_type(x, ti.ScalarField)
    assert_type(ti.field(tm.vec2, 3), ti.MatrixField)
    values.from_numpy(np.arange(3))
    assert assert_type(scale(x, values, np.full(3, 2, np.float32), offset=1), float) == 9
    box = Box()
    height, cell = box.step(ti.Vector([1.0, 2.0, 3.0]), at=ti.Vector([5, 0]))
    assert (height, cell.to_list()) == (3.5, [5, 7])
    assert box.speed[5].to_list() == [6, -4, 2]
    assert box.balls.radius.to_numpy().tolist() == [0.5, 0]


if __name__ == "__main__":
    ti.init(arch=ti.cpu, default_fp=ti.f32, debug=True, offline_cache=False, advanced_optimization=False)
    main()
