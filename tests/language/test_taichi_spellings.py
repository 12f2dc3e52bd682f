"""The less common ways in which Taichi's programs name things."""

import copy
import importlib

import numpy as np
import pytest

import lanewise as ti


def test_ndarrays_by_their_classes(arch):
    arrays = ti.ScalarNdarray(int, (2,)), ti.VectorNdarray(3, ti.i32, (2,)), ti.MatrixNdarray(3, 4, ti.i32, (2,))

    @ti.kernel
    def describe(a: ti.types.ndarray()) -> (ti.i32, ti.i32):
        return len(a.element_shape()), a.get_type().element_type == ti.i32

    assert [copy.deepcopy(a).to_numpy().shape for a in arrays] == [(2,), (2, 3), (2, 3, 4)]
    assert [describe(a) for a in arrays] == [[0, 1], [1, 0], [2, 0]]
    assert arrays[1].get_type() == (ti.types.vector(3, ti.i32), (2,), False)
    assert arrays[0].element_type == ti.i32


def test_arguments_by_keyword_and_by_position():
    builder, x = ti.FieldsBuilder(), ti.field(ti.f32)
    assert builder.empty
    builder.pointer(indices=ti.i, dimensions=4).dense(axes=ti.j, dimensions=2).place(x)
    assert (builder.empty, x.shape) == (False, (4, 2))
    shifted = ti.Struct.field({"a": ti.f32}, {}, (2,), "shifted", (5,))
    shifted[6].a = 1
    np.testing.assert_array_equal(shifted.a.to_numpy(), [0, 1])
    assert ti.Matrix.field(2, 1, float, 3, ndim=1).ndim == 1
    assert ti.pow(base=2, exponent=3) == 8
    assert ti.ndrange(2, (1, 4)).dimensions == [2, 3]


@pytest.mark.parametrize("module, name", [("ops", "sqrt"), ("field", "ScalarField"), ("impl", "static")])
def test_public_names_under_lang(module, name):
    assert getattr(importlib.import_module(f"lanewise.lang.{module}"), name) is getattr(ti, name)


def test_paddle_is_refused():
    with pytest.raises(NotImplementedError, match="to_numpy"):
        ti.field(ti.f32, 2).to_paddle()
