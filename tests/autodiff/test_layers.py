"""Whole simulations as operations of PyTorch and of JAX."""

import numpy as np
import pytest

import lanewise as ti

array = ti.types.ndarray()


@ti.data_oriented
class Beads:
    """They are stepped in place, through a sparse grid that is cleared each time."""

    def __init__(self, dtype):
        self.x, self.grid = ti.Vector.field(2, dtype, 3, needs_grad=True), ti.field(dtype, needs_grad=True)
        self.blocks = ti.root.pointer(ti.i, 4)
        self.blocks.dense(ti.i, 2).place(self.grid, self.grid.grad)

    @ti.kernel
    def scatter(self, push: array):
        for p in self.x:
            self.grid[p] += self.x[p].x * push[p]
            self.grid[p + 1] += self.x[p].y ** 2

    @ti.kernel
    def gather(self):
        for p in self.x:
            self.x[p] += 0.3 * self.grid[p] * ti.Vector([self.x[p].y, -1.0])

    def step(self, push):
        self.blocks.deactivate_all()
        self.scatter(push)
        self.gather()


def model_step(xp, x, push):
    grid = x[:, 0] * push + xp.concatenate([0 * x[:1, 1], x[:-1, 1] ** 2])
    return x + 0.3 * grid[:, None] * xp.stack([x[:, 1], -1 + 0 * push], 1)


def tensors(arch, dtype):
    torch = pytest.importorskip("torch")
    device = "cuda" if arch == ti.cuda and torch.cuda.is_available() else "cpu"
    x, push = (torch.linspace(-1, 0.8, n, dtype=getattr(torch, dtype), device=device) for n in (6, 3))
    return torch, x.reshape(3, 2).requires_grad_(), push.requires_grad_()


@pytest.mark.needs("f64")
@pytest.mark.parametrize("budget", [None, 0])
def test_gradcheck_on_a_layer_that_is_called_twice_through_a_grid(arch, budget):
    (torch, x, push), beads = tensors(arch, "float64"), Beads(ti.f64)

    def simulate(start, push, steps):
        beads.x.from_torch(start)
        for _ in range(steps):
            beads.step(push)
        return beads.x

    layer = ti.ad.torch_function(simulate, memory_budget=budget)
    assert torch.autograd.gradcheck(
        lambda x, push: layer(layer(x, push, 3), 2 * push, steps=2), (x, push), nondet_tol=1e-12
    )


def test_a_model_may_steer_between_the_steps(arch):
    (torch, x, push), beads = tensors(arch, "float32"), Beads(ti.f32)
    torch.manual_seed(0)
    controller, pushes = torch.nn.Linear(2, 1, device=x.device), torch.stack([push, -push])

    @ti.ad.torch_function
    def simulate(given):
        beads.x.from_torch(given["start"] / 2)
        for step in range(2):
            beads.step(controller(beads.x.to_torch(x.device))[:, 0])
            beads.step(given["pushes"][step])
        return {"end": beads.x.to_torch(x.device) ** 2, "steps": 4}

    def model():
        state = x / 2
        for step in range(2):
            state = model_step(torch, model_step(torch, state, controller(state)[:, 0]), pushes[step])
        return state**2

    inputs = x, push, controller.weight
    expected, result = (
        torch.autograd.grad(model().sum(), inputs, retain_graph=True),
        simulate({"start": x, "pushes": pushes}),
    )
    left = beads.x.to_numpy()
    result["end"].sum().backward()
    for one, gradient in zip(inputs, expected):
        torch.testing.assert_close(one.grad, gradient, rtol=1e-3, atol=1e-5)
    assert result["steps"] == 4 and (beads.x.to_numpy() == left).all()


def test_a_kernel_that_is_called_twice_through_a_field_and_one_that_works_in_place(arch):
    torch, _, push = tensors(arch, "float32")
    grid, weight = ti.field(ti.f32, 3, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    weight[None] = 1

    @ti.kernel
    def square(p: array, q: array):
        for i in p:
            grid[i] = p[i] * weight[None]
        for i in q:
            q[i] = grid[i] ** 2

    @ti.kernel
    def square_in_place(y: array):
        for i in y:
            y[i] = y[i] ** 2

    layer = ti.ad.torch_function(square, outputs="q")
    result = ti.ad.torch_function(square_in_place, "y")(
        layer(layer(push, torch.empty_like(push)), torch.empty_like(push))
    )
    result.sum().backward()
    torch.testing.assert_close((result, push.grad), (push**8, 8 * push**7))
    assert weight.grad[None] == pytest.approx(12 * (push**8).sum().item(), rel=1e-5)


@ti.kernel
def add_square(x: array, total: array):
    for i in x:
        total[i] += x[i] ** 2


def in_turns(add, x):
    total = x.clone()
    add(x, total)
    early = 3 * total
    add(early, total)
    total[1:].mul_(2)
    add(x[:2], total[1:])
    spare = x.new_zeros(3).requires_grad_(add is add_square)
    for _ in range(2):
        add(total, spare)
        early = early + spare
        spare.zero_()
    return early


def test_kernels_and_pytorch_take_turns_on_one_tensor(arch):
    torch, _, x = tensors(arch, "float32")
    result, expected = (
        ti.ad.torch_function(in_turns)(add_square, x),
        in_turns(lambda x, total: total.add_(x.clone() ** 2), x),
    )
    ours, theirs = ((one, *torch.autograd.grad(one.sum(), x)) for one in (result, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_tensor_that_changes_behind_a_tape_is_refused():
    ti.init(ti.cpu)
    torch, _, x = tensors(ti.cpu, "float32")
    total, loss = torch.zeros(3, requires_grad=True), torch.zeros(1, requires_grad=True)
    with pytest.raises(ti.TaichiRuntimeError, match="PyTorch has changed"), ti.ad.Tape(loss):
        for _ in range(2):
            total.detach().zero_()
            add_square(x, total)


def test_what_a_layer_cannot_follow_is_named():
    ti.init(ti.cpu)
    (torch, x, push), beads = tensors(ti.cpu, "float32"), Beads(ti.f32)
    beads.x.from_torch(x)

    @ti.ad.torch_function
    def advance(push):
        beads.step(push)
        return beads.x

    advance(push)
    with pytest.warns(match="from call to call"):
        advance(push).sum().backward()
    result = advance(changed := 2 * push)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
    with pytest.raises(ti.TaichiRuntimeError, match="returns no tensor"):
        ti.ad.torch_function(beads.step)(push)
    with torch.no_grad():
        assert not advance(push).requires_grad


@pytest.mark.parametrize("transform", ["grad", "jit", "vmap"])
def test_a_layer_of_jax(arch, transform):
    jax = pytest.importorskip("jax")
    beads, jnp = Beads(ti.f32), jax.numpy

    def simulate(start, push, steps):
        beads.x.copy_from(start)
        for _ in range(steps):
            beads.step(push)
        return beads.x

    layer = ti.ad.jax_function(simulate, None if transform == "grad" else jax.ShapeDtypeStruct((3, 2), np.float32))
    wrap = {"grad": lambda f: f, "jit": jax.jit, "vmap": lambda f: jax.vmap(f, (None, 0))}[transform]
    with jax.default_device(jax.devices("cpu")[0]):
        x, push = jnp.linspace(-1, 0.8, 6).reshape(3, 2), jnp.linspace(-1, 0.8, 3)
        push = jnp.stack([push, -push]) if transform == "vmap" else push
        ours, expected = (
            wrap(jax.grad(lambda x, push: (loss(x, push) ** 2).sum(), (0, 1)))(x, push)
            for loss in (
                lambda x, push: layer(layer(x, push, 2), 2 * push, 1),
                lambda x, push: model_step(jnp, model_step(jnp, model_step(jnp, x, push), push), 2 * push),
            )
        )
    for own, other in zip(ours, expected):
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-6)


def test_a_layer_of_jax_must_be_a_function_of_its_arguments():
    jax = pytest.importorskip("jax")
    ti.init(ti.cpu)
    beads = Beads(ti.f32)
    beads.x.fill(1)
    layer = ti.ad.jax_function(lambda push: (beads.step(push), beads.x)[1])
    with jax.default_device(jax.devices("cpu")[0]):
        with pytest.raises(ti.TaichiRuntimeError, match="another result"):
            jax.grad(lambda push: layer(push).sum())(jax.numpy.ones(3))
        with pytest.raises(ti.TaichiRuntimeError, match="shapes of its results"):
            jax.jit(layer)(jax.numpy.ones(3))
