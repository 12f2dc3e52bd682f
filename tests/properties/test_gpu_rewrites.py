"""The rewrites that a GPU's loops get, against NumPy. Each test first checks that its kernel is one that gets it."""

import numpy as np
import pytest

import lanewise as ti


def shader(kernel, *args):
    return ti.inspect(kernel, *args, arch=ti.metal).source


def launch_shapes(arch, kernel, *args):
    return ti.inspect(kernel, *args, arch=ti.cuda if arch == ti.cuda else ti.vulkan).ir


def filled(dtype, values):
    field = ti.field(dtype, values.shape)
    field.from_numpy(values)
    return field


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(("width", "dtype"), [(2, ti.i32), (3, ti.f32), (4, ti.i32), (7, ti.f32), (3, ti.i64)], ids=str)
@pytest.mark.filterwarnings("ignore:An index on line")
def test_a_scatter_of_vectors_is_shared_by_whichever_lanes_are_there(arch, width, dtype, is_sparse):
    rng, count, cells = np.random.default_rng(width), 1003, 9000
    # Stretches of whole groups, and stretches with gaps.
    trips = np.where(np.arange(count) // 64 % 2, 2, rng.integers(0, 4, count)).astype(np.int32)
    places = rng.integers(-40 * is_sparse, cells + 40 * is_sparse, (count, 3), np.int32)
    terms = rng.integers(-9, 99, (count, width), np.int32)
    trip, place, term = (filled(ti.i32, values) for values in (trips, places, terms))
    total = ti.Vector.field(width, dtype)
    (ti.root.pointer(ti.i, cells // 8).dense(ti.i, 8) if is_sparse else ti.root.dense(ti.i, cells)).place(total)

    @ti.kernel
    def scatter():
        ti.loop_config(block_dim=70)
        for p in trip:
            for k in range(trip[p]):
                total[place[p, k]] += ti.Vector([term[p, c] + k for c in ti.static(range(width))])

    assert "subgroupShuffle" in shader(scatter)
    scatter()
    expected = np.zeros((cells, width))
    for p, k in zip(*np.nonzero((np.arange(3) < trips[:, None]) & (places >= 0) & (places < cells))):
        expected[places[p, k]] += terms[p] + k
    np.testing.assert_array_equal(total.to_numpy(), expected)


def test_a_thread_that_reads_its_adds_back_makes_them_itself(arch):
    order = np.random.default_rng(0).permutation(500).astype(np.int32)
    place, seen, velocity, mass = (
        filled(ti.i32, order),
        ti.field(ti.i32, 500),
        ti.Vector.field(3, ti.i32),
        ti.field(int),
    )
    ti.root.dense(ti.i, 500).place(velocity, mass)

    @ti.kernel
    def scatter():
        for p in place:
            velocity[place[p]] += ti.Vector([1, 2, 3])
            mass[place[p]] += p
            seen[p] = mass[place[p]]

    scatter()
    np.testing.assert_array_equal(seen.to_numpy(), np.arange(500))
    assert (velocity.to_numpy() == [1, 2, 3]).all()


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_loop_that_is_taken_four_trips_at_a_time_keeps_its_order_and_its_ends(arch, width):
    values = np.random.default_rng(width).integers(0, 99, (5, 64, width), np.int32)
    x, hashes = ti.Vector.field(width, ti.i32, (5, 64), offset=(0, -8)), ti.field(ti.i32, 5)
    x.from_numpy(values)

    @ti.kernel
    def digest(end: ti.i32):
        for i in hashes:
            state = i
            for j in range(-8, end):
                for c in ti.static(range(width)):
                    state = state * 3 + x[i, j][c] + j & 0xFFFF
            hashes[i] = state

    assert "vec4<u32>" in shader(digest, 0)
    for end in (-20, -8, -7, -3, 0, 1, 22, 55, 56):
        expected = np.arange(5)
        for j in range(-8, end):
            for c in range(width):
                expected = expected * 3 + values[:, j + 8, c] + j & 0xFFFF
        digest(end)
        np.testing.assert_array_equal(hashes.to_numpy(), expected)


def test_vectors_are_loaded_whole_from_beside_what_the_loop_writes(arch):
    rng = np.random.default_rng(0)
    velocity, pair, mass = ti.Vector.field(3, ti.f32), ti.Vector.field(2, ti.i32, 301), ti.field(ti.f32)
    ti.root.pointer(ti.i, 43).dense(ti.i, 7).place(velocity, mass)
    velocities, pairs = rng.integers(0, 99, (301, 3)), rng.integers(-20, 320, (301, 2), np.int32)
    velocity.from_coo(np.arange(301)[:, None], velocities.astype(np.float32))
    pair.from_numpy(pairs)

    @ti.kernel
    def weigh():
        for i in mass:
            mass[i] = (velocity[pair[i].x] - 2 * velocity[pair[i].y]).dot(ti.Vector([1, 100, 10_000]))

    assert "vec4<u32>" in shader(weigh) and "vec2<u32>" in shader(weigh)
    weigh()
    padded = np.pad(velocities, ((20, 20), (0, 0)))
    expected = (padded[pairs[:, 0] + 20] - 2 * padded[pairs[:, 1] + 20]) @ [1, 100, 10_000]
    np.testing.assert_array_equal(mass.to_numpy(), expected)


BLOCKS = {
    "dense": lambda node: node.dense(ti.ij, (8, 16)),
    "odd": lambda node: node.dense(ti.ij, (6, 17)),
    "long": lambda node: node.dense(ti.ij, (20, 16)),
    "bitmasked": lambda node: node.bitmasked(ti.ij, (8, 16)),
    "bitmasked tiles": lambda node: node.bitmasked(ti.ij, (4, 2)).dense(ti.ij, (2, 8)),
    "tiles of bits": lambda node: node.dense(ti.ij, (2, 2)).bitmasked(ti.ij, (3, 4)),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_a_column_of_cells_sees_the_same_neighbours_as_one_cell(arch, block):
    rng = np.random.default_rng(len(block))
    u, v, steps = ti.field(ti.i32), ti.field(ti.i32), ti.field(ti.i32)
    leaf = BLOCKS[block](ti.root.pointer(ti.ij, (5, 4)))
    leaf.place(u, v, steps)
    rows, columns = u.shape
    patches = np.kron(rng.random((5, 4)) < 0.7, np.ones((rows // 5, columns // 4)))
    values = (patches * (rng.random(u.shape) < 0.2) * rng.integers(1, 99, u.shape)).astype(np.int32)
    u.from_coo(np.argwhere(values), values[values != 0])
    is_active = np.zeros(u.shape, bool)
    is_active[tuple(u.to_coo()[0].T)] = True

    @ti.kernel
    def relax() -> ti.i32:
        total = 0
        for i, j in u:
            far = u[i + u[i, j] % 3, j]
            around = u[i - 1, j] + 2 * u[i + 1, j] + 3 * u[i, j - 1] + 5 * u[i + 1, j + 1] + 7 * far
            if around > 50:
                v[i, j] = around
            steps[i, j] += 1
            total += steps[i, j] * i
        return total

    assert shader(relax).count("(50i < ") > 1
    assert relax() == np.argwhere(is_active)[:, 0].sum()
    padded, (i, j) = np.pad(values, 2), np.indices(u.shape) + 2
    around = padded[i - 1, j] + 2 * padded[i + 1, j] + 3 * padded[i, j - 1] + 5 * padded[i + 1, j + 1]
    around += 7 * padded[i + values % 3, j]
    np.testing.assert_array_equal(v.to_numpy(), around * is_active * (around > 50))
    np.testing.assert_array_equal(steps.to_numpy(), is_active)


@pytest.mark.parametrize(("rows", "columns"), [(288, 320), (301, 259)])
def test_tiles_cover_a_transposition_once(arch, rows, columns):
    values = np.random.default_rng(0).integers(1, 99, (2, rows, columns), np.int32)
    a, b = filled(ti.i32, values), ti.field(ti.i32, (2, columns, rows), offset=(0, -5, 0))

    @ti.kernel
    def transpose(planes: ti.i32):
        for plane, i, j in ti.ndrange(planes, rows, (-5, columns - 5)):
            if i == j:
                continue
            b[plane, j, i] += a[plane, i, j + 5]

    assert "extent4" in shader(transpose, 2)
    transpose(2)
    np.testing.assert_array_equal(b.to_numpy(), values.transpose(0, 2, 1) * (1 - np.eye(columns, rows, -5)))


@pytest.mark.parametrize("is_read_back", [False, True])
@pytest.mark.parametrize("width", [2, 9, 11])
def test_wide_records_are_stored_by_whichever_lanes_are_there(arch, width, is_read_back):
    rng, count = np.random.default_rng(width), 1003
    order = np.where((np.arange(count) // 64 % 2 == 0) & (rng.random(count) < 0.3), -1, rng.permutation(count))
    place, record, seen = (
        filled(ti.i32, order.astype(np.int32)),
        ti.Vector.field(width, int, count),
        ti.field(int, count),
    )

    @ti.kernel
    def store(component: ti.i32):
        for p in place:
            if place[p] >= 0:
                record[place[p]] = ti.Vector([100 * p + c for c in ti.static(range(width))])
                if ti.static(is_read_back):
                    seen[p] = record[place[p]][component]

    assert ("subgroupShuffle" in shader(store, 1)) != is_read_back
    store(1)
    expected = np.zeros((count, width))
    expected[order[order >= 0]] = 100 * np.flatnonzero(order >= 0)[:, None] + np.arange(width)
    np.testing.assert_array_equal(record.to_numpy(), expected)
    np.testing.assert_array_equal(seen.to_numpy(), expected[order, 1] * (order >= 0) * is_read_back)


def test_a_ragged_tile_keeps_its_bounds_through_later_rewrites(arch):
    n = 300
    source, total = filled(ti.i32, np.ones((n, n), np.int32)), ti.Vector.field(3, ti.i32, 5000)
    mirror = ti.field(ti.i32, (n, n))

    @ti.kernel
    def visit():
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            mirror[j, i] = source[j, i]
            total[(i * 7 + j) % 5000] += ti.Vector([1, i - 1, j - 1])

    assert "extent3" in shader(visit) and "subgroupShuffle" in shader(visit)
    visit()
    assert total.to_numpy().sum(axis=0).tolist() == [(n - 2) ** 2, *[(n - 2) * sum(range(n - 2))] * 2]


@pytest.mark.parametrize("name", ["f32", pytest.param("f64", marks=pytest.mark.needs("f64"))])
def test_several_cells_a_thread_cover_any_range_once(arch, name):
    x = ti.field(getattr(ti, name), 2400, offset=-200)

    @ti.kernel
    def add(begin: ti.i32, end: ti.i32):
        for i in range(begin, end):
            x[i] = x[i] + i

    if arch == ti.cuda or name == "f32":  # WGSL has vectors of 32-bit types only
        assert "cells a thread" in launch_shapes(arch, add, 0, 0)
    expected = np.zeros(2400)
    for begin, end in [(0, 2200), (-199, 2197), (-6, -1), (5, 6), (7, 5), (3, 3), (-2, 2), (2**31 - 1, -(2**31))]:
        add(begin, end)
        expected[np.arange(begin, max(begin, end)) + 200] += np.arange(begin, max(begin, end))
    np.testing.assert_array_equal(x.to_numpy(), expected)


@pytest.mark.parametrize("columns", [64, 66, 67])
def test_a_stencil_shares_loads_between_its_cells(arch, columns):
    values = np.random.default_rng(0).integers(0, 99, (40, columns), np.int32)
    a, b = filled(ti.i32, values), ti.field(ti.i32, values.shape)

    @ti.kernel
    def relax():
        for i, j in ti.ndrange((1, 39), (1, columns - 1)):
            b[i, j] = a[i - 1, j] + a[i + 1, j] + 2 * a[i, j - 1] + 3 * a[i, j + 1]

    relax()
    inside = values[:-2, 1:-1] + values[2:, 1:-1] + 2 * values[1:-1, :-2] + 3 * values[1:-1, 2:]
    np.testing.assert_array_equal(b.to_numpy(), np.pad(inside, 1))


def test_cells_in_lockstep_keep_their_own_order_and_share_an_accumulator(arch):
    values = np.random.default_rng(0).integers(0, 99, (2001, 3), np.int32)
    x, y = ti.Vector.field(3, ti.i32, 2001), ti.field(ti.i32, 2001)
    x.from_numpy(values)

    @ti.kernel
    def rotate() -> ti.i32:
        total = 0
        for i in x:
            x[i] = x[i].yzx
            total += x[i].x
            y[i] = x[i].z - x[i].y
        return total

    assert "4 cells a thread" in launch_shapes(arch, rotate)
    assert rotate() == values[:, 1].sum()
    np.testing.assert_array_equal(x.to_numpy(), np.roll(values, -1, axis=1))
    np.testing.assert_array_equal(y.to_numpy(), values[:, 0] - values[:, 2])


def test_what_is_written_as_a_vector_is_not_also_read_by_element(arch):
    x, y = filled(ti.i32, np.arange(4096, dtype=np.int32)), ti.field(ti.i32, 4096)

    @ti.kernel
    def double(step: ti.i32):
        for i in x:
            x[i] *= 2
            y[i] = x[i + step]

    assert "] = vec" not in shader(double, 0)
    double(0)
    np.testing.assert_array_equal(y.to_numpy(), 2 * np.arange(4096))


@pytest.mark.filterwarnings("ignore:An index on line")
@pytest.mark.parametrize("seed", range(6))
def test_lanes_swap_the_pieces_of_their_vectors_before_they_store_them(arch, seed):
    rng = np.random.default_rng(seed)
    shape = [(1024 + int(rng.integers(0, 300)),), (int(rng.integers(30, 40)), 4 * int(rng.integers(9, 50)))][seed % 2]
    dtype, start = [ti.f32, ti.i32][seed // 2 % 2], 4 * int(rng.integers(0, 3))
    make = ti.Vector.ndarray if seed == 4 else ti.Vector.field
    x, y, values = make(3, dtype, shape), ti.Vector.field(3, dtype, shape), rng.integers(0, 999, (*shape, 3))
    x.from_numpy(values)
    annotation, ranges = ti.types.ndarray() if seed == 4 else ti.template(), [*shape[:-1], (start, shape[-1])]

    @ti.kernel
    def turn(x: annotation):
        for I in ti.grouped(ti.ndrange(*ranges)):
            old = x[I]
            x[I] = old.yzx + I[0]
            y[I] = old

    assert "shuffle" in ti.inspect(turn, x, arch=ti.cuda).after("coalesce")
    turn(x)
    is_visited = (np.arange(shape[-1]) >= start)[:, None]
    turned = values[..., [1, 2, 0]] + np.indices(shape)[0][..., None]
    np.testing.assert_array_equal(x.to_numpy(), np.where(is_visited, turned, values))
    np.testing.assert_array_equal(y.to_numpy(), values * is_visited)
