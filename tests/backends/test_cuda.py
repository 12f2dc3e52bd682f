"""What is special to the CUDA back end. Most of this needs a GPU, or LANEWISE_TEST_ARCHS=cuda-emulator."""

import gc
import re
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from required import REQUIRED

import lanewise as ti
from lanewise._errors import UnavailableError

pytest.importorskip("cuda.bindings")


@pytest.fixture
def cuda(init, request):
    """As `init`, for CUDA alone."""
    if not request.node.callspec.params["init"].startswith("cuda"):
        pytest.skip("this is about CUDA")
    return init


@pytest.fixture
def gpu(monkeypatch):
    """The emulator, which shows what reaches the driver."""
    if "cuda-emulator" not in REQUIRED:
        pytest.skip("LANEWISE_TEST_ARCHS does not name cuda-emulator")
    import cuda_emulator

    gpu = cuda_emulator.install()
    monkeypatch.setattr(gpu, "compute_capability", gpu.compute_capability)
    ti.init(ti.cuda, enable_fallback=False)
    return gpu


def ptx(kernel, *args):
    return ti.inspect(kernel, *args, arch=ti.cuda).assembly


def launches(gpu, call):
    gpu.launches.clear()
    call()
    return [(blocks, threads) for _, blocks, threads in gpu.launches]


def filled(dtype, values, **options):
    field = ti.field(dtype, values.shape, **options)
    field.from_numpy(values)
    return field


# The code that is printed. These need no device.


def test_a_streaming_loop_moves_16_bytes_at_a_time():
    x, y = ti.field(ti.f32, 1 << 16), ti.field(ti.f32, 1 << 16)

    @ti.kernel
    def saxpy(a: ti.f32):
        for i in x:
            y[i] += a * x[i]

    assert re.findall(r"(?:ld|st)\.global\S*", ptx(saxpy, 2.0)).count("ld.global.nc.v4.f32") == 1
    assert "4 cells a thread" in ti.inspect(saxpy, 2.0, arch=ti.cuda).ir
    assert not re.search(r"(ld|st)\.global(\.nc)?\.f32|atom\.|red\.", ptx(saxpy, 2.0))


def test_a_gather_keeps_one_cell_a_thread():
    x, y, index = ti.field(ti.f32, 4096), ti.field(ti.f32, 4096), ti.field(ti.i32, 4096)

    @ti.kernel
    def gather():
        for i in y:
            y[i] = x[index[i]]

    assert ".v4." not in ptx(gather)


def test_three_components_of_a_cell_of_four_are_one_load():
    velocity, mass, index = ti.Vector.field(3, ti.f32), ti.field(ti.f32), ti.field(ti.i32, 4096)
    ti.root.dense(ti.i, 4096).place(velocity, mass)

    @ti.kernel
    def gather():
        for i in index:
            index[i] = ti.cast(velocity[index[i]].norm(), ti.i32)

    assert re.findall(r"ld\.global\S*f32", ptx(gather)) == ["ld.global.nc.v4.f32"]


def test_a_reduction_goes_through_the_warp_and_the_block():
    x, total = ti.field(ti.i32, 4096), ti.field(ti.i32, ())

    @ti.kernel
    def add_up():
        for i in x:
            total[None] += x[i]

    assert "redux.sync.add" in ptx(add_up)
    assert len(re.findall(r"(?:atom|red)\.global", ptx(add_up))) == 1
    ti.init(ti.cpu, subgroup_reduction=False)
    x, total = ti.field(ti.i32, 4096), ti.field(ti.i32, ())
    assert "redux" not in ptx(add_up)


def test_a_loop_over_run_time_extents_has_no_division_in_its_body():
    @ti.kernel
    def clear(a: ti.types.ndarray()):
        for i, j, k in a:
            a[i, j, k] = 0

    source = ti.inspect(clear, np.zeros((2, 3, 4), np.int32), arch=ti.cuda).source
    assert not re.search("[/%]", source.rpartition("while (true)")[2])


def test_fast_math_neither_flushes_nor_approximates_what_must_be_exact():
    @ti.kernel
    def divide(a: ti.i32, b: ti.i32, x: ti.f32) -> ti.f32:
        return a / b + x / (x + 1)

    assert {"div.rn.f32", "div.full.f32"} == set(re.findall(r"div\.\S+", ptx(divide, 1, 2, 3.0)))
    ti.init(ti.cpu, fast_math=False)
    assert {"div.rn.f32"} == set(re.findall(r"div\.\S+", ptx(divide, 1, 2, 3.0)))


def test_the_users_names_do_not_reach_the_source():
    @ti.kernel
    def größe(threadIdx: ti.i32) -> ti.i32:
        __shared__ = threadIdx + 1
        print("*/ #error", __shared__)
        return __shared__

    assert ".entry task0_gre" in ptx(größe, 1)


# Results of the optimisations.


def test_an_array_argument_need_not_be_aligned(cuda):
    cuda()
    x = ti.ndarray(ti.f32, 2004)

    @ti.kernel
    def number(a: ti.types.ndarray(), count: ti.i32):
        for i in range(count):
            a[i] = a[i] + i

    number(x, 2004)
    interface = x.__cuda_array_interface__
    shifted = interface | {"data": (interface["data"][0] + 4, False), "shape": (2003,)}
    number(SimpleNamespace(__cuda_array_interface__=shifted), 2003)
    np.testing.assert_array_equal(x.to_numpy(), np.arange(2004) + np.r_[0, np.arange(2003)])


def test_a_histogram_is_kept_in_shared_memory(cuda):
    cuda()
    values = np.random.default_rng(0).integers(0, 700, 50_001, np.int32)
    x, counts, between, weights = filled(ti.i32, values), ti.field(ti.i32), ti.field(ti.i32), ti.field(ti.f32, 7)
    ti.root.dense(ti.i, 700).place(counts, between)

    @ti.kernel
    def count():
        for i in x:
            counts[x[i]] += 1
            weights[x[i] % 7] += 0.5
            if i < 700:
                between[i] = i

    count()
    count()
    assert ptx(count).count("atom.shared") >= 2
    np.testing.assert_array_equal(counts.to_numpy(), 2 * np.bincount(values))
    np.testing.assert_array_equal(weights.to_numpy(), np.bincount(values % 7))
    np.testing.assert_array_equal(between.to_numpy(), np.arange(700))


@pytest.mark.parametrize(("capability", "is_wide"), [(71, False), (76, False), (81, False), (91, True)])
def test_each_generation_of_gpu_scatters_and_reduces(gpu, capability, is_wide):
    if capability < 75 and gpu.driver_version >= 13000:
        pytest.skip("this needs the extra cuda12")
    gpu.compute_capability = capability
    ti.init(ti.cuda)
    momentum, mass = ti.Vector.field(3, ti.f32), ti.field(ti.f32)
    ti.root.dense(ti.i, 5000).place(momentum, mass)

    @ti.kernel
    def scatter() -> ti.i32:
        largest = 0
        for p in range(10_000):
            momentum[p * 7 % 5000] += ti.Vector([1.0, 2.0, 3.0])
            mass[p * 7 % 5000] += 0.5
            ti.atomic_max(largest, p % 777)
        return largest

    assert scatter() == 776
    assert (momentum.to_numpy() == [2, 4, 6]).all() and (mass.to_numpy() == 1).all()
    assert ("red.global.add.v4.f32" in ptx(scatter)) == is_wide
    assert ("redux.sync" in ptx(scatter)) == (capability > 80)


# Launches and memory.


def test_the_grid_fits_the_device_and_the_work(gpu):
    x = ti.field(ti.i32, 1)

    @ti.kernel
    def visit(count: ti.i32):
        for i in range(count):
            ti.atomic_exchange(x[0], i)

    most = 32 * gpu.multiprocessors * 3 - 1
    assert [launches(gpu, lambda: visit(n)) for n in (-5, 256, 257, 10**5)] == [[(k, 256)] for k in (1, 1, 2, most)]
    ti.init(ti.cuda, saturating_grid_dim=11, default_gpu_block_dim=40)
    x = ti.field(ti.i32, 1)
    assert launches(gpu, lambda: visit(10**5)) == [(11, 40)]


def test_a_bound_that_the_device_computed_is_not_read_by_the_host(gpu, monkeypatch):
    x, count = ti.field(ti.i32, 5000), ti.field(ti.i32, ())

    @ti.kernel
    def mark(n: ti.i32):
        count[None] = n
        for i in range(count[None] * 2):
            x[i] = 1

    with monkeypatch.context() as patch:
        patch.setattr("cuda.bindings.driver.cuMemcpyDtoHAsync", None)
        mark(2001)
    assert x.to_numpy().sum() == 4002


def test_the_grid_follows_the_bound_that_the_device_computed_last_time(gpu):
    x, count = ti.field(ti.i32, 5000), ti.field(ti.i32, ())

    @ti.kernel
    def mark():
        for i in range(count[None]):
            x[i * 7 % 5000] = count[None]

    resident, grids = gpu.multiprocessors * 3, []
    for count[None] in (2561, 5000, 0, 5000):
        grids += launches(gpu, mark)
    assert grids == [(blocks, 256) for blocks in (resident, 11, 20, resident)]
    assert (x.to_numpy() == 5000).all()


def test_a_list_is_not_made_again_until_the_tree_may_have_changed(gpu):
    x = ti.field(ti.i32)
    ti.root.pointer(ti.i, 64).dense(ti.i, 8).place(x)

    @ti.kernel
    def touch(i: ti.i32):
        x[i] = 1

    @ti.kernel
    def double():
        for i in x:
            x[i] *= 2

    touch(3)
    assert len(launches(gpu, double)) > 1
    assert len(launches(gpu, double)) == 1
    touch(300)
    assert len(launches(gpu, double)) > 1
    assert (x[3], x[300]) == (8, 2)


def test_memory_and_code_are_freed(gpu):
    gc.collect()
    before = len(gpu.allocations), len(gpu.modules)
    x = ti.field(ti.f32, 1000)
    x.fill(1)
    ti.ndarray(ti.f32, 1000).fill(1)
    ti.reset()
    gc.collect()
    assert (len(gpu.allocations), len(gpu.modules)) == before


def test_running_out_of_memory_is_an_error_that_can_be_handled(cuda):
    cuda()
    with pytest.raises(ti.TaichiRuntimeError, match="Out of GPU memory"):
        ti.ndarray(ti.f32, 1 << 40)
    assert not ti.ndarray(ti.f32, 4).to_numpy().any()


def test_any_thread_may_launch_and_a_float_argument_may_overflow(cuda):
    cuda()

    @ti.kernel
    def echo(x: ti.f32) -> ti.f32:
        return x

    results = [echo(1.5)]
    thread = threading.Thread(target=lambda: results.append(echo(1e300)))
    thread.start()
    thread.join()
    assert results == [1.5, np.inf]


@pytest.mark.parametrize(("fault", "advice"), [("ILLEGAL_ADDRESS", "debug=True"), ("LAUNCH_TIMEOUT", "shorter")])
@pytest.mark.parametrize("wait", [ti.sync, ti.reset])
def test_a_fault_is_raised_and_the_program_can_go_on_on_the_cpu(gpu, monkeypatch, fault, advice, wait):
    x = ti.field(ti.i32, 4)
    x[0] = 1
    monkeypatch.setattr(gpu, "lasting_fault", fault)
    with pytest.raises(ti.TaichiRuntimeError, match=f"{fault}.*{advice}"):
        wait()
    with pytest.warns(UserWarning, match=fault):
        ti.init(ti.cuda)
    assert ti.cfg.arch == ti.cpu


def test_a_gpu_that_cannot_be_used_names_the_cause(gpu):
    with pytest.raises(UnavailableError, match="no CUDA device 3"):
        ti.init(ti.cuda, device=3, enable_fallback=False)
    gpu.compute_capability = 61
    with pytest.raises(UnavailableError, match=r"6\.1.*7\.0"):
        ti.init(ti.cuda, enable_fallback=False)


@pytest.mark.parametrize(("name", "value"), [("driver_version", 12020), ("compute_capability", 70)])
def test_an_older_driver_or_gpu_takes_cuda_12(gpu, monkeypatch, name, value):
    from lanewise._compiler.cuda.installation import BINDINGS
    from lanewise._compiler.cuda.nvrtc import nvrtc_version

    assert nvrtc_version()[0] == BINDINGS
    monkeypatch.setattr(gpu, name, value)
    if BINDINGS == 12:
        ti.init(ti.cuda)
        assert ti.cfg.arch == ti.cuda
    else:
        with pytest.raises(UnavailableError, match=r"lanewise\[cuda12\]"):
            ti.init(ti.cuda, enable_fallback=False)
    monkeypatch.setattr(gpu, "driver_version", 11080)
    with pytest.raises(UnavailableError, match="driver is for CUDA 11"):
        ti.init(ti.cuda, enable_fallback=False)


# The checks have to notice what they are there to notice.


@pytest.mark.parametrize(("mistake", "as_ptx"), [("undeclared();", True), ('asm volatile("unknown;");', False)])
def test_the_nvrtc_check_names_the_bad_kernel_of_a_batch(mistake, as_ptx):
    from nvrtc_check import compile_batch, prelude

    good, bad = (f'{prelude()}extern "C" __global__ void task() {{ {body} }}' for body in ("", mistake))
    flags = [f"--gpu-architecture={'compute' if as_ptx else 'sm'}_80"]
    with pytest.raises(pytest.fail.Exception, match="second"):
        compile_batch([("first", good), ("second", bad)], flags, as_ptx)


def run_cuda_c(monkeypatch, body, blocks=1):
    """Runs the body in blocks of 64 threads, with the thread `t` and 1000 zeros `x`, which it returns."""
    from lanewise._compiler.cuda import target as compiler

    def with_other_body(*args):
        source, (task,) = printed = print_program(*args)
        head = f'extern "C" __global__ void {task.name}(i32* x)'
        prelude = source.partition('extern "C"')[0]
        source = f"{prelude}{head} {{ i32 t = threadIdx.x; {body} }}"
        return printed._replace(source=source, tasks=[task._replace(shared_bytes=256)])

    x, print_program = ti.field(ti.i32, 1000), compiler.print_program

    @ti.kernel
    def replaced():
        ti.loop_config(block_dim=64)
        for i in range(64 * blocks):
            x[i] = 0

    with monkeypatch.context() as patch:
        patch.setattr(compiler, "print_program", with_other_body)
        replaced()
    return x.to_numpy()


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("*(Wide<i32, 4>*)(x + 4 * t + 1) = Wide<i32, 4>{{t, t, t, t}};", "misaligned"),
        ("x[t + 100000] = 1;", "out of range"),
        ("((volatile i32*)shared_memory)[t + 64] = 1;", "out of range"),
        ("x[t] = __ballot_sync(1, x[t]);", "lacks the calling lane"),
        ("if (t % 32 < 16) x[t] = __ballot_sync(ALL_LANES, x[t]);", "deadlock"),
        ("if (t < 32) __syncthreads();", "exited while others wait"),
        ("i32* s = (i32*)shared_memory; s[t] = t; x[t] = s[x[t] & 63];", "race"),
    ],
)
def test_the_emulator_reports_faults(gpu, monkeypatch, body, complaint):
    with pytest.raises(ti.TaichiRuntimeError, match=complaint):
        run_cuda_c(monkeypatch, body)


@pytest.mark.parametrize(
    ("read", "seen"),
    [
        ("x[2] = x[0];", 0),
        ("x[2] = atomic_load(x);", 7),
        ("__threadfence(); x[2] = x[0];", 7),
        ("__threadfence(); x[2] = __ldg(x);", 0),
    ],
)
def test_the_emulators_caches_go_stale(gpu, monkeypatch, read, seen):
    write = "x[0] = 7; __threadfence(); atomicExch(x + 1, 1);"
    body = f"if (t) return; if (blockIdx.x) {{ {write} }} else {{ while (!atomic_load(x + 1)); {read} }}"
    assert run_cuda_c(monkeypatch, body, blocks=2)[2] == seen
