"""Arrays on a CUDA GPU. Our own ndarrays play those of other libraries, and the emulator shows the order of streams."""

import gc

import numpy as np
import pytest
from required import REQUIRED

import lanewise as ti
from lanewise._runtime import dlpack

SIDE_STREAM = 0x5150


@pytest.fixture
def cuda(arch):
    if arch != ti.cuda:
        pytest.skip("needs CUDA")


@pytest.fixture
def emulator(cuda):
    if "cuda-emulator" not in REQUIRED:
        pytest.skip("needs the emulator's record of streams")
    import cuda_emulator

    gpu = cuda_emulator.install()
    gpu.waits.clear()
    return gpu


class Interface:
    def __init__(self, x, **changes):
        self.__cuda_array_interface__ = {**x.__cuda_array_interface__, **changes}


class Speaker:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@ti.kernel
def add_indices(a: ti.types.ndarray()):
    for i, j in a:
        a[i, j] += 10 * i + j


@pytest.mark.parametrize("wrap", [Interface, Speaker])
def test_a_strided_array_on_the_gpu_is_used_in_place(cuda, wrap):
    x = ti.Vector.field(2, ti.i32, (3, 4), order="ji")
    add_indices(wrap(x.get_scalar_field(1)))
    assert x.to_numpy().tolist() == [[[0, 10 * i + j] for j in range(4)] for i in range(3)]


def test_both_protocols_give_one_address_and_a_copy_another(cuda):
    x = ti.ndarray(ti.f32, (3, 4))
    interface = x.__cuda_array_interface__
    shared, copied = (dlpack.array_in(x.__dlpack__(copy=copy), True) for copy in (None, True))
    assert interface["data"] == shared.__array_interface__["data"] != copied.__array_interface__["data"]
    assert (interface["version"], interface["stream"], interface["typestr"]) == (3, 1, "<f4")
    assert x.__dlpack_device__() == (2, 0)
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(x)


def test_a_read_only_array_on_the_gpu_is_not_written(cuda):
    x = ti.ndarray(ti.i32, (2, 2))
    with pytest.raises(ValueError, match="read-only"):
        add_indices(Interface(x, data=(x.__cuda_array_interface__["data"][0], True)))


def test_a_launch_waits_for_the_owners_stream_and_that_waits_for_the_launch(emulator):
    x = ti.ndarray(ti.i32, (2, 2))
    add_indices(Interface(x))
    launches, synchronisations = len(emulator.launches), emulator.synchronisations
    add_indices(Interface(x, stream=SIDE_STREAM))
    assert emulator.waits == [(SIDE_STREAM, 1, launches), (1, SIDE_STREAM, launches + 1)]
    assert (emulator.synchronisations, emulator.events) == (synchronisations, {})
    add_indices(Interface(x, stream=None))
    assert emulator.synchronisations == synchronisations + 2


@pytest.mark.parametrize("share", [lambda x: x.__dlpack__(), lambda x: add_indices(Interface(x))])
def test_work_has_a_stream_of_its_own_until_memory_is_shared(emulator, share):
    x = ti.ndarray(ti.i32, (2, 2))
    add_indices(x)
    assert emulator.last_stream not in (0, 1, 2)
    share(x)
    add_indices(x)
    assert emulator.last_stream == 1


def test_the_grid_that_inspect_names_is_the_one_that_is_launched(emulator):
    for shape in (3, 2), (40, 50), (300, 300):
        x = ti.ndarray(ti.i32, shape)
        (named,) = ti.inspect(add_indices, x).launches
        add_indices(x)
        assert emulator.launches[-1][1:] == (named.blocks, named.block_size)


def test_a_consumers_stream_waits_for_ours_and_its_capsule_holds_the_memory(emulator):
    gc.collect()
    before = set(emulator.allocations)
    capsule = ti.ndarray(ti.f32, 100).__dlpack__(stream=SIDE_STREAM, max_version=(1, 0))
    assert emulator.waits == [(1, SIDE_STREAM, len(emulator.launches))]
    gc.collect()
    (held,) = set(emulator.allocations) - before
    del capsule
    assert held not in emulator.allocations
