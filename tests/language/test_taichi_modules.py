"""Each module of Taichi 1.7.4 that has no leading underscore can be imported, with its public names."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as ti

TEXT = Path(__file__).with_name("taichi_modules.txt").read_text()
MODULES = {path: names.split() for path, names in re.findall(r"^(\S+):(.*(?:\n .*)*)", TEXT, re.MULTILINE)}


def test_every_module_has_its_names():
    modules = {path: importlib.import_module(f"lanewise.{path}") for path in MODULES}
    assert len(modules) > 60
    assert [f"{path}.{name}" for path in MODULES for name in MODULES[path] if not hasattr(modules[path], name)] == []


def test_they_are_the_same_objects_under_the_alias(tmp_path):
    (program := tmp_path / "program.py").write_text("""
from taichi.types.primitive_types import *
from taichi.lang.simt.warp import ballot
from taichi.lang.simt import block
from taichi.linalg.matrixfree_cg import LinearOperator
from taichi.math.mathimpl import vec3
from taichi.aot import Module
from taichi import *
import lanewise as ti
assert (u8, ballot, block, vec3) == (ti.u8, ti.simt.warp.ballot, ti.simt.block, ti.math.vec3)
assert (LinearOperator, svd, math) == (ti.linalg.LinearOperator, ti.svd, ti.math)
assert ti.lang.impl.get_runtime().prog is None
init(cpu)
assert ti.lang.impl.get_runtime().prog.config().arch == cpu
""")
    subprocess.run([sys.executable, "-m", "lanewise", "run", program], check=True)


def test_classes_of_types():
    assert isinstance(ti.types.struct(a=ti.f32), ti.lang.struct.StructType)
    assert isinstance(ti.math.vec3, ti.lang.matrix.VectorType) and isinstance(ti.math.vec3, ti.lang.matrix.MatrixType)
    assert ti.lang.matrix.VectorType(3, float) == ti.math.vec3
    assert not isinstance(ti.math.mat2, ti.lang.matrix.VectorType)
    assert ti.types.ndarray_type.ndarray is ti.types.ndarray and ti.lang.field is ti.field
    assert ti.u8 in ti.types.primitive_types.integer_types and ti.u8 not in ti.types.primitive_types.real_types
    assert ti.types.texture_type.FORMAT2TY_CH[ti.Format.rg16f] == (ti.f16, 2)
    assert ti.types.texture_type.TY_CH2FORMAT[ti.u8, 4] is ti.Format.rgba8


def test_an_internal_name_raises_when_it_is_used():
    with pytest.raises(NotImplementedError, match=r"ti\.lang\.impl\.expr_init is not supported"):
        ti.lang.impl.expr_init(1)
    assert not hasattr(ti.lang.ops, "no_such_name")


def test_operators_as_functions(arch):
    ops = ti.lang.ops

    @ti.kernel
    def apply(i: ti.i32) -> ti.types.vector(9, ti.i32):
        x = 0
        ops.assign(x, ti.lang.matrix_ops.dot(ti.Vector([i, 1]), ti.Vector([2, 3])))
        logic = ti.Vector([ops.logical_not(i), ops.logical_and(i, 2), ops.logical_or(i - 3, 5), ops.cmp_ge(i, 3)])
        return ti.types.vector(9, ti.i32)(logic, ops.bit_sar(-i, 1), ops.mod(-i, 2), ops.bit_not(i), ops.neg(i), x)

    assert apply(3).to_list() == [0, 2, 5, 1, -3 >> 1, -3 % 2, ~3, -3, 9]


def test_helpers_for_types_and_scopes():
    util, misc = ti.lang.util, ti.lang.misc
    ti.init(ti.cpu, default_fp=ti.f64)
    assert (util.to_numpy_type(ti.u8), util.to_taichi_type(np.int16), util.cook_dtype(float)) == (
        np.uint8,
        ti.i16,
        ti.f64,
    )
    assert util.in_python_scope() and util.python_scope(abs)(-1) == 1
    with pytest.raises(ti.TaichiSyntaxError, match="only inside a kernel"):
        util.taichi_scope(abs)(-1)
    other = ti.arm64 if ti.cpu is ti.x64 else ti.x64
    assert misc.is_arch_supported(ti.cpu) and not misc.is_arch_supported(other)
    assert misc.adaptive_arch_select([other], True) is ti.cpu
