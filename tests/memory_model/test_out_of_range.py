"""An index out of range never ends the process or changes another cell."""

import linecache

import numpy as np
import pytest
from model_helpers import array, filled, warnings_of

import lanewise as ti

WILD = [(2, 8), (8, 0), (-1, 3), (0, -1), (200_000_000, 0), (3, -(2**31)), (2**31 - 1, 2**31 - 1)]


def test_a_store_is_dropped_and_its_line_is_named_once(arch):
    a, b = ti.field(ti.i32), ti.field(ti.i32)
    ti.root.dense(ti.ij, 2).dense(ti.ij, 4).place(a, b)

    @ti.kernel
    def poke(i: ti.i32, j: ti.i32):
        a[i, j] = b[i, j] + 7

    with warnings_of(1, "out of range") as caught:
        for cell in [*WILD, (7, 7)]:
            poke(*cell)
    assert "a[i, j] =" in linecache.getline(caught[0].filename, caught[0].lineno)
    assert (a.to_numpy().sum(), a[7, 7], b.to_numpy().any()) == (7, 7, False)
    with warnings_of(0):
        poke(0, 0)


@pytest.mark.parametrize("kind", ["field", "offset", "sparse", "ndarray", "numpy", "strided"])
def test_wild_indices_from_data(arch, kind):
    rng = np.random.default_rng(0)
    cells = np.concatenate([rng.integers(-2, 10, (3000, 2)), WILD]).astype(np.int32)
    cell, seen, padded = filled(cells), ti.field(ti.i32, len(cells)), np.zeros((24, 24), np.int32)
    start = -1 if kind == "offset" else 0
    if kind in ("ndarray", "numpy", "strided"):
        x = {
            "ndarray": ti.ndarray(ti.i32, (8, 8)),
            "numpy": padded.reshape(9, 8, 8)[4],
            "strided": padded[8:16, 4:20:2],
        }[kind]
    elif kind == "sparse":
        ti.root.pointer(ti.ij, 2).dense(ti.ij, 4).place(x := ti.field(ti.i32))
    else:
        x = ti.field(ti.i32, (8, 8), offset=(start, start))

    @ti.kernel
    def run(x: ti.template() if isinstance(x, ti.Field) else array):
        for p in seen:
            x[cell[p, 0], cell[p, 1]] += 1
        for p in seen:
            seen[p] = x[cell[p, 0], cell[p, 1]]

    with warnings_of(1, "out of range"):
        run(x)
    inside = ((cells >= start) & (cells < start + 8)).all(axis=1)
    expected = np.zeros((8, 8), np.int32)
    np.add.at(expected, tuple((cells[inside] - start).T), 1)
    np.testing.assert_array_equal(x if isinstance(x, np.ndarray) else x.to_numpy(), expected)
    np.testing.assert_array_equal(seen.to_numpy()[inside], expected[tuple((cells[inside] - start).T)])
    assert padded.sum() == (expected.sum() if isinstance(x, np.ndarray) else 0)


@pytest.mark.parametrize(
    "begin, end, shift", [(0, 2000, 0), (-5, 2000, 0), (0, 2003, 0), (0, 2000, 1 << 30), (9, 9000, -7)]
)
def test_ranges_that_run_past_the_ends(arch, begin, end, shift):
    x, y, rows = filled(np.arange(2000)), ti.field(ti.i32, 2000), ti.field(ti.i32, (4, 2000))
    padded = np.zeros((3, 2000), np.int32)

    @ti.kernel
    def run(a: array, begin: ti.i32, end: ti.i32, shift: ti.i32):
        for i in range(begin, end):
            y[i + shift] = a[1999 - i - shift] = x[i + shift] + 1
        for row in range(1, 3):
            for i in range(begin, end):
                rows[row, i + shift] += x[i + shift] + 1

    expected = np.where((np.arange(2000) >= begin + shift) & (np.arange(2000) < end + shift), np.arange(2000) + 1, 0)
    with warnings_of(0 if (begin, end, shift) == (0, 2000, 0) else 2, "out of range"):
        run(padded[1], begin, end, shift)
    np.testing.assert_array_equal(y.to_numpy(), expected)
    np.testing.assert_array_equal(padded, np.outer([0, 1, 0], expected[::-1]))
    np.testing.assert_array_equal(rows.to_numpy(), np.outer([0, 1, 1, 0], expected))


def test_an_unsigned_index_does_not_pass_for_a_negative_one(arch):
    x = ti.field(ti.i32, 8, offset=-4)

    @ti.kernel
    def run(i: ti.u32):
        x[i] = 1

    with warnings_of(1, "out of range"):
        run(2**32 - 1)
    assert not x.to_numpy().any()


def test_an_index_of_64_bits_does_not_wrap_into_range(arch):
    x, marks = ti.field(ti.i32, 8), ti.field(ti.i32)
    ti.root.bitmasked(ti.i, 8).place(marks)

    @ti.kernel
    def run(a: array, i: ti.i64) -> ti.i32:
        x[i] = a[i] = marks[i] = 1
        return ti.is_active(marks, 3)

    a = np.zeros(8, np.int32)
    with warnings_of(1, "out of range"):
        assert run(a, 2**32 + 3) == 0
    assert not (a.any() or x.to_numpy().any())


@pytest.mark.parametrize("size", [2, 5])
def test_components_of_matrices(arch, size):
    m = ti.Matrix.field(size, size, ti.i32, 3)

    @ti.kernel
    def run(row: ti.i32, column: ti.i32) -> ti.i32:
        local = ti.Matrix.zero(ti.i32, size, size)
        local[row, column] = 1
        m[1][row, column] += 1 + 0 * m[1][column, row]
        return local.sum()

    for cell in [(0, size), (size, 0), (1, -1), (1 << 29, 0)]:
        with warnings_of(2, "out of range"):
            assert run(*cell) == 0
    assert run(1, 1) == 1 == m.to_numpy().sum()


def test_a_shared_array(arch):
    out = ti.field(ti.i32, 32)

    @ti.kernel
    def run(shift: ti.i32):
        ti.loop_config(block_dim=32)
        for i in out:
            tile = ti.simt.block.SharedArray((2, 32), ti.i32)
            tile[0, i] = tile[1, i] = 0
            ti.simt.block.sync()
            tile[0, i + shift] = 1
            ti.simt.block.sync()
            out[i] = tile[0, i] + tile[1, i] + 0 * tile[i << 20, 0]

    with warnings_of(1, "out of range"):
        run(30)
    assert out.to_numpy().tolist() == [0] * 30 + [1, 1]


def test_reads_of_an_empty_array_and_a_reduction_into_nowhere(arch):
    x, order = ti.field(ti.f32, 100), filled(np.arange(100))

    @ti.kernel
    def run(empty: array, k: ti.i32):
        for i in order:
            x[k] += 1 + ti.min(ti.abs(empty[i] + empty[order[i]] + empty[0]), 0)

    with warnings_of(1, "out of range"):
        run(np.zeros(0, np.float32), 100)
    assert not x.to_numpy().any()


def guards_in(kernel, *args):
    return ti.inspect(kernel, *args).ir.count("status")


def test_ranges_and_conditions_remove_guards():
    ti.init(ti.cpu)
    x, y = ti.field(ti.f32, (64, 64)), ti.field(ti.f32, (64, 64))

    @ti.kernel
    def run(a: array, shift: ti.i32):
        for i, j in x:
            if i > 0 and j != 63:
                y[i - 1, j + 1] = x[i, j]
        for i, j in x:
            if not 0 <= j + shift < 64:
                continue
            y[i, j + shift] = 1
        for i, j in ti.ndrange((1, a.shape[0] - 1), a.shape[1]):
            a[i + 1, ti.max(j - 1, 0)] = 2

    assert guards_in(run, np.zeros((5, 5), np.float32), 1) == 0


@pytest.mark.parametrize("options", [{"debug": True}, {"check_out_of_bound": True}])
def test_reads_raise_too_when_checks_are_asked_for(init, options):
    init(**options)
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def peek(i: ti.i32) -> ti.i32:
        return x[i]

    with pytest.raises(ti.TaichiAssertionError, match="out of range"):
        peek(8)


@pytest.mark.parametrize("setting, guards", [(None, 1), (False, 0)])
def test_guards_can_be_switched_off(setting, guards):
    ti.init(ti.cpu, check_out_of_bound=setting)
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def poke(i: ti.i32):
        x[i] = 1

    assert guards_in(poke, 0) == guards


@pytest.mark.parametrize("adds", [True, False])
def test_a_row_of_cells_that_is_partly_out_of_range(arch, adds):
    starts = np.random.default_rng(0).integers(-4, 12, 300)
    start, x = filled(starts), ti.Vector.field(2, ti.i32, (300, 10))

    @ti.kernel
    def scatter():
        for p in start:
            for k in ti.static(range(3)):
                if ti.static(adds):
                    x[start[p] % 2, start[p] + k] += ti.Vector([1, k])
                else:
                    x[p, start[p] + k] = ti.Vector([1, k])

    expected = np.zeros((300, 10, 2), int)
    for p, k in np.ndindex(300, 3):
        if 0 <= starts[p] + k < 10:
            expected[starts[p] % 2 if adds else p, starts[p] + k] += 1, k
    with warnings_of(1, "out of range"):
        scatter()
    np.testing.assert_array_equal(x.to_numpy(), expected)
    assert "  if " in ti.inspect(scatter).ir


@pytest.mark.parametrize("length", [2048, 3001])
def test_a_guarded_read_reaches_both_ends_whatever_constant_its_index_has(arch, length):
    shifts = [sign * (1 << power) + extra for sign in (1, -1) for power in range(7, 12) for extra in (-1, 0, 63)]
    cells = np.array([0, 1, length - 65, length - 2, length - 1])
    x, got = filled(np.arange(length) + 1), ti.field(ti.i32, (len(shifts), len(cells)))
    where = filled(cells - np.array(shifts)[:, None])

    @ti.kernel
    def gather():
        for i in range(len(cells)):
            for k in ti.static(range(len(shifts))):
                got[k, i] = x[where[k, i] + shifts[k]]

    gather()
    assert got.to_numpy().tolist() == [list(cells + 1)] * len(shifts)
