"""The stages `lower`, `support` and `guards`, on IR text. A guard is an unsigned `lt`, which tests both ends."""

import pytest
from ir_text import after, assert_matches, ir

import lanewise as ti

# lower


def test_coordinates_become_an_index_and_need_no_guard_if_they_are_in_range():
    before = """
        field x: f32x3[8, 16]
        parallel %i, %j in 0, 8, 0, 16
          write x %i, %j, 2, 1.0
    """
    assert after("lower", before) == ir("""
        parallel %i, %j in 0, 8, 0, 16
          %row: i32 = mul %i, 16
          %cell: i32 = add %row, %j
          %first: i32 = mul %cell, 3
          %index: i32 = add %first, 2
          store x %index, 1, 1.0
    """)


ARRAY_WRITE = """
    param @i: i32
    param @n: i32 0..1000
    array a: f32[@n]
    write a @i, 1.0
"""


def test_a_write_that_may_be_out_of_range_gets_a_guard_and_reports_when_it_is_dropped():
    pattern = """
        %i: u32 = cast @i
        %n: u32 = cast @n
        %inside: u1 = lt %i, %n
        store a @i, %inside, 1.0
        %outside: u1 = xor %inside, 1
        store status ..., %outside, ...
    """
    assert_matches(after("lower", ARRAY_WRITE), pattern)


def test_guards_can_be_switched_off():
    assert after("lower", ARRAY_WRITE, guards=False) == ir("store a @i, 1, 1.0")


GATHER = """
    field x, y: i32[64]
    parallel %i in 0, 64
      %j: i32 = read y %i, 0
      %x: i32 = read x %j, 0
      write y %i, 0, %x
"""


def test_an_indirect_read_is_clamped_to_the_field_and_the_slack_around_it():
    pattern = """
        parallel %i in 0, 64
          %j: i32 = load y %i, 1
          %above: i32 = max %j, -...
          %within: i32 = min %above, ...
          %x: i32 = load x %within, 1
          store y %i, 1, %x
    """
    assert_matches(after("lower", GATHER), pattern)


def test_a_read_needs_no_clamp_where_any_load_is_safe():
    assert after("lower", GATHER, target="vulkan") == ir("""
        parallel %i in 0, 64
          %j: i32 = load y %i, 1
          %x: i32 = load x %j, 1
          store y %i, 1, %x
    """)


def test_a_transcendental_operation_calls_the_library_only_where_the_device_has_none_that_will_do():
    before = """
        param @x: f32
        field y: f32[]
        %y: f32 = tanh @x
        write y 0, %y
    """
    pattern = """
        %call: void = call tanh @x
        %y: f32 = pick 0 %call
        store y 0, 1, %y
        function tanh(%x)
          ...
    """
    assert_matches(after("lower", before, target="metal"), pattern)
    assert after("lower", before, target="cuda") == ir("%y: f32 = tanh @x\nstore y 0, 1, %y")


# support

RECURSION = """
    %_: void = call again
    function again()
      %inner: void = call again
      return
"""


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("buffer b: f64[1]\nstore b 0, 1, 1.0", "has no f64"),
        ("buffer b: i64[1]\n%_: i64 = atomic max b 0, 1, 5", "has no atomic max on i64"),
        ("shared tile: f32[10000]\nstore tile 0, 1, 1.0", "take 40,000 bytes, and this metal device has 32,768"),
        ("fence device", "has no device fence"),
        (RECURSION, "again is recursive"),
    ],
    ids=["f64", "atomic", "shared memory", "fence", "recursion"],
)
def test_what_a_device_lacks_is_refused_there_and_passes_elsewhere(text, reason):
    with pytest.raises(ti.TaichiCompilationError, match=reason):
        after("support", text, target="metal")
    assert after("support", text, target="cuda") == ir(text)


def barrier_below(limit):
    return f"""
        parallel %i in 0, 256 [block_dim=64]
          %early: u1 = lt %i, {limit}
          if %early
            barrier
    """


def test_a_barrier_that_only_part_of_a_block_reaches_is_refused():
    with pytest.raises(ti.TaichiSyntaxError, match="differs between the threads of a block"):
        after("support", barrier_below(32))
    assert after("support", barrier_below(64)) == ir(barrier_below(64))


# guards


def storing_up_to(end):
    return f"""
        param @n, @m: i32 0..1000
        array a: f32[@n]
        parallel %i in 0, {end}
          %u: u32 = cast %i
          %n: u32 = cast @n
          %inside: u1 = lt %u, %n
          store a %i, %inside, 1.0
    """


def test_a_guard_that_the_bounds_of_its_loop_prove_is_removed():
    assert after("guards", storing_up_to("@n")) == ir("""
        parallel %i in 0, @n
          store a %i, 1, 1.0
    """)


def test_a_guard_that_nothing_proves_stays():
    assert after("guards", storing_up_to("@m")) == ir(storing_up_to("@m"))


def test_a_branch_proves_a_guard_only_on_its_own_side():
    before = """
        param @i, @n: i32 0..1000
        array a: f32[@n]
        %i: u32 = cast @i
        %n: u32 = cast @n
        %inside: u1 = lt %i, %n
        %tested: u1 = lt @i, @n
        if %tested
          store a @i, %inside, 1.0
        store a @i, %inside, 2.0
    """
    assert after("guards", before) == ir(before.replace("%inside, 1.0", "1, 1.0"))


def test_a_guard_is_hoisted_out_of_a_serial_loop_by_versioning_it():
    before = """
        param @n: u32
        buffer b: f32[1000]
        for %k in 0, 100
          %u: u32 = cast %k
          %inside: u1 = lt %u, @n
          store b %k, %inside, 1.0
    """
    assert after("guards", before) == ir("""
        %first_inside: u1 = lt 0, @n
        %last_inside: u1 = lt 99, @n
        %all_inside: u1 = and %first_inside, %last_inside
        if %all_inside
          for %fast in 0, 100
            store b %fast, 1, 1.0
        else
          for %k in 0, 100
            %u: u32 = cast %k
            %inside: u1 = lt %u, @n
            store b %k, %inside, 1.0
    """)


def test_writes_to_neighbouring_cells_get_one_guard_and_a_branch_for_when_it_fails():
    start = """
        buffer cells: i32[64]
        buffer grid: f32[64]
        parallel %p in 0, 64
          %left: i32 = load cells %p, 1
          %right: i32 = add %left, 1
          %u: u32 = cast %left
          %v: u32 = cast %right
          %left_inside: u1 = lt %u, 64
          %right_inside: u1 = lt %v, 64"""
    before = f"""{start}
          store grid %left, %left_inside, 1.0
          store grid %right, %right_inside, 2.0
    """
    assert after("guards", before) == ir(f"""{start}
          %both: u1 = and %left_inside, %right_inside
          store grid %left, %both, 1.0
          store grid %right, %both, 2.0
          %at_edge: u1 = xor %both, 1
          if %at_edge
            store grid %left, %left_inside, 1.0
            store grid %right, %right_inside, 2.0
    """)
