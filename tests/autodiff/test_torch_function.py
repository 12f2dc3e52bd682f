"""Kernels inside PyTorch's autograd."""

import numpy as np
import pytest

import lanewise as ti

torch = pytest.importorskip("torch")
array = ti.types.ndarray()


@ti.kernel
def accumulate(x: array, picks: array, scale: ti.f32, y: array):
    for i in y:
        y[i] += scale * ti.sin(x[picks[i]]) * x[0]


@pytest.mark.needs("f64")
def test_against_pytorch_s_own_check(arch):
    device = "cuda" if arch == ti.cuda and torch.cuda.is_available() else "cpu"
    function = ti.ad.torch_function(accumulate, outputs="y")
    x, start = (torch.linspace(-1, 1, n, dtype=torch.float64, device=device).requires_grad_() for n in (8, 3))
    picks = torch.tensor([3, 1, 3], dtype=torch.int32, device=device)
    assert torch.autograd.gradcheck(lambda x, start: function(x[::2], picks, 0.5, start.clone()), (x, start))


def test_a_layer_of_a_model_works_in_place():
    ti.init(ti.cpu)

    @ti.data_oriented
    class Polar:
        @ti.kernel
        def run(self, points: ti.types.ndarray(ti.math.vec2, needs_grad=True), radii: array, angles: array):
            for i in points:
                radii[i], angles[i] = points[i].norm(), ti.atan2(points[i].y, points[i].x)

    function = ti.ad.torch_function(Polar().run, outputs=["radii", "angles"])
    torch.manual_seed(0)
    layer, inputs, storage = torch.nn.Linear(3, 2), torch.randn(5, 3), torch.empty(5)
    radii, _ = function(layer(inputs), angles=torch.empty(5), radii=storage)
    assert radii.data_ptr() == storage.data_ptr()
    (gradient,) = torch.autograd.grad(radii.sum(), layer.weight)
    (expected,) = torch.autograd.grad(layer(inputs).norm(dim=1).sum(), layer.weight)
    np.testing.assert_allclose(gradient, expected, rtol=1e-5)


def test_outputs_must_be_tensor_arguments():
    ti.init(ti.cpu)
    with pytest.raises(ti.TaichiRuntimeError, match="x, picks, scale, y"):
        ti.ad.torch_function(accumulate, outputs="z")
    with pytest.raises(TypeError, match="must be a tensor"):
        ti.ad.torch_function(accumulate, outputs="y")(torch.ones(2), np.zeros(2, np.int32), 1, np.zeros(2))


def test_a_tape_takes_tensors(arch):
    x, loss = torch.arange(4.0, requires_grad=True), torch.ones(1, requires_grad=True)

    @ti.kernel
    def add_squares(x: array, loss: array):
        for i in x:
            loss[0] += x[i] ** 2

    with ti.ad.Tape(loss, validation=True):
        add_squares(x, loss)
    assert (loss.item(), x.grad.tolist()) == (14, [0, 2, 4, 6])
    with pytest.raises(ti.TaichiRuntimeError, match="requires_grad"):
        ti.ad.Tape(torch.ones(1))


@pytest.mark.needs("f64")
def test_an_output_may_be_a_view(arch):
    function, picks = ti.ad.torch_function(accumulate, outputs="y"), torch.tensor([2, 1], dtype=torch.int32)

    def fill_a_part(x, start):
        whole = start.clone()
        function(x, picks, 0.5, whole[1::2])
        return whole

    x, start = (torch.linspace(-1, 2, n, dtype=torch.float64).requires_grad_() for n in (3, 4))
    assert torch.autograd.gradcheck(fill_a_part, (x, start))


def test_what_would_give_a_wrong_gradient_is_refused():
    ti.init(ti.cpu)

    @ti.kernel
    def two_stages(x: array, middle: array, y: array):
        for i in x:
            middle[i] = 2 * x[i]
        for i in x:
            y[i] = middle[i] ** 2

    x, middle = torch.arange(3.0, requires_grad=True), torch.zeros(3)
    with pytest.raises(ti.TaichiRuntimeError, match="writes to the tensor middle"):
        ti.ad.torch_function(two_stages, outputs="y")(x, middle, torch.zeros(3))
    assert not middle.any()
    y, _ = ti.ad.torch_function(two_stages, outputs=["y", "middle"], validation=True)(x, middle, torch.zeros(3))
    y.sum().backward()
    assert x.grad.tolist() == [0, 8, 16]
