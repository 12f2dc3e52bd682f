"""The stages `races`, `check_finite` and `determinism`, which options turn on, on IR text."""

from ir_text import after, assert_matches, ir, run

# races

GATHER = """
    field x, y, p: i32[8]
    parallel %i in 0, 8
      %j: i32 = read p %i, 0
      %v: i32 = read x %j, 0
      write {} %i, 0, %v
"""


def test_a_gather_from_the_field_that_the_loop_writes_leaves_marks_and_checks_them():
    pattern = """
        parallel %word in 0, 32
          write marks %word, 0
        parallel %i in 0, 8
        ...
            check ...one reads x[{}] on line 4, and another writes it on line {}...
        ...
            check ...one writes x[{}] on line 5, and another reads it on line {}...
    """
    assert_matches(after("races", GATHER.format("x"), checks_races=True), pattern)


def test_a_loop_that_is_proven_free_of_races_is_not_marked():
    assert after("races", GATHER.format("y"), checks_races=True) == ir(GATHER.format("y"))


def test_races_are_not_looked_for_by_default():
    assert after("races", GATHER.format("x")) == ir(GATHER.format("x"))


# check_finite

DIVISION = """
    param @d: f32
    field x: f32[8]
    parallel %i in 0, 8
      %q: f32 = div 1.0, @d
      write x %i, 0, %q
"""


def test_a_quotient_is_checked_before_it_is_stored():
    pattern = """
        parallel %i in 0, 8
          %q: f32 = div 1.0, @d
        ...
          check ...from finite values...' %is_fine, 0, 1.0, @d, %q
          write x %i, 0, %q
    """
    assert_matches(after("check_finite", DIVISION, check_finite=True), pattern)
    assert after("check_finite", DIVISION) == ir(DIVISION)


# determinism

SCATTER = """
    field x: f32[64]
    field p: i32[64]
    parallel %i in 0, 64
      %j: i32 = read p %i, 0
      %v: f32 = cast %i
      write x %j, 0, %v
"""


def test_stores_that_may_collide_go_in_order_on_a_gpu():
    expected = ir(SCATTER.replace("parallel", "for"))
    assert after("determinism", SCATTER, target="cuda", deterministic=True) == expected


def test_on_the_cpu_they_keep_their_lanes_on_one_thread():
    program, _ = run("determinism", SCATTER, deterministic=True)
    (loop,) = program.tasks[0].body
    assert (loop.kind, loop.loop.has_one_thread) == ("parallel", True)


def test_a_sum_of_floats_is_surveyed_and_then_added_as_integers():
    before = """
        field x: f32[64]
        field total: f32[]
        parallel %i in 0, 64
          %v: f32 = read x %i, 0
          %_: f32 = update add total 0, %v
    """
    pattern = """
        ...
        task 1: range-for
        ...
            %largest: u32 = update max extreme_terms 0, %magnitude
        ...
        task 2: range-for
        ...
            %sum: i64 = update add exact_sums 0, %term
        ...
        task 3: serial
        ...
            write total 0, %result
    """
    assert_matches(after("determinism", before, target="cuda", deterministic=True), pattern)
