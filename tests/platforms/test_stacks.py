"""Kernels do not depend on the stack that a system or a program gives its threads."""

import os

import pytest
from other_machines import output_of

import lanewise as ti

DEEP = """
import threading

@ti.real_func
def descend(n: ti.i32) -> ti.i32:
    kept = ti.Vector([n] * 24)
    kept[n % 24] += 1
    return 0 if n == 0 else descend(n - 1) + kept[(n + 1) % 24] // n

@ti.kernel
def recurse(n: ti.i32) -> ti.i32:
    total = 0
    for _ in range(64):
        total += descend(n)
    return total

@ti.kernel
def share() -> ti.i32:
    total = 0
    ti.loop_config(block_dim=32)
    for i in range(64):
        table = ti.simt.block.SharedArray((56000,), ti.i32)
        table[i % 32 * 1750] = 1
        ti.simt.block.sync()
        total += table[(31 - i % 32) * 1750]
    return total

def run():
    ti.init(ti.cpu, cpu_max_num_threads=3)
    try:
        recurse(-1)
    except ti.TaichiRuntimeError as error:
        print("calls deep" in str(error), recurse(5000) // 64, share())
"""
IN_SMALL_THREAD = "threading.stack_size(160 << 10)\n(thread := threading.Thread(target=run)).start()\nthread.join()"


def test_recursion_and_shared_arrays_in_a_thread_with_a_small_stack(tmp_path):
    assert output_of(tmp_path, DEEP + IN_SMALL_THREAD) == "True 5000 64"


@pytest.mark.skipif(os.name != "posix", reason="Windows has no ulimit")
@pytest.mark.parametrize("size", ["unlimited", "512"])
def test_recursion_and_shared_arrays_under_any_limit_on_the_stack(tmp_path, size):
    assert output_of(tmp_path, DEEP + "run()", f"-s {size}") == "True 5000 64"


def test_local_arrays_that_no_stack_can_hold_are_refused():
    ti.init(ti.cpu)

    @ti.kernel
    def run(k: ti.i32) -> ti.f64:
        total = ti.f64(0)
        ti.loop_config(block_dim=1024)
        for i in range(1024):
            own = ti.Vector.zero(ti.f64, 1100)
            own[(i + k) % 1100] = 1
            ti.simt.block.sync()
            total += own[k]
        return total

    with pytest.raises(ti.TaichiRuntimeError, match="local arrays of run take"):
        run(1)
