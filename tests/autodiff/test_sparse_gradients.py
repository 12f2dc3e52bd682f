"""Derivatives through cells that come and go."""

import numpy as np
import pytest

import lanewise as ti

X = np.float32([1, 2, 3, 4])
NEEDS = {"needs_grad": True, "needs_dual": True}
# For each, the node whose cells are deactivated, and the one that holds the field. All have the shape (4, 16).
TREES = {
    "pointers": lambda: (top := ti.root.pointer(ti.i, 4), top.pointer(ti.j, 4).dense(ti.j, 4)),
    "bitmasked": lambda: (top := ti.root.bitmasked(ti.i, 4), top.bitmasked(ti.j, 16)),
    "hash": lambda: (top := ti.root.hash(ti.i, 4), top.dynamic(ti.j, 16)),
    "dynamic": lambda: (top := ti.root.dense(ti.i, 4).dynamic(ti.j, 16), top),
}


@ti.data_oriented
class Rows:
    def __init__(self, kind, apart=False):
        self.x, self.loss = ti.field(ti.f32, 4, **NEEDS), ti.field(ti.f32, (), **NEEDS)
        self.y = ti.Vector.field(2, ti.f32, name="rows", **NEEDS)
        self.top, home = TREES[kind]()
        home.place(self.y)
        (ti.root.pointer(ti.ij, (4, 16)) if apart else home).place(self.y.grad, self.y.dual)
        self.x.from_numpy(X)

    @ti.kernel
    def scatter(self):
        for i in self.x:
            self.y[i, 5 * i].y += self.x[i]

    @ti.kernel
    def drop(self, i: ti.i32):
        ti.deactivate(self.top, i)

    @ti.kernel
    def add_up(self, power: ti.template(), rows: ti.i32):
        for i in range(rows):
            self.loss[None] += self.y[i, 5 * i].y ** power


@pytest.mark.parametrize(("kind", "apart"), [*((kind, False) for kind in TREES), ("pointers", True)])
def test_no_derivative_passes_through_a_deactivated_cell(arch, kind, apart):
    rows = Rows(kind, apart)

    def run():
        rows.top.deactivate_all()
        rows.scatter()
        rows.drop(2)
        rows.scatter()
        rows.drop(1)
        rows.add_up(2, 4)

    with ti.ad.Tape(rows.loss):
        run()
    expected = 2 * X * np.array([2, 0, 1, 2]) ** 2
    np.testing.assert_array_equal(rows.x.grad.to_numpy(), expected)
    with ti.ad.FwdMode(rows.loss, rows.x, X):
        run()
    assert rows.loss.dual[None] == expected @ X


@pytest.mark.parametrize("kind", TREES)
def test_a_needed_cell_may_be_deactivated(arch, kind):
    rows = Rows(kind)
    for budget in (None, 0):
        rows.top.deactivate_all()
        with ti.ad.Tape(rows.loss, memory_budget=budget):
            for i in range(3):
                rows.scatter()
                rows.add_up(2, 4)
                rows.drop(i)
            cells, values = rows.y.to_coo()
        np.testing.assert_array_equal(rows.x.grad.to_numpy(), 2 * X * [1 + 1 + 4, 1 + 4 + 1, 14, 14])
        np.testing.assert_array_equal(rows.y.to_numpy()[tuple(cells.T)], values)
        assert rows.y.to_numpy().sum() == values.sum()


def test_a_grid_that_is_cleared_each_step_keeps_the_cells_that_the_last_one_left(arch):
    rows = Rows("pointers")
    with ti.ad.Tape(rows.loss):
        for _ in range(2):
            rows.top.deactivate_all()
            rows.scatter()
            rows.add_up(2, 4)
        rows.drop(1)
    assert set(rows.y.to_coo()[0][:, 0]) == {0, 2, 3}
    np.testing.assert_array_equal(rows.x.grad.to_numpy(), 4 * X)


def test_a_write_that_does_not_activate_has_no_gradient(arch):
    rows = Rows("pointers")
    rows.y[2, 10] = 0, 0

    @ti.kernel
    def scatter():
        ti.no_activate(rows.top)
        for i in rows.x:
            rows.y[i, 5 * i].y += rows.x[i]

    with ti.ad.Tape(rows.loss):
        scatter()
        rows.add_up(1, 4)
    assert rows.x.grad.to_numpy().tolist() == [0, 0, 1, 0]


def test_a_gradient_of_the_program_s_own_sees_a_sparse_field_s_grad(arch):
    rows = Rows("pointers")
    scatter = ti.ad.grad_replaced(rows.scatter)
    ti.ad.grad_for(scatter)(rows.scatter.grad)
    with ti.ad.Tape(rows.loss):
        for _ in range(2):
            rows.top.deactivate_all()
            scatter()
            rows.add_up(2, 4)
    np.testing.assert_array_equal(rows.x.grad.to_numpy(), 4 * X)


@pytest.mark.parametrize("apart", [False, True])
def test_the_gradient_of_a_loop_visits_the_cells_that_the_loop_did(arch, apart):
    x, loss, grid = ti.field(ti.f32, (), **NEEDS), ti.field(ti.f32, (), **NEEDS), ti.field(ti.f32, needs_grad=True)
    cells = ti.root.bitmasked(ti.ij, (2, 4))
    cells.place(grid)
    (ti.root.dense(ti.ij, (2, 4)) if apart else cells).place(grid.grad)
    x[None] = 3

    @ti.kernel
    def deposit(t: ti.i32, i: ti.i32):
        grid[t, i] += x[None]

    @ti.kernel
    def weigh(now: ti.i32):
        for t, i in grid:
            if t == now:
                loss[None] += (grid[t, i] + 1) * x[None]

    @ti.kernel
    def peek():
        loss[None] += grid[0, 3]

    def gradient(afterwards):
        cells.deactivate_all()
        with ti.ad.Tape(loss):
            grid.fill(0)
            deposit(0, 1)
            weigh(0)
            afterwards()
        return x.grad[None]

    assert gradient(lambda: (deposit(1, 2), weigh(1))) == 14, "the first loop does nothing in a later step's cells"
    assert gradient(lambda: deposit(0, 2)) == gradient(peek) == 7


def test_forward_mode_follows_a_product_in_a_serial_loop_over_cells(arch):
    x, product, grid = ti.field(ti.f32, (), **NEEDS), ti.field(ti.f32, (), **NEEDS), ti.field(ti.f32)
    ti.root.pointer(ti.i, 4).dense(ti.i, 2).place(grid)
    grid[2], grid[3], x[None] = 1, 2, 3

    @ti.kernel
    def multiply():
        product[None] = 1
        ti.loop_config(serialize=True)
        for i in grid:
            product[None] *= x[None] + grid[i]

    with ti.ad.FwdMode(product, x):
        multiply()
    assert (product[None], product.dual[None]) == (4 * 5, 4 + 5)
