"""The CPU's own stages, on IR text. The processor has AVX2, and so 8 lanes."""

import pytest
from ir_text import after, assert_matches, ir, launch_after, run

import lanewise as ti

# lane_axis


def filling(axes, options=""):
    """Memory runs along %j."""
    return f"""
        buffer b: f32[4096]
        parallel {axes} in 0, 64, 0, 64{options}
          %row: i32 = mul %i, 64
          %index: i32 = add %row, %j
          store b %index, 1, 1.0
    """


def test_loops_are_interchanged_so_that_memory_runs_along_the_last_axis():
    assert after("lane_axis", filling("%j, %i")) == ir(filling("%i, %j"))
    assert after("lane_axis", filling("%i, %j")) == ir(filling("%i, %j"))


def test_a_loop_with_one_thread_keeps_the_order_that_it_was_promised():
    assert after("lane_axis", filling("%j, %i", " [threads=1]")) == ir(filling("%j, %i"))


# lanes


def test_a_loop_gets_a_vector_of_lanes_along_its_last_axis():
    assert launch_after("lanes", filling("%i, %j")) == "8 lanes as a tile of 1x8, on up to all threads"


def test_a_loop_whose_lanes_would_each_walk_along_a_row_is_not_vectorised():
    """Every access would scatter, and LLVM can vectorise the inner loop instead."""
    text = """
        buffer b: f32[4096]
        parallel %i in 0, 64
          %row: i32 = mul %i, 64
          for %j in 0, 64
            %index: i32 = add %row, %j
            store b %index, 1, 1.0
    """
    assert launch_after("lanes", text) == "one iteration at a time, on up to all threads"


# subgroups


def test_a_block_becomes_a_loop_over_its_subgroups():
    before = """
        buffer b: i32[256]
        parallel %i in 0, 256 [block_dim=64]
          %thread: i32 = thread_id
          store b %i, 1, %thread
    """
    assert after("subgroups", before) == ir("""
        parallel %block, %lane in 0, 4, 0, 32
          for %subgroup in 0, 2
            %first: i32 = mul %subgroup, 32
            %thread: i32 = add %first, %lane
            %start: i32 = mul %block, 64
            %i: i32 = add %start, %thread
            if 1
              store b %i, 1, %thread
    """)


def test_a_barrier_cuts_that_loop_in_two_and_what_lives_across_it_is_kept_for_each_subgroup():
    before = """
        buffer b: i32[256]
        parallel %i in 0, 256 [block_dim=64]
          %value: i32 = load b %i, 1
          barrier
          %mirrored: i32 = xor %i, 63
          store b %mirrored, 1, %value
    """
    pattern = """
        parallel %block, %lane in 0, 4, 0, 32
          ...
          for %before in 0, 2
            ...
              %value: i32 = load b %i, 1
              store kept %before, 1, %value
          for %after in 0, 2
            ...
              %kept: i32 = load kept %after, 1
              %mirrored: i32 = xor %same_i, 63
              store b %mirrored, 1, %kept
    """
    assert_matches(after("subgroups", before), pattern)


def test_a_loop_without_simt_operations_has_no_blocks():
    assert after("subgroups", filling("%i, %j", " [block_dim=64]")) == ir(filling("%i, %j"))


def test_a_barrier_in_a_function_is_refused_since_the_cut_cannot_reach_it():
    text = """
        parallel %i in 0, 64
          %_: void = call meet
        function meet()
          barrier
          return
    """
    with pytest.raises(ti.TaichiSyntaxError, match="meet has SIMT operations"):
        after("subgroups", text)


# hoist_loads


def searching(first="", last=""):
    return f"""
        buffer lengths: i32[64]
        buffer starts: i32[64]
        buffer out: i32[4096]
        parallel %i in 0, 64
          %length: i32 = load lengths %i, 1
          for %j in 0, %length{first}
            %other: i32 = xor %i, 7
            %start: i32 = load starts %other, 1
            store out %start, 1, %j{last}
    """


def test_a_gather_that_a_loop_does_not_change_is_made_before_it_by_the_lanes_that_enter():
    assert after("hoist_loads", searching(), cpu_lanes=8) == ir("""
        parallel %i in 0, 64
          %length: i32 = load lengths %i, 1
          %runs: u1 = lt 0, %length
          if %runs
            %other: i32 = xor %i, 7
            %start: i32 = load starts %other, 1
            for %j in 0, %length
              store out %start, 1, %j
    """)


@pytest.mark.parametrize(
    "text",
    [
        searching(first="\n            %ends: u1 = eq %i, 3\n            if %ends\n              break"),
        searching(last="\n            store starts %i, 1, %j"),
    ],
    ids=["after an exit", "written"],
)
def test_a_load_that_may_not_run_or_may_change_stays_in_its_loop(text):
    assert after("hoist_loads", text, cpu_lanes=8) == ir(text)


# load_ahead


def walking(low=-64, high=4096, row=64):
    return f"""
        field rows: i32[4096]
        buffer lengths: i32[64]
        parallel %i in 0, 64
          %row: i32 = mul %i, {row}
          for %j in 0, 9
            %cell: i32 = add %row, %j
            %raised: i32 = max %cell, {low}
            %index: i32 = min %raised, {high}
            %value: i32 = load rows %index, 1
            store lengths %i, 1, %value
    """


def test_every_fourth_iteration_loads_four_elements_of_a_lanes_row():
    pattern = """
        parallel %i in 0, 64
        ...
          for %j in 0, 9
        ...
            %phase: i32 = and %j, 3
            %is_due: u1 = eq %phase, 0
            if %is_due
              %first: i32 = load rows %index, 1
        ...
              %end: i32 = add %index, 3
              %last: i32 = load rows %end, 1
        ...
    """
    assert_matches(after("load_ahead", walking(), cpu_lanes=8), pattern)


@pytest.mark.parametrize("text", [walking(low=0), walking(high=4095), walking(row=1)], ids=["low", "high", "near"])
def test_a_row_that_is_clamped_within_its_field_or_needs_no_gather_is_not_loaded_ahead(text):
    assert after("load_ahead", text, cpu_lanes=8) == ir(text)


# hoist_guards


def test_a_parallel_loop_tests_its_whole_range_once_and_gets_a_body_without_guards():
    before = """
        param @n: u32
        buffer b: f32[1000]
        parallel %i in 0, 100
          %u: u32 = cast %i
          %inside: u1 = lt %u, @n
          store b %i, %inside, 1.0
    """
    assert after("hoist_guards", before) == ir("""
        %first_inside: u1 = lt 0, @n
        %last_inside: u1 = lt 99, @n
        %all_inside: u1 = and %first_inside, %last_inside
        parallel %i in 0, 100
          if %all_inside
            store b %i, 1, 1.0
          else
            %u: u32 = cast %i
            %inside: u1 = lt %u, @n
            store b %i, %inside, 1.0
    """)


def test_a_guard_that_is_not_linear_in_the_index_is_not_hoisted():
    text = """
        param @n: u32
        buffer b: f32[1000]
        parallel %i in 0, 100
          %j: i32 = xor %i, 31
          %u: u32 = cast %j
          %inside: u1 = lt %u, @n
          store b %j, %inside, 1.0
    """
    assert after("hoist_guards", text) == ir(text)


# schedule

HISTOGRAM = """
    buffer keys, bins: i32[4096]
    parallel %i in 0, 4096
      %key: i32 = load keys %i, 1
      %old: i32 = atomic add bins %key, 1, 1
"""


def test_each_thread_gets_a_private_copy_of_what_a_loop_only_adds_to():
    (task,) = run("schedule", HISTOGRAM)[0].tasks
    assert [copy.buffer.name for copy in task.private_copies] == ["bins"]


def test_there_is_no_private_copy_if_the_old_value_is_used():
    (task,) = run("schedule", HISTOGRAM + "      store keys %i, 1, %old")[0].tasks
    assert not task.private_copies
