"""One thread that keeps its lanes, and what passes between a running kernel and Python's threads."""

import numpy as np
from other_machines import output_of

import lanewise as ti
from lanewise._runtime.context import current


@ti.kernel
def double(x: ti.types.ndarray()):
    for i in x:
        x[i] *= 2


@ti.kernel
def relay(turn: ti.types.ndarray()):
    for i in range(40):
        while ti.atomic_add(turn[0], 0) != 39 - i:
            pass
        ti.atomic_add(turn[0], 1)


def test_one_thread_keeps_its_lanes_unless_order_is_asked_for():
    x, turn = np.arange(100_000, dtype=np.int32), np.zeros(1, np.int32)
    ti.init(ti.cpu, cpu_num_threads=1)
    double(x)
    relay(turn)
    assert current().device.threads == 1 and "lanes as a tile" in ti.inspect(double, x).ir
    assert x.tolist() == list(range(0, 200_000, 2)) and turn[0] == 40
    ti.init(ti.cpu, cpu_num_threads=4, cpu_max_num_threads=1)
    assert current().device.threads == 1 and "one iteration at a time" in ti.inspect(double, x).ir


CTRL_C = """
import os, signal, socket, sys, threading, time
from lanewise._devices.cpu import stopping

@ti.real_func
def depth(n: ti.i32) -> ti.i32:
    return 0 if n == 0 else depth(n - 1) + 1

@ti.kernel
def endless(steps: ti.types.ndarray()):
    while True:
        ti.atomic_add(steps[0], depth(1))

def press():
    while not steps[0]:
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)

if os.name == "posix":  # select() takes no descriptor from 1024 on, and an event loop may listen on a pipe
    import resource
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2048), most))
    files = [os.dup(1) for _ in range(1030 * (most >= 2048))]
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    receive = lambda: os.read(reader, 1)
else:
    pair = socket.socketpair()
    pair[1].setblocking(False)
    receive, writer = lambda: pair[0].recv(1), pair[1].fileno()
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.set_wakeup_fd(writer)
stopping.GRACE, steps = 0.1, np.zeros(1, np.int64)
threading.Thread(target=press).start()
try:
    endless(steps)
except KeyboardInterrupt as error:
    print("endless was stopped" in error.__notes__[0], receive()[0] == signal.SIGINT)
"""


def test_ctrl_c_stops_a_kernel_and_reaches_the_programs_event_loop(tmp_path):
    assert output_of(tmp_path, CTRL_C) == "True True"
