"""Views, atomics, bindings and transfers on wgpu."""

import functools
import gc
import itertools
import weakref

import numpy as np
import pytest
from webgpu_rig import PROFILES, Rig, open_vulkan

from lanewise._devices.webgpu.pacing import Cost
from lanewise._errors import TaichiCompilationError, TaichiRuntimeError
from lanewise._ir.dtypes import ALL, f32, f64, i8, i32, i64, u1, u8, u16, u32, u64
from lanewise._ir.nodes import Address, Buffer, Task
from lanewise._ir.operations import OPERATIONS


def argument(b, dtype=i32):
    b.params.append(Buffer("argument", 0, "argument"))
    return Address(b.params[-1], dtype, b.params[-1])


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("dtype", [dtype for dtype in ALL if dtype is not u1], ids=str)
def test_contended_atomics(dtype, profile):
    b = Rig(profile)
    b.needs(dtype)
    operators = ["add", "mul", "min", "max"] + ["and", "or", "xor"] * dtype.is_int
    operators = [operator for operator in operators if (operator, dtype) not in b.capabilities.missing_atomics]
    choices = [-1, 1] if dtype.is_float else [-3, 1, 5, dtype.high]
    values = [dtype(choices[pick]) for pick in np.random.default_rng(0).integers(len(choices), size=1500)]
    source = b.array(np.array(values, dtype.numpy))
    targets = {operator: b.array(np.ones(3, dtype.numpy)) for operator in operators}
    with b.parallel(0, len(values)) as (i,):
        for operator, target in targets.items():
            b.atomic(operator, target, b.op("rem", i, 3), b.true, b.load(source, i))
    b.run()
    for operator, target in targets.items():
        fold = OPERATIONS[operator].fold
        assert b.fetch(target).tolist() == [dtype(functools.reduce(fold, values[cell::3], 1)) for cell in range(3)]


@pytest.mark.parametrize("dtype", [u8, i32, f32, u64], ids=str)
def test_one_thread_wins_each_compare_and_swap(dtype):
    b = Rig()
    if ("cas", dtype) in b.capabilities.missing_atomics:
        pytest.skip("no 64-bit atomics")
    cells, wins = b.zeros(5, dtype), b.zeros(5)
    with b.parallel(0, 1000) as (i,):
        cell = b.op("rem", i, 5)
        old = b.atomic("cas", cells, cell, b.true, b.const(dtype, 0), b.cast(b.add(cell, 1), dtype))
        b.atomic("add", wins, cell, b.op("eq", old, 0), b.int(1))
    b.run()
    assert b.fetch(cells).tolist() == [1, 2, 3, 4, 5]
    assert b.fetch(wins).tolist() == [1] * 5


def test_the_old_value_of_a_split_atomic_is_refused():
    b = Rig("metal")
    cell = b.zeros(2, i64)
    b.put(cell, b.int(1), b.atomic("add", cell, b.int(0), b.true, b.const(i64, 1)))
    with pytest.raises(TaichiCompilationError, match="metal has no i64 atomic add that gives the old value"):
        b.compile()


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("one_owner", [False, True])
def test_one_buffer_of_many_types(one_owner, profile):
    b = Rig(profile)
    record = np.dtype([("a", "i8"), ("b", "f4"), ("c", "u2"), ("d", "i1"), ("e", "?")])
    buffer = b.zeros(100 * record.itemsize, u8)
    with b.parallel(0, 100) as (i,):
        for name, dtype in zip(record.names, (i64, f32, u16, i8, u1)):
            address = Address(buffer.buffer, dtype, None if one_owner else name)
            index = b.add(b.mul(i, record.itemsize // dtype.size), record.fields[name][1] // dtype.size)
            b.put(address, index, b.cast(b.add(i, -50), dtype))
            if dtype is not u1:
                b.atomic("add", address, index, b.true, b.load(address, index))
    b.run()
    found = b.fetch(buffer).view(record)
    for name in record.names:
        np.testing.assert_array_equal(found[name], (2 * (np.arange(100) - 50)).astype(record[name]))


def test_accesses_out_of_range_harm_nothing_else():
    b = Rig()
    target, other = b.zeros(16), b.zeros(16)
    with b.parallel(-1000, 1000) as (i,):
        b.put(target, b.mul(i, 100_003), b.add(b.load(other, i), 1))
    b.run()
    assert not b.fetch(other).any()


def test_more_buffers_than_bindings():
    first = Rig("minimal")
    arrays = [first.array(np.full(5, number, np.int32)) for number in range(40)]
    first.put(arrays[0], first.int(0), first.add(first.load(arrays[0], first.int(0)), 1000))
    earlier = first.compile()
    earlier()
    first.region = []
    with first.parallel(0, 5) as (i,):
        for source, target in itertools.pairwise(arrays):
            first.atomic("add", target, i, first.true, first.load(source, i))
    first.run()
    earlier()  # its buffer has moved
    assert first.fetch(arrays[0]).tolist() == [2000, 0, 0, 0, 0]
    assert first.fetch(arrays[-1]).tolist() == [1780] + [780] * 4


def test_more_large_buffers_than_bindings_is_an_error():
    b = Rig("minimal")
    for _ in range(9):
        buffer = Buffer("large", 100 << 20)
        b.memories[buffer] = b.device.allocate(buffer.size)
        b.put(Address(buffer, i32, buffer), b.int(0), b.int(1))
    with pytest.raises(TaichiRuntimeError, match="8 bindings"):
        b.compile()


def test_an_allocation_over_the_limit_is_an_error():
    device = open_vulkan()
    with pytest.raises(TaichiRuntimeError, match="over the limit"):
        device.allocate(device.target.capabilities.max_buffer_size + 1)


def test_two_arguments_may_be_one_array():
    b = Rig()
    data, other = b.zeros(2), b.zeros(2)
    first, second = argument(b), argument(b)
    b.put(first, b.int(0), b.int(7))
    b.put(first, b.int(1), b.add(b.load(second, b.int(0)), 1))
    launch = b.compile()
    launch(b.memories[data.buffer].handle, b.memories[other.buffer].handle)
    assert b.fetch(data).tolist() == [7, 1]
    launch(b.memories[other.buffer].handle, b.memories[other.buffer].handle)
    assert b.fetch(other).tolist() == [7, 8]


def test_a_launch_does_not_keep_its_arrays():
    b = Rig()
    b.put(argument(b), b.int(0), b.int(7))
    launch, memory = b.compile(), b.device.allocate(4)
    gc.disable()
    try:
        launch(memory.handle)
        buffer = weakref.ref(memory.handle.slab.buffer)
        del memory
        assert buffer() is None
        assert not any(binding.bound for binding in b.device._queue.launchers)
    finally:
        gc.enable()


@pytest.mark.parametrize("count", [3, 100])
def test_parameters(count):
    b = Rig()
    dtypes = [dtype for dtype in (i32, f64, u32, i64, f32, u64) if dtype in b.capabilities.dtypes]
    out = b.zeros(count, i64)
    for position in range(count):
        value = b.cast(b.param(dtypes[position % len(dtypes)]), i64)
        b.atomic("add", out, b.int(position), b.true, value)
    launch = b.compile()
    for factor in (1, 10, 100):
        launch(*[param.dtype(factor * position) for position, param in enumerate(b.params)])
    assert b.fetch(out).tolist() == [111 * position for position in range(count)]


def test_transfers_at_any_byte():
    rng, size = np.random.default_rng(0), 9001
    memory, model = open_vulkan().allocate(size), np.zeros(size, np.uint8)
    for _ in range(100):
        start = int(rng.choice([0, 1, 2, 3, 4090, 4095, 8995]))
        data = rng.integers(256, size=min(int(rng.choice([0, 1, 2, 3, 6, 5000])), size - start), dtype=np.uint8)
        if rng.random() < 0.5:
            memory.write(start, data)
            model[start : start + len(data)] = data
        else:
            memory.read(start, data)
            np.testing.assert_array_equal(data, model[start : start + len(data)])


def test_a_transfer_larger_than_the_staging_buffer():
    data = np.random.default_rng(0).integers(256, size=(33 << 20) + 5, dtype=np.uint8)
    memory, found = open_vulkan().allocate(len(data) + 1), np.empty_like(data)
    memory.write(1, data)
    memory.read(1, found)
    assert np.array_equal(found, data)


def test_writes_and_launches_keep_their_order():
    b = Rig()
    cell, total = b.zeros(1), b.zeros(1)
    b.atomic("add", total, b.int(0), b.true, b.load(cell, b.int(0)))
    launch = b.compile()
    for value in range(200):
        b.memories[cell.buffer].write(0, np.array([value], np.int32).view(np.uint8))
        for _ in range(value % 3 * 40):
            launch()
    assert b.fetch(total)[0] == sum(value * (value % 3 * 40) for value in range(200))


def test_a_list_is_refreshed_only_after_a_task_that_dirties_it():
    b = Rig()
    counts = b.zeros(3)

    def load(*marks):
        tasks = []
        for cell, mark in marks:
            with b.inside([]) as body:
                b.atomic("add", counts, b.int(cell), b.true, b.int(1))
            tasks.append(Task("test", body, **mark))
        return b.launcher(tasks)

    visit = load((0, {"refreshes": b.tree.root}), (1, {"refreshes": b.tree.root}), (2, {}))
    change = load((2, {"dirties": frozenset({b.tree.root})}))
    for launch in (visit, visit, change, visit, visit):
        launch()
    assert b.fetch(counts).tolist() == [2, 2, 5]


def test_a_dispatch_that_wgpu_refuses_is_an_error():
    gpu = open_vulkan().gpu
    pipeline = gpu.pipeline("@compute @workgroup_size(1) fn main() {}", (), 0)
    gpu.dispatch(pipeline, gpu.bind_group(pipeline, []), b"", 2**32 - 1, Cost())
    with pytest.raises(TaichiRuntimeError, match="refused a launch"):
        gpu.synchronize()
