"""Building, indexing and combining vectors and matrices, in kernels and in Python."""

import numpy as np
import pytest
from kernel_log import Log

import lanewise as ti

ivec2, ivec3, ivec4 = (ti.types.vector(n, ti.i32) for n in (2, 3, 4))
imat2, imat23, imat3 = (ti.types.matrix(n, m, ti.i32) for n, m in [(2, 2), (2, 3), (3, 3)])


@ti.func
def flat(m):
    return [m[i, j] for i in range(m.n) for j in range(m.m)]


def test_constructors(arch):
    log = Log()

    @ti.kernel
    def run(n: ti.i32):
        pair = ivec2(n, 2)
        log.add([*ivec3(n), *ivec3([1, n, 3]), *ivec4(0, pair, 9), *ivec2(n / 2, -1.9)])
        log.add([*flat(imat2(1)), *flat(imat2(1, 2, 3, n)), *flat(imat2([[1, n], [3, 4]])), *flat(imat2(pair, pair))])
        log.add([*flat(ti.Matrix.rows([pair, pair * 2])), *flat(ti.Matrix.cols([pair, pair * 2]))])
        log.add([*flat(ti.Matrix.identity(int, 2)), *flat(ti.Matrix.diag(2, n)), *ti.Vector.unit(3, 1)])
        log.add([*ti.Vector.zero(int, 2), *ti.Vector.one(int, 2), *ti.zero(pair), *ti.one(pair), ti.one(n)])

    run(5)
    assert log.take() == [
        *(5, 5, 5, 1, 5, 3, 0, 5, 2, 9, 2, -1),
        *(1, 1, 1, 1, 1, 2, 3, 5, 1, 5, 3, 4, 5, 2, 5, 2),
        *(5, 2, 10, 4, 5, 10, 2, 4),
        *(1, 0, 0, 1, 5, 0, 0, 5, 0, 1, 0),
        *(0, 0, 1, 1, 0, 0, 1, 1, 1),
    ]


def test_elements_share_the_widest_type(arch):
    log = Log(ti.f32)

    @ti.kernel
    def run(n: ti.i32):
        mixed = ti.Vector([n, 0.5])
        mixed[0] += 0.25
        typed = ti.Vector([1, 2], dt=ti.f32)
        typed[0] = 0.5
        log.add([*mixed, *typed, *mixed.cast(int), *ti.cast(mixed, ti.i32), *int(mixed), *(float(ivec2(n)) + 0.5)])

    run(3)
    assert log.take() == [3.25, 0.5, 0.5, 2, 3, 0, 3, 0, 3, 0, 3.5, 3.5]


def test_operators_work_per_element_and_matmul_multiplies(arch):
    a, b, v = np.array([[1, -2, 3], [4, 5, -6]]), np.array([[2, 7, 3], [-1, 5, 4]]), np.array([2, -3])

    @ti.pyfunc
    def combine(a, b, v):
        return [
            a * b,
            a == b,
            a // b,
            10 - a,
            a % 4,
            -a,
            ti.max(a, b),
            abs(a),
            a @ b.transpose() @ a,
            (a > 0) & (b > 0),
        ]

    log = Log()

    @ti.kernel
    def run(a: imat23, b: imat23, v: ivec2):
        for m in ti.static(combine(a, b, v)):
            log.add(flat(m))
        log.add([*(v @ a), *(a.transpose() @ v), *(v + [1, 2]), *(2 ** abs(v))])

    expected = [a * b, a == b, a // b, 10 - a, a % 4, -a, np.maximum(a, b), abs(a), a @ b.T @ a, (a > 0) & (b > 0)]
    operands = ti.Matrix(a.tolist()), ti.Matrix(b.tolist()), ti.Vector(v.tolist())
    run(*operands)
    assert log.take() == [*np.ravel(expected), *(v @ a), *(a.T @ v), 3, -1, 4, 8]
    np.testing.assert_array_equal([m.to_numpy() for m in combine(*operands)], expected)


def test_reductions_and_shape(arch):
    log = Log()

    @ti.kernel
    def run(v: ivec3, m: imat23):
        log.add([v.sum(), v.min(), v.max(), m.sum(), (v > 0).any(), (v > 0).all(), any(v == 9), all(v < 9)])
        log.add([v.n, m.n, m.m, len(v), ti.static(m.get_shape()[1])])

    run(ivec3(4, -1, 2), imat23(2))
    assert log.take() == [5, -1, 4, 12, 1, 0, 0, 1, 3, 2, 3, 3, 3]


def test_swizzles(arch):
    x, log = ti.Vector.field(3, ti.i32, shape=()), Log()

    @ti.kernel
    def run(given: ivec4):
        v = given
        log.add([*v.wzyx, *v.xxy, *v.bgr, *v.st, v.a, v.zw.y])
        v.xy = v.yx
        v.zw += 10
        x[None].zx = v.xy
        x[None].y = 7
        log.add([*v, *x[None], *x[None].yy])

    run(ivec4(1, 2, 3, 4))
    assert log.take() == [4, 3, 2, 1, 1, 1, 2, 3, 2, 1, 1, 2, 4, 4, 2, 1, 13, 14, 1, 7, 2, 7, 7]


def test_slices(arch):
    x, log = ti.Matrix.field(3, 3, ti.i32, shape=()), Log()
    values = np.arange(9).reshape(3, 3)

    @ti.kernel
    def run(given: imat3, k: ti.i32):
        m, v = given, ivec4(5, 6, 7, 8)
        log.add([*m[:, 0], *m[1, :], *flat(m[:2, 1:]), *m[k, :], *v[1:3], *v[::2]])
        m[0, :] = ivec3(10, 20, 30)
        m[1:, 2] += 100
        v[2:] = v[:2]
        x[None] = m
        x[None][:, k] = ivec3(-1, -2, -3)
        log.add(v)

    run(imat3(values.tolist()), 1)
    assert log.take() == [0, 3, 6, 3, 4, 5, 1, 2, 4, 5, 3, 4, 5, 6, 7, 5, 7, 5, 6, 5, 6]
    assert x.to_numpy().tolist() == [[10, -1, 30], [3, -2, 105], [6, -3, 108]]


@pytest.mark.parametrize("size", [3, 24])
def test_run_time_indices_into_locals(arch, size):
    out = ti.Vector.field(size, ti.i32, shape=37)

    @ti.kernel
    def run():
        for i in out:
            v = ti.Vector([k * k for k in range(size)])
            v[i % size] = -i
            for k in range(i % 5):
                v[(i + k) % size] += v[k % size]
            out[i] = v

    def expected(i):
        v = [k * k for k in range(size)]
        v[i % size] = -i
        for k in range(i % 5):
            v[(i + k) % size] += v[k % size]
        return v

    run()
    assert out.to_numpy().tolist() == [expected(i) for i in range(37)]


def test_run_time_indices_into_matrices_constants_and_results(arch):
    log, palette = Log(), ti.Matrix([[1, 2, 3], [4, 5, 6]])

    @ti.kernel
    def run(i: ti.i32, j: ti.i32, given: imat23):
        m = palette
        m[i, j] *= 10
        m[0, j] = given[i, j - 1]
        log.add([*flat(m), (m + 1)[i, 0], ivec3(7, 8, 9)[j], m[ivec2(i, j)]])

    run(1, 2, imat23([[0, 0, 0], [0, 44, 0]]))
    assert log.take() == [1, 2, 44, 4, 5, 60, 5, 9, 60]


@pytest.mark.parametrize("layout", ["AOS", "SOA"])
def test_run_time_indices_into_field_elements(arch, layout):
    m = ti.Matrix.field(2, 3, ti.i32, shape=20, layout=getattr(ti.Layout, layout))

    @ti.kernel
    def run():
        for i in m:
            m[i][i % 2, i % 3] = i
            m[i][0, (i + 1) % 3] += m[i][i % 2, i % 3] + 1

    run()
    expected = np.zeros((20, 2, 3), np.int32)
    for i in range(20):
        expected[i, i % 2, i % 3], expected[i, 0, (i + 1) % 3] = i, i + 1
    np.testing.assert_array_equal(m.to_numpy(), expected)


def test_a_component_stored_by_constant_is_seen_by_a_computed_index(arch):
    stock, seen = ti.Vector.field(4, ti.i32, shape=6), ti.field(ti.i32, shape=(6, 3))

    @ti.kernel
    def run(shelf: ti.i32):
        for i in range(6):
            for day in range(3):
                stock[i][1] = stock[i][1] + i + 1
                seen[i, day] = stock[i][shelf]

    run(1)
    np.testing.assert_array_equal(seen.to_numpy(), np.outer(np.arange(1, 7), np.arange(1, 4)))


def test_component_stores_survive_a_later_whole_copy(arch):
    now, before = ti.Vector.field(2, ti.i32, shape=3), ti.Vector.field(2, ti.i32, shape=3)

    @ti.kernel
    def step():
        now[1][0] = 17
        now[1][1] = 23
        before[1] = now[1]
        now[1][1] = 40

    step()
    assert (before[1].to_list(), now[1].to_list()) == ([17, 23], [17, 40])


def test_an_index_out_of_range_may_stand_in_a_branch_that_is_not_taken(arch):
    @ti.kernel
    def run(v: ivec3, dimensions: ti.i32) -> ti.i32:
        total = 0
        for k in ti.static(range(3)):
            if k < 2:
                total += v[k + 1]
        if dimensions == 4:
            total += v[3]
        return total

    with pytest.warns(UserWarning, match="index 3") as caught:
        assert run([1, 2, 3], 3) == 5
    assert len(caught) == 1


def test_logic_and_matmul_on_vectors(arch):
    log = Log()

    @ti.kernel
    def run(a: ivec3, b: ivec3):
        log.add([a @ b, *(a and b), *(a or b), *(not a)])

    run([0, 2, 3], [0, 0, 5])
    assert log.take() == [15, 0, 0, 1, 0, 1, 1, 1, 0, 0]


def test_elements_that_python_assigns_keep_the_vectors_type(arch):
    real, whole = ti.Vector([1.0, 2.0]), ti.Vector([1, 2])
    real[0], whole[0] = 5, 5.5

    @ti.kernel
    def run() -> ti.f32:
        own = real
        own[0] += 0.5
        return own[0]

    assert (run(), whole.to_list()) == (5.5, [5, 2])


def test_fill_in_a_kernel(arch):
    x, log = ti.Vector.field(2, ti.i32, shape=2), Log()

    @ti.kernel
    def run(n: ti.i32):
        v = ivec3(0)
        v.fill(n)
        x[1].fill(n + 1)
        log.add([*v, *x[0], *x[1]])

    run(4)
    assert log.take() == [4, 4, 4, 0, 0, 5, 5]


def test_python_scope():
    ti.init(ti.cpu)
    v, m = ti.Vector([1, 2, 3]), ti.Matrix([[1.0, 2.0], [3.0, 4.0]])
    v[0] = 5
    v.yz = v.zy
    m[0, 1] += 0.5
    assert (v.to_list(), v.x, len(v), list(v), v.n, v[1:].to_list()) == ([5, 3, 2], 5, 3, [5, 3, 2], 3, [3, 2])
    assert (m.to_list(), m.n, m.m, m.get_shape()) == ([[1, 2.5], [3, 4]], 2, 2, (2, 2))
    assert (m @ ti.Vector([1, 1])).to_list() == [3.5, 7]
    assert (v / 2).to_list() == [2.5, 1.5, 1]
    assert ivec3(1.9, 2, 3).to_list() == [1, 2, 3]
    assert ivec4(ivec2(1, 2), 3, 4).to_list() == [1, 2, 3, 4]
    assert ti.Vector(np.array([1.0, 2.0])).to_list() == [1, 2]
    np.testing.assert_array_equal(np.array(v), [5, 3, 2])
    assert isinstance(v, ti.Matrix)
    assert str(v) == "[5 3 2]"
    v += 1
    assert v.to_list() == [6, 4, 3]
