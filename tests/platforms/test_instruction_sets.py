"""CPUs without masks, fused multiplications or f16, and the order of Arm's accesses."""

import ctypes
import mmap
import os
import re

import numpy as np
import pytest
from other_machines import APPLE, NEON, as_plainest_cpu, compile_for

import lanewise as ti
from lanewise._compiler.cpu.llvm import Machine

array = ti.types.ndarray()


@ti.kernel
def convert(source: array, target: array):
    for i in source:
        target[i] = source[i]


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
def test_every_f16_is_converted_exactly_without_f16c(monkeypatch):
    as_plainest_cpu(monkeypatch)
    ti.init(ti.cpu, fast_math=False)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    singles = np.zeros(len(halves), np.float32)
    convert(halves, singles)
    np.testing.assert_array_equal(singles, halves.astype(np.float32))
    np.testing.assert_array_equal(np.signbit(singles[singles == 0]), [False, True])

    ties = np.append((singles[:-1] + singles[1:]) / 2, np.float32([65520, -65520, 1e38, 1e-45]))
    near = np.concatenate([singles, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, 2 * ties)])
    rounded = np.zeros(len(near), np.float16)
    convert(near, rounded)
    np.testing.assert_array_equal(rounded, near.astype(np.float16))


def test_arithmetic_that_an_old_cpu_leaves_to_libraries(monkeypatch):
    as_plainest_cpu(monkeypatch)
    ti.init(ti.cpu)

    @ti.kernel
    def run(halves: array, doubles: array, total: array):
        for i in halves:
            halves[i] = ti.floor(halves[i] * halves[i] + halves[i]) + ti.sqrt(ti.max(halves[i], ti.f16(4)))
            doubles[i] = ti.sin(doubles[i]) + ti.round(doubles[i])
            total[i % 2] += ti.f16(1)

    halves, doubles, total = np.full(99, 1.5, np.float16), np.linspace(0.1, 9, 99), np.zeros(2, np.float16)
    expected = np.sin(doubles) + np.round(doubles)
    run(halves, doubles, total)
    assert set(halves.tolist()) == {5} and total.tolist() == [50, 49]
    np.testing.assert_allclose(doubles, expected, rtol=1e-14)


@ti.kernel
def where_positive(x: array, y: array):
    for i in range(x.shape[0] + 9):
        if x[i] > 0:
            y[i] += x[i - 1] + x[i + 1]


def between_unreadable_pages(dtype):
    """Where pages cannot be protected, an ordinary array."""
    memory = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8)
    for page in (0, 2) if os.name == "posix" else ():
        start = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[mmap.PAGESIZE : 2 * mmap.PAGESIZE].view(dtype)


@pytest.mark.parametrize(("dtype", "lanes"), [(np.int8, 64), (np.float32, 8), (np.int64, 4)])
def test_accesses_under_a_mask_keep_to_their_lanes(monkeypatch, dtype, lanes):
    as_plainest_cpu(monkeypatch)
    ti.init(ti.cpu, cpu_lanes=lanes)
    x, y = between_unreadable_pages(dtype), between_unreadable_pages(dtype)
    x[:], y[:] = np.random.default_rng(0).integers(-9, 9, len(x)), 7
    x[:200] = x[-3:] = 5
    for start in (0, 3):
        padded, before = np.pad(x[start:], 1), y[start:].copy()
        where_positive(x[start:], y[start:])
        np.testing.assert_array_equal(y[start:], before + (x[start:] > 0) * (padded[:-2] + padded[2:]))


def test_neon_does_not_branch_on_each_lane():
    compile_for(NEON)
    report = ti.inspect(where_positive, np.zeros(9, np.float32), np.zeros(9, np.float32))
    assert not re.search(r"tbn?z\s+w\d+, #[1-7],", report.assembly)


def test_code_is_made_for_windows_on_a_snapdragon():
    machine = Machine("aarch64-pc-windows-msvc", "oryon-1", "+neon")
    compile_for(machine)

    @ti.kernel
    def count(targets: array, counts: array):
        for p in targets:
            counts[targets[p]] += 1

    assert ".4s" in ti.inspect(count, np.zeros(9, np.int32), np.zeros(9, np.int32)).assembly


@pytest.mark.filterwarnings("ignore:A float is stored")
@pytest.mark.parametrize(("real", "whole"), [(np.float32, np.int32), (np.float32, np.uint32), (np.float64, np.int64)])
def test_casts_saturate(real, whole):
    ti.init(ti.cpu)
    result, limits = np.ones(20, whole), np.iinfo(whole)
    convert(np.array([np.nan, -np.inf, 1e30, 2.9] * 5, real), result)
    assert result.tolist() == [0, limits.min, limits.max, 2] * 5


@pytest.mark.parametrize("machine", [NEON, APPLE], ids=["neon", "apple"])
def test_an_atomic_that_passes_values_on_lies_between_barriers_on_arm(machine):
    compile_for(machine)
    sums, arrived = ti.field(ti.i32, 2048), ti.field(ti.i32, 1024)

    @ti.kernel
    def build():
        for leaf in range(1024, 2048):
            sums[leaf], node = leaf, leaf // 2
            while node > 0 and ti.atomic_add(arrived[node], 1) == 1:
                sums[node] = sums[2 * node] + sums[2 * node + 1]
                node //= 2

    assert re.search(r"dmb\s+ish\n.*(ldadd|atomic\.\d).*dmb\s+ish\n", ti.inspect(build).assembly, re.DOTALL)
