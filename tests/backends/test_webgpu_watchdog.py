"""A device that drops work in silence, as Metal does behind wgpu. It is simulated on top of a Vulkan device."""

import signal
import types

import numpy as np
import pytest
from webgpu_rig import open_vulkan

import lanewise as ti
from lanewise._devices.webgpu import gpu as gpu_module
from lanewise._devices.webgpu import native, pacing
from lanewise._runtime.context import current


class Mac:
    """Its time is simulated: each dispatch of a kernel takes `seconds`, and a batch that takes 0.3 s is killed."""

    def __init__(self, monkeypatch):
        self.seconds = self.clock = 0.0
        self.most_threads = 1024
        #: What is dropped, once: "batch", "writes", "copies", "dispatches" or "read".
        self.drops = None
        #: Whether wgpu sees the end of a killed batch only through that of a later one.
        self.stalls = self.is_stalled = False
        #: The number of kernels' dispatches in each batch that had some.
        self.batches = []
        self._dispatches, self._threads = 0, {}
        self._patch = monkeypatch.setattr
        self.gpu = gpu = current().device.gpu
        self._patch(pacing, "time", types.SimpleNamespace(perf_counter=lambda: self.clock))
        self._wrap(native, "dispatch", "poll")
        self._wrap(gpu, "pipeline")
        self._wrap(gpu.device.queue, "submit", "write_buffer")
        self._wrap(gpu_module.wgpu.backends.wgpu_native._api.GPUCommandEncoder, "copy_buffer_to_buffer")

    def _wrap(self, owner, *names):
        for name in names:
            real, fake = getattr(owner, name), getattr(self, f"_{name}")
            self._patch(owner, name, lambda *args, real=real, fake=fake: fake(real, *args))

    def _pipeline(self, real, source, *rest):
        made = real(source, *rest)
        self._threads[made.pipeline] = int(source.partition("BLOCK_SIZE = ")[2].partition("u")[0])
        return made

    def _dispatch(self, real, compute_pass, pipeline, *rest):
        self._dispatches += pipeline in self._threads and rest[-1] == 1  # a trial has two rows
        if self.drops != "dispatches" and self._threads.get(pipeline, 1) <= self.most_threads:
            real(compute_pass, pipeline, *rest)

    def _write_buffer(self, real, *args):
        if self.drops != "writes":
            real(*args)

    def _copy_buffer_to_buffer(self, real, encoder, source, offset, target, *rest):
        if self.drops != ("read" if target is self.gpu._staging.buffer else "copies"):
            real(encoder, source, offset, target, *rest)

    def _submit(self, real, commands):
        seconds = self._dispatches * self.seconds
        is_killed = self.drops == "batch" or seconds >= 0.3
        self.batches += [self._dispatches] * bool(self._dispatches)
        self.clock += seconds
        self.drops, self._dispatches, self.is_stalled = None, 0, is_killed and self.stalls
        real([] if is_killed else commands)

    def _poll(self, real, device, blocks):
        assert not blocks, "wgpu would wait for ever after a batch that was killed"
        if not self.is_stalled:
            real(device, False)


def start(profile="metal"):
    open_vulkan()
    ti.init(ti.vulkan, device_profile=profile, enable_fallback=False)


@pytest.fixture
def mac(monkeypatch):
    start()
    return Mac(monkeypatch)


def counter():
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def add(amount: ti.i32):
        for i in x:
            x[i] += amount

    return x, add


@pytest.mark.parametrize("wait", ["read", "sync"])
@pytest.mark.parametrize("part", ["batch", "writes", "copies", "dispatches", "read"])
def test_dropped_work_is_an_error_until_the_next_init(mac, part, wait):
    x, add = counter()
    add(1)
    assert x[0] == 1
    mac.drops = part
    x[0] = 10
    add(1)
    for _ in range(2):
        with pytest.raises(ti.TaichiRuntimeError, match="dropped some of its work"):
            x[0] if wait == "read" else ti.sync()
    start()
    x, add = counter()
    add(3)
    assert x[0] == 3 and current().device.gpu is not mac.gpu


def test_later_batches_do_not_hide_a_lost_one(mac):
    x, add = counter()
    add(1)
    ti.sync()
    mac.drops = "batch"
    with pytest.raises(ti.TaichiRuntimeError, match="dropped"):
        for _ in range(200):
            add(1)
        x.to_numpy()
    assert len(mac.batches) > 3


def test_a_batch_whose_end_is_never_reported_does_not_hang(mac, monkeypatch):
    monkeypatch.setattr(gpu_module, "_NUDGE", 0.01)
    x, add = counter()
    mac.stalls, mac.seconds = True, 1.0
    add(1)
    with pytest.raises(ti.TaichiRuntimeError, match="Split long loops"):
        x.to_numpy()


@pytest.mark.parametrize(("seconds", "longest"), [(0.2, 1), (0.012, 4), (1e-5, 64)])
def test_batches_are_as_long_as_the_watchdog_allows(mac, seconds, longest):
    x, add = counter()
    mac.seconds = seconds
    for _ in range(300):
        add(1)
    assert x[7] == 300
    assert max(mac.batches) == longest


def test_a_kernel_is_timed_again_when_an_argument_grows(mac):
    x, add = counter()
    for mac.seconds, amount in ((1e-5, 1), (0.1, 1000), (1e-5, 1), (0.1, 1000)):
        for _ in range(20):
            add(amount)
        ti.sync()
    assert x[0] == 40_040


def test_a_block_dim_that_is_a_hint_is_lowered(mac):
    mac.most_threads, x = 384, ti.field(ti.i32, 2000)

    @ti.kernel
    def count():
        ti.loop_config(block_dim=1024)
        for i in x:
            x[i] = i

    count()
    assert x.to_numpy().tolist() == list(range(2000))


@pytest.mark.parametrize("dtype", [ti.i32, ti.f32, ti.u8, ti.i64], ids=str)
def test_a_simt_block_that_the_device_would_skip_is_refused(mac, dtype):
    mac.most_threads, x = 384, ti.field(dtype, 1024)

    @ti.kernel
    def count(size: ti.template()):
        ti.loop_config(block_dim=size)
        for i in x:
            ti.simt.block.sync()
            x[i] += ti.cast(ti.simt.block.block_idx(), dtype)

    with pytest.raises(ti.TaichiCompilationError, match=r"(?s)for i in x.*blocks of 512 threads"):
        count(512)
    count(384)
    np.testing.assert_array_equal(x.to_numpy(), np.arange(1024) // 384)


@pytest.fixture
def press_ctrl_c(monkeypatch):
    """After a call, the device seems busy until Ctrl-C has been pressed in a wait, and for a while after."""
    previous, real, busy = signal.signal(signal.SIGINT, signal.default_int_handler), native.poll, []

    def poll(device, blocks):
        if not busy:
            real(device, blocks)
        elif busy.pop():
            assert not blocks
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(native, "poll", poll)
    yield lambda: busy.extend([False] * 3 + [True]) or busy
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("profile", ["metal", None])
@pytest.mark.parametrize("wait", ["read", "sync", "launch"])
def test_ctrl_c_ends_a_wait_and_spoils_nothing(press_ctrl_c, profile, wait):
    start(profile)
    (x, add), launches = counter(), 1
    add(1)
    busy = press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        while wait == "launch":
            add(1)
            launches += 1
        x[0] if wait == "read" else ti.sync()
    assert len(busy) == 3
    add(1)
    assert x[0] == launches + 1


def test_ctrl_c_in_a_wait_loses_no_array_and_no_output(press_ctrl_c, capsys):
    start()

    @ti.kernel
    def fill(a: ti.types.ndarray(), b: ti.types.ndarray()):
        for i in a:
            a[i], b[i] = 1, 2

    @ti.kernel
    def speak():
        print("said")

    a, b = np.zeros((2, 4), np.int32)
    fill(a.copy(), b.copy())
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        fill(a, b)
    assert (a == 1).all() and (b == 2).all()
    speak()
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        current().stream.report()
    ti.sync()
    assert capsys.readouterr().out == "said\n"
