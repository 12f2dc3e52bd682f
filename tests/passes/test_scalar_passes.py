"""The stages `simplify` and `prune`, on IR text. `ir_text` explains the syntax."""

from ir_text import after, ir

# simplify


def test_variables_and_memory_are_forwarded_to_their_readers():
    before = """
        param @n: i32
        field x, y: i32[]
        set $v @n
        %v: i32 = get $v
        write x 0, %v
        %x: i32 = read x 0
        write y 0, %x
    """
    assert after("simplify", before) == ir("""
        set $v @n
        write x 0, @n
        write y 0, @n
    """)


def test_a_write_is_not_forwarded_past_one_that_may_be_to_the_same_cell():
    text = """
        param @i, @j: i32
        field x: i32[8]
        write x @i, 0, 1
        write x @j, 0, 2
        %x: i32 = read x @i, 0
    """
    assert after("simplify", text) == ir(text)


def test_a_sparse_write_is_not_forwarded_since_it_may_be_dropped():
    text = """
        field s: i32 in root.pointer(i, (8))
        write s 3, 0, 1
        %s: i32 = read s 3, 0
    """
    assert after("simplify", text) == ir(text)


def test_constants_fold_common_subexpressions_merge_and_ranges_decide_branches():
    before = """
        param @n: i32 0..5
        %six: i32 = mul 2, 3
        %a: i32 = mul @n, %six
        %b: i32 = mul @n, 6
        %less: u1 = lt @n, %six
        if %less
          print '{} {}' %a, %b
        else
          print 'never'
    """
    assert after("simplify", before) == ir("""
        %a: i32 = mul @n, 6
        print '{} {}' %a, %a
    """)


def filling(trips):
    return f"""
        field x: i32[100]
        for %k in 0, {trips}
          %square: i32 = mul %k, %k
          write x %k, 0, %square
    """


def test_a_short_loop_is_unrolled():
    assert after("simplify", filling(3)) == ir("""
        write x 0, 0, 0
        write x 1, 0, 1
        write x 2, 0, 4
    """)


def test_a_long_loop_is_not_unrolled():
    assert after("simplify", filling(100)) == ir(filling(100))


CHEAP_BRANCH = """
    param @c: u1
    param @x: f32
    set $v 0.0
    if @c
      %square: f32 = mul @x, @x
      set $v %square
"""


def test_a_cheap_branch_is_if_converted():
    assert after("simplify", CHEAP_BRANCH) == ir("""
        set $v 0.0
        %square: f32 = mul @x, @x
        %v: f32 = select @c, %square, 0.0
        set $v %v
    """)


def test_if_conversion_waits_for_differentiation():
    """An infinity on the side that is not taken would make the derivative a NaN."""
    assert after("simplify", CHEAP_BRANCH, mode="reverse") == ir(CHEAP_BRANCH)


def test_a_store_to_a_shared_variable_is_not_if_converted():
    """The other iterations would store the old value back over it."""
    text = """
        set $found 0
        parallel %i in 0, 64
          %hit: u1 = eq %i, 7
          if %hit
            set $found 1
    """
    assert after("simplify", text) == ir(text)


def test_a_write_that_ends_both_sides_of_a_branch_sinks_below_it():
    before = """
        param @c: u1
        field x: i32[]
        if @c
          write x 0, 1
        else
          write x 0, 2
    """
    assert after("simplify", before) == ir("""
        set $written 0
        if @c
          set $written 1
        else
          set $written 2
        %v: i32 = get $written
        write x 0, %v
    """)


# prune


def test_dead_values_variables_and_loops_are_removed():
    before = """
        field x: i32[8]
        set $unread 0
        for %k in 0, 8
          %x: i32 = read x %k, 0
          set $unread %x
        write x 0, 0, 1
    """
    assert after("prune", before) == ir("write x 0, 0, 1")


def test_an_effect_keeps_its_operands_and_the_control_flow_around_it():
    text = """
        field x: i32[8]
        set $step 1
        for %k in 0, 8
          %step: i32 = get $step
          %unused: i32 = update add x %k, 0, %step
          set $step %k
          %last: u1 = eq %step, 5
          if %last
            break
    """
    assert after("prune", text) == ir(text)
