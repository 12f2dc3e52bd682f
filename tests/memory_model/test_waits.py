"""Loops that wait for another iteration."""

import numpy as np
import pytest
from model_helpers import warnings_of
from required import REQUIRED

import lanewise as ti
from lanewise._runtime.context import current


@ti.func
def by_or(lock: ti.template(), i, work: ti.template()):
    while ti.atomic_or(lock[0], 1) == 1:
        pass
    work(i)
    ti.atomic_and(lock[0], 0)


@ti.func
def by_swap_and_store(lock: ti.template(), i, work: ti.template()):
    while ti.atomic_cas(lock[0], 0, 1) != 0:
        while lock[0] != 0:
            pass
    work(i)
    lock[0] = 0


@ti.func
def within_the_loop(lock: ti.template(), i, work: ti.template()):
    done = False
    while not done:
        if ti.atomic_exchange(lock[0], 1) == 0:
            work(i)
            ti.atomic_exchange(lock[0], 0)
            done = True


@ti.func
def by_ticket(lock: ti.template(), i, work: ti.template()):
    ticket = ti.atomic_add(lock[0], 1)
    while lock[1] != ticket:
        pass
    work(i)
    lock[1] += 1


@ti.real_func
def is_taken(lock: ti.template()) -> ti.i32:
    return ti.atomic_or(lock[0], 1)


@ti.func
def through_a_call(lock: ti.template(), i, work: ti.template()):
    while is_taken(lock):
        pass
    work(i)
    ti.atomic_and(lock[0], 0)


@ti.func
def by_counting(lock: ti.template(), i, work: ti.template()):
    tries = 0
    while ti.atomic_add(lock[0], 1) != 0 and tries < 2**30:
        ti.atomic_sub(lock[0], 1)
        tries += 1
    work(i)
    ti.atomic_sub(lock[0], 1)


@ti.func
def last_first(lock: ti.template(), i, work: ti.template()):
    while lock[0] != 63 - i:
        pass
    work(i)
    lock[0] = 64 - i


@pytest.mark.parametrize(
    "turns",
    [by_or, by_swap_and_store, within_the_loop, by_ticket, through_a_call, by_counting, last_first],
    ids=lambda f: f.__name__,
)
def test_a_wait_for_another_iteration_ends_or_is_refused(arch, turns):
    lock, count, order = ti.field(ti.i32, 2), ti.field(ti.i32, ()), ti.field(ti.i32, 64)

    @ti.func
    def work(i):
        order[count[None]] = i
        count[None] = count[None] + 1

    @ti.kernel
    def run():
        for i in range(64):
            turns(lock, i, work)

    if not current().device.target.capabilities.threads_can_wait:
        with pytest.raises(ti.TaichiSyntaxError, match="waits for another iteration"):
            run()
        return
    if arch == ti.cuda and "cuda-emulator" in REQUIRED:
        pytest.skip("the emulator runs a thread until it comes to a collective")
    with warnings_of(0):
        run()
    assert sorted(order.to_numpy()) == list(range(64))


def test_a_sum_beside_a_lock_is_still_a_reduction():
    ti.init(ti.cpu)
    lock, total = ti.field(ti.i32, 1), ti.field(ti.f32, ())
    total[None] = 2**24

    @ti.kernel
    def run():
        for i in range(1000):
            total[None] = total[None] + 1
            if i % 100 == 0:
                by_or(lock, i, ti.abs)

    run()
    assert total[None] == pytest.approx(2**24 + 1000, abs=16)


def test_loops_that_move_on_by_themselves_are_no_waits(arch):
    best, keys, taken = ti.field(ti.i32, ()), ti.field(ti.i32, 1024), ti.field(ti.i32, ())
    peaks = ti.field(ti.i32, 4)

    @ti.kernel
    def run():
        for i in range(500):
            while True:
                old = best[None]
                if ti.atomic_cas(best[None], old, old + 2) == old:
                    break
            slot = i // 7
            while ti.atomic_cas(keys[slot], 0, i + 1) != 0:
                slot += 1
            while ti.atomic_add(taken[None], 1) < 100:
                pass
            while ti.atomic_max(peaks[i % 4], i) < i:
                pass

    with warnings_of(0):
        run()
    assert (best[None], taken[None], np.count_nonzero(keys.to_numpy())) == (1000, 600, 500)
