"""The stages `dependences`, `ownership`, `split`, `ordering` and `reductions`, on IR text."""

import pytest
from ir_text import after, assert_matches, ir, listing, run

import lanewise as ti

# dependences


def test_a_reduction_that_is_spelt_as_an_assignment_becomes_an_atomic():
    """The read of the total is now dead, and `prune` comes next."""
    before = """
        field x: i32[64]
        field total: i32[]
        parallel %i in 0, 64
          %x: i32 = read x %i, 0
          %old: i32 = read total 0
          %new: i32 = add %old, %x
          write total 0, %new
    """
    program, warnings = run("dependences", before)
    assert not warnings
    assert listing(program) == ir("""
        parallel %i in 0, 64
          %x: i32 = read x %i, 0
          %old: i32 = read total 0
          %new: i32 = add %old, %x
          %_: i32 = update add total 0, %x
    """)


def copying(distance):
    return f"""
        field x: i32[128]
        parallel %i in 0, 64
          %x: i32 = read x %i, 0
          %other: i32 = add %i, {distance}
          write x %other, 0, %x
    """


def test_a_loop_with_a_dependence_runs_in_order_with_a_warning():
    program, (warning,) = run("dependences", copying(1))
    assert "line 3 reads a cell that another iteration writes on line 5. It runs in order" in warning
    assert listing(program) == ir("""
        for %i in 0, 64
          %x: i32 = read x %i, 0
          %other: i32 = add %i, 1
          write x %other, 0, %x
    """)


def test_on_a_gpu_that_loop_stays_parallel_with_a_warning():
    program, (warning,) = run("dependences", copying(1), target="cuda")
    assert "It stays parallel, so its result may vary" in warning
    assert listing(program) == ir(copying(1))


def test_a_loop_whose_reads_and_writes_never_meet_stays_parallel():
    program, warnings = run("dependences", copying(64))
    assert (listing(program), warnings) == (ir(copying(64)), [])


SPIN_LOCK = """
    field lock: i32[]
    parallel %i in 0, 64
      loop
        %held: i32 = update exchange lock 0, 1
        %free: u1 = eq %held, 0
        if %free
          break
      write lock 0, 0
"""


def test_a_loop_that_waits_for_another_iteration_lets_it_run():
    program, _ = run("dependences", SPIN_LOCK)
    assert program.ops[0].attr.waits
    assert listing(program) == ir("""
        parallel %i in 0, 64
          loop
            %held: i32 = update exchange lock 0, 1
            %free: u1 = eq %held, 0
            if %free
              break
            pause
          write lock 0, 0
    """)


def test_a_wait_is_refused_where_there_is_no_promise_of_forward_progress():
    with pytest.raises(ti.TaichiSyntaxError, match="waits for another iteration, and metal does not promise"):
        after("dependences", SPIN_LOCK, target="metal")


# ownership


def test_an_update_of_a_cell_that_one_iteration_owns_is_not_atomic():
    before = """
        field x: i32[64]
        parallel %i in 0, 64
          %_: i32 = update add x %i, 0, 5
    """
    assert after("ownership", before) == ir("""
        parallel %i in 0, 64
          %old: i32 = read x %i, 0
          %new: i32 = add %old, 5
          write x %i, 0, %new
    """)


def test_an_update_stays_atomic_where_two_iterations_meet():
    text = """
        field x: i32[64]
        parallel %i in 0, 64
          %half: i32 = shr %i, 1
          %_: i32 = update add x %half, 0, 5
    """
    assert after("ownership", text) == ir(text)


# split


def bounded_by_a_field(written):
    return f"""
        field count, other: i32[]
        %count: i32 = read count 0
        parallel %i in 0, %count
          write {written} 0, %i
    """


def test_a_value_that_the_loop_may_change_gets_a_task_and_goes_through_memory():
    assert after("split", bounded_by_a_field("count")) == ir("""
        task 0: serial
          %count: i32 = read count 0
          write kept 0, %count
        task 1: range-for
          %kept: i32 = read kept 0
          parallel %i in 0, %kept
            write count 0, %i
    """)


def test_a_value_that_every_thread_can_compute_needs_no_task():
    assert after("split", bounded_by_a_field("other")) == ir(bounded_by_a_field("other"))


def test_a_variable_that_tasks_share_becomes_memory():
    before = """
        set $total 0
        parallel %i in 0, 64
          %_: i32 = update add total %i
        %total: i32 = get $total
        print '{}' %total
    """
    assert after("split", before) == ir("""
        task 0: serial
          write total 0, 0
        task 1: range-for
          parallel %i in 0, 64
            %_: i32 = update add total 0, %i
        task 2: serial
          %total: i32 = read total 0
          print '{}' %total
    """)


# ordering

#: The second of two iterations to arrive reads what the first has written.
HANDING_OVER = """
    field data: i32[2]
    field arrived, result: i32[]
    parallel %i in 0, 2
      write data %i, 0, 7
      %earlier: i32 = update add arrived 0, 1
      %last: u1 = eq %earlier, 1
      if %last
        %other: i32 = xor %i, 1
        %data: i32 = read data %other, 0
        write result 0, %data
"""


def test_an_atomic_that_publishes_other_memory_gets_fences():
    assert after("ordering", HANDING_OVER) == ir("""
        parallel %i in 0, 2
          write data %i, 0, 7
          fence device
          %earlier: i32 = update add arrived 0, 1
          fence device
          %last: u1 = eq %earlier, 1
          if %last
            %other: i32 = xor %i, 1
            %data: i32 = read data %other, 0
            write result 0, %data
    """)


def test_without_fences_the_accesses_are_atomics_in_a_chain_of_address_dependences():
    pattern = """
        parallel %i in 0, 2
          %zero: i32 = read zero 0
          ...
          %old: i32 = update exchange data %i, %at, 7
          %is_set: u1 = ne %old, 0
          %nothing: i32 = select %is_set, %zero, 0
          %joined: i32 = or %at, %nothing
          set $link %joined
          %after_write: i32 = get $link
          %earlier: i32 = update add arrived %after_write, 1
          ...
            %after_count: i32 = get $link
            %data: i32 = update load data %other, %after_count
            ...
    """
    assert_matches(after("ordering", HANDING_OVER, target="vulkan"), pattern)


def test_an_atomic_that_only_hands_out_slots_stays_relaxed():
    text = """
        field slots: i32[64]
        field count: i32[]
        parallel %i in 0, 64
          %slot: i32 = update add count 0, 1
          write slots %slot, 0, %i
    """
    assert after("ordering", text) == ir(text)


# reductions


def summing(dtype):
    return f"""
        field x: {dtype}[64]
        field sum: {dtype}[]
        parallel %i in 0, 64
          %x: {dtype} = read x %i, 0
          %old: {dtype} = update add sum 0, %x
    """


def test_a_reduction_gets_a_total_for_each_thread_and_one_atomic_for_each_block():
    assert after("reductions", summing("i32")) == ir("""
        set $total 0
        parallel %i in 0, 64
          %x: i32 = read x %i, 0
          %so_far: i32 = get $total
          %more: i32 = add %so_far, %x
          set $total %more
        %of_thread: i32 = get $total
        %of_block: i32 = block_reduce add %of_thread
        %any: u1 = ne %of_block, 0
        %thread: i32 = thread_id
        %first: u1 = eq %thread, 0
        %adds: u1 = and %any, %first
        if %adds
          %_: i32 = update add sum 0, %of_block
    """)


def test_a_gpu_sums_f32_in_f64_and_rounds_once_in_a_task_of_its_own():
    pattern = """
        task 0: range-for
          ...
          %of_block: f64 = block_reduce add %of_thread
          ...
            %_: f64 = update add sums 0, %of_block
            ...
        task 1: serial
          ...
            %rounded: f32 = cast %whole
            write sum 0, %rounded
    """
    assert_matches(after("reductions", summing("f32"), target="cuda"), pattern)


def test_an_atomic_whose_old_value_is_used_is_not_a_reduction():
    text = summing("i32") + "      write x %i, 0, %old"
    assert after("reductions", text) == ir(text)
