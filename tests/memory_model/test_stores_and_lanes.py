"""No store is invented, a lane that is off has no effect, and an atomic whose old value is used gives order."""

import numpy as np
import pytest
from model_helpers import array, filled, warnings_of

import lanewise as ti


@pytest.mark.parametrize("at", [0, 17, 20_001, 39_999])
def test_a_flag_that_one_iteration_sets_stays_set(arch, at):
    x = filled(np.arange(40_000) == at, ti.i32)
    Hit = ti.types.struct(found=ti.i32, place=ti.math.ivec2)

    @ti.kernel
    def search() -> ti.types.vector(5, ti.i32):
        found, other, hit = 0, 0, Hit()
        for i in x:
            if x[i] > 0:
                found = 1
                hit = Hit(1, ti.Vector([i, -i]))
            other = 7 if x[i] > 0 else other
        return ti.Vector([found, other, hit.found, hit.place.x, hit.place.y])

    with warnings_of(0):
        assert search().to_list() == [1, 7, 1, at, -at]


@pytest.mark.parametrize("length", [3, 20])
def test_iterations_fill_a_kernel_level_vector(arch, length):
    @ti.kernel
    def doubled(a: array) -> ti.types.vector(length, ti.f32):
        v = ti.Vector.zero(ti.f32, length)
        for i in a:
            v[i] = a[i]
        for i in range(length):
            v[i] = v[i] * 2 + 1
        return v

    with warnings_of(0):
        assert doubled(np.arange(length, dtype=np.float32)).to_list() == [2 * k + 1 for k in range(length)]


@pytest.mark.parametrize("dtype", [ti.i8, ti.u16, ti.i32, ti.u32, ti.i64, ti.u64])
def test_division_by_what_is_zero_only_past_the_end(arch, dtype):
    top = np.arange(100) + 7
    x, y, z = filled(top, dtype), ti.field(dtype, (100, 12)), ti.field(dtype, 100)

    @ti.kernel
    def share():
        for i, j in y:
            y[i, j] = x[i] // ti.cast(12 - j, dtype) + x[i] % ti.cast(12 - j, dtype)
        for i in z:
            z[i] = x[1000 % (100 - i)]

    share()
    np.testing.assert_array_equal(y.to_numpy(), sum(np.divmod(top[:, None], 12 - np.arange(12))))
    np.testing.assert_array_equal(z.to_numpy(), top[1000 % (100 - np.arange(100))])


def test_a_sparse_read_beside_a_dense_sibling(arch):
    x, y, out = ti.field(ti.f32), ti.field(ti.f32), ti.field(ti.f32, (24, 24))
    rows = ti.root.dense(ti.i, 3)
    rows.pointer(ti.j, 3).dense(ti.ij, 8).place(x)
    rows.dense(ti.ij, (8, 24)).place(y)
    y.fill(1.5)
    x[3, 3] = 2

    @ti.kernel
    def add():
        for i, j in out:
            out[i, j] = x[i, j] + y[i, j]

    add()
    assert out[3, 3] == 3.5 and out.to_numpy().sum() == 24 * 24 * 1.5 + 2


def test_the_second_to_arrive_sees_what_the_first_left(arch):
    """The sums of a binary tree, from its leaves up."""
    leaves = 1 << 13
    values = np.random.default_rng(0).integers(0, 100, leaves)
    x, sums, arrived = filled(values), ti.field(ti.i32, 2 * leaves), ti.field(ti.i32, leaves)

    @ti.kernel
    def add_up():
        for i in x:
            node = leaves + i
            sums[node] = x[i]
            while node > 1:
                node //= 2
                if ti.atomic_add(arrived[node], 1) == 0:
                    break
                sums[node] = sums[2 * node] + sums[2 * node + 1]

    with warnings_of(0):
        add_up()
    assert sums[1] == values.sum()
    assert "fence" in (ir := ti.inspect(add_up).ir) or "atomic exchange" in ir


def test_handing_out_slots_needs_no_order():
    ti.init(ti.cpu)
    count, out = ti.field(ti.i32, ()), ti.Vector.field(3, ti.i32, 100)

    @ti.kernel
    def pack():
        for i in range(100):
            out[ti.atomic_add(count[None], 1)] = i

    assert "fence" not in ti.inspect(pack).ir


def test_a_sum_keeps_its_accuracy_when_arrays_overlap(arch):
    values = np.full(1 << 21, 0.1, np.float32)
    r, total = ti.ndarray(ti.f32, values.size), ti.field(ti.f32, ())
    r.from_numpy(values)

    @ti.kernel
    def dot(a: array, b: array):
        for i in a:
            total[None] += a[i] * b[i]

    dot(r, r)
    np.testing.assert_allclose(total[None], np.square(values.astype(np.float64)).sum(), rtol=1e-5)


def test_a_view_of_a_field_aliases_only_that_field():
    ti.init(ti.cpu)
    x, y, total = filled(np.full(1 << 21, 0.1)), ti.field(ti.f32, 1 << 21), ti.field(ti.f32, ())

    @ti.kernel
    def run(view: array):
        for i in view:
            total[None] += view[i]
            y[i] = 1
            view[i] = 3
            y[i] += 1

    run(np.asarray(x))
    np.testing.assert_allclose(total[None], 0.1 * (1 << 21), rtol=1e-5)
    assert (y.to_numpy() == 2).all()
    run(np.asarray(y))
    assert (y.to_numpy() == 4).all()


def test_an_index_from_an_argument_that_some_lanes_shift_by_nothing(arch):
    @ti.kernel
    def mark(p: ti.i32, domain: array, out: array):
        for i, j, k in domain:
            shifted = p >> (k & 1)
            out[j, i + shifted] = shifted

    out = np.zeros((2, 8), np.int32)
    mark(6, np.zeros((1, 2, 2), np.int32), out)
    assert out.tolist() == [[0, 0, 0, 3, 0, 0, 6, 0]] * 2
