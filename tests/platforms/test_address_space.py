"""Private copies and sparse pools where address space costs: on Windows, under ulimit and under strict overcommit."""

import contextlib
import ctypes
import sys

import numpy as np
import pytest
from other_machines import output_of

import lanewise as ti
from lanewise._devices.cpu import address_space, arenas
from lanewise._runtime.context import current

array = ti.types.ndarray()


@ti.kernel
def count(targets: array, counts: array):
    for p in targets:
        counts[targets[p]] += 1


def test_copies_are_as_large_as_their_target():
    ti.init(ti.cpu, cpu_max_num_threads=4)
    for size in (0, 100, 300_000, 50):
        targets, counts = np.arange(600_000, dtype=np.int32) % max(size, 1), np.zeros(size, np.int32)
        with pytest.warns(RuntimeWarning, match="out of range|dropped") if size == 0 else contextlib.nullcontext():
            count(targets, counts)
        assert (counts * size == 600_000).all()
    (arena,) = current().device._arenas
    assert arena.limit == 50 and 3 * 1_200_000 < arena.size < 3 * 1_600_000


def test_unguarded_additions_past_an_arrays_end_never_leave_their_copy():
    ti.init(ti.cpu, cpu_max_num_threads=3, check_out_of_bound=False)
    targets, whole = np.arange(900_000, dtype=np.int32) % 300_000 - 100_000, np.zeros(300_000, np.int32)
    count(targets, whole[100_000:101_000])
    assert (whole == 3).all()


@pytest.mark.parametrize("lanes", [None, 1])
def test_copies_of_a_pool_grow_with_it(monkeypatch, lanes):
    monkeypatch.setattr(address_space, "limit", lambda: 8 << 30)
    monkeypatch.setattr(arenas, "_FIRST_POOL_ROOM", 50_000)
    ti.init(ti.cpu, cpu_max_num_threads=3, cpu_lanes=lanes)
    x = ti.Vector.field(3, ti.i32)
    ti.root.pointer(ti.i, 1 << 20).dense(ti.i, 64).place(x)

    @ti.kernel
    def scatter(cells: ti.i32):
        for p in range(400_000):
            x[p * 7 % cells] += ti.Vector([1, 2, 3])
        for round, i in ti.ndrange(20, 20_000):
            x[i] += ti.Vector([round, 0, 1])

    @ti.kernel
    def differing(launches: ti.i32) -> ti.i32:
        found = 0
        for i in x:
            found += any(x[i] != launches * ti.Vector([210, 40, 80]) * (i < 20_000))
        return found

    for launches in (1, 2):
        scatter(20_000)
        assert differing(launches) == 0
    (arena,) = current().device._arenas
    assert arena.limit >= 60_000 and arena.size < 2 << 20


LIMITED = """
import resource, warnings

def allow(more):
    status = dict(line.split(":") for line in open("/proc/self/status"))
    resource.setrlimit(resource.{0}, (int(status["{1}"].split()[0]) * 1024 + more, resource.RLIM_INFINITY))

@ti.kernel
def count(counts: ti.types.ndarray()):
    for p in range(8_000_000):
        counts[p * 17 % counts.shape[0]] += 1

@ti.kernel
def relay(turn: ti.types.ndarray()):
    for i in range(200):
        while ti.atomic_add(turn[0], 0) != i:
            pass
        ti.atomic_add(turn[0], 1)

allow(1 << 30)
ti.init(ti.cpu, cpu_max_num_threads=4)
x = ti.field(ti.f32)
ti.root.pointer(ti.ij, 1024).dense(ti.ij, 64).place(x)
x[60000, 60000] = 1
small, large = np.zeros(1000, np.int32), np.zeros(40_000_000, np.int32)
with warnings.catch_warnings(record=True) as caught:
    count(small)
    print(len(caught), set(small.tolist()))
    allow(200 << 20)
    count(large)
    print("additions were atomic" in str(caught[0].message), large.sum())
try:
    relay(np.zeros(1, np.int32))
except ti.TaichiRuntimeError as error:
    print("needs 200 threads" in str(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and sets Linux's limits")
@pytest.mark.parametrize("names", [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")], ids=["-v", "-d"])
def test_under_ulimit_copies_are_made_and_what_is_refused_is_reported(tmp_path, names):
    assert output_of(tmp_path, LIMITED.format(*names)).splitlines() == ["0 {8000}", "True 8000000", "True"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such setting")
def test_strict_overcommit_bounds_the_pools(tmp_path, monkeypatch):
    for name, text in {"_OVERCOMMIT": "2\n", "_MEMORY_FIGURES": "MemFree: 5 kB\nCommitLimit:  2097152 kB\n"}.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(address_space, name, tmp_path / name)
    ti.init(ti.cpu)
    assert current().pool_budget == 256 << 20


def test_a_pool_of_several_gigabytes_can_be_touched_anywhere_and_is_given_back():
    ti.init(ti.cpu)
    device = current().device
    if address_space.limit() is None:
        assert device.pool_budget > 7 << 30
    for _ in range(3):
        memory = device.allocate(device.pool_budget, is_pool=True)
        assert not memory.host[:: 100 << 20].any()
        memory.host[:: 100 << 20] = memory.host[-1] = 1
        assert memory.host[:: 100 << 20].all()
    if sys.platform == "win32":
        assert committed_bytes(memory) < 100 << 20
        used = sum(bool(size) for _, size in address_space._reservations()._ranges)
        del memory
        assert sum(bool(size) for _, size in address_space._reservations()._ranges) == used - 1


FIRST_TOUCHES = """
ti.init(ti.cpu)
x = ti.field(ti.i32)
blocks = ti.root.pointer(ti.ij, 1024)
blocks.dense(ti.ij, (1, 8)).place(x)

@ti.kernel
def run() -> ti.i32:
    for i, j in ti.ndrange(100, 8192):
        x[i, j] = 1
    total = 0
    for i, j in x:
        total += x[i, j]
    return total

print(run())
blocks.deactivate_all()
print(len(x.to_coo()[1]))
"""


def test_vector_code_goes_on_unharmed_where_it_first_touches_a_pool(tmp_path, monkeypatch):
    if sys.platform == "win32":
        monkeypatch.delenv("LANEWISE_TEST_RIG", raising=False)  # for all of this CPU's registers
    assert output_of(tmp_path, FIRST_TOUCHES).split() == ["819200", "0"]


def committed_bytes(memory):
    total, address, region = 0, memory.handle, (ctypes.c_uint64 * 6)()  # MEMORY_BASIC_INFORMATION
    while address < memory.handle + memory.size:
        assert ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(address), region, ctypes.c_size_t(48))
        total, address = total + region[3] * bool(region[4] & 0x1000), region[0] + region[3]
    return total
