"""Declaring dense fields, and reaching them from Python."""

import copy

import numpy as np
import pytest

import lanewise as ti


@ti.kernel
def number(x: ti.template()):
    for i, j in x:
        x[i, j] = 100 * i + j


def numbered(shape, offset=(0, 0)):
    i, j = np.indices(shape)
    return 100 * (i + offset[0]) + j + offset[1]


def test_every_layout_holds_the_same_array(arch):
    fields = [ti.field(ti.i32) for _ in range(4)]
    ti.root.dense(ti.j, 15).dense(ti.i, 6).place(fields[0])
    ti.root.dense(ti.ij, (2, 3)).dense(ti.ij, (3, 5)).place(fields[1], fields[2])
    ti.root.dense(ti.i, 3).dense(ti.j, 15).dense(ti.i, 2).place(fields[3])
    fields.append(ti.field(ti.i32, shape=(6, 15), order="ji"))
    for x in fields:
        number(x)
    for x in fields:
        assert x.shape == (6, 15)
        assert x[4, 11] == 411
        np.testing.assert_array_equal(x.to_numpy(), numbered((6, 15)))


def test_offsets_shift_indices_but_not_shape_or_arrays(arch):
    x, placed = ti.field(ti.i32, shape=(4, 19), offset=(-2, 5)), ti.field(ti.i32)
    ti.root.dense(ti.ij, (4, 19)).place(placed, offset=(-2, 5))
    for field in (x, placed):
        number(field)
        assert (field.shape, field[-2, 5], field[1, 23]) == ((4, 19), -195, 123)
        np.testing.assert_array_equal(field.to_numpy(), numbered((4, 19), (-2, 5)))
    x.from_numpy(numbered((4, 19)).astype(np.int32))
    assert x[-1, 7] == 102


def test_fields_start_at_zero_and_can_be_declared_after_a_launch(arch):
    for level in range(1, 5):
        x = ti.field(ti.i32, shape=(6, 7))
        assert not x.to_numpy().any()
        x.fill(level)
        np.testing.assert_array_equal(x.to_numpy(), np.full((6, 7), level))


def test_many_short_lived_fields_in_debug_mode(init):
    init(debug=True)
    for level in range(24):
        image = ti.field(ti.f32, shape=(6, 7))
        image.fill(level)
        np.testing.assert_array_equal(image.to_numpy(), np.full((6, 7), level, np.float32))


def test_elements_of_vector_fields_write_through(arch):
    v, m = ti.Vector.field(3, ti.f32, shape=2), ti.Matrix.field(2, 2, ti.i32, shape=())
    v[0].x = 2
    v[0][2] = 3
    v[1] = [4, 5, 6]
    v[1].yz = ti.Vector([7, 8])
    v[1] += ti.Vector([1, 1, 1])
    m[None] = [[1, 2], [3, 4]]
    m[None][1, 0] = 9
    assert v.to_numpy().tolist() == [[2, 0, 3], [5, 8, 9]]
    assert (m[None] @ ti.Vector([1, 1])).to_list() == [3, 13]
    assert v[0].norm_sqr() == 13
    assert (v.n, m.n, m.m, v.dtype) == (3, 2, 2, ti.f32)


def test_a_compound_element_is_a_view(arch):
    vectors, array = ti.Vector.field(2, ti.i32, shape=2, offset=-1), ti.Vector.ndarray(2, ti.i32, 2)
    structs = ti.Struct.field({"count": ti.i32, "at": ti.types.vector(2, ti.i32)}, shape=2)
    index = ti.Vector([0])
    views = [vectors[index], array[index], structs[index].at]
    struct, copies = structs[index], [copy.deepcopy(structs[0]).at, copy.copy(vectors[0]), array[0] + 0]
    index[0] = 1
    vectors[0], array[0], structs[0] = [1, 2], [1, 2], {"count": 3, "at": [1, 2]}
    assert [v.to_list() for v in views + copies] == [[1, 2]] * 3 + [[0, 0]] * 3
    assert struct.count == 3
    vectors[0].xy = vectors[0].yx
    array[0] = array[0] * array[0].y
    assert (vectors[0].to_list(), array[0].to_list()) == ([2, 1], [2, 4])


def test_indices_from_python(arch):
    x = ti.field(ti.i32, shape=(3, 4))
    x[ti.Vector([1, 2])] = 5
    x[np.int64(2), np.int32(3)] = 6
    x[1, 2] += 1
    assert (x[1, 2], x[(2, 3)], type(x[0, 0])) == (6, 6, int)


@pytest.mark.parametrize("layout", ["AOS", "SOA"])
def test_numpy_round_trips(arch, layout):
    layout = getattr(ti.Layout, layout)
    values = np.arange(120, dtype=np.float32).reshape(4, 5, 2, 3)
    m, twin = ti.Matrix.field(2, 3, ti.f32, shape=(4, 5), layout=layout), ti.Matrix.field(2, 3, ti.f32, shape=(4, 5))
    m.from_numpy(values)
    twin.copy_from(m)
    np.testing.assert_array_equal(twin.to_numpy(), values)
    np.testing.assert_array_equal(m.get_scalar_field(1, 2).to_numpy(), values[..., 1, 2])
    assert m[3, 1].to_list() == values[3, 1].tolist()
    assert m.to_numpy(dtype=np.int32).dtype == np.int32
    m.from_numpy(values[::-1])
    np.testing.assert_array_equal(m.to_numpy(), values[::-1])


def test_to_numpy_is_a_copy_and_from_numpy_casts(arch):
    x = ti.field(ti.f32, shape=3)
    x.from_numpy(np.array([1, 2, 3], np.int32))
    values = x.to_numpy()
    values[0] = 9
    x[1] = 7
    assert (x.to_numpy().tolist(), values.tolist()) == ([1, 7, 3], [9, 2, 3])


def test_a_column_matrix_field_loses_its_last_axis(arch):
    column = ti.Matrix.field(3, 1, ti.f32, shape=2)
    assert column.to_numpy().shape == (2, 3)
    assert column.to_numpy(keep_dims=True).shape == (2, 3, 1)


def test_fill(arch):
    x, v, m = ti.field(ti.f32, (3, 2)), ti.Vector.field(2, ti.i32, 3), ti.Matrix.field(2, 2, ti.i32, 2)

    @ti.kernel
    def fill_inside(value: ti.i32):
        x.fill(value)
        v.fill(ti.Vector([value, 1]))
        m.fill(value)

    x.fill(0.5)
    v.fill([1, 2])
    m.fill(ti.Matrix([[1, 2], [3, 4]]))
    assert (x.to_numpy().sum(), v.to_numpy().tolist(), m[1].to_list()) == (3, [[1, 2]] * 3, [[1, 2], [3, 4]])
    fill_inside(7)
    assert (x.to_numpy().sum(), v.to_numpy().tolist(), m.to_numpy().sum()) == (42, [[7, 1]] * 3, 56)


def test_compound_types_declare_fields(arch):
    vec3 = ti.types.vector(3, ti.f32)
    a, b, c = ti.field(vec3, shape=2), vec3.field(shape=2), ti.types.matrix(2, 3, int).field(shape=())
    assert [x.to_numpy().shape for x in (a, b, c)] == [(2, 3), (2, 3), (2, 3)]
    assert isinstance(a, ti.MatrixField) and isinstance(a, ti.Field)
    assert isinstance(ti.field(int, 1), ti.ScalarField)


def test_components_can_be_placed_apart(arch):
    v = ti.Vector.field(2, ti.i32)
    ti.root.dense(ti.i, 20).place(v.get_scalar_field(0))
    ti.root.dense(ti.i, 20).place(v.get_scalar_field(1))

    @ti.kernel
    def run():
        for i in v:
            v[i] = [i, -i]

    run()
    assert v.to_numpy().tolist() == [[i, -i] for i in range(20)]


def test_mixed_types_share_a_cell(arch):
    byte, real, short = ti.field(ti.u8), ti.field(ti.f32), ti.field(ti.i16)
    ti.root.dense(ti.i, 37).place(byte, real, short)

    @ti.kernel
    def run():
        for i in byte:
            byte[i], real[i], short[i] = ti.u8(i + 200), i / 2, ti.i16(-i)

    run()
    i = np.arange(37)
    np.testing.assert_array_equal([byte.to_numpy(), real.to_numpy(), short.to_numpy()], [i + 200, i / 2, -i])


def test_a_read_just_past_the_edge_does_not_kill_the_process(arch):
    x = ti.field(ti.f32, shape=(32, 32))

    @ti.kernel
    def run() -> ti.f32:
        total = 0.0
        for i, j in x:
            total += ti.select(0 < i < 31, x[i - 1, j] + x[i + 1, j], 0.0)
        return total

    x.fill(1)
    assert run() == 2 * 30 * 32


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ti.field(ti.f32, shape=0),
        lambda: ti.field(ti.f32, shape=(3, -1)),
        lambda: ti.root.dense(ti.ij, (2, 0)),
        lambda: ti.root.dense(ti.ij, (2, 3, 4)),
    ],
)
def test_bad_extents_are_refused(declare):
    ti.init(ti.cpu)
    with pytest.raises(RuntimeError):
        declare()


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (2, 3), "offset": (1,)},
        {"offset": (1,)},
        {"shape": (2, 3), "order": "i"},
        {"shape": (2, 3), "order": "ii"},
        {"shape": (2, 3), "order": "ik"},
        {"order": "ij"},
    ],
)
def test_offset_and_order_must_match_the_shape(options):
    ti.init(ti.cpu)
    with pytest.raises(ti.TaichiSyntaxError):
        ti.field(ti.f32, **options)


def test_misuse_from_python_is_refused():
    ti.init(ti.cpu)
    x = ti.field(ti.f32, shape=(3, 4))
    with pytest.raises(TypeError):
        x[0:2, 1]
    with pytest.raises(ValueError, match="shape"):
        x.from_numpy(np.zeros((4, 3), np.float32))
    with pytest.raises(ValueError, match="shape"):
        x.copy_from(ti.field(ti.f32, shape=(3, 5)))
    with pytest.raises(NotImplementedError):
        iter(x)


def test_a_field_is_placed_exactly_once():
    ti.init(ti.cpu)
    placed, forgotten = ti.field(ti.f32, shape=4), ti.field(ti.f32)
    with pytest.raises(RuntimeError, match="placed"):
        ti.root.dense(ti.i, 4).place(placed)
    with pytest.raises(RuntimeError, match="placed"):
        forgotten[0] = 1
