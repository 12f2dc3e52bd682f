"""What is particular to the CPU: other instruction sets, the shape of the code, threads and memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as ti
from lanewise._compiler.cache import no_cache
from lanewise._compiler.cpu.llvm import Machine
from lanewise._compiler.cpu.target import CpuTarget
from lanewise._devices.cpu.workers import pool_source
from lanewise._runtime.context import current

AVX2 = Machine("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c")
AVX512 = Machine("x86_64-unknown-linux-gnu", "icelake-server", "+avx512f,+avx512bw,+avx512dq,+avx512vl")
NEON = Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
APPLE = Machine("arm64-apple-darwin", "apple-m1", "+neon")
array = ti.types.ndarray()


def splatting_program():
    """Divergent loops, transcendentals, gathers, a sparse scatter, a struct-for and a reduction."""
    grid = ti.Vector.field(3, ti.f32)
    ti.root.pointer(ti.ij, 8).bitmasked(ti.ij, 4).place(grid)

    @ti.kernel
    def splat(points: ti.types.ndarray(ti.types.vector(2, ti.f32))) -> ti.f32:
        for p in points:
            steps = 0
            while steps < points[p].x:
                steps += 3
            grid[int(points[p])] += ti.Vector([1.0, steps, ti.sin(points[p].y)])
        total = 0.0
        for i, j in grid:
            total += grid[i, j].sum() * grid[i + 1, j].x
        return total

    points = np.random.default_rng(0).uniform(0, 32, (3001, 2)).astype(np.float32)
    cells = np.zeros((33, 32, 3))
    terms = np.stack([np.ones(len(points)), 3 * np.ceil(points[:, 0] / 3), np.sin(points[:, 1])], 1)
    np.add.at(cells, tuple(points.astype(int).T), terms)
    return splat, points, (cells[:-1].sum(2) * cells[1:, :, 0]).sum()


@pytest.mark.parametrize("machine, register", [(AVX2, "ymm"), (AVX512, "zmm"), (NEON, ".4s"), (APPLE, ".4s")])
def test_vector_code_is_made_for_each_instruction_set(machine, register):
    ti.init(ti.cpu)
    current().device.target = CpuTarget(current().options, machine)
    kernel, points, _ = splatting_program()
    assembly = ti.inspect(kernel, points).assembly
    assert register in assembly
    assert "sinf" not in assembly
    assert b"lanewise_work" in machine.object_code(pool_source(machine), no_cache, optimise=False)


@pytest.mark.skipif(not Machine.host().has("avx2"), reason="this CPU has no AVX2")
@pytest.mark.parametrize("lanes", [None, 4])
def test_code_for_avx2_runs(monkeypatch, lanes):
    own = Machine(Machine.host().triple, AVX2.cpu, AVX2.features)
    monkeypatch.setattr(Machine, "host", lambda: own)
    ti.init(ti.cpu, cpu_lanes=lanes)
    kernel, points, expected = splatting_program()
    assert kernel(points) == pytest.approx(expected, rel=1e-5)


def test_regular_accesses_need_no_gather():
    ti.init(ti.cpu, cpu_lanes=16)
    u, v, flow = ti.field(ti.f32), ti.field(ti.f32), ti.Vector.field(3, ti.f32, (64, 64, 64))
    ti.root.pointer(ti.ijk, 8).dense(ti.ijk, 8).place(u, v)

    @ti.kernel
    def run():
        for i, j, k in u:
            v[i, j, k] = u[i - 1, j, k] + u[i, j + 1, k] + u[i, j, k - 1] + flow[i, j, k].sum()

    report = ti.inspect(run)
    assert "struct-for, 16 lanes as a tile of 1x1x2x8" in report.ir
    assert "gather" not in report.source


def test_the_lanes_follow_memory_whatever_the_order_of_the_indices():
    ti.init(ti.cpu)
    values = np.arange(37 * 50 * 3, dtype=np.int32).reshape(3, 37, 50)
    x, y = ti.field(ti.i32, values.shape), ti.field(ti.i32, values.shape)
    x.from_numpy(values)

    @ti.kernel
    def differences(end: ti.i32):
        for k, i, j in ti.ndrange((1, end), 3, (2, 37)):
            y[i, j, k] = x[i, j, k] * x[i, j - 2, k - 1]

    differences(45)
    expected = np.zeros_like(values)
    expected[:, 2:, 1:45] = values[:, 2:, 1:45] * values[:, :-2, :44]
    np.testing.assert_array_equal(y.to_numpy(), expected)
    assert "gather" not in ti.inspect(differences, 45).source


@pytest.mark.parametrize(("lanes", "rows"), [(8, 257), (16, 256), (16, 259), (64, 301)])
def test_a_transposition_lays_the_lanes_over_both_axes(lanes, rows):
    ti.init(ti.cpu, cpu_lanes=lanes)
    values = np.random.default_rng(0).integers(-99, 99, (2, rows, 268), dtype=np.int32)
    x, y = ti.field(ti.i32, values.shape), ti.field(ti.i32, (2, 268, rows))
    column_sums = ti.field(ti.i32, 268)
    x.from_numpy(values)

    @ti.kernel
    def turn(first_row: ti.i32):
        for k, i, j in ti.ndrange(2, (first_row, rows), (3, 267)):
            if x[k, i, j] > 0:
                y[k, j, i] = x[k, i, j] - y[k, j, i]
                column_sums[j] += i

    turn(2)
    is_taken = np.zeros(values.shape, bool)
    is_taken[:, 2:, 3:267] = values[:, 2:, 3:267] > 0
    np.testing.assert_array_equal(y.to_numpy(), (values * is_taken).transpose(0, 2, 1))
    np.testing.assert_array_equal(column_sums.to_numpy(), (is_taken * np.arange(rows)[:, None]).sum(axis=(0, 1)))
    assert f"a tile of 1x{lanes // 4}x4" in ti.inspect(turn, 2).ir


def test_components_written_under_branches_are_still_one_access():
    ti.init(ti.cpu)
    values = np.random.default_rng(0).uniform(-1, 1, (500, 12)).astype(np.float32)
    x, y = ti.Vector.field(12, ti.f32, 500), ti.Vector.field(12, ti.f32, 500)
    x.from_numpy(values)

    @ti.kernel
    def limit():
        for i in x:
            for k in ti.static(range(4)):
                if x[i][k] > x[i][k + 4]:
                    y[i][k] = ti.exp(x[i][k])
                else:
                    y[i][k] = x[i][k + 4]

    limit()
    first, second = values[:, :4], values[:, 4:8]
    np.testing.assert_allclose(y.to_numpy()[:, :4], np.where(first > second, np.exp(first), second), rtol=1e-6)
    assert not y.to_numpy()[:, 4:].any()
    source = ti.inspect(limit).source
    assert "masked.gather" not in source and "masked.scatter" not in source


def test_walks_along_rows_widen_the_inner_loop():
    ti.init(ti.cpu)

    @ti.kernel
    def run(rows: array, sums: array, careful_sums: array, prefixes: array):
        for i in sums:
            for j in range(rows.shape[1]):
                sums[i] += rows[i, j]
        for i in sums:
            total, lost = 0.0, 0.0
            for j in range(rows.shape[1]):
                term = rows[i, j] - lost
                larger = total + term
                lost, total = (larger - total) - term, larger
            careful_sums[i] = total
        for i in sums:
            for j in range(1, rows.shape[1]):
                prefixes[i, j] += prefixes[i, j - 1]

    rows = np.random.default_rng(0).random((37, 5003), dtype=np.float32)
    rows[:, 0] = 2.0**25  # a plain sum would lose all later terms
    sums, careful_sums, prefixes = np.zeros(37, np.float32), np.zeros(37, np.float32), np.ones(rows.shape, np.int32)
    run(rows, sums, careful_sums, prefixes)
    exact = rows.sum(axis=1, dtype=np.float64)
    np.testing.assert_allclose(sums, exact, rtol=1e-4)
    np.testing.assert_allclose(careful_sums, exact, atol=4, rtol=0)
    np.testing.assert_array_equal(prefixes, np.ones_like(prefixes).cumsum(axis=1))
    report = ti.inspect(run, rows, sums, careful_sums, prefixes)
    assert "one iteration at a time" in report.ir
    assert report.source.count("reassoc") == 2  # the one sum, with and without its guards


@pytest.mark.parametrize("threads", [2, 7])
@pytest.mark.parametrize("size", [3, 5000, 300_001])
def test_scattered_additions_leave_their_neighbours_alone(threads, size):
    ti.init(ti.cpu, cpu_max_num_threads=threads)
    sums, tags = ti.Vector.field(3, ti.f32), ti.field(ti.u32)
    ti.root.dense(ti.i, size).place(tags, sums)
    tags.fill(0x7FA00001)  # a signalling NaN, which even adding zero would change

    @ti.kernel
    def run(targets: array, counts: array):
        for p in targets:
            sums[targets[p]] += ti.Vector([1.0, 2.0, -1.0])
            counts[targets[p]] += 1

    targets = np.random.default_rng(size).integers(0, size, 400_003, dtype=np.int32)
    counts, expected = np.zeros(size + 1, np.int64), np.bincount(targets, minlength=size + 1)
    for length in (len(targets), 2000, len(targets)):  # few additions stay atomic, and the copies must be clean again
        run(targets[:length], counts[:size])
    expected = 2 * expected + np.bincount(targets[:2000], minlength=size + 1)
    np.testing.assert_array_equal(counts, expected)
    np.testing.assert_array_equal(sums.to_numpy(), np.outer(expected[:size], [1, 2, -1]))
    assert (tags.to_numpy() == 0x7FA00001).all()


def test_workers_wake_for_each_of_many_launches():
    ti.init(ti.cpu, cpu_max_num_threads=5)
    x = ti.field(ti.i32, 1 << 17)

    @ti.kernel
    def add(n: ti.i32):
        for i in range(n):
            x[i] += 1

    lengths = np.random.default_rng(0).integers(0, 1 << 17, 1500)
    for n in lengths:
        add(n)
    np.testing.assert_array_equal(x.to_numpy(), len(lengths) - np.sort(lengths).searchsorted(range(1 << 17), "right"))


def test_runaway_recursion_raises_and_the_program_goes_on():
    ti.init(ti.cpu)

    @ti.real_func
    def triangle(n: ti.i32) -> ti.i32:
        return 0 if n == 0 else n + triangle(n - 1) % 100_000_000

    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        largest = 0
        for _ in range(100):
            ti.atomic_max(largest, triangle(n))
        return largest

    with pytest.raises(ti.TaichiRuntimeError, match="recursion of triangle"):
        run(-1)
    assert run(1000) == 500_500


VAST = """
import resource, sys
import lanewise as ti

ti.init(ti.cpu)
if sys.argv[1] == "vast":
    x = ti.field(ti.f32)
    ti.root.pointer(ti.ij, 512).pointer(ti.ij, 64).dense(ti.ij, 32).place(x)

    @ti.kernel
    def run() -> ti.i32:
        for n in range(4000):
            x[n * 262, n * 7919 % 2**20] = 1
        cells = 0
        for i, j in x:
            x[i, j] += 1
            cells += 1
        return cells

    assert x.shape == (2**20, 2**20) and run() == 4000 * 32 * 32
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of resident memory")
def test_a_vast_background_costs_only_its_active_blocks(tmp_path):
    (script := tmp_path / "vast.py").write_text(
        f"import sys; sys.path.insert(0, {str(Path(ti.__file__).parents[1])!r}){VAST}"
    )
    empty, vast = (int(subprocess.check_output([sys.executable, script, kind])) for kind in ("empty", "vast"))
    assert vast - empty < 200 << 10
