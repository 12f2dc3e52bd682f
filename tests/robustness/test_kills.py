"""A process is killed at random moments while it writes. LANEWISE_TEST_KILLS sets how often."""

import itertools
import multiprocessing
import os
import random
import signal
import time

import numpy as np
import pytest
from long_runs import needs_posix

import lanewise as ti
from lanewise._system import files

KILLS = int(os.environ.get("LANEWISE_TEST_KILLS", "6"))
pytestmark = [needs_posix, pytest.mark.filterwarnings("ignore:.*fork.*")]


def kill_while_writing(job, folder, delay):
    """The delay counts from when a file of the job is seen unfinished. Gives whether one still was at the kill."""

    def unfinished():
        return set(folder.glob(f"*{files.PARTIAL}"))

    earlier, process = unfinished(), multiprocessing.get_context("fork").Process(target=job)
    process.start()
    try:
        deadline = time.monotonic() + 120
        while unfinished() <= earlier:
            assert process.is_alive() and time.monotonic() < deadline
        time.sleep(delay)
    finally:
        process.kill()
        process.join()
    assert process.exitcode == -signal.SIGKILL
    return not unfinished() <= earlier


def test_a_kill_during_a_save_leaves_a_whole_checkpoint(tmp_path):
    ti.init(ti.cpu)
    step, dense, sparse = ti.field(ti.i32, ()), ti.field(ti.i32, 1 << 19), ti.field(ti.i32)
    blocks = ti.root.pointer(ti.i, 512)
    blocks.dense(ti.i, 1024).place(sparse)
    path, state, rng = tmp_path / "state.npz", {"step": step, "dense": dense, "sparse": sparse}, random.Random(0)
    finished = multiprocessing.get_context("fork").RawValue("i", 1)

    @ti.kernel
    def advance():
        step[None] += 1
        for i in dense:
            dense[i] = i + step[None]
            if i // 1024 % 3 == step[None] % 3:
                sparse[i] = step[None]

    def save_next():
        blocks.deactivate_all()
        advance()
        ti.save(path, **state)
        finished.value = step[None]

    def save_for_ever():
        while True:
            save_next()

    save_next()
    begin = time.monotonic()
    save_next()
    span = 3 * (time.monotonic() - begin)  # so that on any machine, kills fall before, at and after a rename
    indices, cut_short, first = np.arange(1 << 19), 0, step[None]
    for _ in range(KILLS):
        cut_short += kill_while_writing(save_for_ever, tmp_path, rng.uniform(0, span))
        ti.load(path, **state)
        assert step[None] - finished.value in (0, 1)
        finished.value = step[None]
        np.testing.assert_array_equal(dense.to_numpy(), indices + step[None])
        coords, values = sparse.to_coo()
        np.testing.assert_array_equal(coords[:, 0], indices[indices // 1024 % 3 == step[None] % 3])
        assert (values == step[None]).all()
    print(f"{cut_short} of {KILLS} kills cut a file short, and {step[None] - first} saves were finished")


def test_a_kill_during_cache_writes_never_gives_a_wrong_result(tmp_path, monkeypatch):
    rng, replace = random.Random(0), os.replace

    def check(scale):
        ti.init(ti.cpu, offline_cache=True, offline_cache_file_path=tmp_path)

        @ti.kernel
        def scaled(n: ti.i32) -> ti.i32:
            return scale * n

        assert scaled(7) == 7 * scale

    def compile_for_ever(first):
        # An entry is written in microseconds, which a random moment would hardly ever hit.
        monkeypatch.setattr(os, "replace", lambda *paths: (time.sleep(0.02), replace(*paths)))
        for scale in itertools.count(first):
            check(scale)

    check(1)
    cut_short = 0
    for first in range(100, 100 * (KILLS + 1), 100):
        cut_short += kill_while_writing(lambda: compile_for_ever(first), tmp_path, rng.uniform(0, 0.04))
        for scale in (1, first, first + 1):
            check(scale)
    print(f"{cut_short} of {KILLS} kills cut a file short")
