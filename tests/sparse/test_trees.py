"""Building, inspecting and destroying trees."""

import pytest
from sparse_helpers import placed, visited

import lanewise as ti


def test_nodes_know_their_shape_and_parents():
    ti.init(ti.cpu)
    top = ti.root.pointer(ti.j, 3)
    cells = top.dense(ti.ij, (2, 5))
    x = placed(cells)
    assert (ti.root.shape, top.shape, cells.shape, x.snode.shape, x.shape) == ((), (3,), (2, 15), (2, 15), (2, 15))
    assert x.parent() == x.snode.parent() == cells != top
    assert x.parent(2) == cells.parent() == top
    assert x.snode.parent(3) == top.parent() == ti.root
    assert x.snode.parent(4) is None
    assert isinstance(top, ti.SNode)


def test_a_kernel_reaches_nodes_through_a_field(arch):
    x = placed(ti.root.pointer(ti.i, 4).dense(ti.i, 2))

    @ti.kernel
    def prune(field: ti.template()):
        for block in field.parent(2):
            if field[2 * block] == 0:
                ti.deactivate(field.snode.parent(2), block)

    x[2], x[7] = 1, 1
    prune(x)
    assert visited(x) == [2, 3]


def test_a_sparse_tree_can_be_added_after_a_launch(arch):
    fields = []
    for k in range(3):
        fields.append(placed(ti.root.pointer(ti.i, 4)))
        fields[k][k] = 5
    assert [visited(x) for x in fields] == [[0], [1], [2]]


def test_a_destroyed_tree_is_refused_and_the_next_one_starts_empty(arch):
    kept = ti.field(ti.i32, ())

    @ti.kernel
    def run(x: ti.template()):
        x[3] += 2
        for i in x:
            kept[None] += x[i]

    numbers = set()
    for _ in range(3):
        builder = ti.FieldsBuilder()
        x = placed(builder.root.pointer(ti.i, 4).dense(ti.i, 2))
        tree = builder.finalize()
        numbers.add(tree.id)
        run(x)
        tree.destroy()
    assert kept[None] == 6 and len(numbers) == 3
    for use in (lambda: x[3], x.to_numpy, lambda: run(x), tree.destroy):
        with pytest.raises(ti.TaichiRuntimeError, match="destroyed"):
            use()


def test_a_builder_is_finalised_once_and_before_use():
    ti.init(ti.cpu)
    builder = ti.FieldsBuilder()
    node = builder.dense(ti.i, 4)
    x, scalar = placed(node), placed(builder)
    with pytest.raises(ti.TaichiRuntimeError, match="finalize"):
        x[0] = 1
    builder.finalize()
    x[0], scalar[None] = 1, 2
    assert (x[0], scalar[None]) == (1, 2)
    for late in (builder.finalize, lambda: builder.dense(ti.i, 2), lambda: node.dense(ti.i, 2)):
        with pytest.raises(ti.TaichiRuntimeError, match="finalize"):
            late()


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ti.root.dense(ti.i, 2).dynamic(ti.i, 4),
        lambda: ti.root.dynamic(ti.i, 4).dense(ti.j, 2),
        lambda: ti.root.dynamic(ti.ij, 4),
        lambda: ti.root.pointer(ti.i, 0),
        lambda: ti.root.pointer(ti.i, 2**16).pointer(ti.i, 2**16),
    ],
)
def test_impossible_trees_are_refused(declare):
    ti.init(ti.cpu)
    with pytest.raises(ti.TaichiRuntimeError):
        declare()


def test_an_operation_needs_the_right_kind_of_node():
    ti.init(ti.cpu)
    top = ti.root.pointer(ti.ij, 2)
    cells = top.dense(ti.ij, 2)
    placed(cells)

    @ti.kernel
    def run(operation: ti.template(), node: ti.template(), index: ti.template()):
        operation(node, index)

    for arguments in [(ti.deactivate, cells, (0, 0)), (ti.length, top, (0,)), (ti.activate, top, (0, 0, 0))]:
        with pytest.raises(ti.TaichiCompilationError):
            run(*arguments)


def test_sparse_grid_and_its_usage(arch):
    grid = ti.sparse.grid({"mass": ti.f32, "flow": ti.types.vector(2, ti.f32)}, shape=(10, 5))
    grid[1, 2].mass = 3
    grid[9, 0].flow = [1, 2]
    assert visited(grid) == [(1, 2), (9, 0)]
    assert ti.sparse.usage(grid) == pytest.approx(2 / 50)


def test_get_addr_takes_a_field_or_its_snode(arch):
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def distance() -> ti.i32:
        return ti.i32(ti.get_addr(x.snode, [5]) - ti.get_addr(x, [2]))

    assert distance() == 12


def test_python_reads_follow_a_sparse_field_until_its_tree_is_destroyed(arch):
    builder, v = ti.FieldsBuilder(), ti.Vector.field(2, ti.i32)
    node = builder.pointer(ti.ij, 4)
    node.dense(ti.ij, 2).place(v, offset=(-4, 0))
    tree, second = builder.finalize(), v.get_scalar_field(1)
    v[-3, 5], v[2, 0] = (1, 2), (3, 4)
    assert [list(v[cell]) for cell in [(-3, 5), (2, 0), (0, 0)]] == [[1, 2], [3, 4], [0, 0]]
    assert (v.get_scalar_field(0)[2, 0], second[2, 0], second[-3, 5]) == (3, 4, 2)
    node.deactivate_all()
    assert second[2, 0] == 0
    tree.destroy()
    with pytest.raises(ti.TaichiRuntimeError, match="memory is gone"):
        second[2, 0]
