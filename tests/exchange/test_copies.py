"""`copy.deepcopy` and `pickle` give independent fields."""

import copy
import pickle

import numpy as np
import pytest

import lanewise as ti

TREES = {
    "blocks": lambda: ti.root.dense(ti.ij, 2).dense(ti.ij, (3, 4)),
    "pointer": lambda: ti.root.pointer(ti.ij, 2).dense(ti.ij, (3, 4)),
    "hash": lambda: ti.root.hash(ti.i, 2, capacity=2).pointer(ti.j, 2).bitmasked(ti.ij, (3, 4)),
    "dynamic": lambda: ti.root.bitmasked(ti.i, 6).dynamic(ti.j, 40, chunk_size=16),
}


@pytest.fixture(params=["deepcopy", "pickle"])
def copied(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda thing: pickle.loads(pickle.dumps(thing))


@ti.dataclass
class Ball:
    parent: ti.i32
    at: ti.math.vec2

    @ti.func
    def height(self):
        return self.at.y


@ti.kernel
def count(cells: ti.template()) -> ti.i32:
    total = 0
    for _ in ti.grouped(cells):
        total += 1
    return total


@ti.data_oriented
class Simulation:
    def __init__(self, node):
        self.mass, self.balls = ti.field(ti.f32), Ball.field()
        self.node, self.root = node.place(self.mass, self.balls, offset=(-2, 0)), ti.root
        self.names = {self.node: "cells"}
        self.place, self.heights, self.advance = self.mass.snode, self.balls.at.get_scalar_field(1), self.step
        self.counter = count

    @ti.kernel
    def step(self):
        for I in ti.grouped(self.mass):
            self.mass[I] += self.balls[I].height()


def listed(field):
    return [part.tolist() for part in field.to_coo()]


@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
def test_a_simulation_that_has_run_is_copied_whole(arch, tree, copied):
    first = Simulation(tree())
    first.balls[-1, 5], first.mass[3, 1] = Ball(4, (1, 2)), 0
    first.step()
    before = listed(first.mass)
    second = copied(first)
    assert listed(second.mass) == before and count(second.node) == second.counter(first.node)
    assert second.node == second.mass.parent() == second.balls.at.parent() == second.place.parent() != first.node
    assert second.names[second.node] == "cells" and second.root is ti.root
    assert isinstance(second.balls[-1, 5], Ball) and second.balls.parent[-1, 5] == 4

    second.heights[-1, 5] = 10
    second.advance()
    second.step()
    second.balls[2, 7] = Ball()
    assert (second.mass[-1, 5], count(second.mass)) == (22, count(second.balls))
    if second.node._node.is_sparse:
        second.node.parent().deactivate_all()
        assert (count(second.mass), second.heights[-1, 5]) == (0, 0)
    assert listed(first.mass) == before and first.heights[-1, 5] == 2


def test_an_active_cell_with_nothing_beneath_it_is_copied(arch, copied):
    x, blocks = ti.field(ti.i32), ti.root.pointer(ti.i, 1 << 10)
    blocks.bitmasked(ti.i, 1 << 10).place(x)
    x[5000] = 1
    x.parent().deactivate_all()
    other = copied(x)
    assert (count(other.parent(2)), count(other)) == (1, 0)


def test_dense_data_of_every_kind(arch, copied):
    things = [
        ti.field(ti.u1, ()),
        ti.field(ti.i32, (2, 3), order="ji", offset=(-1, 4)),
        ti.Vector.field(3, ti.f32, 4, layout=ti.Layout.SOA),
        ti.Matrix.field(2, 3, ti.f32, 2),
        ti.ndarray(ti.i32, (2, 2)),
        ti.Matrix.ndarray(2, 2, ti.f32, 3),
    ]
    arrays = [np.random.default_rng(0).integers(1, 99, x.to_numpy().shape).astype(x.dtype.numpy) for x in things]
    for x, array in zip(things, arrays):
        x.from_numpy(array)
    assert things[1][-1, 4] == arrays[1][0, 0]
    others, shallow = copied(things), [copy.copy(x) for x in things]
    for x in things:
        x.fill(0)
    for found in (others, shallow):
        assert [x.to_numpy().tolist() for x in found] == [array.tolist() for array in arrays]
        assert [type(x) for x in found] == [type(x) for x in things] and found[1][-1, 4] == arrays[1][0, 0]


def test_gradients_are_copied_and_cleared(arch, copied):
    x, loss = ti.Vector.field(2, ti.f32, 3, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    array = ti.ndarray(ti.f32, 2, needs_grad=True)

    @ti.kernel
    def squares(x: ti.template(), loss: ti.template()):
        for i in x:
            loss[None] += x[i].norm_sqr()

    x.fill(3)
    array.grad.fill(5)
    with ti.ad.Tape(loss):
        squares(x, loss)
    other, other_loss, other_array, other_grad = copied((x, loss, array, array.grad))
    assert other.grad[0].to_list() == [6, 6] and other_array.grad is other_grad and other_grad[1] == 5
    other.fill(1)
    with ti.ad.Tape(other_loss):
        squares(other, other_loss)
    assert (other.grad[0].to_list(), other_loss[None], loss[None]) == ([2, 2], 6, 54)


def test_what_is_still_being_declared_can_be_finished_apart(copied):
    builder, x, y = ti.FieldsBuilder(), ti.field(ti.f32), ti.field(ti.i32)
    node = builder.pointer(ti.i, 4).place(x)
    other_builder, other_node, other_x, other_y = copied((builder, node, x, y))
    other_node.place(other_y)
    other_builder.lazy_grad()
    tree = other_builder.finalize()
    other_x.grad[2] = 1
    assert count(other_y) == 1
    last_tree, last_x = copied((tree, other_x))
    tree.destroy()
    assert last_x.grad[2] == 1 and not builder.finalized
    last_tree.destroy()
    with pytest.raises(ti.TaichiRuntimeError, match="destroyed"):
        copied(last_x)


def test_kernels_that_an_object_defines_for_itself_use_the_copy(arch):
    class Counter:
        def __init__(self):
            self.x = x = ti.field(ti.i32, ())

            @ti.func
            def add(n):
                x[None] += n

            @ti.kernel
            def step(n: ti.i32 = 1):
                add(n)
                self.x[None] *= 2

            self.step = step

    first = Counter()
    first.step()
    second = copy.deepcopy(first)
    second.step()
    assert (first.x[None], second.x[None]) == (2, 6)


def test_a_shallow_copy_of_an_object_shares_its_fields():
    first = Simulation(TREES["blocks"]())
    assert copy.copy(first).mass is first.mass and copy.copy(first.node) == first.node
    balls = copy.copy(first.balls)
    balls[0, 0] = Ball(3)
    assert (balls[0, 0].parent, first.balls[0, 0].parent) == (3, 0)


def test_a_pickle_outlasts_the_device(init):
    ti.init(arch=ti.cpu)
    first = Simulation(TREES["hash"]())
    first.balls[0, 1] = Ball(at=(0, 3))
    data = pickle.dumps(first)
    init()
    second = pickle.loads(data)
    second.step()
    assert listed(second.mass) == [[[0, 1]], [3]]
    with pytest.raises(ti.TaichiRuntimeError, match="before the last"):
        pickle.dumps(first)


def test_a_local_dataclass_with_methods_is_not_pickled():
    @ti.dataclass
    class Local:
        a: ti.i32

        @ti.func
        def twice(self):
            return 2 * self.a

    with pytest.raises(pickle.PicklingError, match=r"ti\.save"):
        pickle.dumps(Local.field(shape=1))
