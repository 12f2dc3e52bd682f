import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from inspect import CO_GENERATOR

import numpy as np
import pytest
from long_runs import assert_still_works, needs_posix, new_sum, output_of, start_python, write_program
from required import REQUIRED

import lanewise as ti

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")


@pytest.fixture
def quick_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


def together(*jobs):
    barrier = threading.Barrier(len(jobs))

    def run(job):
        barrier.wait()
        job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(run, jobs))


def test_threads_compile_and_launch_at_once(arch, quick_switches):
    shared = new_sum()

    def job(first):
        own = new_sum()
        for scale in range(first, first + 40):
            shared(scale)
            own(scale)

    together(*(lambda first=first: job(first) for first in (0, 100, 200)), assert_still_works)


def test_a_reset_under_a_launching_thread_is_an_error_there(init, quick_switches):
    init()
    x, is_running = ti.field(ti.i32, 1 << 16), threading.Event()

    @ti.kernel
    def step(a: ti.types.ndarray()):
        for i in x:
            x[i] += a[0]

    def launch():
        with pytest.raises(ti.TaichiRuntimeError, match="memory is gone"):
            while True:
                step(np.ones(1, np.int32))
                is_running.set()

    together(launch, lambda: (is_running.wait(60), init()))
    assert_still_works()


def in_forked_child(job):
    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0


@needs_posix
def test_a_forked_child_has_its_own_copy_of_the_fields_or_is_told_that_it_has_none(init):
    arch = init(cpu_max_num_threads=4)
    x, check = ti.field(ti.i32, 1 << 16), new_sum()
    x.fill(1)
    check(1)

    def child():
        if arch == ti.cpu:
            x.fill(x[0] + 1)
            assert (x.to_numpy() == 2).all()
            check(2)
        else:
            with pytest.raises(ti.TaichiRuntimeError, match="forked"):
                x.fill(2)
        ti.init(ti.cpu)
        check(3)

    in_forked_child(child)
    check(4)
    assert (x.to_numpy() == 1).all()


@needs_posix
def test_a_fork_may_meet_another_threads_launches():
    ti.init(ti.cpu, cpu_max_num_threads=4)
    check, is_done = new_sum(), threading.Event()
    check(1)

    def launch():
        while not is_done.is_set():
            check(2)

    with ThreadPoolExecutor(1) as pool:
        launching = pool.submit(launch)
        try:
            for _ in range(5):
                in_forked_child(lambda: check(3))
        finally:
            is_done.set()
        launching.result()


def spawned(scale):
    new_sum()(scale)
    return scale


def test_spawned_processes_run_their_own_kernels():
    assert_still_works()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(spawned, [1, 2])) == [1, 2]
    assert_still_works()


def test_ctrl_c_between_launches_spoils_nothing(arch, ctrl_c):
    if arch == ti.cuda and "cuda-emulator" in REQUIRED:
        pytest.skip("the signal would arrive in the emulator's Python")
    check = new_sum()
    check(1)
    for number in range(20):
        timer = threading.Timer(0.005 + number / 1000, signal.raise_signal, (signal.SIGINT,))
        with contextlib.suppress(KeyboardInterrupt):
            timer.start()
            while True:
                check(2)
                if timer.finished.is_set():  # Python drops one that arrives in a finaliser
                    timer.join()
                    break
        timer.join()
        check(3)


def test_ctrl_c_at_any_line_of_a_launch_runs_all_of_the_kernel_or_none(arch, ctrl_c):
    x, blocks, steps = ti.field(ti.i32), ti.root.pointer(ti.i, 2), ti.field(ti.i32, ())
    blocks.dense(ti.i, 4).place(x)

    @ti.kernel
    def hop() -> ti.i32:
        steps[None] += 1
        for block in blocks:
            ti.deactivate(blocks, block)
        for i in range(4):
            x[steps[None] % 2 * 4 + i] += steps[None]
        return steps[None]

    def lines_run(limit):
        count = 0

        def on_event(frame, event, argument):
            nonlocal count
            if event == "line":
                count += 1
                if count == limit:
                    signal.raise_signal(signal.SIGINT)
            is_cuda_launcher = "function0" in frame.f_globals  # which is generated, and has no file
            return on_event if is_cuda_launcher or "_devices" in frame.f_code.co_filename else None

        sys.settrace(on_event)
        try:
            hop()
        finally:
            sys.settrace(None)
        return count

    hop()
    total = min(lines_run(None) for _ in range(2))
    for limit in np.unique(np.linspace(1, total, 40).astype(int)):
        with contextlib.suppress(KeyboardInterrupt):
            assert lines_run(limit) < limit  # a wait polls more or fewer times
        assert x.to_numpy().tolist() == [steps[None] * (i // 4 == steps[None] % 2) for i in range(8)]
        assert steps[None] + 1 == hop()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_at_any_point_of_a_compilation_leaves_the_kernel_usable(arch):
    """The interrupt is raised on entering the nth function of ours, for a spread of n."""
    package = os.path.dirname(ti.__file__)

    def calls_made(check, limit):
        count = 0

        def on_call(frame, event, argument):
            nonlocal count
            # A generator is also entered when it is collected, where Python drops any exception.
            if frame.f_code.co_filename.startswith(package) and not frame.f_code.co_flags & CO_GENERATOR:
                count += 1
                if count == limit:
                    raise KeyboardInterrupt

        sys.settrace(on_call)
        try:
            check(1)
        finally:
            sys.settrace(None)
        return count

    new_sum()(1)
    total = calls_made(new_sum(), None)
    for limit in np.geomspace(2, 0.95 * total, 12).astype(int):
        check = new_sum()
        with pytest.raises(KeyboardInterrupt):
            calls_made(check, limit)
        check(2)


def test_the_interpreter_ends_cleanly_under_a_launching_thread(arch, tmp_path):
    if arch == ti.cuda:
        pytest.skip("another process may not have the emulator")
    program = write_program(
        tmp_path / "program.py",
        """
        import threading
        ti.init(sys.argv[1], offline_cache=False, log_level="error")
        x, is_running = ti.field(ti.i32, 1 << 20), threading.Event()

        @ti.kernel
        def step() -> ti.i32:
            for i in x:
                x[i] += 1
            return x[0]

        def launch():
            while step():
                is_running.set()

        threading.Thread(target=launch, daemon=True).start()
        print(is_running.wait(100))
        """,
    )
    assert output_of(start_python(program, arch.name)) == "True"
