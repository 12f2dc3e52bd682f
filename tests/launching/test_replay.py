"""Launches that wait in the queue, and batches that are replayed. A program must not be able to tell."""

import copy
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from eager_replay import eager_replay, fused, replayed, waiting

import lanewise as ti
from lanewise._devices.cpu import tuning
from lanewise._passes.cpu.schedule import SCALE_UNIT
from lanewise._runtime import replays
from lanewise._runtime.context import current

N = 256
array = ti.types.ndarray()


@ti.data_oriented
class Ring:
    """Each launch reads its neighbours in what the last one wrote, so no two are fused."""

    def __init__(self):
        self.x, self.y = ti.field(ti.i32, N), ti.field(ti.i32, N)
        self.expected = np.zeros(N, np.int32)

    @ti.kernel
    def forth(self, step: ti.i32):
        for i in self.x:
            self.y[i] = self.x[(i + 1) % N] + step * i

    @ti.kernel
    def back(self):
        for i in self.x:
            self.x[i] = self.y[(i + 2) % N]

    @ti.kernel
    def total(self) -> ti.i32:
        return self.y[5]

    def frame(self, step=1):
        for _ in range(2):
            self.forth(step)
            self.back()
            self.expected = np.roll(np.roll(self.expected, -1) + step * np.arange(N, dtype=np.int32), -2)

    def learn(self):
        for _ in range(6):
            self.frame()
            ti.sync()
        return self

    def start_a_frame(self):
        """Gives what `y` must hold."""
        self.forth(3)
        assert waiting() == 1
        return np.roll(self.expected, -1) + 3 * np.arange(N)


def test_a_frame_is_replayed_with_the_numbers_of_each_call(eager):
    ring = Ring()
    for step in [1, 1, 1, 1, 1, 1, 2, -7, -7, 0, 5]:
        ring.frame(step)
        assert (ring.x.to_numpy() == ring.expected).all()
    assert replayed() == [4] and not fused()


def test_a_zero_keeps_its_sign_in_a_replay(eager):
    x = ti.field(ti.f32, 4)

    @ti.kernel
    def put(i: ti.template(), value: ti.f32):
        x[i] = value

    for value in [0.0] * 6 + [-0.0, float("inf"), 0.0]:
        for i in [0, 0, 1, 1]:
            put(i, value)
        assert x.to_numpy()[:2].tobytes() == np.float32([value] * 2).tobytes()


def test_on_the_cpu_the_last_launch_of_a_frame_runs_it():
    with eager_replay():
        ti.init(ti.cpu)
        ring = Ring()
        for _ in range(9):
            ring.frame()
            assert not waiting()
        assert replayed() == [2]


ACCESSES = {
    "element": lambda ring: [ring.y[i] for i in range(N)],
    "to_numpy": lambda ring: ring.y.to_numpy(),
    "view": lambda ring: np.asarray(ring.y),
    "copy": lambda ring: copy.deepcopy(ring.y).to_numpy(),
    "coo": lambda ring: ring.y.to_coo()[1],
}


@pytest.mark.parametrize("access", ACCESSES)
def test_every_read_sees_the_launches_that_wait(eager, access):
    ring = Ring().learn()
    expected = ring.start_a_frame()
    assert (ACCESSES[access](ring) == expected).all()


def test_results_writes_and_checkpoints_keep_their_place(eager, tmp_path):
    ring = Ring().learn()
    expected = ring.start_a_frame()
    assert ring.total() == expected[5]
    ring.start_a_frame()
    ring.y[5] = -1
    assert ring.y[5] == -1
    ring.start_a_frame()
    ring.x.fill(0)
    assert (ring.y.to_numpy() == expected).all()
    ring.expected[:] = 0
    expected = ring.start_a_frame()
    ti.save(tmp_path / "state", y=ring.y)
    ring.y.fill(0)
    ti.load(tmp_path / "state", y=ring.y)
    assert (ring.y.to_numpy() == expected).all()


def test_no_launch_waits_while_a_view_of_its_memory_lives():
    with eager_replay():
        ti.init(ti.cpu)
        ring = Ring().learn()
        view = np.asarray(ring.y)[3:]
        ring.forth(3)
        assert not waiting() and view[0] == ring.expected[4] + 9
        del view
        ring.learn().start_a_frame()


def test_a_launch_with_a_numpy_array_never_waits(eager):
    @ti.kernel
    def add(target: array, step: ti.i32):
        for i in target:
            target[i] += step

    host, own = np.zeros(N, np.int32), ti.ndarray(ti.i32, N)
    for frame in range(1, 9):
        add(own, 1)
        add(host, 2)
        assert (host == 2 * frame).all()
        add(own, 3)
    assert (own.to_numpy() == 32).all()


def test_an_array_outlives_the_launches_that_wait_for_it(eager):
    out = ti.field(ti.i32, N)

    @ti.kernel
    def take(source: array):
        for i in out:
            out[i] += source[N - 1 - i]

    source = ti.ndarray(ti.i32, N)
    source.fill(2)
    for _ in range(5):
        take(source), take(source), ti.sync()
    take(source)
    assert waiting() == 1
    del source
    others = [ti.ndarray(ti.i32, N) for _ in range(4)]
    assert (out.to_numpy() == 22).all() and not others[0].to_numpy().any()


def test_work_starts_by_itself_while_python_is_busy(eager):
    ring = Ring().learn()
    expected, deadline = ring.start_a_frame(), time.monotonic() + 20
    while current().stream.queue.held_work() and time.monotonic() < deadline:
        time.sleep(0.005)
    assert not current().stream.queue.held_work() and (ring.y.to_numpy() == expected).all()


def test_random_numbers_are_those_of_single_launches(init):
    def draws(replay):
        init(replay=replay, random_seed=5)
        x, y, seen = ti.field(ti.f32, N), ti.field(ti.f32, N), []

        @ti.kernel
        def draw(target: ti.template()):
            for i in x:
                y[i] *= 0.5
            for i in target:
                target[i] += ti.random()

        @ti.kernel
        def halve():
            for i in x:
                x[i] *= 0.5

        for _ in range(8):
            halve(), draw(x), draw(y)
            seen += [x.to_numpy(), y.to_numpy()]
        assert fused() == ["halve+draw"] * replay
        return np.array(seen)

    with eager_replay():
        assert (draws(False) == (with_replay := draws(True))).all()
    assert len(np.unique(with_replay[-2] - with_replay[-4] / 2)) > N // 2


def test_the_cells_of_a_sparse_field_may_change_in_every_frame(eager):
    x, total = ti.field(ti.i32), ti.field(ti.i32, ())
    blocks = ti.root.pointer(ti.i, 512)
    blocks.dense(ti.i, 8).place(x)

    @ti.kernel
    def mark(count: ti.i32):
        for i in range(count):
            x[8 * i] = 1

    @ti.kernel
    def visit():
        for _ in x:
            total[None] += 1

    @ti.kernel
    def clear():
        for i in blocks:
            ti.deactivate(blocks, i)

    expected = 0
    for frame, count in enumerate([3, 9, 1, 40, 2, 2, 500, 0, 17, 300, 5, 6]):
        if frame % 5 == 4:  # the frame then starts with a list that is out of date
            x[4095], expected = 1, expected + 3 * 8
        visit(), mark(count), visit(), visit(), clear()
        expected += 2 * 8 * count
        assert total[None] == expected
    assert replayed()


def test_a_fault_in_a_fused_launch_names_its_own_line(eager):
    x, y = ti.field(ti.i32, N), ti.field(ti.i32, N)

    @ti.kernel
    def first():
        for i in x:
            x[i] += 1

    @ti.kernel
    def second(shift: ti.i32):
        for i in x:
            y[i + shift] = x[i]

    for _ in range(6):
        first(), second(0), ti.sync()
    assert fused() == ["first+second"]
    with pytest.warns(RuntimeWarning, match="out of range") as caught:
        first(), second(1), ti.sync()
    assert caught[0].lineno == second.__wrapped__.__code__.co_firstlineno + 3


def test_an_error_comes_with_the_value_that_is_read(eager, monkeypatch):
    if eager == ti.cuda:
        monkeypatch.setattr("lanewise._devices.cuda.device.PEEKS_BEFORE_MAILBOX", 0)
    items, small = ti.field(ti.i32), ti.field(ti.u8, 7)
    ti.root.dynamic(ti.i, 8).place(items)
    small.from_numpy(np.arange(7, dtype=np.uint8))

    @ti.kernel
    def push(value: ti.f32) -> ti.types.vector(3, ti.f32):
        items.append(1)
        return [value, -value, 0.5]

    assert [push(k).to_list() for k in range(8)] == [[k, -k, 0.5] for k in range(8)]
    assert [small[i] for i in range(7)] == list(range(7))
    with pytest.raises(ti.TaichiRuntimeError, match="full"):
        push(1)


@pytest.mark.parametrize("option", [{"replay": False}, {"debug": True}, {"kernel_profiler": True}])
def test_some_options_turn_it_off(init, option):
    with eager_replay():
        init(**option)
        ring = Ring().learn()
        ring.forth(1)
        assert not waiting() and not replayed()


def test_a_tape_sees_every_launch(eager):
    x, y, loss = (ti.field(ti.f32, shape, needs_grad=True) for shape in (N, N, ()))

    @ti.kernel
    def square():
        for i in x:
            y[i] = x[i] ** 2

    @ti.kernel
    def total():
        for i in x:
            loss[None] += 3 * y[i]

    for value in range(8):
        x.fill(value)
        with ti.ad.Tape(loss):
            square(), total()
        assert loss[None] == 3 * N * value**2 and (x.grad.to_numpy() == 6 * value).all()
    assert fused() == ["square+total", "total.grad+square.grad"]


def test_a_replay_does_not_keep_fields_alive(eager):
    builder, x = ti.FieldsBuilder(), ti.field(ti.i32)
    builder.dense(ti.i, N).place(x)
    tree = builder.finalize()

    @ti.kernel
    def add(field: ti.template(), step: ti.template()):
        for i in field:
            field[i] += step

    for _ in range(6):
        add(x, 1), add(x, 2), ti.sync()
    memory = weakref.ref(x._allocation.memories[0])
    assert fused() and replayed()
    gc.disable()
    try:
        tree.destroy()
        assert memory() is None
    finally:
        gc.enable()


def test_the_number_of_replays_is_bounded(eager, monkeypatch):
    monkeypatch.setattr(replays, "_MOST_REPLAYS", 5)

    @ti.kernel
    def bump(a: array):
        a[0] += 1

    for _ in range(12):
        one = ti.ndarray(ti.i32, 1)
        for _ in range(6):
            bump(one), bump(one), ti.sync()
        assert one[0] == 12 and len(replayed()) <= 5


def test_threads_may_launch_at_once(eager):
    rings = [Ring().learn() for _ in range(3)]
    threads = [threading.Thread(target=lambda r=ring: [r.frame(k % 3) for k in range(40)]) for ring in rings]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert all((ring.x.to_numpy() == ring.expected).all() for ring in rings)


def test_ctrl_c_loses_no_launch_whose_call_has_returned(eager, ctrl_c, monkeypatch):
    ring = Ring().learn()
    expected, run = ring.start_a_frame(), replays._one_by_one
    monkeypatch.setattr(replays, "_one_by_one", lambda launches: (signal.raise_signal(signal.SIGINT), run(launches)))
    with pytest.raises(KeyboardInterrupt):
        ti.sync()
    assert (ring.y.to_numpy() == expected).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_the_launches_that_waited():
    with eager_replay():
        ti.init(ti.cpu)
        ring = Ring().learn()
        expected = ring.start_a_frame()
        child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(int(ring.y[9] != expected[9])))
        child.start(), child.join()
        assert child.exitcode == 0 and ring.y[9] == expected[9]


def test_an_error_of_a_waiting_launch_is_reported_at_exit(tmp_path):
    (script := tmp_path / "program.py").write_text(f"""
import sys; sys.path[:0] = {sys.path!r}
import lanewise as ti, eager_replay
with eager_replay.eager_replay():
    ti.init(ti.cpu)
    items = ti.field(ti.i32)
    ti.root.dynamic(ti.i, 8).place(items)

    @ti.kernel
    def push():
        items.append(1)

    for _ in range(4):
        push(), push(), ti.sync()
    push()
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode and "full" in done.stderr


@pytest.mark.parametrize(
    ("best", "most", "found"),
    [((4, 16), 16, [4, 16]), ((1, 8), 16, [1, 8]), ((16, 16), 2, [16, 2]), ((16, 2), 16, [16, 2])],
)
def test_the_search_finds_the_threads_that_pay(best, most, found):
    """On a model of 16 cores, where the generated code would take 16 threads for one loop and 2 for the other."""
    threads, rng = [16, 2], np.random.default_rng(0)

    def apply(scales):
        threads[:] = [-(-usual * scale // SCALE_UNIT) for usual, scale in zip((16, 2), scales)]

    search = tuning.search(lambda: [(16, 16), (2, most)], 1, apply)
    next(search)
    while True:
        seconds = sum(1e-4 * (count / ideal + ideal / count - 1.5) for count, ideal in zip(threads, best))
        if search.send(seconds * rng.uniform(1, 1.03)) > 1024:  # after the second search
            break
    assert threads == found


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(ti.f32, -0.0), (ti.f16, 0.1), (ti.u8, 300), (ti.i64, -(2**40)), (ti.u1, 2), (ti.i32, 2.7)],
    ids=str,
)
def test_a_fill_that_repeats_becomes_part_of_the_sequence(eager, monkeypatch, dtype, value):
    monkeypatch.setattr("lanewise._data.kernels.FILLS_BEFORE_KERNEL", 1)
    sparse = ti.field(dtype)
    ti.root.bitmasked(ti.i, 4).place(sparse)
    sparse[0] = 1
    places = [
        ti.field(dtype, ()),
        ti.Matrix.field(2, 2, dtype, 5),
        ti.Vector.ndarray(3, dtype, 5),
        ti.ndarray(dtype, 9),
        sparse,
    ]
    [place.fill(value) for place in places]
    expected = [place.to_numpy().tobytes() for place in places]
    for number in (1, 1, 1, 1, 1, value):
        [place.fill(number) for place in places]
        ti.sync()
    assert [place.to_numpy().tobytes() for place in places] == expected and replayed() == [5]
    for number in (1, value):
        places[0][None] = number
    assert places[0].to_numpy().tobytes() == expected[0]


def test_an_array_that_a_pack_or_a_gradient_let_go_outlives_its_launch(eager):
    @ti.kernel
    def bump(pack: ti.types.argpack(a=array)):
        pack.a.grad[0] += pack.a[0]

    pack = ti.types.argpack(a=array)(a=ti.ndarray(ti.f32, 4, needs_grad=True))
    for _ in range(5):
        bump(pack), bump(pack), ti.sync()
    bump(pack)
    memories = [weakref.ref(pack.a._memory), weakref.ref(pack.a.grad._memory)]
    pack.a.grad = None
    pack.a = None
    assert waiting() == 1 and all(memory() for memory in memories)
    ti.sync()
    assert not any(memory() for memory in memories)
