"""The stages `contract`, `choices`, `offer`, `sort`, `refill` and `jam`, on IR text."""

import pytest
from ir_text import after, ir, run

from lanewise._ir.nodes import Choice

SUMS = """
    field x: f32[4]
    %a: f32 = read x 0, 0
    %b: f32 = read x 1, 0
    %once: f32 = mul %a, %b
    %twice: f32 = mul %a, %a
    %c: f32 = sub %twice, %once
    %d: f32 = add %twice, %c
    write x 2, 0, %d
"""
NEIGHBOURS = """
    buffer x, out: f32[4096]
    buffer counts: i32[64]
    parallel %p in 0, 4096
      %x: f32 = load x %p, 1
      %cell: i32 = cast %x
      %n: i32 = load counts %cell, 1
      for %k in 0, %n
        %at: i32 = add %cell, %k
        %y: f32 = load x %at, 1
        store out %p, 1, %y
"""
SHARED = """
    buffer x, out: f32[1048576]
    parallel %p in 0, 1048576
      for %k in 0, 9
        %y: f32 = load x %k, 1
        store out %p, 1, %y
"""


def test_a_product_with_one_use_joins_its_sum_and_on_a_gpu_any_does():
    assert after("contract", SUMS) == ir("""
        %a: f32 = read x 0, 0
        %b: f32 = read x 1, 0
        %twice: f32 = mul %a, %a
        %minus: f32 = neg %b
        %c: f32 = muladd %a, %minus, %twice
        %d: f32 = add %twice, %c
        write x 2, 0, %d
    """)
    assert after("contract", SUMS, target="cuda").count("muladd") == 2
    assert after("contract", SUMS, fast_math=False) == after("contract", SUMS, target="metal") == ir(SUMS)


def test_each_task_gets_its_number_and_its_choice():
    (task,) = run("choices", SUMS, choice=Choice(lanes=4))[0].tasks
    assert (task.number, task.choice.lanes) == (0, 4)


def test_what_is_offered_follows_the_loop_and_the_target():
    assert run("offer", NEIGHBOURS)[1] == ["sorted 4096", "lanes 16", "refills 64", "lanes 1"]
    assert run("offer", NEIGHBOURS, target="cuda")[1] == ["sorted 4096", "refills 8", "block_size 64"]
    assert run("offer", SHARED, target="vulkan")[1] == ["jam (1, 4)", "block_size 64"]
    assert run("offer", NEIGHBOURS, autotune=False)[1] == run("offer", NEIGHBOURS, cpu_max_num_threads=1)[1] == []


@pytest.mark.parametrize("gpu", ["cuda", "vulkan"])
def test_a_sorted_loop_reads_its_index_from_an_order_that_five_tasks_make(gpu):
    choice = Choice(sorted=4096)
    for text in (after("sort", NEIGHBOURS, choice=choice), after("sort", NEIGHBOURS, target=gpu, choice=choice)):
        *sorting, loop = text.split("task ")[1:]
        assert len(sorting) == 5 and "load x" in sorting[1] and "load order" in loop
    assert after("sort", NEIGHBOURS) == ir(NEIGHBOURS)


@pytest.mark.parametrize("gpu", ["cuda"])
def test_a_refilled_loop_has_a_subgroup_for_each_stretch(gpu):
    assert after("refill", NEIGHBOURS, choice=Choice(refills=4, lanes=8)).startswith(ir("parallel %0 in 0, 1024"))
    assert "subgroup_scan" in after("refill", NEIGHBOURS, target=gpu, choice=Choice(refills=4))


@pytest.mark.parametrize("gpu", ["cuda", "vulkan"])
def test_jammed_iterations_make_a_shared_load_once(gpu):
    text = after("jam", SHARED, target=gpu, choice=Choice(jam=(1, 4)))
    assert (text.count("load x"), text.count("store out")) == (1, 4) and "0, 262144" in text
