"""Each limit of docs/limits.md: what lies beyond it is refused with the cause, and real use fits well within it."""

import runpy

import pytest
from long_runs import assert_still_works, write_program

import lanewise as ti
from lanewise._frontend import functions


def kernel_of(tmp_path, body):
    lines = [
        "@ti.kernel",
        "def run(n: ti.i32) -> ti.i32:",
        " total = 0",
        *(f" {line}" for line in body),
        " return total",
    ]
    return runpy.run_path(str(write_program(tmp_path / "program.py", "\n".join(lines))))["run"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (["for i in ti.static(range(10**7)):", " total += n"], "unroll 100,000"),
        (["for i in ti.static(range(10**30)):", " total += n"], "unroll 100,000"),
        (["for i, j in ti.static(ti.ndrange(10**5, 10**5)):", " total += n"], "unroll 100,000"),
        (["for i in ti.static(range(400)):", " for j in ti.static(range(400)):", "  pass"], "unroll 100,000"),
        (["total = sum([n for _ in range(10**9)])"], "unroll 100,000"),
        (["total = ti.Matrix.zero(ti.i32, 1000, 1000)[n, n]"], "65,536 elements"),
        (["m = ti.Matrix.one(ti.i32, 70, 70)", "total = (m @ m).sum()"], "262,144 products"),
        (["total = " + " + ".join(["n"] * 2500)], "nested too deeply"),
        (["total = 10**10**10"], "too large"),
    ],
)
def test_a_kernel_that_is_too_large_is_refused(tmp_path, body, cause):
    with pytest.raises(ti.TaichiCompilationError, match=cause):
        kernel_of(tmp_path, body)(1)
    assert_still_works()


@ti.func
def count_down(depth: ti.template(), n):
    if ti.static(depth == 0):
        return n
    else:
        return count_down(depth - 1, n) + 1


@ti.func
def endless(n):
    total = 0
    if n > 0:
        total = n + endless(n - 1)
    return total


@ti.func
def doubling(depth: ti.template(), n):
    if ti.static(depth == 0):
        return n
    else:
        return doubling(depth - 1, n) + doubling(depth - 1, n)


def test_inlining_is_limited_in_depth_and_in_number(monkeypatch):
    @ti.kernel
    def run(function: ti.template(), depth: ti.template(), n: ti.i32) -> ti.i32:
        return function(depth, n)

    @ti.kernel
    def recurse(n: ti.i32) -> ti.i32:
        return endless(n)

    assert run(count_down, 120, 1) == 121
    for call in (lambda: run(count_down, 200, 1), lambda: recurse(3)):
        with pytest.raises(ti.TaichiCompilationError, match="128 deep"):
            call()
    assert run(doubling, 8, 1) == 256
    monkeypatch.setattr(functions, "MOST_CALLS", 1000)
    with pytest.raises(ti.TaichiCompilationError, match="inline 1,000 calls"):
        run(doubling, 60, 1)


def test_deep_nesting_and_long_expressions_compile(arch, tmp_path):
    nested = [f"{' ' * depth}{line}" for depth in range(60) for line in (f"if n > {depth}:", " total += 1")]
    assert kernel_of(tmp_path, nested)(50) == 50
    chain = [line for case in range(100) for line in (f"{'el' * bool(case)}if n == {case}:", f" total = {case**2}")]
    assert kernel_of(tmp_path, chain)(93) == 93**2
    assert kernel_of(tmp_path, ["total = " + " + ".join(f"(n ^ {k})" for k in range(500))])(0) == sum(range(500))


def test_a_field_has_at_most_eight_dimensions():
    assert ti.field(ti.i8, (2,) * 8).to_numpy().size == 256
    with pytest.raises(ti.TaichiRuntimeError, match="at most 8 dimensions"):
        ti.field(ti.i8, (2,) * 9)
