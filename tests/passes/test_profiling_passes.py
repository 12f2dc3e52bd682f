"""The stage that adds the profiler's counters, on IR text."""

import pytest
from ir_text import after, ir, run

BRANCHING = """
    buffer x, y: f32[4096]
    parallel %i in 0, 4096
      %x: f32 = load x %i, 1
      %positive: u1 = lt 0.0, %x
      if %positive
        %square: f32 = mul %x, %x
        %cube: f32 = mul %square, %x
        store y %i, 1, %cube
"""


@pytest.fixture(params=["cuda", "vulkan"])
def gpu(request):
    return request.param


def test_nothing_is_counted_without_the_profiler(gpu):
    assert after("meter", BRANCHING, target=gpu) == after("meter", BRANCHING) == ir(BRANCHING)
    assert run("meter", BRANCHING, target=gpu)[0].meter is None


def test_the_cpu_gets_a_meter_and_leaves_the_counting_to_its_printer():
    assert after("meter", BRANCHING, kernel_profiler=True) == ir(BRANCHING)
    assert run("meter", BRANCHING, kernel_profiler=True)[0].meter.size == 40


def test_a_gpu_asks_which_lanes_are_on_only_where_they_may_differ_and_reports_after_the_loop(gpu):
    loop, _, rest = after("meter", BRANCHING, target=gpu, kernel_profiler=True).partition("\nif ")
    outside, inside = loop.split("\n  if ")
    assert [part.count("ballot") for part in (outside, inside)] == [0, 1]
    assert [part.count("atomic add meter") for part in (loop, rest)] == [0, 6]


def test_a_gpu_counts_nothing_where_iterations_wait_for_each_other():
    waiting = BRANCHING.replace("0, 4096", "0, 4096 [waits]")
    assert after("meter", waiting, target="cuda", kernel_profiler=True) == ir(waiting)
