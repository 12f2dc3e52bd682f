"""The profiler does not make launches wait, and exports what it has timed."""

import itertools
import json
import threading

import llvmlite.binding as llvm
import numpy as np
import pytest

import lanewise as ti
from lanewise._codegen.llvm.module import print_module
from lanewise._hardware.processors import Processor
from lanewise._runtime.context import current


@ti.kernel
def twice(x: ti.template()):
    for i in x:
        x[i] += 1
    for i in range(7):
        x[i + 1] += 1


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or real(*args))
    return calls


def test_launches_do_not_wait(init, monkeypatch):
    arch = init(kernel_profiler=True)
    x, device = ti.field(ti.i32, 16), current().device
    twice(x), ti.sync(), twice(x), ti.sync()
    waits = [counted(monkeypatch, device, "synchronize")]
    if arch == ti.cuda:
        from cuda.bindings import driver

        names = "cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize"
        waits += [counted(monkeypatch, driver, name) for name in names]
    elif not device.is_host:
        waits += [counted(monkeypatch, device.gpu, name) for name in ("synchronize", "fetch")]
    for _ in range(20):
        twice(x)
    assert not any(waits)
    assert [row.counter for row in ti.profiler.query_loop_profiler_info()] == [22, 22]
    assert (x[0], x[1]) == (22, 44)


def test_a_long_run_loses_no_launch_and_uses_its_marks_again(init, monkeypatch):
    arch = init(kernel_profiler=True)
    x, timeline = ti.field(ti.i32, 16), current().profile._timeline
    if arch in (ti.vulkan, ti.metal):
        monkeypatch.setattr("lanewise._devices.webgpu.timeline.QUERIES", 16)
    for step in range(300):
        twice(x)
        if step % 100 == 50:
            x.from_numpy(x.to_numpy() + 1)
    if arch != ti.cpu:
        assert len(timeline._pending) < 200
    times = ti.profiler.query_kernel_profiler_info("twice")
    assert (times.counter, x[0]) == (300, 303)
    assert 0 < times.min <= times.max < 60_000
    assert [row.bytes for row in ti.profiler.query_loop_profiler_info()] in ([38400, 16800], [16800, 38400])


def test_a_device_with_no_timestamps_is_timed_by_the_host(init, monkeypatch):
    if init() not in (ti.vulkan, ti.metal):
        pytest.skip("only wgpu's devices may lack timestamps")
    device = current().device.gpu.device
    monkeypatch.setattr(device, "_features", device.features - {"timestamp-query"})
    init(kernel_profiler=True)
    x = ti.field(ti.i32, 16)
    x.fill(1), twice(x), twice(x)
    assert type(current().profile._timeline).__name__ == "WaitingTimeline"
    assert [(row.counter, row.total > 0) for row in ti.profiler.query_loop_profiler_info()] == [(2, True)] * 2
    assert x[1] == 5


def test_the_trace_nests_loops_in_kernels_and_keeps_names_as_data(init, tmp_path):
    init(kernel_profiler=True)
    name = '"}]\\\n\u2028\udc80</script>'
    x, y = ti.field(ti.i32, 16, name=name), ti.ndarray(ti.i32, 16)
    x.from_numpy(np.arange(16)), y.fill(2), twice(x)
    worker = threading.Thread(target=twice, args=(x,), name=name)
    worker.start(), worker.join()
    assert x[1] == 5
    ti.profiler.export_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text(encoding="ascii"))["traceEvents"]

    def slices(category):
        return [event for event in events if event.get("cat") == category]

    def span(event):
        return round(1e3 * event["ts"]), round(1e3 * event["ts"]) + round(1e3 * event["dur"])

    assert f"Python: {name}" in [event["args"]["name"] for event in events if event["ph"] == "M"]
    assert [event["args"]["arguments"] for event in slices("kernel")] == [f"x={name}"] * 2
    assert [event["args"]["source"] for event in slices("loop")] == ["for i in x:", "for i in range(7):"] * 2
    assert [event["name"] for event in slices("transfer")] == ["write", "fill", "read"]
    assert [event["name"] for event in slices("compilation")] == ["trace twice", "compile twice"]
    calls = [event for event in slices("call") if event["name"] == "twice"]
    for number, (call, kernel) in enumerate(zip(calls, slices("kernel"), strict=True)):
        first, second = map(span, slices("loop")[2 * number : 2 * number + 2])
        assert span(call)[0] - 1 <= span(kernel)[0] == first[0] <= first[1] <= second[0] <= second[1] == span(kernel)[1]
    for one, other in itertools.combinations([event for event in events if event["ph"] == "X"], 2):
        (a, b), (c, d) = sorted([span(one), span(other)], key=lambda pair: (pair[0], -pair[1]))
        assert one["tid"] != other["tid"] or b <= c or a <= c <= d <= b
    total = sum(event["dur"] for event in slices("loop")) / 1e6
    assert 0 < total <= ti.profiler.get_kernel_profiler_total_time() + 1e-8


def test_a_kernel_with_nothing_to_do_and_one_that_is_gone_keep_their_counts(init, tmp_path):
    init(kernel_profiler=True)

    @ti.kernel
    def nothing():
        pass

    nothing()
    twice(ti.field(ti.i32, 16))
    ti.profiler.export_trace(tmp_path / "trace.json")
    assert ti.profiler.query_kernel_profiler_info("nothing").counter == 1
    assert sorted(row.bytes for row in ti.profiler.query_loop_profiler_info()) == [56, 128]


@pytest.mark.parametrize(
    ("triple", "clock"),
    [("x86_64-pc-windows-msvc", "QueryPerformanceCounter"), ("arm64-apple-darwin", "clock_gettime(i32 8")],
)
def test_other_systems_read_their_own_clocks(triple, clock):
    ti.init(ti.cpu, kernel_profiler=True)
    program, options = ti.inspect(twice, ti.field(ti.i32, 16))._program, current().options
    source = print_module(program, options, Processor(triple, "generic", ""))
    llvm.parse_assembly(source).verify()
    assert f"call i32 @{clock}" in source
