"""The stages `random_streams` and `fuse`, on IR text."""

import pytest
from ir_text import after, ir, run


def tasks(*bodies, head="field x, y, z: i32[256]\nfield n: i32[]"):
    lines = [head]
    for number, body in enumerate(bodies):
        lines += [
            f"task {number}: {'range-for' if 'parallel' in body else 'serial'}",
            *(f"  {s}" for s in body.split("\n")),
        ]
    return "\n".join(lines)


def loop(*lines, end="256", before=""):
    return before + "\n  ".join([f"parallel %i in 0, {end}", *lines])


def count(text, **options):
    return len(run("fuse", text, **options)[0].tasks)


FILL = loop("write x %i, 0, 7")
COPY = loop("%v: i32 = read x %i, 0", "write y %i, 0, %v")
TURN = loop("%j: i32 = sub 255, %i", "%v: i32 = read x %j, 0", "write z %i, 0, %v")


def test_values_are_forwarded_and_overwritten_stores_go():
    assert after("fuse", tasks(FILL, COPY, loop("write x %i, 0, %i"))) == ir("""
        parallel %i in 0, 256
          write y %i, 0, 7
          write x %i, 0, %i
    """)


@pytest.mark.parametrize(
    "bodies",
    [
        (FILL, TURN),
        (TURN, FILL),
        (FILL, loop("write x %i, 0, 1", end="255")),
        (loop("%c: u1 = lt %i, 9", "if %c", "  continue", "write x %i, 0, 7"), COPY),
        (loop("%old: i32 = update add n 0, 1"), loop("%v: i32 = read n 0", "write y %i, 0, %v")),
        (FILL, loop("write y %i, 0, %v", before="%v: i32 = read x 3, 0\n")),
        (loop("%r: u32 = random"), loop("%r: u32 = random")),
        (FILL, "%v: i32 = read x 3, 0\nwrite n 0, %v", loop("%v: i32 = read n 0", "write x %i, 0, %v")),
    ],
)
def test_loops_stay_apart_where_an_iteration_needs_more_than_its_own(bodies):
    assert count(tasks(*bodies)) == len(bodies)


def test_a_loop_passes_tasks_that_it_does_not_depend_on():
    assert count(tasks(FILL, "write n 0, 1", loop("write z %i, 0, 1", end="100"), COPY)) == 3
    assert count(tasks(FILL, loop("write x %i, 0, 1", end="100"), COPY)) == 3


def test_bounds_from_memory_are_the_same_unless_they_are_written():
    bounded = [loop(f"write {name} %i, 0, 1", end="%n", before="%n: i32 = read n 0\n") for name in "xy"]
    assert count(tasks(*bounded)) == 1
    assert count(tasks(bounded[0] + "\n  write n 0, 5", bounded[1])) == 2


def test_a_store_that_may_be_out_of_range_stays_to_be_reported():
    shifted = loop("%j: i32 = add %i, 1", "write x %j, 0, 7")
    assert after("fuse", tasks(shifted, shifted)).count("write x") == 2


def test_a_forwarded_float_is_hidden_from_the_device_compiler():
    text = tasks(loop("write x %i, 0, 0.5"), COPY.replace("i32", "f32"), head="field x, y: f32[256]")
    assert "xor" in after("fuse", text) and "read x" not in after("fuse", text)


def test_only_cuda_fuses_loops_with_loops_inside_and_only_gpus_serial_code():
    nested = tasks(FILL, loop("for %k in 0, %i", "  write y %i, 0, %k"))
    assert [count(nested, target=name) for name in ("cpu", "cuda", "metal")] == [2, 1, 2]
    assert [count(tasks("write n 0, 1", "write x 0, 0, 1"), target=name) for name in ("cpu", "metal")] == [2, 1]


def test_a_task_stays_within_the_bindings_of_the_device():
    head = "param @n: i32 0..1000\narray " + ", ".join("abcdefgh") + ": i32[@n]"
    text = tasks(*(loop(f"write {name} %i, 1") for name in "abcdefgh"), head=head)
    assert [count(text, target=name) for name in ("metal", "minimal")] == [1, 2]


def test_options_turn_it_off():
    assert count(tasks(FILL, COPY), replay=False) == count(tasks(FILL, COPY), debug=True) == 2


def test_each_task_that_draws_gets_its_own_random_stream_whatever_lies_between():
    draw = loop("%v: u32 = random", "%w: i32 = cast %v", "write x %i, 0, %w")
    first, _, second = run("random_streams", tasks(draw, COPY, draw))[0].tasks
    assert [first.random_stream, second.random_stream] == [1, 2]
