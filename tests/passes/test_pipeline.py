"""What the passes make of a kernel, seen through ti.inspect, and the options that switch them."""

import re

import numpy as np
import pytest

import lanewise as ti

array = ti.types.ndarray()


def tasks(kernel, *args, **options):
    return re.findall(r"^task \d+: ([^,]+),", ti.inspect(kernel, *args, **options).ir, re.MULTILINE)


def loop_body(kernel, *args):
    return "\n".join(line for line in ti.inspect(kernel, *args).ir.splitlines() if line.startswith("    "))


def test_a_bound_that_is_only_read_needs_no_task_of_its_own():
    ti.init(ti.cpu)
    x, count = ti.field(ti.i32, 64), ti.field(ti.i32, ())

    @ti.kernel
    def reads(extra: ti.i32):
        for i in range(count[None] + extra):
            x[i] = i

    @ti.kernel
    def changes():
        for i in range(count[None]):
            count[None] = i

    assert (tasks(reads, 1), tasks(changes)) == (["range-for"], ["serial", "range-for"])


@pytest.mark.parametrize("dtype", [ti.u8, ti.i32, ti.i64], ids=str)
def test_a_short_loop_is_written_out_and_may_guard_an_index_that_is_out_of_range(arch, dtype):
    values = np.arange(40, dtype=np.int32).reshape(10, 4)
    x, steps = ti.field(ti.i32, (10, 4)), ti.field(dtype, 4)
    x.from_numpy(values)
    steps.from_numpy(np.array([1, 20, 100, 200], np.int32))

    @ti.kernel
    def run(first: ti.i32):
        for i in range(10):
            weights = ti.Vector([i + k for k in range(20)])
            for k in range(4):
                if k >= first:
                    earlier = x[i, k - 1]
                    if i % 2:
                        earlier += ti.i32(steps[k - 1]) * weights[k - 1]
                    x[i, k] += earlier

    run(1)
    for i, k in np.ndindex(10, 3):
        values[i, k + 1] += values[i, k] + i % 2 * [1, 20, 100][k] * (i + k)
    np.testing.assert_array_equal(x.to_numpy(), values)
    assert " for " not in loop_body(run, 1)


def test_an_update_is_atomic_only_where_iterations_can_meet():
    ti.init(ti.cpu)
    x = ti.field(ti.i32, (64, 64))

    @ti.kernel
    def run(rows: ti.template(), shift: ti.i32):
        for i in range(32):
            for j in range(8):
                x[i + shift, j] += 1
                x[i + shift + rows, j + 1] += 1

    assert "atomic" not in loop_body(run, 0, 1)
    assert "atomic" in loop_body(run, 1, 1)


@pytest.mark.parametrize("stages", [{}, {"subgroup_reduction": False}, {"make_thread_local": False}])
def test_each_stage_of_a_reduction_can_be_switched_off(init, stages):
    init(**stages)
    results = ti.field(ti.i32, 6)

    @ti.kernel
    def run(values: array, last: ti.i32) -> ti.f32:
        total = 0.0
        for i in values:
            total += values[i] & 3
            results[last] += values[i]
        return total

    @ti.kernel
    def extremes(values: array) -> ti.types.vector(5, ti.i32):
        low, high, every, some, odd = 2**31 - 1, -(2**31), -1, 0, 0
        for i in values:
            ti.atomic_min(low, values[i])
            ti.atomic_max(high, values[i])
            every &= values[i] | 12
            some |= values[i] & 0x5555
            odd ^= values[i]
        return [low, high, every, some, odd]

    values = np.random.default_rng(0).integers(-999, 9999, 5003, dtype=np.int32)
    assert run(values, 5) == (values & 3).sum()
    assert results.to_numpy().tolist() == [0, 0, 0, 0, 0, values.sum()]
    folded = [np.bitwise_and.reduce(values | 12), np.bitwise_or.reduce(values & 0x5555), np.bitwise_xor.reduce(values)]
    assert extremes(values).to_list() == [values.min(), values.max(), *folded]
    assert ("$total" in loop_body(extremes, values)) == ("make_thread_local" not in stages)
    assert ("block_reduce" in ti.inspect(extremes, values).ir) == (not stages)


def test_a_result_survives_the_collection_that_follows_it(arch):
    x = ti.field(ti.i32)
    node = ti.root.pointer(ti.i, 4)
    node.place(x)

    @ti.kernel
    def run() -> (ti.i32, ti.i32, ti.i32, ti.i32):
        ti.deactivate(node, 1)
        return 11, 12, 13, 14

    x[1] = 5
    assert run() == [11, 12, 13, 14]


def test_a_struct_for_lists_blocks_first_and_a_deactivation_collects_afterwards():
    ti.init(ti.cpu)
    node = ti.root.pointer(ti.i, 4)
    node.dense(ti.i, 4).place(ti.field(ti.i32))

    @ti.kernel
    def run():
        for block in node:
            ti.deactivate(node, block)

    kinds = [kind.split(" (")[0] for kind in tasks(run)]
    assert list(dict.fromkeys(kinds)) == ["list generation", "struct-for", "collection"]


@pytest.mark.parametrize(
    "arch_name, source, assembly", [("cpu", "define void @launch", "launch"), ("cuda", "__global__", ".entry")]
)
def test_inspect_needs_no_device(arch_name, source, assembly):
    if arch_name == "cuda":
        pytest.importorskip("cuda.bindings")
    ti.init(ti.cpu)

    @ti.kernel
    def run(values: array):
        for i in values:
            values[i] *= 2

    values = np.ones(4, np.float32)
    report = ti.inspect(run, values, arch=getattr(ti, arch_name))
    assert "task 0: range-for" in report.ir and source in report.source and assembly in report.assembly
    assert values.tolist() == [1] * 4
