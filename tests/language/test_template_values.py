"""Values that Python calls equal, and that a kernel can tell apart, each get code of their own."""

import math

import numpy as np
import pytest

import lanewise as ti

ALIKE = [1, 1.0, True, np.int8(1), np.float32(1), np.float64(1), np.True_, 0, 0.0, -0.0, False, np.float32(-0.0)]
WRAPPERS = {
    "alone": lambda value: value,
    "nested": lambda value: (2, [value]),
    "dict": lambda value: {"a": value},
    "key": lambda value: {value: "a"},
    "set": lambda value: {value},
    "struct": lambda value: ti.Struct(a=value),
    "argpack": lambda value: ti.ArgPack(a=value),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_each_value_is_compiled_once(wrap):
    seen = []

    @ti.kernel
    def number(value: ti.template()) -> ti.i32:
        ti.static(seen.append(repr(value)))
        return ti.static(len(seen))

    for _ in range(3):  # later calls take the launcher's short way
        assert [number(wrap(value)) for value in ALIKE] == list(range(1, len(ALIKE) + 1))
    assert seen == [repr(wrap(value)) for value in ALIKE]


def test_results_follow_the_type_and_the_sign(arch):
    @ti.kernel
    def scaled(factor: ti.template(), n: ti.i32) -> ti.f32:
        return n * factor

    @ti.kernel
    def bits(value: ti.template()) -> ti.u32:
        return ti.bit_cast(ti.cast(value, ti.f32), ti.u32)

    assert (scaled(1024, 1), scaled(1024.0, 1 << 24)) == (1024, 2.0**34)
    assert (bits(0.0), bits(-0.0), bits(0.0)) == (0, 1 << 31, 0)


def test_all_nans_are_one_value():
    seen = []

    @ti.kernel
    def note(value: ti.template()):
        ti.static(seen.append(value))

    for _ in range(3):
        note(float("nan"))
    assert len(seen) == 1 and math.isnan(seen[0])


def test_a_struct_of_fields_is_told_by_its_fields(arch):
    x, y = ti.field(ti.i32, ()), ti.field(ti.i32, ())

    @ti.kernel
    def bump(holder: ti.template()):
        holder.target[None] += 1

    bump(ti.Struct(target=x))
    bump(ti.Struct(target=y))
    assert (x[None], y[None]) == (1, 1)
