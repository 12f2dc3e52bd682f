"""Structs and dataclasses: as values, in fields, and across the kernel boundary."""

import numpy as np
import pytest
from kernel_log import Log

import lanewise as ti

vec2 = ti.types.vector(2, ti.f32)


@ti.dataclass
class Ball:
    centre: vec2
    radius: ti.f32
    hits: ti.i32

    @ti.func
    def top(self):
        return self.centre.y + self.radius

    @ti.func
    def grow(self, by=1.0):
        self.radius += by
        self.hits += 1

    def describe(self):
        return f"radius {self.radius}"


Pair = ti.types.struct(first=Ball, second=Ball, tag=ti.u8)


def test_construction_casts_and_defaults_to_zero(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(x: ti.f32):
        a, b, c = Ball(vec2(1, 2), 3, x), Ball(radius=x), Pair(second=Ball([5, 6], hits=7))
        log.add(
            [*a.centre, a.radius / 2, a.hits, *b.centre, b.radius, b.hits, c.first.radius, c.second.centre.y, c.tag]
        )

    run(4.5)
    assert log.take() == [1, 2, 1.5, 4, 0, 0, 4.5, 0, 0, 6, 0]


def test_structs_are_copied_and_methods_change_their_own(arch):
    log = Log(ti.f32)

    @ti.func
    def grown(ball: Ball) -> Ball:
        ball.grow(by=10.0)
        return ball

    @ti.kernel
    def run(flag: ti.i32):
        a = Ball(vec2(0, 1), 1)
        b = a
        b.grow()
        c = grown(b)
        pair = Pair(a, c)
        if flag:
            pair.first = b
            pair.first.centre.y = 100
        pair.second.grow()
        log.add([a.top(), b.top(), c.top(), pair.first.top(), pair.second.top(), pair.second.hits])

    run(1)
    assert log.take() == [2, 3, 13, 102, 14, 3]


def test_anonymous_structs(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(n: ti.i32):
        s = ti.Struct(count=n, inner=ti.Struct({"v": ti.Vector([0.5, 1.5])}))
        s.count += 1
        s.inner.v *= 2
        log.add([s.count, *s.inner.v])

    run(1)
    assert log.take() == [2, 1, 3]


@pytest.mark.parametrize("layout", ["AOS", "SOA"])
def test_struct_fields_in_kernels(arch, layout):
    balls = Ball.field(shape=21, layout=getattr(ti.Layout, layout))
    pairs = Pair.field(shape=21)

    @ti.kernel
    def run():
        for i in balls:
            balls[i] = Ball(vec2(i, 1), 2)
            balls[i].grow(i)
            balls.hits[i] += 10
        for i in pairs:
            pairs[i].second = balls[20 - i]
            pairs[i].first.centre[i % 2] = balls[i].top()

    run()
    i = np.arange(21)
    arrays = pairs.to_numpy()
    np.testing.assert_array_equal(arrays["second"]["radius"], 22 - i)
    np.testing.assert_array_equal(arrays["second"]["hits"], np.full(21, 11))
    np.testing.assert_array_equal(arrays["first"]["centre"][i, i % 2], i + 3)
    np.testing.assert_array_equal(balls.centre.to_numpy()[:, 0], i)


def test_struct_fields_from_python(arch):
    balls, copy = Ball.field(shape=(2, 3)), Ball.field(shape=(2, 3))
    balls.fill(1)
    balls[0, 1] = Ball(vec2(1, 2), 3, 4)
    balls[1, 0].radius = 9
    balls[1, 0].centre.y = 8
    balls[1, 1] = {"centre": vec2(5, 6), "radius": 7, "hits": 8}
    copy.from_numpy(balls.to_numpy())
    balls.fill(0)
    balls.copy_from(copy)
    assert balls.radius.to_numpy().tolist() == [[1, 3, 1], [9, 7, 1]]
    assert (balls[1, 0].centre.to_list(), balls[0, 1].hits) == ([1, 8], 4)
    assert (balls.shape, balls.keys) == ((2, 3), ["centre", "radius", "hits"])
    assert balls.get_member_field("hits")[1, 1] == 8
    assert isinstance(balls, ti.StructField)


def test_struct_values_in_python():
    ti.init(ti.cpu)
    ball = Ball(vec2(1, 2), radius=3)
    ball.hits = 4
    ball.centre.x = 7
    assert ball.describe() == "radius 3.0"
    assert ball.to_dict() == {"centre": [7, 2], "radius": 3, "hits": 4}
    assert (ball["radius"], ball.keys) == (3, ["centre", "radius", "hits"])
    assert isinstance(ball, ti.Struct)
    assert ti.Struct(a=1, b={"c": 2}).b.c == 2


def test_structs_as_kernel_arguments_and_results(arch):
    @ti.kernel
    def swap(pair: Pair) -> Pair:
        return Pair(pair.second, pair.first, pair.tag + ti.u8(1))

    result = swap(Pair(Ball(vec2(1, 2), 3, 4), Ball(radius=0.5), 254))
    assert (result.first.radius, result.second.centre.to_list(), result.second.hits, result.tag) == (
        0.5,
        [1, 2],
        4,
        255,
    )
    with pytest.raises(ti.TaichiRuntimeTypeError):
        swap(3)


def test_a_kernel_may_change_its_copy_of_a_struct_argument(arch):
    @ti.kernel
    def run(ball: Ball) -> ti.i32:
        for i in range(10):
            ball.hits += i
        return ball.hits

    ball = Ball(hits=1)
    assert (run(ball), ball.hits) == (46, 1)


def test_the_first_argument_of_a_method_is_the_struct_whatever_its_name(arch):
    @ti.dataclass
    class Tally:
        count: ti.i32

        @ti.func
        def add(this, n):
            this.count += n

        @staticmethod
        @ti.func
        def doubled(n):
            n *= 2
            return n

    @ti.kernel
    def run() -> ti.i32:
        tally, n = Tally(), 3
        tally.add(Tally.doubled(n))
        return 10 * tally.count + n

    assert run() == 63


def test_a_captured_struct_is_a_constant(arch):
    ball = Ball(vec2(1, 2), 3)

    @ti.kernel
    def run() -> ti.f32:
        own = ball
        own.radius += 1
        return ball.radius + 10 * own.radius

    assert (run(), ball.radius) == (43, 3)


def test_a_struct_field_can_be_placed_by_hand(arch):
    balls = Ball.field()
    ti.root.dense(ti.i, 2).dense(ti.i, 4).place(balls)

    @ti.kernel
    def run():
        for i in balls:
            balls[i].hits = i

    run()
    assert balls.hits.to_numpy().tolist() == list(range(8))


def test_a_struct_field_accepts_an_offset(arch):
    cells = ti.Struct.field({"depth": ti.i32, "flux": ti.f32}, shape=(9,), offset=(-2,))

    @ti.kernel
    def fill():
        for i in cells:
            cells[i].depth = 3 * i
            cells[i].flux = 0.5 * i

    fill()
    assert [(cells[i].depth, cells[i].flux) for i in range(-2, 7)] == [(3 * i, 0.5 * i) for i in range(-2, 7)]


def test_a_vector_member_stored_whole_is_read_by_a_variable_index(arch):
    balls = Ball.field(shape=2)

    @ti.kernel
    def height() -> ti.f32:
        balls[1].centre = [4.0, 6.5]
        up = 1
        return balls[1].centre[up]

    assert height() == 6.5
