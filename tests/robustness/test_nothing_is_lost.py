"""Errors that nothing asks for, long output, and kernels that never end."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from long_runs import needs_posix

import lanewise as ti


def overflowing_kernel():
    items = ti.field(ti.i32)
    ti.root.dynamic(ti.i, 16).place(items)

    @ti.kernel
    def fill(out: ti.types.ndarray()):
        for _ in range(100):
            items.append(1)
        for _ in items:
            out[0] += 1

    return fill


def test_a_dropped_write_is_raised_with_a_numpy_result(arch):
    out = np.zeros(1, np.int32)
    with pytest.raises(ti.TaichiRuntimeError, match="append was dropped"):
        overflowing_kernel()(out)
    assert out[0] == 16


@pytest.mark.parametrize("ending", [ti.reset, lambda: ti.init(ti.cpu, default_fp=ti.f64)], ids=["reset", "init"])
def test_a_dropped_write_is_raised_when_the_session_ends(arch, ending):
    overflowing_kernel()(ti.ndarray(ti.i32, 1))
    with pytest.raises(ti.TaichiRuntimeError, match="append was dropped"):
        ending()
    assert ti.field(float, 1).dtype == (ti.f32 if ending is ti.reset else ti.f64)


def program(tmp_path, text):
    path = tmp_path / "program.py"
    path.write_text(f"import lanewise as ti\nti.init(ti.cpu)\n{text}")
    return [sys.executable, "-u", str(path)]


def test_a_dropped_write_shows_in_the_exit_status_and_open_files_are_still_written(tmp_path):
    text = f"""
items = ti.field(ti.i32)
ti.root.dynamic(ti.i, 16).place(items)
log = open({str(tmp_path / "log")!r}, "w")
log.write("kept")

@ti.kernel
def fill():
    for _ in range(100):
        items.append(1)

fill()
"""
    done = subprocess.run(program(tmp_path, text), capture_output=True, text=True)
    assert done.returncode != 0 and "append was dropped" in done.stderr
    assert (tmp_path / "log").read_text() == "kept"


@needs_posix
def test_a_dropped_write_shows_in_a_forked_workers_exit_code(tmp_path):
    text = """
import multiprocessing
items = ti.field(ti.i32)
ti.root.dynamic(ti.i, 16).place(items)

@ti.kernel
def fill():
    for _ in range(100):
        items.append(1)

worker = multiprocessing.get_context("fork").Process(target=fill)
worker.start()
worker.join()
print(worker.exitcode)
"""
    done = subprocess.run(program(tmp_path, text), capture_output=True, text=True)
    assert done.stdout == "120\n" and "append was dropped" in done.stderr


def print_rows(launches, rows):
    """Each row takes 2 KiB of the output, and is quick to format."""

    @ti.kernel
    def show(first: ti.i32):
        for i in range(rows):
            print(first + i, *[ti.cast(i, ti.i64)] * 255)

    for launch in range(launches):
        show(launch * rows)
    ti.sync()


@pytest.fixture
def small_output(monkeypatch):
    """Formatting 32 MiB of values would take many seconds."""
    from lanewise._device_library import output
    from lanewise._passes.lower import messages
    from lanewise._runtime import messages as host

    for module in (output, messages, host):
        monkeypatch.setattr(module, "OUTPUT_ROOM", 20_000)
    monkeypatch.setattr(output._COMPLETE, "start", 20_001)


def test_output_is_drained_between_launches(arch, small_output, capsys):
    print_rows(10, 30)
    assert sorted(int(line.split()[0]) for line in capsys.readouterr().out.splitlines()) == list(range(300))


def test_output_is_drained_within_a_launch_on_the_cpu(small_output, capsys):
    ti.init(ti.cpu, cpu_max_num_threads=4)
    print_rows(2, 500)
    assert sorted(int(line.split()[0]) for line in capsys.readouterr().out.splitlines()) == list(range(1000))


ENDLESS = """
x = ti.field(ti.i32, 1000)

@ti.real_func
def spin(n: ti.i32) -> ti.i32:
    k = 0
    while n > 0:
        k += 1
    return k

@ti.kernel
def in_lanes(n: ti.i32):
    for i in x:
        while n > i % 2:
            x[i] += 1

@ti.kernel
def in_a_function(n: ti.i32):
    x[0] = spin(n)

@ti.kernel
def counted(n: ti.i32):
    for i in range(ti.cast(n, ti.i64) << 60):
        x[i % 1000] += 1

import lanewise._devices.cpu.stopping as stopping
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
stopping.GRACE = 0.2
for kernel in (in_lanes, in_a_function, counted):
    kernel(0)
    try:
        print("ready")
        kernel(1)
    except KeyboardInterrupt as error:
        print(*error.__notes__)
x.fill(3)
in_lanes(0)
print(x.to_numpy().sum())
"""


@needs_posix
def test_ctrl_c_ends_an_endless_cpu_kernel(tmp_path):
    with subprocess.Popen(program(tmp_path, ENDLESS), stdout=subprocess.PIPE, text=True) as process:
        try:
            for name in ("in_lanes", "in_a_function", "counted"):
                assert process.stdout.readline() == "ready\n"
                time.sleep(0.5)
                process.send_signal(signal.SIGINT)
                assert f"{name} was stopped part of the way" in process.stdout.readline()
            assert process.stdout.readline() == "3000\n"
        finally:
            process.kill()
