"""The stage `topology`, and what `lower` makes of sparse fields, on IR text."""

import pytest
from ir_text import after, assert_matches, ir

import lanewise as ti

# topology


def test_a_struct_for_gets_list_generation_before_it():
    before = """
        field s: i32 in root.pointer(i, (4)).dense(i, (8))
        cells %i in root.pointer(i, (4)).dense(i, (8))
          write s %i, 0, 1
    """
    pattern = """
        task 0: list generation (serial)
          ...
        task 1: list generation (range-for)
          ...
              write live %position, %block
              ...
        task ...: struct-for
          cells %i in root.pointer(i, (4)).dense(i, (8))
            write s %i, 0, 1
    """
    assert_matches(after("topology", before), pattern)


def test_a_task_that_deactivates_gets_garbage_collection_after_it():
    before = """
        field s: i32 in root.pointer(i, (4)).dense(i, (8))
        deactivate root.pointer(i, (4)) 2
    """
    pattern = """
        task 0: serial
          deactivate root.pointer(i, (4)) 2
        task 1: collection (...)
          ...
          ...write free ...
          ...
          ...write words %word, 0
          ...
    """
    assert_matches(after("topology", before), pattern)


def test_a_bitmasked_node_with_little_beneath_it_needs_neither():
    text = """
        field s: i32 in root.bitmasked(i, (64))
        cells %i in root.bitmasked(i, (64))
          deactivate root.bitmasked(i, (64)) %i
    """
    assert after("topology", text) == ir(text)


def test_a_loop_that_both_activates_and_deactivates_blocks_is_refused():
    text = """
        field s: i32 in root.pointer(i, (4))
        parallel %i in 0, 4
          write s 0, 0, 1
          deactivate root.pointer(i, (4)) %i
    """
    with pytest.raises(ti.TaichiSyntaxError, match="both activates and deactivates"):
        after("topology", text)


# lower


def test_a_sparse_read_looks_up_its_block_and_needs_no_branch():
    """An inactive cell has block 0, which holds zeros."""
    before = """
        param @i: i32 0..31
        field s: i32 in root.pointer(i, (4)).dense(i, (8))
        field y: i32[]
        %s: i32 = read s @i, 0
        write y 0, %s
    """
    assert after("lower", before) == ir("""
        %slot: i32 = shr @i, 3
        %cell: i32 = and @i, 7
        %block: i32 = load s %slot, 1
        %start: i32 = mul %block, 8
        %index: i32 = add %start, %cell
        %s: i32 = load s.pool1 %index, 1
        store y 0, 1, %s
    """)


def test_a_struct_for_becomes_a_loop_that_tests_the_bit_of_each_cell():
    """The two words of the mask follow the 64 cells."""
    before = """
        field s: i32 in root.bitmasked(i, (64))
        cells %i in root.bitmasked(i, (64))
          write s %i, 0, 7
    """
    assert after("lower", before) == ir("""
        parallel %i in 0, 64
          %word: i32 = shr %i, 5
          %position: i32 = and %i, 31
          %index: i32 = add %word, 64
          %count: u32 = cast %position
          %bit: u32 = shl 1, %count
          %mask: u32 = load s %index, 1
          %masked: u32 = and %mask, %bit
          %active: u1 = ne %masked, 0
          if %active
            store s %i, 1, 7
    """)
