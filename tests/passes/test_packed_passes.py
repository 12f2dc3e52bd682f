"""The stage `unpack`, on IR text."""

from ir_text import after, ir

WORD = """
    field w: u32[8]
    field p: i32[8]
    packed a: i32 in bits 0..3 of w
    packed b: i32 in bits 3..8 of w
"""
ALL_BUT_B = 0xFFFFFFFF ^ 0b11111000


def test_an_iteration_that_owns_its_word_reads_it_once_and_stores_it():
    before = """
    parallel %i in 0, 8
      %v: i32 = read a %i, 0
      write b %i, 0, %v
    """
    assert after("unpack", WORD + before) == ir(f"""
        parallel %i in 0, 8
          %word: u32 = read w %i, 0
          %top: u32 = shl %word, 29
          %signed: i32 = cast %top
          %v: i32 = shr %signed, 29
          %bits: u32 = cast %v
          %low: u32 = and %bits, 31
          %placed: u32 = shl %low, 3
          %rest: u32 = and %word, {ALL_BUT_B}
          %new: u32 = or %rest, %placed
          write w %i, 0, %new
    """)


def test_a_word_that_others_may_write_is_changed_atomically():
    before = """
    parallel %i in 0, 8
      %j: i32 = read p %i, 0
      write b %j, 0, %i
    """
    assert after("unpack", WORD + before) == ir(f"""
        parallel %i in 0, 8
          %j: i32 = read p %i, 0
          %first: u32 = read w %j, 0
          set $seen %first
          loop
            %seen: u32 = get $seen
            %bits: u32 = cast %i
            %placed: u32 = shl %bits, 3
            %rest: u32 = and %seen, {ALL_BUT_B}
            %new: u32 = or %rest, %placed
            %found: u32 = update cas w %j, 0, %seen, %new
            set $seen %found
            %is_done: u1 = eq %found, %seen
            if %is_done
              break
    """)
