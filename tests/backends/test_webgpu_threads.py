"""The grid-stride loop, subgroups and barriers on wgpu."""

import functools
import itertools

import numpy as np
import pytest
from webgpu_rig import PROFILES, Rig

from lanewise._errors import TaichiCompilationError
from lanewise._ir.dtypes import f32, i8, i32, i64, u64, void
from lanewise._ir.nodes import Address, Buffer, Function, Op
from lanewise._ir.operations import OPERATIONS


def shared(count, dtype=i32):
    buffer = Buffer("shared", count * dtype.size, "shared", dtype)
    return Address(buffer, dtype, buffer)


@pytest.mark.parametrize("dtype", [i32, i64], ids=str)
def test_each_iteration_runs_once(dtype):
    b = Rig(saturating_grid_dim=3)
    visits, bounds = b.zeros(4000), [b.param(dtype) for _ in range(6)]
    with b.parallel(*bounds, block_dim=20) as indices:
        flat = b.const(dtype, 0)
        for index, begin, end in zip(indices, bounds[::2], bounds[1::2]):
            flat = b.add(b.mul(flat, b.op("sub", end, begin)), b.op("sub", index, begin))
        b.atomic("add", visits, flat, b.true, b.int(1))
    launch, expected = b.compile(), np.zeros(4000)
    for shape in [(7, 11, 13), (1, 1, 1000), (1000, 1, 1), (3, 60, 1), (2, 3, 61), (5, 0, 5), (5, 5, -1), (-2, 5, 5)]:
        begins = [dtype.high - abs(shape[0]), -3, dtype.low + 1]
        launch(*[bound for begin, extent in zip(begins, shape) for bound in (begin, begin + extent)])
        expected[: max(0, np.prod(shape))] += 1
    np.testing.assert_array_equal(b.fetch(visits), expected)


def test_a_bound_that_is_read_on_the_device():
    b = Rig()
    count, out = b.array(np.array([5000], np.int32)), b.zeros(6000)
    with b.parallel(0, b.load(count, b.int(0))) as (i,):
        b.put(out, i, b.int(1))
    b.run()
    assert b.fetch(out).tolist() == [1] * 5000 + [0] * 1000


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("dtype", [i8, i32, f32, i64], ids=str)
def test_subgroup_operations_combine_the_lanes_that_are_there(dtype, profile):
    b = Rig(profile)
    rng = np.random.default_rng(1)
    values, present = rng.choice([-1, 1, 2], 100).astype(dtype.numpy), rng.random(100) < 0.6
    operators = ["add", "min", "max"] + ["mul", "xor", "and"] * dtype.is_int
    cases = list(itertools.product(["subgroup_scan", "subgroup_reduce"], operators))
    source, mask, lanes, out = b.array(values), b.array(present), b.zeros(100), b.zeros(100 * len(cases), dtype)
    with b.parallel(0, 100, block_dim=64) as (i,):
        b.put(lanes, i, b.pure("lane_id", i32))
        with b.when(b.load(mask, i)):
            for number, (kind, operator) in enumerate(cases):
                b.put(out, b.add(i, 100 * number), b.emit(kind, dtype, [b.load(source, i)], operator))
    b.run(simt=True)
    groups = np.arange(100) - b.fetch(lanes)
    for (kind, operator), found in zip(cases, b.fetch(out).reshape(-1, 100)):
        for i in np.flatnonzero(present):
            members = present & (groups == groups[i]) & ((np.arange(100) <= i) | (kind == "subgroup_reduce"))
            assert found[i] == dtype(functools.reduce(OPERATIONS[operator].fold, values[members].tolist()))


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("block_dim", [1, 7, 100, 256])
def test_block_reductions(block_dim, profile):
    b = Rig(profile)
    out = b.zeros(2, u64)
    total, odd = b.variable("total", b.const(u64, 0)), b.variable("odd", b.const(f32, 0))
    with b.parallel(0, 10_001, block_dim=block_dim) as (i,):
        b.set(total, b.add(b.get(total), b.op("shl", b.cast(i, u64), 20)))
        b.set(odd, b.add(b.get(odd), b.cast(b.op("and", i, 1), f32)))
    for cell, variable in enumerate((total, odd)):
        value = b.cast(b.emit("block_reduce", variable.dtype, [b.get(variable)], "add"), u64)
        b.atomic("add", out, b.int(cell), b.op("eq", b.pure("thread_id", i32), 0), value)
    b.run()
    assert b.fetch(out).tolist() == [sum(range(10_001)) << 20, 5000]


@pytest.mark.parametrize("count", [96, 101, 3])
def test_barriers_in_a_loop_with_threads_that_leave_or_never_start(count):
    """Each thread but every fifth passes a value to its right, for as many rounds as its block's first cell says."""
    b = Rig(saturating_grid_dim=2)
    rounds, cells, out = b.array(np.array([3, 0, 5, 1, 2, 4, 6], np.int32)), shared(16), b.zeros(120)
    with b.parallel(0, count, block_dim=16) as (i,):
        thread = b.pure("thread_id", i32)
        b.put(cells, thread, i)
        with b.when(b.op("eq", b.op("rem", thread, 5), 4)):
            b.emit("continue")
        limit = b.load(rounds, b.op("quot", i, 16))
        with b.count(b.int(1000)) as trip:
            with b.when(b.op("eq", trip, limit)):
                b.emit("break")
            b.emit("barrier")
            left = b.load(cells, b.op("max", b.add(thread, -1), 0))
            b.emit("barrier")
            b.put(cells, thread, b.add(left, 1000))
        b.atomic("add", out, i, b.true, b.load(cells, thread))
    b.run(simt=True)
    expected = np.zeros(120, int)
    for start, limit in zip(range(0, count, 16), b.fetch(rounds)):
        block = np.arange(start, min(count, start + 16))
        stays = np.arange(len(block)) % 5 != 4
        for _ in range(limit):
            block = np.where(stays, np.r_[block[0], block[:-1]] + 1000, block)
        expected[start : start + len(block)] = block * stays
    np.testing.assert_array_equal(b.fetch(out), expected)


@pytest.mark.parametrize("barrier", [None, "in the function", "in the caller"])
def test_functions_and_local_arrays(barrier):
    b = Rig()
    out, x = b.zeros(10), Op("arg", i32)
    local = Buffer("local", 8, "local", i32)
    cells, function = Address(local, i32, local), Function("sum_and_square", [x], [i32, i32])
    with b.inside(function.body):
        for cell in (0, 1):
            b.put(cells, b.int(cell), b.int(cell))
        b.atomic("add", cells, b.op("and", x, 1), b.true, x)
        if barrier == "in the function":
            b.emit("barrier")
        b.emit("return", void, [b.load(cells, b.int(1)), b.mul(x, x)])
    with b.parallel(0, 10) as (i,):
        call = b.emit("call", void, [i], function)
        if barrier == "in the caller":
            b.emit("barrier")
        b.put(out, i, b.add(b.pure("pick", i32, (call,), 0), b.pure("pick", i32, (call,), 1)))
    b.run()
    assert b.fetch(out).tolist() == [1 + i % 2 * i + i * i for i in range(10)]


def test_too_much_shared_memory_is_an_error():
    b = Rig("metal")
    with b.parallel(0, 64) as (i,):
        b.put(shared(9000), i, i)
    with pytest.raises(TaichiCompilationError, match="36000 bytes of shared memory"):
        b.compile(simt=True)


def test_shared_arrays_are_padded_on_metal():
    b = Rig("metal")
    with b.parallel(0, 64) as (i,):
        for length in (8189, 1, 1):
            b.put(shared(length), i, i)
    with pytest.raises(TaichiCompilationError, match="32800 bytes of shared memory"):
        b.compile(simt=True)
