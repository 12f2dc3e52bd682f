"""The stage `differentiate`, on IR text."""

import pytest
from ir_text import after, ir

import lanewise as ti


def sine(derivative):
    return f"""
        field x, y, x.{derivative}, y.{derivative}: f32[8]
        parallel %i in 0, 8
          %x: f32 = read x %i, 0
          %y: f32 = sin %x
          write y %i, 0, %y
    """


def test_reverse_mode_takes_the_adjoint_of_what_was_written_and_adds_to_that_of_what_was_read():
    assert after("differentiate", sine("grad"), mode="reverse") == ir("""
        parallel %i in 0, 8
          %x: f32 = read x %i, 0
          %dy: f32 = read y.grad %i, 0
          write y.grad %i, 0, 0.0
          %slope: f32 = cos %x
          %dx: f32 = mul %dy, %slope
          %_: f32 = update add x.grad %i, 0, %dx
    """)


def test_forward_mode_computes_each_dual_beside_its_value():
    assert after("differentiate", sine("dual"), mode="forward") == ir("""
        parallel %i in 0, 8
          %x: f32 = read x %i, 0
          %dx: f32 = read x.dual %i, 0
          %y: f32 = sin %x
          %slope: f32 = cos %x
          %dy: f32 = mul %dx, %slope
          write y %i, 0, %y
          write y.dual %i, 0, %dy
    """)


def test_reverse_mode_runs_a_serial_loop_backwards():
    before = """
        field x, x.grad: f32[101]
        for %k in 0, 100
          %x: f32 = read x %k, 0
          %tripled: f32 = mul %x, 3.0
          %next: i32 = add %k, 1
          write x %next, 0, %tripled
    """
    assert after("differentiate", before, mode="reverse") == ir("""
        for %trip in 0, 100
          %k: i32 = sub 99, %trip
          %next: i32 = add %k, 1
          %dnext: f32 = read x.grad %next, 0
          write x.grad %next, 0, 0.0
          %dx: f32 = mul %dnext, 3.0
          %_: f32 = update add x.grad %k, 0, %dx
    """)


def test_a_kernel_whose_derivative_is_not_asked_for_is_left_alone():
    assert after("differentiate", sine("grad")) == ir(sine("grad"))


def test_a_product_in_place_is_refused_since_it_overwrites_what_its_gradient_needs():
    text = """
        field x, y, x.grad, y.grad: f32[]
        %x: f32 = read x 0
        %_: f32 = update mul y 0, %x
    """
    with pytest.raises(ti.TaichiCompilationError, match="overwrites the value of y that its gradient needs"):
        after("differentiate", text, mode="reverse")
