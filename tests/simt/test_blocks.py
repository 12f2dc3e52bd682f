"""Shared arrays, barriers, block-wide operations and raw kernels."""

import numpy as np
import pytest

import lanewise as ti
from lanewise._runtime.context import current
from lanewise.simt import block, grid


def blocks_of(values, block_dim):
    return [values[start : start + block_dim] for start in range(0, len(values), block_dim)]


@pytest.mark.parametrize(("begin", "count", "block_dim"), [(0, 256, 64), (-7, 1000, 48), (3, 9, 4)])
def test_the_nth_iteration_is_thread_n_of_the_grid(init, begin, count, block_dim):
    init(saturating_grid_dim=2)
    out = ti.Vector.field(4, ti.i32, count)

    @ti.kernel
    def locate(first: ti.i32):
        ti.loop_config(block_dim=block_dim)
        for i in range(first, first + count):
            out[i - first] = [block.global_thread_idx(), block.thread_idx(), block.block_idx(), block.block_dim()]

    locate(begin)
    assert out.to_numpy().tolist() == [[n, n % block_dim, n // block_dim, block_dim] for n in range(count)]


def test_the_iterations_of_an_ndrange_are_numbered_row_by_row(init):
    init(saturating_grid_dim=3)
    out = ti.Vector.field(2, ti.i32, (9, 13))

    @ti.kernel
    def locate(columns: ti.i32):
        ti.loop_config(block_dim=32)
        for i, j in ti.ndrange(9, (2, columns + 2)):
            out[i, j - 2] = [block.global_thread_idx() - block.thread_idx(), grid.grid_dim()]

    locate(13)
    assert out.to_numpy().reshape(-1, 2).tolist() == [[n // 32 * 32, 4] for n in range(9 * 13)]


@pytest.mark.parametrize("count", [1024, 1000, 7])
def test_barriers_work_in_loops_and_in_a_ragged_last_block(arch, count):
    values = np.random.default_rng(0).integers(0, 99, count, np.int32)
    x = ti.field(ti.i32, count)
    x.from_numpy(values)

    @ti.kernel
    def scan_blocks():
        ti.loop_config(block_dim=64)
        for i in range(count):
            thread = block.thread_idx()
            tile = block.SharedArray((64,), ti.i32)
            tile[thread] = x[i]
            distance = 1
            while distance < 64:
                block.sync()
                other = tile[thread - distance] if thread >= distance else 0
                block.sync()
                tile[thread] += other
                distance *= 2
            x[i] = tile[thread]

    scan_blocks()
    assert (x.to_numpy() == np.concatenate([part.cumsum() for part in blocks_of(values, 64)])).all()


@pytest.mark.needs("subgroups")
@pytest.mark.parametrize(("count", "block_dim"), [(512, 128), (333, 80)])
def test_block_wide_operations_combine_the_threads_that_are_left(arch, count, block_dim):
    values = np.random.default_rng(1).integers(-5, 60, count, np.int32)
    values[:40] = -1  # whole subgroups leave, thread 0 among them
    values[block_dim : 2 * block_dim] = 50
    x, out = ti.field(ti.i32, count), ti.Vector.field(8, ti.i32, count)
    x.from_numpy(values)

    @ti.kernel
    def combine():
        ti.loop_config(block_dim=block_dim)
        for i in range(count):
            if x[i] < 0:
                continue
            for _ in range(2):
                out[i] = [
                    block.reduce_add(x[i]),
                    ti.cast(block.reduce_min(ti.Vector([x[i], -x[i]]) * 0.5)[1] * 2, ti.i32),
                    block.inclusive_max(x[i]),
                    block.exclusive_add(x[i]),
                    block.reduce_xor(x[i]),
                    block.sync_all_nonzero(x[i] > 9),
                    block.sync_any_nonzero(x[i] > 55),
                    block.sync_count_nonzero(x[i] % 3),
                ]

    combine()
    for part, actual in zip(blocks_of(values, block_dim), blocks_of(out.to_numpy(), block_dim)):
        v = part[part >= 0]
        columns = v.sum(), -v.max(), np.maximum.accumulate(v), v.cumsum() - v, np.bitwise_xor.reduce(v)
        columns += (v > 9).all(), (v > 55).any(), np.count_nonzero(v % 3)
        np.testing.assert_array_equal(actual[part >= 0], np.stack(np.broadcast_arrays(*columns), axis=1))
        assert not actual[part < 0].any()


def test_a_shared_array_holds_vectors_and_takes_atomics(arch):
    values = np.random.default_rng(2).integers(0, 6, 256, np.int32)
    x, out = ti.field(ti.i32, 256), ti.Vector.field(2, ti.f32, (4, 2, 3))
    x.from_numpy(values)

    @ti.kernel
    def count():
        ti.loop_config(block_dim=64)
        for i in range(256):
            bins = block.SharedArray((2, 3), ti.types.vector(2, ti.f32))
            thread = block.thread_idx()
            if thread < 6:
                bins[thread // 3, thread % 3] = [0, 0]
            block.sync()
            bins[ti.Vector([x[i] // 3, x[i] % 3])] += ti.Vector([1.0, 0.5])
            block.mem_sync()
            if thread < 6:
                out[i // 64, thread // 3, thread % 3] = bins[thread // 3, thread % 3]

    count()
    counts = np.array([np.bincount(part, minlength=6) for part in blocks_of(values, 64)]).reshape(4, 2, 3, 1)
    assert (out.to_numpy() == counts * [1, 0.5]).all()


def test_a_shared_array_may_pass_48_kb(arch):
    if arch not in (ti.cpu, ti.cuda):
        pytest.skip("this back end has at most 48 KB")
    out = ti.field(ti.i32, 64)

    @ti.kernel
    def reverse():
        ti.loop_config(block_dim=64)
        for i in range(64):
            tile = block.SharedArray(15_000, ti.i32)
            tile[14_999 - i] = i
            block.sync()
            out[i] = tile[14_936 + i]

    reverse()
    assert out.to_numpy().tolist() == list(range(63, -1, -1))


def test_shared_arrays_may_fill_the_devices_limit(arch):
    if arch not in (ti.cpu, ti.cuda):
        pytest.skip("this back end keeps shared bytes in whole words")
    limit, out = current().device.target.capabilities.shared_memory, ti.field(ti.i32, 2)

    @ti.raw_kernel
    def fill():
        odd, wide = block.SharedArray(3, ti.u8), block.SharedArray(2, ti.i64)
        large = block.SharedArray(limit - 19, ti.u8)
        t = block.thread_idx()
        odd[t], large[limit - 20 - t], wide[t] = ti.u8(t + 1), ti.u8(10), 100
        block.sync()
        out[t] = ti.i32(odd[1 - t] + large[limit - 21 + t] + wide[1 - t])

    fill[1, 2]()
    assert out.to_numpy().tolist() == [112, 111]


def test_a_struct_for_gives_each_block_of_the_tree_to_one_block_of_threads(arch):
    x, threads, counts = ti.field(ti.i32), ti.field(ti.i32, (32, 32)), ti.field(ti.i32, (32, 32))
    ti.root.pointer(ti.ij, 4).bitmasked(ti.ij, 8).place(x)
    rows, columns = np.random.default_rng(0).integers(8, 32, (2, 150))
    active = np.zeros((32, 32), bool)
    active[rows, columns] = True
    for cell in zip(rows, columns):
        x[cell] = 1

    @ti.kernel
    def look():
        ti.loop_config(block_dim=64)
        for i, j in x:
            threads[i, j], counts[i, j] = block.thread_idx(), block.reduce_add(x[i, j])

    look()
    np.testing.assert_array_equal(threads.to_numpy()[rows, columns], rows % 8 * 8 + columns % 8)
    per_block = active.reshape(4, 8, 4, 8).sum((1, 3))
    np.testing.assert_array_equal(counts.to_numpy()[rows, columns], per_block[rows // 8, columns // 8])


def test_the_last_block_to_finish_sees_what_the_others_wrote(arch):
    if arch not in (ti.cpu, ti.cuda):
        pytest.skip("this back end has no device-wide fence")
    parts, state = ti.field(ti.i32, 20), ti.field(ti.i32, 2)

    @ti.raw_kernel
    def add_up():
        if block.thread_idx() == 0:
            parts[block.block_idx()] = block.block_idx() + 1
            grid.memfence()
            if ti.atomic_add(state[0], 1) == grid.grid_dim() - 1:
                grid.memfence()
                for part in range(20):
                    state[1] += parts[part]

    add_up[20, 32]()
    assert state[1] == 210


def test_compare_and_swap_and_exchange(arch):
    owner, last, wins, displaced = (ti.field(ti.i32, 4) for _ in range(4))

    @ti.kernel
    def compete():
        for i in range(1, 401):
            if ti.atomic_cas(owner[i % 4], 0, i) == 0:
                wins[i % 4] += i
            displaced[i % 4] += ti.atomic_exchange(last[i % 4], i)

    compete()
    assert (wins.to_numpy() == owner.to_numpy()).all()
    assert (displaced.to_numpy() + last.to_numpy()).tolist() == [sum(range(k or 4, 401, 4)) for k in range(4)]


def test_a_raw_kernel_knows_its_place_on_three_axes(arch):
    shape, size = (3, 2, 2), (4, 3, 2)
    out = np.zeros((12, 6, 4, 3, 4), np.int32)

    @ti.raw_kernel
    def locate(out: ti.types.ndarray()):
        x, y, z = [block.block_idx(a) * block.block_dim(a) + block.thread_idx(a) for a in ti.static(range(3))]
        for axis in ti.static(range(3)):
            out[x, y, z, axis, 0] = block.thread_idx(axis)
            out[x, y, z, axis, 1] = block.block_idx(axis=axis)
            out[x, y, z, axis, 2] = grid.grid_dim(axis)
            out[x, y, z, axis, 3] = block.global_thread_idx(axis)

    locate[shape, size](out)
    places = np.moveaxis(np.indices((12, 6, 4)), 0, -1)
    assert (out == np.stack(np.broadcast_arrays(places % size, places // size, shape, places), axis=-1)).all()


def test_a_raw_kernels_loops_are_serial_and_its_threads_may_return(arch):
    out = ti.field(ti.i32, 96)

    @ti.raw_kernel
    def triangle(count: ti.i32, scale: ti.i32 = 1):
        i = block.global_thread_idx()
        if i >= count:
            return
        tile = block.SharedArray(32, ti.i32)
        tile[block.thread_idx()] = i
        block.sync()
        for other in range(32):
            if other > block.thread_idx():
                return
            out[i] += scale * tile[other]
        out[i] += 10_000

    triangle[3, 32](75)
    triangle[0, 32](75)
    triangle[1, 32](3, scale=100)
    expected = [sum(range(i // 32 * 32, i + 1)) + 10_000 * (i % 32 == 31) if i < 75 else 0 for i in range(96)]
    expected[:3] = [0, 101, 303]
    assert out.to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 2048), r"2,?048.*at most"),
        ((1, (32, 32, 2)), r"2,?048.*at most"),
        ((1, 0), "block"),
        ((-1, 32), "grid"),
        (((1, 1, 1, 1), 32), "three"),
        ((1.5, 32), "integer"),
        (((1 << 20, 1 << 20), 32), "blocks"),
        (4, r"\[grid, block\]"),
    ],
)
def test_an_impossible_launch_shape_is_refused(arch, shape, message):
    @ti.raw_kernel
    def nothing():
        pass

    with pytest.raises((ti.TaichiRuntimeError, ti.TaichiCompilationError), match=message):
        nothing[shape]()


def test_a_raw_kernel_is_inspected_with_its_shape():
    @ti.data_oriented
    class Marker:
        @ti.raw_kernel
        def mark(self, out: ti.types.ndarray()):
            out[block.thread_idx()] = 12345

    out = np.zeros(8, np.int32)
    assert "12345" in ti.inspect(Marker().mark[1, 8], out).ir
    with pytest.raises(ti.TaichiRuntimeTypeError, match=r"mark\[grid, block\]"):
        ti.inspect(Marker().mark, out)


def test_a_raw_kernel_needs_a_shape_and_returns_nothing(arch):
    @ti.raw_kernel
    def answer():
        return 42

    with pytest.raises(ti.TaichiRuntimeError, match=r"answer\[grid, block\]"):
        answer()
    with pytest.raises(ti.TaichiSyntaxError, match=r"(?s)return 42.*value"):
        answer[1, 1]()


def test_a_barrier_under_a_condition_that_differs_in_the_block_is_refused(arch):
    @ti.kernel
    def by_thread():
        ti.loop_config(block_dim=64)
        for _ in range(128):
            if block.thread_idx() < 32:
                block.sync()

    @ti.kernel
    def by_trip_count():
        ti.loop_config(block_dim=64)
        for i in range(128):
            for _ in range(i % 2):
                block.sync()

    for kernel in (by_thread, by_trip_count):
        with pytest.raises(ti.TaichiSyntaxError, match=r"(?s)block\.sync\(\).*differs"):
            kernel()


def test_a_barrier_under_a_condition_of_the_whole_block_is_allowed(arch):
    out = ti.field(ti.i32, 128)

    @ti.kernel
    def swap_in_odd_blocks():
        ti.loop_config(block_dim=32)
        for i in range(128):
            tile = block.SharedArray(32, ti.i32)
            if i // 32 % 2 == 1:
                tile[i % 32] = i
                block.sync()
                out[i] = tile[31 - i % 32]

    swap_in_odd_blocks()
    assert out.to_numpy().tolist() == [i ^ 31 if i // 32 % 2 else 0 for i in range(128)]


def test_too_much_shared_memory_is_refused_with_the_limit(arch):
    out = ti.field(ti.f32, 32)

    @ti.kernel
    def hoard():
        for i in range(32):
            tile = block.SharedArray((1024, 1024), ti.f32)
            tile[i, i] = i
            block.sync()
            out[i] = tile[0, 0]

    with pytest.raises(ti.TaichiCompilationError, match=r"(?s)tile.*4,194,304 bytes.*has [\d,]+"):
        hoard()


def test_misuse_of_a_shared_array_is_refused(arch):
    @ti.kernel
    def outside_a_loop():
        tile = block.SharedArray(4, ti.f32)
        for i in range(4):
            tile[i] = 1

    @ti.kernel
    def run_time_shape(n: ti.i32):
        for i in range(4):
            block.SharedArray(n, ti.f32)[i] = 1

    @ti.kernel
    def wrong_rank():
        for i in range(4):
            block.SharedArray((4, 4), ti.f32)[i] = 1

    with pytest.raises(ti.TaichiCompilationError, match="parallel loop"):
        outside_a_loop()
    with pytest.raises(ti.TaichiCompilationError, match="shape"):
        run_time_shape(4)
    with pytest.raises(ti.TaichiCompilationError, match="2"):
        wrong_rank()


def test_debug_checks_the_indices_of_a_shared_array(init):
    init(debug=True)

    @ti.kernel
    def overrun():
        ti.loop_config(block_dim=32)
        for i in range(32):
            tile = block.SharedArray(31, ti.i32)
            tile[i] = i
            block.sync()

    with pytest.raises(ti.TaichiAssertionError, match="31"):
        overrun()
        ti.sync()


def test_a_block_whose_threads_have_all_left_skips_a_loop_with_a_barrier(arch):
    counts = ti.field(ti.i32, 64)

    @ti.kernel
    def run(steps: ti.i32):
        ti.loop_config(block_dim=32)
        for i in range(64):
            if counts[i] == 0:
                continue
            for _ in range(steps):
                ti.simt.block.sync()
                counts[i] += 1

    run(2**31 - 1)
    counts[40] = 1
    run(3)
    assert counts.to_numpy().tolist() == [4 * (i == 40) for i in range(64)]
