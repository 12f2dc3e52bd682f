"""The reader of IR text agrees with the printer, and every stage has a test that uses it."""

import ast
from pathlib import Path

import pytest
from ir_text import TARGETS, assert_matches, ir, listing, parse

import lanewise as ti
from lanewise._ir.analysis import walk
from lanewise._ir.printer import format_program
from lanewise._ir.verifier import InvalidIRError
from lanewise._passes.pipeline import COMMON

SYMBOLIC = """
    param @n: i32 0..100
    field s: f32x2 in root.pointer(ij, (4, 2)).dense(i, (8))
    array a: f32[@n]
    set $total 0:i64
    cells %i, %j in root.pointer(ij, (4, 2)).dense(i, (8)) [block_dim=64]
      %on: u1 = is_active root.pointer(ij, (4, 2)) %i, 0
      if %on
        %old: i64 = update add total -1
        continue
      else
        %call: void = call half -inf, %j
        %half: f32 = pick 0 %call
        write s %i, %j, 1, %half
    loop
      %a: f32 = read a 0
      %small: u1 = lt %a, 0.5
      check 'a is {}, not 1' %small, %a
      print 'in {}, {}\\n' @n, 2.5
      break
    function half(%x: f32, %k)
      %y: f32 = div True %x, 2.0
      return %y
"""
LOWERED = """
    buffer b: u32[64]
    shared tile: u32[64]
    task 0: serial
      store b 0, 1, 4294967295
    task 1: range-for
      parallel %i, %j in 0, 8, -4, 4
        %old: u32 = atomic cas tile %i, 1, 0, 1
        fence block
        %sum: u32 = subgroup_reduce add %old
        for %k in 0:i64, 2:i64
          store b %k, 1, %sum
"""


def test_text_that_is_read_prints_as_it_was_written():
    assert listing(parse(SYMBOLIC)) == ir(SYMBOLIC)
    assert listing(parse(LOWERED, is_split=True, level="lowered")) == ir(LOWERED)


def test_what_the_printer_makes_of_a_kernel_can_be_read_back():
    ti.init(ti.cpu)
    x = ti.field(ti.f32, (8, 8), name="x")

    @ti.kernel
    def run(n: ti.i32):
        total = 0.0
        for i, j in ti.ndrange(n, 8):
            if i > j:
                total += ti.sin(x[i, j]) * 1e-20
            else:
                x[i, j] = i // 3
        print("total", total)

    printed = ti.inspect(run, 1).after("prune")
    assert format_program(parse(f"param @n: i32\nfield x: f32[8, 8]\n{printed}")) == printed


def test_nothing_is_folded_and_values_get_their_types_and_ranges():
    program = parse("""
        param @n: i64 1..9
        for %i in 2, @n
          %same: i32 = cast %i
          %less: i32 = add %same, -2
          %six: f64 = mul 2.0, 3.0
    """)
    _, same, less, six = walk(program.ops)
    assert [(op.low, op.high) for op in (same, less)] == [(2, 8), (0, 6)]
    assert [str(op.dtype) for op in (*same.args, *six.args)] == ["i64", "f64", "f64"]


def test_text_that_is_not_valid_ir_is_refused():
    with pytest.raises(InvalidIRError, match="has an operand of type f32 where it needs i32"):
        parse("param @x: f32\n%sum: i32 = add @x, 1")


@pytest.mark.parametrize("pattern", ["%a: ...\n...\nset $v %a", "...\nset $v ...\n%b: ...", "%a: i32 = lane_id"])
def test_a_pattern_holds_to_names_to_order_and_to_the_end(pattern):
    text = "%0: i32 = lane_id\n%1: i32 = neg %0\nset $v %1\n"
    assert_matches(text, "...\n%b: i32 = neg ...\nset $v %b")
    with pytest.raises(AssertionError):
        assert_matches(text, pattern)


def stages_with_tests():
    """Each (target, stage) that a call in this folder names. `target=gpu` is the fixture for both kinds of GPU."""
    for path in Path(__file__).parent.glob("test_*_passes.py"):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(call, ast.Call) and ast.unparse(call.func) in ("run", "after", "launch_after"):
                given = {keyword.arg: ast.unparse(keyword.value).strip("'") for keyword in call.keywords}
                target = given.get("target", "cpu")
                for one in ("cuda", "vulkan") if target == "gpu" else (target,):
                    yield one, ast.literal_eval(call.args[0])


def test_every_stage_of_every_target_has_a_test_on_ir_text():
    def key(target, name):
        is_common = any(stage.name == name for stage in COMMON)
        return "common" if is_common else target if target in ("cpu", "cuda") else "webgpu", name

    stages = {key(target, stage.name) for target, (stages, _) in TARGETS.items() for stage in stages}
    assert stages - {key(*found) for found in stages_with_tests()} == {("common", "trace")}
