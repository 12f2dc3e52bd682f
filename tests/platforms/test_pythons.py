"""What differs between the versions of Python and NumPy that are supported."""

import sys

import numpy as np
import pytest
from other_machines import output_of

import lanewise as ti
from lanewise._devices.interface import HOST
from lanewise._runtime import dlpack

FACTORIES = """
import lanewise as ti

real = whole = ti.f32

def directly(real):
    @ti.kernel
    def third() -> ti.f64:
        a: real = 1
        return a / 3
    return third

def further_out(real):
    def define():
        @ti.data_oriented
        class Solver:
            @ti.func
            def part(self):
                a: ti.types.vector(2, real) = ti.Vector([1, 1])
                return a[0] / 3

            @ti.kernel
            def third(self) -> ti.f64:
                return self.part()
        return Solver().third
    return define

def at_once(real):
    def define():
        @ti.kernel
        def third() -> ti.f64:
            a: real = 1
            b: whole = 3
            return a / b
        return third
    return define()
"""


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"], ids=["plain", "postponed"])
def test_a_locals_annotation_means_the_outer_variable_and_never_the_global(tmp_path, header):
    ti.init(ti.cpu, fast_math=False)
    (path := tmp_path / "factories.py").write_text(header + FACTORIES)
    names = {}
    exec(compile(path.read_text(), path, "exec"), names)
    for make in (names["directly"], names["at_once"]):
        double, single = make(ti.f64), make(ti.f32)
        assert (double(), single()) == (1 / 3, float(np.float32(1 / 3)))
    late = names["further_out"](ti.f64)()
    if header or sys.version_info >= (3, 14):
        with pytest.raises(ti.TaichiNameError, match="has not kept the outer variable 'real'"):
            late()
    else:
        assert late() == 1 / 3


LAZY = """
lazy from settings import DT, real
lazy import math

@ti.kernel
def run(scale: real) -> real:
    result: real = 0
    if ti.static(DT == 0.5):
        result = scale * math.pi
    return result

print(run(2.0) == 2 * math.pi)
"""


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports came with Python 3.15")
def test_a_kernel_may_be_the_first_to_use_a_lazy_import(tmp_path):
    (tmp_path / "settings.py").write_text("import lanewise as ti\nDT, real = 0.5, ti.f64")
    assert output_of(tmp_path, "ti.init(ti.cpu, default_fp=ti.f64)" + LAZY) == "True"


def test_an_export_needs_no_versioned_capsule_from_numpy():
    class AsInNumPy20(np.ndarray):
        def __dlpack__(self, *, stream=None):
            return super().__dlpack__()

    capsule = dlpack.capsule_of(np.arange(3).view(AsInNumPy20), HOST, dlpack.VERSION)
    assert dlpack.array_in(capsule, False).tolist() == [0, 1, 2]
