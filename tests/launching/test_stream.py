"""Launches and transfers are commands of one stream, and a transfer moves each byte once."""

import numpy as np
import pytest

import lanewise as ti
from lanewise._devices import transfers
from lanewise._runtime.context import current
from lanewise._runtime.recording import recording


@ti.kernel
def double(x: ti.template()):
    for I in ti.grouped(x):
        x[I] *= 2


@pytest.fixture
def crossings(arch, monkeypatch):
    """The bytes of each read and write of a GPU's memory."""
    if current().device.is_host:
        pytest.skip("the CPU has no bus to cross")
    sizes, kind = [], type(current().device.allocate(16))
    for name in "read", "write":

        def counted(self, offset, data, method=getattr(kind, name)):
            sizes.append(data.nbytes)
            method(self, offset, data)

        monkeypatch.setattr(kind, name, counted)
    return sizes


@pytest.fixture
def on_the_device(monkeypatch):
    """Even small data is moved by kernels, and in several pieces."""
    for name, value in {"_SMALL_SPAN": 0, "_LARGE_FILL": 0, "_MOST_STAGED": 256}.items():
        monkeypatch.setattr(transfers, name, value)


def test_a_recorder_takes_every_launch_and_write_in_order(arch, monkeypatch):
    seen = []

    class Recorder:
        def stand_in(self, kernel):
            return None

        def note_read(self, target, cell):
            pass

        def take(self, command):
            seen.append(type(getattr(command, "write", command)).__name__)
            return current().stream.submit(command)

    x = ti.field(ti.i32, 3)
    double(x)
    monkeypatch.setattr(recording, "recorder", Recorder())
    x.from_numpy(np.arange(3))
    x[0] = 5
    double(x)
    assert (x[0], x.to_numpy().tolist()) == (10, [10, 2, 4])
    assert seen == ["Write", "WriteScalars", "Launch"]


def test_the_profiler_lists_transfers_apart_from_kernels(init, capsys):
    init(kernel_profiler=True)
    x = ti.field(ti.i32, 3)
    x.fill(1), double(x), x.to_numpy()
    assert x[0] == 2
    ti.profiler.print_kernel_profiler_info()
    kernels, others = capsys.readouterr().out.split("Transfers")
    counts = {row[-1]: row[1] for row in map(str.split, others.splitlines()) if row and row[0].endswith("%")}
    assert "double" in kernels and "fill" not in kernels and counts == {"fill": "1", "read": "2"}


def test_each_byte_of_a_struct_crosses_once_each_way(crossings):
    count, names = 5000, [f"m{number}" for number in range(16)]
    x = ti.Struct.field(dict.fromkeys(names, ti.f32), shape=count)
    values = {name: np.arange(count, dtype=np.float32) + number for number, name in enumerate(names)}
    x.from_numpy(values)
    assert sum(crossings) == 16 * 4 * count
    np.testing.assert_equal(x.to_numpy(), values)
    assert sum(crossings) == 2 * 16 * 4 * count
    assert current().device.compilations <= 4


def test_a_fill_and_a_copy_send_nothing(crossings):
    a, b = ti.ndarray(ti.math.vec3, 1 << 14), ti.ndarray(ti.math.vec3, 1 << 14)
    a.fill([1, 2, 3])
    b.copy_from(a)
    assert not crossings and (b.to_numpy() == [1, 2, 3]).all()


def random_layout(random, dtypes):
    """A field between neighbours in a random dense tree."""
    dtype, count = dtypes[random.integers(len(dtypes))], random.choice([1, 2, 3, 40])
    x, before, after = ti.Vector.field(count, dtype), ti.field(ti.u8), ti.field(dtype)
    node = ti.root
    for _ in range(random.integers(1, 4)):
        axes = random.permutation(3)[: random.integers(1, 3)].tolist()
        node = node.dense(ti.axes(*axes), random.integers(1, 5, len(axes)).tolist())
    node.place(*[before] * random.integers(2), x, after)
    return x, after


@pytest.mark.parametrize("seed", range(8))
def test_transfers_of_random_layouts_leave_the_neighbours_alone(arch, on_the_device, seed):
    random = np.random.default_rng(seed)
    x, after = random_layout(random, [ti.u8, ti.i16, ti.f32, ti.i64])
    values, others = random.integers(100, size=(*x.shape, x.n)), random.integers(100, size=x.shape)
    after.from_numpy(others)
    x.from_numpy(np.asfortranarray(values))
    last = tuple(extent - 1 for extent in x.shape)
    assert x[last].to_list() == values[last].tolist()
    np.testing.assert_array_equal(x.to_numpy(), values)
    x.get_scalar_field(0).fill(7)
    values[..., 0] = 7
    np.testing.assert_array_equal(x.to_numpy(), values)
    x.fill(list(range(x.n)))
    assert (x.to_numpy() == np.arange(x.n)).all()
    x.fill(0)
    assert not x.to_numpy().any()
    np.testing.assert_array_equal(after.to_numpy(), others)


def test_large_fills_and_strided_transfers_work_under_debug_and_after_a_failure(init):
    init(debug=True)
    x = ti.Struct.field({"a": ti.i32, "b": ti.i32}, shape=1 << 15)

    @ti.kernel
    def fail():
        assert x[0].a == 0

    x.a.fill(3)
    with pytest.raises(AssertionError):
        fail()
    x.b.from_numpy(np.arange(1 << 15))
    assert (x.a.to_numpy() == 3).all() and (x.b.to_numpy() == np.arange(1 << 15)).all()


def test_data_knows_its_device(init):
    init()
    x = ti.ndarray(ti.f32, 2)
    device = x.__dlpack_device__()
    ti.init(ti.cpu)
    assert x.__dlpack_device__() == device
