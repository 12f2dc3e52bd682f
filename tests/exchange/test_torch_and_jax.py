"""PyTorch, JAX and CuPy themselves. Each test runs where its library is installed, and on the GPU if that has one."""

import numpy as np
import pytest

import lanewise as ti


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return request.param


@ti.kernel
def add_indices(a: ti.types.ndarray()):
    for i, j in a:
        a[i, j] += 10 * i + j


@ti.kernel
def square(x: ti.types.ndarray(), y: ti.types.ndarray()):
    for i in x:
        y[i] = x[i] ** 2


def test_strided_tensors_are_updated_in_place(arch, torch, device):
    whole = torch.ones(6, 8, dtype=torch.int32, device=device)
    add_indices(whole[1::2, 2:].T)
    expected = np.ones((6, 8), np.int32)
    expected[1::2, 2:] += 10 * np.arange(6) + np.arange(3)[:, None]
    np.testing.assert_array_equal(whole.cpu(), expected)


def test_tensors_that_cannot_be_written_or_read_are_refused(torch):
    ti.init(ti.cpu)
    for tensor, cause in [
        (torch.ones(3).expand(2, 3), "read-only"),
        (torch.ones(2, 3, dtype=torch.bfloat16), "no type for torch.bfloat16"),
        (torch.ones(2, 3).to_sparse(), "sparse"),
        (torch.ones(2, 3, device="meta"), "meta"),
    ]:
        with pytest.raises(ValueError, match=cause):
            add_indices(tensor)


def test_a_tensor_on_another_device_is_carried_there_and_back(arch, torch):
    class Elsewhere(torch.Tensor):
        device = torch.device("mps")

    tensor, x = torch.ones(3, 2).T.as_subclass(Elsewhere), ti.Vector.ndarray(3, ti.f32, 2)
    add_indices(tensor)
    field = ti.Vector.field(3, ti.f32, 2)
    for target in (x, field):
        target.from_torch(tensor)
        assert target.to_numpy().tolist() == tensor.tolist() == [[1, 2, 3], [11, 12, 13]]


def test_tensors_on_metal_overlap_only_within_a_storage(arch, torch):
    handles = {}

    class OnMetal(torch.Tensor):
        device = torch.device("mps")

        def data_ptr(self):
            """An offset from a small object, as there."""
            return (
                handles.setdefault(self.untyped_storage().data_ptr(), 4096 + 64 * len(handles))
                + 4 * self.storage_offset()
            )

    @ti.kernel
    def add(a: ti.types.ndarray(), b: ti.types.ndarray()):
        for i in a:
            a[i] += b[i]

    a, b = (torch.full((100,), value).as_subclass(OnMetal) for value in (1.0, 2.0))
    add(a, b)
    add(a, a)
    add(a[:50], a[50:])
    assert a.tolist() == [12] * 50 + [6] * 50
    with pytest.raises(ValueError, match="same memory"):
        add(a[:60], a[40:])


def test_a_kernel_is_a_layer_of_autograd(arch, torch, device):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.x = x.detach().requires_grad_()
            context.y = torch.zeros_like(x, requires_grad=True)
            square(context.x, context.y)
            return context.y.detach()

        @staticmethod
        def backward(context, slope):
            context.y.grad = slope.clone()
            square.grad(context.x, context.y)
            return context.x.grad

    x = torch.arange(5.0, device=device, requires_grad=True)
    (3 * Square.apply(x + 1)).sum().backward()
    assert x.grad.tolist() == [6, 12, 18, 24, 30]


def test_autograd_notices_a_write_to_a_tensor_that_it_has_saved(arch, torch, device):
    weight, x = torch.ones(3, device=device, requires_grad=True), torch.full((3,), 2.0, device=device)
    loss = (weight * x).sum()
    square(x, torch.empty_like(x))
    loss.backward(retain_graph=True)
    assert weight.grad.tolist() == [2, 2, 2]
    square(x.clone(), x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        y = torch.empty_like(x)
        square(x, y)
    assert y.tolist() == [16, 16, 16]


def test_to_torch_and_from_torch_copy(arch, torch, device):
    x, s = ti.Vector.field(2, ti.f32, 3), ti.Struct.field({"a": ti.i32, "b": ti.math.vec2}, shape=3)
    values = torch.arange(6.0, device=device).reshape(2, 3).T
    x.from_torch(values.clone().requires_grad_())
    s.from_torch({"a": values[:, 0], "b": values.to(torch.bfloat16)})
    copy = x.to_torch(device)
    x.fill(0)
    assert torch.equal(copy, values) and torch.equal(s.to_torch(device)["b"], values)
    assert (s.to_torch()["a"].tolist(), x.to_torch(keep_dims=True).shape) == ([0, 1, 2], (3, 2, 1))
    with pytest.raises(ValueError, match="shape"):
        x.from_torch(values.T)
    with pytest.raises(TypeError, match="from_numpy"):
        x.from_torch(np.ones((3, 2)))


def test_torch_sees_a_field_at_its_own_address(arch, torch):
    if arch != ti.cpu and not (arch == ti.cuda and torch.cuda.is_available()):
        pytest.skip("PyTorch cannot use this device's memory")
    x = ti.field(ti.f32, (3, 4), order="ji")
    view = torch.from_dlpack(x)
    view[1, 2] = 5
    interface = x.__cuda_array_interface__ if arch == ti.cuda else np.asarray(x).__array_interface__
    assert (x[1, 2], view.data_ptr()) == (5, interface["data"][0])


def test_work_on_a_side_stream_stays_in_order(arch, torch):
    if arch != ti.cuda or not torch.cuda.is_available():
        pytest.skip("needs PyTorch on a GPU")
    with torch.cuda.stream(torch.cuda.Stream()):
        x, y = torch.zeros(2, 1 << 24, device="cuda")
        for step in range(1, 30):
            x += 1
            square(x, y)
            assert y.min().item() == y.max().item() == step**2


def test_cupy_shares_memory_both_ways(arch):
    if arch != ti.cuda:
        pytest.skip("needs CUDA")
    cupy = pytest.importorskip("cupy")
    x = ti.field(ti.i32, (2, 3))
    with cupy.cuda.Stream(non_blocking=True):
        view = cupy.from_dlpack(x)
        view += 1
        add_indices(view[:, ::2])
        assert view.tolist() == x.to_numpy().tolist() == [[1, 1, 2], [11, 1, 12]]
    assert view.data.ptr == cupy.asarray(x).data.ptr == x.__cuda_array_interface__["data"][0]


def test_jax_arrays_are_read_and_never_written(arch):
    jax = pytest.importorskip("jax")
    x, y = jax.device_put(np.arange(4, dtype=np.float32), jax.devices("cpu")[0]) + 1, ti.ndarray(ti.f32, 4)
    square(x, y)
    with pytest.raises(ValueError, match="y is read-only"):
        square(y, x)
    assert (x.tolist(), y.to_numpy().tolist()) == ([1, 2, 3, 4], [1, 4, 9, 16])
    if arch == ti.cpu:
        assert jax.numpy.from_dlpack(y).unsafe_buffer_pointer() == np.asarray(y).ctypes.data


def test_jax_arrays_that_have_no_memory_are_refused():
    jax = pytest.importorskip("jax")
    deleted, y = jax.numpy.ones(4), np.zeros(4, np.float32)
    deleted.delete()
    for call in (lambda: square(deleted, y), lambda: jax.jit(lambda x: square(x, y))(y)):
        with pytest.raises(ValueError, match="no memory"):
            call()
