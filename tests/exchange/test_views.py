"""Fields and ndarrays as other libraries' arrays, and arrays that speak DLPack as arguments. NumPy plays the other."""

import gc

import numpy as np
import pytest

import lanewise as ti

needs_dlpack_1 = pytest.mark.skipif(
    not np.from_dlpack(np.ones(1)).flags.writeable, reason="this NumPy's DLPack has no writable arrays or copies"
)


class Speaker:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldSpeaker(Speaker):
    """From before DLPack 1.0, as JAX's arrays are."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@ti.kernel
def add_indices(a: ti.types.ndarray()):
    for i, j in a:
        a[i, j] += 10 * i + j


@ti.kernel
def total(a: ti.types.ndarray()) -> ti.i32:
    result = 0
    for I in ti.grouped(a):
        result += a[I]
    return result


def placed(field, node, neighbour=ti.i8):
    node.place(ti.field(neighbour), field)
    return field


SHARED = {
    "plain": lambda: ti.field(ti.f32, (3, 5)),
    "no axes": lambda: ti.field(ti.i64, ()),
    "column-major": lambda: ti.field(ti.u8, (3, 1, 5), order="kji"),
    "offset": lambda: ti.field(ti.f16, 7, offset=-3),
    "truths": lambda: ti.field(ti.u1, 9),
    "vectors": lambda: ti.Vector.field(3, ti.f64, (2, 4)),
    "matrices": lambda: ti.Matrix.field(2, 3, ti.i16, 4),
    "component": lambda: ti.Vector.field(3, ti.i32, 6).get_scalar_field(1),
    "member": lambda: ti.Struct.field({"a": ti.i8, "b": ti.math.vec2}, shape=(3, 2)).b,
    "two levels": lambda: placed(ti.field(ti.f32), ti.root.dense(ti.i, 3).dense(ti.ij, (4, 2))),
    "ndarray": lambda: ti.ndarray(ti.i32, (4, 3)),
    "ndarray of matrices": lambda: ti.Matrix.ndarray(2, 3, ti.f32, 5),
}
COPIED = {
    "sparse": lambda: placed(ti.field(ti.f32), ti.root.pointer(ti.i, 4), ti.i32),
    "blocks": lambda: placed(ti.field(ti.f32), ti.root.dense(ti.ij, 2).dense(ti.ij, 2)),
    "components apart": lambda: ti.Vector.field(2, ti.f32, 4, layout=ti.Layout.SOA),
}


@pytest.mark.parametrize("view_of", [np.asarray, pytest.param(np.from_dlpack, marks=needs_dlpack_1)])
@pytest.mark.parametrize("make", SHARED.values(), ids=SHARED)
def test_a_view_is_the_memory_itself(make, view_of):
    ti.init(ti.cpu)
    x = make()
    view, blank = view_of(x), x.to_numpy()
    assert (type(view), view.shape, view.dtype) == (np.ndarray, blank.shape, blank.dtype)
    values = (np.arange(blank.size).reshape(blank.shape) + 1).astype(blank.dtype)
    view[...] = values
    np.testing.assert_array_equal(x.to_numpy(), values)
    copy = np.array(x)
    x.fill(0)
    assert not view.any()
    np.testing.assert_array_equal(copy, values)


@needs_dlpack_1
@pytest.mark.parametrize("make", COPIED.values(), ids=COPIED)
def test_what_strides_cannot_describe_is_a_read_only_copy(arch, make):
    x = make()
    x[[1] * len(x.shape)] = 7
    for copy in (np.asarray(x), np.from_dlpack(x, device="cpu", copy=True)):
        np.testing.assert_array_equal(copy, x.to_numpy())
        assert copy.max() == 7
    assert not np.asarray(x).flags.writeable and np.array(x).flags.writeable
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(BufferError, match=r"to_numpy|to_coo"):
        x.__dlpack__()
    assert not hasattr(x, "__cuda_array_interface__")


@needs_dlpack_1
def test_every_back_end_gives_numpy_the_values(arch):
    x = ti.Vector.ndarray(2, ti.i32, 3)
    x.fill([4, 5])
    assert np.asarray(x).tolist() == np.from_dlpack(x, device="cpu").tolist() == [[4, 5]] * 3
    assert np.asarray(x, np.float64).dtype == np.float64
    assert np.asarray(x).flags.writeable == (arch == ti.cpu)
    assert hasattr(x, "__cuda_array_interface__") == (arch == ti.cuda)
    with pytest.raises(TypeError, match="members"):
        np.asarray(ti.Struct.field({"a": ti.i32}, shape=2))


@pytest.mark.parametrize("view_of", [np.asarray, np.from_dlpack])
def test_a_view_outlives_its_field_and_the_runtime(view_of):
    ti.init(ti.cpu)
    x = ti.field(ti.i32, 1 << 20)
    x.fill(7)
    view = view_of(x)
    ti.reset()
    with pytest.raises(ti.TaichiRuntimeError, match="memory is gone"):
        view_of(x)
    del x
    gc.collect()
    ti.field(ti.i32, 1 << 20).fill(1)
    assert (view == 7).all()


@pytest.mark.parametrize("wrap", [np.asarray, pytest.param(lambda x: Speaker(np.from_dlpack(x)), marks=needs_dlpack_1)])
def test_a_kernel_may_get_a_view_of_its_own_field(wrap):
    ti.init(ti.cpu)
    x = ti.field(ti.i32, 100)

    @ti.kernel
    def run(a: ti.types.ndarray()):
        for i in x:
            x[i] = 1
            a[i] += 2
            x[i] *= 5

    run(np.zeros(100, np.int32))
    assert x.to_numpy().tolist() == [5] * 100
    run(wrap(x))
    assert x.to_numpy().tolist() == [15] * 100


@needs_dlpack_1
@pytest.mark.parametrize("part", [np.s_[:], np.s_[::2, 1::3], np.s_[::-1, ::-2], np.s_[:0]], ids=str)
def test_dlpack_arrays_are_updated_in_place(arch, part):
    whole = np.ones((6, 8), np.int32)
    expected = whole.copy()
    i, j = np.indices(expected[part].shape)
    expected[part] += 10 * i + j
    add_indices(Speaker(whole[part]))
    np.testing.assert_array_equal(whole, expected)


@needs_dlpack_1
def test_immutable_arrays_are_only_read(arch):
    frozen = np.ones((2, 3), np.int32)
    frozen.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(np.ones(4, np.int32), (2, 3), (4, 4))
    for array in (Speaker(frozen), OldSpeaker(np.ones((2, 3), np.int32)), repeated):
        with pytest.raises(ValueError, match="read-only"):
            add_indices(array)
        assert total(array) == 6


def test_arrays_that_cannot_be_used_are_refused():
    ti.init(ti.cpu)
    on_gpu = Speaker(np.ones(3, np.int32))
    on_gpu.__dlpack_device__ = lambda: (2, 0)
    with pytest.raises(ValueError, match="on a CUDA GPU"):
        total(on_gpu)
    with pytest.raises(ValueError, match="no type"):
        total(Speaker(np.ones(3, np.complex64)))


def test_a_failed_kernel_leaves_the_same_array_on_every_back_end(init):
    init(debug=True)

    @ti.kernel
    def run(a: ti.types.ndarray()):
        a[0] = 5
        assert a[1] == 1

    a = np.zeros(2, np.int32)
    with pytest.raises(AssertionError):
        run(a)
    assert a.tolist() == [5, 0]
