"""The stages of CUDA and of WebGPU, on IR text."""

import pytest
from ir_text import after, assert_matches, ir, launch_after, run


@pytest.fixture(params=["cuda", "vulkan"])
def gpu(request):
    return request.param


def copying(iterations, options=""):
    return f"""
        buffer x, y: f32[{iterations}]
        parallel %i in 0, {iterations}{options}
          %x: f32 = load x %i, 1
          store y %i, 1, %x
    """


# blocks


def test_a_loop_gets_the_block_size_that_it_asks_for(gpu):
    assert launch_after("blocks", copying(4096, " [block_dim=64]"), target=gpu).endswith("blocks of 64 threads")


def test_cuda_gives_a_long_loop_larger_blocks():
    assert launch_after("blocks", copying(4096), target="cuda").endswith("blocks of 128 threads")
    assert launch_after("blocks", copying(1 << 20), target="cuda").endswith("blocks of 256 threads")


def test_a_block_size_that_is_only_a_hint_gives_way_to_what_is_safe():
    hinted, with_barrier = copying(4096, " [block_dim=512]"), "parallel %i in 0, 4096 [block_dim=512]\n  barrier"
    assert launch_after("blocks", hinted, target="metal").endswith("blocks of 256 threads")
    assert launch_after("blocks", with_barrier, target="metal").endswith("blocks of 512 threads")


def test_serial_code_gets_no_blocks(gpu):
    assert launch_after("blocks", "buffer x: f32[1]\nstore x 0, 1, 1.0", target=gpu) == "one thread"


# barriers


def meeting(iterations, at="barrier"):
    return f"""
        buffer x, y: f32[128]
        parallel %i in 0, {iterations} [block_dim=64]
          %x: f32 = load x %i, 1
          {at}
          store y %i, 1, %x
    """


def test_threads_with_no_iteration_reach_the_barrier_and_touch_no_memory():
    assert after("barriers", meeting(100), target="cuda") == ir("""
        parallel %i in 0, 100
          %here: u1 = has_iteration
          %x: f32 = load x %i, %here
          barrier
          if %here
            store y %i, 1, %x
    """)


def test_on_webgpu_a_fence_is_a_barrier_too_and_any_thread_may_load():
    text = meeting(100, at="fence block")
    assert after("barriers", text, target="cuda") == ir(text)
    assert after("barriers", text, target="vulkan") == ir("""
        parallel %i in 0, 100
          %here: u1 = has_iteration
          %x: f32 = load x %i, 1
          fence block
          if %here
            store y %i, 1, %x
    """)


def test_a_loop_around_a_barrier_goes_on_while_any_thread_of_the_block_does(gpu):
    before = """
        buffer trips: i32[128]
        parallel %i in 0, 128 [block_dim=64]
          %trips: i32 = load trips %i, 1
          for %k in 0, %trips
            barrier
    """
    pattern = """
        parallel %i in 0, 128
          ...
          loop
            %looping: u1 = get $looping
            %k: i32 = get $counter
            %more: u1 = lt %k, %trips
            %here: u1 = and %looping, %more
            ...
            %anyone: u1 = block_any %here
            %nobody: u1 = xor %anyone, 1
            if %nobody
              break
            barrier
    """
    assert_matches(after("barriers", before, target=gpu), pattern)


def test_full_blocks_with_uniform_control_flow_reach_their_barriers_as_they_are(gpu):
    assert after("barriers", meeting(128), target=gpu) == ir(meeting(128))


# privatise


def histogram(iterations):
    return f"""
        buffer bins: i32[64]
        parallel %i in 0, {iterations} [block_dim=64]
          %key: i32 = and %i, 63
          %old: i32 = atomic add bins %key, 1, 1
    """


def test_each_block_counts_in_shared_memory_and_then_merges_its_copy(gpu):
    assert after("privatise", histogram(4096), target=gpu) == ir("""
        for %_ in 0, 1
          %cleared: i32 = thread_id
          store private %cleared, 1, 0
        barrier
        parallel %i in 0, 4096
          %key: i32 = and %i, 63
          %old: i32 = atomic add private %key, 1, 1
        barrier
        for %__ in 0, 1
          %merged: i32 = thread_id
          %count: i32 = load private %merged, 1
          %index: i64 = cast %merged
          %any: u1 = ne %count, 0
          %total: i32 = atomic add bins %index, %any, %count
    """)


def test_a_loop_that_is_too_short_to_pay_for_the_merge_is_not_privatised(gpu):
    assert after("privatise", histogram(128), target=gpu) == ir(histogram(128))


# coarsen


def test_a_thread_takes_four_neighbouring_cells_with_their_loads_first(gpu):
    assert after("coarsen", copying(4096), target=gpu) == ir("""
        parallel %group in 0, 1024
          if 1
            %i0: i32 = mul %group, 4
            %i1: i32 = add %i0, 1
            %i2: i32 = add %i0, 2
            %i3: i32 = add %i0, 3
            %x0: f32 = load x %i0, 1
            %x1: f32 = load x %i1, 1
            %x2: f32 = load x %i2, 1
            %x3: f32 = load x %i3, 1
            store y %i0, 1, %x0
            store y %i1, 1, %x1
            store y %i2, 1, %x2
            store y %i3, 1, %x3
    """)


def test_the_cells_that_are_left_over_run_one_by_one(gpu):
    pattern = """
        parallel %group in 0, 1025
          %whole: u1 = lt %group, 1024
          if %whole
            ...
          else
            %start: i32 = mul %group, 4
            %next: i32 = add %start, 4
            %stop: i32 = select %whole, %next, 4099
            for %i in %start, %stop
              %x: f32 = load x %i, 1
              store y %i, 1, %x
    """
    assert_matches(after("coarsen", copying(4099), target=gpu), pattern)


def test_a_gather_is_not_coarsened_since_it_cannot_be_vectorised(gpu):
    text = """
        buffer x, y: i32[4096]
        parallel %i in 0, 4096
          %j: i32 = load y %i, 1
          %x: i32 = load x %j, 1
          store y %i, 1, %x
    """
    assert after("coarsen", text, target=gpu) == ir(text)


def test_a_loop_that_asks_which_thread_it_is_on_is_not_coarsened(gpu):
    text = """
        buffer y: i32[4096]
        parallel %i in 0, 4096
          %thread: i32 = thread_id
          store y %i, 1, %thread
    """
    assert after("coarsen", text, target=gpu) == ir(text)


# coalesce


def test_a_loop_that_is_not_coarsened_keeps_its_stores(gpu):
    assert after("coalesce", copying(4096), target=gpu) == ir(copying(4096))


def test_lanes_swap_the_pieces_of_48_byte_records_unless_those_are_touched_again():
    def shuffles(last_line):
        stores = [f"%a{k}: i32 = add %at, {k}\n  store y %a{k}, 1, 0.5" for k in (1, 2)]
        lines = ["%at: i32 = mul %i, 3", "store y %at, 1, 0.5", *stores, last_line]
        text = "buffer x, y: f32[12288]\nparallel %i in 0, 4096\n  " + "\n  ".join(lines)
        result = after("coalesce", text, target="cuda", earlier=["coarsen"])
        return result.count("shuffle"), result.count("store y")

    assert shuffles("") == (13, 12)
    assert shuffles("%v: f32 = load y 0, 1\n  store x %i, 1, %v")[0] == 0


# tile


def moving_to(index):
    return f"""
        buffer x, y: f32[65536]
        parallel %i, %j in 0, 256, 0, 256
          %row: i32 = mul %i, 256
          %same: i32 = add %row, %j
          %column: i32 = mul %j, 256
          %transposed: i32 = add %column, %i
          %x: f32 = load x %same, 1
          store y {index}, 1, %x
    """


def test_a_transposition_is_tiled(gpu):
    assert after("tile", moving_to("%transposed"), target=gpu) == ir("""
        parallel %tile_i, %tile_j, %inner_i, %inner_j in 0, 8, 0, 32, 0, 32, 0, 8
          %top: i32 = mul %tile_i, 32
          %i: i32 = add %top, %inner_i
          %left: i32 = mul %tile_j, 8
          %j: i32 = add %left, %inner_j
          if 1
            %row: i32 = mul %i, 256
            %same: i32 = add %row, %j
            %column: i32 = mul %j, 256
            %transposed: i32 = add %column, %i
            %x: f32 = load x %same, 1
            store y %transposed, 1, %x
    """)


def test_a_copy_is_not_tiled_since_its_accesses_are_coalesced_already(gpu):
    assert after("tile", moving_to("%same"), target=gpu) == ir(moving_to("%same"))


# unroll


def scanning(begin):
    return f"""
        buffer x, y: f32[64]
        parallel %i in 0, 64
          for %k in {begin}, 34
            %x: f32 = load x %k, 1
            store y %i, 1, %x
    """


def test_a_serial_loop_is_unrolled_by_four_with_a_remainder_loop_so_that_its_loads_join(gpu):
    assert after("unroll", scanning(0), target=gpu) == ir("""
        parallel %i in 0, 64
          for %group in 0, 8
            %k0: i32 = mul %group, 4
            %x0: f32 = load x %k0, 1
            store y %i, 1, %x0
            %k1: i32 = add %k0, 1
            %x1: f32 = load x %k1, 1
            store y %i, 1, %x1
            %k2: i32 = add %k0, 2
            %x2: f32 = load x %k2, 1
            store y %i, 1, %x2
            %k3: i32 = add %k0, 3
            %x3: f32 = load x %k3, 1
            store y %i, 1, %x3
          for %k in 32, 34
            %x: f32 = load x %k, 1
            store y %i, 1, %x
    """)


def test_a_loop_that_starts_unaligned_is_not_unrolled(gpu):
    assert after("unroll", scanning(1), target=gpu) == ir(scanning(1))


# spread

SCATTER = """
    buffer cells, grid: i32[4096]
    parallel %p in 0, 4096
      %cell: i32 = load cells %p, 1
      %next: i32 = add %cell, 1
      %a: i32 = atomic add grid %cell, 1, 10
      %b: i32 = atomic add grid %next, 1, 20
"""


def test_two_lanes_swap_terms_so_that_each_atomic_instruction_adds_to_neighbouring_elements(gpu):
    """The pair adds at the first lane's cell, and then at the second's. A lane that is alone adds its own terms."""
    pattern = """
        parallel %p in 0, 4096
          %cell: i32 = load cells %p, 1
          ...
          %lane: i32 = lane_id
          %place: i32 = and %lane, 1
          %first: i32 = and %lane, -2
          ...
          %given: i32 = select %is_second, 10, 20
          %taken: i32 = shuffle %given, %partner
          ...
          %term0: i32 = select %second_of_pair, %taken, 10
          ...
          %term1: i32 = select %first_of_pair, %taken, 20
          %cell0: i32 = shuffle %cell, %first
          %second: i32 = add %first, 1
          %cell1: i32 = shuffle %cell, %second
          %spread0: i32 = add %cell0, %place
          %index0: i32 = select %both_here, %spread0, %cell
          ...
          %a: i32 = atomic add grid %index0, ..., %term0
          %spread1: i32 = add %cell1, %place
          %index1: i32 = select %both_here, %spread1, %next
          ...
          %b: i32 = atomic add grid %index1, ..., %term1
    """
    assert_matches(after("spread", SCATTER, target=gpu), pattern)


def test_a_lane_makes_its_own_writes_if_it_reads_that_memory_too(gpu):
    text = SCATTER + "      %seen: i32 = load grid %cell, 1"
    assert after("spread", text, target=gpu) == ir(text)


def test_nothing_is_spread_without_subgroups():
    assert after("spread", SCATTER, target="minimal") == ir(SCATTER)


# hoist_guards


def guarded(value):
    return f"""
        param @n: u32
        buffer b: i32[1000]
        parallel %i in 0, 100
          %value: i32 = {value}
          %u: u32 = cast %i
          %inside: u1 = lt %u, @n
          store b %i, %inside, %value
    """


def test_cuda_hoists_guards_out_of_a_parallel_loop():
    pattern = """
        ...
        %last_inside: u1 = lt 99, @n
        %all_inside: u1 = and %first_inside, %last_inside
        parallel %i in 0, 100
          if %all_inside
            %value: i32 = neg %i
            store b %i, 1, %value
          else
            ...
            store b %i, %inside, %same_value
    """
    assert_matches(after("hoist_guards", guarded("neg %i"), target="cuda"), pattern)


def test_a_loop_with_simt_operations_keeps_its_one_body():
    text = guarded("subgroup_reduce add %i")
    assert after("hoist_guards", text, target="cuda") == ir(text)


# vectorise


def pairs(stride, access):
    return f"""
        buffer x: f32[4096]
        parallel %i in 0, 64
          %first: i32 = mul %i, {stride}
          %second: i32 = add %first, 1
          {access.format("first")}
          {access.format("second")}
    """


LOAD, STORE = "%at_{0}: f32 = load x %{0}, 1", "store x %{}, 1, 0.0"


def vectors(result):
    """The lines of the accesses in each."""
    (task,) = result[0].tasks
    return {tuple(member.where.line for member in vector.members) for vector in task.wide.values()}


def test_aligned_loads_of_neighbouring_elements_become_one_vector(gpu):
    assert vectors(run("vectorise", pairs(2, LOAD), target=gpu)) == {(5, 6)}


def test_loads_that_may_be_unaligned_stay_scalar(gpu):
    assert not vectors(run("vectorise", pairs(3, LOAD), target=gpu))


def test_webgpu_does_not_vectorise_stores_outside_a_coarsened_loop():
    """A vector goes through another binding than its elements, and drivers assume that bindings do not alias."""
    assert vectors(run("vectorise", pairs(2, STORE), target="cuda")) == {(5, 6)}
    assert not vectors(run("vectorise", pairs(2, STORE), target="vulkan"))


# schedule


def test_cuda_launches_many_waves_of_blocks_but_only_one_if_iterations_wait_for_each_other():
    """A block that has yet to start could not be waited for."""
    assert "at most 32 x the resident blocks" in launch_after("schedule", copying(4096), target="cuda")
    assert "at most 1 x the resident blocks" in launch_after("schedule", copying(4096, " [waits]"), target="cuda")


def test_webgpu_launches_the_blocks_that_the_loop_needs_up_to_the_limit_of_a_dispatch():
    assert "at most 16 blocks of 256 threads" in launch_after("schedule", copying(4096), target="vulkan")
    assert "at most 65535 blocks of 256 threads" in launch_after("schedule", copying(1 << 28), target="vulkan")


def test_the_user_may_limit_the_grid(gpu):
    assert "at most 3 blocks" in launch_after("schedule", copying(4096), target=gpu, saturating_grid_dim=3)
