"""Input that could crash a process gives a right result or an error, and the runtime works afterwards."""

import sys

import numpy as np
import pytest
from long_runs import assert_still_works, output_of, start_python, write_program

import lanewise as ti


@ti.kernel
def read(x: ti.template(), a: ti.types.ndarray(), which: ti.i32, n: ti.i32):
    for _ in range(40):
        if which == 0:
            a[0] = x[n]
        else:
            x[0] = a[n]


@ti.kernel
def write(x: ti.template(), a: ti.types.ndarray(), which: ti.i32, n: ti.i32):
    for _ in range(40):
        if which == 0:
            x[n] = 7
        else:
            a[n] = 7


@ti.kernel
def update(x: ti.template(), a: ti.types.ndarray(), which: ti.i32, n: ti.i32):
    for _ in range(40):
        if which == 0:
            x[n] += 7
        else:
            a[n] += 7


@pytest.mark.parametrize("kind", ["dense", "pointer"])
@pytest.mark.parametrize("kernel", [read, write, update], ids=lambda kernel: kernel.__name__)
def test_an_index_out_of_range_under_debug_names_its_line_and_harms_nothing(init, kernel, kind):
    init(debug=True)
    x, neighbour, padded = ti.field(ti.i32), ti.field(ti.i32), np.zeros(24, np.int32)
    getattr(ti.root, kind)(ti.i, 8).place(x, neighbour)
    for which, line in enumerate([r"x\[n\]", r"a\[n\]"]):
        for index in (8, -1, 2**30):
            with pytest.raises(ti.TaichiAssertionError, match=rf"(?s)test_bad_input\.py.*{line}"):
                kernel(x, padded[8:16], which, index)
    assert not (padded.any() or x.to_numpy().any() or neighbour.to_numpy().any())
    kernel(x, padded[8:16], 1, 7)
    assert padded[15] == {read: 0, write: 7, update: 280}[kernel]


@pytest.mark.needs("i64")
def test_64_bit_division_never_traps(arch):
    @ti.kernel
    def divide(a: ti.i64, b: ti.i64) -> (ti.i64, ti.i64):
        return a // b, a % b

    assert [divide(-7, 2), divide(7, 0), divide(-(2**63), -1)] == [[-4, 1], [0, 0], [-(2**63), 0]]


def test_loops_of_over_2_to_the_31_iterations_reach_their_end():
    ti.init(ti.cpu)
    x = ti.field(ti.i8, (2**15 + 1, 2**16))

    @ti.kernel
    def count_and_mark(n: ti.i64) -> ti.i64:
        count = ti.i64(0)
        for _ in range(n):
            count += 1
        for i, j in x:
            if i == 2**15 and j == 2**16 - 1:
                x[i, j] += ti.i8(7)
        return count

    assert (count_and_mark(2**31 + 5), x[2**15, 2**16 - 1]) == (2**31 + 5, 7)


def test_empty_and_backward_ranges_run_no_iterations(arch):
    @ti.kernel
    def count(low: ti.i32, high: ti.i32, a: ti.types.ndarray(ti.f32, 2)) -> ti.i32:
        total = 0
        for _ in range(low, high):
            total += 1
        for _i, _j in ti.ndrange((low, high), (low, high)):
            total += 100
        for _i, _j in a:
            total += 10_000
        return total

    for low, high in [(-3, 2), (0, 0), (5, 2), (2**31 - 1, -(2**31))]:
        n = len(range(low, high))
        for shape in [(2, 3), (0, 3), (3, 0)]:
            assert count(low, high, np.zeros(shape, np.float32)) == n + 100 * n * n + 10_000 * shape[0] * shape[1]


@pytest.mark.parametrize("allocate", [ti.field, ti.ndarray])
def test_an_allocation_that_fails_leaves_the_other_fields(arch, allocate):
    kept = ti.field(ti.i32, 4)
    kept.fill(5)
    for extent in (2**25, 2**40):  # beyond any address space, and beyond 64 bits
        with pytest.raises(ti.TaichiRuntimeError, match="bytes"):
            allocate(ti.f32, (extent, extent))[1, 1] = 1
    assert kept.to_numpy().tolist() == [5] * 4
    assert_still_works()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_sparse_trees_fit_under_a_limit_on_address_space(tmp_path):
    program = write_program(
        tmp_path / "program.py",
        """
        import resource
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (4 << 30),) * 2)
        for options in ({"device_memory_GB": 1000}, {}):
            ti.init(ti.cpu, offline_cache=False, cpu_max_num_threads=2, **options)
            x = ti.field(ti.i32)
            ti.root.pointer(ti.ijk, 256).dense(ti.ijk, 16).place(x)
            try:
                x[1, 2, 3] = 7
                print(x[1, 2, 3])
            except ti.TaichiRuntimeError as error:
                print(*error.__notes__)
        """,
    )
    assert output_of(start_python(program)).endswith("Lower device_memory_GB in ti.init.\n7")


def test_an_exhausted_pool_keeps_what_it_holds_and_serves_again_after_deactivation(init):
    init(device_memory_GB=2**-12)
    x, blocks = ti.field(ti.i32), ti.root.pointer(ti.i, 4096)
    blocks.dense(ti.i, 256).place(x)

    @ti.kernel
    def mark(first: ti.i32, end: ti.i32):
        for block in range(first, end):
            x[256 * block] = block + 1

    def marked():
        heads = x.to_numpy()[::256]
        assert ((heads == 0) | (heads == np.arange(1, 4097))).all()
        return set(np.flatnonzero(heads))

    mark(0, 100)
    mark(100, 4096)
    with pytest.raises(ti.TaichiRuntimeError, match=r"pointer.*device_memory_GB"):
        ti.sync()
    assert marked() > set(range(100))
    blocks.deactivate_all()
    mark(3000, 3200)
    assert marked() == set(range(3000, 3200))


def test_arrays_of_odd_memory_are_updated_or_refused_untouched(arch, tmp_path):
    @ti.kernel
    def add_index(a: ti.types.ndarray(ti.i32, 1)):
        for i in a:
            a[i] += i

    unaligned = np.zeros(401, np.uint8)[1:].view(np.int32)
    mapped = np.memmap(tmp_path / "values", np.int32, "w+", shape=100)
    for array in (unaligned, mapped):
        add_index(array)
        assert array.tolist() == list(range(100))
    for array, cause in [
        (np.memmap(tmp_path / "values", np.int32, "r"), "read-only"),
        (np.frombuffer(mapped.tobytes(), np.int32), "read-only"),
        (mapped.astype(">i4"), "byte order"),
    ]:
        with pytest.raises(ValueError, match=cause):
            add_index(array)
        assert array.tolist() == list(range(100))
