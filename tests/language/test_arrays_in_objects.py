"""Ndarrays that a kernel reaches through `self`, a template or a dataclass, and ndarrays of structs."""

import copy
import dataclasses
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as ti

Particle = ti.types.struct(mass=ti.f32, at=ti.math.vec2, tag=ti.types.struct(kind=ti.u8, heat=ti.f32))


def array_of(values, **needs):
    result = ti.ndarray(ti.f32, len(values), **needs)
    result.from_numpy(np.array(values))
    return result


@ti.data_oriented
class Pair:
    def __init__(self, old, new):
        self.old, self.new = old, new

    @ti.func
    def value(self, i):
        return self.old[i]

    @ti.kernel
    def square(self):
        for i in self.new:
            self.new[i] = self.value(i) ** 2 + 1

    def step(self):
        self.square()
        self.old, self.new = self.new, self.old


def test_members_may_be_swapped_and_replaced(eager):
    pair, wanted = Pair(array_of([0, 0.5]), array_of([0, 0])), np.array([0, 0.5])
    for _ in range(5):
        pair.step()
        wanted = wanted**2 + 1
    np.testing.assert_allclose(pair.old.to_numpy(), wanted, rtol=1e-6)
    pair.old = pair.new = array_of([1, 2, 3])
    pair.square()
    assert pair.old.to_numpy().tolist() == [2, 5, 10]
    pair.old, pair.new = ti.ndarray(ti.i32, 4), ti.ndarray(ti.i32, 4)
    pair.square()
    assert pair.new.to_numpy().tolist() == [1] * 4
    pair.old = None
    with pytest.raises(ti.TaichiCompilationError, match="NoneType"):
        pair.square()


def test_calls_with_members_take_the_fast_path(monkeypatch):
    ti.init(ti.cpu)
    pair = Pair(array_of([1]), array_of([0]))
    assert "self.old" in ti.inspect(pair.square).after("trace")
    pair.step()
    pair.step()
    monkeypatch.setattr(Pair.square, "_launch", None)
    pair.step()
    assert pair.old[0] == 26


def test_a_replaced_member_is_freed():
    ti.init(ti.cpu)
    pair = Pair(array_of([1]), array_of([0]))
    pair.square()
    ti.sync()
    old, pair.old = weakref.ref(pair.old), None
    assert old() is None


@pytest.mark.parametrize("replay", [True, False])
def test_a_capture_keeps_the_members_of_each_launch(init, replay):
    init(replay=replay)
    pair = Pair(array_of([0]), array_of([0]))
    two_steps = ti.capture(lambda: [pair.step(), pair.step()])
    two_steps()
    two_steps()
    assert pair.old[0] == 26


def test_a_tape_keeps_the_members_of_each_launch(arch):
    first, second, loss = (array_of([value], needs_grad=True) for value in (3, 0, 0))
    pair = Pair(first, second)
    for _ in range(2):  # the second time, the calls have a fast path
        pair.old, pair.new = first, second
        with ti.ad.Tape(loss):
            pair.square()
            pair.old, pair.new = second, loss
            pair.square()
        assert (loss[0], first.grad[0]) == (101, 2 * 10 * 2 * 3)
    second.grad[0], loss.grad[0] = 0, 1
    pair.square.grad()
    assert second.grad[0] == 2 * 10


def test_a_tape_goes_back_through_swapped_members_and_an_overwritten_texture(arch):
    @ti.kernel
    def paint(texture: ti.types.rw_texture(1, fmt=ti.Format.r32f), value: ti.f32):
        texture.store([0], ti.math.vec4(value))

    @ti.kernel
    def weigh(pair: ti.template(), texture: ti.types.texture(1), loss: ti.types.ndarray()):
        loss[0] += pair.old[0] * texture.fetch([0], 0).r

    start, spare, loss = (array_of([value], needs_grad=True) for value in (1, 0, 0))
    pair, texture = Pair(start, spare), ti.Texture(ti.Format.r32f, (1,))
    with ti.ad.Tape(loss):
        for weight in (1, 10, 100):
            pair.step()
            paint(texture, weight)
            weigh(pair, texture, loss)
    assert (loss[0], start.grad[0]) == (2 + 10 * 5 + 100 * 26, 2 + 10 * 2 * 4 + 100 * 2 * 4 * 10)


def test_arrays_in_lists_and_other_objects(arch):
    @ti.kernel
    def total(scene: ti.template(), extra: ti.types.ndarray()) -> ti.f32:
        result = scene.tables["weights"][scene.tables["weights"].shape[0] - 1] + extra[0]
        current = ti.static(scene.current)
        for body in ti.static(scene.bodies):
            result += body.scale * body.mass[0]
        return result + 1000 * current.mass[0] + scene.picture.fetch([0], 0).a

    bodies = [SimpleNamespace(scale=10**k, mass=array_of([k])) for k in (1, 2)]
    scene = SimpleNamespace(tables={"weights": array_of([0, 5])}, bodies=bodies, current=bodies[0])
    scene.picture, extra = ti.Texture(ti.Format.r8, (1,)), array_of([-1])
    assert total(scene, extra) == total(scene, extra) == 1215
    scene.current = bodies[1]
    assert total(scene, extra) == 2215
    scene.tables["weights"] = array_of([0, 5, 7])
    assert total(scene, extra) == 2217
    bodies.append(SimpleNamespace(scale=10, mass=array_of([3])))
    assert total(scene, extra) == 2247


def test_the_shape_of_a_member_is_static(arch):
    @ti.kernel
    def size(holder: ti.template()) -> ti.i32:
        return ti.Vector.one(int, holder.values.shape[0]).sum() * holder.values.n

    holder = SimpleNamespace(values=ti.ndarray(ti.math.vec2, 3))
    assert size(holder) == size(holder) == 6
    holder.values = ti.ndarray(ti.math.vec2, 4)
    assert size(holder) == 8


@pytest.mark.parametrize(
    "decorate", [dataclasses.dataclass, dataclasses.dataclass(frozen=True, slots=True), ti.dataclass]
)
def test_a_dataclass_of_arrays_is_an_argument(arch, decorate):
    @decorate
    class Spring:
        x: ti.types.ndarray(ti.f32, 1)
        stiffness: float

        @ti.func
        def force(self, i):
            return -self.stiffness * self.x[i]

    @decorate
    class Model:
        spring: Spring
        out: ti.types.ndarray()

    @ti.func
    def store(model: Model, i):
        model.out[i] = model.spring.force(i)

    @ti.kernel
    def forces(model: Model):
        for i in model.out:
            store(model, i)

    for stiffness in (1, 2, 3):
        forces(model := Model(Spring(array_of([1, 2]), stiffness), np.zeros(2, np.float32)))
        assert model.out.tolist() == [-stiffness, -2 * stiffness]
    with pytest.raises(ti.TaichiRuntimeTypeError, match="must be a Model"):
        forces(model.spring)


@pytest.mark.parametrize("annotation", [ti.types.ndarray(), ti.types.ndarray(Particle, 2)])
def test_an_array_of_structs_in_a_kernel(arch, annotation):
    @ti.kernel
    def move(particles: annotation) -> ti.f32:
        total = 0.0
        for i, j in particles:
            particles[i, j].at += [i, j]
            particles[i, j].tag = ti.Struct(kind=particles.shape[1], heat=particles.mass[i, j])
            total += particles[i, j].mass
        return total

    for shape in [(2, 3), (2, 3), (1, 2)]:
        particles = Particle.ndarray(shape)
        particles.mass.fill(2)
        assert move(particles) == 2 * np.prod(shape)
        found = particles.to_numpy()
        assert np.array_equal(found["at"], np.dstack(np.indices(shape)))
        assert particles[0, 1].tag.to_dict() == {"kind": shape[1], "heat": 2}


def test_an_array_of_structs_in_python(arch, tmp_path):
    particles, loaded, copied = (ti.ndarray(Particle, 3) for _ in range(3))
    particles.fill(1)
    particles[1] = Particle(5, [6, 7])
    particles[2].at.y, particles[2].tag.kind = 8, 9
    ti.save(tmp_path / "state.npz", particles=pickle.loads(pickle.dumps(copy.copy(particles))))
    ti.load(tmp_path / "state.npz", particles=loaded)
    copied.copy_from(loaded)
    particles.from_numpy(copied.to_numpy())
    assert particles.at.to_numpy().tolist() == [[1, 1], [6, 7], [1, 8]]
    assert particles.tag.kind.to_numpy().tolist() == [1, 0, 9]


def test_an_array_of_structs_as_a_member_and_its_gradient(arch):
    @ti.kernel
    def energy(cloud: ti.template(), loss: ti.types.ndarray()):
        for i in cloud.particles:
            loss[0] += cloud.particles[i].mass * cloud.particles[i].tag.heat

    cloud, loss = SimpleNamespace(), array_of([0], needs_grad=True)
    for count in (2, 3):
        cloud.particles = ti.ndarray(Particle, count, needs_grad=True)
        cloud.particles.fill(Particle(2, tag={"kind": 0, "heat": 5}))
        with ti.ad.Tape(loss):
            energy(cloud, loss)
        assert (loss[0], cloud.particles.grad[1].mass, cloud.particles.grad.tag.heat[1]) == (10 * count, 5, 2)


def test_an_array_of_other_structs_is_refused():
    @ti.kernel
    def take(particles: ti.types.ndarray(Particle, 1)):
        pass

    ti.init(ti.cpu)
    take(ti.ndarray(Particle, 1))
    for wrong in (ti.ndarray(ti.types.struct(mass=ti.f32), 1), ti.ndarray(Particle, (1, 1)), np.zeros(1, np.float32)):
        with pytest.raises(ValueError, match="particles must have"):
            take(wrong)


def test_a_struct_with_many_members(arch):
    names = [f"m{k}" for k in range(24)]
    rows = ti.ndarray(ti.types.struct(**dict.fromkeys(names, ti.i32)), 3)

    @ti.kernel
    def count(rows: ti.types.ndarray()):
        for i in rows:
            for k, name in ti.static(enumerate(names)):
                rows[i][name] += i + k

    count(rows)
    assert [rows.get_member_field(name)[2] for name in names] == list(range(2, 26))
